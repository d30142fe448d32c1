"""The range of a value over many feeds, in constant memory, and the integer grid that suits it best."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Array

_BINS = 4096
#: The error of clipping counts this many times. It has one sign, so sums do not average it out as they do rounding.
#: And other inputs than those of the calibration will reach further.
_CLIPPING_WEIGHT = 16.0
_SHRINKINGS = 0.5 ** (np.arange(49) / 8)
LARGEST_HALF = 65504.0
#: Other inputs may give values so many times as large as those that were seen.
HEADROOM = 4
#: An element below this is taken for a mask's stand-in for minus infinity.
MASK = -1e8


class Extremes:
    """The least and the greatest finite element of a value over many feeds, apart from masks."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        #: The largest finite magnitude in a mask.
        self.mask = 0.0

    def add(self, array: Array) -> None:
        if not array.size:
            return
        low, high = float(array.min()), float(array.max())
        if not math.isfinite(high - low):
            self.add(array[np.isfinite(array)])
        elif low < MASK and high <= -MASK:
            self.mask = max(self.mask, -low)
            self.add(array[array >= MASK])
        else:
            self.low, self.high = min(self.low, low), max(self.high, high)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0.0)


def peak_of(array: Array) -> float:
    """The largest finite magnitude, also of a mask."""
    extremes = Extremes()
    extremes.add(array)
    return max(extremes.peak, extremes.mask)


class ByteGrid(NamedTuple):
    """256 evenly spaced levels, of which the one numbered `zero` is 0."""

    step: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float) -> ByteGrid:
        """The grid from `low` to `high`, widened to hold 0."""
        low, high = min(low, 0.0), max(high, 0.0)
        step = float(np.float32(max((high - low) / 255, 1e-30))) if high > low else 1.0
        return cls(step, round(-low / step))

    @property
    def low(self) -> float:
        return -self.zero * self.step

    @property
    def high(self) -> float:
        return (255 - self.zero) * self.step


class ChannelRanges:
    """The least and the greatest element, and the mean square, at each index of one axis."""

    def __init__(self, axis: int) -> None:
        self.axis, self.count = axis, 0
        self.low: Array = np.zeros(1, np.float32)
        self.high: Array = np.zeros(1, np.float32)
        self._squares: Array = np.zeros(1)

    def add(self, array: Array) -> None:
        if not array.size:
            return
        axis = self.axis % array.ndim
        cube = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
        self.low, self.high = np.minimum(self.low, cube.min((0, 2))), np.maximum(self.high, cube.max((0, 2)))
        self._squares = self._squares + np.einsum("acb,acb->c", cube, cube)
        self.count += array.size // array.shape[axis]

    @property
    def peak(self) -> Array:
        return np.maximum(-self.low, self.high)

    @property
    def mean_square(self) -> Array:
        return self._squares / max(self.count, 1)


class Histogram:
    """How the finite elements of a value are spread. Its bins double in width when a larger element comes."""

    def __init__(self) -> None:
        #: The extremes, or 0 where all elements are on one side of it.
        self.low = self.high = 0.0
        self.size = self.zeros = self.non_finite = 0
        #: The bins reach from `-limit` to `limit`. They leave out exact zeros, which every grid keeps.
        self.limit, self.counts = 0.0, np.zeros(_BINS, np.int64)
        #: The sum over all elements of the squared step of a grid over their own feed's extremes.
        self._own_steps = 0.0

    def add(self, array: Array) -> None:
        flat = array.ravel().astype(np.float32, copy=False)
        low, high = float(flat.min(initial=0)), float(flat.max(initial=0))
        if not math.isfinite(high - low):
            finite = flat[np.isfinite(flat)]
            self.non_finite += flat.size - finite.size
            return self.add(finite)
        self.low, self.high = min(self.low, low), max(self.high, high)
        zeros = int(np.count_nonzero(flat == 0))
        self.size, self.zeros = self.size + flat.size, self.zeros + zeros
        self._own_steps += (flat.size - zeros) * ((high - low) / 255) ** 2
        if high > low:
            self._reach(max(-low, high, 1e-30))
            bins = flat * np.float32(_BINS / 2 / self.limit)
            bins += _BINS / 2
            self.counts += np.bincount(bins.astype(np.intp), minlength=_BINS + 1)[:_BINS]
            self.counts[_BINS // 2] -= zeros
        return None

    def _reach(self, peak: float) -> None:
        self.limit = self.limit or 2.0 ** math.floor(math.log2(peak))
        while self.limit <= peak * 1.001:
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(1), _BINS // 4)
            self.limit *= 2

    @property
    def centres(self) -> Array:
        return np.clip((np.arange(_BINS) + 0.5 - _BINS / 2) * (2 * self.limit / _BINS), self.low, self.high)

    def error(self, grid: ByteGrid) -> float:
        """The mean squared error on a grid, with clipping weighed more than rounding."""
        centres = self.centres
        clipped = np.square(centres - np.clip(centres, grid.low - grid.step / 2, grid.high + grid.step / 2))
        return float(self.counts @ (grid.step**2 / 12 + _CLIPPING_WEIGHT * clipped)) / max(self.size, 1)

    @property
    def dynamic_error(self) -> float:
        """The mean squared error if each feed gets the grid over its own extremes."""
        return self._own_steps / 12 / max(self.size, 1)

    def best_grid(self, floor: float = -math.inf) -> ByteGrid:
        """The grid with the least error. Elements below `floor` all have the same effect, so they may be clipped."""
        low, high = max(self.low, floor), self.high
        if floor > self.low:
            return min((ByteGrid.over(low, high * each) for each in _SHRINKINGS), key=self._above(floor).error)
        high *= min(_SHRINKINGS, key=lambda each: self.error(ByteGrid.over(low, high * each)))
        if low:
            low *= min(_SHRINKINGS, key=lambda each: self.error(ByteGrid.over(low * each, high)))
        return ByteGrid.over(low, high)

    def _above(self, floor: float) -> Histogram:
        part = Histogram()
        vars(part).update(vars(self), low=floor)
        return part
