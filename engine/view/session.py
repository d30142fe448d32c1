"""One window or widget: the models of a run, and the panels that show them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from psygnal import Signal

from passlens.engine.analysis.input_sizes import input_symbols
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.view import commands, wording
from passlens.engine.view.arguments import Argument
from passlens.engine.view.control import opening, own_rules, resuming
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.control.resuming import Resumed
from passlens.engine.view.drawing.painting.card import Look
from passlens.engine.view.events import Change, Evented, Notice, Request
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.breakpoints import Breakpoints
from passlens.engine.view.models.counting import Counting
from passlens.engine.view.models.display import Display
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.findings import RunFindings
from passlens.engine.view.models.heat import HeatMap
from passlens.engine.view.models.messages import HINT, Messages
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.models.rules import OwnRules
from passlens.engine.view.models.search import Search
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.models.subject import Subject
from passlens.engine.view.models.values import Values
from passlens.engine.view.panels.canvas import Canvas
from passlens.engine.view.panels.charts import Charts
from passlens.engine.view.panels.inspector import InspectorState
from passlens.engine.view.panels.minimap import Minimap
from passlens.engine.view.panels.pass_list import PassListState
from passlens.engine.view.panels.text_view import TextView
from passlens.engine.view.panels.view import CanvasView
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.workspaces import Workspaces

E = TypeVar("E", bound=Evented)

_LONGEST_PIPELINE = 24  # letters
_DRAWING = Task.MOMENT, Task.FIGURES, Task.PICTURE, Task.SEARCH, Task.ROWS


class Session(Evented):
    """The state of one window or widget: its models and its panels.

    Front ends read the parts, and change them only through `do`. Use it from one thread. Give `jobs.wake` a way to have
    `poll` called there, or call `wait`.
    """

    #: A command that only a front end can carry out, with its argument.
    requested = Signal(Request, object)

    def __init__(self) -> None:
        self.messages: Messages = self._listen_to(Messages())
        self.jobs: Jobs = Jobs(self.messages.fail)
        jobs, messages = self.jobs, self.messages
        self.document: Document = self._listen_to(Document(jobs, messages))
        self.playhead: Playhead = self._listen_to(Playhead(jobs, self.document))
        document, playhead = self.document, self.playhead
        self.selection: Selection = self._listen_to(Selection(document, playhead))
        self.findings: RunFindings = self._listen_to(RunFindings(jobs, messages, document))
        self.counting: Counting = Counting(jobs, messages, document, playhead, self.findings)
        self.breakpoints: Breakpoints = self._listen_to(Breakpoints(document, playhead))
        self.rules: OwnRules = self._listen_to(OwnRules(document))
        self.search: Search = self._listen_to(Search(jobs, playhead))
        self.display: Display = self._listen_to(Display(playhead))
        self.heat: HeatMap = self._listen_to(HeatMap(jobs, playhead, self.findings))
        self.values: Values = self._listen_to(Values(jobs, messages, document, playhead, self.selection, self.findings))
        #: The views of the graph, and the one that commands such as Fit act on.
        self.views: list[CanvasView] = []
        self.view: CanvasView = self.add_view()
        self.subject: Subject = Subject(
            document, playhead, self.selection, self.findings, self.rules, self.search, self.breakpoints, self.values
        )
        self.charts: Charts = self.new_charts()
        self.text: TextView = self._listen_to(TextView(jobs, playhead, self.display))
        self.passes: PassListState = self._listen_to(
            PassListState(jobs, document, playhead, self.findings, self.breakpoints)
        )
        self.inspector: InspectorState = self._listen_to(InspectorState(jobs, messages, self.subject))
        self.inspector.changed.connect(self._tell_values)
        self.inspector.asked.connect(self.display.show_inspector)
        #: The last attempt to open a model, which may have failed.
        self.attempt: Opening | None = None
        #: Where it is kept how the user left each model, if anywhere; and what the open model was restored from.
        self.workspaces: Workspaces | None = None
        self.resumed: Resumed | None = None

    def add_view(self) -> CanvasView:
        """A further view of the graph, with a size and a camera of its own."""
        canvas = Canvas(self.jobs, self.playhead, self.selection, self.display, self._look, self.do)
        self.views.append(
            CanvasView(self._listen_to(canvas), Minimap(self.playhead, self.selection, self.search, canvas))
        )
        return self.views[-1]

    def remove_view(self, view: CanvasView) -> None:
        """Remove a view, unless it is the last: there must always be a picture to export."""
        if len(self.views) > 1:
            self.views.remove(view)
            view.canvas.close()
            self.view = self.views[-1] if self.view is view else self.view

    def new_charts(self) -> Charts:
        """The open chart, at a size of its own."""
        return Charts(self.subject, self.selection, self.display, self.do)

    @property
    def canvas(self) -> Canvas:
        return self.view.canvas

    @property
    def minimap(self) -> Minimap:
        return self.view.minimap

    @property
    def run(self) -> Run:
        return self.document.run

    @property
    def length(self) -> int:
        return self.document.length

    @property
    def step(self) -> int:
        return self.playhead.step

    @property
    def moment(self) -> Moment | None:
        return self.playhead.moment

    @property
    def notice(self) -> Notice | None:
        return self.messages.notice

    @property
    def summary(self) -> str:
        """The left end of the status bar."""
        moment, timeline = self.moment, self.document.timeline
        if not moment or not timeline:
            return ""
        first, now = timeline.first_count, moment.after.node_count
        nodes = (f"{first:,} → " if first != now else "") + wording.count(now, "node")
        peak = [f"peak {wording.brief_bytes(moment.after.peak_amount)}"] if moment.after.memory else []
        steps = f"rewrite {self.step:,} of {self.length:,}{'' if self.run.ended else '…'}"
        return "   ·   ".join([steps, nodes, *peak])

    @property
    def headings(self) -> dict[str, str]:
        """What the toolbar's first buttons say, by their commands."""
        if not self.moment:
            return {"open": "Open…", "pipeline": "", "bind_sizes": ""}
        recipe = self.document.recipe
        bound = {**recipe.dims, **recipe.shapes}
        sizes = " ".join(f"{name}={wording.value_text(size)}" for name, size in bound.items())
        passes = [str(each) for each in recipe.passes if each.name not in recipe.off]
        pipeline = ",".join(passes) or "none"
        if len(pipeline) > _LONGEST_PIPELINE and len(passes) > 1:
            pipeline = wording.count(len(passes), "pass", "passes")
        if off_in_presets := set(recipe.off) - {each.name for each in recipe.passes}:
            pipeline += f", {len(off_in_presets)} off"
        return {
            "open": self.run.title,
            "pipeline": f"Pipeline: {pipeline}",
            "bind_sizes": sizes or ("Bind sizes…" if input_symbols(self.run.start) else ""),
        }

    def do(self, command: str, argument: Argument = "") -> None:
        """Carry out a command of `commands.COMMANDS`. What goes wrong becomes a notice."""
        self.jobs.give_way()
        if self.notice == HINT:
            self.messages.say(None)
        with self.reporting():
            commands.COMMANDS.named(command).carry_out(self, argument)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (PasslensError, OSError) as error:
            self.messages.fail(error)

    def open(self, what: Opening, step: int | None = None, stay: bool = False) -> None:
        """Load a model in the background, and run its pipeline. The open run is kept if that fails.

        It lands on `step`, or where the run was saved, or on the first rewrite unless it is to `stay` at the start.
        """
        opening.open_model(self, what, step, stay)
        self.changed.emit(Change.PROGRESS)

    def follow_rule_files(self) -> None:
        """Reload the rule files that have been saved. Front ends call this every so often."""
        for path in self.rules.newly_saved():
            own_rules.reload(self, path)

    def poll(self) -> None:
        """Take in what the workers have done."""
        self.jobs.deliver()
        self.playhead.catch_up()
        self.changed.emit(Change.PROGRESS)

    def wait(self) -> None:
        """Block until all work has ended and been taken in."""
        while self.jobs.running():
            self.jobs.end_pause()
            self.jobs.join()
            self.poll()

    @property
    def has_arrived(self) -> bool:
        """Whether the step that was asked for is on show, with its picture and its figures."""
        return self.moment is not None and self.playhead.awaited is None and not self.jobs.running(*_DRAWING)

    @property
    def is_writing(self) -> bool:
        """Whether a file that the user asked for is still to come."""
        return self.jobs.is_writing or bool(self.document.unwritten)

    def close(self, seconds: float = 2) -> bool:
        """Stop all work. False if some is stuck in a step that cannot be interrupted."""
        resuming.remember(self)
        return self.jobs.close(seconds)

    def _listen_to(self, part: E) -> E:
        part.changed.connect(self._pass_on)
        return part

    def _pass_on(self, change: Change) -> None:
        self.changed.emit(change)

    def _tell_values(self, _: Change) -> None:
        self.values.set_on_show(self.inspector.tab == "values")

    def _look(self) -> Look:
        """What every view marks on its picture."""
        selection, page = self.selection, self.inspector.page
        look = Look(selection.picks, selection.hovered, self.search.ids, page.lit, self.breakpoints.nodes)
        return look._replace(heat=self.heat.shares, legend=self.heat.shares.legend, stopped=page.stopped)
