"""Checking values from a file or a user against type annotations."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir.attributes import Attributes

_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "a string", NoneType: "none"}
_WORDS |= {np.dtype: "an element type"}


def attribute_types(kind: type[Attributes]) -> dict[str, Any]:
    return _attribute_types(kind)  # type: ignore[arg-type]  # mypy takes the hash of instances for that of the class


@cache
def _attribute_types(kind: type[Attributes]) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):  # one by one, since the annotations of class variables need not resolve
        own = {name: hint for name, hint in inspect.get_annotations(base).items() if name in kind.defaults}
        hints |= get_type_hints(type(base.__name__, (), {"__annotations__": own, "__module__": base.__module__}))
    return {name: hints[name] for name in kind.defaults}


def check_attributes(op: Attributes) -> None:
    """For readers whose files can spell any value. An operator's flag is an integer, and may be given as true."""
    for name, value in op.attrs.items():
        if not fits(int(value) if type(value) is bool else value, hint := attribute_types(type(op))[name]):
            raise IllTyped(f"{name} of {type(op).__name__} must be {describe(hint)}")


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
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in args
    if origin in (Union, UnionType):
        return any(fits(value, arg) for arg in args)
    if origin in (Mapping, dict):
        return isinstance(value, Mapping) and all(fits(k, args[0]) and fits(v, args[1]) for k, v in value.items())
    if origin is tuple and args[-1] is not ...:
        return isinstance(value, list | tuple) and len(value) == len(args) and all(map(fits, value, args))
    if origin in (Sequence, tuple, list):
        return isinstance(value, list | tuple) and all(fits(item, args[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool)
    return hint is Any or isinstance(value, origin or hint)
