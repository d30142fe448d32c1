"""What FitMemory saves, and what it costs in time.

    python benchmarks/fitting.py [MODEL...]

A MODEL is the name of an ONNX model of the corpus, or the path of a TFLite file. Each is written with and without the
pass, at the sizes of its first feed. For ONNX the memory is the peak of live activations of the written file, and the
time is that of ONNX Runtime at its defaults. For TFLite both are TensorFlow Lite Micro's own, and the memory is its
whole arena. The two files take turns, and the best time of each counts. Their results must agree.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from corpus import CORPUS

from passlens import engine

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

DEFAULT = ["resnet50", "ppocr-det", "ppocr-rec", "vit", "minilm", "smollm2"]
TURNS = 15
#: The bytes that a file needs, and a function that runs it and gives its first output.
Loaded = tuple[int, Callable[[], Any]]


def in_onnx_runtime(path: Path, feed: dict[str, Any]) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads slow the other file down
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return engine.Memory(engine.load(path)).peak.known, lambda: session.run(None, feed)[0]


def in_micro(path: Path, _: dict[str, Any]) -> Loaded:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(path), arena_size=64 << 20)
    details = interpreter.get_input_details(0)
    draw = np.random.default_rng(0).random(details["shape"])
    x = (draw if details["dtype"] == np.float32 else 200 * draw - 100).astype(details["dtype"])

    def run() -> Any:
        interpreter.set_input(x, 0)
        interpreter.invoke()
        return interpreter.get_output(0)

    with tempfile.TemporaryFile() as printed:  # Micro prints its figures to the standard error of the process
        kept = os.dup(2)
        os.dup2(printed.fileno(), 2)
        interpreter.print_allocations()
        os.dup2(kept, 2)
        os.close(kept)
        printed.seek(0)
        return int(re.findall(r"Arena allocation total (\d+)", printed.read().decode())[0]), run


def measure(name: str, folder: Path) -> tuple[float, float]:
    is_micro = name.endswith(".tflite")
    source = Path(name) if is_micro else CORPUS / f"{name}.onnx"
    feed = {} if is_micro else dict(np.load(source.with_suffix(".0.npz")))
    shapes, target = {key: value.shape for key, value in feed.items()}, "tflite" if is_micro else "onnx"
    plain = engine.run(source, "luci-O1" if is_micro else "default", shapes=shapes, target=target).result
    began = time.process_time()
    fitted = engine.run(plain, "FitMemory", target=target).result
    seconds, loaded = time.process_time() - began, []
    for index, model in enumerate((plain, fitted)):
        engine.save(model, path := folder / f"{index}{source.suffix}")
        loaded.append((in_micro if is_micro else in_onnx_runtime)(path, feed))
    (before, slow), (after, fast) = loaded
    expected = slow()
    np.testing.assert_allclose(fast(), expected, 0, 1e-4 * np.abs(expected).max() * (expected.dtype.kind == "f"))
    turns = [(timeit.timeit(slow, number=1), timeit.timeit(fast, number=1)) for _ in range(TURNS)]
    was, now = map(min, zip(*turns, strict=True))
    operators = f"{plain.call_count:,} → {fitted.call_count:,}"
    figures = f"{before:,} | {after:,} | {after / before:.2f} | {now / was:.2f}"
    print(f"| {source.stem} | {figures} | {operators} | {seconds:.1f} |", flush=True)
    return after / before, now / was


def main(names: list[str]) -> None:
    print(
        "| Model | Bytes | With FitMemory | Memory | Time | Operators | Seconds of the pass |\n|---" + "|--:" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        memory, slowdown = map(geometric_mean, zip(*(measure(name, Path(folder)) for name in names), strict=True))
    print(f"| Geometric mean | | | {memory:.2f} | {slowdown:.2f} | | |")


if __name__ == "__main__":
    main(sys.argv[1:] or DEFAULT)
