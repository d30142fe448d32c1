"""The interpreter. Calls and branches go on a stack of its own, so a program may nest them to any depth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passlens.engine.errors import Cancelled, ExecutionError
from passlens.engine.execute.plan import Instruction, ScopePlan
from passlens.engine.execute.values import describe, scalars_as_arrays
from passlens.engine.ir import Call, Fn, If
from passlens.engine.ir.context_variables import setting
from passlens.engine.ops import Kill

#: Called with the id and value of each node that runs. What it returns, unless None, takes the value's place.
Observer: TypeAlias = Callable[[int, Any], Any]
#: The live values of one call of a function, by node id.
Frame: TypeAlias = dict[int, Any]

MAX_DEPTH = 1_000_000
#: Enough for a loop over any seeded sequence, and reached in about a second by a small loop that never ends.
SEEDED_TURNS = 20_000

_max_turns = ContextVar[int | None]("max_turns", default=None)


def bounded_turns(max_turns: int | None = SEEDED_TURNS) -> AbstractContextManager[object]:
    """In this block, calling one loop body or function more than `max_turns` times raises TooManyIterations.

    Each run counts for itself, so the outcome does not depend on time or on other runs. None lifts the bound.
    """
    return setting(_max_turns, max_turns)


class Closure:
    """A function value at run time. A kernel may call it like any Python function."""

    __slots__ = ("body", "captured", "id", "machine", "node")

    def __init__(self, machine: Machine, function: Instruction, captured: Frame) -> None:
        self.machine = machine
        self.node = function.node
        self.body = function.blocks[0]
        self.captured = captured
        self.id = function.id

    def __call__(self, *arguments: Any) -> Any:
        if self.is_kernel:
            self.machine.count_turn(self)
            return self.body.kernel(*arguments)  # type: ignore[misc]
        return self.machine.run(self.machine.enter(self, arguments))[0]

    @property
    def is_kernel(self) -> bool:
        return self.body.kernel is not None and not self.machine.watched


class RunningScope(NamedTuple):
    """A block that is being executed: one entry of the machine's stack."""

    block: ScopePlan
    frame: Frame
    remaining: Iterator[Instruction]


class ExecutionStopped(Exception):
    """An exception that ends an execution from inside a kernel, and passes through the kernels that called it."""


class NodeFailed(ExecutionStopped, ExecutionError):
    """An error that already names its node."""


class TooManyIterations(NodeFailed):
    """A loop or a recursion passed the bound that `bounded_turns` set. It may only be long, and not endless."""


class Machine:
    """The interpreter's state during one execution. `functions` gives the instruction that makes a global function."""

    def __init__(
        self, functions: Callable[[str], Instruction], observe: Observer | None = None, sees_all: bool = True
    ) -> None:
        self.functions, self.observe = functions, observe
        #: The Kill of each variable that one has dropped.
        self.killed: dict[int, Instruction] = {}
        #: Every node must be seen to run, so no call takes a short cut.
        self.watched = observe is not None and sees_all
        self._max_turns = _max_turns.get()
        self._turns = Counter[int]()

    def count_turn(self, function: Closure) -> None:
        if self._max_turns is not None:
            self._turns[function.id] += 1
            if self._turns[function.id] > self._max_turns:
                raise TooManyIterations(f"a loop or a recursion has not ended after {self._max_turns:,} turns")

    def run(self, current: RunningScope) -> list[Any]:
        """Run a block and return its results."""
        try:
            return self._run(current)
        except KeyError as error:
            raise _missing(error, self.killed) or error from None

    def _run(self, current: RunningScope) -> list[Any]:
        waiting: list[tuple[RunningScope, Instruction]] = []
        while True:
            if (instruction := self._advance(current)) is not None:
                started = CONTROL[type(instruction.node.op)](self, instruction, current.frame)
                if type(started) is not RunningScope:
                    self._finish(instruction, current.frame, started)
                    del started
                    continue
                if not instruction.tail or self.watched:
                    waiting.append((current, instruction))
                    if len(waiting) > MAX_DEPTH:
                        raise ExecutionError(f"calls nest more than {MAX_DEPTH:,} deep; does the recursion end?")
                current = started
            elif waiting:
                ended, (current, instruction) = current, waiting.pop()
                self._finish(instruction, current.frame, _results(ended)[0])
                del ended
            else:
                return _results(current)

    def enter(self, function: Closure, arguments: Sequence[Any]) -> RunningScope:
        self.count_turn(function)
        body = function.body
        if len(arguments) != len(body.params):
            raise ExecutionError(f"a function of {len(body.params)} parameters was given {len(arguments)} arguments")
        frame = {**function.captured, body.own_name: function}
        for id, argument in zip(body.params, arguments, strict=True):
            frame[id] = self._observed(id, scalars_as_arrays(argument))
        for id in body.unread:
            del frame[id]
        return self.visit(body, frame)

    def visit(self, block: ScopePlan, frame: Frame) -> RunningScope:
        frame.update(block.constants)
        for id, name in block.globals.items():
            frame[id] = self.function(name)
        return RunningScope(block, frame, iter(block.instructions))

    def function(self, name: str) -> Closure:
        return Closure(self, self.functions(name), {})

    def _advance(self, current: RunningScope) -> Instruction | None:
        """Runs kernels up to the next instruction of control flow, or to the end of the block."""
        frame, observe, ndarray = current.frame, self.observe, np.ndarray
        read = frame.__getitem__
        for instruction in current.remaining:
            if (kernel := instruction.kernel) is None:
                return instruction
            try:
                value = kernel(*map(read, instruction.reads))
            except (ExecutionStopped, Cancelled):
                raise
            except Exception as error:
                raise _missing(error, self.killed) or _failure(instruction, frame, error) from error
            if type(value) is not ndarray:
                value = scalars_as_arrays(value)
            frame[instruction.id] = value if observe is None else self._observed(instruction.id, value)
            del value
            for id in instruction.frees:
                del frame[id]
        return None

    def _finish(self, instruction: Instruction, frame: Frame, value: Any) -> None:
        frame[instruction.id] = self._observed(instruction.id, value)
        for id in instruction.frees:
            frame.pop(id, None)

    def _observed(self, id: int, value: Any) -> Any:
        replacement = None if self.observe is None else self.observe(id, value)
        return value if replacement is None else replacement

    def _closure(self, instruction: Instruction, frame: Frame) -> Closure:
        return Closure(self, instruction, {id: frame[id] for id in instruction.reads})

    def _branch(self, instruction: Instruction, frame: Frame) -> RunningScope:
        condition = frame[instruction.reads[0]]
        if np.size(condition) != 1:
            raise NodeFailed(f"the condition of {_title(instruction)} is {describe(condition)}; it must be one boolean")
        return self.visit(instruction.blocks[0 if condition else 1], frame)

    def _call(self, instruction: Instruction, frame: Frame) -> Any:
        callee, *arguments = map(frame.__getitem__, instruction.reads)
        if type(callee) is not Closure or callee.is_kernel:
            try:
                return scalars_as_arrays(callee(*arguments))
            except (ExecutionStopped, Cancelled):
                raise
            except Exception as error:
                raise _failure(instruction, frame, error) from error
        for id in instruction.frees:  # the callee can then free an argument as soon as it is done with it
            frame.pop(id, None)
        return self.enter(callee, arguments)

    def _kill(self, instruction: Instruction, frame: Frame) -> tuple[()]:
        for variable in instruction.reads:
            del frame[variable]
            self.killed[variable] = instruction
        return ()


#: For each kind of control flow: its value, or the visit that will give it.
CONTROL: dict[type, Callable[[Machine, Instruction, Frame], Any]] = {
    Fn: Machine._closure,
    If: Machine._branch,
    Call: Machine._call,
    Kill: Machine._kill,
}


def _results(ended: RunningScope) -> list[Any]:
    block, frame, _ = ended
    results = [frame[id] for id in block.results]
    for id in block.frees:
        del frame[id]
    return results


def _title(instruction: Instruction) -> str:
    node = instruction.node
    return f"{node.op.label} {node.name or node.value_name or f'#{instruction.id}'}"


def _missing(error: Exception, killed: dict[int, Instruction]) -> NodeFailed | None:
    kill = killed.get(error.args[0]) if type(error) is KeyError and error.args else None
    return NodeFailed(f"the variable #{kill.reads[0]} is read after {_title(kill)} has dropped it") if kill else None


def _failure(instruction: Instruction, frame: Frame, error: Exception) -> NodeFailed:
    operands = ", ".join(describe(frame.get(id)) for id in instruction.reads[:8]) + (
        ", ..." if len(instruction.reads) > 8 else ""
    )
    return NodeFailed(f"{_title(instruction)} cannot run on ({operands}): {str(error) or type(error).__name__}")
