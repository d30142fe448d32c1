"""Softmax, Dropout and rotary position embedding."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError, IllTyped
from passlens.engine.ir import Array, Builder, Dim, Family, Fusion, Operator, Ref, TensorType, TupleType, Type, dtypes
from passlens.engine.ops.elementwise import MOST_IN_CACHE, by_blocks, widened
from passlens.engine.ops.normalisation import Normalisation, check_axis
from passlens.engine.ops.randomness import next_seed
from passlens.engine.ops.staging import reshaped, size_of
from passlens.engine.ops.summing import total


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

    def stage_shifted(self, b: Builder, x: Ref) -> Ref:
        return b.Sub(x, b.ReduceMax(x, [self.axis]))

    def stage_shares(self, b: Builder, e: Ref) -> Ref:
        return b.Div(e, b.ReduceSum(e, [self.axis]))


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
        return self.stage_shares(b, b.Exp(self.stage_shifted(b, x)))


class LogSoftmax(Exponentials):
    """The logarithm of Softmax."""

    since = 1

    def run(self, x: Array) -> Array:
        shifted = self.shifted(x)
        peaks = (shifted == 0).astype(shifted.dtype)  # the peak's 1 stays out of the sum, where it would swamp the rest
        shifted -= np.log1p(self.total(np.exp(shifted) - peaks) + (self.total(peaks) - 1))
        return shifted.astype(x.dtype, copy=False)

    def lower(self, b: Builder, x: Ref) -> Ref:
        shifted = self.stage_shifted(b, x)
        return b.Sub(shifted, b.Log(b.ReduceSum(b.Exp(shifted), [self.axis])))


class Dropout(Operator):
    """Its input; or in training, its input with a random share zeroed and the rest scaled up."""

    since, family = 1, Family.ELEMENTWISE
    seed: int | None = None

    def infer(self, x: TensorType, ratio: Type | None = None, training: Type | None = None) -> Type:
        return x if self.outputs == 1 else TupleType((x, x.with_dtype(dtypes.BOOL)))

    def has_effect(self, *operands: Type | None) -> bool:
        training = operands[2] if len(operands) > 2 else None
        return training is not None and getattr(training, "values", None) != (False,)

    def flops(self, *_: Type) -> Dim:
        return 0

    def run(self, x: Array, ratio: Array | None = None, training: Array | None = None) -> Any:
        if training is None or not training.item():
            return x if self.outputs == 1 else (x, np.ones(x.shape, bool))
        share = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= share < 1:
            raise ExecutionError(f"the ratio of Dropout is {share:g}; it must be at least 0 and less than 1")
        # The legacy generator is the one that ONNX's own tests take a seed to mean.
        seed = next_seed() if self.seed is None else self.seed % 2**32
        mask = np.asarray(np.random.RandomState(seed).uniform(0, 1, x.shape) >= share)
        y = np.asarray(widened(x) * mask / (1 - share), x.dtype)
        return y if self.outputs == 1 else (y, mask)


class RotaryEmbedding(Operator):
    """Rotates pairs of features of each head by an angle that depends on the position.

    The data is [batch, heads, positions, features], or [batch, positions, heads * features] with `num_heads`.
    """

    since, family = 23, Family.ELEMENTWISE
    interleaved: int = 0
    num_heads: int = 0
    rotary_embedding_dim: int = 0

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType, positions: Type | None = None) -> TensorType:
        if x.rank not in (None, 4) and not (x.rank == 3 and self.num_heads > 0):
            raise IllTyped("the data must have rank 4, or rank 3 with num_heads")
        return x

    def flops(self, result: TensorType, *_: Type) -> Dim | None:
        return None if result.size is None else 3 * result.size

    def run(self, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        heads = x if x.ndim == 4 else x.reshape(*x.shape[:2], self.num_heads, x.shape[2] // self.num_heads)
        width = self.rotary_embedding_dim or heads.shape[3]
        cos, sin = (
            np.expand_dims(t if positions is None else t[positions], 1 if x.ndim == 4 else 2) for t in (cos, sin)
        )
        cos, sin = cos[..., : width // 2], sin[..., : width // 2]
        first, second = (np.s_[..., start:stop:step] for start, stop, step in self._halves(width))
        y = np.empty(heads.shape, x.dtype)
        np.subtract(heads[first] * cos, heads[second] * sin, out=y[first])
        np.add(heads[first] * sin, heads[second] * cos, out=y[second])
        y[..., width:] = heads[..., width:]
        return y.reshape(x.shape)

    def lower(self, b: Builder, x: Ref, cos: Ref, sin: Ref, positions: Ref | None = None) -> Ref:
        shape = [size_of(b, x, axis) for axis in range(x.rank)]
        split = shape if x.rank == 4 else [*shape[:2], self.num_heads, shape[2] // self.num_heads]
        heads = x if x.rank == 4 else reshaped(b, x, split)
        cos, sin = (b.Unsqueeze(b.Gather(t, positions) if positions else t, [5 - x.rank]) for t in (cos, sin))
        width = self.rotary_embedding_dim
        turned = b.Slice(heads, [0], [width], [3]) if width else heads
        half, pairs = (width or split[3]) // 2, 4 if self.interleaved else 3
        paired = reshaped(b, turned, [*split[:3], *((half, 2) if self.interleaved else (2, half))])
        first, second = (b.Gather(paired, np.int64(index), axis=pairs) for index in (0, 1))
        parts = b.Sub(b.Mul(first, cos), b.Mul(second, sin)), b.Add(b.Mul(first, sin), b.Mul(second, cos))
        y = b.Concat(*(b.Unsqueeze(part, [pairs]) for part in parts), axis=pairs)
        y = reshaped(b, y, [*split[:3], width or split[3]])
        if width and width != split[3]:
            y = b.Concat(y, b.Slice(heads, [width], [np.iinfo(np.int64).max], [3]), axis=3)
        return y if x.rank == 4 else reshaped(b, y, shape)

    def _halves(self, width: int) -> list[tuple[int, int, int]]:
        return [(0, width, 2), (1, width, 2)] if self.interleaved else [(0, width // 2, 1), (width // 2, width, 1)]
