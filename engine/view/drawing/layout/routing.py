"""Edges that run straight down through each rank of boxes, and bend only in the gaps between ranks.

Graphviz says on which side of each box an edge passes. Its own splines wobble in gaps as narrow as ours.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from passlens.engine.view.scene import Box, Point

CLEARANCE = 12
_SNAP = 24
INPUT_SPACING = 16
#: A gap grows by this much for each pixel that an edge travels sideways in it, up to a limit.
_ROOM_PER_PIXEL, _MOST_ROOM = 0.09, 50


def curve(start: Point, end: Point) -> list[Point]:
    """An S that leaves and arrives vertically, as cubic Bézier points."""
    middle = (start[1] + end[1]) / 2
    return [start, (start[0], middle), (end[0], middle), end]


class Router:
    """Routes edges, given boxes centred on their ranks, and each edge's ends and the line that Graphviz drew.

    `headroom` is what some boxes need above them, for the title of a frame.
    """

    def __init__(
        self,
        boxes: Sequence[Box],
        edges: Sequence[tuple[int, int]],
        lines: Sequence[list[Point]],
        headroom: Mapping[int, float],
    ) -> None:
        levels = [box.centre[1] for box in boxes]
        middles = sorted(levels)
        self._middles = middles[:1] + [lower for upper, lower in pairwise(middles) if lower - upper > 1]
        self._rank = [bisect_right(self._middles, level) - 1 for level in levels]
        self._rows: list[list[Box]] = [[] for _ in self._middles]
        for box, rank in zip(boxes, self._rank, strict=True):
            self._rows[rank].append(box)
        tracks = [self._track(boxes, *edge, line) for edge, line in zip(edges, lines, strict=True)]
        self._straighten(edges, tracks)
        _spread_inputs(boxes, edges, tracks)
        room = [0.0] * len(self._rows)
        for (tail, _), track in zip(edges, tracks, strict=True):
            for rank, (x, next_x) in enumerate(pairwise(track), self._rank[tail] + 1):
                room[rank] = max(room[rank], min(abs(next_x - x) * _ROOM_PER_PIXEL, _MOST_ROOM))
        for number, needed in headroom.items():
            room[self._rank[number]] = max(room[self._rank[number]], needed)
        spans = map(Box.around, self._rows)
        self._spans = [span.moved(0, shift) for span, shift in zip(spans, accumulate(room), strict=True)]
        #: Each box at the top of its rank.
        self.boxes = [box._replace(y=self._spans[rank].y) for box, rank in zip(boxes, self._rank, strict=True)]
        self.routes = [
            self._route(tail, track) if track else self._upwards(tail, head)
            for (tail, head), track in zip(edges, tracks, strict=True)
        ]

    def _track(self, boxes: Sequence[Box], tail: int, head: int, line: list[Point]) -> list[float]:
        """The x of an edge at each rank from its tail to its head. One that does not run downwards has none."""
        if self._rank[tail] >= self._rank[head]:
            return []
        track = [boxes[tail].centre[0]]
        for rank in range(self._rank[tail] + 1, self._rank[head]):
            x = _x_at(line or [boxes[tail].centre, boxes[head].centre], self._middles[rank])
            x = track[-1] if abs(x - track[-1]) < _SNAP else x
            for box in self._rows[rank]:
                if box.x - CLEARANCE < x < box.right + CLEARANCE:
                    x = box.x - CLEARANCE if x < box.centre[0] else box.right + CLEARANCE
            track.append(x)
        return [*track, boxes[head].centre[0]]

    def _straighten(self, edges: Sequence[tuple[int, int]], tracks: list[list[float]]) -> None:
        """Remove bends: at each rank an edge takes its x from the rank above, then below, if nothing is in between."""
        passing: dict[int, list[tuple[int, list[float], int]]] = {}
        for (tail, _), track in zip(edges, tracks, strict=True):
            for step in range(1, len(track) - 1):
                passing.setdefault(self._rank[tail] + step, []).append((tail, track, step))
        for way in (-1, 1):
            for rank in sorted(passing, reverse=way > 0):
                for tail, track, step in passing[rank]:
                    if way > 0 and step + 2 == len(track):
                        continue  # the last bend tells the inputs of a box apart
                    low, high = sorted((track[step], track[step + way]))
                    lines = (other[at] for source, other, at in passing[rank] if source != tail)
                    walls = [*((box.x, box.right) for box in self._rows[rank]), *((x, x) for x in lines)]
                    if not any(left - CLEARANCE + 1 < high and low < right + CLEARANCE - 1 for left, right in walls):
                        track[step] = track[step + way]

    def _route(self, tail: int, track: list[float]) -> list[Point]:
        points: list[Point] = [(track[0], self.boxes[tail].bottom)]
        for rank, (x, next_x) in enumerate(pairwise(track), self._rank[tail]):
            if next_x != x:
                points += curve(points[-1], (x, self._spans[rank].bottom))[1:]
                points += curve(points[-1], (next_x, self._spans[rank + 1].y))[1:]
        end = track[-1], self._spans[self._rank[tail] + len(track) - 1].y
        return points if points[-1] == end else points + curve(points[-1], end)[1:]

    def _upwards(self, tail: int, head: int) -> list[Point]:
        """Recursion, and two sides that order their nodes differently, make such edges. They go round the outside."""
        passed = Box.around(self._spans[self._rank[head] : self._rank[tail] + 1])
        x, _ = self.boxes[tail].centre
        to_x, _ = self.boxes[head].centre
        side = passed.right + CLEARANCE
        below, above = passed.bottom + CLEARANCE, passed.y - CLEARANCE - 6
        return [
            *curve((x, self.boxes[tail].bottom), (x, passed.bottom)),
            *((x, below), (side, below), (side, passed.bottom)),
            *curve((side, passed.bottom), (side, passed.y))[1:],
            *((side, above), (to_x, above), (to_x, passed.y)),
        ]


def _x_at(line: list[Point], y: float) -> float:
    for (x, top), (next_x, bottom) in pairwise(line):
        if top <= y < bottom:
            return x + (next_x - x) * (y - top) / (bottom - top)
    return line[-1][0]


def _spread_inputs(boxes: Sequence[Box], edges: Sequence[tuple[int, int]], tracks: list[list[float]]) -> None:
    """Give each edge into a box a place of its own, in the order in which they come. A straight one stays so."""
    arriving: dict[int, list[list[float]]] = {}
    for (_, head), track in zip(edges, tracks, strict=True):
        if track:
            arriving.setdefault(head, []).append(track)
    for head, inputs in arriving.items():
        inputs.sort(key=lambda track: track[-2])
        spacing = min(INPUT_SPACING, boxes[head].width / 2.5 / len(inputs))
        straight = (number for number, track in enumerate(inputs) if abs(track[-2] - track[-1]) < 1)
        middle = next(straight, (len(inputs) - 1) / 2)
        for number, track in enumerate(inputs):
            track[-1] += (number - middle) * spacing
