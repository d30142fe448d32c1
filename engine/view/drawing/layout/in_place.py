"""Laying a block out again after a rewrite, with its survivors where they were.

What is new goes between its sources and its readers, usually into the gap of what went. If that is too low, the
boxes within two hops give way and are cropped. Only if even that fails does a gap open across the block, and then all
that lies below moves down as one.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import NamedTuple, TypeAlias

from passlens.engine.view.drawing.layout.detours import detour, is_clear
from passlens.engine.view.drawing.layout.fresh import lay_out
from passlens.engine.view.drawing.layout.plan import FRAME_BOTTOM, FRAME_TOP, NODE_GAP, RANK_GAP, Geometry, Plan
from passlens.engine.view.drawing.layout.routing import INPUT_SPACING
from passlens.engine.view.scene import Box, Point

#: The position of a box, and "" for the box itself or else which of its stubs or ports is meant.
Name: TypeAlias = tuple[float, str]

_LEAST_GAP = 12
_ROW = 17
_LEEWAY = 20
_MOST_TRIES = 10


class Arrangement(NamedTuple):
    """A plan with its geometry, and a name for each piece that outlasts a rewrite."""

    names: tuple[Name, ...]
    plan: Plan
    geometry: Geometry


class _Squeeze(NamedTuple):
    """How much the existing boxes may be disturbed to make room."""

    #: How many hops from the new and grown pieces may move.
    hops: int
    gap: float
    #: How much a piece keeps of the height that it could spare.
    share: float


#: From the least disturbance to the most. A card that gains a row may just come closer to the next.
_SQUEEZES = [_Squeeze(0, RANK_GAP, 1), _Squeeze(0, RANK_GAP - _ROW, 1)] + [
    _Squeeze(hops, gap, share)
    for gap, share in (
        (RANK_GAP, 1),
        (RANK_GAP, 0.7),
        (RANK_GAP, 0.45),
        (RANK_GAP, 0.2),
        (_LEAST_GAP, 0.2),
        (_LEAST_GAP, 0),
    )
    for hops in (0, 1, 2)
]


def arrange(names: tuple[Name, ...], plan: Plan, earlier: Arrangement | None) -> Arrangement:
    if earlier and (earlier.names, earlier.plan) == (names, plan):
        return earlier
    try:
        geometry = earlier and _Refit(names, plan, earlier).geometry()
    except CycleError:
        geometry = None
    return Arrangement(names, plan, geometry or lay_out(plan))


class _Refit:
    """One attempt to fit a new plan into the old geometry.

    Pieces go by their numbers in the plan. A *loose* one may move and be cropped.
    """

    def __init__(self, names: tuple[Name, ...], plan: Plan, earlier: Arrangement) -> None:
        numbers = {name: number for number, name in enumerate(names)}
        old = earlier.geometry
        now = [numbers.get(name, -1) for name in earlier.names]
        self.plan = plan
        self.pieces = plan.pieces
        self.bounds = old.bounds
        self.former = {number: box for number, box in zip(now, old.boxes, strict=True) if number >= 0}
        #: `former`, as it was before any gap opened.
        self._first_places = self.former
        edges = ((now[tail], now[head]) for tail, head in earlier.plan.edges)
        self.routes = dict(zip(edges, old.routes, strict=True))
        #: The height that an edge needs in order to get round what stands in its way.
        self.leeway: dict[tuple[int, int], float] = {}
        #: The level and the height of the last gap that opened.
        self._opened: tuple[float, float] | None = None
        self.sources: list[list[int]] = [[] for _ in names]
        self.readers: list[list[int]] = [[] for _ in names]
        for tail, head in plan.edges:
            if (tail, head) not in self.routes or self.former[tail].y < self.former[head].y:
                self.sources[head].append(tail)
                self.readers[tail].append(head)
        self.order = list(TopologicalSorter(dict(enumerate(self.sources))).static_order())
        heights = {number: piece.height for number, piece in zip(now, earlier.plan.pieces, strict=True)}
        grown = {each for each in self.order if self.pieces[each].height > heights.get(each, 0)}
        too_low = {each for each, box in self.former.items() if box.height < self.pieces[each].least_height - 0.5}
        self.rings = self._rings(grown | too_low)

    def _rings(self, grown: set[int]) -> list[set[int]]:
        """The pieces that are loose at 0, 1 and 2 hops. Stubs go with their boxes, and ports never."""
        fresh = [edge for edge in self.plan.edges if edge not in self.routes]
        upper, lower = grown | {tail for tail, _ in fresh}, grown | {head for _, head in fresh}
        near = upper | lower
        far = near.union(*(self.sources[each] for each in upper), *(self.readers[each] for each in lower))

        def with_stubs(ring: set[int]) -> set[int]:
            around = (other for each in ring for other in (*self.sources[each], *self.readers[each]))
            stubs = {other for other in around if self.pieces[other].hangs}
            return {each for each in ring | stubs if not self.pieces[each].port}

        return [*map(with_stubs, (grown, near, far))]

    def geometry(self) -> Geometry | None:
        """The new geometry, or None if a fresh layout is needed."""
        for _ in range(_MOST_TRIES):
            fits = ((spans, self.rings[each.hops]) for each in _SQUEEZES if (spans := self._spans(each)) is not None)
            if (fit := next(fits, None)) is None:
                if not self._open_gap():
                    self._loosen_all_below()
            elif (routes := self._routes(boxes := self._boxes(*fit))) is not None:
                geometry = Geometry.of(self.plan, boxes, routes)
                bounds = Box.around([geometry.bounds, self.bounds])
                return None if _frames_clash(self.plan, geometry) else geometry._replace(bounds=bounds)
        return None

    def _gap(self, tail: int, head: int, gap: float) -> float:
        upper, lower = self.pieces[tail], self.pieces[head]
        entered, left = set(lower.frames) - set(upper.frames), set(upper.frames) - set(lower.frames)
        gap = (min(gap, _LEAST_GAP) if upper.port or lower.port else gap) + self.leeway.get((tail, head), 0)
        return gap + FRAME_TOP * len(entered) + FRAME_BOTTOM * len(left)

    def _fixed(self, loose: Collection[int]) -> dict[int, tuple[float, float]]:
        """The top and the height of each piece that stays."""
        ends = {"source": 0.0, "sink": self.bounds.bottom - 1}
        spans = {number: (ends[piece.port], 1.0) for number, piece in enumerate(self.pieces) if piece.port}
        return spans | {number: (box.y, box.height) for number, box in self.former.items() if number not in loose}

    def _limits(
        self, loose: Collection[int], gap: float, heights: Mapping[int, float]
    ) -> tuple[dict[int, float], dict[int, float]]:
        """The highest and the lowest top that each loose piece can have."""
        fixed = self._fixed(loose)
        highest = {number: top for number, (top, _) in fixed.items()}
        lowest = dict(highest)
        heights = {**heights, **{number: height for number, (_, height) in fixed.items()}}
        order = [each for each in self.order if each in loose]
        for each in order:
            tops = (highest[tail] + heights[tail] + self._gap(tail, each, gap) for tail in self.sources[each])
            highest[each] = max(tops, default=FRAME_TOP * len(self.pieces[each].frames))
        for each in reversed(order):
            bottoms = (lowest[head] - self._gap(each, head, gap) for head in self.readers[each])
            lowest[each] = min(bottoms, default=math.inf) - heights[each]
        return highest, lowest

    def _spans(self, squeeze: _Squeeze) -> dict[int, tuple[float, float]] | None:
        """The top and the height of every piece, or None if this squeeze leaves too little room."""
        loose = self.rings[squeeze.hops]
        gap = squeeze.gap
        spans = self._fixed(self.rings[squeeze.hops])
        pinned = (edge for edge in self.plan.edges if edge not in self.routes and spans.keys() >= {*edge})
        if any(sum(spans[tail]) + self._gap(tail, head, RANK_GAP - _ROW) > spans[head][0] for tail, head in pinned):
            return None
        heights = {each: self.pieces[each].height for each in loose}
        highest, lowest = self._limits(loose, gap, heights)
        for each in (each for each in loose if highest[each] > lowest[each] + 0.5):
            heights[each] -= (heights[each] - self.pieces[each].least_height) * (1 - squeeze.share)
        highest, lowest = self._limits(loose, gap, heights)
        if any(highest[each] > lowest[each] + 0.5 for each in loose):
            return None
        for each in (each for each in self.order if each in loose):
            above = (sum(spans[tail]) + self._gap(tail, each, gap) for tail in self.sources[each])
            first = max(above, default=highest[each])
            spans[each] = max(first, min(self._wish(each, heights[each], first), lowest[each])), heights[each]
        return spans

    def _wish(self, number: int, height: float, first: float) -> float:
        """The top that a piece prefers: a survivor's old one, or for a new piece close to its sources or readers."""
        if number in self.former:
            return self.former[number].y
        below = [self.former[each].y - RANK_GAP - height for each in self.readers[number] if each in self.former]
        if any(self.sources[each] or each in self.former for each in self.sources[number]):
            return first
        return min(below, default=math.inf if self.readers[number] else first)

    def _open_gap(self) -> bool:
        """Move down the highest piece that stays and is in the way, with all that is as low. False if it is no help."""
        loose = self.rings[1]
        fixed = self._fixed(loose)
        heights = {each: self.pieces[each].height for each in loose}
        highest, _ = self._limits(loose, RANK_GAP, heights)
        heights |= {number: height for number, (_, height) in fixed.items()}
        wants = [
            (fixed[head][0], highest[tail] + heights[tail] + self._gap(tail, head, RANK_GAP) - fixed[head][0])
            for tail, heads in enumerate(self.readers)
            for head in heads
            if head in fixed and (tail in loose or (tail, head) not in self.routes)
        ]
        level = min((top for top, want in wants if want > 0), default=0)
        distance = max((want for top, want in wants if top == level), default=0)

        if not distance or (self._opened and math.dist((level, distance), (sum(self._opened), self._opened[1])) < 1):
            return False
        self._opened = level, distance

        def lowered(y: float) -> float:
            return y + (distance if y >= level - 0.5 else 0)

        self.former = {number: box._replace(y=lowered(box.y)) for number, box in self.former.items()}
        self.routes = {edge: [(x, lowered(y)) for x, y in route] for edge, route in self.routes.items()}
        self.bounds = self.bounds._replace(height=self.bounds.height + distance)
        return True

    def _loosen_all_below(self) -> None:
        """For a piece that must come after one that lay below it."""
        loose = set(self.rings[1])
        for each in self.order:
            if not self.pieces[each].port and not loose.isdisjoint(self.sources[each]):
                loose.add(each)
        self.rings[1:] = loose, loose | self.rings[2]

    def _middles(self, loose: Collection[int]) -> dict[int, float]:
        """A loose piece with nothing but new edges lines up: in a chain with its source, and else with a reader."""
        held = {each for edge in self.plan.edges if edge in self.routes for each in edge}
        former = {number: box.centre[0] for number, box in self.former.items()}
        middles = {number: x for number, x in former.items() if number in held or number not in loose}
        down = [(tail, head) for head in self.order for tail in self.sources[head]]
        chains = [(tail, head) for tail, head in down if len(self.readers[tail]) == len(self.sources[head]) == 1]
        solid = [edge for edge in chains if not self.pieces[edge[0]].hangs]
        for known, other in [*solid, *(edge[::-1] for edge in reversed(down)), *down]:
            if known in middles:
                middles.setdefault(other, middles[known])
        return former | middles

    def _boxes(self, spans: Mapping[int, tuple[float, float]], loose: Collection[int]) -> list[Box]:
        """Each piece where it was, or else in line with a neighbour, or as near to that as there is room."""
        middles = self._middles(loose)
        boxes = {number: box for number, box in self.former.items() if number not in loose}

        def turn(number: int) -> tuple[bool, bool, bool]:
            former = self.former.get(number)
            return former is None or former.y != spans[number][0], self.pieces[number].hangs, former is None

        for number in sorted(self.order, key=turn):
            top, height = spans[number]
            width = self.pieces[number].width
            middle = middles.get(number, 0)
            if number in boxes and boxes[number].width == width:
                continue
            boxes.pop(number, None)
            level = Box(-1e9, top - 5, 2e9, height + 10)
            beside = [box for other, box in boxes.items() if box.meets(level) and not self.pieces[other].port]
            widths = [width, min(width, self.former[number].width)] if number in self.former else [width]
            places = [(middle - each / 2, each) for each in widths]
            aside = [x for box in beside for x in (box.right + NODE_GAP, box.x - NODE_GAP - width)]
            places += [(x, width) for x in sorted(aside, key=lambda x: abs(x - places[0][0]))]
            tries = (Box(x, top, each, height) for x, each in places)
            boxes[number] = next(box for box in tries if not any(map(box.grown(_LEAST_GAP).meets, beside)))
        return [boxes[number] for number in range(len(self.pieces))]

    def _routes(self, boxes: list[Box]) -> list[list[Point]] | None:
        """An edge keeps its route if that still fits. None if one finds no way, which then gets more leeway."""
        solid = [box for box, piece in zip(boxes, self.pieces, strict=True) if not piece.port]
        placed = [box for number, box in enumerate(boxes) if box != self._first_places.get(number)]
        routes = {
            (tail, head): route
            for tail, head in self.plan.edges
            if (route := self.routes.get((tail, head)))
            and math.dist(route[0], (boxes[tail].centre[0], boxes[tail].bottom)) < 0.5
            and math.dist(route[-1], (route[-1][0], boxes[head].y)) < 0.5
            and boxes[head].x <= route[-1][0] <= boxes[head].right
            and (len(self.sources[head]) > 1 or abs(route[-1][0] - boxes[head].centre[0]) < 0.5)
            and is_clear(route, placed)
        }
        for tail, head in sorted(set(self.plan.edges) - routes.keys(), key=lambda edge: _sideways(boxes, *edge)):
            start = boxes[tail].centre[0], boxes[tail].bottom
            taken = [route[-1][0] for (_, other), route in routes.items() if other == head]
            others = [route for (other, _), route in routes.items() if other != tail]
            if (route := detour(start, next(_inlets(boxes[head], start[0], taken)), solid, others)) is None:
                self.routes.pop((tail, head), None)
                self.leeway[tail, head] = max(boxes[head].y - boxes[tail].bottom, 0) + _LEEWAY
                self.rings[1:] = [ring | {head} if not self.pieces[head].port else ring for ring in self.rings[1:]]
                return None
            routes[tail, head] = route
        return [routes[edge] for edge in self.plan.edges]


def _frames_clash(plan: Plan, geometry: Geometry) -> bool:
    nested = {pair for piece in plan.pieces for pair in combinations(sorted(piece.frames), 2)}
    frames = geometry.frames
    return any(
        frame.meets(box) and number not in piece.frames and not piece.port
        for number, frame in frames.items()
        for piece, box in zip(plan.pieces, geometry.boxes, strict=True)
    ) or any(frames[a].meets(frames[b]) for a, b in set(combinations(sorted(frames), 2)) - nested)


def _sideways(boxes: list[Box], tail: int, head: int) -> tuple[float, int, int]:
    return abs(boxes[tail].centre[0] - boxes[head].centre[0]), tail, head


def _inlets(box: Box, from_x: float, taken: list[float]) -> Iterator[Point]:
    """The free places on the top of a box, first those on the side from which an edge comes; and last its middle."""
    middle = box.centre[0]
    step = math.copysign(INPUT_SPACING, from_x - box.centre[0])
    for x in (middle + step * nth for nth in (0, 1, 2, 3, 4, -1, -2, -3, -4)):
        if box.x < x < box.right and all(abs(x - other) > INPUT_SPACING * 0.6 for other in taken):
            yield x, box.y
    yield middle, box.y
