"""One side of a picture: a box graph with its cards, and the marks of the step that is on show."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.view import wording
from passlens.engine.view.drawing.box_graph import BoxGraph
from passlens.engine.view.drawing.cards import PLAIN, Card, card_for
from passlens.engine.view.drawing.changes import emphasis, marks_of, readers_of_removed
from passlens.engine.view.drawing.layout.block import FrameKey, Stub
from passlens.engine.view.drawing.layout.partition import Edge, Key
from passlens.engine.view.steps.picks import AFTER
from passlens.engine.view.steps.snapshot import Snapshot


class Side:
    """The before or the after side of a picture, which maps its boxes to slots."""

    def __init__(self, number: int, snapshot: Snapshot, graph: BoxGraph, diff: Diff | None) -> None:
        self.number = number
        self.snapshot = snapshot
        self.graph = graph
        self._diff = diff
        self.slots: Collection[Key] = graph.order
        self._slots: dict[Key, Key] = {}
        self._keys: dict[Key, Key] = {}
        self._cards: dict[Key, Card] = {}
        self._sources: dict[Key, dict[Key, None]] = {}
        self._readers: dict[Key, dict[Key, None]] = {}
        self._far_ends: dict[tuple[Edge, bool], list[Key]] = {}
        self.marks: dict[Key, str] = {}
        for id, mark in marks_of(diff, number).items() if diff else ():
            if (key := graph.key_of(id)) == id and id not in graph.folding.members:
                self.marks[key] = mark
            elif key:
                self.marks.setdefault(key, "changed")

    def move(self, slots: dict[Key, Key]) -> None:
        """Put these boxes in other slots than those of their own keys."""
        self._slots = slots
        self._keys = {slot: key for key, slot in slots.items()}
        self.slots = dict.fromkeys(map(self.slot, self.graph.order))

    def slot(self, key: Key) -> Key:
        return self._slots.get(key, key)

    def key(self, slot: Key) -> Key:
        return self._keys.get(slot, slot)

    def ids(self, slot: Key) -> Sequence[int]:
        """The nodes that this side shows in a slot."""
        return self.graph.ids(self.key(slot)) if slot in self.slots else ()

    def ids_in(self, slots: Iterable[Key]) -> list[int]:
        """The `ids` of very many of its slots, in no order."""
        keys, members = list(map(self.key, slots) if self._keys else slots), self._members
        own = [key for key in keys if type(key) is int and key not in members]
        return own + [id for key in members.keys() & keys for id in members[key]] if members else own

    def slot_of(self, id: int) -> Key | None:
        """Where a node is shown, if it is. A constant is shown on its first reader."""
        module = self.snapshot.module
        if id not in module.nodes:
            return None
        keys = map(self.graph.key_of, [id] if self.graph.key_of(id) else sorted(module.users[id]))
        return next((slot for key in keys if (slot := self.slot(key)) in self.slots), None)

    def sources(self, slot: Key) -> dict[Key, None]:
        if slot not in self._sources:
            keys = self.graph.sources(self.key(slot)) if slot in self.slots else ()
            self._sources[slot] = dict.fromkeys(map(self.slot, keys))
        return self._sources[slot]

    def readers(self, slot: Key) -> dict[Key, None]:
        if slot not in self._readers:
            keys = self.graph.readers(self.key(slot)) if slot in self.slots else ()
            self._readers[slot] = dict.fromkeys(map(self.slot, keys))
        return self._readers[slot]

    def has(self, edge: Edge) -> bool:
        source, reader = edge
        return reader in self.readers(source) if source in self.slots else source in self.sources(reader)

    def marked_slots(self) -> list[tuple[Key, str]]:
        return [(slot, mark) for key, mark in self.marks.items() if (slot := self.slot(key)) in self.slots]

    @cached_property
    def scars(self) -> set[Key]:
        """The slots that read a node which this step removed."""
        return self._slots_of(self._readers_of_removed)

    @cached_property
    def touched(self) -> set[Key]:
        """The slots of the survivors that the step touched at all."""
        return self._slots_of(self._origins)

    def card(self, slot: Key) -> Card:
        if slot not in self._cards:
            key, diff = self.key(slot), self._diff
            stress = PLAIN
            has_notes = key in self._readers_of_removed or (
                key in self._origins and (key in self.marks or self._has_no_marks)
            )
            if diff and has_notes and isinstance(key, int):
                stress = emphasis(diff, self._origins.get(key, key), self.number)
            self._cards[slot] = card_for(self.graph, key, stress)
        return self._cards[slot]

    def frames(self, slot: Key) -> list[FrameKey]:
        """The slot of the owner and the label of each frame around a slot, outermost first."""
        key = self.key(slot)
        frames = self.graph.wiring.frames(key) if isinstance(key, int) and slot in self.slots else []
        return [(self.slot(frame.owner), frame.label) for frame in frames]

    def far_ends(self, stub: Stub) -> list[Key]:
        if (name := (stub.edges[0], stub.incoming)) not in self._far_ends:
            self._far_ends[name] = [self.key(edge[not stub.incoming]) for edge in stub.edges if self.has(edge)]
        return self._far_ends[name]

    def stub_label(self, stub: Stub) -> str:
        ends = self.far_ends(stub)
        if len(ends) != 1:
            return "+" + wording.count(len(ends), "input" if stub.incoming else "reader")
        name = self.snapshot.numbered(ends[0]) if isinstance(ends[0], int) else self._title(ends[0])
        return f"{'from' if stub.incoming else 'to'} {name}"

    def _title(self, key: Key) -> str:
        return (self._cards.get(self.slot(key)) or card_for(self.graph, key)).title

    def _slots_of(self, ids: Iterable[int]) -> set[Key]:
        return {slot for id in ids if (slot := self.slot_of(id))}

    @cached_property
    def _members(self) -> dict[Key, Sequence[int]]:
        return dict(self.graph.folding.members)

    @cached_property
    def _origins(self) -> dict[int, int]:
        """For each touched survivor, its id before the step."""
        survivors = self._diff.survivors if self._diff else {}
        return {new if self.number == AFTER else old: old for old, new in survivors.items()}

    @cached_property
    def _readers_of_removed(self) -> set[int]:
        return readers_of_removed(self._diff) if self._diff and self.number == AFTER else set()

    @cached_property
    def _has_no_marks(self) -> bool:
        """Whether the step leaves no mark, as when it only merges constants, renames or refines types."""
        return not self.marks and not self.scars
