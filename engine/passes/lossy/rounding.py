"""Rounding a weight matrix to integers so that the layer's results change least.

Rounding each weight to the nearest level minimises the error of the weights. But the inputs of a layer are correlated,
so the error that one weight makes can be made up for by those that are not yet rounded. That is Babai's nearest plane
algorithm, known for networks as GPTQ or LDLQ. It needs only the second moments of the inputs.
"""

from __future__ import annotations

from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Array

#: Correlations are kept within blocks of at most so many inputs, which bounds both memory and time.
_WIDEST_BLOCK = 1152
#: So many inputs are rounded between two updates of the rest.
_BATCH = 64
_NARROW_SHRINKINGS = (1.0, 0.93, 0.86)


class Moments:
    """The mean and the second moments of the rows that a matrix is multiplied with."""

    def __init__(self) -> None:
        self.count = 0
        self._sum: Array = np.zeros(1)
        self.blocks: list[slice] = []
        self.products: list[Array] = []

    def add(self, rows: Array) -> None:
        """`rows` is [groups, rows, inputs]."""
        groups, count, width = rows.shape
        if not self.blocks:
            ends = np.linspace(0, width, -(-width // _WIDEST_BLOCK) + 1).astype(int).tolist()
            self.blocks = [slice(*pair) for pair in pairwise(ends)]
            self.products = [np.zeros((groups, end - start, end - start), np.float32) for start, end in pairwise(ends)]
        self.count, self._sum = self.count + count, self._sum + rows.sum(1, keepdims=True)
        for block, product in zip(self.blocks, self.products, strict=True):
            part = np.ascontiguousarray(rows[..., block])
            product += part.swapaxes(1, 2) @ part

    def scaled(self, factors: Array) -> Moments:
        """The moments if each input were multiplied by its factor, which is [groups, inputs, 1]."""
        twin, across = copy(self), factors.swapaxes(1, 2)
        twin._sum = self._sum * across
        pairs = zip(self.blocks, self.products, strict=True)
        twin.products = [product * factors[:, block] * across[..., block] for block, product in pairs]
        return twin

    @property
    def mean(self) -> Array:
        return (self._sum / max(self.count, 1)).astype(np.float32)


class Rounded(NamedTuple):
    """A matrix of [groups, inputs, outputs] as integers times steps."""

    levels: Array
    #: One for each output, as [groups, 1, outputs], or one for each block of inputs too.
    steps: Array
    bits: int
    #: How many inputs share a step, or 0 if all do.
    block: int
    #: What to add to the bias, so that the mean of each result stays. None if the inputs are not known.
    correction: Array | None


def rounded(matrix: Array, bits: int = 8, block: int = 0, moments: Moments | None = None) -> Rounded:
    highest = (1 << bits - 1) - 1
    lowest = -highest if bits > 4 else -highest - 1  # integer kernels want 8-bit weights symmetric
    steps = _steps(matrix, lowest, highest, block)
    spread = np.repeat(steps, block, 1)[:, : matrix.shape[1]] if block else np.broadcast_to(steps, matrix.shape)
    if moments is None or not moments.count or not all(np.isfinite(each).all() for each in moments.products):
        scaled = matrix / spread
        levels = np.clip(np.rint(scaled, out=scaled), lowest, highest, out=scaled).astype(np.int8)
        return Rounded(levels, steps, bits, block, None)
    levels = np.empty(matrix.shape, np.int8)
    for part, product in zip(moments.blocks, moments.products, strict=True):
        order = np.argsort(-np.einsum("gii->i", product), kind="stable")  # the largest inputs get the most help
        feedback = _feedback(product[:, order][:, :, order], moments.count)
        at = order + part.start
        levels[:, at] = _with_feedback(matrix[:, at], spread[:, at], feedback, lowest, highest)
    return Rounded(levels, steps, bits, block, (moments.mean @ (matrix - levels * spread)).ravel())


def _steps(matrix: Array, lowest: int, highest: int, block: int) -> Array:
    groups, width, outputs = matrix.shape
    if block:
        matrix = np.pad(matrix, ((0, 0), (0, -width % block), (0, 0)))
    blocks = matrix.reshape(groups, -1, block, outputs) if block else matrix[:, None]
    steps = np.maximum(blocks.max(2, keepdims=True) / highest, blocks.min(2, keepdims=True) / lowest)
    # An output whose weights are all zero still has a bias, which is stored in units of its step.
    steps = np.where(steps > 1e-30, steps, steps.max() if steps.max() > 1e-30 else 1).astype(np.float32)
    if highest < 63:  # with few levels, clipping the largest weight pays

        def error(step: Array) -> Array:
            return np.square(np.clip(np.rint(blocks / step), lowest, highest) * step - blocks).sum(2, keepdims=True)

        best = np.argmin([error(steps * each) for each in _NARROW_SHRINKINGS], 0)
        steps = steps * np.array(_NARROW_SHRINKINGS, np.float32)[best]
    return steps[:, :, 0]


def _feedback(product: Array, samples: int) -> Array:
    """The lower triangle L with ones on its diagonal, for which the second moments are Lᵀ D L."""
    width = product.shape[-1]
    moments = product.astype(np.float64)
    diagonal = np.einsum("gii->gi", moments)
    # The fewer the samples, the less of a correlation is real. And an input that was quiet may not stay so.
    diagonal += diagonal * (0.01 + 0.2 * width / samples) + 0.03 * diagonal.mean(1, keepdims=True) + 1e-30
    lower = np.linalg.cholesky(moments[:, ::-1, ::-1])[:, ::-1, ::-1].swapaxes(1, 2)
    return np.ascontiguousarray(lower / np.einsum("gii->gi", lower)[..., None], np.float32)


def _with_feedback(matrix: Array, steps: Array, feedback: Array, lowest: int, highest: int) -> Array:
    matrix, steps = np.ascontiguousarray(matrix), np.ascontiguousarray(steps)
    levels, errors = np.empty(matrix.shape, np.int8), np.empty(matrix.shape, np.float32)
    for start in range(0, matrix.shape[1], _BATCH):
        batch = slice(start, start + _BATCH)
        aims = matrix[:, batch] + feedback[:, batch, :start] @ errors[:, :start]
        for k in range(start, start + aims.shape[1]):
            aim = aims[:, k - start] + (feedback[:, k : k + 1, start:k] @ errors[:, start:k])[:, 0]
            levels[:, k] = level = np.minimum(np.maximum(np.rint(aim / steps[:, k]), lowest), highest)
            errors[:, k] = matrix[:, k] - level * steps[:, k]
    return levels
