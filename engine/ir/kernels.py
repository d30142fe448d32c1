"""Binding an operator to the function that computes it, fused activation and quantisation included."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError
from passlens.engine.hooks import COMPUTE, Function
from passlens.engine.ir import dtypes
from passlens.engine.ir.dtypes import Array
from passlens.engine.ir.operator import Kernel, Operand, Operator
from passlens.engine.ir.types import Quantisation, TensorType, TupleType, conflict, fields_of

#: The range to which each fused activation clips.
ACTIVATIONS = {"Relu": (0.0, math.inf), "Relu6": (0.0, 6.0), "ReluN1To1": (-1.0, 1.0)}


def bind_kernel(op: Operator, operands: Sequence[Operand | None]) -> Kernel:
    """A function from the operands' arrays to the result of `op`."""
    if op.quant is not None:
        return _quantised(op, op.quant, operands)
    compute = COMPUTE.get(op)
    return _activated(op, op.bind(*operands) if compute is None else _checked(compute, op))


def _activated(op: Operator, kernel: Kernel) -> Kernel:
    if not op.activation:
        return kernel
    low, high = ACTIVATIONS[op.activation]

    def activated(*arrays: Any) -> Array:
        result = np.asarray(kernel(*arrays))
        return np.asarray(result.clip(low, high), result.dtype)

    return activated


def dequantise(stored: Array, quant: Quantisation) -> Array:
    real = steps_of(stored, quant)
    real *= _along_axis(quant, stored.ndim)[0]
    return real


def steps_of(stored: Array, quant: Quantisation) -> Array:
    """Stored integers less their zero point, as float32."""
    steps = np.array(stored, np.float32)
    if any(quant.zero_point):
        steps -= _along_axis(quant, stored.ndim)[1]
    return steps


def quantise(real: Array, quant: Quantisation) -> Array:
    scale, zero_point = _along_axis(quant, real.ndim)
    steps = np.asarray(real / scale)
    np.rint(steps, steps)
    steps += zero_point
    low, high = dtypes.integer_range(quant.dtype)
    return steps.clip(float(low), float(high), steps).astype(quant.dtype)


def real_range(quant: Quantisation) -> tuple[float, float]:
    """The least and the greatest real number on a grid, over all its channels."""
    scales, zeros = np.array(quant.scale), np.array(quant.zero_point)
    low, high = ((end - zeros) * scales for end in dtypes.integer_range(quant.dtype))
    return float(low.min()), float(high.max())


def _checked(compute: Function, op: Operator) -> Kernel:
    """A kernel from the FTVMCompute hook, which is told the types that it must return and is held to them."""

    def kernel(*arrays: Any) -> Any:
        result = op.result_type([None if array is None else TensorType.of(np.asarray(array)) for array in arrays])
        wanted = list(fields_of(result))
        outputs = [np.asarray(array) for array in compute(op, list(arrays), wanted)]
        given = TupleType(tuple(map(TensorType.of, outputs)))
        if conflict(given, TupleType(tuple(wanted))):
            raise ExecutionError(f"{COMPUTE.name} of {op.label} gave {given}, not {TupleType(tuple(wanted))}")
        return tuple(outputs) if isinstance(result, TupleType) else outputs[0]

    return kernel


def _quantised(op: Operator, quant: Quantisation, operands: Sequence[Operand | None]) -> Kernel:
    kernel = _on_stored(op, operands)
    return lambda *arrays: quantise(np.asarray(kernel(*arrays)), quant)


def _on_stored(op: Operator, operands: Sequence[Operand | None]) -> Kernel:
    """A function from operands as they are stored to the real result."""
    types: list[Any] = [operand and operand.type for operand in operands]
    quants = [t.quant if isinstance(t, TensorType) else None for t in types]
    # The order of a sum depends on the shape. In float32 that would flip roundings, which integer kernels never do.
    is_wide = op.sums_products and all(grid for t, grid in zip(types, quants, strict=True) if t)
    if is_wide and COMPUTE.get(op) is None and op.takes_stored(*types):
        return _activated(op, op.bind(*operands))
    wide = dtypes.FLOAT64 if is_wide else dtypes.FLOAT32
    real = [
        Operand(t.with_dtype(wide)) if isinstance(t, TensorType) and t.quant else operand
        for t, operand in zip(types, operands, strict=True)
    ]
    kernel = bind_kernel(op.replace(quant=None), real)

    def on_reals(*arrays: Any) -> Array:
        reals = (dequantise(x, q).astype(wide, copy=False) if q else x for x, q in zip(arrays, quants, strict=True))
        result = np.asarray(kernel(*reals))
        return result.astype(np.float32) if is_wide else result

    return on_reals


@lru_cache(1024)
def _along_axis(quant: Quantisation, rank: int) -> tuple[Array, Array]:
    shape = () if quant.axis is None else (-1,) + (1,) * (rank - quant.axis - 1)
    return np.array(quant.scale, np.float32).reshape(shape), np.array(quant.zero_point, np.float32).reshape(shape)
