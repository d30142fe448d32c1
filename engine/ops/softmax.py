"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.engine.ir import Array, Builder, Fusion, Ref, TensorType
from passlens.engine.ops.common.axes import check_axis
from passlens.engine.ops.kernels.blocks import by_rows
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.sums import total
from passlens.engine.ops.normalisation import Normalisation

_MANY_ELEMENTS = 1 << 14
# In a row with a smaller sum, terms that still matter could underflow.
_LEAST_SUM = 2.0**-8


def stage_softmax(b: Builder, x: Ref, axes: list[int], exp: Callable[[Ref], Ref]) -> Ref:
    """Softmax over `axes` together, from the given exponential."""
    e = exp(_stage_shifted(b, x, axes))
    return b.Div(e, b.ReduceSum(e, axes))


def _stage_shifted(b: Builder, x: Ref, axes: list[int]) -> Ref:
    return b.Sub(x, b.ReduceMax(x, axes))


def less_peak(x: Array, axis: int) -> Array:
    wide = widened(x)
    shifted: Array = wide - wide.max(axis, keepdims=True, initial=-np.inf)
    return shifted


def _softmax(x: Array, axis: int = -1) -> Array:
    e = less_peak(x, axis)
    np.exp(e, out=e)
    e *= np.reciprocal(total(e, (axis,)))
    return narrowed(e, x.dtype)


def _softmax_of_rows(x: Array) -> Array:
    """Finding each row's peak costs more than the exponentials, so only the rows that need it have it subtracted."""
    e = np.exp(widened(x))
    sums = total(e, (-1,))
    e /= sums
    is_extreme = ~((sums >= _LEAST_SUM) & (sums < np.inf))[..., 0]
    if is_extreme.any():
        e[is_extreme] = _softmax(widened(x[is_extreme]))
    return narrowed(e, x.dtype)


class Exponentials(Normalisation, abstract=True):
    """The base class of Softmax and LogSoftmax.

    The maximum is subtracted first, which keeps the exponentials finite.
    """

    fusion = Fusion.ANCHOR
    flops_per_element = 5
    axis: int = -1

    def infer(self, x: TensorType) -> TensorType:
        check_axis(x, self.axis)
        return x


class Softmax(Exponentials):
    """Exponentials along one axis, scaled to sum to one."""

    since = 1

    def run(self, x: Array) -> Array:
        is_by_rows = x.size >= _MANY_ELEMENTS and x.ndim > 1 and self.axis in (-1, x.ndim - 1)
        return by_rows(_softmax_of_rows, x) if is_by_rows else _softmax(x, self.axis)

    def lower(self, b: Builder, x: Ref) -> Ref:
        return stage_softmax(b, x, [self.axis], b.Exp)


class LogSoftmax(Exponentials):
    """The logarithm of Softmax."""

    since = 1

    def run(self, x: Array) -> Array:
        shifted, axes = less_peak(x, self.axis), (self.axis,)
        peaks = (shifted == 0).astype(shifted.dtype)  # the peak's 1 stays out of the sum, where it would swamp the rest
        shifted -= np.log1p(total(np.exp(shifted) - peaks, axes) + (total(peaks, axes) - 1))
        return narrowed(shifted, x.dtype)

    def lower(self, b: Builder, x: Ref) -> Ref:
        shifted = _stage_shifted(b, x, [self.axis])
        return b.Sub(shifted, b.Log(b.ReduceSum(b.Exp(shifted), [self.axis])))
