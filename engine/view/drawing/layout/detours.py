"""Routing one edge downwards among boxes that stay where they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from passlens.engine.view.drawing.layout.routing import CLEARANCE, curve
from passlens.engine.view.scene import Box, Point

#: The least height of a strip in which an edge may bend, and the most height that a bend takes.
_LOWEST_BEND, _HIGHEST_BEND = 5, 70
#: The price of a bend, and of a strip in the lane of another edge, in pixels of sideways travel.
_BEND, _SHARING = 60, 400


def is_clear(route: Sequence[Point], boxes: Sequence[Box]) -> bool:
    stretches = (_between(*ends).grown(-0.5) for ends in pairwise(route[::3]))
    return not any(any(map(stretch.meets, boxes)) for stretch in stretches)


def detour(start: Point, end: Point, boxes: Iterable[Box], others: Iterable[Sequence[Point]]) -> list[Point] | None:
    """The cheapest way down, or None. The tops and bottoms of the boxes cut the way into strips, each with one bend.

    It avoids running along any of the `others`.
    """
    x, top = start
    to_x, bottom = end
    boxes = [box for box in boxes if box.y < bottom - 0.5 and box.bottom > top + 0.5]
    stretches = (_between(*ends) for route in others for ends in pairwise(route[::3]))
    lines = [line for line in stretches if line.width < 1 and line.y < bottom and line.bottom > top]
    lanes = {x, to_x, *(side for box in (*boxes, *lines) for side in (box.x - CLEARANCE, box.right + CLEARANCE))}
    levels = sorted({top, bottom, *(y for box in boxes for y in (box.y, box.bottom) if top < y < bottom)})
    ways: dict[float, tuple[float, list[Point]]] = {x: (0, [start])} if top < bottom else {}
    for upper, lower in pairwise(levels):
        walls = [(box.x - 6, box.right + 6) for box in boxes if box.y < lower - 0.5 and box.bottom > upper + 0.5]
        # Lanes with the same number of walls to their left can reach each other.
        bays = {
            lane: sum(right <= lane for _, right in walls)
            for lane in lanes
            if not any(left < lane < right for left, right in walls)
        }
        busy = [line.x for line in lines if line.y < lower - 2 and line.bottom > upper + 2]
        tolls = {lane: _SHARING * any(abs(lane - other) < 5 for other in busy) for lane in bays}
        entered = {lane: way for lane, way in ways.items() if lane in bays}
        ways = {lane: (cost + tolls[lane], points) for lane, (cost, points) in entered.items()}
        height = min(lower - upper, _HIGHEST_BEND)
        for lane, (cost, points) in entered.items() if height >= _LOWEST_BEND else ():
            for other in (each for each, bay in bays.items() if bay == bays[lane] and each != lane):
                dearer = cost + tolls[other] + _BEND + abs(other - lane) * (1 + 10 / height)
                if other not in ways or dearer < ways[other][0]:
                    y = lower - height if lower == bottom else upper
                    ways[other] = dearer, [*points, (lane, y), (other, y + height)]
    if to_x not in ways:
        return None
    corners = dict.fromkeys([*ways[to_x][1], end])
    return [start, *(point for ends in pairwise(corners) for point in curve(*ends)[1:])]


def _between(one: Point, other: Point) -> Box:
    return Box.around([Box(*one, 0, 0), Box(*other, 0, 0)])
