"""Runs `default` and a random pipeline on many random models, and judges them by ONNX Runtime.

    python benchmarks/fuzz.py --count 20000 --out faults/

With `--target tflite` each model is converted to TFLite instead, and LiteRT runs the file.

Each fault is shrunk and written to the folder as ONNX text, with its feed. The last lines name the rules that never
fired. Two models in five descend from the passes' examples and text tests; while those stay the same,
`--first SEED --count 1` repeats a fault.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # first, or this file would shadow its package `fuzz`

import numpy as np
import onnx
from fuzz.converting import WAYS, ConversionJudge
from fuzz.judge import Fault, Judge, faithful_passes, random_pipeline
from fuzz.shrinking import fault_of, shrunk
from fuzz.specimens import Specimen, all_ancestors, specimen

from passlens.engine.passes.conversion.pipeline import ConvertToBuiltins

PATIENCE_SECONDS = 60
Ancestors = list[tuple[str, str]]
#: The rules that fired on a model, and the checks that failed.
Outcome = tuple[set[str], list[str]]


def examine(seed: int, found: Specimen, folder: Path, converts: bool) -> Outcome:
    fired, pipeline, kind = set[str](), "", ConversionJudge if converts else Judge
    try:
        judge = kind(found)
        if not converts:
            judge.check_executor()
        for pipeline in (WAYS[0], WAYS[1 + seed % 3]) if converts else ("default", random_pipeline(found, seed)):
            fired |= judge.check_pipeline(pipeline)
    except Fault as fault:
        report(seed, *shrunk(found, pipeline, kind), folder, kind)
        return fired, [fault.check]
    return fired, []


def report(seed: int, small: Specimen, pipeline: str, folder: Path, kind: type[Judge]) -> None:
    fault = " ".join(str(fault_of(small, pipeline, kind)).split())[:400]
    text = f"# {fault}\n# passes: {pipeline or 'none'}\n{small.text or onnx.printer.to_text(small.model)}"
    (folder / f"{seed}.onnxtxt").write_text(text, "utf-8")
    np.savez(folder / f"{seed}.npz", **small.feeds[0])
    print(f"{seed} [{pipeline}] {fault}", flush=True)


def work(seeds: range, ancestors: Ancestors, folder: Path, converts: bool, pipe: Connection) -> None:
    for seed in seeds:
        found = specimen(seed, ancestors if seed % 5 < 2 else ())
        pipe.send(None)
        pipe.send(examine(seed, found, folder, converts))


def outcomes(seeds: range, ancestors: Ancestors, folder: Path, converts: bool) -> Iterator[Outcome]:
    """The work is done in another process, since some invalid models crash onnx or ONNX Runtime.

    A seed at which that happens before there is a specimen is left out.
    """
    while seeds:
        ours, theirs = multiprocessing.Pipe()
        worker = multiprocessing.Process(target=work, args=(seeds, ancestors, folder, converts, theirs), daemon=True)
        worker.start()
        theirs.close()
        is_made = False
        try:
            while seeds and ours.poll(PATIENCE_SECONDS):
                outcome = ours.recv()
                if not (is_made := outcome is None):
                    yield outcome
                    seeds = seeds[1:]
        except EOFError:
            pass
        worker.kill()
        if seeds and is_made:
            print(f"{seeds[0]} crashed or hung", flush=True)
            yield set(), ["a crash"]
        seeds = seeds[1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("build/faults"))
    parser.add_argument("--no-examples", action="store_true", help="grow every model from nothing")
    parser.add_argument("--target", choices=("onnx", "tflite"), default="onnx")
    arguments = parser.parse_args()
    converts = arguments.target == "tflite"
    arguments.out.mkdir(parents=True, exist_ok=True)
    rules = {rule.name for each in ([ConvertToBuiltins()] if converts else faithful_passes()) for rule in each.select()}
    fired, failed, count = Counter[str](), Counter[str](), 0
    seeds = range(arguments.first, arguments.first + arguments.count)
    for names, checks in outcomes(seeds, [] if arguments.no_examples else all_ancestors(), arguments.out, converts):
        fired.update(names)
        failed.update(checks)
        count += 1
    print(f"{count:,} models, {failed.total()} faults", *(f"{n} in {check}" for check, n in failed.items()), sep="; ")
    if refused := {name: n for name, n in fired.most_common() if name.startswith("refused")}:
        print(", ".join(f"{n} {name}" for name, n in refused.items()))
    print(f"Of {len(rules)} rules, these never fired:", ", ".join(sorted(rules - fired.keys())) or "none")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
