"""Checking values from a file or a user against type annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import call
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from passlens.engine.ir.attributes import Attributes

_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "a string", NoneType: "none"}
_WORDS |= {np.dtype: "an element type", Any: "any value"}
_LISTS = (list, tuple)


def attribute_types(kind: type[Attributes]) -> dict[str, Any]:
    return _attribute_types(kind)  # type: ignore[arg-type]  # mypy takes the hash of instances for that of the class


@cache
def _attribute_types(kind: type[Attributes]) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):  # one by one, since the annotations of class variables need not resolve
        own = {name: hint for name, hint in inspect.get_annotations(base).items() if name in kind.defaults}
        hints |= get_type_hints(type(base.__name__, (), {"__annotations__": own, "__module__": base.__module__}))
    return {name: hints[name] for name in kind.defaults}


def describe(hint: Any) -> str:
    """The values that a type allows, in words."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, args))
    if origin in (Union, UnionType):
        return " or ".join(map(describe, args))
    if origin in (Mapping, dict):
        return f"a mapping from {describe(args[0])} to {describe(args[1])}"
    if origin in (Sequence, tuple, list):
        return f"a list, each item {describe(args[0])}"
    return _WORDS.get(origin or hint) or f"a {(origin or hint).__name__.lower()}"


def fits(value: Any, hint: Any) -> bool:
    return bool(predicate(hint)(value))


@cache
def predicate(hint: Any) -> Callable[[Any], object]:
    """A function that tells whether a value fits a type annotation."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: value in args
    if origin not in (Union, UnionType, Mapping, dict, Sequence, tuple, list):
        if hint in (int, float):
            return lambda value: type(value) is hint or (isinstance(value, (int, hint)) and type(value) is not bool)
        kind = object if hint is Any else origin or hint
        return lambda value: isinstance(value, kind)
    tests = [predicate(arg) for arg in args if arg is not ...]
    first, last = tests[0], tests[-1]
    if origin in (Union, UnionType):
        return lambda value: type(value) in args or any(test(value) for test in tests)
    if origin in (Mapping, dict):
        return lambda value: isinstance(value, Mapping) and all(map(first, value)) and all(map(last, value.values()))
    if origin is tuple and args[-1] is not ...:
        return lambda value: isinstance(value, _LISTS) and len(value) == len(tests) and all(map(call, tests, value))
    return lambda value: isinstance(value, _LISTS) and all(map(first, value))
