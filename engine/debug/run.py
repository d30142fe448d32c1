"""A run: a recording, and the questions that can be asked of it.

The folders beside this file answer the questions. Each is imported when first asked, so that a plain `passlens run`
does not pay for it.
"""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from passlens.engine import formats
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.recording import editing
from passlens.engine.debug.recording.pipelines import PipelineLike
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recording import Recording, Step
from passlens.engine.rewrite import LOSSY, Fidelity

if TYPE_CHECKING:
    from passlens.engine.analysis.memory import Order
    from passlens.engine.debug.breakpoints import Breakpoint
    from passlens.engine.debug.explaining.history import History
    from passlens.engine.debug.explaining.latency import Latencies, NodeTimes
    from passlens.engine.debug.explaining.node_lookup import NodeLike
    from passlens.engine.debug.explaining.peaks import Peaks
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.debug.verifying.losses.report import Precision
    from passlens.engine.debug.verifying.reproducer import Reproducer
    from passlens.engine.debug.verifying.verdict import Verdict
    from passlens.engine.debug.why import Attempt
    from passlens.engine.runners import RunnerLike


class VerifyOptions(TypedDict, total=False):
    """The options of a verification. docs/verifying.md describes them."""

    #: Who runs both models. By default, each file's own runtime if it is installed, or else the executor.
    judge: RunnerLike | None
    #: Judge the result as it is written: True for ONNX, or the name of a file, whose ending gives the format.
    exported: bool | str | os.PathLike[str] | None
    rtol: float | None
    atol: float | None
    min_cosine: float | None
    min_db: float | None


class Run(Recording):
    """A model, a pipeline and every rewrite that the pipeline made. `run[N]` is the Nth rewrite, from 1."""

    def fork(self, step: int, pipeline: PipelineLike) -> Self:
        """A run that shares the first `step` rewrites and goes on with another pipeline, once it is executed."""
        self._check(step)
        if settled := editing.with_late_insertions_as_stages(self, step):  # or they would follow the new pipeline
            return self.rerun(settled).execute().fork(step, pipeline)
        cut = editing.cut(self, step)
        return self._continued(cut.with_stages([*cut.stages, *self.recipe.read(pipeline)]), len(cut.stages), step)

    def apply(self, step: int, pipeline: PipelineLike) -> Self:
        """This run with more passes after `step`, once it is executed. The rest of its pipeline follows them."""
        self._check(step)
        return self.rerun(editing.inserted(self, step, self.recipe.read(pipeline)))

    def skip(self, step: int, everywhere: bool = False) -> Self:
        """This run without one rewrite, or without its rule `everywhere`, once it is executed.

        Another tool's result has all the changes of its pass, so that whole pass is left out.
        """
        place = Place(self[step].rewrite.rule) if everywhere else self[step].place
        if (record := self[step].record).inferred:
            place = Place(record.name)
        return self.rerun(replace(self.recipe, skips=self.recipe.skips | {place}))

    def inputs_at(self, step: int, inputs: Inputs) -> Inputs:
        """Inputs of the model as loaded, as the edits up to `step` carry them over to the model there."""
        from passlens.engine.debug.recording.carrying import CarriedFeeds, feeds_at
        from passlens.engine.debug.verifying.feeds.inputs import feeds_for

        if inputs is None or not any(record.fidelity is Fidelity.EDIT for record in self.passes):
            return inputs
        feeds = feeds_at(self, step, lambda module: feeds_for(module, inputs).feeds)
        return feeds if isinstance(feeds, CarriedFeeds) else inputs

    def verify(self, inputs: Inputs = None, progress: Progress = silent, **options: Unpack[VerifyOptions]) -> Verdict:
        """Whether the result computes what the model does, on `inputs` or on seeded ones."""
        return self.culprit(inputs, progress, **options).verdict

    def culprit(self, inputs: Inputs = None, progress: Progress = silent, **options: Unpack[VerifyOptions]) -> Finding:
        """The verdict, with the first rewrite that changes the results if one does."""
        from passlens.engine.debug.verifying.comparison import Tolerance
        from passlens.engine.debug.verifying.edits import verify_with_edits

        stated: dict[str, Any] = dict(options)
        judge, exported = stated.pop("judge", None), stated.pop("exported", None)
        written = ".onnx" if exported is True else formats.format_to_write(exported).endings[0] if exported else None
        with formats.files.weights_intact(self.start):
            return verify_with_edits(self, inputs, progress, judge, written, Tolerance(**stated))

    def reproduce_crash(self, folder: str | os.PathLike[str], inputs: Inputs = None) -> Reproducer:
        """Write the few nodes on which another tool's pass, which ended this run, still crashes, and the command."""
        from passlens.engine.debug.verifying.reproducer import reproduce_crash

        return reproduce_crash(self, inputs, folder)

    def assert_verified(self, inputs: Inputs = None, **options: Unpack[VerifyOptions]) -> Verdict:
        """For tests: raise an AssertionError that names the culprit, unless the results were checked and agree."""
        __tracebackhide__ = True  # pytest then shows the caller's line
        finding = self.culprit(inputs, **options)
        if not finding.verdict.holds:
            culprit = f"\nculprit: {finding}" if finding else ""
            raise AssertionError(f"{self.title}: {finding.verdict}{culprit}")
        return finding.verdict

    def verdicts(self, inputs: Inputs = None, progress: Progress = silent) -> dict[int, Verdict]:
        """Whether each rewrite kept the values that it touched, by step."""
        from passlens.engine.debug.verifying.edits import rewrite_verdicts

        with formats.files.weights_intact(self.start):
            return rewrite_verdicts(self, inputs, progress)

    @property
    def lossy_steps(self) -> range:
        """The steps that lower precision in the first pass that does, ours or another tool's. There may be none."""
        from passlens.engine.debug.verifying.losses.storage import is_lower

        for record in self.passes:
            may_lower = record.steps and (record.inferred or record.fidelity is LOSSY)
            if may_lower and is_lower(before := self.module_at(record.start), self.module_at(record.end)):
                exact = bisect_left(record.steps, True, key=lambda step: is_lower(before, self.module_at(step)))
                return record.steps if record.inferred else record.steps[exact:]
        return range(0)

    def precision(
        self,
        inputs: Inputs = None,
        progress: Progress = silent,
        *,
        min_db: float | None = None,
        step: int | None = None,
    ) -> Precision:
        """The layers that lose accuracy, from before the first pass that lowers precision to the result.

        In a run with no such pass, it is a prediction for the model at `step`, by default the last.
        """
        from passlens.engine.debug.verifying.losses.asking import precision_of

        lossy = self.lossy_steps
        exact = lossy.start - 1 if lossy else len(self) if step is None else step
        lower = self.result if lossy else None
        return precision_of(self.module_at(exact), lower, self.inputs_at(exact, inputs), progress, min_db)

    def why(self, node: NodeLike, step: int | None = None) -> list[Attempt]:
        """The rules that come closest at a node as it is at `step` (by default the last), and what stops each."""
        from passlens.engine.debug.why import WhyNot

        return WhyNot(self, len(self) if step is None else step).at(node)

    def history(self, node: NodeLike, step: int | None = None) -> History:
        """Where a node came from and what became of it. Without `step`, the last node of that name is meant."""
        from passlens.engine.debug.explaining.history import history

        return history(self, node, step)

    def peaks(self, dims: Mapping[str, int] | None = None, order: Order = "file") -> Peaks:
        """The peak of memory after each step, computed as it is asked for."""
        from passlens.engine.debug.explaining.peaks import Peaks

        return Peaks(self, dims, order)

    def latencies(
        self, inputs: Inputs = None, runtime: RunnerLike | None = None, progress: Progress = silent
    ) -> Latencies:
        """The time of one inference after each pass, in the target's runtime unless another is named."""
        from passlens.engine.debug.explaining.latency import latencies, runner_for

        return latencies(self, runner_for(self, runtime), inputs, progress)

    def profile(self, inputs: Inputs = None, runtime: RunnerLike | None = None, step: int | None = None) -> NodeTimes:
        """The time of each node of the result, or of a step. ONNX Runtime and the executor can tell it."""
        from passlens.engine.debug.explaining.latency import node_times, runner_for

        return node_times(self, len(self) if step is None else step, runner_for(self, runtime), inputs)

    def next_stop(self, *breakpoints: Breakpoint, after: int = 0, progress: Progress = silent) -> Step | None:
        """The first rewrite past `after` at which one of the breakpoints holds."""
        for number in range(after + 1, len(self) + 1):
            progress(number - after, len(self) - after)
            if any(holds(self[number]) for holds in breakpoints):
                return self[number]
        return None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Run:
        """The run that a .plrun file holds. No code is run."""
        from passlens.engine.debug.storing.saved import load_run

        return load_run(path, cls)

    def save(self, path: str | os.PathLike[str], step: int | None = None) -> None:
        """Write one .plrun file, which reopens at `step`."""
        from passlens.engine.debug.storing.saved import save_run

        save_run(self, path, step)
