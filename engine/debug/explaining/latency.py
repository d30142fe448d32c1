"""How long one inference takes in a runtime after each pass, and in which nodes."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from passlens.engine import formats
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.recording.carrying import feeds_at
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.feeds.inputs import Inputs, sizes_of, typical_feed
from passlens.engine.debug.verifying.judges import INPUT, FileJudge, ModuleJudge, fields, renamed
from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.execute import prepare
from passlens.engine.execute.feeds import Feed, output_nodes
from passlens.engine.ir import Module, Rewrite
from passlens.engine.ir.module import is_counted
from passlens.engine.passes.lowering import LowerForTarget
from passlens.engine.runners import EXECUTOR, Runner, RunnerLike, Runtime, as_runner, installed_runtime
from passlens.engine.runners.runtimes import at_defaults, kernel_seconds, least_seconds

#: The seconds for which each step is run, in each round.
_BUDGET = 0.3
#: A change of less than this share, or than this many seconds, is taken for noise.
_NOISE = 0.05
_LEAST_CHANGE = 10e-6
#: A change counts only if it shows in this many rounds, in each of which both steps are loaded and timed anew.
_ROUNDS = 3


class Latencies(NamedTuple):
    """The seconds of one inference at step 0 and after each pass that changed the model."""

    #: The name by which people know the runtime.
    runtime: str
    seconds: Mapping[int, float]
    #: For the step at the end of a pass, by which share the pass changed the time. Noise is left out.
    changes: Mapping[int, float]
    #: Why each of the other steps did not run.
    failures: Mapping[int, str]
    #: The sizes that the feed gave to the open ones.
    sizes: Mapping[str, int]


class NodeTimes(NamedTuple):
    """The seconds that each node of a module takes, by its id."""

    runtime: str
    seconds: Mapping[int, float]
    #: The seconds of the nodes that the runtime added itself, such as changes of layout.
    own: float = 0


def runner_for(run: Recording, chosen: RunnerLike | None = None) -> Runner:
    """The `chosen` runner, or the runtime of the run's target, or the executor. A runtime has its default settings."""
    aim, files = run.recipe.target, (f"model{ending}" for ending in formats.writable_endings())
    native = (formats.runtime_for(file, aim) for file in files if formats.target_for(file, aim).name == aim)
    runner = as_runner(chosen) if chosen else installed_runtime(next(native, "onnxruntime")) or EXECUTOR
    return at_defaults(runner)


def latencies(run: Recording, runner: Runner, inputs: Inputs, progress: Progress = silent) -> Latencies:
    steps = sorted({0, *(record.end for record in run.passes)})
    feed = _typical_feeds(run, inputs)
    samples: dict[int, list[float]] = {step: [] for step in steps}
    failures, changes = dict[int, str](), dict[int, float]()
    with FileJudge(ModuleJudge(run), (runner, runner), None) as judge:

        def measure(step: int) -> None:
            progress(steps.index(step), len(steps))
            try:
                samples[step].append(least_seconds(*judge.prepared(step or INPUT, feed(step)), _BUDGET))
            except (ExecutionError, ExportError) as error:
                failures[step] = str(error)

        measure(0)
        for pair in pairwise(steps):
            measure(pair[1])
            shares = [_change(*(samples[step] for step in pair))]
            while len(shares) < _ROUNDS and all(share * shares[0] > 0 for share in shares):
                for step in pair:
                    measure(step)
                shares.append(_change(*(samples[step] for step in pair)))
            if all(share * shares[0] > 0 for share in shares):
                changes[pair[1]] = median(shares)
    if not (seconds := {step: median(times) for step, times in samples.items() if times}):
        raise ExecutionError(f"the model cannot be timed: {failures[0]}")
    return Latencies(judge.titles[0], seconds, changes, failures, sizes_of(run.start, feed(0)))


def _typical_feeds(run: Recording, inputs: Inputs) -> Callable[[int], Feed]:
    """One feed, as the model at each step takes it."""
    first = typical_feed(run.start, inputs)
    return lambda step: feeds_at(run, step, lambda model: [first if model is run.start else typical_feed(model, None)])[
        0
    ]


def _change(before: list[float], after: list[float]) -> float:
    """By which share the latest times differ. 0 if that is within the noise, or if a step did not run."""
    if not before or not after or abs(after[-1] - before[-1]) < max(_NOISE * before[-1], _LEAST_CHANGE):
        return 0
    return after[-1] / before[-1] - 1


def node_times(run: Recording, step: int, runner: Runner, inputs: Inputs) -> NodeTimes:
    """ONNX Runtime's profile if that is the runner, and otherwise the executor's."""
    module = run.module_at(step)
    feed = renamed(_typical_feeds(run, inputs)(step), run.start, module)
    if not (isinstance(runner, Runtime) and runner.name == "onnxruntime"):
        return NodeTimes("the executor", prepare(module).profile(feed).seconds)
    with tempfile.TemporaryDirectory(prefix="passlens-") as folder:
        formats.save(_named_by_id(module), path := Path(folder, "profiled.onnx"))
        kernels = kernel_seconds(path, dict(fields(feed.items())))
    seconds: dict[int, float] = defaultdict(float)
    outputs = output_nodes(module)
    for names, taken in kernels.items():
        # A fused kernel counts for the node that it is named after, or else for the one whose value it gives.
        ids = [int(id) for name in reversed(names) for id in re.findall(r"#(\d+)#", name)]
        ids += [outputs[name].id for each in names if (name := each.removesuffix("_nchwc")) in outputs]
        is_own = not ids or names[-1].startswith("Reorder")
        seconds[0 if is_own else ids[0]] += taken
    own = seconds.pop(0, 0)
    return NodeTimes(runner.title, dict(seconds), own)


class _Origins(dict[int, int]):
    """An observer that notes for each new node the old one that it helps to compute."""

    def allows(self, rule: str, root: int) -> bool:
        return True

    def record(self, rewrite: Rewrite) -> None:
        for id in rewrite.added:
            source = rewrite.derived_from.get(id, rewrite.root)
            self[id] = self.get(source, source)


def _named_by_id(module: Module) -> Module:
    """The module as it is written, with nodes and values named by the ids in `module` that they come from.

    A runtime names a fused kernel after one of those.
    """
    named, origins = module.copy(), _Origins()
    named.recorder = origins
    LowerForTarget().transform(named)
    for id, node in list(named.nodes.items()):
        if is_counted(node):
            name = f"#{origins.get(id, id)}#{id}"
            named.put(id, node._replace(name=name, value_name=name))
    return named
