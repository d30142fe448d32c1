"""Distances between the rows of two matrices."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array

_ELEMENTS_AT_ONCE = 1 << 20


def squared_distances(a: Array, b: Array) -> Array:
    """From the differences, since a² - 2ab + b² cancels where rows are close and far from zero."""
    result = np.empty((len(a), len(b)), a.dtype)
    step = max(1, _ELEMENTS_AT_ONCE // max(1, b.size))
    for start in range(0, len(a), step):
        result[start : start + step] = np.square(a[start : start + step, None] - b).sum(2)
    return result
