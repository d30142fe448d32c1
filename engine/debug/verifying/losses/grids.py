"""How well the integer grid of a value suits its elements."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Array, Quantisation, Ref
from passlens.engine.ir.kernels import dequantise, quantise, real_range
from passlens.engine.precision.noise import Noise, noise_between
from passlens.engine.precision.ranges import MASK, ChannelRanges

#: A channel is an outlier if it reaches this many times as far as the median one.
_OUTLIER = 6
_FEWEST_CHANNELS = 8
#: No calibration gives a grid that is this many times as wide as its elements need.
_FAR_TOO_WIDE = 10
_POOR_DB = 25
#: With fewer elements for each level, many levels are empty by chance.
_ELEMENTS_PER_LEVEL = 16


class GridUse(NamedTuple):
    """One grid of a layer, and what the exact values make of it."""

    #: "data", "weight" or "result".
    role: str
    #: The name of the value; and the id in the version of its elements before they are rounded, if it has them.
    value: str
    value_id: int
    #: The ends of the grid. For one that is dynamic or has a scale for each channel, the widest.
    low: float
    high: float
    is_dynamic: bool
    #: The extremes of the exact elements.
    least: float
    greatest: float
    #: The share of the elements that lie beyond the ends, and the share of the error that those make.
    clipped: float
    clipping_error: float
    levels: int
    #: How many of the levels some element gets, or with few elements, how many they span. The others are wasted.
    levels_used: int
    #: Signal over error, of this rounding alone.
    db: float
    #: The channels that stretch the range, the largest first, and how many times as far as the median one that reaches.
    outliers: tuple[int, ...]
    outlier_factor: float

    @property
    def range_text(self) -> str:
        return "dynamic" if self.is_dynamic else f"{self.low:.3g} to {self.high:.3g}"

    @property
    def outliers_text(self) -> str:
        more = f" and {len(self.outliers) - 4:,} more" if len(self.outliers) > 4 else ""
        return ", ".join(map(str, self.outliers[:4])) + more

    @property
    def excess(self) -> float:
        """How many times too coarse its scale is, if that is plainly so; or else 0."""
        needed = max(self.greatest, 0) - min(self.least, 0)
        times = (self.high - self.low) / needed if needed and not self.is_dynamic else 0
        return times if times >= _FAR_TOO_WIDE and self.db < _POOR_DB else 0

    @property
    def flaw(self) -> str:
        """What is wrong with it, in a few words, if anything is."""
        if self.clipping_error > 0.5:
            is_above = self.greatest - self.high > self.low - self.least
            reach, end = (self.greatest, self.high) if is_above else (self.least, self.low)
            return f"reaches {reach:.3g} and is clipped at {end:z.3g}"
        if self.excess:
            return f"has a grid {self.excess:.0f}× too wide, and uses {self.levels_used:,} of {self.levels:,} levels"
        flaws = []
        if self.levels_used < self.levels / 4 and self.db < _POOR_DB:
            flaws.append(f"uses {self.levels_used:,} of {self.levels:,} levels")
        if self.least < MASK:
            flaws.append("holds a mask")
        elif count := len(self.outliers):
            flaws.append(f"has {count:,} outlier channel{'s' if count > 1 else ''} ({self.outlier_factor:.0f}×)")
        return " and ".join(flaws)


class GridMeter:
    """Sums up one grid over feeds, in constant memory."""

    def __init__(self, name: str, id: int, channel_axis: int | None, is_dynamic: bool = False) -> None:
        self._name, self._id, self._is_dynamic = name, id, is_dynamic
        self._channels = None if channel_axis is None else ChannelRanges(channel_axis)
        self._noise, self._size = Noise(), 0
        self._clipped, self._clipping_error = 0, 0.0
        self._ends, self._extremes = list[float](), list[float]()
        self._is_used: Array = np.zeros(1, bool)

    def add(self, exact: Array, grid: Quantisation, stored: Array | None = None, real: Array | None = None) -> None:
        """`stored` or `real` is what the model holds, if that is not `exact` rounded to the nearest level."""
        if not exact.size:
            return
        with np.errstate(all="ignore"):
            stored = quantise(exact, grid) if stored is None else stored
            (low, high), margin = real_range(grid), max(grid.scale) / 2
            least, greatest = float(exact.min()), float(exact.max())
            self._ends = _widest(*self._ends, low, high)
            self._extremes = _widest(*self._extremes, least, greatest)
            self._size += exact.size
            shown = exact >= MASK if least < MASK else ...
            kept, real = exact[shown], (dequantise(stored, grid) if real is None else real)[shown]
            self._noise = self._noise.plus(noise_between(kept, real))
            if least < low - margin or greatest > high + margin:
                is_beyond = (kept < low - margin) | (kept > high + margin)
                self._clipped += int(np.count_nonzero(is_beyond))
                self._clipping_error += noise_between(kept[is_beyond], real[is_beyond]).error
            levels = stored.ravel().astype(np.intp) - np.iinfo(stored.dtype).min
            self._is_used = self._is_used | (np.bincount(levels, minlength=256**stored.itemsize) > 0)
            if (channels := self._channels) and grid.axis is None and exact.ndim > 1:
                if not channels.count or len(channels.low) == exact.shape[channels.axis]:
                    channels.add(exact)
                else:  # that axis is a length
                    self._channels = None

    def use(self, role: str) -> GridUse | None:
        """None if it has seen no element."""
        if not self._size:
            return None
        peaks = self._channels.peak if self._channels else np.zeros(1)
        usual = float(np.median(peaks[peaks > 0])) if np.count_nonzero(peaks > 0) >= _FEWEST_CHANNELS else np.inf
        outliers = np.argsort(-peaks)[: np.count_nonzero(peaks > _OUTLIER * usual)].tolist()
        used = np.flatnonzero(self._is_used)
        is_sparse = self._size < _ELEMENTS_PER_LEVEL * len(self._is_used)
        return GridUse(
            role,
            self._name,
            self._id,
            low=self._ends[0],
            high=self._ends[1],
            is_dynamic=self._is_dynamic,
            least=self._extremes[0],
            greatest=self._extremes[1],
            clipped=self._clipped / self._size,
            clipping_error=self._clipping_error / (self._noise.error or 1),
            levels=len(self._is_used),
            levels_used=int(np.ptp(used)) + 1 if is_sparse else len(used),
            db=self._noise.db,
            outliers=tuple(outliers),
            outlier_factor=float(peaks.max()) / usual if outliers else 0.0,
        )


def _widest(*numbers: float) -> list[float]:
    return [min(numbers), max(numbers)]


def channel_axis(value: Ref) -> int:
    """That of a convolution next to a value of the reference, past pointwise operators; or else the last."""
    near = [*value.users, value]
    while near[-1].op.pointwise and near[-1].operands:
        near.append(near[-1].operands[0])
    return next((axis for ref in near if (axis := getattr(ref.op, "channel_axis", None)) is not None), -1)
