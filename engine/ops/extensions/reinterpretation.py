"""Reading the bits of one element type as another."""

from __future__ import annotations

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, DType, Family, Operator, Ref, TensorType, dtypes, require, sizes
from passlens.engine.ops.common.staging import cast

_DOUBLE: DType = np.dtype(np.float64)


class Reinterpret(Operator):
    """The same bytes as another element type. A narrower one adds a last axis, and a wider one takes it away."""

    family = Family.CONVERSION
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.kind not in "iuf" or self.to.kind not in "iuf":
            raise IllTyped("it takes and gives integers or floats of whole bytes")
        shape, old, new = x.shape, x.dtype.itemsize, self.to.itemsize
        if shape is None or old == new:
            return TensorType(self.to, shape)
        if old > new:
            return TensorType(self.to, (*shape, old // new))
        if sizes.differ(shape[-1], new // old):
            raise IllTyped(f"the last axis does not hold the {new // old} parts of an element")
        return TensorType(self.to, shape[:-1])

    def run(self, x: Array) -> Array:
        shape: tuple[int, ...] = self.infer(TensorType(x.dtype, x.shape)).shape  # type: ignore[assignment]
        return x.ravel().view(self.to).reshape(shape)

    def lower(self, b: Builder, x: Ref) -> Ref:
        """By arithmetic on int64, in which every NaN has the same bits."""
        require(_DOUBLE not in (x.dtype, self.to), "its floats have [at most|more than] 32 bits")
        old, new = dtypes.bits(x.dtype), dtypes.bits(self.to)
        bits = _bits_of(b, x) if x.dtype.kind == "f" else cast(b, x, dtypes.INT64)
        if old > new:
            parts = []
            for _ in range(old // new):
                parts.append(b.Mod(bits, 2**new))
                bits = b.Div(b.Sub(bits, parts[-1]), 2**new)
            bits = b.Concat(*(b.Unsqueeze(part, [-1]) for part in parts), axis=-1)
        elif old < new:
            parts = [b.Gather(bits, np.int64(index), axis=-1) for index in range(new // old)]
            bits = parts.pop()
            for part in reversed(parts):
                bits = b.Add(b.Mul(bits, 2**old), b.Mod(part, 2**old))
        return _float_of(b, bits, self.to) if self.to.kind == "f" else cast(b, bits, self.to)


def _steps(dtype: DType) -> Array:
    """For each value of the exponent's field, the distance between neighbouring floats."""
    info = np.finfo(dtype)
    return np.asarray(2.0 ** (np.maximum(np.arange(2**info.nexp), 1) + info.minexp - 1 - info.nmant))


def _float_of(b: Builder, bits: Ref, dtype: DType) -> Ref:
    unit, steps, sign = 2 ** np.finfo(dtype).nmant, _steps(dtype), 2 ** (dtypes.bits(dtype) - 1)
    magnitude = b.Mod(bits, sign)
    exponent = b.Div(magnitude, unit)
    significand = b.Sub(magnitude, b.Mul(b.Max(b.Sub(exponent, 1), 0), unit))
    value = b.Mul(b.Cast(significand, to=_DOUBLE), b.Gather(steps, exponent))
    value = b.Where(b.Greater(magnitude, (len(steps) - 1) * unit), np.float64(np.nan), value)
    is_negative = b.GreaterOrEqual(b.Mod(bits, 2 * sign), sign)
    return b.Cast(b.Mul(value, b.Where(is_negative, np.float64(-1), np.float64(1))), to=dtype)


def _bits_of(b: Builder, x: Ref) -> Ref:
    unit, steps, value = 2 ** np.finfo(x.dtype).nmant, _steps(x.dtype), b.Cast(x, to=_DOUBLE)
    beyond = float(steps[-1] * unit)  # the number that has the bits of infinity
    magnitude = b.Where(b.IsNaN(value), 1.5 * beyond, b.Min(b.Abs(value), beyond))
    # The nudge lifts a power of two over the error of Log, and no float's predecessor up to it.
    binades = b.Log(b.Max(b.Div(magnitude, float(steps[0] * unit)), 1.0))
    below = b.Cast(b.Add(b.Div(binades, float(np.log(2))), 1e-10), to=dtypes.INT64)
    significand = b.Cast(b.Div(magnitude, b.Gather(steps[1:], below)), to=dtypes.INT64)
    is_negative = b.Cast(b.Less(b.Add(value, b.Div(1.0, value)), 0.0), to=dtypes.INT64)
    return b.Add(b.Add(b.Mul(below, unit), significand), b.Mul(is_negative, 2 ** (dtypes.bits(x.dtype) - 1)))
