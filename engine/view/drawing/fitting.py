"""Trimming an excerpt until its whole change can be read in a pane."""

from __future__ import annotations

from collections.abc import Callable

from passlens.engine.view.drawing.painting.card import BRIEF, BRIEF_IN_EXCERPT, FULL_IN_EXCERPT
from passlens.engine.view.drawing.picture import UNTRIMMED, Picture, Trim
from passlens.engine.view.scene import Box

_LESS_CONTEXT = (Trim((1, 2)), Trim((0, 1)))
_NARROWER = (Trim((0, 1), 3), Trim((0, 1), 2), Trim((0, 0), 4), Trim((0, 0), 3))
#: A picture with more context is preferred if it keeps this share of the best zoom.
_NEARLY = 0.88


def fitted(build: Callable[[Trim], Picture], room: Box) -> Picture:
    """The least trimmed picture whose change fits `room` with full cards, or else about as large as any does."""
    tried: list[tuple[float, Picture]] = []
    for trim in (UNTRIMMED, *_LESS_CONTEXT, *_NARROWER):
        picture = build(trim)
        if not picture.is_excerpt:
            return picture
        across, down = room.width / picture.focus.width, room.height / picture.focus.height
        if min(across, down) >= FULL_IN_EXCERPT:
            return picture
        tried.append((min(across, down), picture))
        if across >= down >= BRIEF and trim not in (UNTRIMMED, _LESS_CONTEXT[0]):  # narrower would only be taller
            break
    best = max(zoom for zoom, _ in tried)
    enough = min(best, max(best * _NEARLY, BRIEF_IN_EXCERPT))
    return next(picture for zoom, picture in tried if zoom >= enough)
