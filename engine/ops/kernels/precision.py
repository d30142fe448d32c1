"""Narrow floats, which kernels compute on as float32 and round once.

numpy handles float16 one element at a time, in software, so large tensors of it go by tables and by their bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from passlens.engine.ir import Array, DType, Kernel, Operand, Operator, dtypes
from passlens.engine.ops.kernels.blocks import by_elements

# numpy converts a smaller tensor as quickly.
_LEAST_ELEMENTS = 8192
_LEAST_NORMAL_HALF = 2.0**-14
_HALF_OVERFLOW = 65520


def widened(x: Array) -> Array:
    """`x` in a type that is fit for a formula of several steps: float32 for a narrower float."""
    if x.itemsize >= 4 or not dtypes.is_float(x.dtype):
        return x
    return _looked_up(_halves_as_floats(), x) if _is_worth_a_table(x) else x.astype(np.float32)


def narrowed(x: Array, dtype: DType) -> Array:
    """A result that was computed in a wider type, rounded to `dtype`."""
    if x.size >= _LEAST_ELEMENTS and x.dtype == dtypes.FLOAT32 and dtype == dtypes.FLOAT16:
        return by_elements(_as_halves, x, dtype)
    return np.asarray(x).astype(dtype, copy=False)


def tabulated(op: Operator, operands: Sequence[Operand | None]) -> Kernel | None:
    """A look-up for an elementwise operator on one float16 tensor, if any other operands are constant numbers."""
    varying = [at for at, operand in enumerate(operands) if operand and not _is_number(operand)]
    if len(varying) != 1 or not is_half(operands[position := varying[0]]):
        return None

    def kernel(*arrays: Any) -> Any:
        if not _is_worth_a_table(x := arrays[position]):
            return op.run(*arrays)
        numbers = tuple(None if a is None or a is x else (a.tobytes(), a.dtype) for a in arrays)
        return _looked_up(_table(op, position, numbers), x)

    return kernel


def is_half(operand: Operand | None) -> bool:
    return bool(operand and getattr(operand.type, "dtype", None) == dtypes.FLOAT16)


def _is_number(operand: Operand) -> bool:
    return operand.tensor is not None and operand.tensor.shape in ((), (1,))


def _is_worth_a_table(x: Array) -> bool:
    return x.size >= _LEAST_ELEMENTS and x.dtype == dtypes.FLOAT16


def _looked_up(table: Array, x: Array) -> Array:
    return by_elements(lambda block: table.take(block.view(np.uint16), mode="wrap"), x, table.dtype)


def _every_half() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@cache
def _halves_as_floats() -> Array:
    return _every_half().astype(np.float32)


@lru_cache(256)
def _table(op: Operator, position: int, numbers: tuple[tuple[bytes, DType] | None, ...]) -> Array:
    """The numbers are given by their bytes, which tell -0 from 0 and make a NaN equal to itself."""
    operands = [number and np.frombuffer(*number).reshape(()) for number in numbers]
    with np.errstate(all="ignore"):
        return np.asarray(op.run(*operands[:position], _every_half(), *operands[position + 1 :]))


def _as_halves(x: Array) -> Array:
    """Adding a power of two that is 2¹³ times as large rounds to float16's precision, and leaves its digits last."""
    size = np.abs(x)
    if not size.max() < _HALF_OVERFLOW:
        return x.astype(np.float16)
    bits = size.clip(_LEAST_NORMAL_HALF, np.inf).view(np.uint32)
    bits &= 0x7F80_0000  # the exponent alone
    bits += (13 << 23) + 0x800  # the low part makes up, in 16 bits, for the two types' different biases
    size += bits.view(np.float32)
    bits >>= 13
    bits += size.view(np.uint32)
    sign = np.right_shift(x.view(np.uint32), 16, out=size.view(np.uint32))
    sign &= 0x8000
    bits |= sign
    return bits.astype(np.uint16).view(np.float16)
