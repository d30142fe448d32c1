"""Verifying a whole run: its outputs by a judge, each rewrite by the executor, and what that covered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from passlens.engine.analysis.memory import weight_bytes
from passlens.engine.debug.progress import Progress, part_of, silent
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.branches import ReachObserver
from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance
from passlens.engine.debug.verifying.culprit import find_culprit
from passlens.engine.debug.verifying.feeds.inputs import Inputs
from passlens.engine.debug.verifying.finding import Finding
from passlens.engine.debug.verifying.judges import INPUT
from passlens.engine.debug.verifying.other_tools import beyond_outputs
from passlens.engine.debug.verifying.rewrites import Evidence, RewriteVerdicts, check_rewrites
from passlens.engine.debug.verifying.silent_outputs import silent_warnings
from passlens.engine.debug.verifying.tool_passes import judge_tools
from passlens.engine.debug.verifying.trial import Trial, failure, over_trials
from passlens.engine.debug.verifying.trial_set import TrialSet, choose_trials, coverage_of
from passlens.engine.debug.verifying.verdict import (
    Coverage,
    Status,
    Verdict,
    count_checked,
    not_checked,
    worst_of,
)
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import output_names
from passlens.engine.ir import If
from passlens.engine.runners import EXECUTOR, RunnerLike

#: In a model with more weights or more rewrites, each built-in rewrite is checked on the first feed that reaches it.
_FEW_BYTES = 4 << 20
_FEW_REWRITES = 500
#: No rewrite is checked on more feeds than this, unless none of them reaches it. The outputs are compared on all.
_MOST_FEEDS_PER_REWRITE = 12


def verify(
    run: Recording,
    inputs: Inputs = None,
    progress: Progress = silent,
    judge: RunnerLike | None = None,
    written: str | None = None,
    tolerance: Tolerance = DEFAULT,
) -> Finding:
    with choose_trials(run, inputs, judge, written, tolerance) as trial_set:
        verdict, differing = _outputs(trial_set, part_of(progress, 0, 2))
        silent_ones = silent_warnings(trial_set.by_judge[0], len(run))
        is_doubted = bool(differing or silent_ones or verdict.warnings)
        verdicts = _rewrites(trial_set, verdict, differing, is_doubted, part_of(progress, 1, 2))
        finding = find_culprit(verdict, differing, trial_set.on_modules, verdicts, progress)
        coverage = _coverage(trial_set, verdicts)
    if finding.step and finding.step.record.inferred:
        from passlens.engine.debug.verifying.lossy_tools import with_precision

        finding = with_precision(finding, inputs, progress)
    verdict = finding.verdict
    if verdict.holds:
        verdict = _less_what_is_unchecked(run, verdict, verdicts)
    if not verdict.differs:
        verdict = verdict.warning(*trial_set.warnings, *_stand_in_warnings(trial_set.by_judge[0][0]))
        verdict = verdict.warning(*_warnings(verdicts, coverage), *_changed_ends(run), *silent_ones)
    return replace(finding, verdict=verdict._replace(coverage=coverage))


def verdicts_on_rewrites(run: Recording, inputs: Inputs = None, progress: Progress = silent) -> dict[int, Verdict]:
    with choose_trials(run, inputs, EXECUTOR, None, DEFAULT) as trial_set:
        verdicts = check_rewrites(trial_set.on_modules, progress, _MOST_FEEDS_PER_REWRITE)
        trials = trial_set.on_modules[:_MOST_FEEDS_PER_REWRITE]
        judge_tools(trials, trials, verdicts)
        return verdicts


def _outputs(trial_set: TrialSet, progress: Progress) -> tuple[Verdict, list[Trial]]:
    """The verdict of all judges on the outputs, and the trials in which they differ."""
    last = len(trial_set.on_modules[0].run)
    verdicts, differing = list[Verdict](), list[Trial]()
    for trials in filter(None, (trial_set.run_only, *trial_set.by_judge)):
        for done, (step, trial) in enumerate(product((INPUT, last), trials)):  # a step is loaded once for all feeds
            progress(done, 2 * len(trials))
            if step == INPUT or not isinstance(trial.outputs(INPUT), ExecutionError):
                trial.outputs(step)
        trials[0].judge.release()
        if trials is trial_set.run_only:
            ran = (trial.outputs(last) for trial in trials if not isinstance(trial.outputs(INPUT), ExecutionError))
            verdicts += [failure(outputs) for outputs in ran if isinstance(outputs, ExecutionError)]
            continue
        outcomes = [trial.between(INPUT, last) for trial in trials]
        differing += [trial for trial, outcome in zip(trials, outcomes, strict=True) if outcome.differs]
        verdicts.append(over_trials(trials, outcomes))
    # The executor's second opinion can accuse the writer, but its own limits take nothing from a runtime's verdict.
    return worst_of([each for each in verdicts if each.differs] or verdicts[:1]), differing


def _rewrites(
    trial_set: TrialSet, outputs: Verdict, differing: Sequence[Trial], is_doubted: bool, progress: Progress
) -> RewriteVerdicts:
    trials = trial_set.on_modules
    run = trials[0].run
    if len(run) == 1 and run.pass_at(1).inferred:  # the verdict on the outputs is the step's own
        verdicts = RewriteVerdicts()
        verdicts[1], verdicts.evidence[1] = outputs, Evidence((differing or trials)[0])
        if outputs.holds:
            verdicts[1] = worst_of((outputs, beyond_outputs(trial_set.by_judge[0], run[1])))
    else:
        is_ours = all(record.pass_.is_built_in for record in run.passes if record.steps)
        is_large = weight_bytes(run.start) > _FEW_BYTES or len(run) > _FEW_REWRITES
        shown = [trial.feed for trial in differing]
        trials = sorted(trials, key=lambda trial: not any(trial.feed is feed for feed in shown))
        for_all = 1 if is_ours and is_large and not is_doubted else _MOST_FEEDS_PER_REWRITE
        verdicts = check_rewrites(trials, progress, for_all)
        judge_tools(trial_set.by_judge[0][:_MOST_FEEDS_PER_REWRITE], trials, verdicts)
    return verdicts


def unfinished(run: Recording) -> Verdict:
    return not_checked(f"the run did not finish{f': {run.error}' if run.error else ''}")


def _less_what_is_unchecked(run: Recording, verdict: Verdict, verdicts: RewriteVerdicts) -> Verdict:
    if run.error or not run.ended:
        return unfinished(run)
    unchecked = [step for step, own in verdicts.items() if own.status is Status.NOT_CHECKED]
    if not unchecked:
        return verdict
    first = run[unchecked[0]]
    if first.record.inferred and len(run) == 1:
        return verdicts[1]
    others = f", nor were {len(unchecked) - 1:,} more" if len(unchecked) > 1 else ""
    return not_checked(f"the outputs agree, but {first} was not checked{others}: {verdicts[first.number].reason}")


def _warnings(verdicts: RewriteVerdicts, coverage: Coverage) -> list[str]:
    warnings = list(dict.fromkeys(warning for own in verdicts.values() for warning in own.warnings))
    if coverage.branches.done < coverage.branches.total:
        warnings.append(f"the feeds take only {coverage.branches} branches")
    return warnings


def _changed_ends(run: Recording) -> Iterator[str]:
    """What values that are paired by name cannot show."""
    inputs = [[name for name, _ in module.signature] for module in (run.start, run.result)]
    outputs = [output_names(module) for module in (run.start, run.result)]
    for kind, (old, new) in ("inputs", inputs), ("outputs", outputs):
        shared = set(old) & set(new)
        if [name for name in old if name in shared] != [name for name in new if name in shared]:
            yield f"the result lists its {kind} in another order, which breaks a caller that goes by position"
    old, new = outputs
    if len(new) > len(old) and (added := [name for name in new if name not in old]):
        yield f"the output {added[-1]} is new, so there was nothing to compare it with"


def _coverage(trial_set: TrialSet, verdicts: RewriteVerdicts) -> Coverage:
    run, judges = trial_set.on_modules[0].run, [each[0].judge for each in trial_set.by_judge]
    reach = ReachObserver(run.result)
    if any(isinstance(node.op, If) for node in run.result.nodes.values()):
        for trial in trial_set.on_modules:
            trial.observe(len(run), reach)
    return coverage_of(judges, trial_set.by_judge[0])._replace(
        rewrites=count_checked(verdicts, len(run)), unreached=len(verdicts.unreached), branches=reach.count
    )


def _stand_in_warnings(trial: Trial) -> Iterator[str]:
    if trial.judge.runners[1] is EXECUTOR and (unknown := trial.modules.unknown_operators(0)):
        names = ", ".join(sorted(set(unknown.values()))[:5])
        yield f"the executor has no kernel for {names}; an arbitrary fixed function stood in"
