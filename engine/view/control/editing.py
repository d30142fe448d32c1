"""Changing the recipe. Each gesture makes a new one, and undo leads back to the one before."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine.debug.recording import editing
from passlens.engine.debug.recording.pipelines import PipelineLike
from passlens.engine.debug.recording.recipe import Recipe, calibrates
from passlens.engine.debug.recording.stages import Insertion
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import calibrated_on, comparison
from passlens.engine.errors import PasslensError
from passlens.engine.rewrite import Group, Pass, Pipeline
from passlens.engine.view.arguments import Move, PassesAt, Visit
from passlens.engine.view.control import contrasts, inquiry, navigation
from passlens.engine.view.events import Action, Notice
from passlens.engine.view.jobs import Task
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.view.session import Session


def show(session: Session, run: Run, step: int, shared: int = 0, then: Callable[[], None] | None = None) -> None:
    """Put the run of an edited recipe on show, and go to `step`. Its first `shared` steps are those of the old one."""
    if session.findings.inputs is not None and not any(calibrates(record.pass_) for record in run.passes):
        run.recipe = calibrated_on(session.findings.inputs, run.recipe)  # nothing that it has done depends on them
    session.document.change(run, session.step, shared)
    _play(session, step, then)


def undo(session: Session) -> None:
    _play(session, session.document.undo(session.step))


def redo(session: Session) -> None:
    _play(session, session.document.redo(session.step))


def _play(session: Session, step: int, then: Callable[[], None] | None = None) -> None:
    session.jobs.drop(Task.CONTINUE, Task.EDIT)  # they belong to the previous run
    session.playhead.seek_when_made(step)
    session.document.execute()
    session.document.afterwards(then or (lambda: verify_own_rules(session)))


def verify_own_rules(session: Session) -> None:
    if session.document.recipe.rule_sets or session.document.recipe.tool_files:
        inquiry.verify(session)


def follow_recipe(session: Session, recipe: Recipe, step: int | None = None) -> None:
    _show_with_outcome(session, session.run.rerun(recipe), max(session.step, 1) if step is None else step)


def load_inputs(session: Session, path: str) -> None:
    from passlens.engine.debug.verifying.feeds.inputs import first_feed
    from passlens.engine.execute import checked_feed

    start = session.run.start
    session.jobs.start(
        Task.INPUTS,
        "Reading the inputs",
        lambda _: checked_feed(start, first_feed(start, path)),
        lambda _: use_inputs(session, path),
    )


def use_inputs(session: Session, inputs: Inputs) -> None:
    """Verify and calibrate on these from now on. None stands for seeded ones."""
    session.findings.use_inputs(inputs)
    recipe = session.document.recipe
    if recipe.calibrates and (calibrated := calibrated_on(inputs, recipe)) is not recipe:
        show(session, session.run.rerun(calibrated), session.step, then=lambda: inquiry.verify(session))
    else:
        inquiry.verify(session)


def reload(session: Session, recipe: Recipe) -> None:
    """Follow a recipe that reads the model in another way: at other sizes, or for another opset or target."""
    run, source = session.run, recipe.source
    if isinstance(source.model, Path) and source.is_stale:
        again = (Action("Open it again", "open", str(source.name)),) if source.model.exists() else ()
        text = f"This needs {source.name} to be read again, but it has changed or been removed since it was opened."
        session.messages.say(Notice(text, "warning", again))
        return

    def loaded(again: Run) -> None:
        _show_with_outcome(session, again, session.step)

    session.jobs.start(Task.EDIT, f"Reading {run.title}", lambda _: run.rerun(recipe), loaded)


def _show_with_outcome(session: Session, run: Run, step: int) -> None:
    old = session.run

    def report() -> None:
        contrasts.say_what_changed(session, old)
        verify_own_rules(session)

    show(session, run, step, then=report)


def read(session: Session, pipeline: PipelineLike) -> tuple[Pass, ...]:
    """The passes of a pipeline, which may name the rules that are applied or previewed."""
    return reader(session)(pipeline)


def reader(session: Session) -> Callable[[PipelineLike], tuple[Pass, ...]]:
    """`read`, for another thread."""
    recipe, previewed = session.document.recipe, [*filter(None, [session.rules.previewed])]
    return lambda pipeline: recipe.read(pipeline, previewed)


def set_pipeline(session: Session, pipeline: PipelineLike) -> None:
    """Run other stages from the start. Passes that were inserted stay where they are, unless it places them itself."""
    recipe, stages = session.document.recipe, read(session, pipeline)
    kept = (Insertion(after, tuple(p for p in passes if p not in stages)) for after, passes in recipe.insertions)
    follow_recipe(session, recipe.with_stages(stages, (each for each in kept if each.passes)))


def restart(session: Session) -> None:
    """Run the pipeline again, with nothing skipped."""
    show(session, Run(session.run.start, replace(session.document.recipe, skips=frozenset())), 0)


def fork(session: Session, at: PassesAt) -> None:
    """Run these passes from a step on, in place of the rest of the pipeline."""
    passes = read(session, at.pipeline)
    show(session, session.run.fork(at.step, passes), at.step + 1, at.step)
    _land_on_the_selection(session, passes, at.step)


def insert(session: Session, at: PassesAt) -> None:
    """Run these passes at a step, and then the rest of the pipeline."""
    passes = read(session, at.pipeline)
    run = session.run.apply(at.step, passes)
    point = editing.insertion_point(session.run, at.step)
    show(session, run, point + 1, point)
    _land_on_the_selection(session, passes, point)


def switch(session: Session, name: str) -> None:
    """Switch a pass off wherever it occurs, or on again. The name of a skipped rule restores that."""
    recipe = session.document.recipe
    if name in recipe.off:
        follow_recipe(session, recipe.switched(name, on=True))
    elif any(record.name == name for record in session.run.passes) or name in _names(recipe.passes):
        follow_recipe(session, editing.switched_off(session.run, name))
    elif any(skip.rule == name for skip in recipe.skips):
        restore(session, name)
    else:
        raise PasslensError(f"this run has no pass called {name}")


def restore(session: Session, rule: str) -> None:
    """Run again with the rewrites of this rule that were skipped."""
    recipe = session.document.recipe
    kept = frozenset(skip for skip in recipe.skips if skip.rule != rule)
    if kept == recipe.skips:
        raise PasslensError(f"no rewrite of {rule} is skipped")
    follow_recipe(session, replace(recipe, skips=kept))


def enable(session: Session, name: str) -> None:
    """Switch a pass on where the pipeline has it, or else add it at the end."""
    recipe = session.document.recipe
    if name in recipe.off and name in _names(recipe.passes):
        follow_recipe(session, recipe.switched(name, on=True))
    else:
        follow_recipe(session, recipe.switched(name, on=True).extended(read(session, name)), session.length + 1)
    _land_on_the_selection(session, read(session, name))


def move(session: Session, move: Move) -> None:
    if move.turn not in range(len(session.run.passes)):
        raise PasslensError(f"this run has no pass number {move.turn}")
    follow_recipe(session, editing.moved(session.run, move.turn, move.before))


def skip(session: Session, step: int, everywhere: bool = False) -> None:
    """Run again without one rewrite or its rule, and verify the result."""
    old = session.run
    rule, record = old[step].rewrite.rule, old[step].record
    first = next(number for number, each in enumerate(old.trace, 1) if each.rule == rule) if everywhere else step
    if record.inferred:
        rule, everywhere = record.name, True
        first = step = next(each.start for each in old.passes if each.name == rule) + 1
    lead = f"Verdict without {rule if everywhere else f'#{step}'}"

    def verify() -> None:
        inquiry.verify(session, lead, session.document.ways_back)

    show(session, old.skip(step, everywhere), step, first - 1, verify)


def compare_with(session: Session, path: str) -> None:
    """Show another file as one step from the model as it was loaded."""
    first = session.run

    def loaded(recipe: Recipe) -> None:
        session.document.compared.add(path)
        show(session, Run(first.start, recipe), 1)
        session.inspector.show("rewrite")

    session.jobs.start(Task.EDIT, "Reading the other model", lambda _: comparison(first.recipe, path), loaded)


def _names(passes: Sequence[Pass]) -> set[str]:
    """The names of the passes, and of the members of presets."""
    return {each.name for pass_ in passes for each in (pass_, *(pass_.leaves() if isinstance(pass_, Group) else ()))}


def _land_on_the_selection(session: Session, passes: Sequence[Pass], after: int = 0) -> None:
    """Once the run has ended, go to where these passes rewrote the selected node. If they did nothing, say so."""
    run = session.run
    spots = session.selection.spots[:1]
    names = _names(passes)

    def land() -> None:
        records = [each for each in run.passes if each.name in names and each.start >= after and each.steps]
        if passes and not records:
            notice = Notice(f"{Pipeline(passes)} finds nothing to rewrite.", actions=session.document.ways_back)
            session.messages.say(notice)
        for spot, record in product(spots, records):
            id = follow(run, spot, record.start)
            if id and (step := next((each for each in record.steps if id in run.trace[each - 1].matched), 0)):
                navigation.visit(session, Visit(Spot(record.start, id), step))
                session.inspector.show("rewrite")
                return

    session.document.afterwards(land)
