"""Trading blocks of pixels for entries of the batch, as TensorFlow spells a dilated convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Ref, TensorType, sizes
from passlens.engine.ops.common.layout_operators import LaidOut
from passlens.engine.ops.common.staging import reshape_to, size_of
from passlens.engine.ops.reshaping import Movement


class BatchBlocks(LaidOut, Movement, abstract=True):
    """The base class of SpaceToBatchND and BatchToSpaceND.

    Pixel (i, j) of each block of sample n belongs to entry (i * block[1] + j) * N + n of the long batch.
    """

    since = None  # type: ignore[assignment]
    rearranges = True
    #: One size for each spatial axis.
    block: tuple[int, ...]

    def margins(self, amounts: tuple[int, ...], rank: int) -> list[tuple[int, int]]:
        """Before and after each spatial axis, from all the befores and then all the afters."""
        count = len(self.block)
        amounts = amounts or (0,) * 2 * count
        if rank != count + 2 or len(amounts) != 2 * count or min(self.block) < 1 or min(amounts) < 0:
            raise IllTyped("it takes a positive block size and two margins, none negative, for each spatial axis")
        return list(zip(amounts[:count], amounts[count:], strict=True))

    @property
    def to_batch(self) -> tuple[int, ...]:
        """The permutation from [N, C, H/p, p, W/q, q] to [p, q, N, C, H/p, W/q]."""
        rank = 2 + 2 * len(self.block)
        return (*range(3, rank, 2), 0, 1, *range(2, rank, 2))

    @property
    def to_space(self) -> tuple[int, ...]:
        return tuple(np.argsort(self.to_batch).tolist())


class SpaceToBatchND(BatchBlocks):
    """Pads the spatial axes with zeros, and makes an entry of the batch of each position in a block."""

    pads: tuple[int, ...] = ()

    def shapes(self, padded: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The shape in which blocks have axes of their own, and that of the result."""
        n, c, *lengths = padded
        counts = [length // size for length, size in zip(lengths, self.block, strict=True)]
        split = [size for pair in zip(counts, self.block, strict=True) for size in pair]
        return [n, c, *split], [n * math.prod(self.block), c, *counts]

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return x
        lengths = [n + sum(more) for n, more in zip(x.shape[2:], self.margins(self.pads, len(x.shape)), strict=True)]
        if any(sizes.differ(length % size, 0) for length, size in zip(lengths, self.block, strict=True)):
            raise IllTyped(f"the padded sizes {lengths} do not divide into blocks of {list(self.block)}")
        return x.with_shape(self.shapes([*x.shape[:2], *lengths])[1])

    def run(self, x: Array) -> Array:
        x = np.pad(x, [(0, 0), (0, 0), *self.margins(self.pads, x.ndim)])
        split, result = self.shapes(x.shape)
        return x.reshape(split).transpose(self.to_batch).reshape(result)

    def lower(self, b: Builder, x: Ref) -> Ref:
        count = len(self.block)
        if any(self.pads):
            x = b.Pad(x, [0, 0, *self.pads[:count], 0, 0, *self.pads[count:]])
        split, result = self.shapes([size_of(b, x, axis) for axis in range(count + 2)])
        return reshape_to(b, b.Transpose(reshape_to(b, x, split), perm=self.to_batch), result)


class BatchToSpaceND(BatchBlocks):
    """Interleaves entries of the batch into blocks of pixels, and crops the spatial axes."""

    crops: tuple[int, ...] = ()

    def shapes(self, shape: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The shape in which blocks have axes of their own, and that of the result before it is cropped."""
        batch, c, *counts = shape
        n = batch // math.prod(self.block)
        return [*self.block, n, c, *counts], [n, c, *(k * size for k, size in zip(counts, self.block, strict=True))]

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return x
        margins = self.margins(self.crops, len(x.shape))
        n, c, *lengths = self.shapes(x.shape)[1]
        lengths = [length - sum(less) for length, less in zip(lengths, margins, strict=True)]
        if sizes.differ(x.shape[0] % math.prod(self.block), 0) or any(sizes.at_most(k, -1) for k in lengths):
            raise IllTyped(f"the batch must divide into blocks of {list(self.block)}, and the crops must fit")
        return x.with_shape((n, c, *lengths))

    def run(self, x: Array) -> Array:
        split, whole = self.shapes(x.shape)
        kept = (slice(before, -after or None) for before, after in self.margins(self.crops, x.ndim))
        return x.reshape(split).transpose(self.to_space).reshape(whole)[(..., *kept)]

    def lower(self, b: Builder, x: Ref) -> Ref:
        count = len(self.block)
        split, whole = self.shapes([size_of(b, x, axis) for axis in range(count + 2)])
        y = reshape_to(b, b.Transpose(reshape_to(b, x, split), perm=self.to_space), whole)
        if not any(self.crops):
            return y
        ends = [-after or sizes.MAX_SIZE for after in self.crops[count:]]
        return b.Slice(y, list(self.crops[:count]), ends, list(range(2, count + 2)))
