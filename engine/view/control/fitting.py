"""Lowering the memory peak, with a FitMemory at the end of the pipeline."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.debug.recording.stages import StopAfter
from passlens.engine.view.control import editing, navigation
from passlens.engine.view.events import Action, Notice

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def fit_memory(session: Session, budget: str | None) -> None:
    """Run again with one FitMemory last, and show the peak that it leaves."""
    from passlens.engine.passes.memory.fitting.fit_memory import FitMemory

    fit, recipe = FitMemory(budget=budget), session.document.recipe
    # One that a fork leads through has to stay, since the fork names its rewrite.
    forked = max((number for number, each in enumerate(recipe.stages, 1) if isinstance(each, StopAfter)), default=0)
    stages = [each for number, each in enumerate(recipe.stages) if number < forked or not isinstance(each, FitMemory)]
    run = session.run.rerun(recipe.with_stages(stages).switched(fit.name, on=True).extended([fit]))

    def report() -> None:
        record = next(each for each in reversed(run.passes) if each.name == fit.name)
        moves = [Action("Step through its moves", "seek", record.start + 1)] if record.steps else []
        session.messages.say(
            Notice(
                f"{fit.name}: {record.remarks[-1][0]}",
                actions=(*moves, Action("Verify", "verify"), *session.document.ways_back),
            )
        )
        session.playhead.seek(len(run))
        navigation.to_peak(session)

    editing.show(session, run, session.step, then=report)
