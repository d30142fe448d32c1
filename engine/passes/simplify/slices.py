"""The algebra of Slice, Split, Concat, Gather and Pad."""

from __future__ import annotations

from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from passlens.engine.ir import Dim, Item, Refusal, sizes
from passlens.engine.ops.axes import axes_in, axis_in
from passlens.engine.ops.movement import Concat, Pad
from passlens.engine.ops.slicing import OPEN_END, Cut, Slice
from passlens.engine.passes.simplify.guards import any_node, fill_of
from passlens.engine.passes.simplify.identities import cuts_of
from passlens.engine.passes.simplify.reshapes import reshaped, reshaping
from passlens.engine.rewrite import Ref, Rewriter, const, known, op, optional, require, rest, rule

_SLICE = op.Slice("x", rest())


def _constant_cuts(slice_: Ref) -> dict[int, Cut]:
    cuts = cuts_of(slice_)
    require(all(isinstance(v, int) for cut in cuts.values() for v in cut), "the bounds of {} are constants", slice_)
    return cuts


def _sliced(b: Rewriter, x: Ref, cuts: dict[int, Cut]) -> Ref:
    if not cuts:
        return x
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    return b.Slice(x, starts, ends, list(cuts), steps if set(steps) != {1} else None)


def _only_cut(slice_: Ref) -> tuple[int, Dim, Dim]:
    """The axis, start and end of a Slice that takes one run of one axis."""
    cuts = cuts_of(slice_)
    require(len(cuts) == 1, "{} cuts one axis", slice_)
    ((axis, cut),) = cuts.items()
    within = known(cut.within(slice_.operands[0].shape[axis]), "the bounds of {} are known", slice_)
    require(within.step == 1 and sizes.at_most(within.start, within.end), "{} takes one run of elements", slice_)
    return axis, within.start, within.end


@rule(op.Slice(_SLICE.shared().named("inner"), rest()), proves_shape=True)
def merge_slices(b: Rewriter, root: Ref, inner: Ref, x: Ref) -> Ref:
    """A Slice of a Slice is one."""
    cuts = _constant_cuts(inner)
    for axis, cut in _constant_cuts(root).items():
        cuts[axis] = _composed(cuts[axis], cut, x.shape[axis]) if axis in cuts else cut
    return _sliced(b, x, cuts)


def _composed(first: Cut, second: Cut, size: Dim) -> Cut:
    if isinstance(size, int):
        kept = range(size)[first.as_slice(size)]
        kept = kept[second.as_slice(len(kept))]
        return Cut(kept.start, kept.stop if kept.stop >= 0 else -OPEN_END, kept.step) if kept else Cut(0, 0)
    plain = first.step == 1 and second.step > 0 and min(first.start, second.start) >= 0
    open_ended = [cut.end >= sizes.MAX_SIZE for cut in (first, second)]
    require(
        plain and (min(first.end, second.end) >= 0 or any(open_ended)), "the two cuts of one axis count from the front"
    )
    end = first.end if open_ended[1] else second.end if second.end < 0 else min(first.end, first.start + second.end)
    require(second.end >= 0 or open_ended[0], "the two cuts of one axis count from the front")
    require(first.end >= 0 or open_ended[1], "the two cuts of one axis count from the front")
    return Cut(min(first.start + second.start, OPEN_END), end, second.step)


@rule(_SLICE, proves_shape=True)
def make_bounds_constant(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A computed bound that lies at a fixed distance from the end of its axis becomes a constant."""
    require(not all(bound.is_const for bound in root.operands[1:]), "a bound of {} is computed", root)
    cuts = {}
    for axis, cut in cuts_of(root).items():
        require(isinstance(cut.step, int) and cut.step > 0, "the steps of {} are positive", root)
        cuts[axis] = Cut(*(_constant_bound(bound, x.shape[axis]) for bound in cut[:2]), cut.step)
    return _sliced(b, x, cuts)


def _constant_bound(bound: Any, size: Dim) -> int:
    if isinstance(bound, int):
        return bound
    # Counted from the end, size - 1 is -1 at size 0 too; a lower one would wrap around once more.
    distance = known(bound, "the bound is known") - size
    require(
        isinstance(distance, int) and (distance >= -1 or sizes.at_most(0, bound)),
        "{} is near the end of {}",
        bound,
        size,
    )
    return OPEN_END if distance >= 0 else distance


@rule(_SLICE)
def join_slices_into_split(b: Rewriter, root: Ref, x: Ref) -> None:
    """Slices that share out an axis between them become one Split."""
    axis, start, end = _only_cut(root)
    size = x.shape[axis]
    require(isinstance(size, int) and start == 0 and x.user_count > 1, "{} is the first of several parts", root)
    by_start: dict[Dim, list[tuple[Dim, Ref]]] = {}
    for other in x.users:
        if other.is_a(Slice) and other.scope is root.scope and other.op == root.op and other.operands[0] == x:
            with suppress(Refusal):
                along, first, last = _only_cut(other)
                if along == axis and isinstance(first, int) and isinstance(last, int) and first < last:
                    by_start.setdefault(first, []).append((last, other))
    parts = [root]
    while end in by_start:
        end, part = by_start[end][0]
        parts.append(part)
    require(end == size and len(parts) > 1, "other Slices take the rest of axis {} of {}", axis, x)
    split = b.Split(x, [part.shape[axis] for part in parts], axis=axis, outputs=len(parts))
    for index, part in enumerate(parts):
        b.replace(part, b.item(split, index))
    b.matched += [part.id for part in parts[1:]]


def _has_part_to_flatten(nodes: Any, node: Any) -> bool:
    return any(
        type(nodes[id].op) is Concat or 0 in (getattr(nodes[id].type, "shape", None) or ()) for id in node.inputs
    )


@rule(
    any_node(lambda kind: kind is Concat, _has_part_to_flatten, "{} reads a Concat or an empty tensor"),
    proves_shape=True,
)
def flatten_concat(b: Rewriter, root: Ref) -> Ref:
    """A Concat takes in the Concats along its axis that only it reads, and drops empty parts."""
    require(root.op.quant is None and not root.op.activation, "{} only joins", root)
    axis, parts, waiting = axis_in(root.op.axis, root.rank), [], root.operands[::-1]
    inner, outer = set(), [*root.node.inputs]
    while waiting:
        part = waiting.pop()
        if part.is_a(Concat) and part.op.attrs.keys() == {"axis"} and part.op.axis % root.rank == axis:
            repeated = len(set(part.node.inputs)) < len(part.node.inputs) and part.id in inner
            if part.user_count == 1 and part.scope is root.scope and not repeated and len(waiting) < 100_000:
                inner.add(part.id)
                waiting += part.operands[::-1]
                continue
        if (part.tensor_type.shape or (None,) * root.rank)[axis] != 0:
            parts.append(part)
    require(parts and [part.id for part in parts] != outer, "{} has a part that can be spliced in or dropped", root)
    b.matched += inner
    return parts[0] if len(parts) == 1 else b.like(root, *parts)


def _spans(concat: Ref) -> tuple[int, list[tuple[Dim, Dim]]]:
    axis = axis_in(concat.op.axis, concat.rank)
    return axis, list(pairwise(accumulate((part.shape[axis] for part in concat.operands), initial=0)))


_CONCAT = op.Concat(rest("parts"), axis=...).shared().named("concat")


@rule(op.Slice(_CONCAT, rest()), proves_shape=True)
def slice_part_of_concat(root: Ref, concat: Ref, parts: list[Ref]) -> Ref:
    """A Slice that takes just one part of a Concat is that part."""
    (axis, spans), (along, *span) = _spans(concat), _only_cut(root)
    require(axis == along and tuple(span) in spans, "{} takes just one part of {}", root, concat)
    return parts[spans.index((span[0], span[1]))]


@rule(op.Gather(_CONCAT, const("index"), axis=...), proves_shape=True)
def gather_part_of_concat(b: Rewriter, root: Ref, concat: Ref, parts: list[Ref], index: Ref) -> Ref:
    """A Gather of one index that is a whole part of a Concat is that part."""
    (axis, spans), at = _spans(concat), index.scalar
    start = at if at >= 0 else at + concat.shape[axis]
    require(
        axis == root.op.axis % concat.rank and (start, start + 1) in spans, "{} takes just one part of {}", root, concat
    )
    return reshaped(b, parts[spans.index((start, start + 1))], root.shape)


@rule(op.Split(_CONCAT, optional("_"), axis=..., outputs=...), proves_shape=True)
def cancel_split_of_concat(b: Rewriter, root: Ref, concat: Ref, parts: list[Ref]) -> Ref:
    """A Split that undoes a Concat gives its parts."""
    axis = axis_in(concat.op.axis, concat.rank)
    lengths = [field.shape and field.shape[axis] for field in getattr(root.type, "fields", ())]
    same = axis == root.op.axis % concat.rank and lengths == [part.shape[axis] for part in parts]
    require(same, "{} gives the parts of {}", root, concat)
    return b.tuple_(parts)


@rule(
    op.Concat(
        op.Item(op.Split("x", rest(), axis=..., outputs=...).shared().named("split"), index=0).shared(),
        rest(),
        axis=...,
    ),
    proves_shape=True,
)
def cancel_concat_of_split(root: Ref, split: Ref, x: Ref) -> Ref:
    """A Concat of all the parts of a Split, in order, is what was split."""
    found = [part.is_a(Item) and part.operands == [split] and part.op.index + 1 for part in root.operands]
    same = root.op.axis % x.rank == split.op.axis % x.rank and found == list(range(1, split.op.outputs + 1))
    require(same, "{} joins the parts of {} in order", root, split)
    return x


@rule(op.Gather("x", const("indices"), axis=...), proves_shape=True)
def remove_whole_gather(b: Rewriter, root: Ref, x: Ref, indices: Ref) -> Ref:
    """A Gather of every index in order only reshapes."""
    size = x.shape[axis_in(root.op.axis, x.rank)]
    whole = indices.tensor.size == size != 0 and np.array_equal(indices.array.ravel(), np.arange(indices.tensor.size))
    require(whole or (size == 1 and indices.ints == (-1,)), "{} lists the whole axis in order", indices)
    return reshaped(b, x, root.shape)


@rule(reshaping(op.Gather("x", const("indices"), axis=...).named("gather"), rest()).any_attrs(), proves_shape=True)
def reshape_indices(b: Rewriter, root: Ref, gather: Ref, x: Ref, indices: Ref) -> Ref:
    """A reshaping of only the axes that a Gather's constant indices make is done on the indices."""
    axis = axis_in(gather.op.axis, x.rank)
    after = root.rank - (x.rank - axis - 1)
    shape = root.shape[axis:after]
    kept = after >= axis and root.shape[:axis] + root.shape[after:] == x.shape[:axis] + x.shape[axis + 1 :]
    require(kept and sizes.product(shape) == indices.tensor.size, "{} changes only the axes of the indices", root)
    return b.like(gather, x, indices.array.reshape(shape))  # type: ignore[arg-type]


@rule(op.Squeeze(_SLICE.named("part"), const("axes")), proves_shape=True)
def gather_single_index(b: Rewriter, part: Ref, x: Ref, axes: Ref) -> Ref:
    """A Slice of one index and a Squeeze of its axis are a Gather."""
    cuts = _constant_cuts(part)
    require(len(cuts) == 1 and tuple(cuts) == axes_in(axes.ints, x.rank), "just the axis that {} cuts is dropped", part)
    ((axis, cut),) = cuts.items()
    # Squeeze fails unless the Slice finds an element, so its start is a valid index.
    single = cut.step == 1 and (cut.end == cut.start + 1 != 0 or (cut.start == -1 and cut.end >= sizes.MAX_SIZE))
    require(single, "{} takes one index", part)
    return b.Gather(x, cut.start, axis=axis)


@rule(op.ScatterND("x", const("indices"), "updates"))
def remove_whole_scatter(x: Ref, indices: Ref, updates: Ref) -> Ref:
    """A ScatterND that overwrites every row in order is its updates."""
    rows = indices.static_shape[0] if indices.rank == 2 else None
    whole = (
        x.shape == updates.shape
        and x.shape[:1] == (rows,)
        and indices.array.tolist() == [[i] for i in range(rows or 0)]
    )
    require(whole, "{} lists every row of {} in order", indices, x)
    return updates


@rule(
    op.Pad(
        op.Pad("x", const("_"), optional("first"), optional(const())).named("inner"),
        const(),
        optional("second"),
        optional(const()),
    )
)
def merge_pads(b: Rewriter, root: Ref, inner: Ref, x: Ref, first: Ref | None, second: Ref | None) -> Ref:
    """Two Pads with one fill are one."""
    fills = [
        np.float64(0 if fill is None else known(fill_of(fill), "{} is a constant", fill)).tobytes()
        for fill in (first, second)
    ]
    require(
        fills[0] == fills[1] and (not first or not second or first.scalar == second.scalar),
        "both Pads have the same fill",
    )
    widths = np.array(
        [
            Pad.widths(x.rank, pad.operands[1].tensor_type, (axes := pad.input(3)) and axes.tensor_type)
            for pad in (inner, root)
        ]
    )
    require(widths.dtype.kind == "i" and widths.min(initial=0) >= 0, "neither Pad crops")
    return b.like(root, x, widths.sum(axis=0).T.ravel().tolist(), second)
