"""Which values of a model to hold, so that its rewrites can be checked in bounded memory."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from passlens.engine.analysis.bindings import is_sealed
from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.progress import Progress
from passlens.engine.debug.verifying.region import RewriteRegion
from passlens.engine.debug.verifying.region_check import holds_function
from passlens.engine.execute.values import arrays_in
from passlens.engine.ir import Fn, Module

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording

#: How many bytes of values may be held.
ROOM = 512 << 20


class CheckSchedule:
    """Which values each step's check needs.

    The region of each step, and the steps that read each value. A step with no region needs a whole run.
    """

    def __init__(self, run: Recording, progress: Progress) -> None:
        self.regions: dict[int, RewriteRegion | None] = {}
        self.needs: dict[int, set[int]] = {}
        self._readers: dict[int, list[int]] = {}
        self.end = len(run) + 1
        earlier, later = run.cursor(), run.cursor()
        for step in range(1, self.end):
            progress(step - 1, len(run))
            change = run.trace[step - 1], earlier.seek(step - 1), later.seek(step)
            region = self.regions[step] = None if run.is_wholesale(step) else RewriteRegion.of(*change)
            if region and region.results:
                self.needs[step] = region.needs(*change)
                for id in self.needs[step]:
                    self._readers.setdefault(id, []).append(step)

    def next_need(self, id: int, step: int) -> int:
        """The first step from `step` on that reads a value, or `end`."""
        steps = self._readers.get(id, ())
        at = bisect_left(steps, step)
        return steps[at] if at < len(steps) else self.end

    def next_whole_run(self, step: int) -> int:
        return next((later for later in range(step, self.end) if self.regions[later] is None), self.end)


class KeptValues(dict[int, Any]):
    """By id, the values that the steps from `step` up to `horizon` read. `module` is the one before `step`.

    A node in a loop or a function has a value on each turn. Its last is kept, unless `turns` names an earlier one.
    """

    def __init__(self, schedule: CheckSchedule, step: int, module: Module, turns: Mapping[int, int]) -> None:
        self._schedule, self._step, self._turns = schedule, step, turns
        #: How often each node has run.
        self.counts = Counter[int]()
        self.horizon = schedule.next_whole_run(step)
        self._room = ROOM
        #: A heap whose top is the value that is needed last, with the bytes of each buffer that it lies in.
        self._latest: list[tuple[int, int, dict[int, int]]] = []
        #: How many of those values lie in each buffer. Views of one are common, and take no more room.
        self._sharers = Counter[int]()
        #: From these, whatever else a check turns out to read can be computed again.
        self._sources: set[int] = set()
        for id, node in module.nodes.items():
            if isinstance(node.op, Fn) and not is_sealed(node):
                self._sources.update(node.inputs[:-1])
            elif has_effect(module, node):
                self._sources.add(id)

    def keep(self, id: int, value: Any) -> None:
        if not holds_function(value):  # it would go on running the body that it had
            self[id] = value

    def collect(self, id: int, value: Any) -> None:
        """Observes a whole run. When room runs out, the horizon comes nearer."""
        turn = self.counts[id]
        self.counts[id] = turn + 1
        if turn > self._turns.get(id, turn):
            return
        if id in self._sources or id in self:
            self.keep(id, value)
        elif (need := self._schedule.next_need(id, self._step)) < self.horizon:
            self.keep(id, value)
            heapq.heappush(self._latest, (-need, id, buffers := _buffers(value)))
            self._count(buffers, 1)
            while self._room < 0 and self._latest and -self._latest[0][0] > self._step:
                last, dropped, buffers = heapq.heappop(self._latest)
                self.pop(dropped, None)
                self._count(buffers, -1)
                self.horizon = -last

    def _count(self, buffers: dict[int, int], change: int) -> None:
        for buffer, size in buffers.items():
            was_held = self._sharers[buffer] > 0
            self._sharers[buffer] += change
            self._room += size * (was_held - (self._sharers[buffer] > 0))

    def move_past(self, step: int) -> None:
        """Drop what `step` was the last before the horizon to read."""
        for id in self._schedule.needs[step] - self._sources:
            if self._schedule.next_need(id, step + 1) >= self.horizon:
                self.pop(id, None)


def _buffers(value: Any) -> dict[int, int]:
    """The bytes of each array that owns some of the value's memory, by its identity."""
    owners = (array.base if isinstance(array.base, np.ndarray) else array for array in arrays_in(value))
    return {id(owner): owner.nbytes for owner in owners}
