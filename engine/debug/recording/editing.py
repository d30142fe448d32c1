"""Editing a run: each function gives the recipe of the edited run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.stages import Insertion, StopAfter, plan_of
from passlens.engine.passes.lowering import lowering_for
from passlens.engine.rewrite import Group, Off, Pass
from passlens.engine.targets import TARGETS

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recorder import PassRecord
    from passlens.engine.debug.recording.recording import Recording


def cut(run: Recording, step: int) -> Recipe:
    """The recipe that makes the first `step` rewrites and no more."""
    if not step:
        return replace(run.recipe, stages=(), insertions=())
    recipe = _with_stage_of(run, step)
    begun = {record.insertion for record in run.passes if record.start < step}
    insertions = tuple(each for number, each in enumerate(recipe.insertions) if number in begun)
    position = run.pass_at(step).stage
    stages = list(recipe.stages[: position + 1])
    # A `-Name` further on held for the steps so far, and must not hold for what a fork runs next.
    off = [each for stage in plan_of(recipe.stages)[position : position + 1] for each in stage.off]
    if off or not _ends_its_stage(run, step) or _is_cut_short(run, position):
        stages += [*(each for each in off if each not in stages), StopAfter(rewrite=str(run[step].place))]
    return recipe.with_stages(stages, insertions)


def with_late_insertions_as_stages(run: Recording, step: int) -> Recipe | None:
    """The same run's recipe, if passes whose rewrite never came have run after all stages and before `step`."""
    recipe = run.recipe
    records = (each for each in run.passes if each.stage == len(recipe.stages) and each.start < step)
    turns = (each.insertion for each in records if each.insertion is not None)
    made = run.places().rewrites if recipe.insertions else ()
    if not (late := [number for number in dict.fromkeys(turns) if recipe.insertions[number].after not in made]):
        return None
    stages = (*recipe.stages, *(each for number in late for each in recipe.insertions[number].passes))
    kept = tuple(each for number, each in enumerate(recipe.insertions) if number not in late)
    return replace(recipe, stages=stages, insertions=kept)


def insertion_point(run: Recording, step: int) -> int:
    """The first step from `step` on after which other passes can run. Only a `resumable` pass is interrupted."""
    if not step:
        return 0
    record = run.pass_at(step)
    if record.insertion is not None:
        return max(each.end for each in run.passes if each.insertion == record.insertion)
    return step if record.pass_.resumable else record.end


def inserted(run: Recording, step: int, passes: Sequence[Pass]) -> Recipe:
    """The recipe with `passes` at the insertion point of `step`. Between two stages, they become stages themselves."""
    step = insertion_point(run, step)
    recipe = _with_stage_of(run, step) if step else run.recipe
    stages, insertions = list(recipe.stages), list(recipe.insertions)
    if not step:
        return recipe.with_stages([*passes, *stages])
    record = run.pass_at(step)
    if record.insertion is not None:
        insertions.insert(record.insertion + 1, Insertion(insertions[record.insertion].after, tuple(passes)))
    elif not _ends_its_stage(run, step):
        insertions.insert(0, Insertion(run[step].place, tuple(passes)))
    else:
        position = record.stage
        if _is_cut_short(run, position):
            position = next(at for at in range(position, len(stages)) if isinstance(stages[at], StopAfter))
        stages[position + 1 : position + 1] = passes
    return replace(recipe, stages=tuple(stages), insertions=tuple(insertions))


def switched_off(run: Recording, name: str) -> Recipe:
    """The recipe without the pass of this name. What was inserted among its rewrites follows the rewrite before."""
    recipe = run.recipe.switched(name, on=False)
    made = {place: step for step, place in enumerate(run.places().rewrites, 1)} if recipe.places else {}

    def earlier(step: int) -> int:
        records = (each for each in run.passes if each.steps and each.insertion is None and each.name != name)
        return max((min(each.end, step) for each in records if each.start < step), default=0)

    first, insertions = list[Pass](), []
    for after, passes in recipe.insertions:
        if after not in made:
            insertions.append(Insertion(after, passes))
        elif step := earlier(made[after]):
            insertions.append(Insertion(run[step].place, passes))
        else:
            first += passes
    return replace(recipe, stages=(*first, *recipe.stages), insertions=tuple(insertions))


def moved(run: Recording, turn: int, before: int) -> Recipe:
    """The recipe with one of the run's passes before another. Presets become the passes as they ran."""
    recipe, records = run.recipe, run.passes
    first_turns = {record.name: number for number, record in reversed(list(enumerate(records)))}
    # Each pass of the new pipeline, with a number that sorts it among the turns.
    placed: list[tuple[float, Pass]] = [
        (before - 0.5 if number == turn else number, record.pass_)
        for number, record in enumerate(records)
        if number == turn or (_is_of_a_stage(record, recipe) and (record.steps or number == first_turns[record.name]))
    ]
    for position, stage in enumerate(recipe.stages):
        placed += _unrecorded(stage, position, records, recipe.off)
    flat = recipe.with_stages(each for _, each in sorted(placed, key=lambda pair: pair[0]))
    if (number := records[turn].insertion) is not None:
        after, passes = recipe.insertions[number]
        rest = tuple(each for each in passes if each != records[turn].pass_)
        kept = [Insertion(after, rest)] if rest else []
        flat = replace(flat, insertions=(*recipe.insertions[:number], *kept, *recipe.insertions[number + 1 :]))
    for name in recipe.off:
        flat = flat.switched(name, on=False)
    return flat


def _is_of_a_stage(record: PassRecord, recipe: Recipe) -> bool:
    return record.insertion is None and record.stage < len(recipe.stages)


def _with_stage_of(run: Recording, step: int) -> Recipe:
    """The run's recipe. If `step` is part of the lowering for its target, that becomes a stage, which others follow."""
    record, recipe = run.pass_at(step), run.recipe
    if record.stage < len(recipe.stages) or not recipe.target:
        return recipe
    last = (each for each in run.passes if each.stage == record.stage and each.start < step)
    if all(each.insertion is not None for each in last):  # passes whose rewrite never came run before the lowering
        return recipe
    return recipe.with_stages([*recipe.stages, lowering_for(TARGETS.named(recipe.target))])


def _unrecorded(
    stage: Pass, position: int, records: Sequence[PassRecord], off: Sequence[str]
) -> list[tuple[float, Pass]]:
    """The parts of a stage that took no turn and are still wanted, each just after the turn that it would follow."""
    last: float = sum(record.stage < position for record in records) - 1
    turns = {record.name: number for number, record in reversed(list(enumerate(records))) if record.stage == position}
    if isinstance(stage, Off):
        return []
    found = []
    for leaf in stage.leaves() if turns and isinstance(stage, Group) and not stage.listed_whole else [stage]:
        if leaf.name in turns:
            last = turns[leaf.name]
        elif leaf.name in off or leaf is stage:
            found.append((last + 0.25, leaf))
    return found


def _ends_its_stage(run: Recording, step: int) -> bool:
    """Whether the stage that made this rewrite is known to make no more."""
    position, passes = run.pass_at(step).stage, run.passes[:]
    is_over = (run.ended and not run.error) or passes[-1].stage > position
    return is_over and not any(record.stage == position and record.end > step for record in passes)


def _is_cut_short(run: Recording, position: int) -> bool:
    """Whether a `StopAfter` may have ended the stage at this position: no later stage before it took a turn."""
    plan = plan_of(run.recipe.stages)
    stop = plan[position].stop if position < len(plan) else None
    later = (record for record in run.passes if position < record.stage < len(plan))
    return stop is not None and not any(plan[record.stage].stop == stop for record in later)
