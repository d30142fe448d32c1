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
        for a, cut in known(cuts, "the axes of {} are known", slice_).items()
        if not _keeps_everything(cut, shape[a])
    }


def only_cut(slice_: Ref) -> tuple[int, Dim, Dim]:
    """The axis, start and end of a Slice that takes one run of one axis."""
    cuts = cuts_of(slice_)
    require(len(cuts) == 1, "{} cuts one axis", slice_)
    ((axis, cut),) = cuts.items()
    within = known(cut.within(slice_.operands[0].shape[axis]), "the bounds of {} are known", slice_)
    require(within.step == 1 and sizes.at_most(within.start, within.end), "{} takes one run of elements", slice_)
    return axis, within.start, within.end
