"""Times each feature through each interface that has it, on a tiny model, a real one and one of 50,000 nodes.

    pip install psutil
    xvfb-run python benchmarks/features.py [--models tiny real large] [--interfaces Python command app widget]

Each model and interface gets a fresh process, and each feature runs once, so its time includes the imports that it
causes. A command also starts Python, reads the model, and runs `default` if it needs a run. The app is timed until its
window is painted, and the widget until it has sent its view all that there is to draw. In both, culprit reuses the work
of verify. The widget's report is Python's. Last, memory is watched on the real model, which `corpus.py` makes.
"""

from __future__ import annotations

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from corpus import CORPUS

from passlens import engine
from passlens.sample_models import make

FEATURES = (
    "open", "default", "step and diff", "search", "why not", "memory", "execute", "verify", "culprit", "export",
    "picture", "save a run", "report", "compare two files", "reopen a run",
)  # fmt: skip
MODELS = ("tiny", "real", "large")
#: The layers of the generated transformers.
LAYERS = {"tiny": 1, "large": 630}
REAL = CORPUS / "more/distilbert.onnx"
STEPS = 10
#: A command and its argument.
Gesture = tuple[str, str]


class Controls(NamedTuple):
    """A session, and a function that gives it commands and waits until their work is on show."""

    session: Any
    perform: Callable[[list[Gesture]], object]

    def do(self, command: str, argument: object = "") -> None:
        self.perform([(command, str(argument))])
        if self.session.notice and self.session.notice.level == "bad":
            raise RuntimeError(self.session.notice.text)


FrontEnd = Callable[["Bench"], AbstractContextManager[Controls]]


class Bench:
    """One model's files, and the figures so far."""

    def __init__(self, model: Path, folder: Path) -> None:
        self.model = str(model)
        names = ("out.onnx", "run.plrun", "picture.svg", "report.html")
        self.output, self.saved, self.picture, self.report = (str(folder / name) for name in names)
        self.figures: dict[str, str] = {}

    def time(self, feature: str, action: Callable[..., Any], *arguments: object, times: int = 1) -> Any:
        began = time.perf_counter()
        for _ in range(times):
            result = action(*arguments)
        seconds = (time.perf_counter() - began) / times
        self.figures[feature] = f"{seconds:.{3 if seconds < 0.1 else 2 if seconds < 10 else 1}f}"
        return result


def python(bench: Bench) -> None:
    from passlens.engine.analysis.memory import Memory
    from passlens.engine.view.writers.svg import to_svg
    from passlens.widgets.report import write_report

    module = bench.time("open", engine.load, bench.model)
    run = bench.time("default", engine.run, module)
    numbers = iter(range(len(run) // 4, len(run)))
    bench.time("step and diff", lambda: str(run[next(numbers)].diff), times=STEPS)
    bench.time("why not", run.why, run.result.result)
    bench.time("memory", lambda: str(Memory(module)))
    bench.time("execute", engine.compute, module)
    bench.time("verify", run.verify)
    bench.time("culprit", run.culprit)
    bench.time("export", engine.save, run.result, bench.output)
    bench.time("picture", to_svg, module)
    bench.time("save a run", run.save, bench.saved)
    bench.time("report", write_report, run, bench.report)
    bench.time("compare two files", lambda: engine.compare(bench.model, bench.output).diff().entries())
    bench.time("reopen a run", engine.run, bench.saved)


def passlens(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "passlens.workbench", *words], check=True, stdout=subprocess.DEVNULL)


def command(bench: Bench) -> None:
    model = bench.model
    bench.time("open", passlens, "run", model, "-p", "none")
    bench.time("export", passlens, "run", model, "-p", "none", "-o", bench.output)
    bench.time("default", passlens, "run", model, "-o", bench.output)
    bench.time("why not", passlens, "why", model, engine.load(model).info.outputs[0].name)
    bench.time("memory", passlens, "memory", model)
    bench.time("execute", passlens, "exec", model)
    bench.time("verify", passlens, "run", model, "--verify")
    bench.time("culprit", passlens, "culprit", model)
    bench.time("picture", passlens, "show", model, "-o", bench.picture)
    bench.time("save a run", passlens, "run", model, "--save", bench.saved)
    bench.time("report", passlens, "show", model, "-p", "default", "-o", bench.report)
    bench.time("compare two files", passlens, "diff", model, bench.output)
    bench.time("reopen a run", passlens, "run", bench.saved)


def gestures(front_end: FrontEnd, bench: Bench) -> None:
    """The app and the widget take the same commands."""

    with front_end(bench) as controls:
        session, do = controls.session, controls.do
        do("seek", session.length // 4)
        bench.time("step and diff", do, "next_rewrite", times=STEPS)
        bench.time("search", do, "search", "op:MatMul")
        do("next_hit")
        bench.time("why not", do, "why")
        bench.time("memory", do, "peak")
        bench.time("execute", do, "heat_time")
        do("heat_none")
        bench.time("verify", do, "verify")
        bench.time("culprit", do, "find_culprit")
        bench.time("export", do, "export_result", bench.output)
        do("view_graph")
        bench.time("picture", do, "export_picture", bench.picture)
        bench.time("save a run", do, "export_run", bench.saved)
        bench.time("compare two files", do, "compare", bench.output)
        bench.time("reopen a run", do, "open", bench.saved)


@contextmanager
def app(bench: Bench) -> Iterator[Controls]:
    from window import shown

    with shown() as (session, until_drawn):

        def perform(commands: list[Gesture]) -> None:
            until_drawn(lambda: [session.do(*each) for each in commands])
            until_drawn(session.wait)

        bench.time("open", until_drawn, session.do, "open", bench.model)
        bench.time("default", perform, [])
        yield Controls(session, perform)


@contextmanager
def widget(bench: Bench) -> Iterator[Controls]:
    from passlens.widgets import Debugger
    from passlens.widgets.parts import PARTS

    view = {
        "view": "only",
        "wanted": [*PARTS],
        "sizes": {"canvas": [860, 340], "minimap": [40, 340], "charts": [1000, 116]},
    }

    def displayed() -> Debugger:
        debugger = Debugger(bench.model)
        debugger.send = json.dumps
        debugger._handle_custom_msg({**view, "events": []}, [])
        return debugger

    def perform(commands: list[Gesture]) -> None:
        debugger._handle_custom_msg({**view, "events": [["do", *each] for each in commands]}, [])
        debugger.wait()

    debugger = bench.time("open", displayed)
    bench.time("default", debugger.wait)
    yield Controls(debugger._link.session, perform)
    debugger.close()


FRONT_ENDS = {"app": app, "widget": widget}
INTERFACES = {"Python": python, "command": command} | {
    name: partial(gestures, each) for name, each in FRONT_ENDS.items()
}


def timings(interface: Callable[[Bench], None], model: Path) -> dict[str, str]:
    model.read_bytes()  # so that the disk is not timed
    with tempfile.TemporaryDirectory() as folder:
        interface(bench := Bench(model, Path(folder)))
    return bench.figures


def megabytes_gained(interface: str) -> str:
    """Over 10,000 steps and then over 5,000 more, 50 forwards and 50 back, after 200 that fill the caches."""

    def gain(visit: Callable[[list[int]], object]) -> str:
        sizes = []
        for rounds in (2, 100, 50):
            for turn in range(rounds):
                visit(steps := [1 + turn % 2 * 50 + step for step in range(50)])
                visit(steps[::-1])
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss / 2**20)
        return f"{sizes[1] - sizes[0]:.1f}, then {sizes[2] - sizes[1]:.1f}"

    if interface == "Python":
        run = engine.run(REAL)
        return gain(lambda steps: [str(run[step].diff) for step in steps])
    if interface not in FRONT_ENDS:
        return ""
    with FRONT_ENDS[interface](Bench(REAL, Path())) as (_, perform):
        return gain(lambda steps: perform([("seek", str(step)) for step in steps]))


def compare(
    description: str,
    interfaces: Mapping[str, Callable[[Bench], None]],
    features: Sequence[str],
    growth: Callable[[str], str] | None = None,
) -> None:
    """Print the table, with each model and interface in a fresh process."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=list(interfaces))
    arguments = parser.parse_args()
    if "real" in arguments.models and not REAL.exists():
        parser.error(f"{REAL} is missing; `corpus.py {REAL.stem}` makes it")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2, max_tasks_per_child=1) as processes:
        models = {name: Path(folder, f"{name}.onnx") if name in LAYERS else REAL for name in arguments.models}
        for name in models.keys() & LAYERS.keys():
            make.save(make.transformer(LAYERS[name]), models[name])
        columns = [
            [processes.submit(timings, interfaces[interface], model).result() for model in models.values()]
            for interface in arguments.interfaces
        ]
        print(f"| Seconds: {' / '.join(models)} | {' | '.join(arguments.interfaces)} |\n|---|{'--:|' * len(columns)}")
        for feature in features:
            cells = (" / ".join(figures[feature] for figures in column if feature in figures) for column in columns)
            print(f"| {feature} | {' | '.join(cells)} |")
        if growth and "real" in models:
            gains = processes.map(growth, arguments.interfaces)
            print(f"| MB gained over 10,000 steps, then 5,000 | {' | '.join(gains)} |")


if __name__ == "__main__":
    compare(__doc__, INTERFACES, FEATURES, megabytes_gained)
