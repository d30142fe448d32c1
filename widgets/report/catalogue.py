"""What a report's search looks through: one table of every node of the run, and which of them each stop has."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import NamedTuple

from passlens.engine.debug.comparing.diff import successors
from passlens.engine.debug.run import Run
from passlens.engine.ir import Node
from passlens.engine.ir.module import is_counted
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.steps import query
from passlens.engine.view.steps.lineage import Results
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment
from passlens.widgets.report.packing import Shelf, record, rising


class Entry(NamedTuple):
    """A node, for as long as it keeps its id, its operator and its names."""

    id: int
    label: str
    words: tuple[str, str, str]
    #: The step that removes it, or 0.
    removed_at: int


class Catalogue:
    """Builds the table of nodes that a report's search reads."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._shelf = Shelf("nodes")
        self._results = Results(run, range(len(run) + 1))
        self._numbers: dict[Entry, int] = {}
        #: The step of the last stop, and the entry of each id there. Most stay from one stop to the next.
        self._step = 0
        self._latest: dict[int, int] = {}
        #: For an entry, the stops to show it at: the first that draws it, and any whole graph that does.
        self._homes: dict[int, list[str]] = {}
        #: For a constant, or another entry that is no box, the entry on whose card it is shown.
        self._hosts: dict[int, int] = {}
        self._fates, self._removals = _fates(run)

    def put(self, stop: str, moment: Moment, side: Side, picks: Collection[str]) -> str:
        """The address of a stop's nodes. Its picture has this after `side`, and pages for these `picks`."""
        snapshot = moment.after
        step = snapshot.step
        index, numbers = snapshot.index, self._numbers_at(snapshot)
        shown = {pick.id for each in picks for pick in Pick.parse(each) if pick.side == AFTER and pick.id in index}
        for number in (numbers[id] for id in shown):
            if not moment.diff or number not in self._homes:
                self._homes.setdefault(number, []).append(stop)
        for id in index if picks and not moment.diff else ():
            if id not in shown and isinstance(key := side.slot_of(id), int) and key in index:
                self._hosts.setdefault(numbers[id], numbers[key])
        held, made = self._results.at(step), dict[str, set[int]]()
        for id in query.without_constants(moment, held):
            for each in held[id]:
                made.setdefault(self._run.trace[each - 1].rule, set()).add(id)
        facts = {
            "step": step,
            "entries": self._shelf.numbers([*map(numbers.__getitem__, index)]),
            "indices": self._shelf.numbers(snapshot.index.values()),
            "states": {state: rising(sorted(query.in_state(moment, state))) for state in query.STATES},
            "made": {rule: self._shelf.numbers(sorted(ids)) for rule, ids in made.items()},
        }
        return self._shelf.put(facts)

    def records(self) -> list[str]:
        """Those of the stops, and the table, which is named `catalogue`."""
        removed = [self._number(id, node, step - 1) for step, gone in self._removals.items() for id, node in gone]
        entries = list(self._numbers)
        rewrites = dict(query.rewrite_words(self._run))
        table = {
            "ids": rising(entry.id for entry in entries),
            "labels": [entry.label for entry in entries],
            "words": [entry.words for entry in entries],
            "removedAt": [entry.removed_at for entry in entries],
            "homes": [self._homes.get(number, []) for number in range(len(entries))],
            "guests": rising(self._hosts),
            "hosts": rising(self._hosts.values()),
            "removed": rising(removed),
            "rewrites": [rewrites.get(step, "") for step in range(len(self._run) + 1)],
            "rules": ["", *(rewrite.rule for rewrite in self._run.trace)],
            "operators": sorted(query.operator_names()),
        }
        return [record("catalogue", table), *self._shelf.records()]

    @property
    def names_are_ascii(self) -> bool:
        removed = (query.node_words(node) for gone in self._removals.values() for _, node in gone)
        return all("".join(words).isascii() for words in (*(entry.words for entry in self._numbers), *removed))

    def _numbers_at(self, snapshot: Snapshot) -> Mapping[int, int]:
        """The entry of each node, and of some that are gone. They are numbered in order, so that they pack well."""
        nodes, index, step = snapshot.module.nodes, snapshot.index, snapshot.step
        touched = {id for rewrite in self._run.trace[slice(*sorted((self._step, step)))] for id in rewrite.after}
        for id in filter(touched.__contains__, index) if self._latest else index:
            self._latest[id] = self._number(id, nodes[id], step)
        self._step = step
        return self._latest

    def _number(self, id: int, node: Node, step: int) -> int:
        fates = self._fates.get(id, []) if is_counted(node) else []
        ahead = bisect_right(fates, step, key=itemgetter(0))
        entry = Entry(id, node.op.label, query.node_words(node), fates[ahead][1] if ahead < len(fates) else 0)
        return self._numbers.setdefault(entry, len(self._numbers))


def _fates(run: Run) -> tuple[Mapping[int, list[tuple[int, int]]], Mapping[int, list[tuple[int, Node]]]]:
    """Two tables of when nodes are removed.

    The first lists, for each id, the steps that touch it. Each comes with the step that removes the node which has the
    id until then, or 0. The second lists the nodes that each step removes.
    """
    fates: dict[int, list[tuple[int, int]]] = {}
    removals: dict[int, list[tuple[int, Node]]] = {}
    for step in range(len(run), 0, -1):
        rewrite = run.trace[step - 1]
        kept = successors(rewrite)
        old = {id: node for id, node in rewrite.before.items() if node}
        ends = {id: fates.get(kept[id], [(0, 0)])[-1][1] if id in kept else step for id in old}
        for id, end in ends.items():
            fates.setdefault(id, []).append((step, end))
        removals[step] = [(id, node) for id, node in old.items() if id not in kept and is_counted(node)]
    return {id: steps[::-1] for id, steps in fates.items()}, dict(reversed(removals.items()))
