"""Times editing, converting, quantising, fitting and inspecting, through each interface and on three sizes of model.

    xvfb-run python benchmarks/tasks.py [--models tiny real large] [--interfaces Python command app widget]

The method and the models are those of `features.py`. The model is open before a task is timed, except for a command,
which also starts Python and reads it. A pipeline is timed without verification. Int8 calibrates on four random feeds.
The task `precision` predicts the harm of each layer in plain int8.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from features import FRONT_ENDS, Bench, FrontEnd, compare, passlens

from passlens import engine
from passlens.engine.debug.verifying.feeds.inputs import first_feed

#: For each task, its pipeline and its target.
PIPELINES = {
    "edit": ("Rename(old='{output}', new='result')", None),
    "fit memory": ("FitMemory", None),
    "float16": ("ToFloat16", None),
    "int8": ("QuantizeInt8", None),
    "fuse attention": ("default", "onnxruntime"),
    "convert": ("default", "tflite"),
}
TASKS = (*PIPELINES, "a value", "find a NaN", "groups", "arena", "crosscheck", "precision", "latency")
FEEDS = 4


def prepared(bench: Bench) -> tuple[str, str]:
    """The name of the model's first output, and a folder of feeds."""
    module, random = engine.load(bench.model), np.random.default_rng(0)
    (folder := Path(bench.output).with_name("feeds")).mkdir()
    seeded = first_feed(module, None)
    for number in range(FEEDS):
        np.savez(folder / str(number), **{name: random.permuted(array) for name, array in seeded.items()})
    return module.info.outputs[0].name, str(folder)


def python(bench: Bench) -> None:
    (output, feeds), module = prepared(bench), engine.load(bench.model)
    for task, (pipeline, target) in PIPELINES.items():
        bench.time(task, partial(engine.run, module, pipeline.format(output=output), target=target, inputs=feeds))
    bench.time("a value", partial(engine.compute, module, feeds + "/0.npz", values=output))
    bench.time("find a NaN", engine.find_nan, module, feeds + "/0.npz")
    bench.time("arena", lambda: engine.Arena(engine.Memory(module)).size)
    bench.time("crosscheck", engine.crosscheck, module, "onnxruntime", feeds + "/0.npz")
    bench.time("precision", engine.explain_precision, module, None, feeds + "/0.npz")
    bench.time("latency", engine.run(module).latencies)


def command(bench: Bench) -> None:
    (output, feeds), model = prepared(bench), bench.model
    for task, (pipeline, target) in PIPELINES.items():
        options = "-p", pipeline.format(output=output), *(("--target", target) if target else ())
        bench.time(task, passlens, "run", model, *options, "--inputs", feeds, "--no-verify")
    feed = "--inputs", feeds + "/0.npz"
    bench.time("a value", passlens, "exec", model, *feed, "--value", output)
    bench.time("find a NaN", passlens, "exec", model, *feed, "--find-nan")
    bench.time("arena", passlens, "memory", model, "--arena")
    bench.time("crosscheck", passlens, "crosscheck", model, *feed)
    bench.time("precision", passlens, "precision", model, *feed)
    bench.time("latency", passlens, "latency", model)


def gestures(front_end: FrontEnd, bench: Bench) -> None:
    output, feeds = prepared(bench)
    with front_end(bench) as controls:
        do = controls.do
        bench.time("latency", do, "measure_latency")
        do("set_pipeline", "none")
        do("load_inputs", feeds)
        bench.time("groups", do, "view_groups")
        do("view_split")
        do("search", "op:Softmax")
        do("next_hit")
        bench.time("a value", do, "values")
        bench.time("find a NaN", do, "find_nan")
        bench.time("arena", do, "chart", "arena")
        bench.time("crosscheck", do, "crosscheck", "onnxruntime")
        bench.time("precision", do, "precision")
        do("heat_none")
        do("view_split")
        do("tab", "node")
        do("chart", "memory")
        for task, (pipeline, target) in PIPELINES.items():
            do("set_pipeline", "none")
            if target:
                do("set_target", target)
            bench.time(task, do, "set_pipeline", pipeline.format(output=output))


INTERFACES: dict[str, Callable[[Bench], None]] = {"Python": python, "command": command} | {
    name: partial(gestures, each) for name, each in FRONT_ENDS.items()
}

if __name__ == "__main__":
    compare(__doc__, INTERFACES, TASKS)
