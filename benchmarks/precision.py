"""Quantises corpus models with passlens and its peers, and compares the results in ONNX Runtime.

    python benchmarks/precision.py [NAME...] [--tools passlens,ort-dynamic] [--keep FOLDER]

Each tool gets the model and the 32 feeds of NAME.calibration, in a fresh process. Accuracy is signal over error at the
first output, on the 32 other feeds of NAME.test. An inference is the best time of nine.
`corpus.py` makes the models and `samples.py` the feeds. The peers need onnxslim, onnxruntime and nncf.
With `--keep`, results stay in that folder, and those that are there already are only measured.
The tool `passlens-16` is ToFloat16. ONNX Runtime widens float16, so onnx's reference evaluator measures its accuracy.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from corpus import CORPUS, Feed
from onnx.reference import ReferenceEvaluator
from optimisers import seconds_and_peak

os.environ["NNCF_CI"] = "1"  # switches its telemetry off

MODELS = ["resnet50", "vit", "ppocr-det", "ppocr-rec", "minilm", "gpt2"]
PIPELINES = {
    "passlens": "default,QuantizeInt8",
    "passlens-8": "default,QuantizeWeights",
    "passlens-4": "default,QuantizeWeights(bits=4)",
    "passlens-16": "default,ToFloat16",
}
PREPARE = """
import sys, pathlib, numpy, onnx, onnxslim
source, target, folder = sys.argv[1:]
feeds = [dict(numpy.load(file)) for file in sorted(pathlib.Path(folder).iterdir())]
model = onnxslim.slim(source)
if model.opset_import[0].version < 13:
    model = onnx.version_converter.convert_version(model, 13)
is_transformer = any(node.op_type in ("Erf", "Gelu", "Tanh") for node in model.graph.node)
"""
PEERS = {
    "ort-static": """
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
class Reader(CalibrationDataReader):
    get_next = lambda self, left=iter(feeds): next(left, None)
kinds = ["MatMul", "Gemm", "Gather", "Conv"] if is_transformer else None
quantize_static(model, target, Reader(), per_channel=True, activation_type=QuantType.QUInt8, op_types_to_quantize=kinds)
""",
    "ort-dynamic": """
from onnxruntime.quantization import quantize_dynamic
quantize_dynamic(model, target, per_channel=True)
""",
    "nncf": """
import nncf
kind = nncf.ModelType.TRANSFORMER if is_transformer else None
onnx.save(nncf.quantize(model, nncf.Dataset(feeds), model_type=kind, subset_size=len(feeds)), target)
""",
}


def command(tool: str, source: Path, target: Path) -> list[str]:
    folder = str(source.with_suffix(".calibration"))
    if tool in PEERS:
        return [sys.executable, "-c", PREPARE + PEERS[tool], str(source), str(target), folder]
    run = [sys.executable, "-m", "passlens.workbench", "run", str(source)]
    return [*run, "-p", PIPELINES[tool], "--inputs", folder, "-o", str(target)]


def answers_and_ms(model: Path, feeds: list[Feed]) -> tuple[Any, float]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    answers = np.concatenate([session.run(None, feed)[0].ravel() for feed in feeds]).astype(np.float64)
    seconds = timeit.repeat(lambda: session.run(None, feeds[0]), number=1, repeat=9)
    return answers, 1000 * min(seconds)


def compare(name: str, tools: list[str], folder: Path) -> None:
    source = CORPUS / f"{name}.onnx"
    feeds = [dict(np.load(file)) for file in sorted(source.with_suffix(".test").iterdir())]
    expected, ms = answers_and_ms(source, feeds)
    print(f"| {name} | float | | {source.stat().st_size / 2**20:.1f} | {ms:.1f} | |")
    for tool in tools:
        target = folder / f"{name}.{tool}.onnx"
        seconds = "" if target.exists() else f"{seconds_and_peak(command(tool, source, target))[0]:.0f}"
        found, ms = answers_and_ms(target, feeds)
        if tool == "passlens-16":
            evaluator = ReferenceEvaluator(str(target))
            found = np.concatenate([evaluator.run(None, feed)[0].ravel() for feed in feeds]).astype(np.float64)
        db = 10 * np.log10(np.square(expected).sum() / np.square(found - expected).sum())
        print(f"| | {tool} | {db:.1f} | {target.stat().st_size / 2**20:.1f} | {ms:.1f} | {seconds} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--tools", default=",".join(["passlens", *PEERS]), help=f"of {', '.join([*PIPELINES, *PEERS])}")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    print("| Model | Tool | dB | File MB | Inference ms | Seconds to quantise |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in arguments.names:
            compare(name, arguments.tools.split(","), folder)


if __name__ == "__main__":
    main()
