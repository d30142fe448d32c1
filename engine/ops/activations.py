"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Builder,
    Dim,
    DType,
    Family,
    Fusion,
    Ref,
    Scaling,
    TensorType,
    dtypes,
    sizes,
)
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.ops.common.elementwise import Binary, Elementwise, Formula, Unary, common_dtype
from passlens.engine.ops.transcendental import erf

#: Gelu's approximation is x / 2 * (1 + tanh(GELU_SCALE * (x + GELU_CUBIC * x³))).
GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715
_WORTH_CLIPPING = 4096


def sigmoid(x: Array) -> Array:
    denominator = np.asarray(-x)
    np.exp(denominator, denominator)
    denominator += 1
    return np.divide(1, denominator, denominator)


def rectified(x: Array) -> Array:
    """max(x, 0). Against a scalar, numpy's `clip` is vectorised and its `maximum` is not, but that starts sooner."""
    zero = x.dtype.type(0)
    if x.size < _WORTH_CLIPPING or x.dtype.kind != "f":
        return np.maximum(x, zero)
    return x.clip(zero, x.dtype.type(np.inf))


def softplus(x: Array) -> Array:
    return np.log1p(np.exp(-np.abs(x))) + rectified(x)


class Activation(Formula, abstract=True):
    """The base class of activations whose kernel takes several steps."""

    family = Family.ACTIVATION
    is_activation = True


class Relu(Unary):
    """max(x, 0)."""

    family = Family.ACTIVATION
    is_activation = True
    scaling = Scaling.POSITIVE
    keeps_finite = True
    keeps_magnitude = True

    def run(self, x: Array) -> Array:
        return np.asarray(rectified(x))

    def element(self, x: Dim) -> Dim:
        return sizes.maximum(x, 0)


class Clip(Elementwise):
    """min(max(x, low), high). Each bound is one number, and if omitted, the most extreme finite one."""

    fusion = Fusion.ELEMENTWISE
    family = Family.ACTIVATION
    is_activation = True
    clamps = True
    keeps_finite = True

    @staticmethod
    def widest(dtype: DType) -> tuple[Any, Any]:
        """What omitted bounds stand for."""
        if dtypes.is_integer(dtype):
            return dtypes.integer_range(dtype)
        greatest = float(np.finfo(dtype).max) if dtype.kind == "f" else math.inf
        return -greatest, greatest

    def infer(self, x: TensorType, low: TensorType | None = None, high: TensorType | None = None) -> TensorType:  # type: ignore[override]
        bounds = [bound for bound in (low, high) if bound is not None]
        if any(bound.size is not None and sizes.differ(bound.size, 1) for bound in bounds):
            raise IllTyped("each bound must be one number")
        return TensorType(common_dtype(x, *bounds), x.shape)

    def run(self, x: Array, low: Array | None = None, high: Array | None = None, *, out: Array | None = None) -> Array:
        least = self.widest(x.dtype)[0] if low is None else low.reshape(())
        greatest = self.widest(x.dtype)[1] if high is None else high.reshape(())
        return np.asarray(x.clip(least, greatest, out), x.dtype)


class PRelu(Binary):
    """x, times `slope` where x is negative."""

    family = Family.ACTIVATION
    is_activation = True

    def infer(self, x: TensorType, slope: TensorType) -> TensorType:  # type: ignore[override]
        # Runtimes let the slope enlarge x, and onnx's inference does not. Nothing may be built on either.
        shape = broadcast_shapes(x.shape, slope.shape)
        if x.shape is None or shape is None or len(shape) > len(x.shape):
            return TensorType(common_dtype(x, slope), None)
        agreed = (UNSIZED if own == 1 != size else size for own, size in zip(x.shape, shape, strict=True))
        return TensorType(common_dtype(x, slope), tuple(agreed))

    def run(self, x: Array, slope: Array) -> Array:
        if x.dtype.kind == "f" and np.isfinite(slope).all():  # a choice that cannot be predicted is slow
            return np.asarray(x.clip(-np.inf, 0) * slope + rectified(x))
        return np.asarray(np.where(x < 0, x * slope, x), x.dtype)


class Tanh(Unary):
    """The hyperbolic tangent."""

    family = Family.ACTIVATION
    ufunc = np.tanh
    is_activation = True
    keeps_finite = True


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    absolute_error = 1e-7
    keeps_finite = True

    def formula(self, x: Array) -> Array:
        return sigmoid(x)


class LeakyRelu(Activation):
    """x, times `alpha` where x is negative."""

    scaling = Scaling.POSITIVE
    keeps_finite = True
    keeps_magnitude = True
    alpha: float = 0.01

    def formula(self, x: Array) -> Array:
        leak = np.asarray(x * self.alpha)
        return np.maximum(x, leak, out=leak) if 0 < self.alpha <= 1 else np.where(x < 0, leak, x)


class ThresholdedRelu(Activation):
    """x where it is above `alpha`, and 0 elsewhere."""

    since = 10
    discontinuous = True
    alpha: float = 1.0

    def formula(self, x: Array) -> Array:
        return np.where(x > self.alpha, x, 0)

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Where(b.Greater(x, float(self.alpha)), x, 0.0)


class Elu(Activation):
    """x, or alpha * (exp(x) - 1) where x is negative."""

    alpha: float = 1.0

    def formula(self, x: Array) -> Array:
        return np.expm1(x.clip(-np.inf, 0)) * self.alpha + rectified(x)


class Selu(Activation):
    """Elu, times `gamma`."""

    alpha: float = 1.6732631921768188
    gamma: float = 1.0507010221481323

    def formula(self, x: Array) -> Array:
        return Elu(alpha=self.alpha).formula(x) * self.gamma


class Celu(Activation):
    """x, or alpha * (exp(x / alpha) - 1) where x is negative."""

    since = 12
    alpha: float = 1.0

    def formula(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.minimum(np.expm1(x / self.alpha) * self.alpha, 0)

    def lower(self, b: Builder, x: Ref) -> Ref:
        curve = b.Mul(b.Sub(b.Exp(b.Div(x, float(self.alpha))), 1.0), float(self.alpha))
        return b.Sub(b.Relu(x), b.Relu(b.Neg(curve)))


class HardSigmoid(Activation):
    """alpha * x + beta, clipped to between 0 and 1."""

    alpha: float = 0.2
    beta: float = 0.5

    def formula(self, x: Array) -> Array:
        ramp = np.asarray(x * self.alpha)
        ramp += self.beta
        return ramp.clip(0, 1, ramp)


_HARD_SWISH_GATE = HardSigmoid(alpha=1 / 6)


class HardSwish(Activation):
    """x times x / 6 + 1 / 2, the latter clipped to between 0 and 1."""

    since = 14

    def formula(self, x: Array) -> Array:
        gate = _HARD_SWISH_GATE.formula(x)
        gate *= x
        return gate

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Mul(x, b.HardSigmoid(x, alpha=1 / 6))


class Swish(Activation):
    """x * sigmoid(alpha * x)."""

    since = 24
    alpha: float = 1.0

    def formula(self, x: Array) -> Array:
        return x / (np.exp(x * -self.alpha) + 1)

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Mul(x, b.Sigmoid(x if self.alpha == 1 else b.Mul(x, float(self.alpha))))


class Gelu(Activation):
    """x times the normal distribution function of x, or an approximation if `approximate` is "tanh"."""

    since = 20
    approximate: str = "none"

    def formula(self, x: Array) -> Array:
        if self.approximate == "tanh":
            gate = np.tanh(x * (x * x * (GELU_SCALE * GELU_CUBIC) + GELU_SCALE))
        else:
            gate = erf(x * math.sqrt(0.5))
        gate *= 0.5
        gate += 0.5
        gate *= x
        return gate

    def lower(self, b: Builder, x: Ref) -> Ref:
        if self.approximate == "tanh":
            gate = b.Tanh(b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), GELU_CUBIC)), GELU_SCALE))
        else:
            gate = b.Erf(b.Div(x, math.sqrt(2)))
        return b.Mul(b.Mul(x, 0.5), b.Add(gate, 1.0))


class Softplus(Activation):
    """log(1 + exp(x))."""

    def formula(self, x: Array) -> Array:
        return softplus(x)


class Softsign(Activation):
    """x / (1 + |x|)."""

    def formula(self, x: Array) -> Array:
        return x / (np.abs(x) + 1)


class Mish(Activation):
    """x * tanh(softplus(x))."""

    since = 18

    def formula(self, x: Array) -> Array:
        return x * np.tanh(softplus(x))

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Mul(x, b.Tanh(b.Softplus(x)))


class Shrink(Activation):
    """0 within `lambd` of zero, and elsewhere x moved towards zero by `bias`."""

    since = 9
    discontinuous = True
    bias: float = 0.0
    lambd: float = 0.5

    def formula(self, x: Array) -> Array:
        return np.where(x < -self.lambd, x + self.bias, np.where(x > self.lambd, x - self.bias, 0))
