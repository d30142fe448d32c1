"""Convolution as matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from passlens.engine.ir import Array
from passlens.engine.ops.integers import along
from passlens.engine.ops.windows import Window, padded, taps


def convolve(x: Array, w: Array, bias: Array | None, windows: Sequence[Window], group: int) -> Array:
    batch, positions = len(x), [window.positions(n) for window, n in zip(windows, x.shape[2:], strict=True)]
    source, depth = padded(x, windows), math.prod(w.shape[1:])
    columns = np.stack([source[tap] for tap in taps(windows, positions)], axis=2)
    result = w.reshape(group, len(w) // group, depth) @ columns.reshape(batch, group, depth, math.prod(positions))
    return _biased(result.reshape(batch, len(w), *positions), bias)


def convolve_transposed(
    x: Array, w: Array, bias: Array | None, windows: Sequence[Window], group: int, lengths: Sequence[int]
) -> Array:
    batch, positions, channels, depth = len(x), x.shape[2:], w.shape[1] * group, len(w) // group
    shares = w.reshape(group, depth, -1).mT @ x.reshape(batch, group, depth, math.prod(positions))
    shares = shares.reshape(batch, channels, math.prod(w.shape[2:]), *positions)
    axes = list(zip(windows, positions, lengths, strict=True))
    whole = np.zeros((batch, channels, *(max(n * v.stride + v.span, v.before + kept) for v, n, kept in axes)), x.dtype)
    for index, tap in enumerate(taps(windows, positions)):
        whole[tap] += shares[:, :, index]
    return _biased(whole[(..., *(slice(v.before, v.before + kept) for v, _, kept in axes))], bias)


def _biased(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += along(bias.astype(result.dtype), 1, result.ndim)
    return result
