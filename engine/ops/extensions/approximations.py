"""Cheap approximations of Exp, Tanh, Erf and Softmax on float32. Each runs as, and exports as, its formula."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Dim, Ref, TensorType, dtypes
from passlens.engine.ops.common.eager import EAGER
from passlens.engine.ops.common.elementwise import Unary
from passlens.engine.ops.kernels.sums import total
from passlens.engine.ops.softmax import Exponentials, less_peak, stage_softmax

_TAYLOR = [1 / math.factorial(power) for power in range(7)]
_ERF = [0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
# ln 2 in two parts, of which the first times any exponent is exact in float32.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(on: Any, coefficients: Sequence[float], x: Any) -> Any:
    value: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = on.Mul(x, value)
        value = on.Add(value, coefficient) if coefficient else value
    return value


def _exp(on: Any, x: Any) -> Any:
    x = on.Clip(x, -87.0, 88.0)
    n = on.Floor(on.Add(on.Mul(x, math.log2(math.e)), 0.5))
    rest = on.Sub(on.Sub(x, on.Mul(n, _LN2_HIGH)), on.Mul(n, _LN2_LOW))
    return on.Mul(on.Pow(2.0, n), _polynomial(on, _TAYLOR, rest))


class Approximation(Unary, abstract=True):
    """The base class of approximations on float32. `on` gives the formula, and either stages it or runs it."""

    since = None

    def formula(self, on: Any, x: Any) -> Any:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        if x.dtype != dtypes.FLOAT32:
            raise IllTyped("it takes float32")
        return x

    def flops(self, result: TensorType, x: TensorType) -> Dim | None:
        return result.size

    def run(self, x: Array) -> Array:
        return np.asarray(self.formula(EAGER, x))

    def lower(self, b: Builder, x: Ref) -> Ref:
        result: Ref = self.formula(b, x)
        return result


class FastExp(Approximation):
    """Exp to a relative 1e-5 between -87 and 88: a power of two times a short Taylor series."""

    def formula(self, on: Any, x: Any) -> Any:
        return _exp(on, x)


class FastTanh(Approximation):
    """Tanh to an absolute 1e-6, from FastExp."""

    def formula(self, on: Any, x: Any) -> Any:
        return on.Sub(1.0, on.Div(2.0, on.Add(_exp(on, on.Mul(x, 2.0)), 1.0)))


class FastErf(Approximation):
    """Erf to an absolute 1e-6, from a polynomial and FastExp."""

    def formula(self, on: Any, x: Any) -> Any:
        t = on.Div(1.0, on.Add(on.Mul(on.Abs(x), 0.3275911), 1.0))
        return on.Mul(on.Sign(x), on.Sub(1.0, on.Mul(_polynomial(on, _ERF, t), _exp(on, on.Neg(on.Mul(x, x))))))


class FastSoftmax(Exponentials):
    """Softmax from FastExp."""

    def run(self, x: Array) -> Array:
        e = _exp(EAGER, less_peak(x, self.axis))
        return np.asarray(e / total(e, (self.axis,)), x.dtype)

    def lower(self, b: Builder, x: Ref) -> Ref:
        return stage_softmax(b, x, [self.axis], b.FastExp)
