"""Recognising activation functions that are spelled out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from passlens.engine.ir import dtypes
from passlens.engine.ir.kernels import dequantise, quantise
from passlens.engine.ir.types import Quantisation
from passlens.engine.ops import Clip, Div, HardSigmoid, Where
from passlens.engine.ops.activations import GELU_CUBIC, GELU_SCALE
from passlens.engine.passes.fusion.affine import (
    Affine,
    affine_step,
    as_float64,
    checked_constant,
    data_operand,
    is_small_shift,
)
from passlens.engine.passes.fusion.factors import coefficient, is_near, product, square_root
from passlens.engine.passes.fusion.runtime_support import require_runnable
from passlens.engine.rewrite import (
    LOSSY,
    ROUNDING,
    LossyWith,
    Pattern,
    Ref,
    Refusal,
    Rewriter,
    Rule,
    RulePass,
    about,
    const,
    either,
    known,
    number,
    op,
    optional,
    require,
    rule,
)

# Within this of 0 or 1, the error of a runtime's Sigmoid is no longer small beside the distance.
_TAIL = 1e-4

_CUBIC = either(
    product(op.Add("x", product(("x", 3), times=GELU_CUBIC)), times=GELU_SCALE),
    product("x", op.Add(number(1), product(("x", 2), times=GELU_CUBIC)), times=GELU_SCALE),
    product("x", op.Add(about(GELU_SCALE), product(("x", 2), times=GELU_SCALE * GELU_CUBIC))),
    op.Add(product("x", times=GELU_SCALE), product(("x", 3), times=GELU_SCALE * GELU_CUBIC)),
)


def _gelu(curve: Pattern) -> tuple[Pattern, ...]:
    return (
        product(op.Add(curve, number(1)), "x", times=0.5),
        op.Mul(op.Add(op.Mul(curve, number(0.5)), number(0.5)), "x"),
    )


_BY_COMPLEMENT = product(op.Sub(number(1), op.Erf(product("x", times=-math.sqrt(0.5)))), "x", times=0.5)
GELU = either(*_gelu(op.Erf(product("x", times=math.sqrt(0.5)))), _BY_COMPLEMENT)
TANH_GELU = either(*_gelu(op.Tanh(_CUBIC)))


def _require_absolute_error_is_harmless(b: Rewriter, root: Ref) -> None:
    """Refuse if a reader would magnify an absolute error.

    Runtimes approximate Sigmoid to within an absolute error, so its tails are 0 or noise.
    """
    b.require_no_amplifier(root)
    step = b.sensitivity.step_after(root)
    tests_tail = step and any(each.is_const and _is_near_a_limit(each) for each in step.operands)
    require(
        not tests_tail, "[no reader magnifies|a reader would magnify] the error in the tails of {}", root, found=step
    )


def _is_near_a_limit(threshold: Ref) -> bool:
    values = threshold.array.astype(np.float64)
    return bool((np.minimum(np.abs(values), np.abs(values - 1)) < _TAIL).any())


@rule(GELU, fidelity=ROUNDING)
def fuse_gelu(b: Rewriter, x: Ref, conservative: bool = False) -> Ref:
    """0.5 * x * (1 + erf(x / √2)) becomes Gelu."""
    require_runnable(b, "Gelu", x, conservative)
    return b.Gelu(x)


@rule(TANH_GELU, fidelity=ROUNDING)
def fuse_tanh_gelu(b: Rewriter, x: Ref) -> Ref:
    """0.5 * x * (1 + tanh(√(2/π) * (x + 0.044715 * x³))) becomes Gelu's approximation."""
    require_runnable(b, "Gelu", x)
    return b.Gelu(x, approximate="tanh")


@rule(
    op.Mul(op.Sigmoid("x"), "x"),
    op.Mul(op.Sigmoid(product("x", times=None, name="scaled")), "x"),
    op.Div("x", op.Add(op.Exp(op.Neg("x")), number(1))),
    fidelity=ROUNDING,
)
def fuse_swish(b: Rewriter, root: Ref, x: Ref, scaled: Ref | None) -> Ref:
    """x * sigmoid(alpha * x) becomes Swish."""
    require_runnable(b, "Swish", x)
    if isinstance(root.op, Div):  # the other spellings have a Sigmoid already
        _require_absolute_error_is_harmless(b, root)
    return b.Swish(x, alpha=coefficient(scaled, b.module) if scaled else 1.0)


@rule(op.Mul(op.Tanh(op.Softplus("x")), "x"), fidelity=ROUNDING)
def fuse_mish(b: Rewriter, x: Ref) -> Ref:
    """x * tanh(softplus(x)) becomes Mish."""
    require_runnable(b, "Mish", x)
    return b.Mish(x)


_ONE_PLUS_EXP = op.Add(op.Exp(op.Neg("x")), number(1))


@rule(op.Div(number(1), _ONE_PLUS_EXP), op.Reciprocal(_ONE_PLUS_EXP), fidelity=ROUNDING)
def fuse_sigmoid(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """1 / (1 + exp(-x)) becomes Sigmoid."""
    _require_absolute_error_is_harmless(b, root)
    return b.Sigmoid(x)


_RAMP = op.Clip(either(affine_step("_"), "_"), number(0), const("top")).named("ramp")


@rule(product(_RAMP, "gated", times=None), product(_RAMP, times=None), fidelity=ROUNDING)
def fuse_hard_sigmoid(b: Rewriter, root: Ref, ramp: Ref, top: Ref, gated: Ref | None) -> Ref:
    """Clip(s * x + t, 0, h) / h becomes HardSigmoid."""
    require_runnable(b, "HardSigmoid", root)
    factor, height = coefficient(root, b.module), float(top.scalar)
    require(height > 0 and is_near(factor * height, 1, root.type), "{} [is|is not] divided by its upper bound", ramp)
    x, step = ramp.operands[0], Affine(np.asarray(factor))
    if x.id in b.matched:
        x, step = data_operand(x), Affine.of(x).then(step)
    gate = _hard_sigmoid(b, root, x, step)
    return b.Mul(gated, gate) if gated else gate


@rule(op.Clip(affine_step("_"), number(0), number(1)), op.HardSigmoid(affine_step("_")).any_attrs(), fidelity=ROUNDING)
def fold_affine_into_hard_sigmoid(b: Rewriter, root: Ref) -> Ref:
    """A scale and a shift before HardSigmoid, or before a Clip to between 0 and 1, become its alpha and beta."""
    require_runnable(b, "HardSigmoid", root)
    (step, *_), clips = root.operands, isinstance(root.op, Clip)
    own = (
        Affine() if clips else Affine(np.asarray(root.as_a(HardSigmoid).alpha), np.asarray(root.as_a(HardSigmoid).beta))
    )
    return _hard_sigmoid(b, root, data_operand(step), Affine.of(step).then(own))


def _hard_sigmoid(b: Rewriter, root: Ref, x: Ref, step: Affine) -> Ref:
    require(step.is_uniform, "the scale and the shift [are|are not] one number each")
    require(is_small_shift(step.shift, x.dtype), "the shift is [too small|large enough] to cancel the data")
    if step.shifts and step.scales:
        b.require_no_amplifier(root)
    alpha = checked_constant(b, step.scale, dtypes.FLOAT32, is_factor=True).scalar
    return b.HardSigmoid(x, alpha=alpha, beta=float(np.float32(step.shift.item())))


@rule(op.Mul(op.HardSigmoid("x").any_attrs().named("gate"), "x"), fidelity=ROUNDING)
def fuse_hard_swish(b: Rewriter, x: Ref, gate: Ref) -> Ref:
    """x * HardSigmoid(x), with alpha 1/6 and beta 1/2, becomes HardSwish."""
    require_runnable(b, "HardSwish", x)
    require(
        is_near(gate.as_a(HardSigmoid).alpha, 1 / 6, x.type),
        "the alpha of {} [is|is not] 1/6",
        gate,
        found=gate.as_a(HardSigmoid).alpha,
    )
    require(
        is_near(gate.as_a(HardSigmoid).beta, 0.5, x.type),
        "the beta of {} [is|is not] 1/2",
        gate,
        found=gate.as_a(HardSigmoid).beta,
    )
    return b.HardSwish(x)


_LEAK = op.Mul("x", const("slope"))


@rule(
    op.Max(_LEAK, "x"),
    op.Where(op["Greater", "GreaterOrEqual"]("x", number(0)), "x", _LEAK),
    op.Where(op["Less", "LessOrEqual"]("x", number(0)), _LEAK, "x"),
    fidelity=ROUNDING,
)
def fuse_leaky_relu(b: Rewriter, root: Ref, x: Ref, slope: Ref) -> Ref:
    """Choosing between x and a multiple of it by its sign becomes LeakyRelu."""
    require_runnable(b, "LeakyRelu", x)
    alpha = float(slope.scalar)
    require(isinstance(root.op, Where) or 0 < alpha <= 1, "the slope [is|is not] above 0 and at most 1", found=alpha)
    return b.LeakyRelu(x, alpha=alpha)


def _with_negative_part(part: Pattern) -> Pattern:
    return op.Add(op.Relu("x"), product(part, times=None, name="leak", others="slopes"))


@rule(
    _with_negative_part(op.Sub("x", op.Abs("x")).named("doubled")),
    _with_negative_part(op.Relu(op.Neg("x")).named("negated")),
    _with_negative_part(op.Min("x", number(0))),
    fidelity=ROUNDING,
)
def fuse_prelu(
    b: Rewriter,
    x: Ref,
    leak: Ref,
    slopes: list[Ref],
    doubled: Ref | None,
    negated: Ref | None,
    conservative: bool = False,
) -> Ref:
    """Relu(x) + 0.5 * alpha * (x - |x|) becomes PRelu."""
    require_runnable(b, "PRelu", x, conservative)
    factor = coefficient(leak, b.module) * (2 if doubled else -1 if negated else 1)
    alpha = np.asarray(factor)
    for slope in slopes:
        alpha = alpha * as_float64(slope)
    result = b.PRelu(x, checked_constant(b, alpha, x.dtype, is_factor=abs(factor) < 1 or len(slopes) > 1))
    require(
        not alpha.ndim or result.shape == x.shape,
        "the slope [broadcasts|does not broadcast] into {}",
        x,
        found=list(alpha.shape),
    )
    return result


_DEQUANTISED = op.DequantizeLinear(const(), const(), optional(const())).any_attrs().shared()


_OVER_ROOT = op.Div(either(const(), _DEQUANTISED), square_root("x", quant=...), quant=...)


@rule(_OVER_ROOT, fidelity=ROUNDING, takes_integers=True)
def fuse_rsqrt(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """1 / √x becomes Rsqrt."""
    fused = _rsqrt(b, root, x)
    if quant := root.operands[1].op.quant:
        _require_within_one_step(x, quant, known(root.op.quant, "{} [is|is not] quantised", root))
    return fused


@rule(_OVER_ROOT, fidelity=LOSSY)
def fuse_quantised_rsqrt(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """1 / √x becomes Rsqrt, which no longer quantises the root."""
    return _rsqrt(b, root, x)


def _require_within_one_step(x: Ref, of_root: Quantisation, of_result: Quantisation) -> None:
    """Refuse if a result would move by more than one quantisation step.

    The quotient magnifies the quantisation error of a small root. There are few enough inputs to try them all.
    """
    quant = x.tensor_type.quant
    if quant is None or x.dtype.itemsize > 2 or any(each.axis is not None for each in (quant, of_root, of_result)):
        raise Refusal("{} has at most 16 bits, and every tensor has one scale", x, found=x.type)
    low, high = dtypes.integer_range(x.dtype)
    real = dequantise(np.arange(low, high + 1), quant)
    roots = np.sqrt(real[real >= 0])
    with np.errstate(divide="ignore"):
        stored = dequantise(quantise(roots, of_root), of_root)
        steps = np.abs(quantise(1 / roots, of_result).astype(np.int64) - quantise(1 / stored, of_result)).max(initial=0)
    require(
        steps <= 1,
        "[no result moves by more than one step|a result would move by more than one step. Set lossy=true to allow it]",
        found=f"{steps} steps",
    )


def _rsqrt(b: Rewriter, root: Ref, x: Ref) -> Ref:
    numerator, divisor = root.operands
    require(root.op.quant or dtypes.is_float(root.dtype), "{} [is|is not] a float tensor", root, found=root.type)
    require(root.op.quant or not divisor.op.quant, "{} is quantised if {} is", root, divisor)
    one = numerator if numerator.is_const else b.fold(b.like(numerator, *numerator.inputs))
    quant = one.tensor_type.quant
    values = dequantise(one.array, quant) if quant else as_float64(one)
    require(np.allclose(values, 1, rtol=0, atol=1e-6), "{} [is|is not] 1", numerator)
    return b.Rsqrt(x, quant=root.op.quant)


@rule(op.Reciprocal(square_root("x")), fidelity=ROUNDING)
def fuse_reciprocal_root(b: Rewriter, x: Ref) -> Ref:
    """Reciprocal(√x) becomes Rsqrt."""
    return b.Rsqrt(x)


class FuseGelu(RulePass):
    """Replaces 0.5 * x * (1 + erf(x / √2)) by Gelu."""

    rules = (fuse_gelu,)
    example = "opset 20 fn main(%x: f32[n, 4]) { Mul(Mul(%x, Add(Erf(Div(%x, 1.4142135)), 1.0)), 0.5) }"


class FusePRelu(RulePass):
    """Replaces Relu(x) + 0.5 * alpha * (x - |x|) by PRelu."""

    rules = (fuse_prelu,)
    example = "fn main(%x: f32[n, 3]) { Add(Relu(%x), Mul(Mul(Sub(%x, Abs(%x)), f32[0.1, 0.2, 0.3]), 0.5)) }"


class FuseRsqrt(RulePass):
    """Replaces 1 / √x by Rsqrt."""

    rules = (fuse_rsqrt, fuse_reciprocal_root)
    fidelity = LossyWith("lossy", otherwise=ROUNDING)
    example = "fn main(%x: f32[n, 3]) { Div(1.0, Sqrt(Exp(%x))) }"
    #: Fuse a quantised root even where a result then moves by more than one step.
    lossy: bool = False

    def select(self) -> Sequence[Rule]:
        return (*self.rules, fuse_quantised_rsqrt) if self.lossy else self.rules
