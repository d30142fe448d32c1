"""Reading what a Slice takes of its operand."""

from __future__ import annotations

from passlens.engine.ir import UNSIZED, Dim, sizes
from passlens.engine.ops import Cut, Slice
from passlens.engine.rewrite import Ref, known, require


def _keeps_everything(cut: Cut, size: sizes.Dim) -> bool:
    return (cut.step == 1 or size == 1) and cut.length(size) == size != UNSIZED


def cuts_of(slice_: Ref) -> dict[int, Cut]:
    """The cuts of a Slice that leave out or move something."""
    shape = slice_.operands[0].shape
    cuts = Slice.cuts(len(shape), *slice_.input_types[1:])
    return {
        a: cut
        for a, cut in known(cuts, "the axes of {} [are|are not] known", slice_).items()
        if not _keeps_everything(cut, shape[a])
    }


def only_cut(slice_: Ref) -> tuple[int, Dim, Dim]:
    """The axis, start and end of a Slice that takes one run of one axis."""
    cuts = cuts_of(slice_)
    require(len(cuts) == 1, "{} [cuts|does not cut] one axis", slice_)
    ((axis, cut),) = cuts.items()
    within = known(cut.within(slice_.operands[0].shape[axis]), "the bounds of {} [are|are not] known", slice_)
    require(
        within.step == 1 and sizes.at_most(within.start, within.end),
        "{} [takes|does not take] one run of elements",
        slice_,
    )
    return axis, within.start, within.end


def margins_of(slice_: Ref) -> dict[int, tuple[int, int]]:
    """How much a Slice takes off the front and off the back of each axis."""
    for bound in slice_.operands[1:]:
        require(bound.tensor_type.ints is not None, "the bounds of {} [are|are not] constant", slice_)
    margins = {}
    for axis, cut in cuts_of(slice_).items():
        require(cut.step == 1, "[every|not every] step of {} is 1", slice_, found=cut.step)
        size = slice_.operands[0].shape[axis]
        if isinstance(size, int):
            start, end, _ = slice(cut.start, cut.end).indices(size)
            require(start < end, "the result of {} [is not|is] empty", slice_)
            margins[axis] = start, size - end
            continue
        # On an axis of any size, only a start from the front and an end from the back are margins.
        is_open = cut.end >= sizes.MAX_SIZE
        require(
            cut.start >= 0 and (is_open or cut.end < 0),
            "{} [takes|does not take] fixed margins off axis {}",
            slice_,
            axis,
        )
        margins[axis] = cut.start, 0 if is_open else -cut.end
        require(
            sizes.at_most(sum(margins[axis]) + 1, size) or not any(margins[axis]),
            "the result of {} [is not|is] empty",
            slice_,
        )
    return margins
