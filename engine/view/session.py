"""The state of one window or widget. Front ends show it, and change it only through `do` and the gestures."""

from __future__ import annotations

import os
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from psygnal import Signal

from passlens.engine.analysis.amounts import input_symbols
from passlens.engine.debug.run import Run
from passlens.engine.errors import Cancelled, ModelError, PasslensError
from passlens.engine.view import commands, wording
from passlens.engine.view.control import broken, signatures
from passlens.engine.view.control.breakpoints import Breakpoints
from passlens.engine.view.control.editing import Editing
from passlens.engine.view.control.inquiry import Inquiry
from passlens.engine.view.control.jobs import Job, Jobs
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.control.own_rules import OwnRules
from passlens.engine.view.control.running import Running
from passlens.engine.view.events import Action, Change, Notice
from passlens.engine.view.panels.canvas import Canvas
from passlens.engine.view.panels.charts import Charts
from passlens.engine.view.panels.inspector import Inspector
from passlens.engine.view.panels.minimap import Minimap
from passlens.engine.view.panels.pass_list import PassList
from passlens.engine.view.panels.search import Search
from passlens.engine.view.panels.text_view import TextView
from passlens.engine.view.steps.findings import Findings
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Pick, Spot
from passlens.engine.view.steps.timeline import Moment, Timeline
from passlens.engine.view.tabs import Focus
from passlens.engine.view.theme import LIGHT, Theme

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Inputs

_HINT = Notice("Press s to step to the next rewrite, and n to skip to the next pass.")
_PATIENCE = 0.1  # seconds
#: The pipeline waits this long at most for the first picture to be drawn.
_FIRST_PICTURE = 2  # seconds
_LONGEST_NOTICE, _LONGEST_PIPELINE = 600, 24  # letters
_LOG_ENTRIES = 200


class Session:
    """Use it from one thread. Give `jobs.wake` a way to have `poll` called there, or call `wait`."""

    changed = Signal(Change)
    #: A command that only a front end can carry out, such as `palette`, with its argument.
    requested = Signal(str, str)

    def __init__(self) -> None:
        self.jobs: Jobs = Jobs(self.fail)
        self.theme: Theme = LIGHT
        #: How the open model was opened, and the last attempt, which may have failed.
        self.opening: Opening | None = None
        self.attempt: Opening | None = None
        self.inputs: Inputs = None
        self.timeline: Timeline | None = None
        #: The step that was asked for, and the one that it is compared with. `moment` follows them.
        self.step: int = 0
        self.base: int = 0
        self.moment: Moment | None = None
        #: The selected nodes, the last chosen first. They follow their lineage from the `spots` where they were chosen.
        self.selection: list[Pick] = []
        self.spots: list[Spot] = []
        self.hovered: Pick | None = None
        self.notice: Notice | None = None
        self.log: deque[str] = deque(maxlen=_LOG_ENTRIES)
        self._wanted: int | None = None
        self._reveal = False
        self.running: Running = Running(self)
        self.inquiry: Inquiry = Inquiry(self)
        self.breakpoints: Breakpoints = Breakpoints(self)
        self.editing: Editing = Editing(self)
        self.rules: OwnRules = OwnRules(self)
        self.canvas: Canvas = Canvas(self)
        self.minimap: Minimap = Minimap(self)
        self.text: TextView = TextView(self)
        self.passes: PassList = PassList(self)
        self.charts: Charts = Charts(self)
        self.search: Search = Search(self)
        self.inspector: Inspector = Inspector(self)

    @property
    def dims(self) -> Mapping[str, int] | None:
        """The values at which open sizes are counted, where the user chose them."""
        return self.timeline.dims if self.timeline else None

    @property
    def run(self) -> Run:
        if self.timeline is None:
            raise PasslensError("open a model first")
        return self.timeline.run

    @property
    def length(self) -> int:
        return len(self.run) if self.timeline else 0

    @property
    def focus(self) -> Focus | None:
        """What the tabs speak of."""
        if self.moment is None:
            return None
        findings = self.inquiry.findings if self.moment.run is self.run else Findings()
        return Focus(self.moment, next(iter(self.selection), None), findings, self.rules.loaded, self.search.hits)

    @property
    def summary(self) -> str:
        """The left end of the status bar."""
        if not self.moment or not self.timeline:
            return ""
        first, now, memory = self.timeline.first_count, self.moment.after.node_count, self.moment.after.memory
        nodes = f"{first:,} → " * (first != now) + wording.count(now, "node")
        peak = [f"peak {wording.brief_bytes(self.moment.after.peak_amount)}"] if memory else []
        return "   ·   ".join(
            [f"rewrite {self.step:,} of {self.length:,}{'' if self.run.ended else '…'}", nodes, *peak]
        )

    @property
    def headings(self) -> dict[str, str]:
        """What the toolbar's first buttons say, by their commands."""
        if not self.moment or not self.opening:
            return {"open": "Open…", "pipeline": "", "bind_sizes": ""}
        bound = {**(self.opening.dims or {}), **(self.opening.shapes or {})}
        sizes = " ".join(f"{name}={wording.value_text(size)}" for name, size in bound.items())
        pipeline = self.run.pipeline
        is_long = len(pipeline.passes) > 1 and len(str(pipeline)) > _LONGEST_PIPELINE
        return {
            "open": self.run.title,
            "pipeline": f"Pipeline: {wording.count(len(pipeline.passes), 'pass', 'passes') if is_long else pipeline}",
            "bind_sizes": sizes or "Bind sizes…" * bool(input_symbols(self.run.start)),
        }

    def do(self, command: str, argument: str = "") -> None:
        """Carry out a command of `commands.COMMANDS`. What goes wrong becomes a notice."""
        self.jobs.give_way()
        if self.notice == _HINT:
            self.say(None)
        with self.reporting():
            commands.COMMANDS[command].act(self, argument)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (PasslensError, OSError) as error:
            self.fail(error)

    def emit(self, change: Change) -> None:
        """Bring the parts up to date, then tell the front ends."""
        for part in (self.breakpoints, self.passes, self.search, self.canvas, self.text, self.charts, self.inspector):
            part.on_change(change)
        self.changed.emit(change)

    def open(self, opening: Opening, step: int | None = None, stay: bool = False) -> None:
        """Load a model in the background, and run its pipeline. The open run is kept if that fails.

        It lands on `step`, or where the run was saved, or on the first rewrite unless it is to `stay` at the start.
        """
        self.attempt = opening = opening.stamped()

        def load(job: Job) -> Timeline:
            run = opening.run()
            job.check()
            return Timeline(run)

        def loaded(timeline: Timeline) -> None:
            if self.opening is None or self.opening.model is not opening.model:
                self.canvas.reset()
                self.inspector.tab = "rewrite"
                self.search.clear()
                self.inputs = None if self.opening else self.inputs
            self.opening, self.spots, self.step = opening, [], 0
            self.editing.forget()
            self.inquiry.accusation = None
            self.rules.adopt(timeline.run)
            wanted = timeline.run.saved_step if step is None else step
            wanted = 0 if stay and wanted is None else wanted
            self.show_run(timeline.run, 1 if wanted is None else wanted, timeline=timeline)
            if wanted is None and timeline.run.pipeline.passes and self.notice is None:
                self.say(_HINT)
            self.rules.verify_if_used()
            signatures.point_out(self)
            broken.point_out(self)

        self.jobs.start("open", f"Reading {os.path.basename(opening.path or 'the model')}", load, loaded)
        self.emit(Change.PROGRESS)

    def show_run(self, run: Run, step: int, shared: int = 0, timeline: Timeline | None = None) -> None:
        """Put `run` on show, execute it, and go to `step`. Its first `shared` steps are those of the open run."""
        self.jobs.drop("moment", "figures")
        self.spots = self._spots_at(shared)
        self.timeline = timeline or Timeline(run, self.dims)
        self.notice = self.hovered = None
        self.inquiry.forget()
        self.breakpoints.forget_nodes()
        self.changed.emit(Change.RUN | Change.NOTICE)
        self.seek_when_made(step)
        if self.canvas.picture is None and self.canvas.mode != "text":
            self.jobs.give_way(_FIRST_PICTURE)
        self.running.start(run)
        self.emit(Change.RUN)

    def run_has_ended(self) -> None:
        if self._wanted is not None:
            self.seek(self._wanted)
        self.inspector.refresh()  # pages speak of the passes and the steps to come
        self.inquiry.measure_peaks(asked=False)

    def seek(self, step: int, base: int | None = None) -> None:
        """Show `step` against `base`, by default the step before. Both are kept within the run."""
        timeline, self._wanted = self.timeline, None
        if timeline is None:
            return
        step = min(max(step, 0), self.length)
        base = max(step - 1, 0) if base is None else min(max(base, 0), self.length)
        self.base, self.step = base, step = sorted((base, step))
        self.emit(Change.STEP)
        self.jobs.start("moment", "", lambda _: timeline.moment(step, base), self._arrived, patience=_PATIENCE)

    def seek_when_made(self, step: int) -> None:
        """Show `step`; or, if the run has yet to get there, its latest step until it does or ends."""
        self.seek(step)
        is_to_come = step > self.step and (not self.run.ended or self.length > self.step)
        self._wanted = step if is_to_come else None

    def count_at(self, dims: Mapping[str, int]) -> None:
        """Count memory with these values for the named sizes. The model itself stays as it is."""
        self.timeline = Timeline(self.run, dims)
        self.seek(self.step, self.base)
        self.inquiry.measure_peaks(again=True)

    def select(self, picks: Iterable[Pick], reveal: bool = False) -> None:
        """A pick from a picture or a page that is a step behind may name no node, and is then passed over."""
        moment = self.moment
        if moment is None:
            return
        self.selection = [pick for pick in dict.fromkeys(picks) if pick.id in moment.side(pick.side).module.nodes]
        self.spots = list(map(moment.spot, self.selection))
        self.emit(Change.SELECTION)
        if reveal and self.selection:
            self.canvas.reveal(self.selection[0])

    def visit(self, spot: Spot, step: int) -> None:
        """Go to `step` with a node of any step selected and in view."""
        self.spots, self._reveal = [spot], True
        self.seek(step)

    def hover(self, pick: Pick | None) -> None:
        if pick != self.hovered:
            self.hovered = pick
            self.emit(Change.HOVER)

    def say(self, notice: Notice | None) -> None:
        self.notice = notice and notice._replace(text=notice.text[:_LONGEST_NOTICE])
        if notice and notice is not _HINT:
            self.note(notice.text)
        self.emit(Change.NOTICE)

    def note(self, text: str) -> None:
        self.log.append(f"{time.strftime('%H:%M:%S')}  {text}")

    def fail(self, error: BaseException, actions: tuple[Action, ...] = ()) -> None:
        cause: BaseException | None = error
        while isinstance(cause, PasslensError):
            cause = cause.__cause__
        if cause is not None and not isinstance(cause, OSError) and not isinstance(error, ModelError):
            self.note("".join(traceback.format_exception(cause)))
            actions += (Action("Traceback", "chart", "log"),) if self.timeline else ()
        text = str(error) if isinstance(error, PasslensError | OSError) else f"passlens itself failed: {error!r}"
        self.say(Notice(text, "warning" if isinstance(error, Cancelled) else "bad", actions))

    def poll(self) -> None:
        """Take in what the workers have done."""
        self.jobs.deliver()
        if self._wanted is not None and self._wanted <= self.length:
            self.seek(self._wanted)
        self.emit(Change.PROGRESS)

    def wait(self) -> None:
        """Block until all work has ended and been taken in."""
        while self.jobs.running():
            self.jobs.end_pause()
            self.jobs.join()
            self.poll()

    @property
    def has_arrived(self) -> bool:
        """Whether the step that was asked for is on show, with its picture and its figures."""
        waiting = any(map(self.jobs.running, ("moment", "figures", "picture", "search", "rows")))
        return self.moment is not None and self._wanted is None and not waiting

    @property
    def is_writing(self) -> bool:
        """Whether a file that the user asked for is still to come."""
        return self.jobs.is_writing or bool(self.running.unwritten)

    def close(self, seconds: float = 2) -> bool:
        """Stop all work. False if some is stuck in a step that cannot be interrupted."""
        return self.jobs.close(seconds)

    def _spots_at(self, step: int) -> list[Spot]:
        moved = (spot if spot.step <= step else Spot(step, follow(self.run, spot, step) or 0) for spot in self.spots)
        return [spot for spot in moved if spot.id]

    def _arrived(self, moment: Moment) -> None:
        self.moment, self.hovered = moment, None
        picks = (moment.pick(spot) for spot in self.spots)
        self.selection = [pick for pick in picks if pick and pick.id in moment.side(pick.side).module.nodes]
        announced = False

        def measured(_: None) -> None:
            if announced:
                self.emit(Change.FINDINGS)

        patience = 0 if moment.after.is_large else _PATIENCE
        self.jobs.start("figures", "", lambda _: moment.measure(), measured, patience=patience)
        announced = True
        self.emit(Change.MOMENT | Change.SELECTION)
        if self._reveal and self.selection:
            self.canvas.reveal(self.selection[0])
        self._reveal = False
