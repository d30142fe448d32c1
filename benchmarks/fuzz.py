"""Runs `default` and a random pipeline on many random models, and judges them by ONNX Runtime.

    python benchmarks/fuzz.py --count 20000 --out faults/

With `--target tflite` each model is converted to TFLite instead, and LiteRT runs the file. With `tflite_micro` or
`onert`, that runtime does. With `any` each gets a random script of passes, edits, skips, forks and saved runs, for a
random target.

Each fault is shrunk and written to the folder as ONNX text, with its feed. The last lines name the rules that never
fired. Two models in five descend from the passes' examples and text tests; while those stay the same,
`--first SEED --count 1` repeats a fault. The folder's `seeds.jsonl` gets a line for each seed that is done.
"""

from __future__ import annotations

import argparse
import gc
import json
import multiprocessing
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # first, or this file would shadow its package `fuzz`

import numpy as np
import onnx
from fuzz.converting import CONVERSION_JUDGES, WAYS
from fuzz.crossing import ScriptJudge
from fuzz.judge import Fault, Judge, faithful_passes, random_pipeline
from fuzz.scripts import random_script
from fuzz.shrinking import fault_of, shrunk
from fuzz.specimens import Specimen, all_ancestors, network, specimen

from passlens.engine.passes.conversion.pipeline import ConvertToBuiltins

#: A model has hung after this much CPU time, or after ten times as long a wait.
PATIENCE_SECONDS = 30
SHRUNK_PER_SIGNATURE = 2
JUDGES = {"onnx": Judge, **CONVERSION_JUDGES, "any": ScriptJudge}
#: The rules that fired on a model with what else became of it, and the signatures of its faults.
Outcome = tuple[set[str], list[str]]


class Job(NamedTuple):
    target: str
    ancestors: list[tuple[str, str]]
    folder: Path

    def specimen(self, seed: int) -> Specimen:
        ancestors = self.ancestors if seed % 5 < 2 else ()
        if self.target != "any":
            return specimen(seed, ancestors)
        return network(seed) if seed % 10 > 6 else specimen(seed, ancestors, feed_count=2)._replace(text="")

    def pipelines(self, found: Specimen, seed: int) -> Sequence[str]:
        """The empty one stands for the executor alone."""
        if self.target == "any":
            return [random_script(found, seed)]
        if self.target in CONVERSION_JUDGES:
            return WAYS[0], WAYS[1 + seed % 3]
        return "", "default", random_pipeline(found, seed)


def signature(message: object) -> str:
    """A message without what varies from model to model."""
    plain = re.sub(r"\[[^\]]*\]|\([^)]*\)|'[^']*'|\S*\d\S*", "_", str(message))
    return " ".join(re.sub(r"_[_\s,]*", "_ ", plain).split())[:130]


def examine(seed: int, found: Specimen, job: Job, seen: Counter[str]) -> Outcome:
    fired, pipeline = set[str](), ""
    try:
        judge = JUDGES[job.target](found)
        for pipeline in job.pipelines(found, seed):
            fired |= judge.check_pipeline(pipeline) if pipeline else judge.check_executor() or set()
    except Fault as fault:
        seen[kind := signature(fault)] += 1
        signal.setitimer(signal.ITIMER_PROF, 10 * PATIENCE_SECONDS)  # for shrinking
        # Wrong values have few signatures and many causes.
        is_new = seen[kind] <= SHRUNK_PER_SIGNATURE or "values" in fault.check
        report(seed, *(shrunk(found, pipeline, JUDGES[job.target]) if is_new else (found, pipeline)), job)
        return fired, [kind]
    return {signature(name) if name.startswith("refused") else name for name in fired}, []


def report(seed: int, small: Specimen, pipeline: str, job: Job) -> None:
    fault = " ".join(str(fault_of(small, pipeline, JUDGES[job.target])).split())[:400]
    text = f"# {fault}\n# passes: {pipeline or 'none'}\n{small.text or onnx.printer.to_text(small.model)}"
    (job.folder / f"{seed}.onnxtxt").write_text(text, "utf-8")
    onnx.save(small.model, job.folder / f"{seed}.onnx")
    for number, feed in enumerate(small.feeds):
        np.savez(job.folder / f"{seed}{f'.{number}' if number else ''}.npz", **feed)
    print(f"{seed} [{pipeline}] {fault}", flush=True)


def work(seeds: range, job: Job, seen: Counter[str], pipe: Connection) -> None:
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, PATIENCE_SECONDS)
        found = job.specimen(seed)
        pipe.send(None)
        pipe.send(examine(seed, found, job, seen))


def outcomes(seeds: range, job: Job, seen: Counter[str]) -> Iterator[tuple[int, Outcome]]:
    """The work is done in another process, since some invalid models crash onnx or ONNX Runtime.

    A seed at which that happens before there is a specimen is left out.
    """
    while seeds:
        ours, theirs = multiprocessing.Pipe()
        worker = multiprocessing.Process(target=work, args=(seeds, job, seen, theirs), daemon=True)
        worker.start()
        theirs.close()
        is_made = False
        try:
            while seeds and ours.poll(10 * PATIENCE_SECONDS):
                outcome = ours.recv()
                if not (is_made := outcome is None):
                    yield seeds[0], outcome
                    seeds = seeds[1:]
        except EOFError:
            pass
        finally:
            worker.kill()
        if seeds and is_made:
            print(f"{seeds[0]} crashed or hung", flush=True)
            yield seeds[0], (set(), ["a crash"])
        seeds = seeds[1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("build/faults"))
    parser.add_argument("--no-examples", action="store_true", help="grow every model from nothing")
    parser.add_argument("--target", choices=JUDGES, default="onnx")
    arguments = parser.parse_args()
    job = Job(arguments.target, [] if arguments.no_examples else all_ancestors(), arguments.out)
    job.folder.mkdir(parents=True, exist_ok=True)
    passes = [ConvertToBuiltins()] if job.target in CONVERSION_JUDGES else faithful_passes()
    rules = {rule.name for each in passes for rule in each.select()}
    fired, failed, count = Counter[str](), Counter[str](), 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seeds = range(arguments.first, arguments.first + arguments.count)
    with suppress(KeyboardInterrupt), (job.folder / "seeds.jsonl").open("a", 1, "utf-8") as log:
        for seed, (names, faults) in outcomes(seeds, job, failed):
            fired.update(names)
            failed.update(faults)
            count += 1
            notes = sorted(name for name in names if " " in name)
            print(json.dumps({"seed": seed, "faults": faults, "notes": notes}), file=log)
    print(f"{count:,} models, {failed.total()} faults")
    for name, number in [*failed.most_common(), *(each for each in fired.most_common() if " " in each[0])][:60]:
        print(f"{number:7,} {name}")
    print(f"Of {len(rules)} rules, these never fired:", ", ".join(sorted(rules - fired.keys())) or "none")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
