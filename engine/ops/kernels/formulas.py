"""What kernels of several steps share: a type that is wide enough, and blocks that stay in cache."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.engine.ir import Array, dtypes
from passlens.engine.ops.kernels.halves import widened_half

# A kernel of several steps works through a larger tensor block by block, so that its temporaries stay in cache.
MOST_IN_CACHE, _BLOCK = 1 << 19, 1 << 16


def widened(x: Array) -> Array:
    """`x` in a type that is fit for a formula of several steps: float32 for a narrower float."""
    if x.itemsize >= 4 or not dtypes.is_float(x.dtype):
        return x
    return widened_half(x) if x.dtype == np.float16 else x.astype(np.float32)


def by_blocks(kernel: Callable[[Array], Array], rows: Array, result: Array) -> Array:
    """Fills `result` by a kernel that treats each index of the first axis alone."""
    count = max(1, _BLOCK * len(rows) // rows.size)
    for start in range(0, len(rows), count):
        result[start : start + count] = kernel(rows[start : start + count])
    return result


def per_channel(values: Array, x: Array) -> Array:
    """A vector in the type of `x`, shaped to run along its channels."""
    return values.astype(x.dtype, copy=False).reshape((-1,) + (1,) * (x.ndim - 2))
