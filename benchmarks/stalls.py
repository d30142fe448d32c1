"""Times what a user does to a very large model in the app, and how long the window is deaf meanwhile.

    xvfb-run python benchmarks/stalls.py [MODEL...]

The models are `chain`, which has 100,000 nodes, `transformer`, which has 52,000, or files. Each action is timed until
all of its work is done and painted. A timer asks for the window's thread every 2 ms, and the longest wait between two
of its calls is the stall. For an action that is repeated, both figures are those of the slowest time.
"""

from __future__ import annotations

import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from app import large_model
from PySide6.QtCore import QCoreApplication, QEventLoop, Qt, QTimer
from window import shown

from passlens.engine.view.session import Session
from passlens.sample_models import make

STEPS = 10
TRANSFORMER_LAYERS = 630


def actions(session: Session, model: Path, folder: Path) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """What is done, and the command of each time that it is."""
    steps = [("next_rewrite", "")] * STEPS + [("previous_rewrite", "")] * STEPS
    yield "open and run", [("open", str(model))]
    yield "jump", [("seek", str(session.length * part // 4)) for part in (3, 1, 2)]
    yield "step in Split", steps
    yield "show Graph", [("view_graph", "")]
    yield "step in Graph", steps
    yield "fit", [("fit", "")]
    yield "search", [("search", query) for query in ("add", "op:Relu", "bytes>1M", "Mul>Add")]
    yield "select a hit", [("next_hit", "")] * 3
    yield "why not", [("why", "")]
    yield "go to the peak", [("peak", "")]
    yield "clear", [("search", " "), ("deselect", ""), ("tab", "rewrite")]
    yield "show Groups", [("view_groups", "")]
    yield "show Text", [("view_text", "")]
    yield "show Split", [("view_split", "")]
    yield "go to the result", [("last", "")]
    yield "save the run", [("export_run", str(folder / "run.plrun"))]
    yield "export the result", [("export_result", str(folder / "out.onnx"))]
    yield "reopen the run", [("open", str(folder / "run.plrun"))]
    yield "open a small model", [("open", "example:convnet")]


class Pulse:
    """Notes the longest time for which the window's thread was not free."""

    def __init__(self) -> None:
        self._timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self.beat)
        self._timer.start()
        self.reset()

    def reset(self) -> None:
        self.last, self.longest = time.perf_counter(), 0.0

    def beat(self) -> None:
        now = time.perf_counter()
        self.last, self.longest = now, max(self.longest, now - self.last)


def wait_while(holds: Callable[[], bool]) -> None:
    while holds():
        QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def measure(model: Path, folder: Path) -> None:
    with shown() as (session, timed):
        pulse, idle_threads = Pulse(), threading.active_count()

        def carry_out(command: str, argument: str) -> None:
            session.do(command, argument)
            wait_while(session.jobs.running)

        QCoreApplication.processEvents()
        print(f"{model.stem:24}{'done, ms':>10}{'stall, ms':>11}")
        for name, commands in actions(session, model, folder):
            pulse.reset()
            seconds = 0.0
            for command in commands:
                seconds = max(seconds, timed(carry_out, *command))
                wait_while(lambda: threading.active_count() > idle_threads)  # an old model is freed meanwhile
                pulse.beat()
            if session.notice and session.notice.level == "bad":
                raise RuntimeError(session.notice.text)
            print(f"  {name:22}{seconds * 1000:10.0f}{pulse.longest * 1000:11.0f}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in sys.argv[1:] or ["chain", "transformer"]:
            model = large_model(folder) if name == "chain" else Path(name)
            if name == "transformer":
                make.save(make.transformer(TRANSFORMER_LAYERS), model := folder / "transformer.onnx")
            measure(model, folder)


if __name__ == "__main__":
    main()
