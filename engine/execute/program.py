"""Running a module, or a part of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError
from passlens.engine.execute.feeds import checked_feed, handed_out, output_names
from passlens.engine.execute.hardware import Hardware, Usage, is_placed
from passlens.engine.execute.kernel_cache import KernelCache
from passlens.engine.execute.machine import Machine, Observer
from passlens.engine.execute.plan import Instruction, Planner
from passlens.engine.execute.profiling import MemoryMeter, Profile
from passlens.engine.execute.tuning import ShapeChanged, ShapeRecorder, Tuner
from passlens.engine.execute.values import describe
from passlens.engine.ir import MAIN, Const, Module
from passlens.engine.ir.allocator import keep_freed_memory
from passlens.engine.ir.annotations import CPS
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.ops.kernels.seeds import seeded

# numpy copies a broadcast operand unless its rows fill a buffer, so a smaller buffer is faster.
_BUFFER_ELEMENTS = 1024


class Program:
    """A module with its kernels bound and its weights aligned. The module must not change while it is in use.

    With a `seed`, random operators draw the same numbers in every run.
    """

    def __init__(self, module: Module) -> None:
        refuse_broken(module)
        self.module = module
        self._kernels = KernelCache(module)
        self._functions: dict[str, Instruction] = {}

    def run(self, feed: Mapping[str, Any], observe: Observer | None = None, seed: int | None = None) -> dict[str, Any]:
        """The results by name. `observe` sees every node that runs, in every scope, and may keep the values."""
        if not isinstance(observe, Hardware) and self._is_placed:
            observe = Hardware(self.module, observe)
        return self._run(Machine(self.function, observe), feed, seed)

    def _run(self, machine: Machine, feed: Mapping[str, Any], seed: int | None) -> dict[str, Any]:
        arguments = checked_feed(self.module, feed)
        if CPS.of(self.module.main.node):
            arguments.append(lambda result: result)
        with _computing(seed):
            started = machine.enter(machine.function(MAIN), arguments)
            del arguments  # so that an input is freed after its last use
            (result,) = machine.run(started)
        names = output_names(self.module)
        if len(names) > 1 and not (isinstance(result, tuple) and len(result) == len(names)):
            raise ExecutionError(f"the model names {len(names)} outputs but returns {describe(result)}")
        return dict(zip(names, handed_out(result if len(names) > 1 else (result,)), strict=True))

    def values(self, feed: Mapping[str, Any], ids: Iterable[int], seed: int | None = None) -> dict[int, Any]:
        """The value of each of these nodes in a whole run: the last if it ran often, and none if it never did."""
        wanted, nodes = set(ids), self.module.nodes
        found = {id: self._kernels.constant(id, op.tensor) for id in wanted if isinstance(op := nodes[id].op, Const)}

        def keep(id: int, value: Any) -> None:
            if id in wanted:
                found[id] = value

        self.run(feed, keep, seed)
        return found

    def evaluate(
        self, targets: Iterable[int], known: Mapping[int, Any], observe: Observer | None = None, seed: int | None = None
    ) -> dict[int, Any]:
        """The values of some nodes, of any scope, from the `known` values of others. Only what lies between runs."""
        block = Planner(self.module, self._kernels, known).plan(list(targets))
        machine = Machine(self.function, observe)
        with _computing(seed):
            return dict(zip(block.results, machine.run(machine.visit(block, {})), strict=True))

    def profile(self, feed: Mapping[str, Any], seed: int | None = None) -> Profile:
        """Runs the module node by node, as it stands, and measures it."""
        self.function(MAIN)
        meter = MemoryMeter(self.module.nodes, {ref.id for ref in self.module.inputs})
        self.run(feed, meter, seed)
        return meter.profile

    def usage(self, feed: Mapping[str, Any], seed: int | None = None) -> Usage:
        """Runs the module, and counts the bytes that it copies between devices, allocates and holds in each scope."""
        hardware = Hardware(self.module)
        self.run(feed, hardware, seed)
        return hardware.usage

    @cached_property
    def _is_placed(self) -> bool:
        return is_placed(self.module)

    def function(self, name: str) -> Instruction:
        """The plan of a global function."""
        if name not in self._functions:
            self._functions[name] = Planner(self.module, self._kernels).function(name)
        return self._functions[name]


class TunedProgram(Program):
    """A program that records shapes on its first executions, and then uses a plan tuned to them while they hold."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._survey = ShapeRecorder()
        self._tuned: Callable[[str], Instruction] | None = None

    def run(self, feed: Mapping[str, Any], observe: Observer | None = None, seed: int | None = None) -> dict[str, Any]:
        if observe is not None or self._is_placed:
            return super().run(feed, observe, seed)
        if self._tuned is not None:
            with suppress(ShapeChanged):
                return self._run(Machine(self._tuned), feed, seed)
        results = self._run(Machine(self.function, self._survey, sees_all=False), feed, seed)
        self._tuned = cache(partial(_tuned_function, self.module, self._kernels, self._survey))
        return results


def _tuned_function(module: Module, kernels: KernelCache, survey: ShapeRecorder, name: str) -> Instruction:
    return Tuner(module, kernels, survey).function(name)


def prepare(module: Module) -> Program:
    """A program for the module as it stands now, to be run many times."""
    return TunedProgram(module.copy())


def execute(
    module: Module, feed: Mapping[str, Any], observe: Observer | None = None, seed: int | None = None
) -> dict[str, Any]:
    """Runs the module once, node by node."""
    return Program(module).run(feed, observe, seed)


def evaluate(
    module: Module,
    targets: Iterable[int],
    known: Mapping[int, Any],
    observe: Observer | None = None,
    seed: int | None = None,
) -> dict[int, Any]:
    """The values of the nodes `targets`, from the `known` values by id. Only the nodes between them run."""
    return Program(module).evaluate(targets, known, observe, seed)


@contextmanager
def _computing(seed: int | None) -> Iterator[None]:
    keep_freed_memory()
    # Overflow and NaN are results like any other.
    with np.errstate(all="ignore"), seeded(seed):
        np.setbufsize(_BUFFER_ELEMENTS)  # leaving errstate restores it
        yield
