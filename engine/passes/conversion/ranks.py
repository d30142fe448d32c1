"""Operators on more axes than their kernels take. Neighbouring axes that are treated alike become one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from passlens.engine import ops
from passlens.engine.formats.tflite.kernels import takes
from passlens.engine.ir import OPERATORS, Ref, known, require
from passlens.engine.ops.common.staging import StagedSize, raised_to_rank, size_of, sizes_of
from passlens.engine.ops.movement import pad_widths
from passlens.engine.passes.conversion.lowering import lowers
from passlens.engine.passes.conversion.staging import reshaped
from passlens.engine.passes.simplify.transposes import perm_of
from passlens.engine.rewrite import Rewriter

#: Every kernel takes this many axes.
_SAFE_RANK = 4
_MOST_FACTOR_AXES = 5


def _require_high_rank(x: Ref, most: int = _SAFE_RANK) -> None:
    require(x.rank > most, "{} has [more|no more] than {} axes", x, most)


def _product(lengths: Sequence[StagedSize]) -> StagedSize:
    return math.prod(lengths)


def _broadcast_sizes(b: Rewriter, result: Ref, operands: Sequence[Ref], count: int) -> list[StagedSize]:
    """The first `count` sizes of `result`, taken from the operands that have them."""
    holders = (next((x for x in operands if x.shape[axis] == result.shape[axis]), None) for axis in range(count))
    return [size_of(b, known(x, "the sizes of {} [are|are not] known", result), axis) for axis, x in enumerate(holders)]


@lowers(*(kind for kind in OPERATORS.values() if kind.pointwise and kind.computes))
def merge_broadcast_axes(b: Rewriter, root: Ref, *given: Ref | None) -> Ref:
    """An elementwise operator works on fewer axes, with those joined that broadcast alike."""
    _require_high_rank(root)
    for x in (root, *root.operands):  # or the Reshapes would be widened, by Casts of as many axes
        require(takes("RESHAPE", x.dtype), "RESHAPE [takes|does not take] {}", x.type)
    wide = {x: raised_to_rank(b, x, root.rank) for x in given if x and (x.tensor_type.size != 1 or x.rank > 1)}
    shape = _broadcast_sizes(b, root, list(wide.values()), root.rank)
    for x in wide.values():
        fits = all(size in (1, whole) for size, whole in zip(x.shape, root.shape, strict=True))
        require(fits, "it is [known|not known] along which axes {} broadcasts", x)
    axes = [axis for axis in range(root.rank) if root.shape[axis] != 1]
    groups = [list(run) for _, run in groupby(axes, lambda axis: [x.shape[axis] == 1 for x in wide.values()])]
    if len(groups) > _SAFE_RANK:
        whole = list(root.static_shape)
        flat = {
            x: b.Reshape(raised if raised.shape == root.shape else b.Expand(raised, whole), [-1])
            for x, raised in wide.items()
        }
    else:
        flat = {
            x: reshaped(b, x, [1 if raised.shape[run[0]] == 1 else _product([shape[a] for a in run]) for run in groups])
            for x, raised in wide.items()
        }
    return reshaped(b, b.like(root, *(x and flat.get(x, x) for x in given)), shape)


@lowers(ops.Transpose)
def merge_transposed_axes(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A Transpose of many axes becomes steps that each bring a run of axes to its place."""
    _require_high_rank(root)
    shape, wanted = sizes_of(b, x), [axis for axis in perm_of(root) if x.shape[axis] != 1]
    order = sorted(wanted)
    runs = [[axis for _, axis in run] for _, run in groupby(enumerate(wanted), lambda at: order.index(at[1]) - at[0])]
    if len(runs) <= _SAFE_RANK:
        merged = reshaped(b, x, [_product([shape[axis] for axis in run]) for run in sorted(runs)])
        x = b.Transpose(merged, perm=tuple(map(sorted(runs).index, runs))) if len(runs) > 1 else merged
    else:
        for run in runs:
            done, at = wanted.index(run[0]), order.index(run[0])
            if at != done:
                parts = order[:done], order[done:at], run, order[at + len(run) :]
                merged = reshaped(b, x, [_product([shape[axis] for axis in part]) for part in parts])
                x, order = b.Transpose(merged, perm=(0, 2, 1, 3)), [*parts[0], *run, *parts[1], *parts[3]]
    return reshaped(b, x, [shape[axis] for axis in perm_of(root)])


def _along_one_axis(b: Rewriter, x: Ref, axis: int, work: Callable[[Ref], Ref]) -> Ref:
    """`work` on `x` with three axes, of which the middle one is `axis`."""
    shape = sizes_of(b, x)
    before, after = shape[:axis], shape[axis + 1 :]
    result = work(reshaped(b, x, [_product(before), shape[axis], _product(after)]))
    return reshaped(b, result, [*before, size_of(b, result, 1), *after])


@lowers(ops.Slice)
def slice_each_axis(
    b: Rewriter, root: Ref, x: Ref, starts: Ref, ends: Ref, _: Ref | None = None, steps: Ref | None = None
) -> Ref:
    """A Slice of many axes cuts one at a time, with the others joined."""
    _require_high_rank(root)
    cuts = known(ops.Slice.cuts(x.rank, *root.input_types[1:]), "the axes of {} [are|are not] known", root)
    for index, axis in enumerate(cuts):
        start, end, step = (each and b.Gather(each, [index]) for each in (starts, ends, steps))
        bounds = start, end, b.const([1], starts.dtype), step
        x = _along_one_axis(b, x, axis, lambda flat: b.Slice(flat, *bounds))  # noqa: B023
    return x


@lowers(ops.Pad)
def pad_each_axis(b: Rewriter, root: Ref, x: Ref, pads: Ref, fill: Ref | None = None, *_: Ref) -> Ref:
    """A Pad of many axes pads one at a time, with the others joined."""
    _require_high_rank(root)
    require(pads.ints, "the pads of {} [are|are not] known", root)
    for axis, (before, after) in enumerate(pad_widths(root)):
        if before or after:
            x = _along_one_axis(b, x, axis, lambda flat: b.like(root, flat, [0, before, 0, 0, after, 0], fill))  # noqa: B023
    return x


@lowers(ops.MatMul)
def merge_batch_axes(b: Rewriter, root: Ref, x: Ref, y: Ref) -> Ref:
    """A MatMul with many batch axes works on one."""
    _require_high_rank(root, _MOST_FACTOR_AXES)
    factors = [raised_to_rank(b, each, root.rank) for each in (x, y)]
    batch, stacks = _broadcast_sizes(b, root, factors, root.rank - 2), []
    for each in factors:
        is_single = set(each.shape[:-2]) == {1}
        if not is_single and each.shape[:-2] != root.shape[:-2]:
            each = b.Expand(each, [*root.static_shape[:-2], *each.static_shape[-2:]])
        stacks.append(reshaped(b, each, [1 if is_single else _product(batch), *sizes_of(b, each)[-2:]]))
    product = b.like(root, *stacks)
    return reshaped(b, product, [*batch, *sizes_of(b, product)[1:]])


RULES = (merge_broadcast_axes, merge_transposed_axes, slice_each_axis, pad_each_axis, merge_batch_axes)
