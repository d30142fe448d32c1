"""Merging matrix products with their neighbours."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from passlens.engine.ir import Array, Node, dtypes
from passlens.engine.ops import DequantizeLinear, Gemm, Transpose
from passlens.engine.passes.fusion.affine import Affine, checked_constant
from passlens.engine.passes.fusion.linear import FULLY_CONNECTED, FullyConnected
from passlens.engine.rewrite import (
    ROUNDING,
    Ref,
    Rewriter,
    RulePass,
    const,
    number,
    op,
    optional,
    require,
    rule,
)
from passlens.engine.rewrite.patterns import screened

_TOLERANCE = 1e-5
_GEMM_WITHOUT_BIAS = 11


def _require_gemm(b: Rewriter, node: Ref, x: Ref, w: Ref) -> None:
    """Refuse unless the product `node` of `x` and `w` can be a Gemm."""
    require(x.rank == w.rank == 2, "{} and {} [are|are not both] matrices", x, w)
    b.require_operator("Gemm")
    common = x.dtype in (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)
    require(common, "runtimes have [Gemm|no Gemm] for {}", dtypes.short_name(x.dtype))
    # Runtimes turn a MatMul of dequantised operands into an integer one.
    require(
        isinstance(node.op, Gemm) or not any(isinstance(each.op, DequantizeLinear) for each in (x, w)),
        "{} [is not|is] quantised",
        node,
    )


def _is_matrix(nodes: Mapping[int, Node], node: Node) -> bool:
    return getattr(node.type, "rank", None) == 2


_PRODUCT = op["MatMul", "Gemm"]("x", "w").any_attrs().named("product")


@rule(screened(op.Add(_PRODUCT, "bias"), _is_matrix), fidelity=ROUNDING)
def fuse_add_into_gemm(b: Rewriter, root: Ref, product: Ref, x: Ref, w: Ref, bias: Ref) -> Ref:
    """x @ w + c becomes Gemm, for matrices."""
    _require_gemm(b, product, x, w)
    require(bias != product, "{} [is|is not] added to another value", product)
    require(root.shape == product.shape, "{} [keeps|does not keep] the shape of {}", root, product, found=root.type)
    return b.add(Gemm(**{**product.op.attrs, "beta": 1.0}), x, w, bias, name=product.node.name)


_SWAPPED = op.Transpose("source", perm=...).shared().named("swapped")


@rule(
    op["MatMul", "Gemm"](_SWAPPED, "w", optional("bias")).any_attrs(),
    op["MatMul", "Gemm"]("x", _SWAPPED, optional("bias")).any_attrs(),
    fidelity=ROUNDING,
)
def fuse_transpose_into_gemm(
    b: Rewriter, root: Ref, swapped: Ref, source: Ref, x: Ref | None, w: Ref | None, bias: Ref | None
) -> Ref:
    """A Transpose of a factor becomes Gemm's transA or transB."""
    _require_gemm(b, root, x or source, w or source)
    require(swapped.as_a(Transpose).order(2) == (1, 0), "{} [swaps|does not swap] the axes", swapped)
    require(
        isinstance(root.op, Gemm) or b.info.opset >= _GEMM_WITHOUT_BIAS,
        "Gemm needs [no bias in opset {}|a bias in opset {}. Raise the opset to 11]",
        b.info.opset,
    )
    gemm, flag = Gemm(**root.op.attrs), "transB" if x else "transA"
    flipped = gemm.replace(**{flag: int(not getattr(gemm, flag))})
    return b.add(flipped, x or source, w or source, bias, name=root.node.name)


def _twins(first: Ref, second: Ref) -> tuple[FullyConnected, FullyConnected]:
    """Two layers that read one input alike and give one shape."""
    one, other = FullyConnected.of(first), FullyConnected.of(second)
    require(
        one.x == other.x and one.input_axis == other.input_axis,
        "{} and {} read [the same input|different inputs]",
        first,
        second,
    )
    require(one.outputs == other.outputs, "{} and {} have [the same shape|different shapes]", first, second)
    return one, other


@rule(op.Add(FULLY_CONNECTED, FULLY_CONNECTED), fidelity=ROUNDING)
def merge_summed_layers(b: Rewriter, root: Ref, conservative: bool = False) -> Ref:
    """x @ W₁ + x @ W₂ becomes x @ (W₁ + W₂)."""
    one, other = _twins(*root.operands)
    if conservative:
        one.require_own_weight()
    dtype = one.weight.dtype
    total = one.matrix().astype(np.float64) + other.matrix()
    bias = checked_constant(b, one.offset() + other.offset(), dtype) if one.bias or other.bias else None
    weight = checked_constant(b, np.ascontiguousarray(total.T if one.transposed else total), dtype)
    return one.rebuilt(b, one.x, weight, bias, alpha=1.0)


_GATED = op.Mul(op.Add(op.Erf(FULLY_CONNECTED).named("erf"), number(1)).named("gate"), FULLY_CONNECTED).named("gated")


@rule(op["Gemm", "MatMul"](_GATED, const(), optional(const())).any_attrs(), fidelity=ROUNDING)
def fuse_gelu_between_layers(b: Rewriter, root: Ref, gated: Ref, gate: Ref, erf: Ref) -> Ref:
    """FC₃(FC₁(x) * (1 + erf(FC₂(x)))) becomes 2 * FC₃(Gelu(FC₁(x))), if FC₂ is FC₁ / √2."""
    (value,) = (operand for operand in gated.operands if operand != gate)
    one, other = _twins(value, erf.operands[0])
    for part, ours, theirs in (("weights", one.matrix(), other.matrix()), ("bias", one.offset(), other.offset())):
        require(
            _is_scaled_copy(ours, theirs), "{} [has|does not have] the {} of {} times √½", other.node, part, one.node
        )
    require(gated.shape == value.shape, "{} [keeps|does not keep] the shape of {}", gated, value)
    return FullyConnected.of(root).preceded_by(b, b.Gelu(value), Affine(np.asarray(2.0)))


def _is_scaled_copy(original: Array, copy: Array) -> bool:
    return np.allclose(copy.astype(np.float64), original.astype(np.float64) * math.sqrt(0.5), rtol=_TOLERANCE, atol=0)


class FuseHorizontalFullyConnected(RulePass):
    """Replaces the sum of two fully connected layers on one input by one layer."""

    aliases = ("fuse_horizontal_fc_layers",)
    rules = (merge_summed_layers,)
    example = """
        fn main(%x: f32[n, 3]) {
          Add(Gemm(%x, random f32[4, 3], random f32[4], transB=1), Gemm(%x, random f32[4, 3], random f32[4], transB=1))
        }"""


class ReplaceWithFCGeluFC(RulePass):
    """Recovers a Gelu whose constants were folded into the fully connected layers around it."""

    rules = (fuse_gelu_between_layers,)
    example = """
        opset 20
        fn main(%x: f32[n, 2]) {
          %value = MatMul(%x, f32[[1, 2], [3, 4]])
          %gate = Add(Erf(MatMul(%x, f32[[0.70710678, 1.41421356], [2.12132034, 2.82842712]])), 1.0)
          MatMul(Mul(%value, %gate), random f32[2, 3])
        }"""
