"""Arithmetic on quantised integers."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array, DType


def saturated(x: Array, dtype: DType) -> Array:
    """Whole numbers as an integer type, clipped to its range."""
    import ml_dtypes

    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.clip(x, limits.min, limits.max)).astype(dtype)


def centred(stored: Array, zero_point: Array | None, axis: int) -> Array:
    """Integers less their zero point, as floats whose products BLAS sums exactly. A vector runs along `axis`."""
    real = stored.astype(np.float64)
    if zero_point is not None:
        real -= along(zero_point, axis, stored.ndim)
    return real


def along(parameter: Array, axis: int, rank: int) -> Array:
    """A single number as a scalar, and a vector shaped to broadcast along `axis`."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape((-1,) + (1,) * (rank - axis % rank - 1)) if parameter.ndim == 1 else parameter


def requantised(sums: Array, scale: Array, zero_point: Array) -> Array:
    """Integer sums, scaled into the type of `zero_point`."""
    return saturated(np.rint(sums.astype(np.float32) * scale) + zero_point.reshape(()), zero_point.dtype)
