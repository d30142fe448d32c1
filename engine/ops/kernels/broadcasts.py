"""Shaping a vector of parameters so that it broadcasts along one axis of the data."""

from __future__ import annotations

from passlens.engine.ir import Array


def along(parameter: Array, axis: int, rank: int) -> Array:
    """A single number as a scalar, and a vector shaped to broadcast along `axis`."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape((-1,) + (1,) * (rank - axis % rank - 1)) if parameter.ndim == 1 else parameter


def per_channel(values: Array, x: Array) -> Array:
    """A vector in the type of `x`, shaped to run along its channels."""
    return values.astype(x.dtype, copy=False).reshape((-1,) + (1,) * (x.ndim - 2))
