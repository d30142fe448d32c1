"""Small steps that the lowerings share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.engine.ir import Builder, Ref, dtypes
from passlens.engine.ops.common.staging import StagedSize, cast, size_of
from passlens.engine.ops.slicing import OPEN_END


def length_of(b: Builder, x: Ref, axis: int) -> Ref:
    """The size of an axis, as a scalar."""
    size = size_of(b, x, axis)
    return b.const(size) if isinstance(size, int) else b.Gather(b.Shape(x), axis % x.rank)


def reshaped(b: Builder, x: Ref, shape: Sequence[StagedSize]) -> Ref:
    """`x` in this shape. A size that turns out to be 0 is 0, and copies no size of `x`."""
    if all(isinstance(size, int) for size in shape):
        return b.Reshape(x, list(shape), allowzero=int(0 in shape))
    target = b.Concat(*([size] if isinstance(size, int) else size.ref for size in shape), axis=0)
    return b.Reshape(x, target, allowzero=int(-1 not in shape))


def positions(b: Builder, x: Ref, axis: int) -> Ref:
    """The indices of an axis, shaped to broadcast against `x`."""
    size = size_of(b, x, axis)
    counted = b.const(np.arange(size)) if isinstance(size, int) else b.Range(0, length_of(b, x, axis), 1)
    return along(b, counted, axis, x.rank)


def wrapped(b: Builder, places: Ref, lengths: Ref) -> Ref:
    """`places` modulo `lengths`. LiteRT stops at a divisor of 0 even if there are no places, as on an empty axis."""
    return b.Mod(places, b.Max(lengths, 1))


def along(b: Builder, vector: Ref, axis: int, rank: int) -> Ref:
    """A vector, shaped to broadcast along an axis."""
    later = rank - axis % rank - 1
    return b.Unsqueeze(vector, list(range(1, 1 + later))) if later else vector


def sliced(b: Builder, x: Ref, axis: int, start: int, end: int = OPEN_END, step: int = 1) -> Ref:
    return b.Slice(x, [start], [end], [axis], [step])


def padded(b: Builder, x: Ref, widths: dict[int, tuple[int, int]], fill: Ref | None = None) -> Ref:
    """`x` with the given axes padded, or cropped where a width is negative."""
    pads = [widths.get(axis, (0, 0))[end] for end in (0, 1) for axis in range(x.rank)]
    return b.Pad(x, pads, fill) if any(pads) else x


def moved(b: Builder, x: Ref, source: int, destination: int) -> Ref:
    """`x` with one axis in another place."""
    perm = list(range(x.rank))
    perm.insert(destination % x.rank, perm.pop(source))
    return x if perm == sorted(perm) else b.Transpose(x, perm=tuple(perm))


def parts_of(b: Builder, x: Ref, axis: int, count: int) -> list[Ref]:
    if count == 1:
        return [x]
    split = b.Split(x, axis=axis, outputs=count)
    return [b.item(split, index) for index in range(count)]


def joined(b: Builder, parts: Sequence[Ref], axis: int) -> Ref:
    return b.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def as_scalar(b: Builder, x: Ref) -> Ref:
    return b.Reshape(x, []) if x.rank else x


def as_float(b: Builder, x: Ref) -> Ref:
    return cast(b, x, dtypes.FLOAT32)
