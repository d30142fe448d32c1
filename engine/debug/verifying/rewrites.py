"""A verdict on each rewrite of a run, from the executor.

The model runs once, and the values that rewrites read are kept under their ids. A rewrite is then checked by running
only the nodes that it made, on the kept values. A value that was replaced keeps the numbers that it first had, so each
rewrite is judged on its own: it inherits neither the rounding of those before it nor their faults. If the values do not
all fit in memory, the model runs again whenever the next rewrite reads one that was left out.
In a loop the values are those of the last turn, and the model runs again for some earlier turns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from passlens.engine.debug.progress import Progress, part_of
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.comparison import is_identical
from passlens.engine.debug.verifying.kept_values import CheckSchedule, KeptValues
from passlens.engine.debug.verifying.region import RewriteRegion
from passlens.engine.debug.verifying.region_check import RegionCheck, says_nothing
from passlens.engine.debug.verifying.trial import Trial
from passlens.engine.debug.verifying.unreached import UnreachedRewrites
from passlens.engine.debug.verifying.verdict import EXACT, Status, Verdict, not_checked, over_feeds
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED
from passlens.engine.execute.stand_ins import lacks_kernel
from passlens.engine.ir import Const, Fn, Rewrite, Var
from passlens.engine.rewrite import Fidelity

#: On how many turns of a loop a rewrite is checked, and on how many where it gets only one feed.
_TURNS = 6
_FEW_TURNS = 2
_UNREACHED = not_checked("no feed reaches it")
_UNKNOWN = not_checked("it makes an unknown operator")
_SILENT = not_checked("on these inputs it gives only NaN or empty tensors")


class Evidence(NamedTuple):
    """What shows that a rewrite differs."""

    trial: Trial
    #: The values on which it differs, by id, unless they are the last that the feed gives.
    values: Mapping[int, Any] | None = None


class RewriteVerdicts(dict[int, Verdict]):
    """The verdict on each rewrite, by step."""

    def __init__(self) -> None:
        super().__init__()
        self.evidence: dict[int, Evidence] = {}
        #: The steps that were checked on values made for them.
        self.unreached: set[int] = set()


def check_rewrites(trials: Sequence[Trial], progress: Progress, feeds_for_all: int) -> RewriteVerdicts:
    """Each rewrite is checked on the first `feeds_for_all` trials, and on the others if it is still not checked."""
    run, found = trials[0].run, RewriteVerdicts()
    schedule = CheckSchedule(run, part_of(progress, 0, len(trials) + 1))
    longest: _Repeats | None = None
    for number, trial in enumerate(trials, 1):
        open_steps = {step for step, verdict in found.items() if verdict.status is Status.NOT_CHECKED}
        if number > feeds_for_all and not open_steps:
            break
        checker, report = _Checker(trial, schedule), part_of(progress, number, len(trials) + 1)
        for step in range(1, (len(run) if number <= feeds_for_all else max(open_steps)) + 1):
            report(step - 1, len(run))
            verdict = checker.check(step)
            known = found.get(step)
            if verdict.differs and (known is None or not known.differs or verdict.error > known.error):
                found.evidence[step] = Evidence(trial)
            found[step] = verdict if known is None else over_feeds((known, verdict))
        if checker.repeats.turns > (longest.turns if longest else 1):
            longest = checker.repeats
    if longest:
        turns = min(longest.turns, _TURNS if feeds_for_all > 1 else _FEW_TURNS)
        for step, verdict, values in _on_earlier_turns(longest, schedule, turns):
            progress(len(trials), len(trials) + 1)
            if verdict.differs and not found[step].differs:
                found.evidence[step] = Evidence(longest.trial, values)
                verdict = verdict.noting(
                    "it shows before the last iteration of its loop, or the last call of its function"
                )
            if not found[step].differs:
                found[step] = over_feeds((found[step], verdict))
    unreached = UnreachedRewrites(trials)
    for step, verdict in found.items():
        if verdict.status is Status.NOT_CHECKED and verdict is not _UNKNOWN and not run.is_wholesale(step):
            progress(step - 1, len(run))
            again, values = unreached.check(step)
            if again.status is not Status.NOT_CHECKED:
                found.unreached.add(step)
                found.evidence[step] = Evidence(trials[0], values)
                verdict = again.noting("the feeds do not test it, so it was run on generated operands")
            elif verdict is _UNREACHED:
                verdict = again
        found[step] = _against_label(run, step, verdict)
    return found


class _Repeats:
    """The rewrites whose nodes run more than once on one feed."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.steps: set[int] = set()
        #: The most turns that any of them takes.
        self.turns = 1
        #: For each step at which the whole model ran, how often each node did.
        self.counts: dict[int, Counter[int]] = {}


def _on_earlier_turns(
    repeats: _Repeats, schedule: CheckSchedule, turns: int
) -> Iterator[tuple[int, Verdict, Mapping[int, Any] | None]]:
    """Check on evenly spaced turns. Each node goes by its own count, so that inner and outer loops stay in step."""
    for turn in range(turns - 1):
        chosen = {
            step: {id: count * turn // turns for id, count in counts.items()} for step, counts in repeats.counts.items()
        }
        checker = _Checker(repeats.trial, schedule, chosen)
        for step in range(1, max(repeats.steps) + 1):
            if schedule.regions[step] is not None:
                verdict = checker.check(step)
                if step in repeats.steps:
                    yield step, verdict, checker.wrong_on


def _against_label(run: Recording, step: int, verdict: Verdict) -> Verdict:
    if verdict.status in (Status.EXACT, Status.NOT_CHECKED):
        return verdict
    record, rule = run.pass_at(step), run[step].rule
    if verdict.differs:
        return verdict.noting(f"{record.name} is lossy") if record.fidelity is Fidelity.LOSSY else verdict
    if (rule or record).fidelity is Fidelity.EXACT:
        return verdict.warning(f"{run.trace[step - 1].rule} is labelled exact, but it changes bits")
    return verdict


class _Checker:
    """Checks the rewrites of a run on one feed. Steps must be checked in order.

    `turns` has, for each step at which the whole model runs, the turn on which to keep each node's value.
    """

    def __init__(self, trial: Trial, schedule: CheckSchedule, turns: Mapping[int, Mapping[int, int]] = {}) -> None:
        self._trial, self._run, self._schedule, self._turns = trial, trial.run, schedule, turns
        self.repeats = _Repeats(trial)
        #: The values on which the last rewrite that differed did so.
        self.wrong_on: Mapping[int, Any] | None = None
        self._before, self._after = trial.run.cursor(), trial.run.cursor()
        self._values: KeptValues | None = None
        self._missing = _UNREACHED

    def check(self, step: int) -> Verdict:
        region = self._schedule.regions[step]
        if self._values is not None and step >= self._values.horizon:
            self._values = None
        if region is not None and not region.results:
            return EXACT
        self._before.seek(step - 1)
        if region is None:
            if self._run.is_wholesale(step) and (reason := self._trial.unmatched_operator(step - 1, step)):
                return not_checked(reason)
            return self._trial.between(step - 1, step) if self._is_reached(step) else _UNREACHED
        self._after.seek(step)
        if self._run.pass_at(step).inferred and any(lacks_kernel(self._after.module[id]) for id in region.changed):
            return _UNKNOWN
        values = self._values if self._values is not None else self._run_whole(step)
        rewrite = self._run.trace[step - 1]
        with self._trial.bounded():
            verdict = self._check_region(rewrite, region, values)
        if verdict.differs:
            self.wrong_on = dict(values)
        if (turns := max(values.counts[id] for id in self._schedule.needs[step])) > 1:
            self.repeats.steps.add(step)
            self.repeats.turns = max(self.repeats.turns, turns)
            # A later rewrite may touch only the nodes that this one made.
            values.counts.update({id: turns for id in region.changed if not values.counts[id]})
        for id in rewrite.removed:
            values.pop(id, None)
        values.move_past(step)
        return verdict

    def _is_reached(self, step: int) -> bool:
        """Whether the feed runs the root of a rewrite that only a run of the whole model can check."""
        module, root = self._before.module, self._run.trace[step - 1].root
        node = module.nodes.get(root)
        if node is None or isinstance(node.op, (Fn, Var)) or node.scope in (None, module.main.as_a(Fn).scope):
            return True
        ran: set[int] = set()
        return isinstance(self._trial.observe(step - 1, lambda id, _: ran.add(id)), ExecutionError) or root in ran

    def _run_whole(self, step: int) -> KeptValues:
        values = self._values = KeptValues(self._schedule, step, self._before.module, self._turns.get(step, {}))
        self.repeats.counts[step] = values.counts
        outcome = self._trial.observe(step - 1, values.collect)
        failed = isinstance(outcome, ExecutionError)
        self._missing = not_checked(f"the model does not run this far: {outcome}") if failed else _UNREACHED
        return values

    def _check_region(self, rewrite: Rewrite, region: RewriteRegion, values: KeptValues) -> Verdict:
        before, after = self._before.module, self._after.module
        results = {
            old: new for old, new in region.results.items() if old in values or isinstance(before.nodes[old].op, Const)
        }
        kept = {old: values[old] for old in results if old in values}
        for id in region.changed:
            values.pop(id, None)
        if not results:
            return self._missing
        try:
            found = CheckingProgram(after).evaluate(results.values(), values, values.keep, SEED)
        except ExecutionError:
            found = {}
        values.update((new, kept[old]) for old, new in results.items() if old in kept and new in region.changed)
        if found and all(old in kept and is_identical(kept[old], found[new]) for old, new in results.items()):
            verdict = EXACT
        else:
            # Kept values may predate an earlier rewrite of these nodes, so both sides run from where the region begins.
            check = RegionCheck(rewrite, region._replace(results=results), before, after, self._trial.tolerance)
            verdict, kept = check.afresh(values)
        return _SILENT if verdict.holds and says_nothing(kept) else verdict
