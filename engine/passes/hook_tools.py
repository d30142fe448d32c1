"""Helpers for hooks: finding things by name, attributes as text, and shapes as lists."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from passlens.engine.errors import IllTyped, PassError
from passlens.engine.formats.text import parse
from passlens.engine.formats.text.literal_printer import LiteralPrinter, name_text
from passlens.engine.hooks import HOOKS, Function, Hook
from passlens.engine.ir import OPERATORS, Builder, Dim, Operator, OperatorValue, Ref, dtypes, sizes
from passlens.engine.passes.layout.pack_functions import to_shape
from passlens.engine.passes.registry import all_passes, find_pass

#: Plain functions, for `get_packed_func` to find: `@FUNCTIONS.register("my_function")`.
FUNCTIONS: Hook[Function] = Hook("PackedFunc")


def get_packed_func(name: str) -> Any:
    """The registered function, the hook or the pass of this name."""
    all_passes()  # their modules register hooks and functions too
    if found := FUNCTIONS.get(name) or HOOKS.get(name):
        return found
    try:
        return find_pass(name)
    except PassError as error:
        raise PassError(f"there is no function or hook called {name[:80]}, and {error}") from None


def attr_dict(op: Operator) -> dict[str, str]:
    """The attributes that differ from their defaults, spelled as in IR text: `{"strides": "[2, 2]"}`."""
    speller = LiteralPrinter(whole=True, renumber=False)
    return {name: speller.value(value) for name, value in op.attrs.items()}


def from_attr_dict(operator: str, attrs: Mapping[str, str]) -> Operator:
    """The operator whose `attr_dict` is `attrs`."""
    if operator not in OPERATORS:
        raise IllTyped(f"there is no operator {operator[:80]!r}")
    spelled = ", ".join(f"{name_text(name)}={value}" for name, value in attrs.items())
    parsed: Operator = parse(f"fn main() {{ op {operator}({spelled}) }}").result.as_a(OperatorValue).operator
    return parsed


def shape_to_int_array(shape: Iterable[Dim]) -> list[int]:
    """A static shape as a list of integers, each of which fits in 32 bits."""
    dims = list(to_shape(shape))
    if max(dims, default=0) > sizes.MAX_SIZE:
        raise IllTyped(f"the size {max(dims)} does not fit in 32 bits")
    return dims


def shape_to_array(b: Builder, shape: Iterable[Dim]) -> list[Ref]:
    """A static shape as a list of int32 constants."""
    return [b.const(size, dtypes.INT32) for size in shape_to_int_array(shape)]
