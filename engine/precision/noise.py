"""Signal over error, in dB. 6 dB more is half the error."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Array, dtypes


class Noise(NamedTuple):
    """The sums of squares of some values, and of their errors. They add up over feeds."""

    signal: float = 0.0
    error: float = 0.0

    def plus(self, other: Noise) -> Noise:
        return Noise(self.signal + other.signal, self.error + other.error)

    @property
    def ratio(self) -> float:
        """Error over signal. The ratios of independent errors add up."""
        if not self.error:
            return 0.0
        return self.error / self.signal if self.signal else math.inf

    @property
    def db(self) -> float:
        return db_of(self.ratio)


def db_of(ratio: float) -> float:
    """The dB of a ratio of error to signal: infinite for no error."""
    return -10 * math.log10(ratio) if ratio else math.inf


def ratio_of(db: float) -> float:
    return math.pow(10, min(-db / 10, 300))


def noise_between(expected: Any, found: Any) -> Noise:
    """The error of `found`. A new infinity or NaN is an infinite error, and another shape loses all of the signal.

    Integers and strings may be labels, so each counts as right or wrong: 20 dB means that 99% are right.
    """
    if isinstance(expected, Mapping) and isinstance(found, Mapping):
        return total(noise_between(value, found.get(key)) for key, value in expected.items())
    if isinstance(expected, list | tuple) and isinstance(found, list | tuple) and len(expected) == len(found):
        return total(map(noise_between, expected, found))
    if isinstance(expected, Mapping | list | tuple) or isinstance(found, Mapping | list | tuple):
        return Noise(1.0, 1.0)
    expected, found = np.asarray(expected), np.asarray(found)
    is_real = dtypes.is_float(expected.dtype)
    if expected.shape != found.shape:
        lost = (energy(np.nan_to_num(expected, posinf=0, neginf=0)) if is_real else expected.size) or 1.0
        return Noise(lost, lost)
    if not is_real:
        return Noise(expected.size, int(np.count_nonzero(expected != found)))
    wide = np.float64 if expected.dtype == np.float64 else np.float32
    expected, found = expected.astype(wide, copy=False), found.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        noise = Noise(energy(expected), energy(found - expected))
        if math.isfinite(noise.signal + noise.error):
            return noise
        finite = np.isfinite(expected)
        is_kept = np.array_equal(expected[~finite], found[~finite], equal_nan=True)
        error = energy(found[finite].astype(np.float64) - expected[finite])
        return Noise(energy(expected[finite]), error if is_kept and math.isfinite(error) else math.inf)


def energy(array: Array) -> float:
    """The sum of squares."""
    flat = array.ravel()
    return float(np.einsum("i,i", flat, flat, dtype=np.float64, casting="unsafe"))


def total(noises: Iterable[Noise]) -> Noise:
    return Noise(*map(sum, zip(Noise(), *noises, strict=True)))


class OutputNoise(dict[str, Noise]):
    """The noise of each output, summed over feeds."""

    def add(self, expected: Mapping[str, Any], found: Mapping[str, Any]) -> None:
        for name, value in expected.items():
            self[name] = self.get(name, Noise()).plus(noise_between(value, found.get(name)))

    @property
    def ratio(self) -> float:
        """That of the worst output."""
        return max((noise.ratio for noise in self.values()), default=0.0)

    @property
    def db(self) -> float:
        return db_of(self.ratio)
