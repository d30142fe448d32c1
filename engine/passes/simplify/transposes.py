"""The algebra of Transpose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from passlens.engine.ir import Node
from passlens.engine.ops import Transpose
from passlens.engine.ops.common.staging import raised_to_rank
from passlens.engine.rewrite import Ref, Rewriter, RulePass, op, require, rule
from passlens.engine.rewrite.patterns import screened


def perm_of(transpose: Ref) -> tuple[int, ...]:
    return transpose.as_a(Transpose).perm or transpose.as_a(Transpose).order(transpose.rank)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def transposed(b: Rewriter, x: Ref, perm: Sequence[int]) -> Ref:
    return x if list(perm) == sorted(perm) else b.Transpose(x, perm=tuple(perm))


def permuted(b: Rewriter, x: Ref, perm: Sequence[int]) -> Ref:
    """The transpose of an operand that may broadcast. Of a constant or a Transpose, it takes no further node."""
    if x.tensor_type.size == 1 and x.rank <= len(perm):
        return x
    if isinstance(x.op, Transpose) and not x.op.quant and x.rank == len(perm):
        return transposed(b, x.operands[0], [perm_of(x)[axis] for axis in perm])
    raised = raised_to_rank(b, x, len(perm))
    return b.fold(transposed(b, raised, perm)) if x.is_const else transposed(b, raised, perm)


def _has_sorted_perm(nodes: Mapping[int, Node], node: Node) -> bool:
    return isinstance(node.op, Transpose) and list(node.op.perm) == sorted(node.op.perm)


@rule(screened(op.Transpose("x", perm=...), _has_sorted_perm), proves_shape=True)
def remove_idle_transpose(root: Ref, x: Ref) -> Ref:
    """A Transpose that leaves every axis in place is removed."""
    perm = list(perm_of(root))
    require(perm == sorted(perm), "{} [leaves|does not leave] every axis in place", root, found=perm)
    return x


@rule(op.Transpose(op.Transpose("x", perm=...).shared().named("inner"), perm=...), proves_shape=True)
def merge_transposes(b: Rewriter, root: Ref, inner: Ref, x: Ref) -> Ref:
    """Two Transposes become one, or none if the second undoes the first."""
    first = perm_of(inner)
    return transposed(b, x, [first[axis] for axis in perm_of(root)])


class RemoveRedundantTranspose(RulePass):
    """Merges a Transpose of a Transpose."""

    rules = (merge_transposes,)
    example = "fn main(%x: f32[2, 3, 4]) { Tanh(Transpose(Transpose(%x, perm=[1, 2, 0]), perm=[2, 0, 1])) }"
