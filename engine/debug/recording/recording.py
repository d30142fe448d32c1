"""The record of a pipeline at work: the model, and every rewrite that each pass made."""

from __future__ import annotations

import os
import shlex
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Self

from passlens.engine.debug.recording.decisions import replayed_outcomes
from passlens.engine.debug.recording.places import Place, Places
from passlens.engine.debug.recording.recipe import Recipe, calibrates
from passlens.engine.debug.recording.recorder import PassRecord, Recorder
from passlens.engine.debug.recording.source import Source
from passlens.engine.debug.recording.stages import Insertion, StopAfter, foreign, plan_of
from passlens.engine.driver import Outcome
from passlens.engine.errors import Cancelled, PassError, PasslensError, ToolCrash
from passlens.engine.ir import Cursor, Module, Rewrite
from passlens.engine.ir.conditions import Condition, checklist, distinct
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.ir.module import SourceFile
from passlens.engine.precision.calibration import Calibration, Feed, calibrating_on
from passlens.engine.rewrite import Pipeline
from passlens.engine.rewrite.rule import WAS_MADE, Decision
from passlens.engine.targets import aiming_at

if TYPE_CHECKING:
    from passlens.engine.debug.comparing.diff import Diff

__all__ = ["NoSuchStep", "PassRecord", "Recording", "Step"]


class Recording:
    """A model, and every rewrite that a pipeline made of it.

    Step 0 is the model as loaded, and step N the state after the Nth rewrite; `run[N]` is that rewrite.

    `trace` and `passes` only grow, so other threads may read them, through cursors of their own, while it runs.
    """

    def __init__(self, start: Module, recipe: Recipe | Pipeline) -> None:
        """`start` is what the recipe loads. A pipeline stands for the recipe that runs it on `start`."""
        self.start = start
        self.recipe = recipe if isinstance(recipe, Recipe) else Recipe(Source(start), tuple(recipe.passes))
        model = self.recipe.source.model
        if not (start.file or isinstance(model, Module | os.PathLike)) and any(p.inferred for p in self.recipe.passes):
            from passlens.engine.debug.recording.tool_files import temporary_file

            start.file = None if self.recipe.source.weights_folder else temporary_file(model)
        self.trace: list[Rewrite] = []
        self.passes: list[PassRecord] = []
        #: The last good module, once the run has ended.
        self.result = start
        #: What ended the run early.
        self.error: PasslensError | None = None
        self.ended = False
        #: The step at which it was saved, if it was read from a file.
        self.saved_step: int | None = None
        #: The rewrites that its recipe names and that the run never came to.
        self.unreached: list[Place] = []
        #: How many stages it took over from another run, and so does not execute.
        self._shared_stages = 0
        self._places: Places | None = None
        self._outcomes: dict[tuple[int, int], Mapping[int, Sequence[Outcome]]] = {}
        self._touching: tuple[int, dict[int, list[int]]] = 0, {}
        #: The step that `module_at` last gave, so that it reaches the next at the cost of one rewrite.
        self._visited = 0, start

    @property
    def title(self) -> str:
        return self.recipe.source.title

    @property
    def pipeline(self) -> Pipeline:
        """All that the recipe runs: its stages, and then the passes that it inserts among their rewrites."""
        return Pipeline([*self.recipe.stages, *(each for _, passes in self.recipe.insertions for each in passes)])

    @property
    def needs_verifying(self) -> bool:
        """Whether it has a user's rules or another tool's work, or was opened from a saved run."""
        return self.recipe.needs_verifying

    def execute(self, watch: Callable[[Self], None] | None = None) -> Self:
        """Run the recipe, once. `watch` is called after each rewrite and before each pass; it may cancel."""
        if self.ended:
            return self
        module, recipe = self.cursor().seek(len(self)), self.recipe
        module.file = self.file_at(len(self))
        recorder = Recorder(recipe, self.start, self.trace, self.passes, lambda: watch(self) if watch else None)
        # Our passes leave the collector next to nothing, but a user's code may leave it arrays.
        is_ours = not any(foreign(recipe.passes))
        try:
            with PAUSE.held() if is_ours else nullcontext():
                recorder.run(module, self._shared_stages, self._calibration())
        except Cancelled as error:
            self.error = error
            raise
        except Exception as error:
            where = f"{self.passes[-1].name}: " if self.passes else ""
            kind = ToolCrash if isinstance(error, ToolCrash) else PassError
            self.error = kind(f"{where}{error if isinstance(error, PasslensError) else repr(error)}")
            if isinstance(self.error, ToolCrash):
                self.error.run = self
            raise self.error from error
        finally:
            self.result, self.ended = module, True
        if not self._shared_stages:
            self.unreached = [place for place in recipe.places if place not in recorder.reached]
        return self

    def __len__(self) -> int:
        return len(self.trace)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, step: int) -> Step:
        """The rewrite of this number, from 1; -1 is the last."""
        number = step + len(self) + 1 if step < 0 else step
        if not 1 <= number <= len(self):
            raise NoSuchStep(f"there is no rewrite {step}; this run has {len(self):,}, numbered from 1")
        return Step(self, number)

    def __iter__(self) -> Iterator[Step]:
        return (Step(self, number) for number in range(1, len(self) + 1))

    @property
    def effect(self) -> str:
        rewrites = "1 rewrite" if len(self) == 1 else f"{len(self):,} rewrites"
        return f"{self.start.call_count:,} → {self.result.call_count:,} nodes in {rewrites}"

    def __repr__(self) -> str:
        return f"<Run of {self.recipe} on {self.title}: {self.effect}>"

    def command(self, output: str | os.PathLike[str]) -> str | None:
        """The command that writes this run's result to `output`, if a command can."""
        source = self.recipe.source
        if not self.ended or self.error or source.is_stale:
            return None
        if self.saved_step is not None:
            return shlex.join(["passlens", "run", str(source.name), "-o", os.fspath(output)])
        if source.is_saved_run and self._shared_stages:  # those may be the work of another version of passlens
            return None
        return self.recipe.command(os.fspath(output))

    def cursor(self) -> Cursor:
        return Cursor(self.start, self.trace)

    def module_at(self, step: int) -> Module:
        """A module of your own at `step`. To visit many steps, use a `cursor`."""
        self._check(step)
        visited, module = self._visited
        cursor = Cursor(module, self.trace, visited) if abs(step - visited) < step else self.cursor()
        self._visited = step, cursor.seek(step)
        module = cursor.module.copy()
        module.file = self.file_at(step)
        return module

    def file_at(self, step: int) -> SourceFile | None:
        """The file of which the module at `step` is a reading: the input, or what another tool returned."""
        if not step:
            return self.start.file
        return self.pass_at(step).file if self.is_wholesale(step) else None

    def is_wholesale(self, step: int) -> bool:
        """Whether a step takes over another tool's whole result, as the last of each of its passes does."""
        return not self.trace[step - 1].root and self.pass_at(step).inferred

    def _check(self, step: int) -> None:
        if not 0 <= step <= len(self):
            raise NoSuchStep(f"there is no step {step}; the last is {len(self):,}")

    def pass_at(self, step: int) -> PassRecord:
        """The pass that made the rewrite `step`."""
        return self.passes[bisect_left(self.passes, step, key=lambda record: record.end)]

    def passes_between(self, first: int, last: int) -> list[PassRecord]:
        """The passes that made the rewrites after step `first`, up to `last`."""
        return [record for record in self.passes if max(first, record.start) < min(last, record.end)]

    def steps_touching(self, id: int) -> Sequence[int]:
        """The numbers of the rewrites that made, edited or removed the node with this id, in order."""
        indexed, steps = self._touching
        if indexed != (length := len(self)):
            steps = {}
            for number, rewrite in enumerate(self.trace[:length], 1):
                for each in rewrite.before:
                    steps.setdefault(each, []).append(number)
            self._touching = length, steps
        return steps.get(id, ())

    def outcomes(self, record: PassRecord) -> Mapping[int, Sequence[Outcome]]:
        """How the `decisions` of a pass went, by the id of each node that they are about. The pass runs again, once."""
        if not record.pass_.decisions:
            return {}
        if (key := (id(record), record.end)) not in self._outcomes:
            rewrites = self.trace[record.start : record.end]
            with aiming_at(self.recipe.target), calibrating_on(self._calibration(record.start)):
                self._outcomes[key] = replayed_outcomes(record, self.module_at(record.start), rewrites)
        return self._outcomes[key]

    def _calibration(self, step: int | None = None) -> Calibration | None:
        """The recipe's inputs, for a pass that begins at `step`, by default the latest."""
        if (given := self.recipe.calibration) is None:
            return None

        def feeds(module: Module) -> Sequence[Feed]:
            from passlens.engine.debug.recording.carrying import edits_up_to, feeds_at

            at = len(self) if step is None else step
            return feeds_at(self, at, given.feeds) if edits_up_to(self, at) else given.feeds(module)

        return given.reading(feeds)

    def diff(self, first: int = 0, last: int | None = None) -> Diff:
        """What changed between two steps; by default, in the whole run."""
        from passlens.engine.debug.comparing.diff import Diff

        last = len(self) if last is None else last
        modules = self.module_at(first), self.module_at(last)
        return Diff.of(
            *modules, self.trace[first:last], any(each.inferred for each in self.passes_between(first, last))
        )

    def places(self, step: int | None = None) -> Places:
        """The keys of the nodes at `step`, by default the last, and the places of the rewrites up to it."""
        step = len(self) if step is None else step
        if (places := self._places) is None or len(places.rewrites) != step:
            places = self._places = Places(self.start, self.trace[:step])
        return places

    def rerun(self, recipe: Recipe) -> Self:
        """The run of another recipe, once it is executed. It takes over the first stages, where they are the same."""
        if not recipe.starts_like(self.recipe):
            return type(self)(recipe.load(), recipe)
        stages = self._stages_in_common(recipe)
        end = max((record.end for record in self.passes if record.stage < stages), default=0)
        return self._continued(recipe, stages, end)

    def remaining(self, step: int) -> Pipeline:
        """The passes that went on after `step`, with which a fork can resume."""
        later = (record for record in self.passes if record.end > step or record.start >= step)
        return Pipeline([record.pass_ for record in later])

    def _stages_in_common(self, recipe: Recipe) -> int:
        """How many stages of `recipe` would do just what they did in this run."""
        old, passes = self.recipe, self.passes[:]
        pairs = zip(plan_of(old.stages), plan_of(recipe.stages), strict=False)
        common = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        if recipe.calibration is not old.calibration:
            common = min([common, *(record.stage for record in passes if calibrates(record.pass_))])
        if self.error or not self.ended:
            common = min(common, passes[-1].stage if passes else 0)
        # An insertion that is switched off leaves no record, so nothing says whether its turn has passed.
        are_recorded = {record.insertion for record in passes} >= set(range(len(old.insertions)))
        if not common or not old.skips <= recipe.skips or not are_recorded:
            return 0
        changed = {each.after for each in (*old.insertions, *recipe.insertions)}
        for place in (recipe.skips - old.skips) | (set() if old.insertions == recipe.insertions else changed):
            steps = (
                step
                for step, made in enumerate(self.places().rewrites, 1)
                if made.rule == place.rule and place.node in (None, made.node)
            )
            step = next(steps, 0)
            common = min(common, self.pass_at(step).stage if step else 0)
        # A rerun must see for itself where a `StopAfter` ends the stages before it.
        plan = plan_of(recipe.stages)
        while common and plan[common - 1].stop and common < len(plan) and plan[common].stop == plan[common - 1].stop:
            common -= 1
        return common

    def _continued(self, recipe: Recipe, stages: int, step: int) -> Self:
        """A run of `recipe` whose first `stages` are done, having made this run's rewrites up to `step`."""
        run = type(self)(self.start, recipe)
        run.trace, run._shared_stages = self.trace[:step], stages
        is_cut = any(isinstance(each, StopAfter) for each in recipe.stages[stages - 1 : stages])
        numbers = _renumbered(self.recipe.insertions, recipe.insertions)
        for record in self.passes:
            if record.insertion in numbers and (record.start < step or (record.stage < stages and not is_cut)):
                end, nodes = (
                    (step, self.module_at(step).call_count) if step < record.end else (record.end, record.nodes)
                )
                run.passes.append(replace(record, end=end, nodes=nodes, insertion=numbers[record.insertion]))
        return run


def _renumbered(old: Sequence[Insertion], new: Sequence[Insertion]) -> dict[int | None, int | None]:
    """The position in `new` of each of the `old` insertions that it has. None, for no insertion, stays None."""
    numbers: dict[int | None, int | None] = {None: None}
    for number, insertion in enumerate(old):
        equal = (at for at, each in enumerate(new) if each == insertion and at not in numbers.values())
        if (position := next(equal, None)) is not None:
            numbers[number] = position
    return numbers


class NoSuchStep(PasslensError, IndexError):
    """Raised for a step past the end of a run."""


class Step:
    """One rewrite of a run."""

    def __init__(self, run: Recording, number: int) -> None:
        self.run, self.number = run, number
        #: The step that `before` is the module of.
        self.previous = number - 1
        self.rewrite = run.trace[number - 1]
        self.record = run.pass_at(number)

    @property
    def place(self) -> Place:
        """Its name in any run of the model, as `--skip` and `--after` take it."""
        return self.run.places().rewrites[self.number - 1]

    @cached_property
    def before(self) -> Module:
        return self.run.module_at(self.previous)

    @cached_property
    def after(self) -> Module:
        module = self.before.copy()
        for rewrite in self.run.trace[self.previous : self.number]:
            module.redo(rewrite)
        module.file = self.run.file_at(self.number)
        return module

    @cached_property
    def diff(self) -> Diff:
        from passlens.engine.debug.comparing.diff import Diff

        return Diff.of(self.before, self.after, self.run.trace[self.previous : self.number], self.record.inferred)

    @cached_property
    def whole_pass(self) -> Step:
        """All the steps of its pass as one, under the number of the last."""
        if len(self.record.steps) == 1:
            return self
        whole = self.run[self.record.end]
        whole.previous = self.record.start
        return whole

    @property
    def rule(self) -> Decision | None:
        """The rule or the decision that made the rewrite, if the pass has one of its name."""
        pass_ = self.record.pass_
        decisions = (Decision(each, pass_.fidelity) for each in pass_.decisions)
        return next((each for each in (*pass_.select(), *decisions) if each.name == self.rewrite.rule), None)

    @property
    def conditions(self) -> list[Condition]:
        """The conditions that the rewrite met, found by running its rule again."""
        rewrite = self.rewrite
        for rule in self.record.pass_.select() if rewrite.root in self.before.nodes else ():
            if rule.name == rewrite.rule and rule.admits(type(self.before[rewrite.root].op)):
                with checklist() as met, aiming_at(self.run.recipe.target):
                    if rule.attempt(self.before, rewrite.root, {WAS_MADE: True}):
                        return distinct(met)
        outcomes = self.run.outcomes(self.record).get(rewrite.root, ()) if self.rule else ()
        return next((distinct(each.met) for each in outcomes if each.decide.__name__ == rewrite.rule), [])

    def __repr__(self) -> str:
        rewrite = self.rewrite
        id = rewrite.matched[0] if self.record.inferred and rewrite.matched else rewrite.root
        at = f" at {root.describe(id)}" if (root := rewrite.before.get(id)) else ""
        within = "" if rewrite.rule == self.record.name else f" ({self.record.name})"
        return f"#{self.number} {rewrite.rule}{within}{at}"
