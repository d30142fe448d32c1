"""Pools: a reduction over each window, or over the whole image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import UNSIZED, Array, Dim, Family, Scaling, TensorType, TupleType, Type, dtypes, fields_of
from passlens.engine.ops.common.windows import Spatial, Windowed
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.sums import total
from passlens.engine.ops.kernels.windows import SlidingWindow, padded, taps


class Pool(Windowed, abstract=True):
    """A reduction over each window of each channel."""

    since = 1
    family = Family.REDUCTION
    keeps_finite = True
    kernel_shape: tuple[int, ...] = ()
    ceil_mode: int = 0

    def infer(self, x: TensorType) -> Type:
        shape = x.shape or (UNSIZED,) * (len(self.kernel_shape) + 2)
        lengths = self.output_lengths(shape[2:], self.kernel_shape)
        if self.pads_to_same and set(self.dilations) - {1}:  # ONNX Runtime pads as if it were not dilated
            lengths = (UNSIZED,) * len(lengths)
        return x.with_shape((*shape[:2], *lengths))

    def output_length(self, length: Dim, window: SlidingWindow) -> Dim:
        return super().output_length(length, self.overhanging(window, length))

    def overhanging(self, window: SlidingWindow, length: Dim) -> SlidingWindow:
        """With `ceil_mode` the last window may overhang the padding, as long as it starts before it.

        Without it, so may the only window, by less than a stride: onnx and ONNX Runtime round towards zero.
        """
        if self.pads_to_same:
            return window
        if not self.ceil_mode:
            lacking = window.span - window.before - window.after - length if isinstance(length, int) and length else 0
            return window._replace(after=window.after + lacking) if 0 < lacking < window.stride else window
        return window._replace(after=min(window.after + window.stride, window.span) - 1)

    def flops(self, result: Type, x: TensorType) -> Dim | None:
        pooled: Any = fields_of(result)[0]
        return pooled.size and pooled.size * math.prod(self.kernel_shape)

    def sliding(self, x: Array) -> list[SlidingWindow]:
        return list(map(self.overhanging, self.windows(x.shape[2:], self.kernel_shape), x.shape[2:]))


class MaxPool(Pool):
    """The greatest element of each window and, as a second result, its place in the flattened data."""

    scaling = Scaling.POSITIVE
    keeps_magnitude = True
    storage_order: int = 0

    def infer(self, x: TensorType) -> Type:
        pooled: Any = super().infer(x)
        return pooled if self.outputs == 1 else TupleType((pooled, pooled.with_dtype(dtypes.INT64)))

    def run(self, x: Array) -> Array | tuple[Array, Array]:
        windows, lowest = self.sliding(x), -np.inf if dtypes.is_float(x.dtype) else np.iinfo(x.dtype).min
        greatest = narrowed(_reduced(np.maximum, widened(x), windows, lowest), x.dtype)
        return greatest if self.outputs == 1 else (greatest, self._places(x, greatest, windows))

    def _places(self, x: Array, greatest: Array, windows: Sequence[SlidingWindow]) -> Array:
        places = np.arange(x.size).reshape(x.shape)
        if self.storage_order:
            places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
        x, places, found = padded(x, windows), padded(places, windows, -1), np.full(greatest.shape, -1)
        for tap in taps(windows, greatest.shape[2:]):
            np.copyto(found, places[tap], where=(found < 0) & ((x[tap] == greatest) | (x[tap] != x[tap])))
        return found


class AveragePool(Pool):
    """The mean of each window."""

    scaling = Scaling.FIRST
    keeps_magnitude = True
    count_include_pad: int = 0

    def run(self, x: Array) -> Array:
        windows, real = self.sliding(x), widened(x)
        counted, counting = np.ones((1, 1, *x.shape[2:]), real.dtype), windows
        if self.count_include_pad:  # the padding counts, but what overhangs it does not
            declared = self.windows(x.shape[2:], self.kernel_shape)
            counted = padded(counted, declared, 1)
            counting = [w._replace(before=0, after=w.after - d.after) for w, d in zip(windows, declared, strict=True)]
        means = _reduced(np.add, real, windows, 0) / _reduced(np.add, counted, counting, 0)
        return narrowed(means, x.dtype)


class LpPool(Pool):
    """The p-norm of each window."""

    p: int = 2

    def run(self, x: Array) -> Array:
        sums = _reduced(np.add, np.abs(widened(x)) ** self.p, self.sliding(x), 0)
        return narrowed(sums ** (1 / self.p), x.dtype)


class GlobalPool(Spatial, abstract=True):
    """A reduction over all of each channel. The spatial axes stay, with size 1."""

    since = 1
    family = Family.REDUCTION
    keeps_finite = True

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(x.shape and (*x.shape[:2], *(1 for _ in x.shape[2:])))

    def flops(self, result: TensorType, x: TensorType) -> Dim | None:
        return x.size

    def run(self, x: Array) -> Array:
        pooled = self.reduce(widened(x).reshape(*x.shape[:2], math.prod(x.shape[2:])))
        return narrowed(pooled.reshape(x.shape[:2] + (1,) * (x.ndim - 2)), x.dtype)

    def reduce(self, rows: Array) -> Array:
        raise NotImplementedError


class GlobalAveragePool(GlobalPool):
    """The mean of each channel."""

    scaling = Scaling.FIRST
    keeps_magnitude = True

    def reduce(self, rows: Array) -> Array:
        return total(rows, (-1,)) / rows.shape[-1]


class GlobalMaxPool(GlobalPool):
    """The greatest element of each channel."""

    scaling = Scaling.POSITIVE
    keeps_magnitude = True

    def reduce(self, rows: Array) -> Array:
        return rows.max(-1, initial=-np.inf)


class GlobalLpPool(GlobalPool):
    """The p-norm of each channel."""

    p: int = 2

    def reduce(self, rows: Array) -> Array:
        return (np.abs(rows) ** self.p).sum(-1) ** (1 / self.p)


def _reduced(combine: np.ufunc, x: Array, windows: Sequence[SlidingWindow], neutral: float) -> Array:
    """Reduces one axis at a time, so that a window costs the sum of its sides and not their product."""
    for axis, window in enumerate(windows, 2):
        length, lead = x.shape[axis], (slice(None),) * axis
        count = window.positions(length)
        result = np.full_like(x, neutral, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
        for tap in window.useful_taps(length, count):
            met, at = window.meeting(tap, length, count)
            combine(result[(*lead, at)], x[(*lead, met)], out=result[(*lead, at)])
        x = result
    return x
