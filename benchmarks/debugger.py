"""What checking every rewrite costs, in plain inferences, and how long seeking to a step takes.

    python benchmarks/debugger.py [NAME...]

`corpus.py` makes the models and their inputs. The goals are at most 10 inferences, and under 50 ms.
"""

from __future__ import annotations

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from corpus import CORPUS

from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.debug.verifying.feeds.archives import read_tensors
from passlens.engine.execute import execute


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def slowest_seek(run: Run) -> float:
    """From end to end in both directions, which is the farthest, and between seeded steps."""
    cursor, draw = run.cursor(), random.Random(0)
    steps = [len(run), 0, *(draw.randint(0, len(run)) for _ in range(50))]
    return max(seconds(partial(cursor.seek, step)) for step in steps)


def measure(model: Path) -> str:
    run, feed = open_run(model).execute(), read_tensors(model.with_suffix(".0.npz"))
    inference = min(seconds(lambda: execute(run.start, feed)) for _ in range(3))
    counts = Counter[str]()
    checking = seconds(lambda: counts.update(verdict.status.value for verdict in run.verdicts(feed).values()))
    verdicts = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    figures = f"{inference:.2f} s | {checking:.2f} s | {checking / inference:.1f} | {1000 * slowest_seek(run):.1f} ms"
    return f"| {model.stem} | {verdicts} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["resnet50", "smollm2"])
    arguments = parser.parse_args()
    print("| Model | Rewrites | One inference | Checking all | Inferences | Slowest seek |\n" + "|---" * 6 + "|")
    for name in arguments.names:
        print(measure(CORPUS / f"{name}.onnx"), flush=True)


if __name__ == "__main__":
    main()
