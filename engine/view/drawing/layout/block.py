"""Laying out one block. Edges that reach far become stubs, and the others pass from block to block through ports."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from heapq import nsmallest
from typing import NamedTuple, Protocol, TypeAlias

from passlens.engine.view.drawing.layout.in_place import Arrangement, Name, arrange
from passlens.engine.view.drawing.layout.partition import REACH, Edge, Key, Partition
from passlens.engine.view.drawing.layout.plan import Piece, Plan
from passlens.engine.view.scene import Box, Point

#: The box that owns a frame, and the frame's title.
FrameKey: TypeAlias = tuple[Key, str]

#: An edge is drawn only if it is among the nearest few at both of its ends.
_FAN = 8
_STUBS_ABOVE = 3


class Stub(NamedTuple):
    """A label for the far ends of edges: above a box if `incoming`, else below it."""

    edges: tuple[Edge, ...]
    incoming: bool


class Route(NamedTuple):
    """One drawn line, which carries one or more edges."""

    #: The edges that it carries, which all have one source.
    edges: tuple[Edge, ...]
    points: list[Point]
    #: Whether it ends at a box, and not at a port.
    arrives: bool


class Block(NamedTuple):
    """A laid-out block: its boxes, stubs, frames and routes. Its coordinates start at its own top."""

    bounds: Box
    boxes: dict[Key, Box]
    stubs: list[tuple[Stub, Box]]
    routes: list[Route]
    frames: list[tuple[FrameKey, Box]]
    #: Where each crossing value comes in at the top, and goes out at the bottom.
    entries: dict[Key, Point]
    exits: dict[Key, Route]


class LayoutGraph(Protocol):
    """What is laid out. The far end of an edge may be no box of the partition."""

    abreast: int

    def sources(self, slot: Key) -> Collection[Key]: ...

    def readers(self, slot: Key) -> Collection[Key]: ...

    def piece(self, item: Key | Stub) -> Piece: ...

    def frames(self, slot: Key) -> Sequence[FrameKey]: ...


class BlockMaker:
    """Plans and lays out the blocks of one partition."""

    def __init__(self, order: Partition, subject: LayoutGraph) -> None:
        self._order = order
        self._subject = subject
        self._nearest: dict[tuple[Key, bool], list[Key]] = {}

    def make(self, number: int, earlier: Arrangement | None) -> tuple[Block, Arrangement]:
        order = self._order
        subject = self._subject
        position = self._order.position
        start, end = order.cuts[number : number + 2]
        keys = order.blocks[number]
        numbers: dict[Hashable, int] = {}
        frames: dict[FrameKey, int] = {}
        pieces: list[Piece] = []
        names: list[Name] = []
        wires: list[tuple[Hashable, Hashable, tuple[Edge, ...]]] = []

        def add(item: Key | Stub, key: Key, part: str) -> None:
            numbers[item] = len(pieces)
            names.append((position[key], part))
            inside = tuple(frames.setdefault(frame, len(frames)) for frame in subject.frames(key))
            pieces.append(subject.piece(item)._replace(frames=inside, hangs=isinstance(item, Stub)))

        def port(kind: str, source: Key) -> Hashable:
            if numbers.setdefault((kind, source), len(pieces)) == len(pieces):
                pieces.append(Piece(1, 1, 1, port=kind, hangs=True))
                names.append((position[source], kind))
            return kind, source

        for key in keys:
            for nth, stub in enumerate(self._stubs_above(key)):
                add(stub, key, f"above {nth}")
                wires.append((stub, key, stub.edges))
            add(key, key, "")
        for source in order.between(start - REACH, end):
            drawn = [each for each in self._near(source, True) if self._is_drawn(source, each)]
            readers = [each for each in drawn if position[each] >= start]
            tail = port("source", source) if readers and position[source] < start else source
            wires += [(tail, each, ((source, each),)) for each in readers if position[each] < end]
            if onward := tuple((source, each) for each in readers if position[each] >= end):
                wires.append((tail, port("sink", source), onward))
            if position[source] >= start and len(drawn) < len(subject.readers(source)):
                stub = Stub(tuple((source, each) for each in subject.readers(source) if each not in drawn), False)
                add(stub, source, "below")
                wires.append((source, stub, stub.edges))

        plan = Plan(tuple(pieces), tuple((numbers[tail], numbers[head]) for tail, head, _ in wires), subject.abreast)
        arrangement = arrange(tuple(names), plan, earlier)
        geometry = arrangement.geometry
        routes = [
            Route(edges, points, not pieces[numbers[head]].port)
            for (_, head, edges), points in zip(wires, geometry.routes, strict=True)
        ]
        entered = (route for route, (tail, _, _) in zip(routes, wires, strict=True) if pieces[numbers[tail]].port)
        block = Block(
            geometry.bounds,
            {key: geometry.boxes[numbers[key]] for key in keys},
            [(item, geometry.boxes[number]) for item, number in numbers.items() if isinstance(item, Stub)],
            routes,
            [(frame, geometry.frames[number]) for frame, number in frames.items() if number in geometry.frames],
            {route.edges[0][0]: route.points[0] for route in entered},
            {route.edges[0][0]: route for route in routes if not route.arrives},
        )
        return block, arrangement

    def _near(self, key: Key, downwards: bool) -> list[Key]:
        """The nearest few of a box's readers, or of its sources. An edge can run upwards only within a block."""
        if (key, downwards) not in self._nearest:
            order = self._order
            here = self._order.position[key]
            sign = 1 if downwards else -1
            others = self._subject.readers(key) if downwards else self._subject.sources(key)
            lengths = {each: (order.position[each] - here) * sign for each in others if each in order}
            within = (
                each
                for each, length in lengths.items()
                if 0 < length <= REACH or order.block_of(each) == order.block_at(here)
            )
            self._nearest[key, downwards] = nsmallest(_FAN, within, key=lambda each: abs(lengths[each]))
        return self._nearest[key, downwards]

    def _is_drawn(self, source: Key, reader: Key) -> bool:
        return source in self._near(reader, False) and reader in self._near(source, True)

    def _stubs_above(self, key: Key) -> list[Stub]:
        far = [(source, key) for source in self._subject.sources(key) if not self._is_drawn(source, key)]
        return [Stub((edge,), True) for edge in far] if len(far) <= _STUBS_ABOVE else [Stub(tuple(far), True)]
