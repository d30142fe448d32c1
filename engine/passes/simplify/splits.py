"""Doing once, before a Split, what parallel branches each do alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from passlens.engine.ir import Item
from passlens.engine.ops import Add, Reshape, Transpose
from passlens.engine.ops.common.axes import axis_in, with_size
from passlens.engine.passes.algebra.branches import Branches, joined_along
from passlens.engine.passes.algebra.parallel import dense_kinship, side_by_side_product
from passlens.engine.passes.simplify.guards import MAX_REGION
from passlens.engine.passes.simplify.reshapes import constant_target, sizes_not_empty
from passlens.engine.passes.simplify.transposes import inverse, perm_of, transposed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, const, known, op, optional, require, rule


def _projection_kinship(anchor: Ref) -> Hashable:
    kinship, weight = dense_kinship(anchor), anchor.operands[1]
    require(all(x.is_const for x in anchor.operands[1:]), "the weights of {} are constants", anchor)
    require(weight.user_count == 1, "{} is not shared, or it would be stored twice", weight)
    return kinship


@rule(op["Gemm", "MatMul"]("x", const(), optional(const())).any_attrs(), fidelity=ROUNDING)
def combine_projections(b: Rewriter, root: Ref, x: Ref) -> None:
    """Products of one input with constant matrices, such as query, key and value, become one and a Split."""
    require(x.user_count > 1, "{} has other readers", x)
    branches = Branches(b, root, _projection_kinship, 2)
    combined, widths = side_by_side_product(b, root, x, branches)

    def join(operands: Sequence[Ref]) -> Ref:
        require(all(each.is_const and each.rank <= 1 for each in operands), "the other operands are constant vectors")
        return joined_along(b, operands, -1, widths)

    shifts = [_shift_after(anchor) for anchor in branches.anchors]
    if 0 < shifts.count(None) < len(shifts) - 1:  # a key often has no bias
        zero = b.const(0, root.dtype)
        combined = b.Add(combined, join([shift[1] if shift else zero for shift in shifts]))
        branches.ends = [shift[0] if shift else end for shift, end in zip(shifts, branches.ends, strict=True)]
        b.matched += [shift[0].id for shift in shifts if shift]
    split = cache(lambda whole: b.Split(whole, widths, axis=whole.rank - 1, outputs=len(widths)))
    branches.finish(combined, join, lambda whole, index: b.item(split(whole), index))
    require(len(widths) > 2 or branches.ends != branches.anchors, "the graph gets smaller")


def _shift_after(product: Ref) -> tuple[Ref, Ref] | None:
    """The Add of a constant vector that alone reads a product, and that vector."""
    reader = product.users[0]
    if product.user_count == 1 and reader.op == Add() and (reader.scope, reader.type) == (product.scope, product.type):
        return next(((reader, x) for x in reader.operands if x.is_const and x.rank <= 1), None)
    return None


def _readers_of_parts(split: Ref, kind: Any) -> list[Ref]:
    """For each part in turn, the node of this kind that alone reads it."""
    items = split.users
    whole = len(items) == split.op.outputs <= MAX_REGION and all(
        item.is_a(Item) and item.user_count == 1 for item in items
    )
    require(whole and len({item.op.index for item in items}) == len(items) > 1, "each part of {} has one reader", split)
    pairs = [(item, item.users[0]) for item in sorted(items, key=lambda item: item.op.index)]
    for item, reader in pairs:
        alike = reader.is_a(kind) and reader.scope is split.scope and reader.operands[0] == item and not reader.op.quant
        require(alike, "{} is a {}", reader, kind.name)
    return [reader for _, reader in pairs]


_SPLIT = op.Split("x", optional("_"), axis=..., outputs=...)


@rule(_SPLIT, proves_shape=True)
def reshape_before_split(b: Rewriter, root: Ref, x: Ref) -> None:
    """If every part has its split axis cut alike, as into heads, one Reshape does that before the Split."""
    readers, axis = _readers_of_parts(root, Reshape), axis_in(root.op.axis, x.rank)
    require(all(reader.rank > axis for reader in readers), "every part keeps the axes up to the split one")
    lengths: list[Any] = [reader.shape[axis] for reader in readers]
    shape = with_size(readers[0].shape, axis, sum(lengths))
    alike = all(with_size(reader.shape, axis, shape[axis]) == shape for reader in readers)
    require(
        alike and shape[:axis] == x.shape[:axis], "the parts differ only along the split axis, and keep those before"
    )
    require(all(isinstance(length, int) and length for length in lengths), "the parts have static lengths")
    target = known(constant_target(x.shape, shape, sizes_not_empty(*readers)), "a constant reshapes {}", x)
    split = b.like(root, b.Reshape(x, target), lengths, axis=axis)
    for index, reader in enumerate(readers):
        b.replace(reader, b.item(split, index))
    b.matched += [reader.id for reader in readers]


@rule(_SPLIT, proves_shape=True)
def transpose_before_split(b: Rewriter, root: Ref, x: Ref) -> None:
    """If every part is transposed, and several alike, one Transpose does that before the Split."""
    readers = _readers_of_parts(root, Transpose)
    ((perm, count),) = Counter(map(perm_of, readers)).most_common(1)
    require(count > 1, "two parts have the same perm")
    back = inverse(perm)
    split = b.like(root, b.Transpose(x, perm=perm), root.input(1), axis=back[root.op.axis])
    for index, reader in enumerate(readers):
        b.replace(reader, transposed(b, b.item(split, index), [back[axis] for axis in perm_of(reader)]))
    b.matched += [reader.id for reader in readers]
