"""Conversions between element types."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import ANY, Array, Builder, Dim, DType, Family, Fusion, Operator, Ref, TensorType, dtypes, sizes
from passlens.engine.ops.common.elementwise import Unary
from passlens.engine.ops.kernels.precision import narrowed, widened

_POWER_OF_TWO = "f8e8m0"
_LEAST_EXPONENT = -127
_POWER_OF_TWO_NAN = 255


class Conversion(Operator, abstract=True):
    """The base class of Cast and CastLike."""

    #: Beyond the range of an 8-bit float, give its greatest value.
    saturate: int = 1
    #: How to round to a power of two: "up", "down" or "nearest".
    round_mode: str = "up"

    def convert(self, x: Array, to: DType) -> Array:
        if x.dtype == to:
            return x
        if to == dtypes.STRING:
            return np.asarray(np.frompyfunc(_spell, 1, 1)(x.astype(str) if x.dtype.kind == "f" else widened(x)), object)
        if x.dtype == dtypes.STRING:
            x = np.asarray(np.frompyfunc(_read, 1, 1)(x), to if to.kind in "iu" else np.float64)
        elif not is_native(x.dtype):  # ml_dtypes converts its types only to and from numpy's own
            x = x.astype(np.float32)
        name = dtypes.short_name(to)
        if name == _POWER_OF_TWO:
            return self._powers_of_two(x.astype(np.float64)).view(to)
        if rounds_to_nearest(x.dtype, to):  # ties go away from zero, as in ONNX Runtime
            return np.asarray(np.trunc(x.astype(np.float64) + np.copysign(0.5, x))).astype(np.int64).astype(to)
        if name.startswith("f8") and self.saturate:
            greatest = dtypes.greatest_float(to)
            x = np.asarray(np.clip(x.astype(np.float64), -greatest, greatest))
        return narrowed(x, to)

    def _powers_of_two(self, x: Array) -> Array:
        fraction, exponent = np.frexp(np.abs(x))
        rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[self.round_mode]
        code = np.where(x == 0, -1, np.where(np.isinf(x), 255, exponent - 1 + rounds_up - _LEAST_EXPONENT))
        held = np.clip(code, 0, _POWER_OF_TWO_NAN - 1)
        return np.where(np.isnan(x) | ((held != code) & (not self.saturate)), _POWER_OF_TWO_NAN, held).astype(np.uint8)


class Cast(Conversion, Unary):
    """x in another element type. A float becomes an integer by rounding towards zero, or if under 8 bits to nearest."""

    family = Family.CONVERSION
    keeps_zero = True
    keeps_finite = True
    to: DType

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        if not isinstance(self.to, np.dtype):
            raise IllTyped(f'`to` is a dtype, such as np.dtype("float32"), not {self.to!r}')
        return TensorType(self.to, None if x is ANY else x.shape)  # type: ignore[comparison-overlap]

    def run(self, x: Array) -> Array:
        return self.convert(x, self.to)

    def is_surely_finite(self, *constants: Any) -> bool:
        return self.to in (dtypes.FLOAT32, dtypes.FLOAT64) and constants[0].dtype.itemsize < self.to.itemsize

    def element(self, x: Dim | float) -> Any:
        if isinstance(x, sizes.Expr):
            if self.to == dtypes.BOOL:
                return sizes.differ(x, 0) or None
            # Sizes of different tensors may have a product that a narrower type wraps.
            return x if self.to.itemsize == 8 or x.is_length or sizes.bounds(x)[1] <= sizes.MAX_SIZE else None
        if self.to == dtypes.BOOL:
            return bool(x)
        return int(x) if math.isfinite(x) else None


class CastLike(Conversion):
    """x in the element type of another tensor."""

    since = 15
    fusion = Fusion.ELEMENTWISE
    family = Family.CONVERSION

    def infer(self, x: TensorType, like: TensorType) -> TensorType:
        return x.with_dtype(like.dtype)

    def run(self, x: Array, like: Array) -> Array:
        return self.convert(x, like.dtype)

    def values(self, result: TensorType, x: TensorType, like: TensorType) -> tuple[Any, ...] | None:
        return Cast(to=like.dtype).values(result, x)

    def lower(self, b: Builder, x: Ref, like: Ref) -> Ref:
        return b.Cast(x, to=like.dtype, saturate=self.saturate, round_mode=self.round_mode)


def rounds_to_nearest(source: DType, to: DType) -> bool:
    return dtypes.is_float(source) and dtypes.is_integer(to) and dtypes.bits(to) < 8


def is_native(dtype: DType) -> bool:
    """Whether it is one of numpy's own types, and not one of ml_dtypes'."""
    return dtype.isbuiltin == 1


def _spell(value: object) -> str:
    text = str(int(value) if isinstance(value, bool) else value)
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _read(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)
