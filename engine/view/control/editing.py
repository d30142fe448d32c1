"""Changing the pipeline. Each change makes another run, and the one before stays within reach."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from passlens.engine.debug.recording import editing
from passlens.engine.debug.recording.pipelines import PipelineLike
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import comparison
from passlens.engine.errors import PasslensError
from passlens.engine.rewrite import Pass
from passlens.engine.view.events import Action
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_KEPT_RUNS = 8


class Editing:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._earlier: list[tuple[Run, int]] = []
        #: The files that the model was compared with. They are inputs too, and never overwritten.
        self.compared: set[str] = set()

    @property
    def ways_back(self) -> tuple[Action, ...]:
        return (Action("Back to the previous run", "previous_run"),) * bool(self._earlier)

    def forget(self) -> None:
        self._earlier.clear()
        self.compared.clear()

    def replace(self, run: Run, step: int, shared: int = 0, then: Callable[[], None] | None = None) -> None:
        session = self._session
        if session.run.ended:
            self._earlier = [*self._earlier[1 - _KEPT_RUNS :], (session.run, session.step)]
        session.show_run(run, step, shared)
        session.running.afterwards(then or session.rules.verify_if_used)

    def previous_run(self) -> None:
        if not self._earlier:
            raise PasslensError("there is no previous run")
        self._session.show_run(*self._earlier.pop())

    def parse(self, pipeline: PipelineLike) -> tuple[Pass, ...]:
        loaded = self._session.rules.loaded
        return self._session.run.recipe.read(pipeline, [loaded] if loaded else [])

    def follow(self, recipe: Recipe, step: int | None = None) -> None:
        self.replace(self._session.run.rerun(recipe), max(self._session.step, 1) if step is None else step)

    def set_pipeline(self, pipeline: PipelineLike, step: int | None = None) -> None:
        """Run another pipeline from the start."""
        self.follow(self._session.run.recipe.with_stages(self.parse(pipeline)), step)

    def restart(self) -> None:
        """Run the pipeline again, with nothing skipped."""
        old = self._session.run
        self.replace(Run(old.start, replace(old.recipe, skips=frozenset())), 0)

    def run_here(self, pipeline: PipelineLike, step: int | None = None) -> None:
        """Fork the run at this step, and land on the first new rewrite, or on that of the selected node."""
        step = self._session.step if step is None else step
        self.replace(self._session.run.fork(step, self.parse(pipeline)), step + 1, step)
        if isinstance(pipeline, str):
            self._land_on_the_selection(pipeline, step)

    def switch(self, name: str) -> None:
        """Switch a pass off wherever it occurs; or switch a pass, or a rule that was skipped, on again."""
        run, recipe = self._session.run, self._session.run.recipe
        if restored := {skip for skip in recipe.skips if skip.rule == name}:
            self.follow(replace(recipe, skips=recipe.skips - restored))
        else:
            self.follow(recipe.switched(name, on=True) if name in recipe.off else editing.switched_off(run, name))

    def enable(self, name: str) -> None:
        recipe = self._session.run.recipe
        if name in recipe.off:
            self.switch(name)
        else:
            self.follow(recipe.extended(self.parse(name)), self._session.length + 1)
        self._land_on_the_selection(name)

    def move(self, turn: int, before: int) -> None:
        self.follow(editing.moved(self._session.run, turn, before))

    def skip(self, step: int, everywhere: bool = False) -> None:
        """Run again without one rewrite or its rule, and verify the result."""
        session, old = self._session, self._session.run
        what = f"Without {old[step].rewrite.rule}" if everywhere else f"Without #{step}"

        def verify() -> None:
            session.inquiry.verify(
                lambda found: session.inquiry.announce(found, f"{what}, the verdict", self.ways_back)
            )

        self.replace(old.skip(step, everywhere), step, step - 1, verify)

    def compare_with(self, path: str) -> None:
        """Show another file as one step from the model as it was loaded."""
        session, first = self._session, self._session.run

        def loaded(run: Run) -> None:
            self.compared.add(path)
            self.replace(run, 1)
            session.inspector.show("rewrite")

        session.jobs.start(
            "open",
            "Reading the other model",
            lambda _: first.rerun(comparison(first.recipe, path)),
            loaded,
        )

    def _land_on_the_selection(self, name: str, after: int = 0) -> None:
        """Once the run has ended, go to where the pass of this name rewrote the selected node, if it did."""
        session, run, spots = self._session, self._session.run, self._session.spots[:1]

        def land() -> None:
            for spot, record in product(spots, run.passes):
                id = follow(run, spot, record.start) if record.name == name and record.start >= after else None
                if id and (step := next((each for each in record.steps if id in run.trace[each - 1].matched), 0)):
                    session.visit(Spot(record.start, id), step)
                    session.inspector.show("rewrite")
                    return

        session.running.afterwards(land)
