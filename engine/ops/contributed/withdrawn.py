"""ONNX's experimental operators. It withdrew them, but old Caffe and Core ML conversions hold them.

ONNX Runtime runs them in the opsets that had them. Each is one formula over a builder, which is both its kernel and
what it is written as in a later opset.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from passlens.engine.ir import Kernel, TensorType, sizes
from passlens.engine.ops.common.eager import EAGER
from passlens.engine.ops.definitions import DEFINITIONS, Definition, TypeRule, like_first
from passlens.engine.ops.slicing import Slice


def _withdrawn(name: str, rule: TypeRule = like_first, opset: int = 10) -> Callable[[Kernel], Kernel]:
    def register(formula: Kernel) -> Kernel:
        DEFINITIONS["", name] = Definition(partial(formula, EAGER), rule, withdrawn_in=opset, formula=formula)
        return formula

    return register


def _like(x: Any, numbers: Any) -> Any:
    return np.asarray(np.float32(numbers), x.dtype)


@_withdrawn("Scale")
def scaled(b: Any, x: Any, *, scale: float = 1.0) -> Any:
    return b.Mul(x, _like(x, scale))


@_withdrawn("Affine")
def affine(b: Any, x: Any, *, alpha: float = 1.0, beta: float = 0.0) -> Any:
    return b.Add(scaled(b, x, scale=alpha), _like(x, beta))


@_withdrawn("ImageScaler")
def image_scaler(b: Any, x: Any, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Any:
    return b.Add(scaled(b, x, scale=scale), _like(x, bias).reshape(-1, 1, 1))


@_withdrawn("ScaledTanh")
def scaled_tanh(b: Any, x: Any, *, alpha: float, beta: float) -> Any:
    return scaled(b, b.Tanh(scaled(b, x, scale=beta)), scale=alpha)


@_withdrawn("ParametricSoftplus")
def parametric_softplus(b: Any, x: Any, *, alpha: float, beta: float) -> Any:
    return scaled(b, b.Softplus(scaled(b, x, scale=beta)), scale=alpha)


@_withdrawn("ThresholdedRelu")
def thresholded_relu(b: Any, x: Any, *, alpha: float = 1.0) -> Any:
    return b.ThresholdedRelu(x, alpha=alpha)


@_withdrawn("MeanVarianceNormalization", opset=9)
def standardised(b: Any, x: Any, *, across_channels: int = 0, normalize_variance: int = 1) -> Any:
    axes = np.array([0, 1, 2, 3] if across_channels else [0, 2, 3], np.int64)
    centred = b.Sub(x, b.ReduceMean(x, axes))
    return b.Div(centred, b.Sqrt(b.ReduceMean(b.Mul(centred, centred), axes))) if normalize_variance else centred


@_withdrawn("DynamicSlice", Slice().infer)
def dynamic_slice(b: Any, x: Any, starts: Any, ends: Any, axes: Any = None) -> Any:
    return b.Slice(x, starts, ends, axes)


def _crop_bounds(border: Sequence[int], scale: Sequence[int] = ()) -> list[Any]:
    """The starts, ends and axes of a Slice. `scale` is the height and width that are kept."""
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or sizes.MAX_SIZE, -right or sizes.MAX_SIZE]
    return [np.array(each, np.int64) for each in ([top, left], ends, [2, 3])]


@_withdrawn("Crop", lambda x, **attributes: Slice().infer(x, *map(TensorType.of, _crop_bounds(**attributes))))
def crop(b: Any, x: Any, *, border: Sequence[int], scale: Sequence[int] = ()) -> Any:
    return b.Slice(x, *_crop_bounds(border, scale))
