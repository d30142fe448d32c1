"""Checking the arguments of a pass against the annotations of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin, get_type_hints

from passlens.engine.errors import PassError
from passlens.engine.ir.attributes import REQUIRED

if TYPE_CHECKING:
    from passlens.engine.rewrite.passes import Pass

_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "a string", NoneType: "none"}


def parameter_types(kind: type[Pass]) -> dict[str, Any]:
    hints = get_type_hints(kind) if kind.defaults else {}
    return {name: hints[name] for name in kind.defaults}


def check_parameters(kind: type[Pass], arguments: Mapping[str, Any]) -> None:
    hints = parameter_types(kind) if arguments else {}
    for name, value in arguments.items():
        if name not in hints:
            raise PassError(f"{kind.name} has no parameter {name}; it takes {', '.join(hints) or 'none'}")
        if not _fits(value, hints[name]):
            raise PassError(f"{name} of {kind.name} must be {describe(hints[name])}, not {value!r}")
    for name, default in kind.defaults.items():
        if default is REQUIRED and name not in arguments:
            raise PassError(f"{kind.name} needs its parameter {name}, as in {kind.name}({name}=...)")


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
    return _WORDS.get(hint) or f"a {(origin or hint).__name__.lower()}"


def _fits(value: Any, hint: Any) -> bool:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in args
    if origin in (Union, UnionType):
        return any(_fits(value, arg) for arg in args)
    if origin in (Mapping, dict):
        return isinstance(value, Mapping) and all(_fits(k, args[0]) and _fits(v, args[1]) for k, v in value.items())
    if origin in (Sequence, tuple, list):
        return isinstance(value, list | tuple) and all(_fits(item, args[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool)
    return hint is Any or isinstance(value, origin or hint)
