"""Functions of one float16 as tables. numpy works on float16 in software, but the type has only 65,536 values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from passlens.engine.ir import Array, Kernel, Operand, Operator

# A smaller tensor is as quickly computed.
_LEAST_ELEMENTS = 2048


def widened_half(x: Array) -> Array:
    return _as_float32().take(x.view(np.uint16)) if x.size >= _LEAST_ELEMENTS else x.astype(np.float32)


def tabulated(op: Operator, operands: Sequence[Operand | None]) -> Kernel:
    """The kernel of an elementwise operator. It is a look-up if one operand is float16 and the others are numbers."""
    varying = [index for index, operand in enumerate(operands) if operand and not _is_number(operand)]
    if len(varying) != 1 or getattr(operands[varying[0]].type, "dtype", None) != np.float16:  # type: ignore[union-attr]
        return op.run
    (position,) = varying

    def kernel(*arrays: Array | None) -> Array:
        x = arrays[position]
        if x is None or x.size < _LEAST_ELEMENTS or x.dtype != np.float16:
            return op.run(*arrays)
        numbers = tuple(None if a is None or a is x else (a.tobytes(), a.dtype) for a in arrays)
        return _table(op, position, numbers).take(x.view(np.uint16))

    return kernel


def _is_number(operand: Operand) -> bool:
    return operand.tensor is not None and operand.tensor.shape in ((), (1,))


def _every_half() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@cache
def _as_float32() -> Array:
    return _every_half().astype(np.float32)


@lru_cache(64)
def _table(op: Operator, position: int, numbers: tuple[tuple[bytes, np.dtype] | None, ...]) -> Array:
    """The numbers are given by their bytes, which tell -0 from 0 and make a NaN equal to itself."""
    operands = [number and np.frombuffer(*number).reshape(()) for number in numbers]
    with np.errstate(all="ignore"):
        return np.asarray(op.run(*operands[:position], _every_half(), *operands[position + 1 :]))
