"""Finding the culprit: the first step that changes a run's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.progress import Progress
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.verifying.blame import first_wrong_node
from passlens.engine.debug.verifying.finding import Finding
from passlens.engine.debug.verifying.judges import INPUT, title_of
from passlens.engine.debug.verifying.reproducer import Witness
from passlens.engine.debug.verifying.rewrites import RewriteVerdicts
from passlens.engine.debug.verifying.tool_passes import step_of_fault, tool_passes
from passlens.engine.debug.verifying.trial import Trial
from passlens.engine.debug.verifying.verdict import Status, Verdict, not_checked, worst_of
from passlens.engine.ir import Ref
from passlens.engine.rewrite import LOSSY
from passlens.engine.runners import EXECUTOR


def find_culprit(
    verdict: Verdict, differing: Sequence[Trial], trials: Sequence[Trial], verdicts: RewriteVerdicts, progress: Progress
) -> Finding:
    """Find the first step that changes the results.

    `verdict` is that on the outputs, which differ in the `differing` trials. `trials` are the executor's.
    """
    run = trials[0].run
    differs = (step for step, own in verdicts.items() if own.differs)
    # A lossy rewrite is judged by the outputs, unless no feed carries its effect there.
    wrong = (step for step in differs if run.pass_at(step).fidelity is not LOSSY or step in verdicts.unreached)
    if (step := next(wrong, None)) is not None:
        if not verdict.differs:
            verdict = verdicts[step].noting(f"{run[step]} causes it, and on these inputs the outputs do not show it")
        trial, values = verdicts.evidence[step]
        return _accusation(trial, step, verdict, verdicts, values)
    if differing:
        return _by_bisection(verdict, differing, verdicts, progress)
    return _fault_under_amplified_rounding(trials, verdicts) or Finding(verdict, verdicts)


def _by_bisection(
    verdict: Verdict, differing: Sequence[Trial], verdicts: RewriteVerdicts, progress: Progress
) -> Finding:
    """No rewrite is wrong alone in the executor. Find the first step after which the outputs differ on any feed."""
    run, modules = differing[0].run, differing[0].modules
    in_executor = [trial.by(modules) for trial in differing]
    trials = [trial for trial in in_executor if trial.between(INPUT, len(run)).differs]
    is_runtimes = not trials
    trials = trials or [trial for trial in differing if trial.judge is differing[0].judge]
    good, bad, witness = INPUT if is_runtimes else 0, len(run), trials[0]
    probes = [0, *(each for step, own in verdicts.items() if own.differs for each in (step - 1, step))]
    while bad - good > 1:
        progress(len(run) + 1 - (bad - good), len(run) + 1)
        probe = next((step for step in probes if good < step < bad), (good + bad) // 2)
        if seen := next((trial for trial in trials if trial.between(INPUT, probe).differs), None):
            bad, witness = probe, seen
        else:
            good = probe
    if bad == 0:
        return Finding(verdict.noting("no rewrite causes it, but reading the model and writing it does"), verdicts)
    if not verdicts[bad].differs and (jump := witness.between(bad - 1, bad)).differs:
        # Alone it passed: on one turn of a loop, or with the very kernel that folded it.
        place = "when it is written" if witness.judge.runners[1] is EXECUTOR else f"in {title_of(witness.judge)}"
        verdicts[bad] = jump.noting(f"it shows only {place}") if is_runtimes else jump
    return _accusation(witness, bad, verdict, verdicts)


def _fault_under_amplified_rounding(trials: Sequence[Trial], verdicts: RewriteVerdicts) -> Finding | None:
    """With no lineage to check by, only the inner values can tell another tool's fault from amplified rounding."""
    for step in tool_passes(trials[0].run):
        own = worst_of(verdicts[number] for number in step.record.steps)
        for trial in trials if own.warnings and own.worst else ():
            if node := first_wrong_node(trial, step):
                verdict = Verdict(Status.DIFFERS, own.worst, f"{node} is wrong beyond rounding")
                local, node = step_of_fault(step, node, verdicts)
                verdicts[local.number] = verdict
                return Finding(verdict, verdicts, local, _witness(trial), node)
    return None


def _accusation(
    trial: Trial, number: int, verdict: Verdict, verdicts: RewriteVerdicts, values: Mapping[int, Any] | None = None
) -> Finding:
    step, node = trial.run[number], None
    if step.record.inferred:
        whole = step.whole_pass
        node = first_wrong_node(trial.by(trial.modules), whole)
        if node and has_effect(whole.after, node.node) and _draws_alike(whole, node):
            return Finding(not_checked(f"the two draw their random numbers in another order, from {node} on"), verdicts)
        step, node = step_of_fault(whole, node, verdicts)
    return Finding(verdict, verdicts, step, _witness(trial)._replace(values=values), node)


def _draws_alike(step: Step, node: Ref) -> bool:
    """Whether the original has this very random operator, and others whose turn it may have taken."""
    random = [ref.op for ref in step.before if ref.op.computes and ref.has_effect]
    return len(random) > 1 and node.op in random


def _witness(trial: Trial) -> Witness:
    return Witness(trial.feed, trial.judge.runners[1].name, trial.tolerance)
