"""Judging a pass that lowers precision: by the accuracy of the outputs, and not element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.engine.debug.progress import Progress
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance
from passlens.engine.debug.verifying.feeds.inputs import Inputs
from passlens.engine.debug.verifying.judges import INPUT
from passlens.engine.debug.verifying.silent_outputs import silent_warnings
from passlens.engine.debug.verifying.trial import Trial, failure
from passlens.engine.debug.verifying.trial_set import choose_trials, coverage_of
from passlens.engine.debug.verifying.verdict import Status, Verdict, not_checked, worst_of
from passlens.engine.errors import ExecutionError
from passlens.engine.passes.lossy.base import LowersPrecision
from passlens.engine.precision.noise import OutputNoise
from passlens.engine.runners import EXECUTOR, RunnerLike


def check_accuracy(
    section: Recording,
    pass_: LowersPrecision,
    inputs: Inputs,
    progress: Progress,
    judge: RunnerLike | None,
    written: str | None,
    tolerance: Tolerance,
    is_seeded: bool,
) -> Verdict:
    """The verdict on the outputs after `section`, which holds the work of `pass_`.

    `inputs` are seeded too if an edit has carried seeded ones over.
    """
    with choose_trials(section, inputs, judge, written, tolerance, as_deployed=True) as trial_set:
        judged = [trial_set.by_judge[0]]
        if pass_.is_widened_by_runtimes and not judge and judged[0][0].judge.runners[1] is not EXECUTOR:
            judged.insert(0, trial_set.on_modules)
        verdict = worst_of(_judged(trials, pass_, progress) for trials in judged)
        warnings = silent_warnings(judged[0], len(section))
        coverage = coverage_of([trials[0].judge for trials in judged], judged[0])
    if is_seeded or coverage.seeded:
        verdict = verdict.warning(f"seeded inputs say little about the accuracy of {pass_.name}; give real ones")
    elif pass_.min_db is None and tolerance == DEFAULT:
        warnings.append(f"no accuracy was stated; state the one to keep as {pass_.name}(min_db=...)")
    return (verdict.warning(*trial_set.warnings, *warnings) if verdict.holds else verdict)._replace(coverage=coverage)


def _judged(trials: Sequence[Trial], pass_: LowersPrecision, progress: Progress) -> Verdict:
    last, noise = len(trials[0].run), OutputNoise()
    for done, trial in enumerate(trials):  # a step is loaded once for all feeds
        progress(done, 2 * len(trials))
        if isinstance(error := trial.outputs(INPUT), ExecutionError) and not trial.seeded:
            return not_checked(f"on your feed {done + 1}, the model does not run: {error}")
    running = [(trial, found) for trial in trials if not isinstance(found := trial.outputs(INPUT), ExecutionError)]
    if not running:
        return not_checked(f"the model does not run: {trials[0].outputs(INPUT)}")
    for done, (trial, expected) in enumerate(running, len(trials)):
        progress(done, 2 * len(trials))
        if isinstance(found := trial.outputs(last), ExecutionError):
            return failure(found)
        noise.add(
            expected, found if found.keys() >= expected.keys() else dict(zip(expected, found.values(), strict=False))
        )
    trials[0].judge.release()
    name = max(noise, key=lambda each: noise[each].ratio)
    kept = f"{name} keeps {noise.db:.1f} dB" if math.isfinite(noise.db) else f"{name} is unchanged"
    if noise.db == -math.inf:
        change = "has an infinity or a NaN that it had not" if noise[name].signal else "is no longer all 0"
        return Verdict(Status.DIFFERS, reason=f"after {pass_.name}, {name} {change}")
    if (is_stated := trials[0].tolerance != DEFAULT) and not (
        stated := worst_of(trial.between(INPUT, last) for trial, _ in running)
    ).holds:
        return stated.noting(f"over all feeds, {kept}")
    if pass_.min_db is not None:
        status = Status.LOSSY if noise.db >= pass_.min_db else Status.DIFFERS
        return Verdict(status, reason=f"{kept} after {pass_.name}, and {pass_.min_db:g} dB were asked for")
    if noise.db < pass_.floor_db and not is_stated:
        return Verdict(Status.DIFFERS, reason=f"{kept} after {pass_.name}, and under {pass_.floor_db:g} dB is broken")
    return Verdict(Status.LOSSY, reason=f"{kept} after {pass_.name}")
