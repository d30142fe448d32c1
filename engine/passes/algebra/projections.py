"""Combining the products of one input with constant matrices, such as query, key and value, with a Split."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache

from passlens.engine.ops import Add
from passlens.engine.passes.algebra.parallel import dense_key, side_by_side_product
from passlens.engine.passes.algebra.parallel_branches import Branches, joined_along
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, RulePass, const, op, optional, require, rule


def _projection_key(anchor: Ref) -> Hashable:
    key, weight = dense_key(anchor), anchor.operands[1]
    require(all(x.is_const for x in anchor.operands[1:]), "the weights of {} [are|are not] constants", anchor)
    require(weight.user_count == 1, "{} is [not shared|shared, and would be stored twice]", weight)
    return key


@rule(op["Gemm", "MatMul"]("x", const(), optional(const())).any_attrs(), fidelity=ROUNDING)
def combine_projections(b: Rewriter, root: Ref, x: Ref) -> None:
    """Products of one input with constant matrices, such as query, key and value, become one and a Split."""
    require(x.user_count > 1, "{} has [other|no other] readers", x)
    branches = Branches(b, root, _projection_key, 2)
    b.require_operator("Split")
    combined, widths = side_by_side_product(b, root, x, branches)

    def join(operands: Sequence[Ref]) -> Ref:
        require(
            all(each.is_const and each.rank <= 1 for each in operands),
            "the other operands [are|are not] constant vectors",
        )
        return joined_along(b, operands, -1, widths)

    shifts = [_shift_after(anchor) for anchor in branches.anchors]
    if 0 < shifts.count(None) < len(shifts) - 1:  # a key often has no bias
        zero = b.const(0, root.dtype)
        combined = b.Add(combined, join([shift[1] if shift else zero for shift in shifts]))
        branches.ends = [shift[0] if shift else end for shift, end in zip(shifts, branches.ends, strict=True)]
        b.matched += [shift[0].id for shift in shifts if shift]
    split = cache(lambda whole: b.Split(whole, widths, axis=whole.rank - 1, outputs=len(widths)))
    branches.finish(combined, join, lambda whole, index: b.item(split(whole), index))
    require(len(widths) > 2 or branches.ends != branches.anchors, "the graph [gets|would not get] smaller")


def _shift_after(product: Ref) -> tuple[Ref, Ref] | None:
    """The Add of a constant vector that alone reads a product, and that vector."""
    reader = product.users[0]
    if product.user_count == 1 and reader.op == Add() and (reader.scope, reader.type) == (product.scope, product.type):
        return next(((reader, x) for x in reader.operands if x.is_const and x.rank <= 1), None)
    return None


class CombineProjections(RulePass):
    """Multiplies by the query, key and value matrices, and others that share an input, at once."""

    once = True
    rules = (combine_projections,)
    example = """
    fn main(%x: f32[n, 4]) {
      (MatMul(%x, random f32[4, 3]), MatMul(%x, random f32[4, 3]), MatMul(%x, random f32[4, 2]))
    }
    """
