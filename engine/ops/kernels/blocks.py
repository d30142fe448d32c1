"""Working through a large tensor block by block, so that the temporaries of a kernel of several steps stay in cache."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.engine.ir import Array, DType

#: A tensor of fewer elements is taken whole.
MOST_IN_CACHE = 1 << 19
_BLOCK = 1 << 16


def by_elements(kernel: Callable[[Array], Array], x: Array, dtype: DType) -> Array:
    """`kernel(x)`, for a kernel that treats each element alone and gives `dtype`. The order in memory is kept."""
    if x.size < MOST_IN_CACHE:
        return kernel(x)
    axes = np.argsort(np.abs(x.strides))[::-1]
    ordered = x.transpose(axes)
    return _filled(kernel, ordered.ravel(), dtype).reshape(ordered.shape).transpose(np.argsort(axes))


def by_rows(kernel: Callable[[Array], Array], x: Array) -> Array:
    """`kernel(x)`, for a kernel that works along the last axis and keeps the type."""
    return (
        kernel(x) if x.size < MOST_IN_CACHE else _filled(kernel, x.reshape(-1, x.shape[-1]), x.dtype).reshape(x.shape)
    )


def _filled(kernel: Callable[[Array], Array], rows: Array, dtype: DType) -> Array:
    result, count = np.empty(rows.shape, dtype), max(1, _BLOCK * len(rows) // rows.size)
    for start in range(0, len(rows), count):
        result[start : start + count] = kernel(rows[start : start + count])
    return result
