"""What a tensor's elements come to."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.values.elements import Elements, Index, is_numeric
from passlens.engine.ir import Array

_LISTED = 8
_BINS = 60


class Statistics(NamedTuple):
    """The range and the mean are of the finite elements. They are None if there are none."""

    size: int
    least: float | None = None
    greatest: float | None = None
    mean: float | None = None
    zeros: int = 0
    nans: int = 0
    infinities: int = 0
    least_at: Index | None = None
    greatest_at: Index | None = None
    first_nan: Index | None = None
    first_infinity: Index | None = None
    #: The first few elements that are not 0, which of a difference are those that differ.
    first_nonzero: tuple[Index, ...] = ()

    @property
    def worst(self) -> Index | None:
        """The first NaN, or else the first infinity, or else the element furthest from 0."""
        is_negative = abs(self.least or 0) > abs(self.greatest or 0)
        candidates = self.first_nan, self.first_infinity, self.least_at if is_negative else self.greatest_at
        return next((index for index in candidates if index is not None), None)

    @property
    def nonzero(self) -> int:
        return self.size - self.zeros

    def __str__(self) -> str:
        extent = [] if self.least is None else [f"{self.least:.4g} to {self.greatest:.4g}"]
        if extent and self.least == self.greatest:
            extent = [
                f"{self.least:.4g}" if self.size == 1 or self.nans or self.infinities else f"all {self.least:.4g}"
            ]
        counts = {"NaN": self.nans, "infinite": self.infinities}
        return ", ".join([*extent, *(f"{count:,} {what}" for what, count in counts.items() if count)])


def statistics_of(elements: Elements, progress: Progress = silent) -> Statistics:
    """One sweep over the elements."""
    zeros = nans = infinities = 0
    total = 0.0
    #: Each extreme with its position, and the positions of the first NaN and the first infinity.
    least: tuple[float, int] | None = None
    greatest: tuple[float, int] | None = None
    first_nan = first_infinity = None
    nonzero: list[int] = []
    for start, block in elements.blocks():
        progress(start, elements.size)
        if not (block.size and is_numeric(block)):
            return Statistics(elements.size)
        is_nonzero = block != 0
        zeros += block.size - int(np.count_nonzero(is_nonzero))
        if len(nonzero) < _LISTED:
            nonzero += (np.flatnonzero(is_nonzero)[:_LISTED] + start).tolist()
        places = None
        if block.dtype.kind == "f" and not (is_finite := np.isfinite(block)).all():
            is_nan, is_infinite = np.isnan(block), np.isinf(block)
            if not nans and is_nan.any():
                first_nan = start + int(is_nan.argmax())
            if not infinities and is_infinite.any():
                first_infinity = start + int(is_infinite.argmax())
            nans += int(np.count_nonzero(is_nan))
            infinities += int(np.count_nonzero(is_infinite))
            places = np.flatnonzero(is_finite)
            block = block[places]
        if block.size:
            with np.errstate(all="ignore"):
                total += float(block.sum(dtype=np.float64))
            low, high = (
                (block[at].item(), start + int(at if places is None else places[at]))
                for at in (block.argmin(), block.argmax())
            )
            least = low if least is None or low[0] < least[0] else least
            greatest = high if greatest is None or high[0] > greatest[0] else greatest

    def index(position: int | None) -> Index | None:
        return None if position is None else elements.unravel(position)

    counted = Statistics(
        elements.size,
        zeros=zeros,
        nans=nans,
        infinities=infinities,
        first_nan=index(first_nan),
        first_infinity=index(first_infinity),
        first_nonzero=tuple(map(elements.unravel, nonzero[:_LISTED])),
    )
    if least is None or greatest is None:
        return counted
    return counted._replace(
        least=least[0],
        greatest=greatest[0],
        mean=total / (elements.size - nans - infinities),
        least_at=index(least[1]),
        greatest_at=index(greatest[1]),
    )


def histogram_of(elements: Elements, statistics: Statistics, progress: Progress = silent) -> Array:
    """How many finite elements fall in each of some equal bins, from the least to the greatest."""
    least, greatest = statistics.least, statistics.greatest
    if least is None or greatest is None or not 0 < greatest - least < math.inf:
        return np.zeros(0, np.int64)
    span, bins = float(greatest - least), _BINS
    if isinstance(least, int):  # each bin holds as many whole numbers as the next
        width = math.ceil((span + 1) / _BINS)
        bins = math.ceil((span + 1) / width)
        span = width * bins
    counts = np.zeros(bins, np.int64)
    for start, block in elements.blocks():
        progress(start, elements.size)
        finite = block[np.isfinite(block)] if statistics.nans or statistics.infinities else block
        shares = np.subtract(finite, least, dtype=np.float64)
        shares /= span / bins or span
        counts += np.bincount(np.minimum(shares.astype(np.intp), bins - 1), minlength=bins)
    return counts
