"""Executing the open run in the background, and what waits for its end."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.debug.run import Run
from passlens.engine.view import wording
from passlens.engine.view.control.jobs import Job, Stopping
from passlens.engine.view.events import Action, Notice

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


class Running:
    def __init__(self, session: Session) -> None:
        self._session = session
        #: What is to be done at the end of the run, each with the file that it will write, if any.
        self._waiting: list[tuple[Callable[[], object], str]] = []

    @property
    def unwritten(self) -> list[str]:
        """The files that wait for the end of the run."""
        return [path for _, path in self._waiting if path]

    def start(self, run: Run) -> None:
        """What waited for another run is given up."""
        self._give_up()
        self._session.jobs.start(
            "run", "Running", partial(_execute, run), self._ended, self._ended, stops=Stopping.WHEN_IT_REPORTS
        )

    def afterwards(self, then: Callable[[], object], writes: str = "") -> None:
        """Call `then` now if the run has ended, and otherwise once it has ended well."""
        if not self._session.jobs.running("run"):
            then()
            return
        self._waiting.append((then, writes))
        if writes:
            self._session.say(Notice(f"{writes} will be written once the run has ended."))

    def _ended(self, outcome: Run | Exception) -> None:
        session, run = self._session, self._session.run
        session.note(f"{run.recipe} made {wording.count(len(run), 'rewrite')}")
        session.run_has_ended()
        if error := run.error or (outcome if isinstance(outcome, Exception) else None):
            session.fail(error, session.editing.ways_back)
            self._give_up()
        elif run.pipeline.passes and not len(run) and not (session.notice and session.notice.level == "warning"):
            is_comparison = any(record.inferred for record in run.passes)
            text = "The two models are the same." if is_comparison else f"{run.pipeline} finds nothing to rewrite."
            session.say(Notice(text, actions=(Action("Edit pipeline", "pipeline"), *session.editing.ways_back)))
        while self._waiting:
            self._waiting.pop(0)[0]()

    def _give_up(self) -> None:
        paths, self._waiting = self.unwritten, []
        if paths:
            notice = self._session.notice or Notice("Another run took over", "warning")
            self._session.say(notice._replace(text=f"{notice.text.rstrip('.')}. Not written: {', '.join(paths)}"))


def _execute(run: Run, job: Job) -> Run:
    paused: dict[int, float] = defaultdict(float)

    def watch(run: Run) -> None:
        turn, began = len(run.passes) - 1, time.perf_counter()
        job.phase, job.unit = run.passes[turn].name, "rewrite"
        job.report(len(run))
        if run.passes[turn].steps:
            paused[turn] += time.perf_counter() - began

    run.execute(watch)
    for turn, seconds in paused.items():  # giving way to the window is no work of the pass
        run.passes[turn].seconds -= seconds
    return run
