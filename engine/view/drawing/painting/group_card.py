"""The shapes of a closed group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.engine.view import wording
from passlens.engine.view.drawing.cards import PADDING, TITLE_SIZE, Card
from passlens.engine.view.drawing.summaries import HEADER, LINE, STRIP, Chip, Summary
from passlens.engine.view.scene import Box, Path, Rect, Shape, Text
from passlens.engine.view.theme import MARKS

_RADIUS = 6
_SIZE = 12
_CHIP_GAP = 12
_CHIP_PADDING = 12
#: Fonts differ, so text is given more room than it is thought to need.
_SLACK = 1.08


def group_shapes(card: Card, summary: Summary, box: Box, least_size: float) -> Iterator[Shape]:
    """A repeat is a pile of cards."""
    size = max(_SIZE, least_size)
    left = box.x + PADDING
    right = box.right - PADDING
    y = box.y + HEADER / 2 + 0.5
    for offset in (8, 4) if summary.copies > 1 else ():
        yield Rect(box.moved(offset, offset * 0.75), "card", "edge", 0.9, _RADIUS)
    yield Rect(box, "card", radius=_RADIUS)
    yield Rect(box._replace(height=HEADER), card.family, radius=_RADIUS)
    yield Rect(Box(box.x, box.y + _RADIUS, box.width, HEADER - _RADIUS), card.family)
    yield Rect(box, stroke="edge", line=0.9, radius=_RADIUS)
    if card.opens:
        yield Path([(left + 1, y - 4), (left + 5, y), (left + 1, y + 4)], stroke="text", line=1.6)
        left += 13
    for text, colour in _badges(summary):
        width = wording.text_width(text, size) * 1.08 + 12
        yield Rect(Box(right - width + 4, y - 8.5, width, 16), "caution" if colour == "warning" else "card", radius=8)
        yield Text(right - width / 2 + 4, y, text, width - 4, size, colour, "middle", True)
        right -= width + 3
    yield _text(left, y, card.title, right - left, max(TITLE_SIZE, least_size), bold=True)
    left += wording.text_width(card.title, max(TITLE_SIZE, least_size)) * 1.14 + 14
    if wording.text_width(summary.kind, size) * _SLACK <= right - left:
        yield _text(right, y, summary.kind, right - left, size, anchor="end")
    left = box.x + PADDING
    right = box.right - PADDING
    y = box.y + HEADER + 2
    if summary.chips:
        yield from _strip(summary.chips, Box(left, y + 3, right - left, STRIP - 5), size)
        y += STRIP
    y += LINE / 2 + 0.5
    beside = wording.text_width(summary.figures, size) * _SLACK + 14 if summary.is_wide else 0
    yield _text(left, y, summary.operators, right - left - beside, size)
    if summary.is_wide:
        yield _text(right, y, summary.figures, beside, size, "muted", "end")
    elif summary.figures:
        yield Text(left, y + LINE, summary.figures, right - left, size, "muted")


def _badges(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.note:
        yield summary.note, "text" if summary.copies > 1 else "warning"
    if summary.changes:
        counts = " ".join(f"{MARKS[mark][0]}{number:,}" for mark, number in summary.changes)
        role = summary.changes[0][0] if len(summary.changes) == 1 else "changed"
        yield f"{counts} each" if summary.is_for_each else counts, role


def _text(
    x: float,
    y: float,
    text: str,
    width: float,
    size: float,
    fill: str = "text",
    anchor: str = "start",
    bold: bool = False,
) -> Text:
    room = width / _SLACK
    while ", " in text and wording.text_width(text, size) > room:  # a list loses whole items
        text = text.removesuffix(", …").rpartition(", ")[0] + ", …" if text.count(", ") > 1 else text.partition(", ")[0]
    return Text(x, y, wording.elide(text, room, size), width, size, fill, anchor, bold)


def _strip(chips: Sequence[Chip], box: Box, size: float) -> Iterator[Shape]:
    """The parts in their order. The longest labels are cut first, and the last parts only if that is not enough."""
    most = int(box.width // 62)
    if len(chips) > most:
        chips = [*chips[: most - 1], Chip(f"{len(chips) - most + 1} more", "other", False)]
    widths = [wording.text_width(chip.text, size) + _CHIP_PADDING for chip in chips]
    room = box.width - _CHIP_GAP * (len(chips) - 1)
    widest = max(widths)
    while sum(min(width, widest) for width in widths) > room:
        widest -= 2
    x, y = box.x, box.centre[1]
    for number, (chip, wanted) in enumerate(zip(chips, widths, strict=True)):
        width = min(wanted, widest)
        if number:
            yield Path([(x - 7, y - 3), (x - 4, y), (x - 7, y + 3)], stroke="edge", line=1.2)
        yield Rect(Box(x, box.y, width, box.height), chip.family, radius=4 if chip.is_group else box.height / 2)
        text = wording.elide(chip.text, width - _CHIP_PADDING + 1, size)
        yield Text(x + width / 2, y + 0.5, text, width - 4, size, anchor="middle")
        x += width + _CHIP_GAP
