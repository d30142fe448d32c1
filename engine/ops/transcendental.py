"""Exponentials, logarithms, circular and hyperbolic functions, and the error function."""

from __future__ import annotations

import math

import numpy as np

from passlens.engine.ir import Array, Builder, Ref
from passlens.engine.ops.common.elementwise import Formula, Unary

# erf(x) = tanh(x * P(x * x)), with P fitted for the least relative error. Past the limit, erf is 1 in float32.
_ERF_POLYNOMIAL = (
    5.4216054e-9,
    2.757603e-8,
    -4.7946046e-6,
    8.4596584e-5,
    -6.1483827e-4,
    -1.9528817e-4,
    0.10276987,
    1.1283792,
)
_ERF_LIMIT = 4.0


class Exp(Unary):
    """e to the power x."""

    ufunc = np.exp


class Log(Unary):
    """The natural logarithm."""

    ufunc = np.log
    absolute_error = 1e-7  # the rounding of an operand that is nearly 1
    amplified_operands = (0,)
    defined_on = (0, math.inf)


class Expm1(Unary):
    """exp(x) - 1, accurate near 0."""

    since = 29
    ufunc = np.expm1

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Mul(b.Tanh(b.Mul(x, 0.5)), b.Add(b.Exp(x), 1.0))


class Log1p(Unary):
    """log(1 + x), accurate near 0."""

    since = 29
    ufunc = np.log1p


class Sin(Unary):
    """The sine."""

    since = 7
    ufunc = np.sin


class Cos(Unary):
    """The cosine."""

    since = 7
    ufunc = np.cos


class Tan(Unary):
    """The tangent."""

    since = 7
    ufunc = np.tan


class Asin(Unary):
    """The inverse sine."""

    since = 7
    ufunc = np.arcsin
    defined_on = (-1, 1)


class Acos(Unary):
    """The inverse cosine."""

    since = 7
    ufunc = np.arccos
    defined_on = (-1, 1)


class Atan(Unary):
    """The inverse tangent."""

    since = 7
    ufunc = np.arctan


class Sinh(Unary):
    """The hyperbolic sine."""

    since = 9
    ufunc = np.sinh

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Mul(b.Tanh(x), b.Cosh(x))


class Cosh(Unary):
    """The hyperbolic cosine."""

    since = 9
    ufunc = np.cosh

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Mul(b.Add(b.Exp(x), b.Exp(b.Neg(x))), 0.5)


class Asinh(Unary):
    """The inverse hyperbolic sine."""

    since = 9
    ufunc = np.arcsinh


class Acosh(Unary):
    """The inverse hyperbolic cosine."""

    since = 9
    ufunc = np.arccosh
    defined_on = (1, math.inf)


class Atanh(Unary):
    """The inverse hyperbolic tangent."""

    since = 9
    ufunc = np.arctanh
    defined_on = (-1, 1)


class Erf(Formula):
    """The error function."""

    since = 9

    def formula(self, x: Array) -> Array:
        return erf(x)

    def lower(self, b: Builder, x: Ref) -> Ref:
        x = b.Clip(x, -_ERF_LIMIT, _ERF_LIMIT)
        square, total = b.Mul(x, x), b.const(_ERF_POLYNOMIAL[0], x.dtype)
        for coefficient in _ERF_POLYNOMIAL[1:]:
            total = b.Add(b.Mul(total, square), coefficient)
        return b.Tanh(b.Mul(total, x))


def erf(x: Array) -> Array:
    """The error function, to within a few units in the last place."""
    if x.dtype != np.float32:
        return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)
    x = x.clip(-_ERF_LIMIT, _ERF_LIMIT)
    square = x * x
    total = np.asarray(square * _ERF_POLYNOMIAL[0])
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    return np.tanh(total, total)
