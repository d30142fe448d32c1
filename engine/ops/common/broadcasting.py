"""Broadcasting, of symbolic shapes and of the symbolic values of small tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Dim, DType, Shape, TensorType, dtypes, sizes


def broadcast_shapes(*shapes: Shape | None) -> Shape | None:
    """The shape that these broadcast to, or None if a rank is unknown."""
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if shape and shape != result:
            longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
            extra = len(longer) - len(shorter)
            result = longer[:extra] + tuple(map(_broadcast_sizes, longer[extra:], shorter))
    return result


def broadcast_values(element: Callable[..., Any], result: TensorType, *operands: TensorType) -> tuple[Any, ...] | None:
    """`element` at each position of `result`, given None for an operand's element that is not known."""
    if all(operand.values is None for operand in operands):
        return None
    return representable(tuple(map(element, *(_spread(operand, result) for operand in operands))), result.dtype)


def representable(values: tuple[Any, ...], dtype: DType) -> tuple[Any, ...] | None:
    """`values`, forgetting each that might have overflowed `dtype`. None if nothing is left."""
    if dtype != dtypes.BOOL:
        values = tuple(value if value is not None and _fits(value, dtype) else None for value in values)
    return values if any(value is not None for value in values) else None


def value_array(tensor: TensorType) -> Array:
    """The known values of a tensor, as an array of objects."""
    return np.array(tensor.values, object).reshape(tensor.static_shape or ())


def _broadcast_sizes(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
        raise IllTyped(f"the sizes {a} and {b} do not broadcast")
    return sizes.broadcast(a, b)


def _spread(operand: TensorType, result: TensorType) -> Any:
    shape, count = result.static_shape or (), int(result.size)  # type: ignore[arg-type]
    if operand.values is None or operand.static_shape is None:
        return (None,) * count
    if len(operand.values) in (1, count):
        return operand.values * count if len(operand.values) == 1 else operand.values
    return np.broadcast_to(value_array(operand), shape).flat


def _fits(value: Dim, dtype: DType) -> bool:
    least, most = dtypes.integer_range(dtype)
    low, high = sizes.bounds(value)
    if least <= low and high <= most:
        return True
    # A product of sizes counts the elements of something in memory: 64 bits hold a modest multiple, and 32 bits itself.
    greatest, power = {dtypes.INT64: (sizes.MAX_SIZE, 2), dtypes.INT32: (1, 1)}.get(dtype, (0, 0))
    return isinstance(value, sizes.Expr) and all(
        abs(factor) <= (greatest if monomial else greatest << 16) and all(monomial.count(a) <= power for a in monomial)
        for monomial, factor in value.terms.items()
    )
