"""Recognising rotary position embedding."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Item, TensorType
from passlens.engine.ops import Concat, Cut, Expand, Gather, Reshaping, Slice, Tile, Transpose
from passlens.engine.ops.common.staging import raised_to_rank
from passlens.engine.passes.common.slices import cuts_of
from passlens.engine.passes.fusion.runtime_support import require_runnable
from passlens.engine.rewrite import (
    ROUNDING,
    Pattern,
    Ref,
    Refusal,
    Rewriter,
    RulePass,
    either,
    number,
    op,
    require,
    rest,
    rule,
)

_FARTHEST = 32


def _half(name: str) -> Pattern:
    split = op.Split("x", rest(), axis=..., outputs=2)
    return either(op.Slice("x", rest()).named(name), op.Item(split, index=...).named(name))


_NEGATED = either(op.Neg(_half("second")), op.Mul(_half("second"), number(-1)))
_ROTATED = op.Concat(_NEGATED, _half("first"), axis=...).named("rotated")


@rule(op.Add(op.Mul(_ROTATED, "sin"), op.Mul("x", "cos")), fidelity=ROUNDING)
def fuse_rotary_embedding(
    b: Rewriter,
    root: Ref,
    x: Ref,
    cos: Ref,
    sin: Ref,
    rotated: Ref,
    first: Ref,
    second: Ref,
    conservative: bool = False,
) -> Ref:
    """x * cos + Concat(-x₂, x₁) * sin, for the halves of the last axis, becomes RotaryEmbedding."""
    require_runnable(b, "RotaryEmbedding", x, conservative)
    require(x.rank == 4, "{} [has|does not have] four axes", x, found=x.type)
    width = x.shape[3]
    if not isinstance(width, int) or width % 2:
        raise Refusal("the last size of {} [is|is not] static and even", x, found=x.type)
    require(rotated.as_a(Concat).axis in (3, -1), "{} [joins|does not join] along the last axis", rotated)
    require(_is_half(first, x, 0), "{} [is|is not] the first half of the last axis of {}", first, x)
    require(_is_half(second, x, 1), "{} [is|is not] the second half of the last axis of {}", second, x)
    require(root.shape == x.shape, "the tables [broadcast|do not broadcast] into {}", x, found=root.type)
    return b.RotaryEmbedding(x, *(_half_table(b, table, x, width // 2) for table in (cos, sin)))


def _is_half(part: Ref, x: Ref, index: int) -> bool:
    half = x.shape[3] // 2
    if part.shape != (*x.shape[:3], half):
        return False
    if not isinstance(part.op, Slice):
        return bool(part.as_a(Item).index == index)
    cuts = cuts_of(part)
    wanted = {axis: Cut(0, size) for axis, size in enumerate(x.shape)} | {3: Cut(index * half, (index + 1) * half)}
    return 3 in cuts and all(cut.within(x.shape[axis]) == wanted[axis] for axis, cut in cuts.items())


def _half_table(b: Rewriter, table: Ref, x: Ref, half: int) -> Ref:
    """The first half of `table` as [batch, positions, half], which is how RotaryEmbedding takes it."""
    batch, heads, positions, width = (1,) * (4 - table.rank) + table.shape
    require(heads == 1, "{} [is|is not] the same for every head", table, found=table.type)
    require(width == 2 * half and _has_equal_halves(table), "the halves of {} [are|are not] provably equal", table)
    result = b.Slice(table, [0], [half], [-1])
    if table.rank != 3:
        result = b.Squeeze(result, [1]) if table.rank == 4 else raised_to_rank(b, result, 3)
    if table.is_const:
        result = b.fold(result)
    if (batch, positions) == (x.shape[0], x.shape[2]):
        return result
    wanted = [x.shape[0], x.shape[2], half]
    static = all(isinstance(size, int) for size in wanted)
    return b.Expand(result, wanted if static else b.Concat(b.Gather(b.Shape(x), [0, 2]), [half], axis=0))


def _has_equal_halves(table: Ref) -> bool:
    """Whether the table is a constant with equal halves, or is made from them without mixing their positions."""
    pending, width = [table], table.shape[-1]
    for _ in range(_FARTHEST):
        if not pending:
            return True
        node = pending.pop()
        shape = node.type.shape if isinstance(node.type, TensorType) else None
        if shape is not None and shape[-1:] in ((), (1,)):
            continue
        if shape is None or shape[-1] != width:
            return False
        if node.is_const:
            first, second = np.split(node.array, 2, -1)
            if not np.array_equal(first, second):
                return False
        elif not _is_doubled(node):
            if not (sources := _sources_of_columns(node)):
                return False
            pending += sources
    return False


def _is_doubled(node: Ref) -> bool:
    if isinstance(node.op, Tile):
        repeats = node.operands[1].tensor_type.ints
        return repeats is not None and repeats[-1] % 2 == 0
    inputs = node.node.inputs
    return (
        isinstance(node.op, Concat)
        and node.op.axis in (-1, node.rank - 1)
        and len(inputs) == 2
        and inputs[0] == inputs[1]
    )


def _sources_of_columns(node: Ref) -> list[Ref]:
    """The operands whose column i alone gives column i of the node, for each i of the last axis."""
    operator, last = node.op, node.rank - 1
    if operator.pointwise:
        return node.operands
    if isinstance(node.op, Slice):
        cuts = cuts_of(node)
        keeps = last not in cuts or cuts[last].step == 1
    elif isinstance(operator, Gather):
        keeps = operator.axis not in (-1, node.operands[0].rank - 1)
    else:
        keeps = isinstance(operator, Transpose) and operator.order(node.rank)[last] == last
        keeps |= isinstance(node.op, Reshaping) or isinstance(operator, Expand)
    # Under a Reshape, a source of one column has its elements spread over the columns.
    whole = keeps and (isinstance(operator, Expand) or node.operands[0].shape[-1:] == node.shape[-1:])
    return node.operands[:1] if whole else []


class FuseRoPE(RulePass):
    """Replaces x * cos + Concat(-x₂, x₁) * sin by RotaryEmbedding."""

    rules = (fuse_rotary_embedding,)
    example = """
        opset 23
        fn main(%x: f32[1, 2, n, 8], %angles: f32[n, 4]) {
          %both = Concat(%angles, %angles, axis=1)
          %rotated = Concat(Neg(Slice(%x, [4], [8], [3])), Slice(%x, [0], [4], [3]), axis=3)
          Add(Mul(%x, Cos(%both)), Mul(%rotated, Sin(%both)))
        }"""
