"""A run: a model, a pipeline, and every rewrite that the pipeline made."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass

from passlens.engine.debug.diff import Diff
from passlens.engine.errors import Cancelled, PassError, PasslensError
from passlens.engine.ir import Cursor, Module, Rewrite
from passlens.engine.rewrite import Fidelity, Group, Instrument, Pass, PassContext, Pipeline


@dataclass
class PassRecord:
    """What one pass did. Its rewrites are the steps after `start`, up to `end`."""

    name: str
    fidelity: Fidelity
    start: int
    end: int
    #: The node count after it.
    nodes: int
    seconds: float = 0.0

    @property
    def steps(self) -> range:
        return range(self.start + 1, self.end + 1)


class Run:
    """Step 0 is the model as loaded, and step N the state after the Nth rewrite.

    `trace` and `passes` only grow, so other threads may read them, through cursors of their own, while it runs.
    """

    def __init__(self, start: Module, pipeline: Pipeline, skipped: Collection[tuple[str, int]] = ()) -> None:
        self.start, self.pipeline = start, pipeline
        #: The rule and root of each rewrite that is to be left out.
        self.skipped = frozenset(skipped)
        self.trace: list[Rewrite] = []
        self.passes: list[PassRecord] = []
        #: The last good module, once the run has ended.
        self.result = start
        #: What ended the run early.
        self.error: PasslensError | None = None

    def execute(self, watch: Callable[[Run], None] | None = None) -> Run:
        """Run the pipeline. `watch` is called after each rewrite and before each pass, and may raise `Cancelled`."""
        module = self.start.copy()
        module.recorder = recorder = _Recorder(self, watch)
        context = PassContext.current()
        try:
            with context.changed(instruments=(*context.instruments, recorder)):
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
            self.result = module
        return self

    def __len__(self) -> int:
        return len(self.trace)

    def cursor(self) -> Cursor:
        return Cursor(self.start, self.trace)

    def module_at(self, step: int) -> Module:
        """A module of your own at `step`. To visit many steps, use a `cursor`."""
        return self.cursor().seek(step)

    def pass_at(self, step: int) -> PassRecord:
        """The pass that made the rewrite `step`."""
        return self.passes[bisect_left(self.passes, step, key=lambda record: record.end)]

    def diff(self, first: int, last: int) -> Diff:
        return Diff.of(self.module_at(first), self.module_at(last), self.trace[first:last])


class _Recorder(Instrument):
    def __init__(self, run: Run, watch: Callable[[Run], None] | None) -> None:
        self._run, self._watch = run, watch
        self._nodes = run.start.call_count
        self._began = 0.0

    def allows(self, rule: str, root: int) -> bool:
        return (rule, root) not in self._run.skipped

    def record(self, rewrite: Rewrite) -> None:
        self._nodes += rewrite.node_delta
        record = self._run.passes[-1]
        record.end, record.nodes = len(self._run) + 1, self._nodes
        self._run.trace.append(rewrite)
        if self._watch:
            self._watch(self._run)

    def before(self, module: Module, pass_: Pass) -> None:
        if not isinstance(pass_, Group):
            self._run.passes.append(PassRecord(pass_.name, pass_.fidelity, len(self._run), len(self._run), self._nodes))
            if self._watch:
                self._watch(self._run)
            self._began = time.perf_counter()

    def after(self, module: Module, pass_: Pass) -> None:
        if not isinstance(pass_, Group):
            self._run.passes[-1].seconds = time.perf_counter() - self._began
