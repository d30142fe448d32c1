"""Arithmetic on quantised integers."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array, DType, dtypes
from passlens.engine.ops.kernels.broadcasts import along

# float32 holds every whole number up to this one.
_EXACT_SUM = 2**24
# The width of an 8-bit integer's range.
_RANGE = 255


def saturated(x: Array, dtype: DType) -> Array:
    """Whole numbers as an integer type, clipped to its range. It may overwrite them."""
    x = np.asarray(x)
    return x.clip(*map(float, dtypes.integer_range(dtype)), out=x).astype(dtype)


def centred(stored: Array, zero_point: Array | None, axis: int) -> Array:
    """8-bit integers less their zero point, as floats, which BLAS can multiply. A vector runs along `axis`."""
    real = stored.astype(np.float32)
    if zero_point is not None and zero_point.any():
        real -= along(zero_point, axis, stored.ndim).astype(np.float32)
    return real


def sums_exactly(weights: Array, axes: int | tuple[int, ...]) -> bool:
    """Whether float32 holds every partial sum along `axes` of these weights times centred 8-bit data.

    The data's range holds 0, so it is the positive weights or the negative ones that set the limit, and not both.
    """
    if np.prod(np.take(weights.shape, axes)) * _RANGE * _RANGE < _EXACT_SUM:
        return True
    one_sided = (np.abs(weights).sum(axes) + np.abs(weights.sum(axes))) / 2
    return bool(one_sided.max(initial=0) * _RANGE < _EXACT_SUM)


def requantised(sums: Array, scale: Array, zero_point: Array) -> Array:
    """Integer sums, scaled into the type of `zero_point`."""
    steps = sums.astype(np.float32)
    steps *= scale
    return rounded(steps, zero_point.reshape(()), zero_point.dtype)


def rounded(steps: Array, zero_point: Array | None, dtype: DType) -> Array:
    """Real numbers of steps from the zero point, as an integer type. It overwrites them."""
    np.rint(steps, steps)
    if zero_point is not None:
        steps += zero_point.astype(steps.dtype)
    return saturated(steps, dtype)
