"""Merging a mean with the node before it."""

from __future__ import annotations

from passlens.engine.ops import Reduction, Transpose
from passlens.engine.ops.reductions import axes_reduced_by
from passlens.engine.passes.fusion.affine import channel_axis
from passlens.engine.rewrite import (
    ROUNDING,
    CallPattern,
    PatternLike,
    Ref,
    Rewriter,
    RulePass,
    op,
    optional,
    require,
    rule,
)


def mean_axes(node: Ref) -> tuple[int, ...]:
    """The axes that a reduction or a global pool covers, ascending."""
    if isinstance(node.op, Reduction):
        return axes_reduced_by(node)
    rank = node.operands[0].rank
    return tuple(axis for axis in range(1, rank) if axis - rank != channel_axis(node, rank))


def _mean(x: PatternLike) -> CallPattern:
    return op.ReduceMean(x, optional("_")).any_attrs()


def _mean_over(b: Rewriter, model: Ref, x: Ref, axes: set[int]) -> Ref:
    require(axes, "{} reduces [some|no] axis", model)
    return b.like(model, x, sorted(axes), noop_with_empty_axes=0)


@rule(_mean(_mean("x").named("inner")), fidelity=ROUNDING)
def merge_means(b: Rewriter, root: Ref, inner: Ref, x: Ref) -> Ref:
    """A mean of means is one mean over both sets of axes."""
    require(
        bool(root.as_a(Reduction).keepdims) == bool(inner.as_a(Reduction).keepdims),
        "{} and {} have [equal|different] keepdims",
        inner,
        root,
    )
    first = mean_axes(inner)
    left = [axis for axis in range(x.rank) if inner.as_a(Reduction).keepdims or axis not in first]
    return _mean_over(b, root, x, {*first, *(left[axis] for axis in mean_axes(root))})


@rule(_mean(op.Transpose("x", perm=...).named("transpose")), fidelity=ROUNDING)
def drop_transpose_before_mean(b: Rewriter, root: Ref, transpose: Ref, x: Ref) -> Ref:
    """A Transpose before a mean is removed if the axes that remain keep their order."""
    require(not root.as_a(Reduction).keepdims, "{} [drops|does not drop] its axes", root)
    perm, reduced = transpose.as_a(Transpose).order(x.rank), mean_axes(root)
    survivors = [source for axis, source in enumerate(perm) if axis not in reduced]
    require(survivors == sorted(survivors), "the surviving axes [keep|change] their order", found=survivors)
    return _mean_over(b, root, x, {perm[axis] for axis in reduced})


class FuseMeanWithMean(RulePass):
    """Merges two consecutive means into one."""

    rules = (merge_means,)
    example = "fn main(%x: f32[n, 3, 4, 5]) { ReduceMean(ReduceMean(%x, [3]), [2]) }"


class FuseTransposeWithMean(RulePass):
    """Removes a Transpose that only reorders the axes which a mean then drops."""

    rules = (drop_transpose_before_mean,)
    example = "fn main(%x: f32[n, 3, 4, 5]) { ReduceMean(Transpose(%x, perm=[0, 2, 3, 1]), [1, 2], keepdims=0) }"
