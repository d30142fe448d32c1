"""Pairs of statements as rows of a fixed number of letters, in colour. Front ends only print them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import NamedTuple

from passlens.engine.view import wording
from passlens.engine.view.drawing.text.card_names import STRING, VALUE
from passlens.engine.view.drawing.text.pairs import Fold, Pair, Statement
from passlens.engine.view.events import Action
from passlens.engine.view.theme import MARKS

#: With fewer letters to a row, the two sides stand one above the other.
_LEAST_SIDE_BY_SIDE = 80
_LEAST_COLUMNS = 30
#: The room for an index and a mark, and how much further a statement that goes on is indented.
_GUTTER, _HANGING = 7, 4
_DIVIDER = " │"
#: Each group is named after its colour in the theme.
_WORDS = re.compile(
    rf"(?P<text>{VALUE})|(?P<good>{STRING})|(?P<muted>\b(?:b?[fiuc]\d+\w*|bool)\b|\w+(?==))"
    r"|(?P<accent>\b(?:fn|let|if|else)\b|@?[A-Za-z][\w.]*(?=\())|(?P<warning>-?\b\d[\w.+-]*)|\w+|\s+|."
)
#: For each mark, the background of its lines and of their changed words.
_FILLS = {"": ("", ""), "removed": ("alarm", "removed-word"), "added": ("tint", "added-word")}


class TextRun(NamedTuple):
    """Letters of one look. `role` and `fill` are colours of the theme, and a click carries out `action`."""

    text: str
    role: str = "text"
    fill: str = ""
    action: Action | None = None


class _TextCell(NamedTuple):
    """The letters from `start` to `end` of a statement, which has a `mark` if it differs from the `other`."""

    statement: Statement
    other: Statement | None
    mark: str
    start: int
    end: int

    @property
    def lead(self) -> str:
        if self.start:
            return " " * (_GUTTER + _HANGING)
        number = self.statement.number
        return f"{'' if number is None else number:>4} {MARKS[self.mark][0] if self.mark else ' '}"[-6:] + " "

    def text(self, width: int) -> str:
        return (self.lead + self.statement.text[self.start : self.end]).ljust(width)

    def runs(self, width: int) -> Iterator[TextRun]:
        fill, pick = _FILLS[self.mark][0], self.statement.pick
        action = Action("", "select", pick) if pick else None
        yield TextRun(self.lead, self.mark or "muted", fill, action)
        for (role, is_marked), letters in groupby(self._letters(), key=lambda letter: letter[1:]):
            text = "".join(letter[0] for letter in letters)
            yield TextRun(text, "text" if is_marked else role, _FILLS[self.mark][is_marked], action)
        yield TextRun(" " * (width - len(self.lead) - self.end + self.start), "text", fill, action)

    def _letters(self) -> Iterator[tuple[str, str, bool]]:
        words = list(_WORDS.finditer(self.statement.text))
        marked: set[int] = set()
        if self.mark and self.other:
            others = [word[0] for word in _WORDS.finditer(self.other.text)]
            blocks = SequenceMatcher(None, [word[0] for word in words], others, autojunk=False).get_opcodes()
            marked = {at for kind, first, last, _, _ in blocks if kind != "equal" for at in range(first, last)}
        for at, word in enumerate(words):
            letters = word.string[max(word.start(), self.start) : min(word.end(), self.end)]
            yield from ((letter, word.lastgroup or "muted", at in marked) for letter in letters)


class TextRow(NamedTuple):
    """One row: a cell for each side, each `width` letters wide; or else `plain` runs. It is coloured when asked."""

    cells: Sequence[_TextCell | None] = ()
    width: int = 0
    plain: Sequence[TextRun] = ()

    @property
    def text(self) -> str:
        cells = _DIVIDER.join(cell.text(self.width) if cell else " " * self.width for cell in self.cells)
        return cells + "".join(run.text for run in self.plain)

    def runs(self) -> list[TextRun]:
        runs = list(self.plain)
        for number, cell in enumerate(self.cells):
            runs += [TextRun(_DIVIDER, "edge")] if number else []
            runs += cell.runs(self.width) if cell else [TextRun(" " * self.width, fill="band")]
        return [run for run in runs if run.text]


def text_rows(entries: Sequence[Pair | Fold], columns: int) -> list[TextRow]:
    """Before and after side by side, if there is a before and room for it. Long statements go on in further rows."""
    columns = max(columns, _LEAST_COLUMNS)
    is_split = columns >= _LEAST_SIDE_BY_SIDE and any(isinstance(each, Pair) and each.old for each in entries)
    width = (columns - len(_DIVIDER)) // 2 if is_split else columns
    heading = _DIVIDER.join(f"{'':{_GUTTER}}{title}".ljust(width) for title in ("Before", "After"))
    rows = [TextRow(plain=[TextRun(heading, fill="panel")])] if is_split else []
    for entry in entries:
        if isinstance(entry, Fold):
            rows.append(_fold(entry, columns))
            continue
        old, new, is_changed = entry
        left = _cells(old, new, "removed" if is_changed else "", width) if is_split or is_changed else []
        right = _cells(new, old, "added" if is_changed else "", width)
        sides = zip_longest(left, right) if is_split else zip([*left, *right])
        rows += [TextRow(cells, width) for cells in sides]
    return rows


def _fold(fold: Fold, columns: int) -> TextRow:
    if fold.start is None:
        run = TextRun(f"… {wording.count(fold.length, 'more line')}", "muted", "band")
    else:
        run = TextRun(
            f"▸ {wording.count(fold.length, 'unchanged line')}", "accent", "band", Action("", "unfold", fold.start)
        )
    return TextRow(plain=[run._replace(text=(" " * (_GUTTER - 2) + run.text).ljust(columns))])


def _cells(statement: Statement | None, other: Statement | None, mark: str, width: int) -> list[_TextCell]:
    """One for each row that it takes. A row ends after a space or a bracket, if there is one in its second half."""
    if statement is None:
        return []
    text, cells, start, room = statement.text, [], 0, width - _GUTTER
    while len(text) - start > room:
        breaks = (text.rfind(each, start + room // 2, start + room) for each in " (")
        end = max(breaks) + 1 or max(text.rfind(each, start + 2, start + room) for each in "/.") + 1 or start + room
        cells.append(_TextCell(statement, other, mark, start, end))
        start, room = end, width - _GUTTER - _HANGING
    return [*cells, _TextCell(statement, other, mark, start, len(text))]
