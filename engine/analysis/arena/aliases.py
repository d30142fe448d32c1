"""Which operators let their result share the bytes of an operand."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.arena.blocks import Sharing
from passlens.engine.ir import Ref, TensorType, dtypes, types
from passlens.engine.ops import Concat, Identity, Reshaping, Slice, Split


class Offer(NamedTuple):
    """A way for a node to share bytes: with which operand, by its position, and for which of its results."""

    sharing: Sharing
    operand: int
    result: int = 0
    offset: int = 0


def offers(ref: Ref, sizes: Sizes) -> Iterator[Offer]:
    """The ways for a node to share, the best first. Whether an operand may be overwritten is not decided here."""
    op = ref.op
    operands = [_counted(x, sizes) if x else None for x in ref.inputs]
    results = [_concrete(tensor, sizes) for tensor in types.tensors_in(sizes.type_of(ref.id, ref.type))]
    if not results or not operands or None in results:
        return
    result, x = results[0], operands[0]
    assert result
    copies = not op.activation and (op.quant is None or (x is not None and x.quant == op.quant))
    if isinstance(op, (Reshaping, Identity)) and copies and x and x.dtype == result.dtype:
        yield Offer(Sharing.VIEW, 0)
    elif op.pointwise:
        alike = (
            each and each.shape == result.shape and each.dtype.itemsize == result.dtype.itemsize for each in operands
        )
        yield from (Offer(Sharing.IN_PLACE, position) for position, fits in enumerate(alike) if fits)
    elif isinstance(op, Concat) and copies and _is_outermost(result, op.axis):
        if all(each and (each.dtype, each.quant) == (result.dtype, result.quant) for each in operands):
            yield from (Offer(Sharing.PIECE, position, 0, at) for position, at in enumerate(_starts(operands)))
    elif isinstance(op, Split) and copies and x and _is_outermost(x, op.axis):
        yield from (Offer(Sharing.VIEW, 0, position, at) for position, at in enumerate(_starts(results)))
    elif isinstance(op, Slice) and copies and x and (start := _contiguous_start(ref, x, result, sizes)) is not None:
        yield Offer(Sharing.VIEW, 0, 0, start)


def _counted(ref: Ref, sizes: Sizes) -> TensorType | None:
    type_ = sizes.type_of(ref.id, ref.type)
    return _concrete(type_, sizes) if isinstance(type_, TensorType) else None


def _concrete(tensor: TensorType, sizes: Sizes) -> TensorType | None:
    """The type in numbers. None if one is unknown, or if its elements do not each have bytes of their own."""
    shape = sizes.shape(tensor)
    if shape is None or tensor.dtype == dtypes.STRING or dtypes.bits(tensor.dtype) < 8:
        return None
    return tensor._replace(shape=shape)


def _is_outermost(tensor: TensorType, axis: int) -> bool:
    """Whether pieces along this axis are contiguous."""
    return math.prod((tensor.static_shape or ())[:axis]) == 1


def _starts(pieces: list[TensorType | None]) -> Iterator[int]:
    counts = (math.prod(each.static_shape or ()) * each.dtype.itemsize for each in pieces[:-1] if each)
    return accumulate(counts, initial=0)


def _contiguous_start(ref: Ref, x: TensorType, result: TensorType, sizes: Sizes) -> int | None:
    shape, left = x.static_shape or (), result.static_shape or ()
    bounds = [bound.type if bound else None for bound in ref.inputs[1:]]
    cuts = Slice.cuts(len(shape), *bounds)  # type: ignore[arg-type]
    if cuts is None or any(cut.step != 1 for cut in cuts.values()):
        return None
    shortened = [axis for axis in cuts if left[axis] != shape[axis]]
    if not shortened:
        return 0
    axis = shortened[0]
    cut = cuts[axis].within(shape[axis])
    if len(shortened) > 1 or not _is_outermost(x, axis) or cut is None or (start := sizes.number(cut.start)) is None:
        return None
    return start * math.prod(shape[axis + 1 :]) * x.dtype.itemsize
