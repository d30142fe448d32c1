"""One module, or the two sides of a diff, laid out together so that what survives stays in place."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

from passlens.engine.analysis.amounts import Amount
from passlens.engine.analysis.hierarchy.tree import NodeGroup
from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.ir.module import is_counted
from passlens.engine.view.drawing import box_graph
from passlens.engine.view.drawing.bands import Band
from passlens.engine.view.drawing.box_graph import BoxGraph, Folding
from passlens.engine.view.drawing.cards import COUNT_WIDTH, HEADER, STUB_HEIGHT, STUB_WIDTH
from passlens.engine.view.drawing.context import context
from passlens.engine.view.drawing.layout.block import FrameKey, Stub
from passlens.engine.view.drawing.layout.in_place import Arrangement
from passlens.engine.view.drawing.layout.partition import Edge, Key, Partition, cut, in_order
from passlens.engine.view.drawing.layout.plan import Piece
from passlens.engine.view.drawing.layout.stack import BlockStack
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.scene import Box
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick
from passlens.engine.view.steps.snapshot import Snapshot


class Outline(NamedTuple):
    """All that it takes to draw a whole graph again as it stood, without its module."""

    order: Partition
    folding: Folding
    groups: Sequence[Band]
    arrangements: Mapping[int, Arrangement]


class Trim(NamedTuple):
    """How much context an excerpt has, above and below, and how wide its change may be."""

    hops: tuple[int, int] = (2, 2)
    #: The most changed boxes that may stand side by side, or 0 for any number.
    abreast: int = 0


UNTRIMMED = Trim()


class Picture:
    """A laid-out graph. `sides` holds the after side alone, or before and after."""

    def __init__(self, sides: _Sides, layout: BlockStack, groups: Sequence[Band]) -> None:
        self.sides = sides.sides
        self.after = sides.sides[-1]
        self.layout = layout
        self.groups = groups
        self.is_excerpt = sides.trim is not None
        self.borrowed = sides.borrowed
        self.trim = sides.trim
        #: The group whose parts it shows, if it is a level of the hierarchy.
        self.level: NodeGroup | None = None
        self._totals: dict[tuple[int, int, int, bool], tuple[int, Amount | None]] = {}

    @property
    def outline(self) -> Outline:
        return Outline(self.layout.order, self.after.graph.folding, self.groups, self.layout.arrangements)

    def slots_of(self, picks: Collection[Pick]) -> set[Key]:
        found = (side.slot_of(pick.id) for side in self.sides for pick in picks if pick.side == side.number)
        return {slot for slot in found if slot is not None}

    def changes(self) -> list[Key]:
        """The slots that show what the step did, from top to bottom."""
        return sorted(_changes(self.sides), key=self.layout.order.position.__getitem__)

    @cached_property
    def opening(self) -> Key:
        """The slot to show first: the first change, preferably one with a card on each side; or else the top."""
        changes = self.changes()
        shared = (slot for slot in changes if all(len(side.ids(slot)) == 1 for side in self.sides))
        # Where a step cuts most of the model away, what is left of it says more than the first node that went.
        is_cut = 2 * self.after.snapshot.node_count < self.sides[0].snapshot.node_count and not self.is_excerpt
        left = (slot for slot in self.layout.order if self.after.ids(slot)) if is_cut else ()
        return next(chain(shared, left, changes, self.layout.order))

    def totals(self, side: Side, start: int, end: int) -> tuple[int, Amount | None]:
        """How many counted nodes lie in a range of positions, and the most live bytes at any."""
        order = self.layout.order
        nodes = side.snapshot.module.nodes
        memory = side.snapshot.memory
        if (asked := (side.number, start, end, memory is None)) not in self._totals:
            slots = order.between(start, end)
            ids = side.ids_in(slots if side.slots is order else filter(side.slots.__contains__, slots))
            counted = [id for id in ids if nodes[id].op.computes or is_counted(nodes[id])]
            self._totals[asked] = len(counted), memory.most_live(counted) if memory else None
        return self._totals[asked]

    @cached_property
    def focus(self) -> Box:
        """What must be in view to see the change in an excerpt. A removal alone shows only in its readers."""
        return Box.around([*map(self.layout.box, _focus(self.sides) or self.layout.order)]).grown(6)


def _changes(sides: Sequence[Side]) -> set[Key]:
    return {slot for side in sides for slot, _ in side.marked_slots()} or sides[-1].scars or sides[-1].touched


def _focus(sides: Sequence[Side]) -> set[Key]:
    after = sides[-1]
    return _changes(sides) | (set() if after.marks else after.scars)


class _Sides:
    """The sides as one graph, for the layout. It is separate from `Picture`, to avoid a reference cycle."""

    def __init__(self, sides: Sequence[Side], trim: Trim | None = None) -> None:
        self.sides = sides
        self.trim = trim
        self.abreast = trim.abreast if trim else 0
        #: For each side, the other side's edges that its own follow through slots that it leaves empty.
        self.borrowed: dict[int, set[Edge]] = {side.number: set() for side in sides}
        self._merged: set[Edge] = set()
        self.focus = _focus(sides) if trim else set()

    def sources(self, slot: Key) -> Collection[Key]:
        return {
            each: None for side in self.sides[::-1] for each in side.sources(slot) if (each, slot) not in self._merged
        }

    def readers(self, slot: Key) -> Collection[Key]:
        return {
            each: None for side in self.sides[::-1] for each in side.readers(slot) if (slot, each) not in self._merged
        }

    def piece(self, item: Key | Stub) -> Piece:
        if isinstance(item, Stub):
            return Piece(STUB_WIDTH if len(item.edges) == 1 else COUNT_WIDTH, STUB_HEIGHT, STUB_HEIGHT)
        cards = [side.card(item) for side in self.sides if item in side.slots]
        width, height = max(card.width for card in cards), max(card.height_with_caption for card in cards)
        is_changed = any(side.key(item) in side.marks for side in self.sides)
        return Piece(width, height, height if is_changed else HEADER, in_focus=item in self.focus)

    def frames(self, slot: Key) -> Sequence[FrameKey]:
        return (self.sides[-1] if slot in self.sides[-1].slots else self.sides[0]).frames(slot)

    def straighten(self) -> None:
        """Where one side joins two boxes directly and the other through boxes of its own, use one route for both."""
        for side, other in (self.sides, self.sides[::-1]):
            edges = ((source, reader) for source in side.slots for reader in side.readers(source))
            for source, reader in (edge for edge in edges if edge[1] in side.slots and not other.has(edge)):
                paths, seen = [[source]], {source}
                for path in paths:
                    if path[-1] == reader:
                        self.borrowed[side.number].update(pairwise(path))
                        self._merged.add((source, reader))
                        break
                    steps = [slot for slot in other.readers(path[-1]) if slot not in seen]
                    seen.update(steps)
                    paths += [[*path, s] for s in steps if s == reader or (s in other.slots and s not in side.slots)]


def whole_picture(
    after: Snapshot, diff: Diff | None = None, toggled: Collection[Key] = (), outline: Outline | None = None
) -> Picture:
    """The whole graph, with what `diff` brought marked. With an `outline` it costs only as much as is looked at."""
    wiring = after.wiring.toggling(toggled)
    if outline is None:
        graph = box_graph.whole(after, toggled)
        order = cut(list(graph.order), graph.sources, [group.start for group in graph.groups])
        outline = Outline(order, graph.folding, graph.groups, {})
    sides = _Sides([Side(AFTER, after, BoxGraph(wiring, outline.order, outline.folding, outline.groups), diff)])
    return Picture(sides, BlockStack(outline.order, sides, outline.arrangements), outline.groups)


def picture_of(side: Side, abreast: int = 0) -> Picture:
    """The boxes of one side, in their order, with at most so many side by side unless that is 0."""
    sides = _Sides([side])
    if abreast:
        sides.abreast = abreast
        sides.focus = set(side.slots)
    return Picture(sides, BlockStack(cut(list(side.slots), side.sources), sides, {}), ())


def diff_picture(
    before: Snapshot,
    after: Snapshot,
    diff: Diff,
    overlay: bool = False,
    toggled: Collection[Key] = (),
    expanded: Iterable[tuple[int, int]] = (),
    trim: Trim = UNTRIMMED,
) -> Picture:
    """The change, its context and the `expanded` (side, id)s; or both graphs whole, if it is large."""
    snapshots = before, after
    wirings = [snapshot.wiring.toggling(toggled) for snapshot in snapshots]
    shown = context(wirings, diff, trim.hops, expanded)
    if shown is None:
        graphs = [box_graph.whole(snapshot, toggled) for snapshot in snapshots]
    else:
        graphs = [box_graph.excerpt(wiring, ids) for wiring, ids in zip(wirings, shown, strict=True)]
    old, new = (Side(number, snapshots[number], graphs[number], diff) for number in (BEFORE, AFTER))
    # A new node takes the slot of the one whose value it holds, unless both are to be seen at once.
    swallowed = {was for was, now in diff.survivors.items() if was in old.slots and new.graph.key_of(now) != now}
    slots: dict[Key, Key] = {**diff.survivors}  # type: ignore[dict-item]
    slots |= {id: id if id in diff.added and not overlay else -id for id in diff.removed | swallowed}
    old.move({key: slot for key, slot in slots.items() if key != slot})
    old.marks |= dict.fromkeys(swallowed, "changed")  # they moved into a closed box
    sides = _Sides([old, new], None if shown is None else trim)
    if shown is not None and not overlay:
        sides.straighten()
    order = list(_interleaved(new.slots, old.slots))
    if shown is not None:
        order = in_order(dict.fromkeys(order), sides.sources)
    position = {slot: number for number, slot in enumerate(order)}
    own = list(new.slots)
    starts = [group.start and position[own[group.start]] for group in new.graph.groups]
    spans = pairwise([*starts, len(order)])
    groups = [Band(group.label, *span, group.opens) for group, span in zip(new.graph.groups, spans, strict=True)]
    return Picture(sides, BlockStack(cut(order, sides.sources, starts), sides, {}), groups)


def _interleaved(order: Collection[Key], old_order: Iterable[Key]) -> Iterator[Key]:
    """`order`, with each slot that only the old side has put after the one that it followed there."""
    following: dict[Key | None, list[Key]] = {}
    last: Key | None = None
    for slot in old_order:
        if slot in order:
            last = slot
        else:
            following.setdefault(last, []).append(slot)
    yield from following.get(None, ())
    for slot in order:
        yield from (slot, *following.get(slot, ()))
