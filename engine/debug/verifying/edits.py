"""Verifying a run that has edits or lowers precision. Each of those is held to its promise, and the rest as ever."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from passlens.engine.debug.progress import Progress, part_of
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.recording import Recording, Step
from passlens.engine.debug.recording.source import Source
from passlens.engine.debug.verifying import verification
from passlens.engine.debug.verifying.accuracy import check_accuracy
from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance, compare
from passlens.engine.debug.verifying.feeds.inputs import Inputs, first_feed
from passlens.engine.debug.verifying.finding import Finding
from passlens.engine.debug.verifying.judges import INPUT, FileJudge, ModuleJudge, fields
from passlens.engine.debug.verifying.trial import Trial, failure
from passlens.engine.debug.verifying.trial_set import choose_trials, coverage_of, is_random
from passlens.engine.debug.verifying.verdict import (
    Status,
    Verdict,
    count_checked,
    not_checked,
    worst_of,
)
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import output_names
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Module
from passlens.engine.passes.editing.base import Arrays, ChangeOfMeaning, Edit, EditCase
from passlens.engine.passes.editing.cutting import Expose
from passlens.engine.passes.lossy.base import LowersPrecision
from passlens.engine.rewrite import Pipeline
from passlens.engine.runners import EXECUTOR, RunnerLike


class _Section(Recording):
    """The rewrites between two edits, as a run of their own on the model as edited."""

    def __init__(self, whole: Recording, first: int, last: int) -> None:
        start, records = _module_at(whole, first), whole.passes_between(first, last)
        stages = tuple(record.pass_ for record in records)
        super().__init__(start, Recipe(Source(start, whole.title), stages, target=whole.recipe.target))
        self.whole, self.first = whole, first
        self.trace = whole.trace[first:last]
        self.passes = [replace(each, start=each.start - first, end=each.end - first) for each in records]
        self.result, self.ended = _module_at(whole, last), True

    def __getitem__(self, step: int) -> Step:
        return _SectionStep(self, super().__getitem__(step).number)


class _SectionStep(Step):
    """A step of a section, which messages call by its number in the whole run."""

    run: _Section

    def __repr__(self) -> str:
        return repr(self.run.whole[self.run.first + self.number])


def verify_with_edits(
    run: Recording,
    inputs: Inputs,
    progress: Progress,
    judge: RunnerLike | None,
    written: str | None,
    tolerance: Tolerance,
) -> Finding:
    """`inputs` are for the model as loaded. Each edit carries them over to its own inputs."""
    breaks = list(_breaks(run))
    if not breaks:
        return verification.verify(run, inputs, progress, judge, written, tolerance)
    findings, first, is_seeded = list[Finding](), 0, inputs is None
    #: The last step at which the model was exact. A tolerance that the user states holds for all losses since.
    exact = None
    for number, steps in enumerate([*breaks, range(len(run) + 1, 0)]):
        report, last = part_of(progress, number, len(breaks) + 1), steps.start - 1
        pass_ = run.pass_at(steps.start).pass_ if steps else None
        # With no rewrites, a section still checks a reader or a writer that no edit's check goes through.
        is_unread = not first and isinstance(pass_, ChangeOfMeaning)
        is_unwritten = not steps and written not in (None, ".onnx") and exact is None
        if last > first or is_unread or is_unwritten:
            section = _Section(run, first, last)
            ending = written if not steps else ".onnx" if written and not section.trace else None
            found = verification.verify(section, inputs, report, judge, ending, tolerance)
            verdicts = {first + step: verdict for step, verdict in found.verdicts.items()}
            step = found.step and run[first + found.step.number]
            findings.append(replace(found, verdicts=verdicts, step=step, step_as_checked=found.step))
        if isinstance(pass_, LowersPrecision):
            exact = last if exact is None or tolerance == DEFAULT else exact
            # What follows the last lossy pass is judged with it too, so that the figure is that of the written file.
            end = len(run) if steps is breaks[-1] else steps[-1]
            ending = written if end == len(run) else None
            section = _Section(run, exact, end)
            verdict = check_accuracy(section, pass_, inputs, report, judge, ending, tolerance, is_seeded)
            findings.append(Finding(verdict, dict.fromkeys(steps, verdict._replace(coverage=None))))
            first = steps[-1]
        elif steps:
            edit, exact = run[steps.start], None
            verdict, carried = _check_edit(edit, inputs, judge, tolerance, report)
            is_carried = inputs is not None or edit.before.signature != edit.after.signature
            inputs, first = (carried or None) if is_carried else None, edit.number
            own = {edit.number: verdict._replace(coverage=None)}
            named = verdict if verdict.status is not Status.NOT_CHECKED else not_checked(f"{edit}: {verdict.reason}")
            findings.append(Finding(named._replace(coverage=verdict.coverage), own, edit if verdict.differs else None))
    return _combined(run, findings, is_seeded)


def rewrite_verdicts(run: Recording, inputs: Inputs, progress: Progress) -> dict[int, Verdict]:
    """The executor's verdict on each rewrite."""
    if any(_breaks(run)):
        return dict(verify_with_edits(run, inputs, progress, EXECUTOR, None, DEFAULT).verdicts)
    return verification.verdicts_on_rewrites(run, inputs, progress)


def _breaks(run: Recording) -> Iterator[range]:
    """The steps that need not keep the results: each edit, and all those of a pass that lowers precision."""
    for record in run.passes:
        if isinstance(record.pass_, Edit):
            yield from (range(step, step + 1) for step in record.steps)
        elif isinstance(record.pass_, LowersPrecision) and record.steps:
            yield record.steps


def _module_at(run: Recording, step: int) -> Module:
    if step in (0, len(run)):
        return run.result if step else run.start
    return run.module_at(step)


def _check_edit(
    step: Step, inputs: Inputs, chosen: RunnerLike | None, tolerance: Tolerance, progress: Progress
) -> tuple[Verdict, list[Feed]]:
    """The verdict on an edit, and feeds on which the edited model runs."""
    edit, before, after = step.record.pass_, _module_at(step.run, step.number - 1), _module_at(step.run, step.number)
    assert isinstance(edit, Edit)
    ends = {*output_names(before), *dict(before.signature)}
    inner = [name for name in edit.inner_values() if name not in ends]
    reference = Recording(before, Pipeline([Expose(values=inner)] if inner else [])).execute()
    with choose_trials(reference, inputs, chosen, None, tolerance) as trial_set:
        trials, warnings = trial_set.by_judge[0], trial_set.warnings
        model = trials[0]
        failed = [outputs for trial in trials if isinstance(outputs := trial.outputs(INPUT), ExecutionError)]
        known = {id(trial.feed): trial for trial in trials if not isinstance(trial.outputs(INPUT), ExecutionError)}

        def compute(feed: Arrays) -> Arrays:
            trial = known.get(id(feed)) or Trial(model.modules, model.judge, feed, model.seeded)
            values = dict(feed)
            for outputs in map(trial.outputs, (1, INPUT) if inner else (INPUT,)):  # the input file has the last word
                if isinstance(outputs, ExecutionError):
                    raise outputs
                values |= outputs
            return values

        try:
            if failed and not (known and model.seeded):
                raise failed[0]
            cases = list(edit.cases(before, after, [trial.feed for trial in known.values()], compute))
        except ExecutionError as error:
            return not_checked(f"the model does not run before the edit: {error}"), []
        # The inner values come from a file that passlens wrote, so that file is held against the input too.
        verdicts = [trial.between(INPUT, 1) for trial in known.values() if inner]
    if not cases:
        cases = [EditCase(first_feed(after, None), {})]
        warnings += [] if model.seeded else [f"your inputs do not fit the model after {step}, so seeded ones were used"]
    modules, runner = ModuleJudge(Recording(after, Pipeline([])).execute()), model.judge.runners[1]
    with FileJudge(modules, (runner, runner), None) as on_file:
        judge = modules if runner is EXECUTOR else on_file
        outcomes, edited = [], [Trial(modules, judge, case.feed, model.seeded) for case in cases]
        for done, (trial, case) in enumerate(zip(edited, cases, strict=True)):
            progress(done, len(cases))
            outcomes.append(_check_case(trial, case, tolerance))
        coverage = coverage_of([model.judge], edited)
    verdict = worst_of([*verdicts, *outcomes])
    if verdict.differs and verdict.worst and is_random(before):
        verdict = not_checked("the model draws random numbers, and the edit may change their order")
    elif verdict.holds and isinstance(edit, ChangeOfMeaning):
        verdict = Verdict(Status.INTENDED).warning(f"{step} changes the results on purpose; the edited model runs")
    elif verdict.holds and not all(case.expected for case in cases):
        warnings.append(f"at other sizes, nothing says what the results of {step} must be; the edited model runs")
    carried = [case.feed for case, own in zip(cases, outcomes, strict=True) if own.holds or own.worst]
    return verdict.warning(*warnings)._replace(coverage=coverage), carried


def _check_case(trial: Trial, case: EditCase, tolerance: Tolerance) -> Verdict:
    if isinstance(found := trial.outputs(INPUT), ExecutionError):
        return failure(found)
    expected = dict(fields(case.expected.items()))
    found = {name: value for name, value in fields(found.items()) if name in expected}
    return compare(expected, found, tolerance, trial.rounding(INPUT))


def _combined(run: Recording, findings: Sequence[Finding], is_seeded: bool) -> Finding:
    """One finding for the whole run. Its culprit is the first of any part."""
    verdicts = {step: verdict for each in findings for step, verdict in each.verdicts.items()}
    first = next((each for each in findings if each.verdict.differs), None)
    verdict = worst_of(each.verdict for each in findings)
    if first:
        verdict = first.verdict
    elif run.error or not run.ended:
        verdict = verification.unfinished(run)
    checked = count_checked(verdicts, len(run))
    coverages = [each.verdict.coverage for each in findings if each.verdict.coverage]
    coverage = None
    if coverages:
        unreached = sum(each.unreached for each in coverages)
        coverage = coverages[-1]._replace(seeded=is_seeded, rewrites=checked, unreached=unreached)
    return replace(first or Finding(verdict, {}), verdict=verdict._replace(coverage=coverage), verdicts=verdicts)
