"""Constant folding, one operator at a time."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.ops import (
    Cast,
    ConstantOfShape,
    Conv,
    Convolution,
    DequantizeLinear,
    Expand,
    Gather,
    Gemm,
    LaidOut,
    MatMul,
    Mul,
    Reshape,
    ScatterND,
    Shape,
    Squeeze,
)
from passlens.engine.passes.simplify.folding import fold_constants, fold_known_values
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, RulePass, const, op, optional, require, rule


@rule(
    op.DequantizeLinear(
        op.Gather(const("table"), "indices", axis=...).named("lookup"), const("scale"), optional(const("zero"))
    ).any_attrs()
)
def dequantise_table(
    b: Rewriter, root: Ref, lookup: Ref, table: Ref, indices: Ref, scale: Ref, zero: Ref | None
) -> Ref:
    """Dequantising what is looked up in a constant table becomes a lookup in the dequantised table."""
    require(scale.tensor.size == 1, "{} [is|is not] one number", scale, found=scale.type)
    return b.like(lookup, b.fold(b.like(root, table, scale, zero)), indices)


def _is_depthwise(root: Ref) -> None:
    channels = root.as_a(LaidOut).plain_shape(0, root.operands[0].shape)[1]
    require(
        root.as_a(Convolution).group == channels,
        "{} [has|does not have] a group for each input channel",
        root,
        found=root.as_a(Convolution).group,
    )


def _is_fully_connected(root: Ref) -> None:
    weight = root.operands[1]
    require(weight.rank == 2, "{} [is|is not] a matrix", weight, found=weight.type)


def _widens_float16(root: Ref) -> None:
    found = root.operands[0].dtype, root.dtype
    require(found == (dtypes.FLOAT16, dtypes.FLOAT32), "{} [widens|does not widen] float16 to float32", root)


def _is_scattered_into(root: Ref) -> None:
    (reader, *others) = root.users
    scattered = (
        not others and isinstance(reader.op, ScatterND) and all(operand.is_const for operand in reader.operands[1:])
    )
    require(scattered, "only a ScatterND of constants reads {}", root)


class FoldCast(RulePass):
    """Evaluates each Cast of a constant."""

    rules = (fold_constants.at(Cast),)
    example = "fn main(%x: f32[2, 3]) { Mul(%x, Cast(Cast(f32[2.7, -1.6, 5.2], to=i32), to=f32)) }"


class FoldDepthwiseConv2D(RulePass):
    """Evaluates each depthwise convolution of constants."""

    fidelity = ROUNDING
    aliases = ("fold_dwconv",)
    rules = (fold_constants.at(Conv).only(_is_depthwise),)
    example = "fn main(%x: f32[1, 2, 2, 2]) { Add(%x, Conv(random f32[1, 2, 3, 3], random f32[2, 1, 2, 2], group=2)) }"


class FoldFullyConnected(RulePass):
    """Evaluates each fully connected layer of constants."""

    fidelity = ROUNDING
    rules = (fold_constants.at(Gemm, MatMul).only(_is_fully_connected),)
    example = "fn main(%x: f32[2, 3]) { Mul(%x, Gemm(random f32[2, 4], random f32[3, 4], random f32[3], transB=1)) }"


class FoldDequantize(RulePass):
    """Stores dequantised weights as floats."""

    rules = (fold_constants.at(DequantizeLinear), fold_constants.at(Cast).only(_widens_float16), dequantise_table)
    example = "fn main(%x: f32[2, 3]) { MatMul(%x, DequantizeLinear(random u8[3, 4], f32(0.25), u8(8))) }"


class FoldGather(RulePass):
    """Evaluates each Gather of constants."""

    rules = (fold_constants.at(Gather),)
    example = "fn main(%x: f32[2, 3]) { Add(%x, Gather(random f32[4, 3], [3, -3])) }"


class FoldMul(RulePass):
    """Evaluates each Mul of constants."""

    rules = (fold_constants.at(Mul),)
    example = "fn main(%x: f32[2, 3]) { Add(%x, Mul(f32[[1], [2]], f32[3, 4, 5])) }"


class FoldReshape(RulePass):
    """Evaluates each Reshape of a constant."""

    rules = (fold_constants.at(Reshape),)
    example = "fn main(%x: f32[2, 3]) { Add(%x, Reshape(random f32[6], [2, -1])) }"


class FoldShape(RulePass):
    """Replaces each Shape of static sizes by a constant."""

    rules = (fold_known_values.at(Shape),)
    example = "fn main(%x: f32[2, 3], %z: f32[6]) { Sub(%x, Reshape(%z, Shape(%x))) }"


class FoldSparseToDense(RulePass):
    """Evaluates each ScatterND of constants."""

    rules = (fold_constants.at(ScatterND), fold_constants.at(ConstantOfShape, Expand).only(_is_scattered_into))
    example = "fn main(%x: f32[2, 3]) { Mul(%x, ScatterND(zeros f32[2, 3], [[0, 2], [1, 0]], f32[-3, 1.25])) }"


class FoldSqueeze(RulePass):
    """Evaluates each Squeeze of a constant."""

    rules = (fold_constants.at(Squeeze),)
    example = "fn main(%x: f32[2, 3]) { Add(%x, Squeeze(random f32[2, 1, 3], [1])) }"
