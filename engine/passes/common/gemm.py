"""Spelling the parts of a Gemm around a plain product."""

from __future__ import annotations

from passlens.engine.ir import Builder, Ref
from passlens.engine.ops import Gemm
from passlens.engine.ops.common.staging import with_constants_folded


def as_gemm(product: Ref) -> Gemm:
    """The attributes of a Gemm, or those that a MatMul amounts to."""
    return product.op if isinstance(product.op, Gemm) else Gemm()


def output_axis(product: Ref) -> int:
    """Where the outputs are in the right-hand matrix of a Gemm or a MatMul, counted from the end."""
    return -2 if as_gemm(product).transB else -1


def times(b: Builder, x: Ref, factor: float) -> Ref:
    """`x` times an alpha or a beta."""
    return x if factor == 1 else b.Mul(x, float(factor))


def add_gemm_bias(b: Builder, product: Ref, bias: Ref | None, gemm: Gemm) -> Ref:
    """`product` plus beta times the bias. What is constant is worked out."""
    if bias is None or not gemm.beta:
        return product
    return with_constants_folded(b, b.Add(product, times(b, bias, gemm.beta)))
