"""Attempts: the decisions of a pass, each with the conditions that it met and the one that it failed.

A run stores none of them. To explain a pass, the debugger runs it again inside `recorded_attempts`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Ref, Refusal
from passlens.engine.ir.conditions import WELL_TYPED, Condition, checklist
from passlens.engine.ir.context_variables import setting

T = TypeVar("T")
#: A function that takes a node first, and refuses through `require`. Users read its name and its docstring.
Decide: TypeAlias = Callable[..., Any]


class NotApplicable(Refusal):
    """A refusal of a node that the decision is not meant for, which is therefore no near miss."""


class Outcome(NamedTuple):
    """How one decision went at one place."""

    decide: Decide
    #: The nodes that it is about, the root first.
    nodes: tuple[Ref, ...]
    met: tuple[Condition, ...]
    failed: Condition | None
    is_applicable: bool


_outcomes: ContextVar[list[Outcome] | None] = ContextVar("outcomes", default=None)


def attempt(decide: Callable[..., T], root: Ref, *arguments: Any) -> T | Refusal:
    """`decide(root, *arguments)`, or its refusal. The attempt is about `root` and the arguments that are nodes."""
    if (outcomes := _outcomes.get()) is None:
        return _answer(decide, root, arguments)
    with checklist() as met:
        answer = _answer(decide, root, arguments)
    nodes = (root, *(each for each in arguments if isinstance(each, Ref)))
    failed = answer.condition if isinstance(answer, Refusal) else None
    outcomes.append(Outcome(decide, nodes, tuple(met), failed, not isinstance(answer, NotApplicable)))
    return answer


def is_recording() -> bool:
    """Whether attempts are being recorded, so that evidence which costs time is worth gathering."""
    return _outcomes.get() is not None


@contextmanager
def recorded_attempts() -> Iterator[list[Outcome]]:
    """Collect the outcome of each attempt that is made inside the block."""
    outcomes: list[Outcome] = []
    with setting(_outcomes, outcomes):
        yield outcomes


def _answer(decide: Callable[..., T], root: Ref, arguments: tuple[Any, ...]) -> T | Refusal:
    try:
        return decide(root, *arguments)
    except Refusal as refusal:
        return refusal.with_traceback(None)  # the caller's frame would hold it in a cycle
    except IllTyped as error:
        return Refusal(WELL_TYPED, found=str(error))
