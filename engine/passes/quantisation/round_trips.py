"""Removing round trips between real and quantised values."""

from __future__ import annotations

import math

from passlens.engine.ir import dtypes
from passlens.engine.ops import DequantizeLinear, Gemm, MatMul, QuantizeLinear
from passlens.engine.rewrite import LOSSY, Ref, Rewriter, RulePass, const, op, optional, require, rest, rule

_QUANTISED = op.QuantizeLinear("x", rest()).any_attrs().shared().named("first")
_ROUND_TRIP = op.DequantizeLinear(_QUANTISED, rest()).any_attrs()


@rule(_ROUND_TRIP, fidelity=LOSSY)
def drop_round_trip(root: Ref, x: Ref) -> Ref:
    """Dequantize(Quantize(x)) becomes x."""
    require(x.dtype == root.dtype, "{} [has|does not have] the element type of {}", x, root, found=x.type)
    return x


@rule(op.QuantizeLinear(_ROUND_TRIP.shared().named("real"), rest("grid")).any_attrs(), fidelity=LOSSY)
def quantise_once(b: Rewriter, root: Ref, x: Ref, real: Ref, grid: list[Ref | None]) -> Ref:
    """Quantize₂(Dequantize₁(Quantize₁(x))) becomes Quantize₂(x)."""
    require(x.dtype == real.dtype, "{} [has|does not have] the element type of {}", x, real, found=x.type)
    return b.like(root, x, *grid)


_DEQUANTISED = op.DequantizeLinear("q", const(), optional(const())).any_attrs().shared().named("real")


@rule(op.QuantizeLinear(_DEQUANTISED, const(), optional(const())).any_attrs())
def drop_requantisation(root: Ref, real: Ref, q: Ref) -> Ref:
    """Quantize(Dequantize(q)) becomes q, if both have the same scale and zero point."""
    require(
        root.dtype == q.dtype and _grid(root) == _grid(real),
        "{} and {} have [one grid|different scales or zero points]",
        real,
        root,
    )
    floats = real.dtype, root.operands[1].dtype, root.as_a(QuantizeLinear).precision or real.dtype
    exact = dtypes.is_integer(q.dtype) and all(2 * dtypes.bits(q.dtype) <= dtypes.bits(each) for each in floats)
    scale = abs(_grid(root)[0])
    exact &= "bfloat16" not in (each.name for each in floats) and math.isfinite(scale) and scale > 0
    require(exact, "[every|not every] value of {} survives the round trip", q.type)
    return q


def _grid(node: Ref) -> tuple[float, float]:
    zero_point = node.input(2)
    return node.operands[1].scalar, zero_point.scalar if zero_point else 0


def _per_tensor(root: Ref, real: Ref, first: Ref) -> None:
    for node in (first, real, root):
        require(node.operands[1].tensor_type.size == 1, "{} has [one scale|several scales]", node)


def _after_product(root: Ref, x: Ref) -> None:
    require(isinstance(x.op, (Gemm, MatMul)), "{} [is|is not] a Gemm or MatMul", x)
    require(any(isinstance(user.op, DequantizeLinear) for user in root.users), "{} [is|is not] dequantised", root)


def _round_trip(x: str, scale: float, zero_point: str) -> str:
    return f"DequantizeLinear(QuantizeLinear({x}, {scale}, {zero_point}), f32({scale}), {zero_point})"


def _example(x: str, *grids: tuple[float, str]) -> str:
    for grid in grids:
        x = _round_trip(x, *grid)
    return f"fn main(%x: f32[n, 3]) {{ {x} }}"


class RemoveQuantDequantSeq(RulePass):
    """Removes each quantisation that is dequantised at once, and with it its rounding and clamping."""

    aliases = ("remove_quantdequant",)
    rules = (drop_round_trip,)
    example = _example("Tanh(%x)", (0.01, "i8(0)"))


class RemoveRedundantQuantize(RulePass):
    """Keeps only the last of two quantisations in a row."""

    rules = (drop_requantisation, quantise_once.only(_per_tensor))
    example = _example("%x", (0.01, "i16(0)"), (0.05, "u8(128)"))


class RemoveQDQForMixedPrecisionOp(RulePass):
    """Removes the first of two quantisations after a matrix product."""

    aliases = ("remove_qdq_for_mpo",)
    rules = (quantise_once.only(_after_product),)
    example = _example("MatMul(%x, random f32[3, 4])", (0.001, "i16(0)"), (0.05, "u8(128)"))
