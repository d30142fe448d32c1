"""Resampling a tensor to another size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Array, Dim, Family, Fusion, TensorType, dtypes
from passlens.engine.ops.common.layout_operators import LaidOut
from passlens.engine.ops.kernels.broadcasts import along
from passlens.engine.ops.kernels.integers import saturated
from passlens.engine.ops.kernels.interpolation import neighbour_weights
from passlens.engine.ops.kernels.precision import widened

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# A scale with a larger denominator is inexact in float32, so no formula gives the size that it rounds to.
_EXACT_DENOMINATOR = 64


class Stretch(NamedTuple):
    """What a Resize does to one axis."""

    axis: int
    length: int
    scale: float
    region: list[float]


class Resize(LaidOut):
    """Nearest, linear or cubic resampling, by scales or to sizes.

    Like ONNX Runtime, and unlike the standard, it does not resample an axis whose scale is 1 or a tensor that keeps
    its shape.
    """

    since = 10
    fusion = Fusion.INJECTIVE
    family = Family.MOVEMENT
    static_operands = (1, 2, 3)
    moves_data = True
    keeps_finite = True
    keeps_magnitude = True
    size_operands = (2, 3)
    antialias: int = 0
    axes: tuple[int, ...] = ()
    coordinate_transformation_mode: str = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"

    def infer(
        self,
        x: TensorType,
        roi: TensorType | None = None,
        scales: TensorType | None = None,
        sizes: TensorType | None = None,
    ) -> TensorType:
        if x.shape is None:
            return x
        axes, shape = self.axes or range(len(x.shape)), list(x.shape)
        old = [shape[axis] for axis in axes]
        new: Sequence[Dim | None] = [None] * len(old)
        if sizes is not None and sizes.values:
            if self.keep_aspect_ratio_policy == "stretch":
                new = sizes.values
            elif sizes.ints and x.static_shape:
                new, _ = self._fitted(old, sizes.ints)
        elif scales is not None and scales.values:
            new = list(map(_scaled, old, scales.values)) if len(scales.values) == len(old) else ()
        if len(new) != len(old):
            raise IllTyped(f"{len(old)} axes need as many scales or sizes")
        for axis, length in zip(axes, new, strict=True):
            shape[axis] = UNSIZED if length is None else length
        return x.with_shape(shape)

    def run(self, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None) -> Array:
        stretches = self.stretches(x.shape, roi, scales, sizes)
        if all(each.length == x.shape[each.axis] for each in stretches):
            return x
        result = x if self.mode == "nearest" else widened(x.astype(np.float32) if x.dtype.kind in "iu" else x)
        outside = []
        # The innermost axis is the slowest to gather along, so it goes first, while the data is still small.
        for axis, length, scale, region in sorted(stretches, reverse=True):
            if length != x.shape[axis] or scale != 1:
                at = self.sources(x.shape[axis], length, np.float32(scale), *region)
                result = self.resampled(result, axis, at, scale)
                outside.append(along((at < 0) | (at > x.shape[axis] - 1), axis, x.ndim))
        for mask in outside if self._crops else ():
            result = np.where(mask, np.array(self.extrapolation_value).astype(result.dtype), result)
        if result.dtype != x.dtype and dtypes.is_integer(x.dtype):
            return saturated(np.rint(result), x.dtype)
        return result.astype(x.dtype, copy=False)

    @property
    def _crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def stretches(
        self, shape: Sequence[int], roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
    ) -> list[Stretch]:
        axes = [axis % len(shape) for axis in self.axes or range(len(shape))]
        old = [shape[axis] for axis in axes]
        if sizes is not None and sizes.size:
            new, factors = self._fitted(old, sizes.tolist())
        elif scales is not None and scales.size:
            new, factors = list(map(_scaled, old, scales.tolist())), scales.tolist()
        else:
            raise ValueError("it needs either scales or sizes")
        regions = [[0.0, 1.0]] * len(axes)
        if self._crops and roi is not None and roi.size:
            regions = roi.reshape(2, -1).T.tolist()
        return [Stretch(*each) for each in zip(axes, new, factors, regions, strict=True)]

    def _fitted(self, old: Sequence[Any], wanted: Sequence[int]) -> tuple[list[Any], list[float]]:
        """The lengths and scales that `keep_aspect_ratio_policy` makes of the wanted sizes."""
        scales = [new / length if length else 1.0 for length, new in zip(old, wanted, strict=True)]
        if self.keep_aspect_ratio_policy == "stretch":
            return list(wanted), scales
        scale = min(scales) if self.keep_aspect_ratio_policy == "not_larger" else max(scales)
        return [int(length * scale + 0.5) for length in old], [scale] * len(old)

    def sources(self, old: int, new: int, scale: np.float32, start: float, end: float) -> Array:
        """Where on the old axis each new element lies. Ties fall as in ONNX Runtime only if this is in float32."""
        at = np.arange(new, dtype=np.float32)
        match self.coordinate_transformation_mode:
            case "half_pixel":
                return (at + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + (at + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return (at + 0.5) / scale - 0.5 if new > 1 else at
            case "align_corners":
                return at * (old - 1) / max(new - 1, 1)
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "tf_crop_and_resize" if new > 1:
                return start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
            case "tf_crop_and_resize":
                return at + (start + end) * (old - 1) / 2
        raise ValueError(f"there is no coordinate transformation {self.coordinate_transformation_mode!r}")

    def resampled(self, x: Array, axis: int, at: Array, scale: float) -> Array:
        if self.mode == "nearest":
            return x.take(_ROUNDINGS[self.nearest_mode](at).astype(np.intp), axis, mode="clip")
        stretch = min(scale, 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.mode == "linear" else 2) / stretch)
        places = np.floor(at) + np.arange(1 - reach, 1 + reach)[:, None]
        weights = neighbour_weights(np.abs(places - at) * stretch, self.mode, self.cubic_coeff_a)
        if self.exclude_outside:
            weights[(places < 0) | (places >= x.shape[axis])] = 0
        weights /= weights.sum(0)
        result = np.zeros((*x.shape[:axis], len(at), *x.shape[axis + 1 :]), x.dtype)
        for place, weight in zip(places.astype(np.intp), weights.astype(x.dtype), strict=True):
            part = x.take(place, axis, mode="clip")
            part *= along(weight, axis, x.ndim)
            result += part
        return result


def _scaled(length: Any, scale: float | None) -> Any:
    if scale is None or not 0 < scale < math.inf:
        return None
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    return length * numerator // denominator if denominator <= _EXACT_DENOMINATOR else None
