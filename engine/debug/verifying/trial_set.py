"""Choosing the judges of a run and the feeds that they run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from passlens.engine import formats
from passlens.engine.analysis.input_sizes import size_titles
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.comparison import Tolerance
from passlens.engine.debug.verifying.feeds.inputs import Inputs, feeds_for, sizes_of
from passlens.engine.debug.verifying.judges import INPUT, FileJudge, Judge, ModuleJudge, Outputs, title_of
from passlens.engine.debug.verifying.trial import Trial
from passlens.engine.debug.verifying.verdict import Coverage
from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.execute import checked_feed
from passlens.engine.execute.feeds import Feed
from passlens.engine.formats.files import current_file
from passlens.engine.ir import Module
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.precision.probing import computes_in_float16
from passlens.engine.runners import EXECUTOR, RUNNERS, LoadError, RunnerLike, Runtime, as_runner, installed_runtime
from passlens.engine.runners.runtimes import at_defaults


class TrialSet(NamedTuple):
    """The trials of one verification."""

    #: For each judge, a trial of each feed. The first judge's outputs are the best evidence.
    by_judge: list[list[Trial]]
    #: The executor's trials, on which single rewrites are checked.
    on_modules: list[Trial]
    #: A runtime that draws random numbers of its own shows only that the result runs.
    run_only: list[Trial]
    warnings: list[str]


@contextmanager
def choose_trials(
    run: Recording,
    inputs: Inputs,
    chosen: RunnerLike | None,
    written: str | None,
    tolerance: Tolerance,
    as_deployed: bool = False,
) -> Iterator[TrialSet]:
    """The `chosen` judge, or else the runtimes of the files' formats where they can run the model, or the executor.

    With `as_deployed`, a runtime works at its default settings, which is when it picks its integer kernels.
    """
    refuse_broken(run.start, run.result)
    modules, warnings = ModuleJudge(run), list[str]()
    with ExitStack() as stack:
        own: Judge = stack.enter_context(FileJudge(modules, (EXECUTOR, EXECUTOR), written)) if written else modules
        judge = _chosen_judge(modules, chosen, written) if chosen else _native_judge(modules, written, warnings)
        trials = None
        if judge:
            stack.enter_context(judge)
            if as_deployed:
                judge.runners = judge.runners[0], at_defaults(judge.runners[1])
            trials, remarks = trials_for(modules, judge, inputs, tolerance)
            if not chosen and (obstacle := _obstacle(trials, written)):
                warnings.append(f"only the executor ran the model, since {obstacle}")
                judge.release()
                trials = judge = None
        if trials is None:
            trials, remarks = trials_for(modules, own, inputs, tolerance)
        by_judge, run_only = [trials], list[Trial]()
        if judge and is_random(run.start) and isinstance(judge.runners[1], Runtime):
            warnings.append(f"the model draws random numbers, so {title_of(judge)} shows only that the result runs")
            by_judge, run_only = [[trial.by(own) for trial in trials]], trials
        elif judge and written and not chosen and not judge.runs_input_file:
            by_judge.append([trial.by(own) for trial in trials])  # both sides went through the writer
        elif judge and not chosen and computes_in_float16(run.result) and not computes_in_float16(run.start):
            by_judge.append([trial.by(own) for trial in trials])  # a runtime widens it, which hides an overflow
        yield TrialSet(by_judge, [trial.by(modules) for trial in by_judge[-1]], run_only, [*warnings, *remarks])


def _chosen_judge(modules: ModuleJudge, chosen: RunnerLike, written: str | None) -> FileJudge | None:
    runner = as_runner(chosen)
    return None if runner is EXECUTOR else FileJudge(modules, (runner, runner), written)


def _native_judge(modules: ModuleJudge, written: str | None, warnings: list[str]) -> FileJudge | None:
    """Each file in its own runtime. A result that is not written is judged as ONNX, if the model came from a file."""
    run = modules.run
    source, result = current_file(run.start), current_file(run.result)
    ending = written or (result.suffix if result and result != source else None)
    theirs = formats.format_of(source).runtime if source else None
    if ending:
        ours = formats.runtime_for(f"model{ending}", run.recipe.target)
    else:
        ours = theirs = formats.FORMATS["ONNX"].runtime if theirs or run.start.info.envelope else None
    if runner := installed_runtime(ours):
        return FileJudge(modules, (installed_runtime(theirs) or runner, runner), written)
    missing = RUNNERS.get(ours or "")
    reason = f"{missing.title} is not installed" if isinstance(missing, Runtime) else "no runtime reads this format"
    warnings.append(f"only the executor ran the model, since {reason}")
    return None


def _obstacle(trials: list[Trial], written: str | None) -> str:
    """Why a runtime cannot judge this run. That it refuses the result alone is no obstacle, but a difference."""
    first, last = trials[0], len(trials[0].run)
    try:
        for step in INPUT, last:
            if reason := first.lacking_kernel(step):
                return reason
        if all(isinstance(trial.outputs(INPUT), ExecutionError) for trial in trials):
            return f"the input does not run: {first.outputs(INPUT)}"
        is_refused = isinstance(refusal := first.outputs(last), LoadError)
    except ExportError as error:
        if written:
            raise
        return f"it cannot be written for {title_of(first.judge)}: {error}"
    unknown = first.modules.unknown_operators
    return str(refusal) if is_refused and unknown(last).keys() - unknown(0).keys() else ""


def trials_for(
    modules: ModuleJudge, judge: Judge, inputs: Inputs, tolerance: Tolerance
) -> tuple[list[Trial], tuple[str, ...]]:
    """A trial of each feed, and what was noticed while seeding. A feed that was run to be seeded keeps its outputs."""
    run, tried = modules.run, dict[int, tuple[Feed, Trial]]()
    hidden = judge.hidden_state if isinstance(judge, FileJudge) else set()

    def trial_of(feed: Feed, seeded: bool) -> Trial:
        fed = {name: value for name, value in feed.items() if name not in hidden} if hidden & feed.keys() else feed
        return Trial(modules, judge, fed, seeded, tolerance)

    def attempt(feed: Feed) -> Outputs:
        trial = trial_of(feed, True)
        tried[id(feed)] = feed, trial  # while a feed is held, no other gets its id
        if isinstance(outputs := trial.outputs(INPUT), ExecutionError):
            raise outputs
        return outputs

    found = feeds_for(run.start, inputs, attempt, run.result)
    trials = [tried[id(feed)][1] if id(feed) in tried else trial_of(feed, found.seeded) for feed in found.feeds]
    for trial in trials:
        checked_feed(run.start, trial.feed)
    ignored = (
        [] if found.seeded or not hidden else sorted({name for feed in found.feeds for name in hidden & feed.keys()})
    )
    remarks = [f"a TFLite file has no input {name}, so your value for it was not used" for name in ignored[:1]]
    return trials, (*found.remarks, *remarks)


def coverage_of(judges: Sequence[Judge], trials: Sequence[Trial]) -> Coverage:
    """Who judged, and on which feeds. The sizes are those at which the model ran."""
    start, sizes = trials[0].run.start, dict[str, set[int]]()
    titles = size_titles(start)
    for trial in trials:
        if not isinstance(trial.outputs(INPUT), ExecutionError):
            for name, size in sizes_of(start, trial.feed).items():
                sizes.setdefault(titles.get(name, name), set()).add(size)
    return Coverage(
        tuple(dict.fromkeys(runner.name for judge in judges for runner in judge.runners)),
        " and ".join(map(title_of, judges)),
        len(trials),
        trials[0].seeded,
        {name: tuple(sorted(found)) for name, found in sizes.items()},
    )


def is_random(module: Module) -> bool:
    return any(node.op.computes and module[id].has_effect for id, node in module.nodes.items())
