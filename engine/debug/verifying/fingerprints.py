"""Small summaries of tensors, by which a value of one model is found again in another."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Array, dtypes

#: Larger numbers are taken for the stand-ins for infinity that masks use.
SENTINEL = 1e8
#: A prime, so that the columns of the sketch do not fall in step with a tensor's axes.
_WIDTH = 61
_NEIGHBOURS = 64


class Fingerprint(NamedTuple):
    """A small summary of a tensor. It ignores the shape, so that a reshaped tensor is the same value."""

    size: int
    #: A random projection, which keeps distances: every element has a part in it.
    sketch: Array
    #: The root of the sum of squares, and the sum. Unlike the sketch, a transposition keeps them.
    norm: float
    total: float
    is_float: bool

    @property
    def is_uniform(self) -> bool:
        return math.isclose(self.total**2, self.norm**2 * self.size, rel_tol=1e-4)

    def distance(self, other: Fingerprint) -> float:
        """About |a - b| / |a|."""
        gap = float(np.linalg.norm(self.sketch - other.sketch))
        return gap and gap / max(self.norm, other.norm)

    def is_akin(self, other: Fingerprint, tolerance: float) -> bool:
        """Whether one is the other in another order, or times a number."""
        if not self.norm or not other.norm:
            return False
        moments = abs(self.norm - other.norm) + abs(self.total - other.total) / math.sqrt(self.size)
        ratio = math.copysign(self.norm / other.norm, self.sketch @ other.sketch)
        scaled = float(np.linalg.norm(self.sketch - ratio * other.sketch))
        return moments < tolerance / 50 * self.norm or (self.size > 1 and scaled < tolerance * self.norm)


def fingerprint(value: Any) -> Fingerprint | None:
    if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc":
        return None
    flat = value.astype(np.float32, order="C", copy=False).ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        square = float(flat @ flat)
    if not square < SENTINEL**2:  # a mask's huge numbers would drown all the others
        is_mask = not (np.abs(flat) < SENTINEL).all() and (np.abs(flat) < SENTINEL).any()
        flat = np.nan_to_num(flat, nan=3, posinf=2, neginf=-2).astype(float)
        flat = np.where(np.abs(flat) < SENTINEL, flat, 2 * np.sign(flat)) if is_mask else flat
        square = float(flat @ flat)
    elif square < 1 / SENTINEL**2:  # the squares of such small numbers may vanish in a float32
        flat = flat.astype(float)
        square = float(flat @ flat)
    rows = flat.size // _WIDTH
    sketch = (_signs(rows) @ flat[: rows * _WIDTH].reshape(rows, _WIDTH)).astype(float)
    sketch[: flat.size % _WIDTH] += flat[rows * _WIDTH :]
    return Fingerprint(flat.size, sketch, math.sqrt(square), float(flat.sum()), dtypes.is_float(value.dtype))


@lru_cache(64)
def _signs(count: int) -> Array:
    """Weights of mean 0 and variance 1. Unlike ±1, no two are the same, so swapping two rows shows."""
    return np.random.default_rng(count).standard_normal(count, np.float32) if count > 1 else np.ones(count, np.float32)


class FingerprintIndex:
    """Fingerprints by node id, searchable for the nearest."""

    def __init__(self, prints: Mapping[int, Fingerprint]) -> None:
        self._prints = prints
        self._by_size: dict[int, list[int]] = {}
        for id in sorted(prints, key=self._first):
            self._by_size.setdefault(prints[id].size, []).append(id)

    def nearest(self, wanted: Fingerprint) -> tuple[float, int]:
        """The distance and the id of the nearest, if that is near at all."""
        alike = self._by_size.get(wanted.size, [])
        at = bisect_left(alike, wanted.sketch[0], key=self._first)
        around = alike[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]
        return min(((wanted.distance(self._prints[id]), id) for id in around), default=(math.inf, 0))

    def has_akin(self, wanted: Fingerprint, tolerance: float) -> bool:
        return any(wanted.is_akin(self._prints[id], tolerance) for id in self._by_size.get(wanted.size, ()))

    def _first(self, id: int) -> float:
        return self._prints[id].sketch[0]
