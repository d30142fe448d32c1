"""Elementwise operators that are no builtins, as formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from passlens.engine import ops
from passlens.engine.analysis.ranges import is_not_negative
from passlens.engine.ir import Builder, Operator, Ref, dtypes, require
from passlens.engine.ops.common.staging import cast
from passlens.engine.passes.conversion.lowering import lowers
from passlens.engine.rewrite import Rewriter

#: From here on, 1 + x * x is x * x in float32.
_LARGE = 1e9
#: From here on, exp(x) - 1 is exp(x) in float32.
_NEGLIGIBLE_ONE = 20.0
_HIGHEST_POWER = 64


def _cosine_of_arc(b: Builder, x: Ref) -> Ref:
    return b.Sqrt(b.Mul(b.Sub(1.0, x), b.Add(1.0, x)))


def _log1p(b: Builder, op: Any, x: Ref) -> Ref:
    """The second term makes up for what was lost when 1 was added. LiteRT's sums clip infinity, and Where does not."""
    above = b.Add(x, 1.0)
    lost = b.Div(b.Sub(x, b.Sub(above, 1.0)), above)
    return b.Where(b.Less(b.Abs(x), 0.5), b.Add(b.Log(above), lost), b.Log(b.Max(above, x)))


def _asinh(b: Builder, op: Any, x: Ref) -> Ref:
    size, square = b.Abs(x), b.Mul(x, x)
    near = b.Log1p(b.Add(size, b.Div(square, b.Add(b.Sqrt(b.Add(square, 1.0)), 1.0))))
    return b.Mul(b.Sign(x), b.Where(b.Greater(size, _LARGE), b.Add(b.Log(size), math.log(2)), near))


def _shrink(b: Builder, op: ops.Shrink, x: Ref) -> Ref:
    real = cast(b, x, dtypes.FLOAT32)
    above = b.Where(b.Greater(real, float(op.lambd)), b.Sub(real, float(op.bias)), 0.0)
    return cast(b, b.Where(b.Less(real, -float(op.lambd)), b.Add(real, float(op.bias)), above), x.dtype)


def _is_infinite(b: Builder, op: ops.IsInf, x: Ref) -> Ref:
    if op.detect_negative and op.detect_positive:
        return b.Equal(b.Abs(x), math.inf)
    if op.detect_negative or op.detect_positive:
        return b.Equal(x, math.inf if op.detect_positive else -math.inf)
    return b.Less(x, x)


def _elu(b: Builder, x: Ref, alpha: float) -> Ref:
    return b.Elu(x) if alpha == 1 else b.PRelu(b.Elu(x), float(alpha))


def _hard_sigmoid(b: Builder, op: ops.HardSigmoid, x: Ref) -> Ref:
    """A Relu6, since the layer before it can take that in with the scale and the shift."""
    return b.Mul(b.Clip(b.Add(b.Mul(x, 6.0 * op.alpha), 6.0 * op.beta), 0.0, 6.0), 1 / 6)


_FORMULAS: dict[type[Operator], Callable[..., Ref]] = {
    ops.Acos: lambda b, op, x: b.Atan2(_cosine_of_arc(b, x), x),
    ops.Acosh: lambda b, op, x: b.Log(b.Add(x, b.Mul(b.Sqrt(b.Sub(x, 1.0)), b.Sqrt(b.Add(x, 1.0))))),
    ops.Asin: lambda b, op, x: b.Atan2(x, _cosine_of_arc(b, x)),
    ops.Asinh: _asinh,
    ops.Atan: lambda b, op, x: b.Atan2(x, b.Expand(b.const(1, x.dtype), b.Shape(x))),
    ops.Atanh: lambda b, op, x: b.Mul(b.Sub(b.Log1p(x), b.Log1p(b.Neg(x))), 0.5),
    ops.BitwiseNot: lambda b, op, x: b.BitwiseXor(x, ~np.zeros((), x.dtype)),
    ops.Ceil: lambda b, op, x: b.Neg(b.Floor(b.Neg(x))),
    ops.Expm1: lambda b, op, x: b.Where(b.Greater(x, _NEGLIGIBLE_ONE), b.Exp(x), op.lower(b, x)),
    ops.HardSigmoid: _hard_sigmoid,
    ops.IsInf: _is_infinite,
    ops.Log1p: _log1p,
    ops.Mean: lambda b, op, *terms: b.Div(reduce(b.Add, terms), float(len(terms))),
    ops.Reciprocal: lambda b, op, x: b.Div(1.0, x),
    ops.Selu: lambda b, op, x: b.Mul(_elu(b, x, op.alpha), float(op.gamma)),
    ops.Shrink: _shrink,
    ops.Softsign: lambda b, op, x: b.Div(x, b.Add(b.Abs(x), 1.0)),
    ops.Tan: lambda b, op, x: b.Div(b.Sin(x), b.Cos(x)),
    ops.Xor: lambda b, op, x, y: b.And(b.Or(x, y), b.Not(b.And(x, y))),
}


@lowers(*_FORMULAS)
def spell_out_formula(b: Rewriter, root: Ref, *operands: Ref) -> Ref:
    """An elementwise function becomes a formula of builtins."""
    return _FORMULAS[type(root.op)](b, root.op, *operands)


@lowers(ops.Softplus)
def softplus_from_exp(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Softplus becomes Relu(x) + Log1p(Exp(-|x|)), which cannot overflow."""
    tail = b.Exp(b.Neg(b.Abs(x)))
    is_magnified = b.sensitivity.amplifier_after(root) is not None
    return b.Add(b.Relu(x), b.Log1p(tail) if is_magnified else b.Log(b.Add(tail, 1.0)))


@lowers(ops.Elu)
def scale_elu(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """An Elu with another alpha than 1 becomes a plain one, whose negative part is scaled."""
    alpha = root.as_a(ops.Elu).alpha
    require(alpha != 1, "the alpha of {} [is not|is] 1", root)
    return _elu(b, x, alpha)


@lowers(ops.Max, ops.Min)
def take_two_at_a_time(b: Rewriter, root: Ref, *operands: Ref) -> Ref:
    """A Max or a Min of any number of operands becomes a chain that takes two at a time."""
    require(len(operands) != 2, "{} [does not have|has] two operands", root)
    return reduce(lambda x, y: b.like(root, x, y), operands)


@lowers(ops.Abs, ops.Neg)
def negate_by_subtracting(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Neg of integers becomes a subtraction, and Abs the greater of x and -x."""
    require(dtypes.is_integer(x.dtype), "{} [holds|does not hold] integers", x)
    if isinstance(root.op, ops.Neg):
        return b.Sub(0, x)
    return x if x.dtype.kind == "u" else b.Max(x, b.Neg(x))


@lowers(ops.Pow)
def power_as_products(b: Rewriter, root: Ref, x: Ref, exponent: Ref) -> Ref:
    """A power of integers with a small constant exponent becomes products."""
    power = exponent.scalar
    require(dtypes.is_integer(x.dtype) and root.shape == x.shape, "{} [holds|does not hold] integers", x)
    require(power in range(1, _HIGHEST_POWER), "the exponent [is|is not] small, whole and positive", found=power)
    result = x
    for bit in f"{int(power):b}"[1:]:
        result = b.Mul(result, result)
        result = b.Mul(result, x) if bit == "1" else result
    return result


@lowers(ops.Pow)
def power_in_one_type(b: Rewriter, root: Ref, x: Ref, exponent: Ref) -> Ref:
    """The exponent of a float takes its type."""
    require(dtypes.is_float(x.dtype) and exponent.dtype != x.dtype, "{} raises a float to another type", root)
    return b.like(root, x, cast(b, exponent, x.dtype))


@lowers(ops.Mod)
def remainder_from_floor_mod(b: Rewriter, root: Ref, x: Ref, divisor: Ref) -> Ref:
    """A remainder with the sign of the dividend becomes that of the magnitudes, with the sign put back."""
    require(root.as_a(ops.Mod).fmod, "{} [has|does not have] the sign of its dividend", root)
    if is_not_negative(x) and is_not_negative(divisor):
        return b.Mod(x, divisor)
    return b.Mul(b.Mod(b.Abs(x), b.Abs(divisor)), b.Sign(x))


@lowers(ops.BitShift)
def shift_by_arithmetic(b: Rewriter, root: Ref, x: Ref, count: Ref) -> Ref:
    """A shift by a constant becomes a product or a quotient."""
    require(x.dtype.kind == "u", "{} [is|is not] unsigned", x)
    require(count.array.max(initial=0) < dtypes.bits(x.dtype), "{} [is|is not] less than the width", count)
    factor = b.const(np.left_shift(np.ones((), x.dtype), count.array))
    return (b.Mul if root.as_a(ops.BitShift).direction == "LEFT" else b.Div)(x, factor)


@lowers(ops.Dropout, ops.Identity)
def pass_operand_on(b: Rewriter, root: Ref, x: Ref, *_: Ref | None) -> Ref | list[Ref]:
    """An Identity, or a Dropout that is not training, is removed."""
    require(not root.has_effect, "{} [is not|is] training", root)
    return x if root.op.outputs == 1 else [x, b.Expand(np.True_, b.Shape(x))]


RULES = (
    spell_out_formula,
    softplus_from_exp,
    scale_elu,
    take_two_at_a_time,
    negate_by_subtracting,
    power_as_products,
    power_in_one_type,
    remainder_from_floor_mod,
    shift_by_arithmetic,
    pass_operand_on,
)
