"""Convolution as matrix products.

Every window is copied out as a column, a cacheful at a time, and the weights multiply the columns. Depthwise
convolution is the same thing with one row of weights for each channel. The copying can cost more than the product,
so some shapes have a way that copies less. `convolver` chooses.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from operator import mul
from typing import Any

import numpy as np

from passlens.engine.ir import Array, Kernel
from passlens.engine.ops.kernels.windows import SlidingWindow, taps, within

# How many elements of columns are made at once: few enough to stay in cache, and enough to share among threads.
_COLUMN_ELEMENTS = 1 << 20
# The same when rows are shared, whose products must stay in cache too.
_SHARED_ELEMENTS = 1 << 17
# Where sharing rows pays: in depthwise windows of this height, and where rearranging a dense weight costs little
# beside its product over this many positions.
_LEAST_SHARED_HEIGHT = 4
_LEAST_SHARED_AREA = 1024
#: The most elements of one group's columns that sharing rows may hold at once.
_MOST_SHARED = 1 << 23


def convolver(data: Sequence[int], weight: Sequence[int], windows: Sequence[SlidingWindow], group: int) -> Kernel:
    """The quicker way to convolve these shapes."""
    plain, outputs = Convolver(data, weight, windows, group), weight[0] // group
    if len(windows) < 2 or windows[0].stride > 1 or weight[2] < 2 or not all((*data, *weight, *plain.result)):
        return plain
    area = math.prod(plain.result[2:])
    if weight[1] == outputs == 1:
        pays = weight[2] >= _LEAST_SHARED_HEIGHT
    else:
        pays = area >= _LEAST_SHARED_AREA and outputs <= weight[1]
    fits = area * weight[1] * math.prod(weight[3:]) <= _MOST_SHARED
    return RowSharingConvolver(data, weight, windows, group) if pays and fits else plain


class Convolver:
    """A convolution of data and weights of fixed shapes, with its geometry worked out.

    Only the first spatial axis is padded. Along the others a window runs over the edge into the neighbouring row,
    and what it met there is zeroed afterwards, so that whole images are copied as single runs.
    """

    def __init__(
        self, data: Sequence[int], weight: Sequence[int], windows: Sequence[SlidingWindow], group: int
    ) -> None:
        (batch, channels, *lengths), (first, *others) = data, windows
        positions = [window.positions(n) for window, n in zip(windows, lengths, strict=True)]
        if channels != weight[1] * group or min(positions) < 0:
            raise ValueError("the weight does not fit the data")
        self.result = (batch, weight[0], *positions)
        self._weights = (group, weight[0] // group, math.prod(weight[1:]))
        self._pointwise = all(w.size == w.stride == 1 and w.before == w.after == 0 for w in windows)

        self._padded = (batch, channels, first.before + lengths[0] + first.after, *lengths[1:])
        self._inside = np.s_[:, :, first.before : first.before + lengths[0]]
        image, channel, *steps = list(accumulate(self._padded[:0:-1], mul, initial=1))[::-1]
        self._lead = sum(w.before * step for w, step in zip(others, steps[1:], strict=True))
        self._trail = sum(w.after * step for w, step in zip(others, steps[1:], strict=True))
        self._windows = (batch, group, weight[1], *weight[2:], *positions)
        self._strides = (
            *(image, channel * weight[1], channel),
            *(w.dilation * step for w, step in zip(windows, steps, strict=True)),
            *(w.stride * step for w, step in zip(windows, steps, strict=True)),
        )
        self._overruns = list(_overruns(windows, lengths, positions))
        self._matrices = (batch, group, self._weights[2], math.prod(positions))
        self._is_one_piece = math.prod(self._matrices) <= _COLUMN_ELEMENTS

    def __call__(self, x: Array, w: Array) -> Array:
        weights, (batch, group, depth, area) = w.reshape(self._weights), self._matrices
        if not (x.size and area):
            return np.zeros(self.result, x.dtype)
        if self._pointwise:
            return (weights @ x.reshape(self._matrices)).reshape(self.result)
        if self._is_one_piece:
            return (weights @ self.columns(self.windowed(x)).reshape(self._matrices)).reshape(self.result)
        windows, result = self.windowed(x), np.empty((batch, group, weights.shape[1], area), x.dtype)
        rows, across = self.result[2], (slice(None),) * x.ndim
        row, fit = area // rows, _COLUMN_ELEMENTS // depth
        pieces = product(range(batch), _cuts(group, fit // area), _cuts(rows, fit // row))
        for image, groups, band in pieces:
            columns = self.columns(windows[(image, groups, *across[1:], band)])
            target = result[image, groups, :, band.start * row : band.stop * row]
            np.matmul(weights[groups], columns.reshape(len(columns), depth, -1), target)
        return result.reshape(self.result)

    def windowed(self, x: Array) -> Array:
        """A view whose axes are the image, the group, the channel, the place in the window, and the position."""
        if self._padded == x.shape and not self._overruns:
            flat = np.ascontiguousarray(x)
        else:
            size = math.prod(self._padded)
            flat = np.zeros(self._lead + size + self._trail, x.dtype)
            flat[self._lead : self._lead + size].reshape(self._padded)[self._inside] = x
        return np.ndarray(self._windows, x.dtype, flat, 0, [step * x.itemsize for step in self._strides])

    def columns(self, windows: Array) -> Array:
        columns = windows.copy()
        for overrun in self._overruns:
            columns[overrun] = 0
        return columns


class RowSharingConvolver:
    """A convolution without a stride on its first spatial axis, which copies out only one row of each window.

    Every row of the weights multiplies those columns. The products are then summed, each shifted by its row.
    """

    def __init__(
        self, data: Sequence[int], weight: Sequence[int], windows: Sequence[SlidingWindow], group: int
    ) -> None:
        (down, *across), outputs = windows, weight[0] // group
        self._rows = Convolver(data, (*weight[:2], 1, *weight[3:]), [SlidingWindow(1, 1, 1, 0, 0), *across], group)
        batch, _, height, *positions = self._rows.result
        self._result = (batch, weight[0], down.positions(height), *positions)
        self._weights = (group, outputs, weight[1], down.size, -1)
        row, depth = math.prod(positions), weight[1] * math.prod(weight[3:])
        self._columns = (-1, depth, height * row)
        self._parts = _cuts(group, _SHARED_ELEMENTS // (depth * height * row))
        # It is the products that are padded along the first axis, and not the data.
        padded = (down.before + height + down.after) * row
        self._products = (-(-group // len(self._parts)), outputs * down.size, padded)
        self._inside = np.s_[..., down.before * row : (down.before + height) * row]
        self._shifted = (self._products[0], outputs, down.size, self._result[2] * row)
        self._strides = (outputs * down.size * padded, down.size * padded, padded + down.dilation * row, 1)

    def __call__(self, x: Array, w: Array) -> Array:
        group, (_, outputs, size, area) = self._weights[0], self._shifted
        weights = w.reshape(self._weights).swapaxes(2, 3).reshape(group, outputs * size, -1)
        windows, result = self._rows.windowed(x), np.empty((len(x), group, outputs, 1, area), x.dtype)
        products, ones = np.zeros(self._products, x.dtype), np.ones((1, size), x.dtype)
        shifted = np.ndarray(self._shifted, x.dtype, products, 0, [step * x.itemsize for step in self._strides])
        for image, groups in product(range(len(x)), self._parts):
            columns = self._rows.columns(windows[image, groups]).reshape(self._columns)
            np.matmul(weights[groups], columns, products[: len(columns)][self._inside])
            np.matmul(ones, shifted[: len(columns)], result[image, groups])
        return result.reshape(self._result)


def convolve_transposed(
    x: Array, w: Array, windows: Sequence[SlidingWindow], group: int, lengths: Sequence[int]
) -> Array:
    batch = len(x)
    positions = x.shape[2:]
    channels = w.shape[1] * group
    depth = len(w) // group
    weights, rows = w.reshape(group, depth, -1).mT, x.reshape(batch, group, depth, math.prod(positions))
    shares = weights * rows if depth == 1 else weights @ rows  # numpy keeps outer products from BLAS
    shares = shares.reshape(batch, channels, math.prod(w.shape[2:]), *positions)
    axes = list(zip(windows, positions, lengths, strict=True))
    reach = (max((n - 1) * v.stride + v.span, v.before + kept) for v, n, kept in axes)
    whole = np.zeros((batch, channels, *reach), x.dtype)
    overlap = any(window.span > window.stride for window in windows)
    for index, tap in enumerate(taps(windows, positions)):
        if overlap:
            np.add(whole[tap], shares[:, :, index], whole[tap])
        else:
            whole[tap] = shares[:, :, index]
    return whole[within(windows, lengths)]


def _overruns(
    windows: Sequence[SlidingWindow], lengths: Sequence[int], positions: Sequence[int]
) -> Iterator[tuple[Any, ...]]:
    """Indices of the columns' elements that lie in the padding of a later axis."""
    rank = len(windows)
    for axis in range(1, rank):
        window, count = windows[axis], positions[axis]
        for tap in range(window.size):
            _, inside = window.meeting(tap, lengths[axis], count)
            # One position at a time, so that numpy's inner loop is a long one.
            for position in (*range(inside.start), *range(inside.stop, count)):
                index: list[Any] = [slice(None)] * 2 * rank
                index[axis], index[rank + axis] = tap, position
                yield (..., *index)


def _cuts(length: int, most: int) -> list[slice]:
    """Nearly equal parts of a range, none longer than `most` or shorter than 1."""
    count = -(-length // max(most, 1))
    return [slice(part * length // count, (part + 1) * length // count) for part in range(count)]
