"""Arithmetic, element by element."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from passlens.engine.ir import Array, Builder, Dim, Ref, Scaling, Tensor, TensorType, dtypes, sizes
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.ops.common.elementwise import Binary, Formula, Unary, Variadic
from passlens.engine.ops.kernels.precision import narrowed, widened

# Of float32, with room for rounding.
_WELL_IN_RANGE = 1e38


class Add(Binary):
    """a + b."""

    ufunc = np.add
    commutative = True
    takes_activation = True
    scaling = Scaling.ALL
    keeps_finite = True
    keeps_magnitude = True

    def element(self, a: Dim, b: Dim) -> Dim:
        return a + b


class Sub(Binary):
    """a - b."""

    ufunc = np.subtract
    takes_activation = True
    scaling = Scaling.ALL
    keeps_magnitude = True

    def element(self, a: Dim, b: Dim) -> Dim:
        return a - b


class Mul(Binary):
    """a * b."""

    ufunc = np.multiply
    commutative = True
    takes_activation = True
    scaling = Scaling.EITHER
    exponents = (1, 1)
    keeps_zero = True
    keeps_finite = True

    def element(self, a: Dim, b: Dim) -> Dim:
        return a * b

    def is_surely_finite(self, *constants: Any) -> bool:
        factor = min(constants, key=lambda each: each.size)
        if dtypes.is_float(factor.dtype) and factor.all(lambda part: np.abs(part) <= 1):
            return True
        return factor.dtype == dtypes.FLOAT32 and math.prod(map(_magnitude_bound, constants)) < _WELL_IN_RANGE


def _magnitude_bound(tensor: Tensor) -> float:
    """No element is larger in magnitude, but for rounding. NaN if one is. A derived product is not evaluated."""
    if tensor.derivation and tensor.derivation.op == Mul():
        return math.prod(_magnitude_bound(each) for each in tensor.derivation.operands if each)
    ends = [end for chunk in tensor.unordered_chunks() for end in (chunk.min(), chunk.max())]
    return float(np.abs(ends).max(initial=0))


class Div(Binary):
    """a / b. A quotient of integers is rounded towards zero."""

    takes_activation = True
    amplified_operands = (1,)
    scaling = Scaling.FIRST
    exponents = (1, -1)
    divides = True

    def run(self, a: Array, b: Array) -> Array:
        if not dtypes.is_integer(a.dtype):
            return np.asarray(a / b, a.dtype)
        return np.asarray((a - _remainder(np.fmod, a, b)) // b, a.dtype)

    def element(self, a: Dim, b: Dim) -> Dim | None:
        return _truncated_quotient(a, b)


class Mod(Binary):
    """The remainder of a / b, with the sign of b, or of a if `fmod` is set."""

    since = 10
    discontinuous = True
    divides = True
    fmod: int = 0

    def run(self, a: Array, b: Array) -> Array:
        return _remainder(np.fmod if self.fmod else np.mod, a, b)

    def element(self, a: Dim, b: Dim) -> Dim | None:
        if not self.fmod:
            return None if b == 0 else a % b
        quotient = _truncated_quotient(a, b)
        return None if quotient is None else a - quotient * b


class Pow(Binary):
    """a to the power b, in the type of a."""

    amplified_operands = (0,)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:  # type: ignore[override]
        return TensorType(a.dtype, broadcast_shapes(a.shape, b.shape))

    def run(self, a: Array, b: Array) -> Array:
        base = widened(a)
        if dtypes.is_float(a.dtype):
            if b.size == 1 and b.ndim <= a.ndim:  # numpy's general power is many times slower than products
                power = float(b.item())
                raised = base * base if power == 2 else base * base * base if power == 3 else base**power
                return narrowed(np.asarray(raised), a.dtype)
            return narrowed(np.power(base, widened(b)), a.dtype)
        if dtypes.is_integer(b.dtype) and not (b < 0).any():
            return np.asarray(np.power(a, b.astype(a.dtype)))
        return np.asarray(np.power(a.astype(np.float64), b.astype(np.float64))).astype(a.dtype)


class Sum(Variadic):
    """The sum of the operands."""

    ufunc = np.add
    scaling = Scaling.ALL


class Mean(Variadic):
    """The mean of the operands."""

    def run(self, *operands: Array) -> Array:
        return np.asarray(reduce(np.add, map(widened, operands)) / len(operands), operands[0].dtype)


class Min(Variadic):
    """The least of the operands."""

    ufunc = np.minimum
    clamps = True

    def element(self, *operands: Dim) -> Dim:
        return reduce(sizes.minimum, operands)


class Max(Variadic):
    """The greatest of the operands."""

    ufunc = np.maximum
    clamps = True

    def element(self, *operands: Dim) -> Dim:
        return reduce(sizes.maximum, operands)


class Neg(Unary):
    """-x."""

    ufunc = np.negative
    scaling = Scaling.FIRST
    keeps_zero = True

    def element(self, x: Dim) -> Dim:
        return -x


class Abs(Unary):
    """The magnitude of x."""

    ufunc = np.absolute
    keeps_magnitude = True

    def element(self, x: Dim) -> Dim:
        return sizes.maximum(x, -x)


class Sign(Unary):
    """-1, 0 or 1."""

    since = 9
    ufunc = np.sign
    discontinuous = True

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Sub(b.Cast(b.Greater(x, 0), to=x.dtype), b.Cast(b.Less(x, 0), to=x.dtype))


class Floor(Unary):
    """x rounded down."""

    ufunc = np.floor
    discontinuous = True
    keeps_magnitude = True


class Ceil(Unary):
    """x rounded up."""

    ufunc = np.ceil
    discontinuous = True
    keeps_magnitude = True


class Round(Unary):
    """x rounded to the nearest whole number, and halves to the even one."""

    since = 11
    ufunc = np.rint
    discontinuous = True
    keeps_magnitude = True


class Reciprocal(Unary):
    """1 / x."""

    ufunc = np.reciprocal
    amplified_operands = (0,)
    exponents = (-1,)


class Sqrt(Unary):
    """The square root."""

    ufunc = np.sqrt
    amplified_operands = (0,)
    exponents = (0.5,)
    keeps_zero = True
    defined_on = (0, math.inf)


class Rsqrt(Formula):
    """1 / √x."""

    since = None
    amplified_operands = (0,)
    exponents = (-0.5,)
    defined_on = (0, math.inf)

    def formula(self, x: Array) -> Array:
        return np.reciprocal(np.sqrt(x))

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Reciprocal(b.Sqrt(x))


def _remainder(function: np.ufunc, a: Array, b: Array) -> Array:
    if dtypes.is_integer(b.dtype) and a.size and not b.all():
        raise ZeroDivisionError("integer division by zero")
    return np.asarray(function(a, b), a.dtype)


def _truncated_quotient(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    if (exact := sizes.divide_exactly(a, b)) is not None:
        return exact
    if sizes.at_most(b, 0):
        a, b = -a, -b
    if not sizes.at_most(0, b):
        return None
    if sizes.at_most(a, 0):
        return -(-a // b)
    # Above -b, a negative dividend gives 0, as 0 does.
    return sizes.maximum(a, 0) // b if sizes.at_most(0, a) or sizes.at_most(1 - b, a) else None
