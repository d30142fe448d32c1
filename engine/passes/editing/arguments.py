"""Turning the literals that a pipeline can spell into element types, arrays and operators, and back."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine.errors import PassError, did_you_mean
from passlens.engine.formats import wellformed
from passlens.engine.ir import OPERATORS, Array, DType, Operator, Ref, Refusal, dtypes
from passlens.engine.ir.operator import no_such_operator
from passlens.engine.ir.type_hints import attribute_types, fits
from passlens.engine.ops import Foreign
from passlens.engine.passes.spelling import parse_arguments

#: Stands for a value that a pipeline cannot spell.
NOT_PLAIN: Any = object()


def element_type(name: str) -> DType:
    """The element type of a name such as `f16` or `float16`."""
    known = {each: short for short in dtypes.SHORT_NAMES for each in (short, dtypes.dtype_of(short).name)}
    if name not in known:
        hint = did_you_mean(name, known, f"they are {', '.join(dtypes.SHORT_NAMES)}")
        raise PassError(f"there is no element type {name[:80]}; {hint}")
    return dtypes.dtype_of(known[name])


def array_of(value: Any, dtype: DType) -> Array:
    """A number or nested lists as an array. A float is rounded to a narrower float, but no other loss is allowed."""
    try:
        given = np.asarray(value)
        if dtype == dtypes.STRING and given.dtype.kind == "U":
            return given.astype(dtype)
        if given.dtype.kind not in "biuf" or dtype == dtypes.STRING:
            raise ValueError(value)
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        is_kept = np.isfinite(array) == np.isfinite(given) if dtypes.is_float(dtype) else array == given
        if not np.all(is_kept):
            raise ValueError(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise PassError(f"{str(value)[:80]} is not a tensor of {dtypes.short_name(dtype)}") from error
    return array


def operator_named(name: str, attributes: Mapping[str, Any]) -> Operator:
    kind = OPERATORS.get(name)
    if kind is None or not kind.computes or issubclass(kind, Foreign):
        raise PassError(no_such_operator(name[:80]))
    return operator_of(kind, attributes)


def operator_of(kind: type[Operator], attributes: Mapping[str, Any]) -> Operator:
    hints, values = attribute_types(kind), dict(attributes)
    for name, value in attributes.items():
        if name not in hints:
            hint = did_you_mean(name, hints, f"it has {', '.join(hints)}")
            raise PassError(f"{kind.name} has no attribute {name[:80]}; {hint}")
        if isinstance(value, str) and fits(dtypes.FLOAT32, hints[name]):
            values[name] = element_type(value)
        elif type(value) is int and fits(0.5, hints[name]):
            values[name] = float(value)
    try:
        return wellformed.operator(kind, values)
    except ValueError as error:
        raise PassError(str(error)) from error


def plain(value: Any) -> Any:
    """An attribute's value as a pipeline's literal, or NOT_PLAIN. A float32 gets its few digits."""
    if isinstance(value, np.dtype):
        return dtypes.short_name(value)
    if type(value) in (list, tuple):
        items = [*map(plain, value)]
        return NOT_PLAIN if any(each is NOT_PLAIN for each in items) else items
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            narrow = np.float32(value)
        return NOT_PLAIN if value != value else float(str(narrow)) if float(narrow) == value else value
    return value if value is None or type(value) in (bool, int, str) else NOT_PLAIN


def small_value(constant: Ref, most: int) -> Any:
    """The elements of a constant as a literal. NOT_PLAIN if it has more than `most`, or they cannot be read."""
    try:
        if not 0 < constant.tensor.size <= most:
            return NOT_PLAIN
        elements = constant.array.tolist()
    except Refusal:
        return NOT_PLAIN
    is_wide = constant.dtype == np.float64 and plain(elements) is not NOT_PLAIN
    return elements if is_wide else plain(elements)


def literal_text(value: Any) -> str:
    """A literal as a user would type it: without quotes where a bare word means the same."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{literal_text(key)}: {literal_text(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal_text, value))}]"
    if isinstance(value, str) and value.isascii() and value.isidentifier() and not keyword.iskeyword(value):
        return value if parse_arguments(f"({value})", value)[0] == [value] else repr(value)
    return repr(value).lower() if value is None or isinstance(value, bool) else repr(value)
