"""Kernels for the rare operators of detectors and warping networks, whose reference kernels loop over elements.

Each takes the operands, and then the attributes by ONNX's names.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from passlens.engine.ir import Array, Kernel
from passlens.engine.ops.kernels.interpolation import neighbour_weights
from passlens.engine.ops.kernels.precision import widened
from passlens.engine.ops.kernels.windows import SlidingWindow

#: Along one axis, the index and the weight of each neighbour of every sampled point.
Neighbours = list[tuple[Array, Array]]


def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    points = widened(grid).reshape(len(grid), math.prod(grid.shape[1:-1]), grid.shape[-1])
    margin, axes = 0.0 if align_corners else 0.5, []
    for axis, length in enumerate(x.shape[2:]):
        at = (points[..., -1 - axis] + 1) / 2 * (length - 1 + 2 * margin) - margin
        neighbours = _neighbours(at, mode)
        if padding_mode == "reflection":
            neighbours = [(_reflected(place, -margin, length - 1 + margin), weight) for place, weight in neighbours]
        axes.append(_inside(neighbours, length, zero_outside=padding_mode == "zeros"))
    result = np.empty((*x.shape[:2], points.shape[1]), x.dtype)
    for index, image in enumerate(x):
        result[index] = _sampled(image, [[(at[index], weight[index]) for at, weight in axis] for axis in axes])
    return result.reshape(*x.shape[:2], *grid.shape[1:-1])


def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    centred, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    result = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for pooled, roi, image in zip(result, widened(rois) * spatial_scale - 0.5 * centred, images, strict=True):
        rows, columns = (
            _bin_samples(start, end - start if centred else max(end - start, 1), count, sampling_ratio, length)
            for start, end, count, length in zip(roi[1::-1], roi[:1:-1], bins, x.shape[2:], strict=True)
        )
        rows = [(at[:, :, None, None], weight[:, :, None, None]) for at, weight in rows]
        if rows[0][0].size and columns[0][0].size:
            samples = _sampled(x[image], [rows, columns], np.add if mode == "avg" else np.maximum)
            pooled[...] = samples.mean((2, 4)) if mode == "avg" else samples.max((2, 4))
    return result


def deform_conv(
    x: Array, w: Array, offset: Array, bias: Array | None = None, mask: Array | None = None, **attrs: Any
) -> Array:
    group = attrs.get("group", 1)
    parts = attrs.get("offset_group", 1)
    rank = x.ndim - 2
    positions = offset.shape[2:]
    strides, dilations, pads = (attrs.get(name) for name in ("strides", "dilations", "pads"))
    ones, pads = (1,) * rank, pads or (0,) * 2 * rank
    windows = map(SlidingWindow, w.shape[2:], strides or ones, dilations or ones, pads, pads[rank:])
    taps, places = np.indices(w.shape[2:]).reshape(rank, -1, 1), np.indices(positions).reshape(rank, 1, -1)
    regular = [v.offset(tap) + v.stride * place for v, tap, place in zip(windows, taps, places, strict=True)]
    count, area, width = taps.shape[1], places.shape[2], x.shape[1] // parts
    shifts = widened(offset).reshape(len(x), parts, count, rank, area)
    columns = np.empty((len(x), parts, width, count, area), shifts.dtype)
    for image, part in np.ndindex(len(x), parts):
        moved = (shifts[image, part, :, axis] + regular[axis].astype(shifts.dtype) for axis in range(rank))
        axes = [_inside(_neighbours(at, "linear"), n, True) for at, n in zip(moved, x.shape[2:], strict=True)]
        columns[image, part] = _sampled(x[image, part * width : (part + 1) * width], axes)
    if mask is not None:
        columns *= mask.reshape(len(x), parts, 1, count, area)
    weights = widened(w).reshape(group, len(w) // group, -1)
    result = (weights @ columns.reshape(len(x), group, weights.shape[2], area)).reshape(len(x), len(w), area)
    if bias is not None:
        result += bias[:, None]
    return result.reshape(len(x), len(w), *positions).astype(x.dtype, copy=False)


def non_max_suppression(boxes: Array, scores: Array, *limits: Array | None, center_point_box: int = 0) -> Array:
    given = [None if limit is None or not limit.size else limit.flat[0] for limit in (*limits, None, None, None)]
    most, overlap, least_score = given[0] or 0, given[1] or 0, given[2]
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected: list[tuple[int, int, int]] = []
    for image, kind in np.ndindex(scores.shape[:2]):
        row, low, high = scores[image, kind], lows[image], highs[image]
        left = np.arange(len(row)) if least_score is None else np.flatnonzero(row > least_score)
        left, areas = left[np.argsort(-row[left], stable=True)], (high - low).prod(1)
        full = len(selected) + most
        while left.size and len(selected) < full:
            best, left = left[0], left[1:]
            selected.append((image, kind, best))
            sides = (np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])).clip(0, np.inf)
            shared = sides[:, 0] * sides[:, 1]
            left = left[~(shared / (areas[left] + areas[best] - shared) > overlap)]
    return np.array(selected, np.int64).reshape(-1, 3)


KERNELS: dict[str, Kernel] = {
    "DeformConv": deform_conv,
    "GridSample": grid_sample,
    "NonMaxSuppression": non_max_suppression,
    "RoiAlign": roi_align,
}


def _neighbours(at: Array, mode: str) -> Neighbours:
    if mode == "nearest":
        return [(np.rint(at), np.ones_like(at))]
    places = [np.floor(at) + step for step in (range(2) if mode == "linear" else range(-1, 3))]
    return [(place, neighbour_weights(np.abs(place - at), mode)) for place in places]


def _inside(neighbours: Neighbours, length: int, zero_outside: bool) -> Neighbours:
    """The neighbours as indices. One that is outside moves to the edge, and perhaps loses its weight."""
    moved = [(np.nan_to_num(place).clip(0, length - 1), place, weight) for place, weight in neighbours]
    return [(at.astype(np.intp), weight * (at == place) if zero_outside else weight) for at, place, weight in moved]


def _reflected(at: Array, low: float, high: float) -> Array:
    if low == high:
        return np.full_like(at, low)
    mirrored = high - np.abs((at - low) % (2 * (high - low)) - (high - low))
    return np.where((at < low) | (at > high), mirrored, at)


def _bin_samples(start: Any, extent: Any, bins: int, sampling_ratio: int, length: int) -> Neighbours:
    """The points of each bin along one axis. Up to a pixel beyond the image, they take the edge's value."""
    size = np.asarray(extent / bins, start.dtype)
    count = sampling_ratio or max(math.ceil(size), 0)
    at = (
        start
        + np.arange(bins, dtype=size.dtype)[:, None] * size
        + (np.arange(count, dtype=size.dtype) + 0.5) * size / count
    )
    near = (at >= -1) & (at <= length)
    return _inside([(p, weight * near) for p, weight in _neighbours(at.clip(0, length - 1), "linear")], length, False)


def _sampled(image: Array, axes: Sequence[Neighbours], combine: np.ufunc = np.add) -> Array:
    """For each channel, the weighted neighbours of each point, combined."""
    rows = image.reshape(len(image), math.prod(image.shape[1:]))

    def corner(choice: Sequence[tuple[Array, Array]]) -> Array:
        places, weights = zip(*choice, strict=True)
        return rows.take(np.ravel_multi_index(places, image.shape[1:]), 1) * reduce(np.multiply, weights)

    return reduce(combine, map(corner, product(*axes)))
