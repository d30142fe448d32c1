"""A depth-first walk, kept so that the next one can copy the stretches that a change leaves alone."""

from __future__ import annotations

import math
from collections.abc import Collection
from heapq import heappop, heappush

import numpy as np

from passlens.engine.ir import ABSENT, Deep, Module, unwind

#: Retracing may go through this share of the nodes, and this many more. Beyond that a new walk is quicker.
_SHARE, _LEAST = 0.1, 200


class Tour:
    """The walk from `main`, inputs left to right. Its events are `id` on entering a node and `-id` on leaving it."""

    def __init__(self, events: np.ndarray, size: int) -> None:
        self.events = events
        self.size = size
        #: The place of each event among them, or -1. Those of leaving are counted from the end.
        self.times = np.full(2 * size, -1)
        self.times[events] = np.arange(len(events))
        self.post_order = -events[events < 0]

    @classmethod
    def of(cls, module: Module) -> Tour:
        nodes = module.nodes
        events: list[int] = []
        seen, stack = {ABSENT}, [module.main.id]
        while stack:
            if (id := stack.pop()) < 0:
                events.append(id)
            elif id not in seen:
                seen.add(id)
                events.append(id)
                stack.append(-id)
                stack += nodes[id].inputs[::-1]
        return cls(np.array(events), module.next_id)

    def amended(self, module: Module, touched: Collection[int]) -> Tour:
        """The tour of a module with the same `main`, in which only the `touched` nodes are new, changed or gone."""
        retracing = _Retracing(self, module, touched)
        try:
            unwind(retracing.copy(len(self.events)))
        except _TooFar:
            return Tour.of(module)
        return Tour(np.concatenate(retracing.pieces), module.next_id)


class _TooFar(Exception):
    """The change moves too many nodes."""


class _Retracing:
    """Follows the old tour with a cursor. It copies events up to a stop, and walks the new graph from there.

    A node is *missed* if the cursor has passed it without copying it. Each edge to such a node becomes a stop.
    """

    def __init__(self, old: Tour, module: Module, touched: Collection[int]) -> None:
        self._old = old
        self._times = old.times.data
        self._module = module
        self._touched = touched
        self.pieces: list[np.ndarray | list[int]] = []
        self._cursor = 0
        self._walked = {ABSENT}
        self._missed: set[int] = set()
        #: The time, the number of the input, its reader and the node. A stop on entering a node has no reader.
        self._stops: list[tuple[int, float, int, int]] = []
        self._budget = _SHARE * len(old.post_order) + _LEAST
        for id in touched:
            self._stop_at(id)

    def copy(self, end: int) -> Deep[None]:
        while self._stops and self._stops[0][0] < end:
            time, _, reader, id = heappop(self._stops)
            if time < self._cursor or (reader and (reader in self._walked or reader in self._missed)):
                continue
            self._copy_to(time)
            left = self._times[-id]
            if id not in self._walked:
                yield self._walk(id, time if reader else left)
            if not reader:
                self._skip_to(left + 1)
        self._copy_to(end)

    def _walk(self, id: int, bound: int) -> Deep[None]:
        """Visit a node as it is now. Its inputs may be copied from the old tour, up to the time `bound`."""
        self._spend(1)
        self._walked.add(id)
        self._stop_at(id)
        self.pieces.append([id])
        for source in self._module.nodes[id].inputs:
            entered = self._entered(source)
            if source in self._walked or (0 <= entered < self._cursor and source not in self._missed):
                continue
            left = self._times[-source] if entered >= self._cursor else bound
            if left < bound and entered - self._cursor < left - entered:  # there is less to skip than to walk
                self._skip_to(entered)
                yield self.copy(left + 1)
            else:
                yield self._walk(source, bound)
        self.pieces.append([-id])

    def _copy_to(self, time: int) -> None:
        self.pieces.append(self._old.events[self._cursor : time])
        self._cursor = time

    def _skip_to(self, time: int) -> None:
        self._spend((time - self._cursor) / 2)
        for id in self._old.events[self._cursor : time].tolist():
            if id > 0 and id not in self._walked and id in self._module.nodes:
                self._miss(id)
        self._cursor = time

    def _miss(self, id: int) -> None:
        self._missed.add(id)
        for reader in self._module.users[id]:
            if reader not in self._touched:
                inputs = self._module.nodes[reader].inputs
                number = inputs.index(id)
                self._spend(1 + number)
                time = 1 + max([self._times[reader], *(self._times[-source] for source in inputs[:number])])
                heappush(self._stops, (time, number, reader, id))

    def _stop_at(self, id: int) -> None:
        if (entered := self._entered(id)) >= self._cursor:
            heappush(self._stops, (entered, math.inf, ABSENT, id))

    def _entered(self, id: int) -> int:
        return self._times[id] if id < self._old.size else -1

    def _spend(self, nodes: float) -> None:
        self._budget -= nodes
        if self._budget < 0:
            raise _TooFar
