"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.engine.ir import Array, Builder, Fusion, Ref, TensorType
from passlens.engine.ops.common.axes import check_axis
from passlens.engine.ops.kernels.formulas import MOST_IN_CACHE, by_blocks, widened
from passlens.engine.ops.kernels.sums import total
from passlens.engine.ops.normalisation import Normalisation


def stage_softmax(b: Builder, x: Ref, axes: list[int], exp: Callable[[Ref], Ref]) -> Ref:
    """Softmax over `axes` together, from the given exponential."""
    e = exp(_stage_shifted(b, x, axes))
    return b.Div(e, b.ReduceSum(e, axes))


def _stage_shifted(b: Builder, x: Ref, axes: list[int]) -> Ref:
    return b.Sub(x, b.ReduceMax(x, axes))


class Exponentials(Normalisation, abstract=True):
    """An operator on the exponentials along one axis. The peak is subtracted first, which keeps them finite."""

    fusion, flops_per_element = Fusion.ANCHOR, 5
    axis: int = -1

    def infer(self, x: TensorType) -> TensorType:
        check_axis(x, self.axis)
        return x

    def shifted(self, x: Array) -> Array:
        wide = widened(x)
        shifted: Array = wide - wide.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted

    def total(self, e: Array) -> Array:
        return total(e, (self.axis,))


class Softmax(Exponentials):
    """Exponentials along one axis, scaled to sum to one."""

    since = 1

    def run(self, x: Array) -> Array:
        if x.size < MOST_IN_CACHE or self.axis not in (-1, x.ndim - 1):
            return self._shares(x)
        rows = x.reshape(-1, x.shape[-1])
        return by_blocks(self.replace(axis=-1)._shares, rows, np.empty(rows.shape, x.dtype)).reshape(x.shape)

    def _shares(self, x: Array) -> Array:
        e = self.shifted(x)
        np.exp(e, out=e)
        e *= np.reciprocal(self.total(e))
        return e.astype(x.dtype, copy=False)

    def lower(self, b: Builder, x: Ref) -> Ref:
        return stage_softmax(b, x, [self.axis], b.Exp)


class LogSoftmax(Exponentials):
    """The logarithm of Softmax."""

    since = 1

    def run(self, x: Array) -> Array:
        shifted = self.shifted(x)
        peaks = (shifted == 0).astype(shifted.dtype)  # the peak's 1 stays out of the sum, where it would swamp the rest
        shifted -= np.log1p(self.total(np.exp(shifted) - peaks) + (self.total(peaks) - 1))
        return shifted.astype(x.dtype, copy=False)

    def lower(self, b: Builder, x: Ref) -> Ref:
        shifted = _stage_shifted(b, x, [self.axis])
        return b.Sub(shifted, b.Log(b.ReduceSum(b.Exp(shifted), [self.axis])))
