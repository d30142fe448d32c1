"""One module, or the two sides of a diff, laid out together so that what survives stays in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice, pairwise

from passlens.engine.analysis.amounts import Amount
from passlens.engine.debug.diff import Diff
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.drawing import box_graph
from passlens.engine.view.drawing.box_graph import BoxGraph
from passlens.engine.view.drawing.cards import CAPTION, ROW_SIZE, Card, card_for
from passlens.engine.view.drawing.groups import Group
from passlens.engine.view.drawing.layout.in_place import Arrangement
from passlens.engine.view.drawing.layout.stack import STUB_HEIGHT, Edge, FrameKey, Key, Layout, Stub
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.wiring import Wiring

#: The most boxes that an excerpt shows unasked.
MAX_CONTEXT = 40
_HOPS, _NEIGHBOURS = 2, 4
_STUB_WIDTH = 132


class Side:
    """One side of a picture. A slot is a place on the layout; the two sides share those of the nodes that survive."""

    def __init__(self, number: int, snapshot: Snapshot, graph: BoxGraph, marks: Mapping[int, str]) -> None:
        self.number, self.snapshot, self.graph, self._touched = number, snapshot, graph, marks
        self.marks: dict[Key, str] = {}
        #: The marks of the nodes inside each closed box.
        self.tallies: dict[Key, Counter[str]] = {}
        for id, mark in marks.items():
            if (key := graph.key_of(id)) == id:
                self.marks[key] = mark
            elif key:
                self.marks.setdefault(key, "changed")
            if key and graph.wiring.nodes[id].op.computes:
                self.tallies.setdefault(key, Counter())[mark] += 1
        #: The boxes that read a node which is gone, where no other side shows that node.
        self.scars: set[Key] = set()
        self._slots: dict[Key, Key] = {}
        self._keys: dict[Key, Key] = {}
        self.slots: Collection[Key] = set(graph.order)
        self.edges: Collection[Edge] = graph.edges
        self._cards: dict[Key, Card] = {}
        self._read: set[Key] | None = None

    def move(self, slots: dict[Key, Key]) -> None:
        """Put these boxes in other slots than those of their own keys."""
        self._slots, self._keys = slots, {slot: key for key, slot in slots.items()}
        self.slots = dict.fromkeys(map(self.slot, self.graph.order))
        self.edges = {(slots.get(a, a), slots.get(b, b)): None for a, b in self.graph.edges}

    def slot(self, key: Key) -> Key:
        return self._slots.get(key, key)

    def key(self, slot: Key) -> Key:
        return self._keys.get(slot, slot)

    def slot_of(self, id: int) -> Key | None:
        """Where a node is shown, if it is. A constant is shown on its first reader."""
        module = self.snapshot.module
        if id not in module.nodes:
            return None
        keys = map(self.graph.key_of, [id] if self.graph.key_of(id) else sorted(module.users[id]))
        return next((slot for key in keys if (slot := self.slot(key)) in self.slots), None)

    def marked_slots(self) -> list[tuple[Key, str]]:
        return [(slot, mark) for key, mark in self.marks.items() if (slot := self.slot(key)) in self.slots]

    def has_readers(self, slot: Key) -> bool:
        if self._read is None:
            self._read = {source for source, _ in self.edges}
        return slot in self._read

    def card(self, slot: Key) -> Card:
        if slot not in self._cards:
            key = self.key(slot)
            self._cards[slot] = card_for(self.graph, key, self._touched if self.marks.get(key) == "changed" else ())
        return self._cards[slot]

    def frames(self, slot: Key) -> list[FrameKey]:
        """The slot of the owner and the label of each frame around a slot, outermost first."""
        key = self.key(slot)
        frames = self.graph.wiring.frames(key) if isinstance(key, int) and slot in self.slots else []
        return [(self.slot(frame.owner), frame.label) for frame in frames]

    def far_ends(self, stub: Stub) -> list[Key]:
        return [self.key(edge[not stub.incoming]) for edge in stub.edges if edge in self.edges]

    def stub_label(self, stub: Stub) -> str:
        ends = self.far_ends(stub)
        if len(ends) != 1:
            return "+" + wording.count(len(ends), "input" if stub.incoming else "reader")
        name = self.snapshot.title(ends[0]) if isinstance(ends[0], int) else card_for(self.graph, ends[0]).title
        return f"{'from' if stub.incoming else 'to'} {wording.elide(name, _STUB_WIDTH - 42, ROW_SIZE)}"


class Picture:
    """`sides` holds the after side alone, or before and after."""

    def __init__(self, sides: Sequence[Side], is_excerpt: bool = False, earlier: Sequence[Arrangement] = ()) -> None:
        self.sides, self.is_excerpt, self._earlier = sides, is_excerpt, earlier
        self.after = after = sides[-1]
        order, edges = after.graph.order, dict(after.graph.edges)
        if len(sides) > 1:
            order = _interleaved(order, sides[0].slots, after.slots)
            edges.update(dict.fromkeys(sides[0].edges))
        #: For each side, the other side's edges that its own follow through slots that it leaves empty.
        self.borrowed: dict[int, set[Edge]] = {side.number: set() for side in sides}
        breaks = [band.start for band in after.graph.groups]
        if len(sides) > 1:
            position = {slot: number for number, slot in enumerate(order)} if breaks else {}
            breaks = [start and position[after.graph.order[start]] for start in breaks]
        ends = [*breaks[1:], len(order)]
        self.groups = [Group(band.label, *span) for band, *span in zip(after.graph.groups, breaks, ends, strict=False)]
        self._order, self._edges, self._breaks = order, edges, breaks
        self._layout: Layout | None = None
        self._totals: dict[int, list[int]] = {}
        self._lives: dict[int, list[Amount]] = {}

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._layout = Layout(self._order, self._edges, self._breaks, partial(_measure, self.sides), self._earlier)
        return self._layout

    def slots_of(self, picks: Collection[Pick]) -> set[Key]:
        found = (side.slot_of(pick.id) for side in self.sides for pick in picks if pick.side == side.number)
        return {slot for slot in found if slot is not None}

    def changes(self) -> list[Key]:
        """The marked slots, from top to bottom."""
        marked = {slot for side in self.sides for slot, _ in side.marked_slots()}
        return sorted(marked or self.after.scars, key=self.layout.position.__getitem__)

    def readers_of_removed(self) -> list[Key]:
        """The slots that live on and read a slot that is gone."""
        before, alive = self.sides[0], self.after.slots
        gone = {slot for slot in before.slots if slot not in alive}
        return [reader for source, reader in before.edges if source in gone and reader in alive]

    def nodes_between(self, side: Side, start: int, end: int) -> int:
        """How many counted nodes the boxes in a range of positions stand for."""
        if side.number not in self._totals:
            nodes, members = side.snapshot.module.nodes, side.graph.members
            keys = (side.key(slot) if slot in side.slots else 0 for slot in self.layout.order)
            sizes = (sum(is_counted(nodes.get(id)) for id in members.get(key, (key,))) for key in keys)  # type: ignore[arg-type]
            self._totals[side.number] = list(accumulate(sizes, initial=0))
        return self._totals[side.number][end] - self._totals[side.number][start]

    def peak_between(self, side: Side, start: int, end: int) -> Amount | None:
        """The most live bytes at any box in a range of positions."""
        memory = side.snapshot.memory
        if memory is None:
            return None
        if side.number not in self._lives:
            keys = (side.key(slot) if slot in side.slots else 0 for slot in self.layout.order)
            self._lives[side.number] = [memory.live(key) or Amount(0) for key in keys]  # type: ignore[arg-type]
        return max(self._lives[side.number][start:end])

    def straighten(self) -> None:
        """Where one side joins two boxes directly and the other through boxes of its own, use one route for both."""
        for side, other in (self.sides, self.sides[::-1]):
            onward: dict[Key, list[Key]] = {}
            for source, reader in other.edges:
                onward.setdefault(source, []).append(reader)
            for source, reader in [edge for edge in side.edges if edge not in other.edges]:
                paths, seen = [[source]], {source}
                for path in paths if source in side.slots and reader in side.slots else ():
                    if path[-1] == reader:
                        self.borrowed[side.number].update(pairwise(path))
                        del self._edges[source, reader]
                        break
                    steps = [slot for slot in onward.get(path[-1], ()) if slot not in seen]
                    seen.update(steps)
                    paths += [[*path, s] for s in steps if s == reader or (s in other.slots and s not in side.slots)]


def _measure(sides: Sequence[Side], item: Key | Stub) -> tuple[float, float, Sequence[FrameKey]]:
    """It is no method, so that a picture and its layout make no cycle and are freed at once."""
    slot = item.edges[0][item.incoming] if isinstance(item, Stub) else item
    frames = (sides[-1] if slot in sides[-1].slots else sides[0]).frames(slot)
    if isinstance(item, Stub):
        return _STUB_WIDTH, STUB_HEIGHT, frames
    cards = [side.card(item) for side in sides if item in side.slots]
    height = max(card.height + (CAPTION if card.caption else 0) for card in cards)
    return max(card.width for card in cards), height, frames


def whole_picture(
    after: Snapshot, diff: Diff | None = None, toggled: Collection[Key] = (), earlier: Sequence[Arrangement] = ()
) -> Picture:
    """The whole graph, with what `diff` brought marked, and the boxes of `earlier` blocks in their places."""
    graph = box_graph.whole(_wiring(after, toggled), toggled)
    if diff is None:
        return Picture([Side(AFTER, after, graph, {})], earlier=earlier)
    side = Side(AFTER, after, graph, _marks(diff)[AFTER])
    for id in diff.removed:
        if is_counted(diff.before.nodes[id]):
            readers = (diff.survivors.get(user, user) for user in diff.before.users[id] - diff.removed)
            side.scars.update(slot for reader in readers if (slot := side.slot_of(reader)))
    return Picture([side], earlier=earlier)


def diff_picture(
    before: Snapshot,
    after: Snapshot,
    diff: Diff,
    overlay: bool = False,
    toggled: Collection[Key] = (),
    expanded: Iterable[tuple[int, int]] = (),
) -> Picture:
    """The change, two hops up and down, and the `expanded` (side, id)s; or both graphs whole, if it is large."""
    snapshots, marks = (before, after), _marks(diff)
    wirings = [_wiring(snapshot, toggled) for snapshot in snapshots]
    shown = _context(wirings, diff, marks, expanded)
    if shown is None:
        drawn = [box_graph.whole(wiring, toggled) for wiring in wirings]
    else:
        drawn = [box_graph.excerpt(wiring, ids) for wiring, ids in zip(wirings, shown, strict=True)]
    old, new = (Side(number, snapshots[number], drawn[number], marks[number]) for number in (BEFORE, AFTER))
    # A new node takes the slot of the one whose value it holds, unless both are to be seen at once.
    swallowed = {was for was, now in diff.survivors.items() if was in old.slots and drawn[AFTER].key_of(now) != now}
    slots: dict[Key, Key] = {**diff.survivors}  # type: ignore[dict-item]
    slots |= {id: id if id in diff.added and not overlay else -id for id in diff.removed | swallowed}
    old.move({key: slot for key, slot in slots.items() if key != slot})
    old.marks |= dict.fromkeys(swallowed, "changed")  # they moved into a closed box
    picture = Picture([old, new], shown is not None)
    if shown is not None and not overlay:
        picture.straighten()
    return picture


def _wiring(snapshot: Snapshot, toggled: Collection[Key]) -> Wiring:
    return Wiring(snapshot.module, {key for key in toggled if isinstance(key, int)})


def _marks(diff: Diff) -> tuple[dict[int, str], dict[int, str]]:
    return (
        dict.fromkeys(diff.changed, "changed") | dict.fromkeys(diff.removed, "removed"),
        dict.fromkeys(diff.changed.values(), "changed") | dict.fromkeys(diff.added, "added"),
    )


def _context(
    wirings: Sequence[Wiring], diff: Diff, marks: Sequence[Mapping[int, str]], expanded: Iterable[tuple[int, int]]
) -> list[dict[int, None]] | None:
    """The boxes to show on each side, or None if the change alone has too many."""
    shown: list[dict[int, None]] = [{}, {}]
    across = (dict(diff.survivors), {new: old for old, new in diff.survivors.items()})
    alone = (diff.removed, diff.added)

    def show(side: int, id: int) -> None:
        twin = None if id in alone[side] else across[side].get(id, id)
        for number, each in ((side, id), (1 - side, twin)):
            if each in wirings[number].nodes and (box := wirings[number].host(each)):
                shown[number][box] = None

    def size() -> int:
        return max(map(len, shown))

    focus = [(side, id) for side in (BEFORE, AFTER) for id in sorted(marks[side])]
    for side, id in focus:
        show(side, id)
        if size() > MAX_CONTEXT:
            return None
    if not size():  # only wires, types or constants changed
        for id in islice(sorted(diff.survivors), MAX_CONTEXT // 4):
            show(BEFORE, id)
    changed = [(side, id) for side, boxes in enumerate(shown) for id in boxes]
    frontiers = {Wiring.sources: changed, Wiring.readers: changed}
    for _ in range(_HOPS):
        for direction, frontier in frontiers.items():
            # Many neighbours say little one by one, and stay behind one stub.
            around = ((side, direction(wirings[side], id)) for side, id in frontier)
            frontiers[direction] = [(side, id) for side, ids in around if len(ids) <= _NEIGHBOURS for id in ids]
            for side, id in frontiers[direction]:
                if size() < MAX_CONTEXT:
                    show(side, id)
    for side, id in expanded:
        show(side, id)
    return [dict.fromkeys(_in_order(wiring, ids)) for wiring, ids in zip(wirings, shown, strict=True)]


def _in_order(wiring: Wiring, ids: Collection[int]) -> list[int]:
    """Each box after those of its sources that are among `ids`."""
    order: list[int] = []
    seen: set[int] = set()
    stack = sorted(ids, reverse=True)
    while stack:
        id = stack.pop()
        if id < 0:
            order.append(-id)
        elif id in ids and id not in seen:
            seen.add(id)
            stack += [-id, *reversed(wiring.sources(id))]
    return order


def _interleaved(order: Sequence[Key], old_order: Iterable[Key], kept: Collection[Key]) -> list[Key]:
    """`order`, with each slot that only the old side has put after the one that it followed there."""
    following: dict[Key | None, list[Key]] = {}
    last: Key | None = None
    for slot in old_order:
        if slot in kept:
            last = slot
        else:
            following.setdefault(last, []).append(slot)
    return [*following.get(None, ()), *(each for slot in order for each in (slot, *following.get(slot, ())))]
