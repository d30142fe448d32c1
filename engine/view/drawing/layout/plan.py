"""What is asked of the layout of one block, and the answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from passlens.engine.view.scene import Box, Point

RANK_GAP, NODE_GAP = 22, 28
#: A frame reaches this far beyond its boxes, and further at the top for its title.
FRAME_SIDE, FRAME_TOP, FRAME_BOTTOM = 16, 26, 8


class Piece(NamedTuple):
    """A box, a stub or a port."""

    width: float
    height: float
    #: The height to which it can be cropped where room is short.
    least_height: float
    #: The frames around it, outermost first.
    frames: tuple[int, ...] = ()
    #: "source" or "sink" for a port, where an edge crosses the top or the bottom of the block.
    port: str = ""
    #: A stub or a port, which goes wherever its edge takes it.
    hangs: bool = False
    #: Such pieces are kept close together, to be seen at once.
    in_focus: bool = False


class Plan(NamedTuple):
    """The input to the layout of one block. It holds only sizes and wiring, so like blocks share one layout."""

    pieces: tuple[Piece, ...]
    edges: tuple[tuple[int, int], ...]
    #: The most boxes in focus that may stand side by side, or 0 for any number.
    abreast: int = 0


class Geometry(NamedTuple):
    """The result of a layout. The top is at y = 0, and the spine (the longest path) is at x = 0."""

    bounds: Box
    boxes: Sequence[Box]
    #: For each edge, cubic Bézier points from its tail to its head.
    routes: Sequence[list[Point]]
    frames: dict[int, Box]

    @classmethod
    def of(cls, plan: Plan, boxes: Sequence[Box], routes: Sequence[list[Point]]) -> Geometry:
        frames = _frames(plan, boxes)
        passed = [Box(x, y, 0, 0) for route in routes for x, y in route]
        return cls(Box.around([Box(0, 0, 0, 0), *boxes, *frames.values(), *passed]), boxes, routes, frames)


def _frames(plan: Plan, boxes: Sequence[Box]) -> dict[int, Box]:
    """Each frame around its boxes and its inner frames, the outermost first."""
    inside: dict[tuple[int, ...], list[Box]] = {(): []}
    for piece, box in zip(plan.pieces, boxes, strict=True):
        inside.setdefault(piece.frames, []).append(box)
    frames: dict[int, Box] = {}
    for depth in range(max(map(len, inside)), 0, -1):
        for path in [path for path in inside if len(path) == depth]:
            x, y, width, height = Box.around(inside[path])
            frame = Box(x - FRAME_SIDE, y - FRAME_TOP, width + 2 * FRAME_SIDE, height + FRAME_TOP + FRAME_BOTTOM)
            frames[path[-1]] = frame
            inside.setdefault(path[:-1], []).append(frame)
    return dict(reversed(frames.items()))
