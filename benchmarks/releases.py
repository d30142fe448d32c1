"""Times opening and stepping in the app, beside another release of passlens.

    xvfb-run python benchmarks/releases.py OTHER_PYTHON [NAME...]

OTHER_PYTHON is the interpreter of an environment that holds the other release. The two take turns, each in a fresh
process, and each figure is the best of three. Opening lasts from the launch until `--screenshot` has written its file.
A step lasts until all of it is painted. Its figure is the mean of 50 steps from five places in the run of `default`.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, mean

from app import opened, passlens_launch
from corpus import CORPUS

NAMES = ["resnet50", "minilm", "gpt2", "piper", "smollm2"]
MODES = "split", "graph"
PLACES, STEPS, TURNS = 5, 10, 3


def steps(model: Path) -> list[float]:
    """The mean seconds of a step, in each mode."""
    with opened(model) as (session, timed):
        means = []
        for mode in MODES:
            timed(session.do, f"view_{mode}")
            seconds = []
            for place in range(PLACES):
                timed(session.do, "seek", str(max(session.length - STEPS, 0) * place // (PLACES - 1)))
                seconds += [timed(session.do, "next_rewrite") for _ in range(STEPS)]
            means.append(mean(seconds))
    return means


def figures(python: str, model: Path) -> list[float]:
    printed = subprocess.run([python, __file__, "--steps", model], check=True, capture_output=True).stdout
    return [passlens_launch(model, python), *json.loads(printed.splitlines()[-1])]


def main(other: str, *names: str) -> None:
    print(f"| ms, ours / the other's | Open | {' | '.join(f'Step in {mode.title()}' for mode in MODES)} |")
    ratios = []
    for name in names or NAMES:
        turns = [[figures(python, CORPUS / f"{name}.onnx") for python in (sys.executable, other)] for _ in range(TURNS)]
        ours, theirs = ([*map(min, *runs)] for runs in zip(*turns, strict=True))
        pairs = list(zip(ours, theirs, strict=True))
        print(f"| {name} | {' | '.join(f'{a * 1000:.0f} / {b * 1000:.0f}' for a, b in pairs)} |", flush=True)
        ratios.append([a / b for a, b in pairs])
    print(f"| Ratio | {' | '.join(f'{geometric_mean(column):.2f}' for column in zip(*ratios, strict=True))} |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--steps":
        print(json.dumps(steps(Path(sys.argv[2]))))
    else:
        main(*sys.argv[1:])
