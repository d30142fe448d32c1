"""Recursion that does not use Python's stack, for programs of any depth."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

#: A function that writes `result = yield f(x)` where a recursive one would write `result = f(x)`.
Deep: TypeAlias = Generator[Any, Any, T]


def unwind(call: Deep[T]) -> T:
    """Run a `Deep` recursion and return its result. An exception ends all of it: the nested callers cannot catch it."""
    stack: list[Deep[Any]] = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
    return result
