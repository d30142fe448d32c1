"""Times one inference of each corpus model in passlens, ONNX Runtime and ONNX's reference evaluator.

    python benchmarks/executors.py [NAME...] [--executors passlens,runtime] [--profile]

Each figure is the best of up to five runs, in a process of its own. passlens must first agree with ONNX Runtime.
`--profile` shows instead where passlens spends its time, by operator. `corpus.py` makes the models.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
from corpus import CORPUS

from passlens.engine import backend

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
PATIENCE = 60.0

Run = Callable[[dict[str, Any]], Any]


def passlens(model: onnx.ModelProto) -> Run:
    return backend.prepare(model).run


def runtime(model: onnx.ModelProto) -> Run:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def reference(model: onnx.ModelProto) -> Run:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return lambda feed: evaluator.run(None, feed)


EXECUTORS = {executor.__name__: executor for executor in (passlens, runtime, reference)}


def feed_of(path: Path) -> dict[str, Any]:
    return dict(np.load(path.with_suffix(".0.npz")))


def best_seconds(path: Path, executor: str) -> float:
    run, feed = EXECUTORS[executor](onnx.load(path)), feed_of(path)
    times: list[float] = []
    while len(times) < 5 and sum(times) < 5:
        start = time.perf_counter()
        results = run(feed)
        times.append(time.perf_counter() - start)
    if executor == "passlens":
        tolerance = 0.25 if "int8" in path.stem else 2e-3  # one flipped rounding moves a quantised value a whole step
        for ours, theirs in zip(results, runtime(onnx.load(path))(feed), strict=True):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * np.abs(theirs).mean())
    return min(times)


def measured(path: Path, executor: str) -> float | None:
    """None if a peer cannot run the model. A run that outlasts our patience counts as that long."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(best_seconds, (path, executor)).get(PATIENCE)
        except multiprocessing.TimeoutError:
            return PATIENCE
        except Exception:
            if executor == "passlens":
                raise
            return None


def compare(paths: list[Path], peers: list[str]) -> None:
    print(f"{'ms':12}" + "".join(f"{name:>12}" for name in ("passlens", *peers)))
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    for path in paths:
        ours, *theirs = row = [measured(path, name) for name in ("passlens", *peers)]
        print(f"{path.stem:12}" + "".join(f"{1000 * s:12.2f}" if s else f"{'fails':>12}" for s in row), flush=True)
        for peer, seconds in zip(peers, theirs, strict=True):
            ratios[peer] += [ours / seconds] if ours and seconds else []
    for peer in filter(ratios.get, peers):
        print(f"passlens takes {geometric_mean(ratios[peer]):.3f} times the time of {peer} (geometric mean)")


def show_profile(path: Path) -> None:
    program, feed = backend.prepare(onnx.load(path)).program, feed_of(path)
    program.run(feed)
    slowest = program.profile(feed).by_operator(program.module)[:8]
    print(f"{path.stem:12}", ", ".join(f"{label} {1000 * seconds:.2f} ms" for label, seconds in slowest), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--executors", default=",".join(EXECUTORS))
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    paths = [CORPUS / f"{name}.onnx" for name in arguments.names] or sorted(CORPUS.glob("*.onnx"))
    if arguments.profile:
        for path in paths:
            show_profile(path)
    else:
        compare(paths, [name for name in arguments.executors.split(",") if name != "passlens"])


if __name__ == "__main__":
    main()
