"""Convolutions: their attributes, types and costs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Array, Dim, DType, Family, Kernel, Operand, Shape, TensorType, dtypes, sizes
from passlens.engine.ops.common.integer_operators import OnIntegers
from passlens.engine.ops.common.layout_operators import Weighted
from passlens.engine.ops.common.windows import Windowed
from passlens.engine.ops.kernels.broadcasts import along, per_channel
from passlens.engine.ops.kernels.convolution import convolve_transposed, convolver
from passlens.engine.ops.kernels.integers import centred, requantised, sums_exactly
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.stored_products import scales_after_sums, stored_kernel
from passlens.engine.ops.kernels.weights import with_wide_weights
from passlens.engine.ops.kernels.windows import SlidingWindow


class Convolution(Windowed, Weighted, abstract=True):
    """A weighted sum over each window, for each group of channels."""

    family = Family.LINEAR
    sums_products = True
    group: int = 1

    @property
    def weight_output_axis(self) -> int:
        return (self.weight_layout or self.weight_leading).index("O")

    def channels(self, weight: Shape) -> tuple[Dim, Dim]:
        """How many channels a weight of this shape takes, and how many it gives."""
        return weight[1] * self.group, weight[0]

    def convolved(self, x: TensorType, w: TensorType, dtype: DType, bias: TensorType | None = None) -> TensorType:
        rank = x.rank or w.rank or (self.kernel_shape and len(self.kernel_shape) + 2)
        if not rank:
            return TensorType(dtype, None)
        data, weight = x.shape or (UNSIZED,) * rank, w.shape or (UNSIZED,) * rank
        taken, given = self.channels(weight)
        if self.group < 1 or (isinstance(weight[0], int) and weight[0] % self.group):
            raise IllTyped(f"{weight[0]} channels do not make {self.group} groups")
        if sizes.differ(data[1], taken):
            raise IllTyped(f"the data has {data[1]} channels and the weight takes {taken}")
        if bias is not None and bias.size is not None and sizes.differ(bias.size, given):
            raise _misfit(bias.size, given)
        return TensorType(dtype, (data[0], given, *self.output_lengths(data[2:], self.kernel_shape or weight[2:])))

    def flops(self, result: TensorType, *operands: TensorType) -> Dim | None:
        return _window_flops(result, operands[self.weight_position])

    def kernel(self, *operands: Operand | None) -> Kernel:
        return with_wide_weights(self.run, operands)

    def sums(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        return _biased(_convolver(self, x.shape, w.shape)(x, w), bias)

    def exact_sums(self, steps: Array, packed: Array) -> Array:
        return self.sums(steps.astype(packed.dtype, copy=False), packed)


class Conv(Convolution):
    """Convolution, with an optional bias for each output channel."""

    since = 1

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        return self.convolved(x, w, x.dtype, bias)

    def run(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        return narrowed(self.sums(widened(x), widened(w), bias), x.dtype)

    def takes_stored(self, *operands: TensorType | None) -> bool:
        return scales_after_sums(operands[0], operands[1], self.weight_output_axis)

    def kernel(self, *operands: Operand | None) -> Kernel:
        if self.quant is None:
            return super().kernel(*operands)
        return stored_kernel(operands, _exactly_summable, self.exact_sums, _scaled)


class IntegerConvolution(OnIntegers, Convolution, abstract=True):
    """A convolution of 8-bit integers."""

    def pack(self, weights: Array, zero_point: Array | None = None) -> Array:
        return _exactly_summable(centred(weights, zero_point, 0))

    def integer_sums(self, packed: Array, x: Array, zero_point: Array | None) -> Array:
        return self.exact_sums(centred(x, zero_point, 1), packed).astype(np.int32)


class ConvInteger(IntegerConvolution):
    """Convolution of 8-bit integers less their zero points."""

    def infer(self, x: TensorType, w: TensorType, *zero_points: TensorType | None) -> TensorType:
        return self.convolved(x, w, dtypes.INT32)

    def compute(self, packed: Array, *operands: Any) -> Array:
        x, _, x_zero, *_ = *operands, None
        return self.integer_sums(packed, x, x_zero)


class QLinearConv(IntegerConvolution):
    """Convolution from quantised data and weights to a quantised result."""

    weight_position = 3
    weight_zero_position = 5

    def infer(self, *operands: TensorType) -> TensorType:
        return self.convolved(operands[0], operands[3], operands[7].dtype, *operands[8:])

    def compute(self, packed: Array, *operands: Any) -> Array:
        x, x_scale, x_zero, _, w_scale, _, y_scale, y_zero, *bias = operands
        sums = _biased(self.integer_sums(packed, x, x_zero), *bias)
        return requantised(sums, along(x_scale * w_scale / y_scale, 1, x.ndim), y_zero)


class ConvTranspose(Convolution):
    """The transpose of a convolution: each input element adds a weighted window to the result."""

    since = 1
    weight_leading = "IO"
    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    def channels(self, weight: Shape) -> tuple[Dim, Dim]:
        return weight[0], weight[1] * self.group

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        return self.convolved(x, w, x.dtype, bias)

    def output_lengths(self, lengths: Sequence[Dim], extents: Sequence[Dim]) -> tuple[Dim, ...]:
        if self.output_shape:
            return self.output_shape[-len(lengths) :]
        windows = self.declared_windows(extents)
        if self.pads_to_same:  # onnx and ONNX Runtime only ever crop, though a stride may exceed the window
            strided = (n * window.stride for n, window in zip(lengths, windows, strict=True))
            return tuple(map(sizes.minimum, strided, self._uncropped(lengths, windows)))
        return tuple(n - w.before - w.after for n, w in zip(self._uncropped(lengths, windows), windows, strict=True))

    def windows(self, lengths: Sequence[Dim], extents: Sequence[int]) -> list[SlidingWindow]:
        windows = self.declared_windows(extents)
        if not self.output_shape and not self.pads_to_same:
            return windows
        axes: Any = zip(windows, self._uncropped(lengths, windows), self.output_lengths(lengths, extents), strict=True)
        return [self.padded_by(window, max(0, whole - kept)) for window, whole, kept in axes]

    def _uncropped(self, lengths: Sequence[Dim], windows: Sequence[SlidingWindow]) -> list[Dim]:
        extras = self.output_padding or (0,) * len(windows)
        return [(n - 1) * w.stride + w.span + extra for n, w, extra in zip(lengths, windows, extras, strict=True)]

    def flops(self, result: TensorType, *operands: TensorType) -> Dim | None:
        return _window_flops(operands[0], operands[1])

    def run(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        geometry = x.shape[2:], w.shape[2:]
        lengths: tuple[int, ...] = self.output_lengths(*geometry)  # type: ignore[assignment]
        result = convolve_transposed(widened(x), widened(w), self.windows(*geometry), self.group, lengths)
        return narrowed(_biased(result, bias), x.dtype)


@lru_cache(1024)
def _convolver(op: Convolution, data: tuple[int, ...], weight: tuple[int, ...]) -> Kernel:
    return convolver(data, weight, op.windows(data[2:], weight[2:]), op.group)


def _exactly_summable(weights: Array) -> Array:
    """Whole numbers, in the narrower float that holds all their sums of products with 8-bit data."""
    return weights if sums_exactly(weights, tuple(range(1, weights.ndim))) else weights.astype(np.float64)


def _scaled(sums: Array, scale: Array, bias: Array | None) -> Array:
    sums *= along(scale, 1, sums.ndim)
    return _biased(sums, bias)


def _misfit(length: Dim, channels: Dim) -> IllTyped:
    return IllTyped(f"the bias has length {length}, and the result has {channels} channels")


def _biased(result: Array, bias: Array | None = None) -> Array:
    if bias is not None:
        if bias.size != result.shape[1]:
            raise _misfit(bias.size, result.shape[1])
        result += per_channel(bias, result)
    return result


def _window_flops(data: TensorType, weight: TensorType) -> Dim | None:
    """A multiplication and an addition for each element of `data` and each weight of that element's channel."""
    if data.size is None or weight.shape is None:
        return None
    return 2 * data.size * sizes.product(weight.shape[1:])
