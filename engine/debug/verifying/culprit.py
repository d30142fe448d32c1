"""Whether a run kept the model's results, and if not, the first rewrite that changed them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine import formats
from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.recording.pipelines import has_user_rules
from passlens.engine.debug.verifying.blame import first_wrong_node
from passlens.engine.debug.verifying.comparison import Status, Verdict, is_saturated, over_feeds, worst_of
from passlens.engine.debug.verifying.feeds.inputs import Feed, Inputs
from passlens.engine.debug.verifying.trial import Trial, trials_of
from passlens.engine.debug.verifying.verdicts import verdicts_of
from passlens.engine.execute import Program
from passlens.engine.ir import Ref
from passlens.engine.rewrite import LOSSY

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording, Step
    from passlens.engine.debug.verifying.reproducer import Reproducer

#: How many rewrites that differ on their own are followed to the outputs, before the search halves the rest.
_SUSPECTS = 8


class Finding(NamedTuple):
    """What came of a search for a culprit. It is true if there is one."""

    #: The verdict on the run as a whole.
    verdict: Verdict
    #: The verdict on each rewrite alone, by step, if they were needed.
    verdicts: Mapping[int, Verdict]
    step: Step | None = None
    #: The inputs that show the fault.
    feed: Feed | None = None
    #: If the step is another tool's work, the first node of its result that goes wrong.
    node: Ref | None = None

    def __bool__(self) -> bool:
        return self.step is not None

    @property
    def is_drift(self) -> bool:
        """No rewrite is wrong, but their rounding adds up, and `step` takes the sum past the tolerance."""
        return self.step is not None and not self.verdicts[self.step.number].differs

    def reproducer(self, folder: str | os.PathLike[str]) -> Reproducer:
        """Write the few nodes that show the fault, their inputs and the command."""
        from passlens.engine.debug.verifying.reproducer import export_reproducer

        return export_reproducer(self, folder)

    def __repr__(self) -> str:
        if self.step is None:
            return f"no culprit; {self.verdict}"
        if self.is_drift:
            return f"rounding adds up, and passes the tolerance at {self.step}; {self.verdict}"
        return f"{self.step}{f', from {self.node} on' if self.node else ''}; {self.verdicts[self.step.number]}"


def verify(run: Recording, inputs: Inputs = None, progress: Progress = silent, exported: bool = False) -> Verdict:
    """The outputs are compared. Each rewrite is checked too wherever the outputs alone would prove too little."""
    trials = trials_of(run, inputs)
    verdict = _search(trials, progress, every_step=has_user_rules(run.pipeline)).verdict
    if not exported or verdict.differs:
        return verdict
    trials[0].programs.release()
    written = Program(formats.as_exported(run.result))
    own = over_feeds(trial.judge_export(written) for trial in trials)
    if own.differs:
        return own.noting("no rewrite causes it, but writing the result as ONNX does")
    return worst_of((verdict, own))._replace(reason=verdict.reason or own.reason)


def find_culprit(run: Recording, inputs: Inputs = None, progress: Progress = silent) -> Finding:
    return _search(trials_of(run, inputs), progress, every_step=True)


def _search(trials: list[Trial], progress: Progress, every_step: bool) -> Finding:
    run = trials[0].run
    for done, (step, trial) in enumerate(product((0, len(run)), trials)):  # a step is planned once for all feeds
        progress(done, 2 * len(trials))
        trial.outputs(step)
    outcomes = [trial.between(0, len(run)) for trial in trials]
    verdict = over_feeds(outcomes)
    # Outputs that are saturated, or that move widely under rounding alone, could hide a fault.
    is_blunt = bool(verdict.reason) or all(is_saturated(trial.outputs(0)) for trial in trials)
    if not (every_step or is_blunt or verdict.differs):
        return Finding(verdict, {})
    verdicts = verdicts_of(trials, progress)
    if verdict.differs:
        trial = trials[outcomes.index(verdict)]
        return _accusation(trial, _first_to_differ(trial, verdicts, progress), verdict, verdicts)
    if found := _fault_of_another_tool(trials, verdicts):
        return found
    return _fault_within_tolerance(trials, verdict, verdicts, is_blunt, progress)


def _suspects(verdicts: Mapping[int, Verdict]) -> list[int]:
    return [step for step, verdict in verdicts.items() if verdict.differs]


def _fault_of_another_tool(trials: list[Trial], verdicts: dict[int, Verdict]) -> Finding | None:
    """With no lineage to check by, only the inner values can tell a fault from amplified rounding."""
    for step, trial in product((step for step in trials[0].run if step.record.inferred), trials):
        own = verdicts[step.number]
        if own.reason and own.worst and (node := first_wrong_node(trial, step)):
            verdict = verdicts[step.number] = Verdict(Status.DIFFERS, own.worst, f"{node} is wrong beyond rounding")
            return Finding(verdict, verdicts, step, trial.feed, node)
    return None


def _fault_within_tolerance(
    trials: list[Trial], verdict: Verdict, verdicts: dict[int, Verdict], is_blunt: bool, progress: Progress
) -> Finding:
    """The outputs pass, but a rewrite may differ on its own. It is accused if it moves them, or if they cannot tell."""
    run = trials[0].run
    faults = [run[step] for step in _suspects(verdicts) if run.pass_at(step).fidelity is not LOSSY][:_SUSPECTS]
    for fault, trial in product(faults, trials):
        if (jump := trial.between(fault.number - 1, fault.number)).error > trial.rounding(0):
            reason = f"that is little, but {fault} causes it, and not by rounding"
            return _accusation(trial, fault.number, Verdict(Status.DIFFERS, jump.worst, reason), verdicts)
    if not faults:
        return Finding(verdict, verdicts)
    first = faults[0]
    if not is_blunt:
        hidden = f"{first} changes an inner value, but on these inputs the outputs do not show it"
        return Finding(verdict._replace(reason=hidden), verdicts)
    verdict = verdicts[first.number]._replace(reason=f"at {first}, where the outputs are too blunt to show it")
    shows = (trial for trial in trials if len(trials) == 1 or verdicts_of([trial], progress)[first.number].differs)
    return _accusation(next(shows), first.number, verdict, verdicts)


def _first_to_differ(trial: Trial, verdicts: Mapping[int, Verdict], progress: Progress) -> int:
    """A step before which the outputs hold and after which they differ. They do differ after the last."""
    good, bad, suspects = 0, len(trial.run), _suspects(verdicts)
    probes = [step for suspect in suspects[:_SUSPECTS] for step in (suspect - 1, suspect)]
    while bad - good > 1:
        progress(len(trial.run) - (bad - good), len(trial.run))
        probe = next((step for step in probes if good < step < bad), (good + bad) // 2)
        good, bad = (good, probe) if trial.between(0, probe).differs else (probe, bad)
    # A right rewrite may add the last straw to what a wrong one did.
    earlier = [step for step in suspects if step < bad]
    return max(earlier, key=lambda step: verdicts[step].error) if earlier and verdicts[bad].holds else bad


def _accusation(trial: Trial, number: int, verdict: Verdict, verdicts: dict[int, Verdict]) -> Finding:
    step, node = trial.run[number], None
    # On its own it may have passed, being checked on one turn of a loop, and be wrong on another.
    if not verdicts[number].differs and (jump := trial.between(number - 1, number)).differs:
        verdicts[number] = jump
    if step.record.inferred:
        node = first_wrong_node(trial, step)
        if node and has_effect(step.after, node.node):
            reason = f"the two draw their random numbers in another order, from {node} on"
            return Finding(Verdict(Status.NOT_CHECKED, reason=reason), verdicts)
    return Finding(verdict, verdicts, step, trial.feed, node)
