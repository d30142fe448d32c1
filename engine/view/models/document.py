"""The document: the run on show, which its recipe makes, and the runs that undo and redo lead to."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from psygnal import Signal

from passlens.engine.analysis.memory import Order
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.run import Run
from passlens.engine.errors import Cancelled, PasslensError
from passlens.engine.precision.calibration import NOT_SAVED
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change, Evented, Notice
from passlens.engine.view.jobs import Job, Jobs, Stopping, Task
from passlens.engine.view.models.messages import Messages
from passlens.engine.view.steps.timeline import Timeline

#: How far undo goes back, and how many of those runs keep their steps. The others are run again from their recipes.
_MOST_VERSIONS, _KEPT_RUNS = 100, 8


class Version(NamedTuple):
    """A run, and the step that was on show."""

    run: Run
    step: int

    def emptied(self) -> Version:
        """This version without its steps, to save memory. A saved run keeps them, since it may lack their code."""
        run = self.run
        is_kept = run.recipe.source.is_saved_run and run.ended
        return self if is_kept else Version(Run(run.start, run.recipe), self.step)


class Document(Evented):
    """The run on show, with undo and redo. Each edit makes a new recipe, whose run replaces the current one."""

    #: Another model is about to be shown.
    opened = Signal()
    #: The run on show is about to be replaced. The arguments are the new run, and how many first steps they share.
    replacing = Signal(Run, int)

    def __init__(self, jobs: Jobs, messages: Messages) -> None:
        self._jobs = jobs
        self._messages = messages
        self.timeline: Timeline | None = None
        #: The files that the model was compared with. They are inputs too, and never overwritten.
        self.compared: set[str] = set()
        self._undone: list[Version] = []
        self._earlier: list[Version] = []
        #: What is to be done at the end of the run, each with the file that it will write, if any.
        self._waiting: list[tuple[Callable[[], object], str]] = []

    @property
    def run(self) -> Run:
        if self.timeline is None:
            raise PasslensError("open a model first")
        return self.timeline.run

    @property
    def recipe(self) -> Recipe:
        return self.run.recipe

    @property
    def length(self) -> int:
        return len(self.run) if self.timeline else 0

    @property
    def dims(self) -> Mapping[str, int] | None:
        """The values at which open sizes are counted, where the user chose them."""
        return self.timeline.dims if self.timeline else None

    @property
    def order(self) -> Order:
        """The order in which memory is counted."""
        return self.timeline.order if self.timeline else "file"

    @property
    def ways_back(self) -> tuple[Action, ...]:
        return (Action("Back to the previous run", "previous_run"),) if self._earlier else ()

    @property
    def other_runs(self) -> list[Run]:
        """The runs that undo and then redo lead to, the nearest first. An unfinished one has only its recipe."""
        return [version.run for stack in (self._earlier, self._undone) for version in reversed(stack)]

    @property
    def unwritten(self) -> list[str]:
        """The files that wait for the end of the run."""
        return [path for _, path in self._waiting if path]

    def open(self, run: Run) -> None:
        """Begin anew, with the run of another model."""
        self._earlier = []
        self._undone = []
        self.compared = set()
        self._messages.offers_log = True
        self.opened.emit()
        self._show(Timeline(run))

    def change(self, run: Run, step: int, shared: int = 0) -> None:
        """Show the run of an edited recipe, which begins with `shared` steps of this one. Undo returns to `step`."""
        self._undone = []
        self._take(run, self._earlier, step, shared)

    def undo(self, step: int) -> int:
        """Show the previous run, and return the step to go to. Redo returns to `step`."""
        if not self._earlier:
            raise PasslensError("there is no previous run")
        version = self._earlier.pop()
        self._take(version.run, self._undone, step)
        return version.step

    def redo(self, step: int) -> int:
        if not self._undone:
            raise PasslensError("there is nothing to redo")
        version = self._undone.pop()
        self._take(version.run, self._earlier, step)
        return version.step

    def count_at(self, dims: Mapping[str, int] | None, order: Order) -> None:
        """Count memory with these values for the named sizes, and in this order. The model stays as it is."""
        self.timeline = Timeline(self.run, dims, order)

    def execute(self) -> None:
        """Make the steps of the run on show, in the background."""
        work = partial(_execute, self.run)
        self._jobs.start(Task.RUN, "Running", work, self._ended, self._ended, stops=Stopping.WHEN_IT_REPORTS)

    def afterwards(self, then: Callable[[], object], writes: str = "") -> None:
        """Call `then` now if the run has ended, and otherwise once it has ended well."""
        if not self._jobs.running(Task.RUN):
            then()
            return
        self._waiting.append((then, writes))
        if writes:
            self._messages.say(Notice(f"{writes} will be written once the run has ended."))

    def _take(self, run: Run, stack: list[Version], step: int, shared: int = 0) -> None:
        old = self.run
        is_whole = old.ended and not isinstance(old.error, Cancelled)
        stack.append(Version(old, step) if is_whole else Version(Run(old.start, old.recipe), step))
        stack[:-_KEPT_RUNS] = [version.emptied() for version in stack[-_MOST_VERSIONS:-_KEPT_RUNS]]
        self.replacing.emit(run, shared)
        self._show(Timeline(run, self.dims if run.start is old.start else None, self.order))

    def _show(self, timeline: Timeline) -> None:
        self._jobs.drop(Task.RUN)
        self.timeline = timeline
        self._messages.say(None)
        self._give_up()
        self.changed.emit(Change.RUN)

    def _ended(self, outcome: Run | Exception) -> None:
        run, notice = self.run, self._messages.notice
        self._messages.note(f"{run.recipe} made {wording.count(len(run), 'rewrite')}")
        self.changed.emit(Change.ENDED)
        lacks_inputs = run.recipe.calibrates and run.recipe.calibration in (None, NOT_SAVED)
        offers = (Action("Load a folder of inputs…", "load_input_folder"),) if lacks_inputs else ()
        if error := run.error or (outcome if isinstance(outcome, Exception) else None):
            self._messages.fail(error, (*(offers if run.recipe.calibration else ()), *self.ways_back))
            self._give_up()
        elif warnings := [f"{p.name}: {text}" for p in run.passes for text, is_warning in p.remarks if is_warning]:
            self._messages.say(Notice(warnings[0], "warning", offers))
        elif run.recipe.passes and not len(run) and not (notice and notice.level == "warning"):
            is_comparison = any(record.inferred for record in run.passes)
            text = "The two models are the same." if is_comparison else f"{run.recipe} finds nothing to rewrite."
            self._messages.say(Notice(text, actions=(Action("Edit pipeline", "pipeline"), *self.ways_back)))
        while self._waiting:
            self._waiting.pop(0)[0]()

    def _give_up(self) -> None:
        """Drop what waited for the run, and name the files that will therefore not be written."""
        paths = self.unwritten
        self._waiting = []
        if paths:
            notice = self._messages.notice or Notice("Another run took over", "warning")
            self._messages.say(notice._replace(text=f"{notice.text.rstrip('.')}. Not written: {', '.join(paths)}"))


def _execute(run: Run, job: Job) -> Run:
    paused: dict[int, float] = defaultdict(float)

    def watch(run: Run) -> None:
        turn, began = len(run.passes) - 1, time.perf_counter()
        job.phase = run.passes[turn].name
        job.unit = "rewrite"
        job.report(len(run))
        if run.passes[turn].steps:
            paused[turn] += time.perf_counter() - began

    run.execute(watch)
    for turn, seconds in paused.items():  # a pause for the window does not count as the pass's time
        run.passes[turn].seconds -= seconds
    return run
