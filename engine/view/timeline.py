"""Places in a run: the steps that stepping leads to, the state at each, and nodes followed from one to another."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple

from passlens.engine.debug.diff import Diff, successors
from passlens.engine.debug.run import Run
from passlens.engine.ir import Const, Rewrite
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.drawing.card_painter import Pick
from passlens.engine.view.drawing.picture import AFTER, BEFORE
from passlens.engine.view.snapshot import Snapshot

_KEPT_SNAPSHOTS = 4


class Spot(NamedTuple):
    """A node at a step."""

    step: int
    id: int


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
            what = f"{totals}  (matches are inferred)" if self.diff.inferred else effect(rewrite)
            return f"#{last} {rewrite.rule}: {what}"
        return f"Steps {first + 1:,} to {last:,}: {totals}"


class Timeline:
    """The states of one run. Any thread may ask for a moment."""

    def __init__(self, run: Run, dims: Mapping[str, int] | None = None) -> None:
        self.run, self.dims = run, dims
        self.first_count = run.start.call_count
        self._snapshots = {0: Snapshot(run.start, 0, dims)}
        self._lock = threading.Lock()

    def moment(self, step: int, base: int | None = None) -> Moment:
        """`step` against `base`, which is the step before unless given."""
        base = max(step - 1, 0) if base is None else base
        with self._lock:
            before, after = self._snapshot(base), self._snapshot(step)
        if base == step:
            return Moment(self.run, before, after, None)
        inferred = any(record.inferred and base < record.end and record.start < step for record in self.run.passes)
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


def follow(run: Run, spot: Spot, step: int) -> int | None:
    """The id that a node, or what took its place, has at an earlier or a later step."""
    id: int | None = spot.id
    for rewrite in run.trace[spot.step : step]:
        if id is not None and id in rewrite.before:
            id = _heirs(rewrite).get(id)
    for rewrite in reversed(run.trace[step : spot.step]):
        if id is not None and id in rewrite.after:
            earlier = {new: old for old, new in (*rewrite.stands_for.items(), *successors(rewrite).items())}
            id = earlier.get(id) or (rewrite.root if rewrite.root in rewrite.before else None)
    return id


def results_of(run: Run, steps: Container[int], step: int) -> dict[int, list[int]]:
    """For each node at `step` that holds the result of any of these earlier rewrites, their numbers."""
    held: dict[int, list[int]] = {}
    for number, rewrite in enumerate(run.trace[:step], 1):
        moving = {id: held.pop(id) for id in rewrite.before if id in held}
        heirs = _heirs(rewrite) if moving else {}
        for id in moving.keys() & heirs.keys():
            held.setdefault(heirs[id], []).extend(moving[id])
        if number in steps:
            held.setdefault(rewrite.stands_for.get(rewrite.root, rewrite.root), []).append(number)
    return held


def _heirs(rewrite: Rewrite) -> dict[int, int]:
    """An inner node of the pattern lives on in the rewrite's result."""
    result = rewrite.stands_for.get(rewrite.root)
    return {**(dict.fromkeys(rewrite.matched, result) if result else {}), **rewrite.stands_for, **successors(rewrite)}


def effect(rewrite: Rewrite) -> str:
    """What a rewrite does, in operators: `Conv + BatchNormalization → Conv`."""
    same = successors(rewrite)
    bystanders = {old: new for old, new in same.items() if old not in rewrite.matched}
    kept = set(bystanders.values())
    old = [
        node.op.label
        for id, node in sorted(rewrite.before.items())
        if node and is_counted(node) and id not in bystanders
    ]
    new = [node.op.label for id, node in sorted(rewrite.after.items()) if node and is_counted(node) and id not in kept]
    if not old:
        if not new and any(node and type(node.op) is Const for node in rewrite.before.values()):
            return "changes only constants"
        return f"adds {_listed(new)}" if new else f"edits {wording.count(len(rewrite.before), 'node')}"
    if Counter(new) == Counter([*old, "Call"]):
        return f"wraps {_listed(old)}"
    if old == new:
        return f"changes {_listed(old)}"
    return f"{_listed(old)} → {_listed(new)}" if new else f"removes {_listed(old)}"


def _listed(operators: list[str]) -> str:
    counted = [f"{number} {label}" if number > 1 else label for label, number in Counter(operators).items()]
    return " + ".join(counted) if len(counted) <= 3 else wording.count(len(operators), "node")
