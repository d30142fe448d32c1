"""The record of a pipeline at work: the model, and every rewrite that each pass made."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.recording.pipelines import PipelineLike, as_pipeline
from passlens.engine.errors import Cancelled, PassError, PasslensError
from passlens.engine.ir import Cursor, Module, Rewrite
from passlens.engine.ir.collector import PAUSE
from passlens.engine.ir.conditions import Condition, checklist, distinct
from passlens.engine.rewrite import Fidelity, Group, Instrument, Off, Pass, PassContext, Pipeline, Rule


@dataclass
class PassRecord:
    """What one pass did. Its rewrites are the steps after `start`, up to `end`."""

    pass_: Pass
    start: int
    end: int
    #: The node count after it.
    nodes: int
    seconds: float = 0.0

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


class Recording:
    """Step 0 is the model as loaded, and step N the state after the Nth rewrite; `run[N]` is that rewrite.

    `trace` and `passes` only grow, so other threads may read them, through cursors of their own, while it runs.
    """

    def __init__(
        self, start: Module, pipeline: Pipeline, skipped: Collection[tuple[str, int | None]] = (), title: str = "model"
    ) -> None:
        self.start, self.pipeline, self.title = start, pipeline, title
        #: The rule and root of each rewrite that is to be left out. A root of None leaves the rule out everywhere.
        self.skipped = frozenset(skipped)
        self.trace: list[Rewrite] = []
        self.passes: list[PassRecord] = []
        #: The last good module, once the run has ended.
        self.result = start
        #: What ended the run early.
        self.error: PasslensError | None = None
        self.ended = False
        #: For a fork, the run and the step after which `pipeline` takes over.
        self.forked_from: tuple[Self, int] | None = None
        #: The step at which it was saved, if it was read from a file.
        self.saved_step: int | None = None
        self._touching: tuple[int, dict[int, list[int]]] = 0, {}
        #: The step that `module_at` last gave, so that it reaches the next at the cost of one rewrite.
        self._visited = 0, start

    def execute(self, watch: Callable[[Self], None] | None = None) -> Self:
        """Run the pipeline, once. `watch` is called after each rewrite and before each pass; it may cancel."""
        if self.ended:
            return self
        module = self.cursor().seek(len(self))
        module.recorder = recorder = _Recorder(self, module, watch)
        context = PassContext.current()
        # Our passes leave the collector next to nothing, but a user's code may leave it arrays.
        is_ours = all(each.is_built_in or isinstance(each, Off) for each in self.pipeline.passes)
        try:
            with (
                PAUSE.held() if is_ours else nullcontext(),
                context.changed(instruments=(*context.instruments, recorder)),
            ):
                self.pipeline.apply(module)
        except Cancelled as error:
            self.error = error
            raise
        except Exception as error:
            where = f"{self.passes[-1].name}: " if self.passes else ""
            self.error = PassError(f"{where}{error if isinstance(error, PasslensError) else repr(error)}")
            raise self.error from error
        finally:
            module.recorder = None
            self.result, self.ended = module, True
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
        return f"<Run of {self.whole_pipeline} on {self.title}: {self.effect}>"

    @property
    def whole_pipeline(self) -> Pipeline:
        """The pipeline from step 0. That of a fork begins with the passes that it shares, each run to its end."""
        shared = self.forked_from[1] if self.forked_from else 0
        passes = [record.pass_ for record in self.passes if record.steps and record.start < shared]
        return Pipeline([*passes, *self.pipeline.passes])

    def cursor(self) -> Cursor:
        return Cursor(self.start, self.trace)

    def module_at(self, step: int) -> Module:
        """A module of your own at `step`. To visit many steps, use a `cursor`."""
        self._check(step)
        visited, module = self._visited
        cursor = Cursor(module, self.trace, visited) if abs(step - visited) < step else self.cursor()
        self._visited = step, cursor.seek(step)
        return cursor.module.copy()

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

    def diff(self, first: int = 0, last: int | None = None) -> Diff:
        """What changed between two steps; by default, in the whole run."""
        last = len(self) if last is None else last
        modules = self.module_at(first), self.module_at(last)
        return Diff.of(
            *modules, self.trace[first:last], any(each.inferred for each in self.passes_between(first, last))
        )

    def fork(self, step: int, pipeline: PipelineLike) -> Self:
        """A run that shares the first `step` rewrites and goes on with another pipeline, once it is executed."""
        self._check(step)
        fork = type(self)(self.start, as_pipeline(pipeline), self.skipped, self.title)
        fork.trace, fork.forked_from = self.trace[:step], (self, step)
        fork.passes = [replace(record, end=min(record.end, step)) for record in self.passes if record.start < step]
        if fork.passes:
            cut = fork.passes[-1]
            before = fork.passes[-2].nodes if len(fork.passes) > 1 else self.start.call_count
            cut.nodes = before + sum(rewrite.node_delta for rewrite in fork.trace[cut.start :])
        return fork

    def remaining(self, step: int) -> Pipeline:
        """The passes that went on after `step`, with which a fork can resume."""
        later = (record for record in self.passes if record.end > step or record.start >= step)
        return Pipeline([record.pass_ for record in later])

    def skip(self, step: int, everywhere: bool = False) -> Self:
        """This run without one rewrite, or without its rule `everywhere`, once it is executed."""
        rewrite = self[step].rewrite
        parent, shared = self.forked_from or (self, 0)
        if step <= shared:
            shared, passes = step - 1, [*parent.remaining(step - 1).passes, *self.pipeline.passes]
            again = parent.fork(shared, Pipeline(passes))
        elif self.forked_from:
            again = parent.fork(shared, self.pipeline)
        else:
            again = type(self)(self.start, self.pipeline, title=self.title)
        again.skipped = self.skipped | {(rewrite.rule, None if everywhere else rewrite.root)}
        return again


class NoSuchStep(PasslensError, IndexError):
    """A step past the end of a run."""


class Step:
    """One rewrite of a run."""

    def __init__(self, run: Recording, number: int) -> None:
        self.run, self.number = run, number
        self.rewrite = run.trace[number - 1]
        self.record = run.pass_at(number)

    @cached_property
    def before(self) -> Module:
        return self.run.module_at(self.number - 1)

    @cached_property
    def after(self) -> Module:
        module = self.before.copy()
        module.redo(self.rewrite)
        return module

    @cached_property
    def diff(self) -> Diff:
        return Diff.of(self.before, self.after, [self.rewrite], self.record.inferred)

    @property
    def rule(self) -> Rule | None:
        """The rule that fired, unless the pass is not made of rules or is a user's that a saved run lacks."""
        return next((rule for rule in self.record.pass_.select() if rule.name == self.rewrite.rule), None)

    @property
    def conditions(self) -> list[Condition]:
        """The conditions that the rewrite met, found by running its rule again."""
        rewrite = self.rewrite
        for rule in self.record.pass_.select() if rewrite.root in self.before.nodes else ():
            if rule.name == rewrite.rule and rule.admits(type(self.before[rewrite.root].op)):
                with checklist() as met:
                    if rule.attempt(self.before, rewrite.root, {}):
                        return distinct(met)
        return []

    def __repr__(self) -> str:
        rewrite = self.rewrite
        root = rewrite.before.get(rewrite.root)
        at = f" at {root.describe(rewrite.root)}" if root else ""
        within = "" if rewrite.rule == self.record.name else f" ({self.record.name})"
        return f"#{self.number} {rewrite.rule}{within}{at}"


class _Recorder(Instrument):
    def __init__(self, run: Recording, module: Module, watch: Callable[[Any], None] | None) -> None:
        self._run, self._watch = run, watch
        self._nodes = module.call_count
        self._began = 0.0
        #: The group that is running and is listed whole.
        self._open: Pass | None = None

    def allows(self, rule: str, root: int) -> bool:
        skipped = self._run.skipped
        return not skipped or ((rule, root) not in skipped and (rule, None) not in skipped)

    def record(self, rewrite: Rewrite) -> None:
        self._nodes += rewrite.node_delta
        record = self._run.passes[-1]
        record.end, record.nodes = len(self._run) + 1, self._nodes
        self._run.trace.append(rewrite)
        if self._watch:
            self._watch(self._run)

    def before(self, module: Module, pass_: Pass) -> None:
        if self._open is None and (not isinstance(pass_, Group) or pass_.listed_whole):
            self._open = pass_ if isinstance(pass_, Group) else None
            self._run.passes.append(PassRecord(pass_, len(self._run), len(self._run), self._nodes))
            if self._watch:
                self._watch(self._run)
            self._began = time.perf_counter()

    def after(self, module: Module, pass_: Pass) -> None:
        if pass_ is self._open or (self._open is None and not isinstance(pass_, Group)):
            self._open = None
            self._run.passes[-1].seconds = time.perf_counter() - self._began
