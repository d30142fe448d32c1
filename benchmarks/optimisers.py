"""Optimises each corpus model with passlens and its peers, file to file in a fresh process, and compares them.

    python benchmarks/optimisers.py [NAME...] [--tools passlens,onnxsim] [--runs 3]

Prints a Markdown table for each figure: nodes left, seconds (the best of the runs), peak memory, file size, and one
inference in ONNX Runtime at its defaults. A result counts only if it is valid and agrees with the original on both
feeds. `corpus.py` makes the models; the peers are the packages onnxsim, onnxslim, onnxscript and onnxruntime.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from corpus import CORPUS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PEERS = {
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(source)[0], target)",
    "onnxslim": "import onnxslim; onnxslim.slim(source, target)",
    "onnxscript": (
        "import onnx_ir, onnxscript.optimizer; model = onnx_ir.load(source);"
        "onnxscript.optimizer.optimize(model); onnx_ir.save(model, target)"
    ),
    "onnxruntime": (
        "import onnxruntime as r; o = r.SessionOptions(); o.optimized_model_filepath = target;"
        "o.graph_optimization_level = r.GraphOptimizationLevel.ORT_ENABLE_BASIC; r.InferenceSession(source, o)"
    ),
}
FIGURES = {"nodes": ",", "seconds": ".2f", "peak MB": ",.0f", "file MB": ".1f", "inference ms": ".2f"}
# A child inherits the peak of the process that starts it, so a small one stands in between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

Feed = dict[str, Any]
Figures = dict[str, float]


def command(tool: str, source: Path, target: Path) -> list[str]:
    if tool == "passlens":
        return [sys.executable, "-m", "passlens.workbench", "run", str(source), "-o", str(target)]
    return [sys.executable, "-c", f"import sys; source, target = sys.argv[1:]; {PEERS[tool]}", str(source), str(target)]


def seconds_and_peak(argv: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-S", "-c", PEAK, *argv], check=True, capture_output=True, text=True)
    return time.perf_counter() - start, int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)


def session(model: Path, as_written: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if as_written:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def results(model: Path, feeds: list[Feed]) -> list[Any]:
    runner = session(model, as_written=True)
    return [array for feed in feeds for array in runner.run(None, feed)]


def node_count(model: Path) -> int:
    """Every node but Constant, in subgraphs and local functions too."""
    count, graphs = 0, [onnx.inliner.inline_local_functions(onnx.load(model, load_external_data=False)).graph]
    while graphs:
        for node in graphs.pop().node:
            count += node.op_type != "Constant"
            graphs += [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]
    return count


def measure(tool: str, source: Path, feeds: list[Feed], expected: list[Any], runs: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "out.onnx")
        seconds, peak = min(seconds_and_peak(command(tool, source, target)) for _ in range(runs))
        onnx.checker.check_model(target)
        tolerance = 0.25 if "int8" in source.stem else 2e-3  # one flipped rounding moves a quantised value a whole step
        for got, want in zip(results(target, feeds), expected, strict=True):
            np.testing.assert_allclose(got, want, tolerance, tolerance * np.abs(want).mean(), strict=True)
        runner = session(target, as_written=False)
        inference = min(timeit.repeat(lambda: runner.run(None, feeds[0]), number=1, repeat=7))
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        return dict(zip(FIGURES, (node_count(target), seconds, peak, size / 2**20, 1000 * inference), strict=True))


def print_table(figure: str, tools: list[str], table: dict[str, dict[str, Figures]]) -> None:
    print(f"\n| {figure} | {' | '.join(tools)} |\n|---|{'--:|' * len(tools)}")
    for name, row in table.items():
        cells = [format(row[tool][figure], FIGURES[figure]) if tool in row else "fails" for tool in tools]
        print(f"| {name} | {' | '.join(cells)} |")
    for label, peers in ("best peer", set(PEERS)), ("best Python peer", set(PEERS) - {"onnxruntime"}):
        rows = [row for row in table.values() if "passlens" in row and peers & row.keys()]
        if ratios := [row["passlens"][figure] / min(row[peer][figure] for peer in peers & row.keys()) for row in rows]:
            print(f"\npasslens over the {label}: geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tools", default=",".join(["passlens", *PEERS]))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    sources = [path for path in sorted(CORPUS.rglob("*.onnx")) if not arguments.names or path.stem in arguments.names]
    if not sources:
        parser.error(f"there is no such model in {CORPUS}; benchmarks/corpus.py makes them")
    tools, table = arguments.tools.split(","), {}
    for source in sources:
        feeds = [dict(np.load(source.with_suffix(f".{k}.npz"))) for k in range(2)]
        expected, row = results(source, feeds), table.setdefault(source.stem, {})
        for tool in tools:
            try:
                row[tool] = measure(tool, source, feeds, expected, arguments.runs)
            except Exception as error:  # whatever goes wrong with a tool is a result too
                print(f"{tool} fails on {source.stem}: {' '.join(str(error).split())[-160:]}", file=sys.stderr)
    for figure in FIGURES:
        print_table(figure, tools, table)


if __name__ == "__main__":
    main()
