"""Replacing an operator by others that more targets have."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.ops import DequantizeLinear, Gemm, OverTrailingAxes, Softmax, Transpose
from passlens.engine.ops.softmax import stage_softmax
from passlens.engine.passes.algebra.expressions import multiply_by_rsqrt
from passlens.engine.passes.common.gemm import add_gemm_bias, times
from passlens.engine.passes.fusion.affine import Affine
from passlens.engine.passes.fusion.runtime_support import require_runnable
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, RulePass, const, op, optional, require, rest, rule


@rule(op.HardSwish("x"), fidelity=ROUNDING)
def expand_hard_swish(b: Rewriter, x: Ref) -> Ref:
    """HardSwish(x) becomes x * (Relu6(x + 3) * (1 / 6))."""
    return b.Mul(x, b.Mul(b.Clip(b.Add(x, 3.0), 0.0, 6.0), 1 / 6))


@rule(op.Softmax("x", axis=...), fidelity=ROUNDING)
def expand_softmax(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Softmax(x) becomes e / sum(e), with e = exp(x - max(x))."""
    return root.as_a(Softmax).lower(b, x)


@rule(op.OverTrailingAxes("x", op_type="Softmax", axis=...), fidelity=ROUNDING)
def expand_old_softmax(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A Softmax from before opset 13 becomes e / sum(e) over every axis from its own on."""
    return stage_softmax(b, x, root.as_a(OverTrailingAxes).axes(x.rank), b.Exp)


@rule(op.ConvTranspose(rest("operands"), activation=..., layout=..., weight_layout=...).any_attrs())
def separate_activation(b: Rewriter, root: Ref, operands: list[Ref | None]) -> Ref:
    """The fused activation of a transposed convolution becomes a node of its own."""
    name = root.op.activation
    require(name in ("Relu", "Relu6"), "{} has [a|no] fused Relu or Relu6", root, found=name or "none")
    return b.activated(b.like(root, *operands, activation=""), name)


@rule(op.Sub("x", const("c")))
def add_negated_constant(b: Rewriter, x: Ref, c: Ref) -> Ref:
    """x - c becomes x + (-c)."""
    require(not x.is_const, "{} [is not|is] a constant", x)
    require(dtypes.is_float(c.dtype), "{} [holds|does not hold] floats", c, found=c.type)
    return b.Add(x, b.fold(b.Neg(c)))


@rule(op.Add(op.Mul("x", const()).named("scaled"), const()), fidelity=ROUNDING)
def affine_as_depthwise_conv(b: Rewriter, root: Ref, x: Ref, scaled: Ref) -> Ref:
    """x * s + t, with one s and one t for each channel, becomes a depthwise convolution of size 1."""
    require(x.rank == 4, "{} [has|does not have] four axes", x, found=x.type)
    require_runnable(b, "Conv", x, conservative=False)
    step = Affine.of(scaled).then(Affine.of(root))
    return step.stage_depthwise(b, x)


@rule(op.Gemm("x", "w", optional("bias")).any_attrs(), fidelity=ROUNDING)
def gemm_as_matmul(b: Rewriter, root: Ref, x: Ref, w: Ref, bias: Ref | None) -> Ref:
    """A Gemm whose weights are computed becomes MatMul, with Transpose, Mul and Add as needed."""
    stored = w
    while isinstance(stored.op, (Transpose, DequantizeLinear)):
        stored = stored.operands[0]
    require(not stored.is_const, "the weights of {} [are not|are] constant", root)
    gemm = root.as_a(Gemm)
    result = b.MatMul(_swapped(b, x) if gemm.transA else x, _swapped(b, w) if gemm.transB else w)
    return add_gemm_bias(b, times(b, result, gemm.alpha), bias, gemm)


def _swapped(b: Rewriter, matrix: Ref) -> Ref:
    if isinstance(matrix.op, Transpose) and matrix.op.order(2) == (1, 0):
        return matrix.operands[0]
    return b.Transpose(matrix, perm=(1, 0))


def _computed_numerator(a: Ref) -> None:
    require(not a.is_const, "{} [is not|is] a constant", a)


class DecomposeHardSwishPass(RulePass):
    """Replaces HardSwish by Add, Clip and Mul."""

    rules = (expand_hard_swish,)
    example = "fn main(%x: f32[n, 3]) { HardSwish(%x) }"


class DecomposeSoftmaxPass(RulePass):
    """Replaces Softmax by ReduceMax, Sub, Exp, ReduceSum and Div."""

    rules = (expand_softmax, expand_old_softmax)
    example = "fn main(%x: f32[n, 3]) { Softmax(%x) }"


class XpSepActFromTransposeConv(RulePass):
    """Takes the fused Relu or Relu6 out of a transposed convolution."""

    rules = (separate_activation,)
    example = 'fn main(%x: f32[n, 2, 4, 4]) { ConvTranspose(%x, random f32[2, 3, 2, 2], activation="Relu6") }'


class ReplaceSubWithAdd(RulePass):
    """Replaces x - c by x + (-c), for a constant c."""

    rules = (add_negated_constant,)
    example = "fn main(%x: f32[n, 3]) { Sub(%x, f32[1, 2, 3]) }"


class ReplaceMulAddWithDepthwiseConv(RulePass):
    """Replaces a scale and a shift for each channel by a depthwise convolution."""

    aliases = ("replace_cw_mul_add_with_depthwise_conv",)
    rules = (affine_as_depthwise_conv,)
    example = "fn main(%x: f32[n, 3, 4, 4]) { Add(Mul(%x, random f32[3, 1, 1]), random f32[3, 1, 1]) }"


class ReplaceNonConstFCWithBatchMatMul(RulePass):
    """Replaces a Gemm whose weights are not constant by MatMul."""

    rules = (gemm_as_matmul,)
    example = "fn main(%x: f32[n, 3], %w: f32[4, 3]) { Gemm(%x, %w, random f32[4], transB=1) }"


class TransformSqrtDivToRsqrtMul(RulePass):
    """Replaces a / √x by a * Rsqrt(x)."""

    rules = (multiply_by_rsqrt.only(_computed_numerator),)
    example = "fn main(%a: f32[n, 3], %x: f32[3]) { Div(%a, Sqrt(Exp(%x))) }"
