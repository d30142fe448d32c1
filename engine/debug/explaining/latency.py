"""How long one inference takes in a runtime after each pass, and in which nodes."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from passlens.engine import formats
from passlens.engine.analysis.amounts import TYPICAL_LENGTH
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.feeds.inputs import Feed, Inputs, first_feed, sizes_of, typical_feed
from passlens.engine.debug.verifying.judges import INPUT, FileJudge, ModuleJudge, fields, renamed
from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.execute import prepare
from passlens.engine.ir import Module, Ref, Tuple
from passlens.engine.ir.module import is_counted
from passlens.engine.runners import EXECUTOR, Runner, RunnerLike, Runtime, as_runner, installed_runtime
from passlens.engine.runners.runtimes import kernel_seconds, least_seconds

#: The seconds for which each step is run, in each round.
_BUDGET = 0.3
#: A change of less than this share, or than this many seconds, is taken for noise.
_NOISE = 0.05
_LEAST_CHANGE = 10e-6
#: How often two steps are timed again, in turns, before the later one is called slower.
_RETRIES = 3


class Latencies(NamedTuple):
    """The seconds of one inference at step 0 and after each pass that changed the model."""

    #: The name by which people know the runtime.
    runtime: str
    seconds: Mapping[int, float]
    #: Why each of the other steps did not run.
    failures: Mapping[int, str]
    #: The sizes that the feed gave to the open ones.
    sizes: Mapping[str, int]

    def change(self, before: int, after: int) -> float:
        """By which share a step takes longer than another. 0 if that is within the noise, or if one did not run."""
        if before not in self.seconds or after not in self.seconds:
            return 0
        was, now = self.seconds[before], self.seconds[after]
        return 0 if abs(now - was) < max(_NOISE * was, _LEAST_CHANGE) else now / was - 1


class NodeTimes(NamedTuple):
    """The seconds that each node of a module takes, by its id."""

    runtime: str
    seconds: Mapping[int, float]
    #: The seconds of the nodes that the runtime added itself, such as changes of layout.
    own: float = 0


def runner_for(run: Recording, chosen: RunnerLike | None = None) -> Runner:
    """The `chosen` runner, or the runtime of the run's target, or the executor. A runtime has its default settings."""
    native = (each.runtime for each in formats.FORMATS.values() if each.target.name == run.recipe.target)
    runner = as_runner(chosen) if chosen else installed_runtime(next(native, "onnxruntime")) or EXECUTOR
    return runner._replace(optimises=True) if isinstance(runner, Runtime) else runner


def timing_feed(module: Module, inputs: Inputs) -> Feed:
    return typical_feed(module, TYPICAL_LENGTH) if inputs is None else first_feed(module, inputs)


def latencies(run: Recording, runner: Runner, feed: Feed, progress: Progress = silent) -> Latencies:
    steps = sorted({0, *(record.end for record in run.passes)})
    seconds, failures = dict[int, float](), dict[int, str]()
    with FileJudge(ModuleJudge(run), (runner, runner), None) as judge:

        def measure(step: int) -> None:
            try:
                taken = least_seconds(*judge.prepared(step or INPUT, feed), _BUDGET)
                seconds[step] = min(taken, seconds.get(step, taken))
            except (ExecutionError, ExportError) as error:
                failures[step] = str(error)

        found = Latencies(judge.titles[0], seconds, failures, sizes_of(run.start, feed))
        for done, step in enumerate(steps):
            progress(done, len(steps))
            measure(step)
        # Noise only adds time, so the slower of two steps is the one in doubt.
        for _ in range(_RETRIES):
            for pair in (pair for pair in pairwise(steps) if found.change(*pair)):
                progress(len(steps), len(steps))
                measure(max(pair, key=seconds.__getitem__))
    if not seconds:
        raise ExecutionError(f"the model cannot be timed: {failures[0]}")
    return found


def node_times(start: Module, module: Module, runner: Runner, feed: Feed) -> NodeTimes:
    """ONNX Runtime's profile if that is the runner, and otherwise the executor's. `feed` is for `start`."""
    feed = renamed(feed, start, module)
    if not (isinstance(runner, Runtime) and runner.name == "onnxruntime"):
        return NodeTimes("the executor", prepare(module).profile(feed).seconds)
    with tempfile.TemporaryDirectory(prefix="passlens-") as folder:
        formats.save(_named_by_id(module), path := Path(folder, "profiled.onnx"))
        kernels = kernel_seconds(path, dict(fields(feed.items())))
    seconds: dict[int, float] = defaultdict(float)
    outputs = {output.name: ref.id for output, ref in zip(module.info.outputs, _results(module), strict=False)}
    for name, taken in kernels.items():
        found = re.search(r"#(\d+)#", name)
        seconds[int(found[1]) if found else outputs.get(name.removesuffix("_nchwc"), 0)] += taken
    own = seconds.pop(0, 0)
    return NodeTimes(runner.title, dict(seconds), own)


def _results(module: Module) -> list[Ref]:
    return module.result.operands if isinstance(module.result.op, Tuple) else [module.result]


def _named_by_id(module: Module) -> Module:
    """A runtime names a fused kernel after one of its nodes or values, so each of those gets a name that shows."""
    named = module.copy()
    for id, node in module.nodes.items():
        if is_counted(node):
            named.put(id, node._replace(name=f"#{id}#", value_name=f"#{id}#"))
    return named
