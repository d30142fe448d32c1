"""Sums along axes."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array, dtypes

# A product with ones reaches BLAS, which is several times faster on short rows than numpy's own sum.
# On long rows numpy is as fast, and its pairwise order rounds less.
_LONGEST_ROW = 4096
_LEAST_SIZE = 2048


def total(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum, with each of `axes` kept."""
    by_rows = x.size >= _LEAST_SIZE and axes in ((-1,), (x.ndim - 1,)) and x.shape[-1] <= _LONGEST_ROW
    if not (by_rows and x.dtype == dtypes.FLOAT32 and x.flags.c_contiguous):
        return np.add.reduce(x, axes, keepdims=True)
    return (x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)).reshape(*x.shape[:-1], 1)
