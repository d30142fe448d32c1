"""A graph of any size as a stack of small blocks, each laid out when it first comes into view.

Edges that reach far become stubs, and the order is cut where few of the others cross. Those pass from one block to
the next through ports.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from passlens.engine.view.drawing.layout.fresh import Plan, Slot
from passlens.engine.view.drawing.layout.in_place import Arrangement, Name, arrange
from passlens.engine.view.scene import Box, Point

Key: TypeAlias = int | str
Edge: TypeAlias = tuple[Key, Key]
FrameKey: TypeAlias = tuple[Key, str]

BLOCK_GAP, STUB_HEIGHT = 30, 20
_SMALLEST_BLOCK, _LARGEST_BLOCK = 16, 56
#: An edge is drawn if it passes no more boxes than this, and is among the nearest few at both of its ends.
_REACH, _FAN = 100, 8
_STUBS_IN = 3
_GUESSED_HEIGHT, _GUESSED_WIDTH = 105, 480


class Stub(NamedTuple):
    """Stands for the far ends of edges: above a box if `incoming`, else below it."""

    edges: tuple[Edge, ...]
    incoming: bool


class Route(NamedTuple):
    #: The edges that it carries, which all have one source.
    edges: tuple[Edge, ...]
    points: list[Point]
    #: Whether it ends at a box, and not at a port.
    arrives: bool


class Block(NamedTuple):
    """Its coordinates start at its own top."""

    bounds: Box
    boxes: dict[Key, Box]
    stubs: list[tuple[Stub, Box]]
    routes: list[Route]
    frames: list[tuple[FrameKey, Box]]
    #: Where each crossing value comes in at the top, and goes out at the bottom.
    entries: dict[Key, Point]
    exits: dict[Key, Route]


#: The width and height of a box or a stub, and the frames around it.
Measure: TypeAlias = Callable[[Key | Stub], tuple[float, float, Sequence[FrameKey]]]


class Layout:
    """`order` is topological. An edge may have one end that is not in it. A block starts at each of `breaks`.

    The boxes of the `earlier` blocks stay together, across breaks too, and in their places. Of two that
    overlap, the first counts.
    """

    def __init__(
        self,
        order: Sequence[Key],
        edges: Collection[Edge],
        breaks: Sequence[int],
        measure: Measure,
        earlier: Sequence[Arrangement] = (),
    ) -> None:
        self.order, self._measure = order, measure
        self.position = {key: number for number, key in enumerate(order)}
        self._sources: dict[Key, list[Edge]] = {}
        self._far_readers: dict[Key, list[Edge]] = {}
        self._near_readers: dict[Key, list[Edge]] = {}
        self._sort_edges(edges)
        spans = self._spans(earlier, breaks)
        #: Block n holds the positions from cuts[n] up to cuts[n + 1].
        self.cuts = self._cut(breaks, spans)
        #: How each block is arranged, or was before it is laid out here.
        self.arrangements = {number: spans[span] for number, span in enumerate(pairwise(self.cuts)) if span in spans}
        self.blocks: list[Block | None] = [None] * (len(self.cuts) - 1)
        self._positions = np.array(self.cuts, float)
        self.tops = self._positions * _GUESSED_HEIGHT

    @property
    def is_long(self) -> bool:
        """Whether it is too long to show its boxes from afar."""
        return len(self.order) > 2 * _LARGEST_BLOCK

    def block_of(self, key: Key) -> int:
        return bisect_right(self.cuts, self.position[key]) - 1

    def block_at(self, y: float) -> int:
        return min(max(int(np.searchsorted(self.tops, y, "right")) - 1, 0), len(self.blocks) - 1)

    def extent(self, number: int) -> Box:
        """Where a block lies, or is guessed to."""
        block, top = self.blocks[number], float(self.tops[number])
        if block is None:
            return Box(-_GUESSED_WIDTH / 2, top, _GUESSED_WIDTH, float(self.tops[number + 1]) - top - BLOCK_GAP)
        return block.bounds.moved(0, top)

    @property
    def bounds(self) -> Box:
        known = [number for number, block in enumerate(self.blocks) if block]
        return Box.around([self.extent(number) for number in (0, len(self.blocks) - 1, *known)])

    def position_at(self, y: float) -> float:
        return float(np.interp(y, self.tops, self._positions))

    def y_at(self, position: float) -> float:
        return float(np.interp(position, self._positions, self.tops))

    def ys_at(self, positions: Sequence[int]) -> list[float]:
        return np.interp(positions, self._positions, self.tops).tolist()

    def box(self, key: Key) -> Box:
        number = self.block_of(key)
        return self.block(number).boxes[key].moved(0, float(self.tops[number]))

    def block(self, number: int, still: int = 0) -> Block:
        """The block, laid out. If its height was guessed wrong, the blocks on the far side from `still` move."""
        block = self.blocks[number]
        if block is None:
            block = self.blocks[number] = self._lay_out(number)
            growth = block.bounds.height + BLOCK_GAP - (self.tops[number + 1] - self.tops[number])
            if number < still:
                self.tops[: number + 1] -= growth
            else:
                self.tops[number + 1 :] += growth
        return block

    def _sort_edges(self, edges: Collection[Edge]) -> None:
        position = self.position
        reach = len(position) if len(position) <= _LARGEST_BLOCK else _REACH
        taken: Counter[Key] = Counter()
        lengths = {
            edge: position[edge[1]] - position[edge[0]] if edge[0] in position and edge[1] in position else 0
            for edge in edges
        }
        if len(position) <= _LARGEST_BLOCK:  # one block can hold an edge that runs upwards
            lengths = {edge: abs(length) for edge, length in lengths.items()}
        for edge in sorted(lengths, key=lengths.__getitem__):
            source, reader = edge
            self._sources.setdefault(reader, []).append(edge)
            if 0 < lengths[edge] <= reach and taken[reader] < _FAN and len(self._near_readers.get(source, ())) < _FAN:
                taken[reader] += 1
                self._near_readers.setdefault(source, []).append(edge)
            else:
                self._far_readers.setdefault(source, []).append(edge)

    def _spans(self, earlier: Sequence[Arrangement], breaks: Sequence[int]) -> dict[tuple[int, int], Arrangement]:
        """The positions that each earlier block now covers, with any few boxes that would be left beside it."""
        taken, spans = bytearray(len(self.order)), {}
        for arrangement in earlier:
            if places := [self.position[key] for key in arrangement.keys if key in self.position]:
                start, end = min(places), max(places) + 1
                if end - start <= _LARGEST_BLOCK + _SMALLEST_BLOCK and not any(taken[start:end]):
                    taken[start:end] = b"\1" * (end - start)
                    spans[start, end] = arrangement
        starts = {0, len(taken), *breaks}

        def widened(start: int, end: int) -> tuple[int, int]:
            above = range(start, max(start - _SMALLEST_BLOCK, -1), -1)
            below = range(end, min(end + _SMALLEST_BLOCK, len(taken) + 1))
            start = next((at for at in above if at in starts or taken[at - 1]), start)
            return start, next((at for at in below if at in starts or taken[at]), end)

        widest = {}
        for span, arrangement in sorted(spans.items(), reverse=True):
            start, end = widened(*span)
            taken[start:end] = b"\1" * (end - start)
            widest[start, end] = arrangement
        return widest

    def _cut(self, breaks: Sequence[int], kept: Collection[tuple[int, int]]) -> list[int]:
        order, position = self.order, self.position
        changes = [0] * (len(order) + 2)
        for source, edges in self._near_readers.items():
            changes[position[source] + 1] += 1
            changes[position[edges[-1][1]] + 1] -= 1
        crossing = list(accumulate(changes))

        def cost(at: int) -> tuple[int, int]:
            # Ties go by the node and not by the distance, so that an edit leaves the later cuts where they were.
            key = order[at]
            return crossing[at], key * 2654435761 % 2**32 if isinstance(key, int) else 2**32

        cuts = [0]
        inside = {at for start, end in kept for at in range(start + 1, end)}
        for span in pairwise(sorted({0, *breaks, *chain(*kept), len(order)} - inside)):
            end = span[1]
            while end - cuts[-1] > _LARGEST_BLOCK and span not in kept:
                last = min(cuts[-1] + _LARGEST_BLOCK, end - _SMALLEST_BLOCK)
                cuts.append(min(range(cuts[-1] + _SMALLEST_BLOCK, last), key=cost))
            cuts.append(end)
        return cuts

    def _lay_out(self, index: int) -> Block:
        start, end = self.cuts[index : index + 2]
        position, keys = self.position, self.order[start:end]
        numbers: dict[Hashable, int] = {}
        frames: dict[FrameKey, int] = {}
        slots: list[Slot] = []
        names: list[Name] = []
        wires: list[tuple[Hashable, Hashable, tuple[Edge, ...]]] = []

        def add(item: Key | Stub, name: Name) -> None:
            width, height, around = self._measure(item)
            numbers[item] = len(slots)
            names.append(name)
            inside = tuple(frames.setdefault(frame, len(frames)) for frame in around)
            slots.append(Slot(width, height, inside, hangs=isinstance(item, Stub)))

        def port(rank: str, source: Key) -> Hashable:
            if numbers.setdefault((rank, source), len(slots)) == len(slots):
                slots.append(Slot(1, 1, rank=rank, hangs=True))
                names.append((source, rank))
            return rank, source

        for key in keys:
            for nth, stub in enumerate(self._stubs_above(key)):
                add(stub, (key, f"above {nth}"))
                wires.append((stub, key, stub.edges))
            add(key, (key, ""))
        for source in self.order[max(start - _REACH, 0) : end]:
            edges = [edge for edge in self._near_readers.get(source, ()) if position[edge[1]] >= start]
            tail = port("source", source) if edges and position[source] < start else source
            wires += [(tail, edge[1], (edge,)) for edge in edges if position[edge[1]] < end]
            if onward := tuple(edge for edge in edges if position[edge[1]] >= end):
                wires.append((tail, port("sink", source), onward))
            if position[source] >= start and (far := self._far_readers.get(source)):
                add(stub := Stub(tuple(far), False), (source, "below"))
                wires.append((source, stub, stub.edges))

        plan = Plan(tuple(slots), tuple((numbers[tail], numbers[head]) for tail, head, _ in wires))
        self.arrangements[index] = arrange(tuple(names), plan, self.arrangements.get(index))
        layout = self.arrangements[index].geometry
        routes = [
            Route(edges, points, not slots[numbers[head]].rank)
            for (_, head, edges), points in zip(wires, layout.routes, strict=True)
        ]
        entered = (route for route, (tail, _, _) in zip(routes, wires, strict=True) if slots[numbers[tail]].rank)
        return Block(
            layout.bounds,
            {key: layout.boxes[numbers[key]] for key in keys},
            [(item, layout.boxes[number]) for item, number in numbers.items() if isinstance(item, Stub)],
            routes,
            [(frame, layout.frames[number]) for frame, number in frames.items() if number in layout.frames],
            {route.edges[0][0]: route.points[0] for route in entered},
            {route.edges[0][0]: route for route in routes if not route.arrives},
        )

    def _stubs_above(self, key: Key) -> list[Stub]:
        far = [edge for edge in self._sources.get(key, ()) if edge not in self._near_readers.get(edge[0], ())]
        return [Stub((edge,), True) for edge in far] if len(far) <= _STUBS_IN else [Stub(tuple(far), True)]
