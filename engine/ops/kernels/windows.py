"""The arithmetic of a sliding window: where it fits, and which elements it meets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Array


class SlidingWindow(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Any) -> Any:
        """How often it fits into an axis of this length, which may be symbolic."""
        return (length + self.before + self.after - self.span) // self.stride + 1

    def offset(self, tap: Any) -> Any:
        """Where this element of the window lies in the data, at the first position."""
        return tap * self.dilation - self.before

    def useful_taps(self, length: int, positions: int) -> range:
        """The elements of the window, less those at its ends that meet only padding at every position."""
        first = -(((positions - 1) * self.stride - self.before) // self.dilation)
        return range(max(first, 0), min(self.size, -(-(length + self.before) // self.dilation)))

    def meeting(self, tap: int, length: int, positions: int) -> tuple[slice, slice]:
        """The data that this element of the window meets, and the positions at which it does and is not in padding."""
        offset, stride = self.offset(tap), self.stride
        first = min(max(0, -(offset // stride)), positions)
        stop = max(first, min(positions, -((offset - length) // stride)))
        return slice(first * stride + offset, stop * stride + offset, stride), slice(first, stop)


def padded(x: Array, windows: Sequence[SlidingWindow], fill: Any = 0) -> Array:
    """`x` with each window's padding around its spatial axes, which are the last ones."""
    if not any(window.before or window.after for window in windows):
        return x
    lead = x.ndim - len(windows)
    axes = list(zip(windows, x.shape[lead:], strict=True))
    result = np.full((*x.shape[:lead], *(w.before + n + w.after for w, n in axes)), fill, x.dtype)
    result[within(windows, x.shape[lead:])] = x
    return result


def within(windows: Sequence[SlidingWindow], lengths: Sequence[int]) -> tuple[Any, ...]:
    """The index, in a padded array, of data with these spatial lengths."""
    return (..., *(slice(window.before, window.before + n) for window, n in zip(windows, lengths, strict=True)))


def taps(windows: Sequence[SlidingWindow], positions: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each element of the window, the index of the padded data that it meets at all its positions."""
    per_axis = [
        [slice(start, start + count * w.stride, w.stride) for start in range(0, w.span, w.dilation)]
        for w, count in zip(windows, positions, strict=True)
    ]
    return ((..., *slices) for slices in product(*per_axis))
