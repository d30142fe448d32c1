"""Carrying out a recipe, and writing down what each pass does."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from passlens.engine.debug.recording.places import Place, Places
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.source import REQUESTED, Requested
from passlens.engine.debug.recording.stages import Stage, StopAfter, does_work, plan_of
from passlens.engine.ir import Module, Rewrite
from passlens.engine.ir.annotations import PRIMITIVE
from passlens.engine.ir.context_variables import setting
from passlens.engine.ir.fused_bodies import KernelBodies
from passlens.engine.ir.module import SourceFile
from passlens.engine.passes.lowering import final_lowering
from passlens.engine.precision.calibration import Calibration, calibrating_on
from passlens.engine.rewrite import Fidelity, Group, Instrument, Pass, PassContext, Pipeline
from passlens.engine.rewrite.context import Interruption
from passlens.engine.targets import aiming_at


@dataclass
class PassRecord:
    """What one pass did. Its rewrites are the steps after `start`, up to `end`."""

    pass_: Pass
    start: int
    end: int
    #: The node count after it.
    nodes: int
    seconds: float = 0.0
    #: The position in the recipe of the stage during which it ran, and of its insertion if it is part of one.
    stage: int = 0
    insertion: int | None = None
    #: The level and the config under which it ran. A saved run does not keep them.
    context: PassContext | None = field(default=None, compare=False, repr=False)
    #: For another tool's pass, the file that it returned. A saved run does not keep it.
    file: SourceFile | None = field(default=None, compare=False, repr=False)
    #: What it had to tell the user, and whether each is a warning.
    remarks: tuple[tuple[str, bool], ...] = ()

    @property
    def name(self) -> str:
        return self.pass_.name

    @property
    def fidelity(self) -> Fidelity:
        return self.pass_.fidelity

    @property
    def inferred(self) -> bool:
        return self.pass_.inferred

    @property
    def steps(self) -> range:
        return range(self.start + 1, self.end + 1)


def _makes_kernel(rewrite: Rewrite) -> bool:
    return any(node and PRIMITIVE.of(node) for node in rewrite.after.values())


class _Stopped(BaseException):
    """Raised once the rewrite that a `StopAfter` names has been made.

    No `except Exception` in a pass can swallow it.
    """


class Recorder(Instrument):
    """Runs the stages of a recipe on a module, and adds to `trace` and `passes`, which may hold earlier stages."""

    def __init__(
        self, recipe: Recipe, start: Module, trace: list[Rewrite], passes: list[PassRecord], watch: Callable[[], None]
    ) -> None:
        self._recipe = recipe
        self._trace = trace
        self._passes = passes
        self._watch = watch
        self._plan = plan_of(recipe.stages)
        self._skips = {(place.rule, place.node): place for place in sorted(recipe.skips, key=lambda each: -each[2])}
        made = {record.insertion for record in passes}
        self._waiting = [number for number in range(len(recipe.insertions)) if number not in made]
        self._due: list[int] = []
        #: The places that the recipe names and the run has come to.
        self.reached: set[Place] = set()
        self._places: Places | None = None
        if recipe.skips or recipe.insertions or any(stage.stop for stage in self._plan):
            self._places = Places(start, trace)
        self._stage = 0
        self._insertion: int | None = None
        self._stop: Place | None = None
        #: The passes that are running, outermost first, of those that a run lists.
        self._running: list[Pass] = []
        self._nodes, self._began = 0, 0.0
        self._has_kernels = False
        self._context = PassContext.current()

    def run(self, module: Module, first: int = 0, calibration: Calibration | None = None) -> None:
        """Run the stages from the one at position `first`."""
        self._nodes, module.recorder = module.call_count, self
        self._has_kernels = bool(KernelBodies(module.nodes.values()))
        recipe, source = self._recipe, self._recipe.source
        requested = Requested(recipe.dims, recipe.shapes, recipe.opset, source.unequal, source.weights_folder)
        outer = self._context
        try:
            with outer.changed(instruments=(*outer.instruments, self)), aiming_at(recipe.target):
                self._context = PassContext.current()
                with setting(REQUESTED, requested), calibrating_on(calibration):
                    self._run_stages(module, first)
        finally:
            module.recorder = None
            self._context = outer  # the inner one refers back to us, and such a cycle would keep the run alive

    def _run_stages(self, module: Module, first: int) -> None:
        is_stopped = False
        for position, stage in enumerate(self._plan[first:], first):
            self._stage = position
            is_stopped = is_stopped and not isinstance(stage.pass_, StopAfter)
            if does_work(stage.pass_) and not is_stopped:
                is_stopped = not self._finishes(stage, module)
        self._stage, self._due, self._waiting = len(self._plan), [*self._due, *self._waiting], []
        self._insert_due(module)
        if self._recipe.target and (lowering := final_lowering(module)):
            Pipeline([lowering, *(self._plan[-1].off if self._plan else ())]).transform(module)

    def _finishes(self, stage: Stage, module: Module) -> bool:
        self._stop, finished = stage.stop, False
        with suppress(_Stopped):
            Pipeline([stage.pass_, *stage.off]).transform(module)
            finished = True
        if self._running:
            self._close_record(module)
        self._stop, self._running, self._insertion = None, [], None
        self._insert_due(module)
        return finished

    def _close_record(self, module: Module) -> None:
        record = self._passes[-1]
        record.seconds = time.perf_counter() - self._began
        record.file = module.file if record.steps else None
        if record.steps and (self._has_kernels or any(map(_makes_kernel, self._trace[record.start :]))):
            # Whether a node counts then depends on where it lies, which a rewrite alone does not tell.
            self._has_kernels = True
            self._nodes = record.nodes = module.call_count

    def _insert_due(self, module: Module) -> None:
        off = self._plan[min(self._stage, len(self._plan) - 1)].off if self._plan else ()
        while self._due:
            self._insertion = self._due.pop(0)
            with self._context.changed():  # and so not at the level of the preset that is running
                Pipeline([*self._recipe.insertions[self._insertion].passes, *off]).transform(module)
            self._insertion = None

    def _arrive(self, names: Collection[Place]) -> None:
        """A rewrite with these names has been made or skipped."""
        due = [number for number in self._waiting if self._recipe.insertions[number].after in names]
        self._due += due
        self._waiting = [number for number in self._waiting if number not in due]
        self.reached.update(self._recipe.insertions[number].after for number in due)
        if self._stop and self._stop in names:
            self.reached.add(self._stop)
            raise _Stopped
        if self._due and self._insertion is None and [each.resumable for each in self._running] == [True]:
            raise Interruption

    def allows(self, rule: str, root: int) -> bool:
        if self._places is None or not self._skips:
            return True
        names = self._places.upcoming(rule, root)
        skips = (skip for name in names if (skip := self._skips.get(name[:2])) and skip.occurrence <= name.occurrence)
        if not (matching := list(skips)):
            return True
        self.reached.update(matching)
        self._arrive(names)
        return False

    def record(self, rewrite: Rewrite) -> None:
        self._nodes += rewrite.node_delta
        record = self._passes[-1]
        record.end, record.nodes = len(self._trace) + 1, self._nodes
        self._trace.append(rewrite)
        self._watch()
        if self._places:
            names = self._places.upcoming(rewrite.rule, rewrite.root)
            self._places.follow(rewrite)
            # The name of another tool's pass stands for its last step.
            self._arrive((*names, Place(record.name)) if record.inferred and not rewrite.root else names)

    def remark(self, text: str, is_warning: bool) -> None:
        self._passes[-1].remarks += ((text, is_warning),)

    def before(self, module: Module, pass_: Pass) -> None:
        is_inside_a_whole = any(isinstance(each, Group) for each in self._running)
        if not is_inside_a_whole and (not isinstance(pass_, Group) or pass_.listed_whole):
            self._running.append(pass_)
            length = len(self._trace)
            current = PassContext.current()
            context = PassContext(current.opt_level, config=current.config)
            record = PassRecord(pass_, length, length, self._nodes, 0.0, self._stage, self._insertion, context)
            self._passes.append(record)
            self._watch()
            self._began = time.perf_counter()

    def after(self, module: Module, pass_: Pass) -> None:
        if self._running and pass_ is self._running[-1]:
            self._running.pop()
            self._close_record(module)
            if not self._running and self._insertion is None:
                self._insert_due(module)
