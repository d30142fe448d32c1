"""Conversions between real numbers and their quantised form."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import (
    Array,
    Builder,
    DType,
    Family,
    Fusion,
    Operator,
    Quantisation,
    Ref,
    TensorType,
    TupleType,
    dtypes,
    known,
    require,
)
from passlens.engine.ops.kernels.broadcasts import along
from passlens.engine.ops.kernels.integers import rounded, saturated
from passlens.engine.ops.kernels.precision import narrowed, widened

_UINT8: DType = np.dtype(np.uint8)


class LinearQuantisation(Operator, abstract=True):
    """An operator with a scale and a zero point: for the tensor, for each index of `axis`, or for each block on it."""

    since = 10
    fusion = Fusion.BROADCAST
    family = Family.CONVERSION
    keeps_finite = True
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
    #: The type of the result carries the scale and the zero point, for readers that have a `quant`.
    in_type: int = 0

    def stored_as(self, zero_point: Array | TensorType | None) -> DType:
        if zero_point is not None:
            return zero_point.dtype
        return _UINT8 if self.output_dtype is None else self.output_dtype

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        dtype = self.stored_as(zero_point)
        if not self.in_type or scale.values is None or zero_point is None or zero_point.values is None:
            return x.with_dtype(dtype)
        return TensorType(dtype, x.shape, None, Quantisation(dtype, scale.values, zero_point.values))

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        dtype = self.stored_as(zero_point)
        precision = self.precision if self.precision is not None else scale.dtype
        if not dtypes.is_float(precision) or precision.itemsize == 1:
            precision = dtypes.FLOAT32
        steps = widened(np.asarray(x.astype(precision, copy=False) / self.spread(scale, x).astype(precision)))
        shift = None if zero_point is None else self.spread(zero_point, x)
        if dtypes.is_integer(dtype):
            return rounded(steps, shift, dtype)
        if shift is not None:
            steps += shift.astype(steps.dtype)
        limit = dtypes.greatest_float(dtype)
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
        return narrowed(real, self.real_as(scale))

    def lower(self, b: Builder, x: Ref, scale: Ref, zero_point: Ref | None = None) -> Ref:
        """Before opset 25, weights of two bits are written with four."""
        require(dtypes.bits(x.dtype) == 2, "the opset has it for {}", x.type)
        wider = dtypes.dtype_of("i4" if dtypes.integer_range(x.dtype)[0] else "u4")
        x4, zero4 = (each and b.const(each.array.astype(np.int8).astype(wider)) for each in (x, zero_point))
        return b.add(self, x4, scale, zero4)


class DynamicQuantizeLinear(Operator):
    """Quantises to uint8 over the data's own range. Returns the data, the scale and the zero point."""

    since = 11
    family = Family.CONVERSION
    outputs: int = 3

    def infer(self, x: TensorType) -> TupleType:
        return TupleType((x.with_dtype(_UINT8), TensorType(dtypes.FLOAT32, ()), TensorType(_UINT8, ())))

    def run(self, x: Array) -> tuple[Array, Array, Array]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = np.asarray((high - low) / 255 if high > low else 1, np.float32)
        zero_point = saturated(np.rint(-low / scale), _UINT8)
        return rounded(np.asarray(x / scale), zero_point, _UINT8), scale, zero_point


def quantised(b: Builder, real: Ref, quant: Quantisation, in_type: bool = True) -> Ref:
    """Stage `real` on a grid."""
    scale, zero_point, attrs = _grid(quant)
    return b.QuantizeLinear(real, scale, zero_point, in_type=int(in_type and quant.axis is None), **attrs)


def dequantised(b: Builder, stored: Ref, quant: Quantisation | None = None) -> Ref:
    """Stage the real numbers that `stored` stands for, on the grid of its type unless another is given."""
    scale, zero_point, attrs = _grid(quant or known(stored.tensor_type.quant, "{} [is|is not] quantised", stored))
    if stored.dtype != dtypes.INT64:
        return b.DequantizeLinear(stored, scale, zero_point, **attrs)
    # The bias of a 16-bit layer, which has no zero point and which DequantizeLinear does not take.
    return b.Mul(b.Cast(stored, to=dtypes.FLOAT32), along(scale, attrs.get("axis", 0), stored.rank))


def _grid(quant: Quantisation) -> tuple[Array, Array, dict[str, int]]:
    shape, attrs = ((), {}) if quant.axis is None else ((-1,), {"axis": quant.axis})
    return (
        np.array(quant.scale, np.float32).reshape(shape),
        np.array(quant.zero_point, quant.dtype).reshape(shape),
        attrs,
    )
