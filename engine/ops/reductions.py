"""Operators that combine the elements along some axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from passlens.engine.ir import (
    UNSIZED,
    Array,
    Dim,
    Family,
    Fusion,
    Operator,
    Ref,
    Scaling,
    Shape,
    TensorType,
    dtypes,
    sizes,
)
from passlens.engine.ops.common.axes import axes_in
from passlens.engine.ops.common.broadcasting import representable, value_array
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.sums import total

Axes = tuple[int, ...]


def _resolve(axes: Sequence[int], rank: int) -> Axes:
    return tuple(sorted(set(axes_in(axes, rank))))


def _reduced_shape(shape: Shape, axes: Axes, keepdims: int) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keepdims or axis not in axes)


class Aggregate(Operator, abstract=True):
    """An operator that reads each element of its first operand once."""

    since: ClassVar[int | None] = 1
    fusion = Fusion.REDUCTION
    family = Family.REDUCTION

    def flops(self, result: TensorType, x: TensorType, *others: TensorType) -> Dim | None:
        return x.size


class Reduction(Aggregate, abstract=True):
    """The base class of reductions. Inputs: x, and the axes. No axes means all, or none with `noop_with_empty_axes`."""

    static_operands = (1,)
    #: Combines a list of numbers or symbolic sizes.
    combine: ClassVar[Any] = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

    def reduced_axes(self, rank: int, axes: Sequence[int]) -> Axes:
        """The axes that it reduces when given `axes`: ascending, and none negative."""
        return _resolve(axes, rank) if axes or self.noop_with_empty_axes else tuple(range(rank))

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        given = _given_axes(axes)
        shape: Shape | None = None
        if x.shape is None:
            shape = () if given == () and not self.keepdims and not self.noop_with_empty_axes else None
        elif given is not None:
            shape = _reduced_shape(x.shape, self.reduced_axes(len(x.shape), given), self.keepdims)
        elif self.keepdims:
            shape = tuple(1 if dim == 1 else UNSIZED for dim in x.shape)
        elif axes is not None and isinstance(axes.size, int):
            shape = (UNSIZED,) * (len(x.shape) - axes.size)
        return TensorType(x.dtype, shape)

    def values(self, result: TensorType, x: TensorType, axes: TensorType | None = None) -> tuple[Any, ...] | None:
        given = _given_axes(axes)
        if self.combine is None or not x.values or given is None or x.static_shape is None:
            return None
        reduced = self.reduced_axes(len(x.static_shape), given)
        rows = np.moveaxis(value_array(x), reduced, range(-len(reduced), 0)).reshape(result.size, -1).tolist()  # type: ignore[arg-type]
        combined = (None if None in row else self.combine(row) for row in rows)
        return representable(tuple(combined), result.dtype)

    def run(self, x: Array, axes: Array | None = None) -> Array:
        reduced = self.reduced_axes(x.ndim, () if axes is None else axes.ravel().tolist())
        result = narrowed(self.reduce(widened(x), reduced), x.dtype)
        return result if self.keepdims else result.squeeze(reduced)

    def reduce(self, x: Array, axes: Axes) -> Array:
        """The result, with each reduced axis kept."""
        raise NotImplementedError


def axes_reduced_by(node: Ref) -> Axes:
    """The axes that a call of a `Reduction` covers, ascending. Refuses if they are not known."""
    rank, axes = node.operands[0].rank, node.input(1)
    return node.as_a(Reduction).reduced_axes(rank, axes.ints if axes else ())


def _given_axes(axes: TensorType | None) -> Axes | None:
    return () if axes is None or axes.size == 0 else axes.ints


def _extremes(x: Array) -> tuple[Any, Any]:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype == dtypes.BOOL else (-math.inf, math.inf)


class ReduceSum(Reduction):
    """The sum."""

    combine = staticmethod(sum)
    scaling = Scaling.FIRST

    def reduce(self, x: Array, axes: Axes) -> Array:
        return total(x, axes)


class ReduceMean(Reduction):
    """The mean. That of integers is rounded towards zero."""

    scaling = Scaling.FIRST
    keeps_magnitude = True

    def reduce(self, x: Array, axes: Axes) -> Array:
        count = math.prod(x.shape[axis] for axis in axes)
        return total(x, axes) / (count or int(x.dtype.kind in "iu"))  # integers have no NaN for the mean of none


class ReduceProd(Reduction):
    """The product."""

    combine = staticmethod(sizes.product)

    def reduce(self, x: Array, axes: Axes) -> Array:
        return x.prod(axes, keepdims=True)


class ReduceMax(Reduction):
    """The greatest element."""

    keeps_magnitude = True

    def combine(self, row: list[Dim]) -> Dim:
        return functools.reduce(sizes.maximum, row)

    def reduce(self, x: Array, axes: Axes) -> Array:
        return x.max(axes, keepdims=True, initial=_extremes(x)[0])


class ReduceMin(Reduction):
    """The least element."""

    keeps_magnitude = True

    def combine(self, row: list[Dim]) -> Dim:
        return functools.reduce(sizes.minimum, row)

    def reduce(self, x: Array, axes: Axes) -> Array:
        return x.min(axes, keepdims=True, initial=_extremes(x)[1])


class ReduceL1(Reduction):
    """The sum of magnitudes."""

    def reduce(self, x: Array, axes: Axes) -> Array:
        return total(np.abs(x), axes)


class ReduceSumSquare(Reduction):
    """The sum of squares."""

    def reduce(self, x: Array, axes: Axes) -> Array:
        return total(x * x, axes)


class ReduceL2(Reduction):
    """The root of the sum of squares."""

    def reduce(self, x: Array, axes: Axes) -> Array:
        return np.sqrt(total(x * x, axes))


class ReduceLogSum(Reduction):
    """The logarithm of the sum."""

    amplified_operands = (0,)

    def reduce(self, x: Array, axes: Axes) -> Array:
        return np.log(total(x, axes))


class ReduceLogSumExp(Reduction):
    """The logarithm of the sum of exponentials."""

    def reduce(self, x: Array, axes: Axes) -> Array:
        x = x if x.dtype.kind == "f" else x.astype(np.float64)
        peak = x.max(axes, keepdims=True, initial=-math.inf)
        peak = np.where(np.isfinite(peak), peak, 0)  # subtracting the peak keeps exp finite
        return np.log(total(np.exp(x - peak), axes)) + peak


class ArgExtreme(Aggregate, abstract=True):
    """The position of an extreme along one axis: the first, unless `select_last_index` is set."""

    find: ClassVar[Any]
    axis: int = 0
    keepdims: int = 1
    select_last_index: int = 0

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return x.with_dtype(dtypes.INT64)
        return TensorType(dtypes.INT64, _reduced_shape(x.shape, _resolve([self.axis], len(x.shape)), self.keepdims))

    def run(self, x: Array) -> Array:
        searched = np.flip(x, self.axis) if self.select_last_index else x
        found = self.find(searched, self.axis, keepdims=bool(self.keepdims))
        return np.asarray(x.shape[self.axis] - 1 - found if self.select_last_index else found, np.int64)


class ArgMax(ArgExtreme):
    """The position of the greatest element along one axis."""

    find = staticmethod(np.argmax)


class ArgMin(ArgExtreme):
    """The position of the least element along one axis."""

    find = staticmethod(np.argmin)


class Cumulative(Aggregate, abstract=True):
    """A running result. Inputs: x, and the axis. If `exclusive`, each element is left out of its own result."""

    fusion = Fusion.OPAQUE
    static_operands = (1,)
    ufunc: ClassVar[np.ufunc]
    exclusive: int = 0
    reverse: int = 0

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        return x.with_dtype(x.dtype)

    def run(self, x: Array, axis: Array) -> Array:
        step = -1 if self.reverse else 1
        running = self.ufunc.accumulate(np.moveaxis(widened(x), axis.item(), 0)[::step])
        if self.exclusive:
            running = np.concatenate([np.full_like(running[:1], self.ufunc.identity), running[:-1]])
        return narrowed(np.moveaxis(running[::step], 0, axis.item()), x.dtype)


class CumSum(Cumulative):
    """The running sum along one axis."""

    since = 11
    ufunc = np.add


class CumProd(Cumulative):
    """The running product along one axis."""

    since = 26
    ufunc = np.multiply
