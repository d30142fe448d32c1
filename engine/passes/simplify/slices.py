"""The algebra of Slice, Gather, ScatterND and Pad."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from passlens.engine.ir import Const, Dim, Node, Refusal, sizes
from passlens.engine.ops import Cut, Gather, Slice
from passlens.engine.ops.common.axes import axes_in, axis_in
from passlens.engine.ops.movement import pad_widths
from passlens.engine.ops.slicing import OPEN_END
from passlens.engine.passes.common.slices import cuts_of, only_cut
from passlens.engine.passes.simplify.reshapes import reshaped, reshaping
from passlens.engine.rewrite import Ref, Rewriter, const, known, op, optional, require, rest, rule
from passlens.engine.rewrite.patterns import screened

_SLICE = op.Slice("x", rest())


def _constant_cuts(slice_: Ref) -> dict[int, Cut]:
    cuts = cuts_of(slice_)
    require(
        all(isinstance(v, int) for cut in cuts.values() for v in cut),
        "the bounds of {} [are|are not] constants",
        slice_,
    )
    return cuts


def _sliced(b: Rewriter, x: Ref, cuts: dict[int, Cut]) -> Ref:
    if not cuts:
        return x
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    return b.Slice(x, starts, ends, list(cuts), steps if set(steps) != {1} else None)


@rule(op.Slice(_SLICE.shared().named("inner"), rest()), proves_shape=True)
def merge_slices(b: Rewriter, root: Ref, inner: Ref, x: Ref) -> Ref:
    """A Slice of a Slice becomes one Slice."""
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
    require(plain, "the two cuts of one axis start from the front, the first with step 1")
    if second.end >= sizes.MAX_SIZE:
        end = first.end
    elif second.end < 0:
        require(first.end >= sizes.MAX_SIZE, "the first cut runs to the end from which the second counts")
        end = second.end
    else:
        require(first.end >= 0, "both cuts end at a distance from the front")
        end = min(first.end, first.start + second.end)
    return Cut(min(first.start + second.start, OPEN_END), end, second.step)


def _has_computed_bound(nodes: Mapping[int, Node], node: Node) -> bool:
    return not all(isinstance(nodes[id].op, Const) for id in node.inputs[1:] if id)


@rule(screened(_SLICE, _has_computed_bound), proves_shape=True)
def make_bounds_constant(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A computed bound that lies at a fixed distance from the end of its axis becomes a constant."""
    require(not all(bound.is_const for bound in root.operands[1:]), "[a|no] bound of {} is computed", root)
    cuts = {}
    for axis, cut in cuts_of(root).items():
        require(isinstance(cut.step, int) and cut.step > 0, "the steps of {} [are|are not] positive", root)
        cuts[axis] = Cut(_constant_bound(cut.start, x.shape[axis]), _constant_bound(cut.end, x.shape[axis]), cut.step)
    return _sliced(b, x, cuts)


def _constant_bound(bound: Any, size: Dim) -> int:
    if isinstance(bound, int):
        return bound
    # Counted from the end, size - 1 is -1 at size 0 too; a lower one would wrap around once more.
    distance = known(bound, "the bound [is|is not] known") - size
    require(
        isinstance(distance, int) and (distance >= -1 or sizes.at_most(0, bound)),
        "{} [is|is not] near the end of {}",
        bound,
        size,
    )
    return OPEN_END if distance >= 0 else distance


@rule(_SLICE)
def join_slices_into_split(b: Rewriter, root: Ref, x: Ref) -> None:
    """Slices that share out an axis between them become one Split."""
    axis, start, end = only_cut(root)
    size = x.shape[axis]
    require(
        isinstance(size, int) and start == 0 and x.user_count > 1, "{} [is|is not] the first of several parts", root
    )
    parts, runs = [root], _runs_of(b, x)
    while following := runs.get((root.scope, axis, end)):
        if following[0][1] in b.module.nodes:
            end, id = following[0]
            parts.append(b[id])
        else:
            following.popleft()
    require(end == size and len(parts) > 1, "[other|no other] Slices take the rest of axis {} of {}", axis, x)
    b.require_operator("Split")
    split = b.Split(x, [part.shape[axis] for part in parts], axis=axis, outputs=len(parts))
    for index, part in enumerate(parts):
        b.replace(part, b.item(split, index))
    b.matched += [part.id for part in parts[1:]]


def _runs_of(b: Rewriter, x: Ref) -> dict[Hashable, deque[tuple[int, int]]]:
    """By scope, axis and start, the end and the id of each Slice that takes one run of `x`."""
    if (runs := b.sweep_memo.get((_runs_of, x.id))) is None:
        runs = b.sweep_memo[_runs_of, x.id] = {}
        for user in x.users:
            with suppress(Refusal):
                require(user.op == Slice() and user.operands[0] == x, "{} [is|is not] a Slice of {}", user, x)
                axis, start, end = only_cut(user)
                if isinstance(start, int) and isinstance(end, int) and start < end:
                    runs.setdefault((user.scope, axis, start), deque()).append((end, user.id))
    return runs


@rule(op.Gather("x", const("indices"), axis=...), proves_shape=True)
def remove_whole_gather(b: Rewriter, root: Ref, x: Ref, indices: Ref) -> Ref:
    """A Gather of every index in order becomes a reshape."""
    size = x.shape[axis_in(root.as_a(Gather).axis, x.rank)]
    whole = indices.tensor.size == size != 0 and np.array_equal(indices.array.ravel(), np.arange(indices.tensor.size))
    require(whole or (size == 1 and indices.ints == (-1,)), "{} [lists|does not list] the whole axis in order", indices)
    return reshaped(b, x, root.shape)


@rule(reshaping(op.Gather("x", const("indices"), axis=...).named("gather"), rest()).any_attrs(), proves_shape=True)
def reshape_indices(b: Rewriter, root: Ref, gather: Ref, x: Ref, indices: Ref) -> Ref:
    """A reshaping of only the axes that a Gather's constant indices make is done on the indices."""
    axis = axis_in(gather.as_a(Gather).axis, x.rank)
    after = root.rank - (x.rank - axis - 1)
    shape = root.shape[axis:after]
    kept = after >= axis and root.shape[:axis] + root.shape[after:] == x.shape[:axis] + x.shape[axis + 1 :]
    require(
        kept and sizes.product(shape) == indices.tensor.size,
        "{} changes [only|more than] the axes of the indices",
        root,
    )
    return b.like(gather, x, indices.array.reshape(shape))


@rule(op.Squeeze(_SLICE.named("part"), const("axes")), proves_shape=True)
def gather_single_index(b: Rewriter, part: Ref, x: Ref, axes: Ref) -> Ref:
    """A Slice of one index and a Squeeze of its axis become a Gather."""
    cuts = _constant_cuts(part)
    require(len(cuts) == 1 and tuple(cuts) == axes_in(axes.ints, x.rank), "just the axis that {} cuts is dropped", part)
    ((axis, cut),) = cuts.items()
    # Squeeze fails unless the Slice finds an element, so its start is a valid index.
    single = cut.step == 1 and (cut.end == cut.start + 1 != 0 or (cut.start == -1 and cut.end >= sizes.MAX_SIZE))
    require(single, "{} [takes|does not take] one index", part)
    return b.Gather(x, cut.start, axis=axis)


@rule(op.ScatterND("x", const("indices"), "updates"))
def remove_whole_scatter(x: Ref, indices: Ref, updates: Ref) -> Ref:
    """A ScatterND that overwrites every row in order becomes its updates."""
    rows = indices.static_shape[0] if indices.rank == 2 else None
    whole = (
        x.shape == updates.shape
        and x.shape[:1] == (rows,)
        and indices.array.tolist() == [[i] for i in range(rows or 0)]
    )
    require(whole, "{} [lists|does not list] every row of {} in order", indices, x)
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
    """Two Pads with the same fill value become one."""
    fills = [np.zeros((), x.dtype) if fill is None else fill.array for fill in (first, second)]
    require(fills[0].tobytes() == fills[1].tobytes(), "both Pads have [the same fill|different fills]")
    widths = np.array([pad_widths(inner), pad_widths(root)])
    require(widths.dtype.kind == "i" and widths.min(initial=0) >= 0, "[neither Pad|one of the Pads] crops")
    return b.like(root, x, widths.sum(axis=0).T.ravel().tolist(), second)
