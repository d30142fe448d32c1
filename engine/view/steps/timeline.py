"""Places in a run: the steps that stepping leads to, and the state at each."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import NamedTuple

from passlens.engine.analysis.hierarchy.paths import Paths
from passlens.engine.analysis.memory import Order
from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.run import Run
from passlens.engine.ir import Rewrite
from passlens.engine.view import wording
from passlens.engine.view.steps.effects import effect
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick, Spot
from passlens.engine.view.steps.snapshot import Snapshot

_KEPT_SNAPSHOTS = 4


class Moment(NamedTuple):
    """What is on show: the run after a step, and before it. At step 0 the two are one, and there is no diff."""

    run: Run
    before: Snapshot
    after: Snapshot
    diff: Diff | None

    def side(self, number: int) -> Snapshot:
        return self.after if number == AFTER else self.before

    @property
    def rewrite(self) -> Rewrite | None:
        """The rewrite, if it shows exactly one."""
        return self.run.trace[self.before.step] if self.after.step - self.before.step == 1 else None

    def measure(self) -> None:
        for side in (self.after, self.before):
            side.measured()

    def spot(self, pick: Pick) -> Spot:
        return Spot(self.side(pick.side).step, pick.id)

    def pick(self, spot: Spot) -> Pick | None:
        """Where a node of any step is now. One that this very step removes is shown on the before side."""
        old = follow(self.run, spot, self.before.step) if spot.step <= self.before.step else None
        if old is not None and self.diff and old in self.diff.removed:
            return Pick(BEFORE, old)
        new = follow(self.run, spot, self.after.step)
        return None if new is None else Pick(AFTER, new)

    @property
    def caption(self) -> str:
        first, last, nodes = self.before.step, self.after.step, self.after.node_count
        if not self.diff:
            return f"The model as loaded: {wording.count(nodes, 'node')}"
        totals = f"{self.before.node_count:,} → {wording.count(nodes, 'node')}"
        if rewrite := self.rewrite:
            if not self.diff.inferred:
                return f"#{last} {rewrite.rule}: {effect(rewrite)}"
            tool = self.run.pass_at(last).name
            return f"#{last} {tool}: {totals if rewrite.rule == tool else rewrite.rule}  (matches are inferred)"
        return f"Steps {first + 1:,} to {last:,}: {totals}"


class Timeline:
    """The states of one run. Any thread may ask for a moment."""

    def __init__(self, run: Run, dims: Mapping[str, int] | None = None, order: Order = "file") -> None:
        self.run = run
        #: How memory is counted.
        self.dims = dims
        self.order = order
        self._snapshots = {0: Snapshot(run.start, 0, dims, Paths(run.start, run.trace), order)}
        self.first_count = self._snapshots[0].node_count
        self.is_large = self._snapshots[0].is_large
        self._lock = threading.Lock()

    def moment(self, step: int, base: int | None = None) -> Moment:
        """`step` against `base`, which is the step before unless given."""
        base = max(step - 1, 0) if base is None else base
        with self._lock:
            before, after = self._snapshot(base), self._snapshot(step)
        if base == step:
            return Moment(self.run, before, after, None)
        inferred = any(record.inferred for record in self.run.passes_between(base, step))
        return Moment(
            self.run, before, after, Diff.of(before.module, after.module, self.run.trace[base:step], inferred)
        )

    def _snapshot(self, step: int) -> Snapshot:
        nearest = min(self._snapshots, key=lambda kept: abs(kept - step))
        snapshot = self._snapshots.pop(step, None) or self._snapshots[nearest].moved(self.run.trace, step)
        self._snapshots[step] = snapshot
        if len(self._snapshots) > _KEPT_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]
        return snapshot


def next_pass(run: Run, step: int) -> int:
    """The first rewrite of the next pass that made any, or the last step."""
    return next((record.start + 1 for record in run.passes if record.steps and record.start >= step), len(run))


def previous_pass(run: Run, step: int) -> int:
    return next((record.start + 1 for record in reversed(run.passes) if record.steps and record.start + 1 < step), 0)


def end_of_pass(run: Run, step: int) -> int:
    return next((record.end for record in run.passes if record.end > step), len(run))
