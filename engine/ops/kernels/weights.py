"""Keeping constant operands in the form in which a kernel computes with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from passlens.engine.ir import Kernel, Operand, TensorType
from passlens.engine.ops.kernels.precision import widened

T = TypeVar("T")


def kept_if_constant(convert: Callable[..., T], operands: Sequence[Operand | None]) -> Callable[..., T]:
    """`convert`, for the arrays of these operands. Of constants it keeps the result, once it is wanted again.

    So a model that runs only once never holds all its weights a second time.
    """
    if not all(operand is None or operand.tensor for operand in operands):
        return convert
    kept: list[T] = []
    used = False

    def converted(*arrays: Any) -> T:
        nonlocal used
        result = kept[0] if kept else convert(*arrays)
        if used:
            kept[:] = [result]
        used = True
        return result

    return converted


def with_wide_weights(run: Kernel, operands: Sequence[Operand | None]) -> Kernel:
    """`run`, whose second operand is widened for it if that is a narrow float."""
    weights = operands[1] if len(operands) > 1 else None
    if weights is None or not isinstance(weights.type, TensorType) or weights.type.dtype.itemsize >= 4:
        return run
    widen = kept_if_constant(widened, [weights])
    return lambda x, w, *rest: run(x, widen(w), *rest)
