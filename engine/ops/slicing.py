"""Operators that cut a tensor into regular parts."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Array, Dim, Kernel, Operand, TensorType, TupleType, Type, sizes
from passlens.engine.ops.common.axes import (
    as_size,
    axes_in,
    axis_in,
    listed,
    quant_axis,
    rearranged,
    values_of,
    with_size,
)
from passlens.engine.ops.common.broadcasting import value_array
from passlens.engine.ops.reshaping import Movement

#: The end of a slice that runs to the end of any axis. Negated, it runs to the front.
OPEN_END = 2**63 - 1


class Cut(NamedTuple):
    """What a Slice asks of one axis. Each field is a number, a symbolic size, or None if it is not known."""

    start: Any
    end: Any
    step: Any = 1

    def within(self, size: Dim) -> Cut | None:
        """The cut with `start` and `end` counted from the front and clamped; -1 then means before the front."""
        if None in self or not isinstance(self.step, int):
            return None
        if self.step == 0:
            raise IllTyped("a step is 0")
        if self.step > 0:
            start, end = _position(self.start, size, 0, size), _position(self.end, size, 0, size)
        else:
            start = _position(self.start, size, 0, size - 1)
            # ONNX Runtime reads the greatest int32 or int64 as "to the end", whichever way the slice runs.
            end = -1 if self.end in (sizes.MAX_SIZE, OPEN_END) else _position(self.end, size, -1, size - 1)
        return None if start is None or end is None else Cut(start, end, self.step)

    def length(self, size: Dim) -> Dim:
        cut = self.within(size)
        if cut is None:
            return UNSIZED
        # Forward, a start past the end needs no clamping, which keeps the expression short.
        start = self.start if cut.step > 0 and sizes.at_most(0, self.start) else cut.start
        span, stride = (cut.end - start) * (1 if cut.step > 0 else -1), abs(cut.step)
        return ((span if span == size else sizes.maximum(span, 0)) + stride - 1) // stride

    def as_slice(self, size: int) -> slice:
        start, end, step = self
        if step > 0:
            return slice(start, end, step)
        return slice(max(start, -size), None if end in (sizes.MAX_SIZE, OPEN_END) else end, step)


def _position(index: Dim, size: Dim, lowest: int, highest: Dim) -> Dim | None:
    low, high = sizes.bounds(index)
    if low >= sizes.MAX_SIZE and not isinstance(size, int):
        return highest
    if high <= -sizes.MAX_SIZE and not isinstance(size, int):
        return sizes.minimum(lowest, highest)
    if index == lowest == 0 and highest == size:
        return 0
    if low >= 0:
        return sizes.minimum(index, highest)
    return sizes.minimum(sizes.maximum(index + size, lowest), highest) if high < 0 else None


class Slice(Movement):
    """Takes every `step`th element from `start` up to `end`, along some axes."""

    static_operands = (1, 2, 3, 4)
    rearranges = True

    @staticmethod
    def cuts(
        rank: int,
        starts: TensorType,
        ends: TensorType,
        axes: TensorType | None = None,
        steps: TensorType | None = None,
    ) -> dict[int, Cut] | None:
        """The cut along each sliced axis, or None if the axes are not known."""
        lengths = {each.size for each in (starts, ends, axes, steps) if each and isinstance(each.size, int)}
        if len(lengths) > 1:
            raise IllTyped("the starts, ends, axes and steps are not equally many")
        first = listed(starts)
        named = axes.ints if axes else first and range(len(first))
        if named is None:
            return None
        blank = (None,) * len(named)
        fields = first or blank, listed(ends) or blank, (listed(steps) or blank) if steps else (1,) * len(named)
        return {axis: Cut(*cut) for axis, *cut in zip(axes_in(named, rank), *fields, strict=True)}

    def infer(self, x: TensorType, *bounds: Any) -> TensorType:
        if x.shape is None:
            return rearranged(x, None)
        cuts = self.cuts(len(x.shape), *bounds)
        if cuts is None:
            return rearranged(x, (UNSIZED,) * len(x.shape))
        return rearranged(x, [cuts[a].length(n) if a in cuts else n for a, n in enumerate(x.shape)], quant_axis(x))

    def values(self, result: TensorType, x: TensorType, *bounds: Any) -> tuple[Any, ...] | None:
        if x.values is None or any(bound and bound.ints is None for bound in bounds):
            return None
        return values_of(self.run(value_array(x), *(bound and np.array(bound.ints) for bound in bounds)))

    def run(self, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
        return x[_index(x.shape, starts, ends, axes, steps)]

    def kernel(self, *operands: Operand | None) -> Kernel:
        if not operands[1:] or not all(bound is None or bound.tensor for bound in operands[1:]):
            return self.run
        bounds = [bound.tensor.array if bound and bound.tensor else None for bound in operands[1:]]
        index = lru_cache(4)(lambda shape: _index(shape, *bounds))
        return lambda x, *_: x[index(x.shape)]


def _index(shape: tuple[int, ...], starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> tuple[Any, ...]:
    index = [slice(None)] * len(shape)
    named = range(starts.size) if axes is None else axes.tolist()
    strides = [1] * starts.size if steps is None else steps.tolist()
    for axis, *cut in zip(named, starts.tolist(), ends.tolist(), strides, strict=True):
        index[axis] = Cut(*cut).as_slice(shape[axis])
    return (*index, ...)


class Split(Movement):
    """Cuts an axis into `outputs` parts: of the given sizes, or equal but for a shorter last one."""

    since = 2
    static_operands = (1,)
    rearranges = True
    axis: int = 0

    def infer(self, x: TensorType, split: TensorType | None = None) -> Type:
        if x.shape is None:
            parts = [rearranged(x, None)] * self.outputs
        else:
            axis = axis_in(self.axis, len(x.shape))
            lengths = self._lengths(x.shape[axis], split)
            parts = [rearranged(x, with_size(x.shape, axis, length), quant_axis(x)) for length in lengths]
        return parts[0] if self.outputs == 1 else TupleType(tuple(parts))

    def run(self, x: Array, split: Array | None = None) -> Array | tuple[Array, ...]:
        size = x.shape[self.axis]
        lengths = self._equal_lengths(size) if split is None or not split.size else split.tolist()
        if sum(lengths) != size:
            raise ValueError(f"the parts {lengths} do not add up to {size}")
        return x if self.outputs == 1 else tuple(np.split(x, list(accumulate(lengths[:-1])), self.axis))

    def _lengths(self, size: Dim, split: TensorType | None) -> list[Dim]:
        if split is None or split.size == 0:
            return self._equal_lengths(size)
        if split.values is None:
            return [UNSIZED] * self.outputs
        lengths = list(map(as_size, split.values))
        if len(lengths) != self.outputs or sizes.differ(sum(lengths), size):
            raise IllTyped(f"{lengths} are not {self.outputs} parts of {size}")
        return lengths

    def _equal_lengths(self, size: Dim) -> list[Any]:
        most = (size + self.outputs - 1) // self.outputs
        return [most] * (self.outputs - 1) + [as_size(size - most * (self.outputs - 1))]
