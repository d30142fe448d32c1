"""Normalisations. Each one's `lower` is its definition in simpler operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    Array,
    Builder,
    Dim,
    Family,
    Fusion,
    Kernel,
    Operand,
    Operator,
    Ref,
    TensorType,
    TupleType,
    Type,
    dtypes,
    sizes,
)
from passlens.engine.ops.common.axes import check_axis
from passlens.engine.ops.common.layout_operators import LaidOut
from passlens.engine.ops.common.layouts import Layout
from passlens.engine.ops.common.staging import cast, reshape_to, sizes_of
from passlens.engine.ops.kernels.broadcasts import per_channel
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.sums import total
from passlens.engine.ops.kernels.weights import kept_if_constant

#: ONNX's default, as its 32-bit attribute holds it.
EPSILON = float(np.float32(1e-5))


class Normalisation(Operator, abstract=True):
    """An operator that rescales its first operand by statistics of it."""

    family = Family.REDUCTION
    flops_per_element: ClassVar[int] = 7

    def flops(self, result: Type, x: TensorType, *_: Type) -> Dim | None:
        return None if x.size is None else self.flops_per_element * x.size


class ChannelNormalisation(LaidOut, Normalisation, abstract=True):
    """A normalisation that ends with a scale and a shift for each channel."""

    ends_in_scale = True
    epsilon: float = EPSILON

    def affine(self, b: Builder, x: Ref, scale: Ref, shift: Ref) -> Ref:
        scale, shift = (self.along_channels(b, each, x.rank) for each in (scale, shift))
        return b.Add(b.Mul(x, scale), shift)

    def axes_other_than(self, letters: str, rank: int) -> list[int]:
        named = Layout.parse(self.layout).letters.upper() if self.layout else "NC".ljust(rank, "X")
        return [axis for axis in range(rank) if named[axis] not in letters]


class BatchNormalization(ChannelNormalisation):
    """Scales and shifts each channel by a given mean and variance, or in training by those of the batch."""

    since = 1
    fusion = Fusion.ANCHOR
    takes_activation = True
    flops_per_element = 2
    momentum: float = float(np.float32(0.9))
    training_mode: int = 0

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType, mean: TensorType, var: TensorType) -> Type:
        _check_channels(x, scale, bias, mean, var)
        return _first(self.outputs, x, mean, var, mean, var)

    def run(self, x: Array, scale: Array, bias: Array, mean: Array, var: Array) -> Any:
        wide, running = widened(x), (mean, var)
        if self.training_mode:
            others = tuple(axis for axis in range(x.ndim) if axis != 1)
            mean, var = wide.mean(others), wide.var(others)
        y = narrowed(_scaled_and_shifted(wide, *self._factor_and_shift(scale, bias, mean, var)), x.dtype)
        if self.outputs == 1:
            return y
        pairs = list(zip(running, (mean, var), strict=True))
        updated = [(old * self.momentum + new * (1 - self.momentum)).astype(old.dtype) for old, new in pairs]
        return (y, *updated, *(new.astype(old.dtype) for old, new in pairs))[: self.outputs]

    def kernel(self, *operands: Operand | None) -> Kernel:
        if self.training_mode or self.outputs > 1:
            return self.run
        prepared = kept_if_constant(self._factor_and_shift, operands[1:])

        def kernel(x: Array, *statistics: Array, out: Array | None = None) -> Array:
            return narrowed(_scaled_and_shifted(widened(x), *prepared(*statistics), out), x.dtype)

        return kernel

    def _factor_and_shift(self, scale: Array, bias: Array, mean: Array, var: Array) -> tuple[Array, Array]:
        factor = widened(scale) / np.sqrt(widened(var) + self.epsilon)
        return factor, bias - mean * factor

    def lower(self, b: Builder, x: Ref, scale: Ref, bias: Ref, mean: Ref, var: Ref) -> Ref:
        wide, running = _widen(b, x), (mean, var)
        scale, bias, mean, var = (cast(b, each, wide.dtype) for each in (scale, bias, mean, var))
        if self.training_mode:
            _, mean, var = _moments(b, wide, self.axes_other_than("C", x.rank))
            mean, var = b.Reshape(mean, [-1]), b.Reshape(var, [-1])
        factor = b.Div(scale, b.Sqrt(b.Add(var, float(self.epsilon))))
        y = cast(b, self.affine(b, wide, factor, b.Sub(bias, b.Mul(mean, factor))), x.dtype)
        if self.outputs == 1:
            return y
        batch = [cast(b, new, old.dtype) for old, new in zip(running, (mean, var), strict=True)]
        kept = float(self.momentum)
        updated = [b.Add(b.Mul(old, kept), b.Mul(new, 1 - kept)) for old, new in zip(running, batch, strict=True)]
        return b.tuple_([y, *updated, *batch][: self.outputs])


class InstanceNormalization(ChannelNormalisation):
    """Gives each channel of each sample mean 0 and variance 1, then scales and shifts it."""

    since = 1
    takes_activation = True

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        _check_channels(x, scale, bias)
        return x

    def run(self, x: Array, scale: Array, bias: Array) -> Array:
        return _normalise_groups(x, x.shape[1], self.epsilon, scale, bias)

    def lower(self, b: Builder, x: Ref, scale: Ref, bias: Ref) -> Ref:
        standard, _, _ = _standardise(b, _widen(b, x), self.axes_other_than("NC", x.rank), self.epsilon)
        return self.affine(b, cast(b, standard, x.dtype), scale, bias)


class GroupNormalization(ChannelNormalisation):
    """Gives each group of channels of each sample mean 0 and variance 1, then scales and shifts each channel."""

    since = 21  # the form of opset 18, with a scale for each group, is deprecated
    num_groups: int
    stash_type: int = 1

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        _check_channels(x, scale, bias)
        if self.num_groups < 1 or (x.shape and sizes.differ(x.shape[1] % self.num_groups, 0)):
            raise IllTyped(f"the channels do not divide into {self.num_groups} groups")
        return x

    def run(self, x: Array, scale: Array, bias: Array) -> Array:
        return _normalise_groups(x, self.num_groups, self.epsilon, scale, bias)

    def lower(self, b: Builder, x: Ref, scale: Ref, bias: Ref) -> Ref:
        shape = sizes_of(b, x)
        members = math.prod(shape[2:], start=shape[1] // self.num_groups)
        groups = reshape_to(b, _widen(b, x), [shape[0], self.num_groups, members])
        standard, _, _ = _standardise(b, groups, [2], self.epsilon)
        return self.affine(b, cast(b, reshape_to(b, standard, shape), x.dtype), scale, bias)


class LayerNormalization(Normalisation):
    """Gives the axes from `axis` on mean 0 and variance 1, then scales and shifts them."""

    since = 17
    ends_in_scale = True
    axis: int = -1
    epsilon: float = EPSILON
    stash_type: int = 1

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType | None = None) -> Type:
        check_axis(x, self.axis)
        if self.outputs == 1:
            return x
        shape = x.shape and x.shape[: self.axis] + (1,) * len(x.shape[self.axis :])
        statistic = TensorType(dtypes.dtype_of(self.stash_type), shape)
        return _first(self.outputs, x, statistic, statistic)

    def run(self, x: Array, scale: Array, bias: Array | None = None) -> Any:
        rows = _rows(widened(x), self.axis)
        mean = total(rows, (1,)) / rows.shape[1]
        y = rows - mean
        inverse = _inverse_rms(y, self.epsilon)
        y *= inverse
        y = y.reshape(x.shape)
        y *= scale
        if bias is not None:
            y += bias
        y = narrowed(y, x.dtype)
        if self.outputs == 1:
            return y
        shape, stash = x.shape[: self.axis] + (1,) * len(x.shape[self.axis :]), dtypes.dtype_of(self.stash_type)
        return (y, mean.reshape(shape).astype(stash), inverse.reshape(shape).astype(stash))[: self.outputs]

    def lower(self, b: Builder, x: Ref, scale: Ref, bias: Ref | None = None) -> Ref:
        standard, mean, deviation = _standardise(b, _widen(b, x), _axes_from(x, self.axis), self.epsilon)
        y = b.Mul(cast(b, standard, x.dtype), scale)
        y = b.Add(y, bias) if bias else y
        if self.outputs == 1:
            return y
        stash = dtypes.dtype_of(self.stash_type)
        return b.tuple_([y, cast(b, mean, stash), cast(b, b.Reciprocal(deviation), stash)][: self.outputs])


class RMSNormalization(Normalisation):
    """Divides the axes from `axis` on by their root mean square, then scales them."""

    since = 23
    flops_per_element = 4
    ends_in_scale = True
    axis: int = -1
    epsilon: float = EPSILON
    stash_type: int = 1

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        check_axis(x, self.axis)
        return x.with_dtype(scale.dtype)

    def run(self, x: Array, scale: Array) -> Array:
        rows = _rows(widened(x), self.axis)
        y: Array = (rows * _inverse_rms(rows, self.epsilon)).reshape(x.shape)
        y *= scale
        return narrowed(y, scale.dtype)

    def lower(self, b: Builder, x: Ref, scale: Ref) -> Ref:
        wide = _widen(b, x)
        square = b.ReduceMean(b.Mul(wide, wide), _axes_from(x, self.axis))
        return b.Mul(cast(b, b.Div(wide, b.Sqrt(b.Add(square, float(self.epsilon)))), scale.dtype), scale)


class LpNormalization(Normalisation):
    """Divides by the L1 or L2 norm along one axis. Where that is 0, so is the result."""

    since = 1
    flops_per_element = 3
    amplified_operands = (0,)
    axis: int = -1
    p: int = 2

    def infer(self, x: TensorType) -> TensorType:
        check_axis(x, self.axis)
        if self.p not in (1, 2):
            raise IllTyped(f"p is {self.p}, not 1 or 2")
        return x

    def run(self, x: Array) -> Array:
        wide = widened(x)
        norm = np.linalg.norm(wide, self.p, self.axis, keepdims=True)
        return np.asarray(wide / np.where(norm == 0, np.inf, norm), x.dtype)

    def lower(self, b: Builder, x: Ref) -> Ref:
        wide = _widen(b, x)
        norm = (b.ReduceL1 if self.p == 1 else b.ReduceL2)(wide, [self.axis])
        return cast(b, b.Where(b.Greater(norm, 0.0), b.Div(wide, norm), norm), x.dtype)


class LRN(LaidOut, Normalisation):
    """Divides each element by a power of the sum of squares over neighbouring channels."""

    since = 1
    size: int
    alpha: float = float(np.float32(1e-4))
    beta: float = 0.75
    bias: float = 1.0

    def infer(self, x: TensorType) -> TensorType:
        if self.size < 1:
            raise IllTyped(f"size is {self.size}, which is not positive")
        check_axis(x, 1)
        return x

    def run(self, x: Array) -> Array:
        squares = np.square(widened(x))
        near = squares.copy(order="K")
        for shift in range(1, min(self.size // 2 + 1, x.shape[1])):
            near[:, :-shift] += squares[:, shift:]
            if shift <= (self.size - 1) // 2:
                near[:, shift:] += squares[:, :-shift]
        near *= self.alpha / self.size
        near += self.bias
        return np.asarray(x / np.power(near, self.beta, out=near), x.dtype)


def _check_channels(x: TensorType, *parameters: TensorType) -> None:
    channels = None if x.shape is None else x.shape[1] if len(x.shape) > 1 else 1
    for each in parameters:
        if channels is not None and each.size is not None and sizes.differ(each.size, channels):
            raise IllTyped(f"{each} is not one number for each of the {channels} channels")


def _scaled_and_shifted(x: Array, factor: Array, shift: Array, out: Array | None = None) -> Array:
    y: Array = np.multiply(x, per_channel(factor, x), out)
    y += per_channel(shift, x)
    return y


def _first(count: int, *results: Type) -> Type:
    return results[0] if count == 1 else TupleType(results[:count])


def _rows(x: Array, axis: int) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _inverse_rms(rows: Array, epsilon: float) -> Array:
    inverse: Array = 1 / np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + epsilon)
    return inverse[:, None]


def _normalise_groups(x: Array, groups: int, epsilon: float, scale: Array, bias: Array) -> Array:
    if not x.size:
        return x
    rows = widened(x).reshape(len(x) * groups, -1)
    centred = rows - rows.mean(1, keepdims=True)
    inverse = np.repeat(_inverse_rms(centred, epsilon).reshape(len(x), groups), x.shape[1] // groups, 1)
    y: Array = centred.reshape(x.shape)
    y *= (inverse * scale).reshape(x.shape[:2] + (1,) * (x.ndim - 2))
    y += per_channel(bias, y)
    return narrowed(y, x.dtype)


def _widen(b: Builder, x: Ref) -> Ref:
    return x if dtypes.bits(x.dtype) >= 32 else b.Cast(x, to=dtypes.FLOAT32)


def _axes_from(x: Ref, axis: int) -> list[int]:
    return list(range(axis, 0 if axis < 0 else x.rank))


def _moments(b: Builder, x: Ref, axes: Sequence[int]) -> tuple[Ref, Ref, Ref]:
    """x less its mean, the mean, and the variance."""
    mean = b.ReduceMean(x, list(axes))
    centred = b.Sub(x, mean)
    return centred, mean, b.ReduceMean(b.Mul(centred, centred), list(axes))


def _standardise(b: Builder, x: Ref, axes: Sequence[int], epsilon: float) -> tuple[Ref, Ref, Ref]:
    """x with mean 0 and variance 1, its old mean, and its old deviation."""
    centred, mean, variance = _moments(b, x, axes)
    deviation = b.Sqrt(b.Add(variance, float(epsilon)))
    return b.Div(centred, deviation), mean, deviation
