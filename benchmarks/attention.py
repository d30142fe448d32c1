"""Fuses the attention of the corpus's transformers, beside ONNX Runtime's own transformers optimiser.

    python benchmarks/attention.py [NAME...]

Prints a Markdown table. Each cell is nodes / attentions left spelled out / ms of one inference in ONNX Runtime at its
defaults. The time is the best of eleven, which the models take in turns. A result counts only if it agrees
with the original on both feeds. `corpus.py` makes the models.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from corpus import CORPUS
from optimisers import Feed, node_count, results, session

from passlens import engine

#: What the transformers optimiser has to be told: the kind of model, its heads and its width.
MODELS = {
    "minilm": ("bert", 12, 384),
    "vit": ("vit", 12, 768),
    "gpt2": ("gpt2", 12, 768),
    "smollm2": ("gpt2", 9, 576),
    "minilm-int8": ("bert", 12, 384),
}
WAYS = ("original", "transformers optimiser", "default", "--opset 23", "--target onnxruntime")


def optimised(name: str, source: Path, folder: Path) -> list[Path]:
    from onnxruntime.transformers.optimizer import optimize_model

    paths = [source, *(folder / f"{number}.onnx" for number in range(1, len(WAYS)))]
    optimize_model(str(source), *MODELS[name], opt_level=0).save_model_to_file(str(paths[1]))
    for path, opset, target in zip(paths[2:], (None, 23, None), ("onnx", "onnx", "onnxruntime"), strict=True):
        engine.save(engine.run(source, opset=opset, target=target).result, path)
    return paths


def milliseconds(paths: list[Path], feed: Feed) -> list[float]:
    runners, best = [session(path, as_written=False) for path in paths], [np.inf] * len(paths)
    for _ in range(11):
        for place, runner in enumerate(runners):
            time.sleep(0.05)  # lets the last runner's threads stop spinning
            start = time.perf_counter()
            runner.run(None, feed)
            best[place] = min(best[place], 1000 * (time.perf_counter() - start))
    return best


def cells(name: str, folder: Path) -> list[str]:
    source = next(CORPUS.rglob(f"{name}.onnx"))
    feeds = [dict(np.load(source.with_suffix(f".{k}.npz"))) for k in range(2)]
    paths, expected, row = optimised(name, source, folder), results(source, feeds), []
    tolerance = 0.25 if "int8" in name else 2e-3
    for path, ms in zip(paths, milliseconds(paths, feeds[0]), strict=True):
        pairs = zip(results(path, feeds), expected, strict=True)
        agrees = all(np.allclose(got, want, tolerance, tolerance * np.abs(want).mean()) for got, want in pairs)
        left = sum(node.op_type == "Softmax" for node in onnx.load(path, load_external_data=False).graph.node)
        row.append(f"{node_count(path):,} / {left} / {ms:.1f}" if agrees else "differs")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    print(f"| Model | {' | '.join(WAYS)} |\n|---|{'--:|' * len(WAYS)}")
    for name in parser.parse_args().names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {' | '.join(cells(name, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
