"""Converts each corpus model to TFLite with passlens and onnx2tf, file to file in a fresh process, and compares them.

    python benchmarks/converters.py [NAME...] [--onnx2tf COMMAND] [--keep FOLDER]

Sizes are fixed to those of the model's first feed. Each cell of the table is the builtins in the file, the seconds and
the peak MB of the conversion, and the milliseconds of one inference in LiteRT on two threads (the best of 15, with the
two files taking turns). A file counts only if it gives ONNX Runtime's results.

onnx2tf needs an environment of its own, and takes minutes. Its files stay in `--keep`, and one that is there already
is only run.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from corpus import CORPUS
from optimisers import Feed, seconds_and_peak, session

MODELS = ["resnet50", "vit", "ppocr-det", "ppocr-rec", "minilm", "gpt2", "silero-vad"]
ROUNDS = 15
TOLERANCE = 2e-3


def by_passlens(source: Path, feed: Feed, folder: Path) -> tuple[Path, str]:
    """The written file, and what writing it cost."""
    sizes = [f"--shape={name}={','.join(map(str, array.shape))}" for name, array in feed.items() if array.ndim]
    target = folder / "passlens.tflite"
    argv = [sys.executable, "-m", "passlens.workbench", "run", str(source), *sizes, "-o", str(target)]
    return target, "{:.2f} / {:,.0f}".format(*seconds_and_peak(argv))


def by_onnx2tf(command: str | None, source: Path, feed: Feed, folder: Path) -> tuple[Path, str]:
    target = folder / "copy_float32.tflite"
    if target.exists() or command is None:
        return target, "- / -"
    shutil.copy(source, folder / "copy.onnx")  # onnx2tf overwrites its input
    sizes = [f"{name}:{','.join(map(str, array.shape))}" for name, array in feed.items() if array.ndim]
    argv = ["env", f"PATH={Path(command).parent}:{os.defpath}", command, "-i", "copy.onnx", "-o", ".", "-n"]
    try:
        with chdir(folder):
            return target, "{:.2f} / {:,.0f}".format(*seconds_and_peak([*argv, "-ois", *sizes, "-kat", *feed]))
    except subprocess.CalledProcessError:
        return target, "- / -"


def loaded(path: Path, feed: Feed, expected: list[Any]) -> tuple[Any, int] | None:
    """An interpreter that holds the feed, and the number of builtins. None if there is no right file."""
    if not path.exists():
        return None
    runner = Interpreter(str(path), num_threads=2)
    count = len(runner._get_ops_details())
    runner.allocate_tensors()
    for tensor in runner.get_input_details():
        runner.set_tensor(tensor["index"], feed[tensor["name"]].astype(tensor["dtype"]).reshape(tensor["shape"]))
    runner.invoke()
    for tensor, want in zip(runner.get_output_details(), expected, strict=True):
        got = runner.get_tensor(tensor["index"])
        got = got if got.shape == want.shape else np.moveaxis(got, -1, 1)  # onnx2tf may leave the channels last
        if (np.abs(got - want) > TOLERANCE * (np.abs(want) + np.abs(want).mean() + 1e-3)).any():
            return None
    return runner, count


def row(name: str, peer: str | None, folder: Path) -> str:
    source, feed = CORPUS / f"{name}.onnx", dict(np.load(CORPUS / f"{name}.0.npz"))
    expected = session(source, as_written=True).run(None, feed)
    written = [by_passlens(source, feed, folder), by_onnx2tf(peer, source, feed, folder)]
    runners = [loaded(path, feed, expected) for path, _ in written]
    times = [[timeit.timeit(each[0].invoke, number=1) if each else 0 for each in runners] for _ in range(ROUNDS)]
    cells = [
        f"{runner[1]} / {cost} / {1000 * seconds:.3g}" if runner else "fails"
        for runner, (_, cost), seconds in zip(runners, written, np.min(times, axis=0), strict=True)
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--onnx2tf", default=shutil.which("onnx2tf"))
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    print("| Model | passlens | onnx2tf |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names:
            (folder := Path(arguments.keep or scratch, name).resolve()).mkdir(parents=True, exist_ok=True)
            print(row(name, arguments.onnx2tf, folder), flush=True)


if __name__ == "__main__":
    main()
