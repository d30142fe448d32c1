"""Expand, filled tensors, and what broadcasting does for free."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine.ir import Fusion, Node, Operator, Tensor, dtypes, sizes
from passlens.engine.ir.folding import fold
from passlens.engine.ops import ConstantOfShape, Expand, Mean, PRelu, Sum
from passlens.engine.ops.common.axes import listed
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.passes.simplify.patterns import elementwise, is_elementwise
from passlens.engine.rewrite import Ref, Rewriter, RulePass, any_node, const, known, op, require, rest, rule

_MAX_EXPANDED_ELEMENTS = 2**28


def _reads_repeated_data(nodes: Mapping[int, Node], node: Node) -> bool:
    return any(isinstance(nodes[id].op, (Expand, ConstantOfShape)) for id in node.inputs)


def _broadcasts_every_way(kind: type[Operator]) -> bool:
    return is_elementwise(kind) and kind.fusion is Fusion.BROADCAST and not issubclass(kind, (PRelu, Sum, Mean))


@rule(any_node(_broadcasts_every_way, _reads_repeated_data, "{} reads [an Expand or a|no Expand or] ConstantOfShape"))
def drop_needless_expand(b: Rewriter, root: Ref) -> Ref:
    """An Expand or a fill is removed if broadcasting gives the result that shape anyway."""
    require(len(root.node.inputs) <= 3, "{} has [at most|more than] three operands", root)
    operands = root.operands
    for position, x in enumerate(operands):
        if isinstance(x.op, (Expand, ConstantOfShape)):
            small = x.operands[0] if isinstance(x.op, Expand) else b.const(x.op.fill)
            tried = [*operands[:position], small, *operands[position + 1 :]]
            if broadcast_shapes(*[each.shape for each in tried]) == root.shape:
                operands = tried
    require(operands != root.operands, "the other operands [give|do not give] {} its shape", root)
    return b.like(root, *operands)


@rule(op.Expand("x", "target"), proves_shape=True)
def make_expansion_constant(b: Rewriter, root: Ref, x: Ref, target: Ref) -> Ref:
    """A computed shape for Expand becomes a constant, with 1 for each size that x has already."""
    require(not target.is_const, "{} is [computed|already a constant]", target)
    had = (1,) * (root.rank - x.rank) + x.shape
    constant: list[Any] = [1 if size == old else size for size, old in zip(root.shape, had, strict=True)]
    require(
        all(isinstance(size, int) for size in constant), "[every|not every] size that {} repeats to is static", root
    )
    return b.like(root, x, constant)


@rule(op.Expand(op.Expand("x", "_").shared(), "target"), proves_shape=True)
def merge_expands(b: Rewriter, root: Ref, x: Ref, target: Ref) -> Ref:
    """Of two Expands in a row, the first is removed if the second covers its shape."""
    values = known(listed(target.tensor_type), "the length of {} [is|is not] known", target)
    require(
        None not in values and broadcast_shapes(x.shape, values) == root.shape,
        "{} [covers|does not cover] both shapes",
        target,
    )
    return b.like(root, x, target)


_FILL = op.ConstantOfShape("shape", value=...).shared().named("fill")


@rule(elementwise(_FILL, rest()).any_attrs(), elementwise(const(), _FILL).any_attrs(), proves_shape=True)
def fold_into_fill(b: Rewriter, root: Ref, fill: Ref, shape: Ref) -> Ref:
    """Elementwise work on a filled tensor and scalars is done once, on the fill value."""
    for other in root.operands:
        single = other == fill or (other.is_const and other.tensor.size == 1 and other.rank <= fill.rank)
        require(single, "{} [is|is not] one number", other)
    require(
        root.dtype.kind in "fiub" and not (dtypes.is_float(fill.dtype) and root.dtype.kind in "iu"),
        "{} [is|is not] a plain number in every runtime",
        root,
    )
    operands = [
        Tensor(fill.as_a(ConstantOfShape).fill if x == fill else x.array.reshape(())) if x else None
        for x in root.inputs
    ]
    (value,) = fold(root.op, operands, root.tensor_type.with_shape(()))
    return b.like(fill, shape, value=Tensor(value.array.reshape(1)))


@rule(op["Add", "Mul", "Div"]("x", const("small"), activation=...), op.Div(const("small"), "x", activation=...))
def expand_constant_operand(b: Rewriter, root: Ref, x: Ref, small: Ref) -> Ref:
    """A constant that is broadcast is stored in the shape of the other operand."""
    require(dtypes.is_float(small.dtype), "{} [is|is not] a float tensor", small, found=small.type)
    shape = x.static_shape
    require(root.shape == shape, "{} [has|does not have] the shape of the result", x, found=x.type)
    require(small.shape != shape, "{} [is|is not] broadcast", small)
    require(sizes.at_most(sizes.product(shape), _MAX_EXPANDED_ELEMENTS), "{} has [at most|more than] 2**28 elements", x)
    whole = b.fold(b.Expand(small, np.array(shape, np.int64)))
    return b.like(root, *[whole if operand == small else operand for operand in root.operands])


class ExpandBroadcastConst(RulePass):
    """Stores the constant of an Add, Mul or Div in the shape of the other operand."""

    rules = (expand_constant_operand,)
    example = "fn main(%x: f32[2, 3]) { Add(%x, f32[[1], [2]]) }"
