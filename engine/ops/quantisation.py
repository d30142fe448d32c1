"""Conversions between real numbers and their quantised form."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array, DType, Family, Fusion, Operator, TensorType, TupleType, dtypes
from passlens.engine.ops.elementwise import widened
from passlens.engine.ops.integers import along, saturated

_UINT8: DType = np.dtype(np.uint8)


class LinearQuantisation(Operator, abstract=True):
    """An operator with a scale and a zero point: for the tensor, for each index of `axis`, or for each block on it."""

    since, fusion, family = 10, Fusion.BROADCAST, Family.CONVERSION
    axis: int = 1
    block_size: int = 0
    output_dtype: DType | None = None

    def spread(self, parameter: Array, x: Array) -> Array:
        """A scale or zero point, shaped to broadcast against `x`."""
        if not self.block_size or parameter.size == 1:
            return along(parameter, self.axis, x.ndim)
        return parameter.take(np.arange(x.shape[self.axis]) // self.block_size, self.axis)


class QuantizeLinear(LinearQuantisation):
    """x / scale + zero_point, rounded and saturated."""

    precision: DType | None = None
    saturate: int = 1

    def stored_as(self, zero_point: Array | TensorType | None) -> DType:
        if zero_point is not None:
            return zero_point.dtype
        return _UINT8 if self.output_dtype is None else self.output_dtype

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        return x.with_dtype(self.stored_as(zero_point))

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        dtype = self.stored_as(zero_point)
        precision = self.precision if self.precision is not None else scale.dtype
        if not dtypes.is_float(precision) or precision.itemsize == 1:
            precision = dtypes.FLOAT32
        steps = widened(np.asarray(x.astype(precision, copy=False) / self.spread(scale, x).astype(precision)))
        shift = None if zero_point is None else self.spread(zero_point, x)
        if dtypes.is_integer(dtype):
            return _rounded(steps, shift, dtype)
        if shift is not None:
            steps += shift.astype(steps.dtype)
        import ml_dtypes

        limit = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return np.asarray(np.clip(steps, -limit, limit) if self.saturate else steps).astype(dtype)


class DequantizeLinear(LinearQuantisation):
    """(x - zero_point) * scale."""

    def real_as(self, scale: Array | TensorType) -> DType:
        return scale.dtype if self.output_dtype is None else self.output_dtype

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        return x.with_dtype(self.real_as(scale))

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        real = x.astype(np.float32)
        if zero_point is not None:
            real -= self.spread(zero_point, x).astype(np.float32)
        real *= self.spread(scale, x).astype(np.float32)
        return real.astype(self.real_as(scale), copy=False)


class DynamicQuantizeLinear(Operator):
    """Quantises to uint8 over the data's own range. Returns the data, the scale and the zero point."""

    since, family = 11, Family.CONVERSION
    outputs: int = 3

    def infer(self, x: TensorType) -> TupleType:
        return TupleType((x.with_dtype(_UINT8), TensorType(dtypes.FLOAT32, ()), TensorType(_UINT8, ())))

    def run(self, x: Array) -> tuple[Array, Array, Array]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((high - low) / 255 if high > low else 1, np.float32)
        zero_point = saturated(np.rint(-low / scale), _UINT8)
        return _rounded(np.asarray(x / scale), zero_point, _UINT8), scale, zero_point


def _rounded(steps: Array, zero_point: Array | None, dtype: DType) -> Array:
    """Overwrites `steps`."""
    np.rint(steps, steps)
    if zero_point is not None:
        steps += zero_point.astype(steps.dtype)
    return saturated(steps, dtype)
