"""Turning the literals that a pipeline can spell into element types, arrays and operators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine.errors import PassError, did_you_mean
from passlens.engine.formats import wellformed
from passlens.engine.ir import OPERATORS, Array, DType, Operator, dtypes
from passlens.engine.ir.operator import no_such_operator
from passlens.engine.ir.type_hints import attribute_types, fits
from passlens.engine.ops import Foreign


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
