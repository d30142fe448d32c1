"""Operators that round real numbers to a grid and leave them real."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Family, Fusion, Operator, Ref, TensorType
from passlens.engine.ops.common.eager import EAGER

# The step of a row of zeros, which has no range to divide.
_LEAST_STEP = float(np.finfo(np.float32).tiny)


class FakeQuant(Operator):
    """Clips to a range and rounds to one of 2^num_bits levels. The range is nudged so that zero is a level."""

    fusion = Fusion.ELEMENTWISE
    family = Family.CONVERSION
    pointwise = True
    min: float
    max: float
    num_bits: int = 8
    #: The lowest level is left out.
    narrow_range: int = 0

    def infer(self, x: TensorType) -> TensorType:
        if not (-math.inf < self.min < self.max < math.inf and 2 <= self.num_bits <= 32):
            raise IllTyped("it needs min below max, and 2 to 32 bits")
        return x

    def run(self, x: Array) -> Array:
        return np.asarray(self.lower(EAGER, x), x.dtype)

    def lower(self, b: Builder, x: Any) -> Ref:
        steps = 2**self.num_bits - 1 - bool(self.narrow_range)
        step = float(np.float32(self.max - self.min) / np.float32(steps))
        zero = min(max(math.floor(np.float32(-self.min / step) + 0.5), 0), steps)
        low, high = -zero * step, (steps - zero) * step
        level = b.Floor(b.Add(b.Mul(b.Sub(b.Clip(x, low, high), low), 1 / step), 0.5))
        return b.Add(b.Mul(level, step), low)


class DynamicFakeQuant(Operator):
    """Rounds to 8 bits over the data's own range on the last `axes` axes, as TFLite does before int8 weights."""

    family = Family.CONVERSION
    axes: int = 1
    #: The grid runs from the least to the greatest value. Otherwise it is symmetric about zero.
    asymmetric: int = 0

    def infer(self, x: TensorType) -> TensorType:
        return x

    def run(self, x: Array) -> Array:
        return np.asarray(self.lower(EAGER, x), x.dtype)

    def lower(self, b: Builder, x: Any) -> Ref:
        axes = list(range(-self.axes, 0))
        if not self.asymmetric:
            step = b.Max(b.Div(b.ReduceMax(b.Abs(x), axes), 127.0), _LEAST_STEP)
            return b.Mul(b.Round(b.Div(x, step)), step)
        low, high = b.Min(b.ReduceMin(x, axes), 0.0), b.Max(b.ReduceMax(x, axes), 0.0)
        step = b.Max(b.Div(b.Sub(high, low), 255.0), _LEAST_STEP)
        top = b.Add(b.Round(b.Div(low, step)), 255.0)
        return b.Mul(b.Min(b.Round(b.Div(x, step)), top), step)
