"""Operators that make a tensor from a shape or a few numbers, the random ones included."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Dim,
    DType,
    Fusion,
    Operator,
    Ref,
    Tensor,
    TensorType,
    Type,
    dtypes,
    sizes,
)
from passlens.engine.ops.common.axes import as_size, listed, single
from passlens.engine.ops.kernels.seeds import next_seed

if TYPE_CHECKING:
    from passlens.engine.ir import Builder


class ConstantOfShape(Operator):
    """A tensor of the given shape, filled with `value`, or with a float 0."""

    since = 9
    fusion = Fusion.ELEMENTWISE
    static_operands = (0,)
    size_operands = (0,)
    value: Tensor | None = None

    @property
    def fill(self) -> Array:
        """The value, of rank 0."""
        return np.zeros((), np.float32) if self.value is None else self.value.array.reshape(())

    def infer(self, shape: TensorType) -> TensorType:
        dims = listed(shape)
        return TensorType(self.fill.dtype, dims and tuple(map(as_size, dims)))

    def values(self, result: TensorType, shape: TensorType) -> tuple[Any, ...]:
        return (self.fill.item(),) * math.prod(result.static_shape or ())

    def run(self, shape: Array) -> Array:
        return np.full(shape.ravel().tolist(), self.fill)

    def lower(self, b: Builder, shape: Ref) -> Ref:
        return b.Expand(self.fill, shape)


class Range(Operator):
    """The numbers from `start` up to `limit`, in steps of `delta`."""

    since = 11
    discontinuous = True
    size_operands = (0, 1, 2)
    stash_type: int = 1

    def infer(self, start: TensorType, limit: TensorType, delta: TensorType) -> TensorType:
        if not start.dtype == limit.dtype == delta.dtype:
            raise IllTyped("their element types differ")
        return TensorType(start.dtype, (_count(single(start), single(limit), single(delta)),))

    def values(self, result: TensorType, start: TensorType, _: TensorType, delta: TensorType) -> tuple[Any, ...]:
        return tuple(single(start) + i * single(delta) for i in range(math.prod(result.static_shape or ())))

    def run(self, start: Array, limit: Array, delta: Array) -> Array:
        first, step = start.item(), delta.item()
        count = _count(first, limit.item(), step)
        if not isinstance(count, int):
            raise ValueError("the range has no end")
        return (first + np.arange(count) * step).astype(start.dtype, copy=False)


def _count(start: Any, limit: Any, delta: Any) -> Dim:
    if start is None or limit is None or not isinstance(delta, int | float) or delta == 0:
        return UNSIZED
    if isinstance(delta, float):
        steps = (limit - start) / delta
        return max(math.ceil(steps), 0) if math.isfinite(steps) else UNSIZED
    span = limit - start if delta > 0 else start - limit
    return (sizes.maximum(span, 0) + abs(delta) - 1) // abs(delta)


class _Like(Operator, abstract=True):
    """Makes a tensor in the shape of its operand, and of its element type unless `dtype` is set."""

    dtype: DType | None = None

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype_for(x))

    def dtype_for(self, x: TensorType | Array) -> DType:
        return x.dtype if self.dtype is None else self.dtype


class EyeLike(_Like):
    """Ones on diagonal `k` and zeros elsewhere, in the shape of a matrix."""

    since = 9
    k: int = 0

    def run(self, x: Array) -> Array:
        rows, columns = x.shape
        return np.eye(rows, columns, self.k, self.dtype_for(x))


class Random(Operator, abstract=True):
    """An operator that draws random numbers. With a `seed`, it draws the same ones in every run."""

    since = 1
    seed: float | None = None

    def has_effect(self, *operands: Type | None) -> bool:
        return True

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(next_seed() if self.seed is None else abs(hash(self.seed)))


class _OfShape(Random, abstract=True):
    """The base class of random operators whose shape is an attribute."""

    shape: tuple[int, ...] = ()
    dtype: DType = dtypes.FLOAT32

    def infer(self) -> TensorType:
        return TensorType(self.dtype, tuple(map(as_size, self.shape)))


class RandomNormal(_OfShape):
    """Normally distributed numbers."""

    mean: float = 0.0
    scale: float = 1.0

    def run(self) -> Array:
        return self.generator().normal(self.mean, self.scale, self.shape).astype(self.dtype)


class RandomUniform(_OfShape):
    """Uniformly distributed numbers."""

    low: float = 0.0
    high: float = 1.0

    def run(self) -> Array:
        return self.generator().uniform(self.low, self.high, self.shape).astype(self.dtype)


class RandomNormalLike(Random, _Like):
    """Normally distributed numbers, in the shape of a tensor."""

    mean: float = 0.0
    scale: float = 1.0

    def run(self, x: Array) -> Array:
        return np.asarray(self.generator().normal(self.mean, self.scale, x.shape), self.dtype_for(x))


class RandomUniformLike(Random, _Like):
    """Uniformly distributed numbers, in the shape of a tensor."""

    low: float = 0.0
    high: float = 1.0

    def run(self, x: Array) -> Array:
        return np.asarray(self.generator().uniform(self.low, self.high, x.shape), self.dtype_for(x))


class Bernoulli(Random, _Like):
    """1 with the probability that each element gives, and otherwise 0."""

    since = 15

    def run(self, x: Array) -> Array:
        return np.asarray(self.generator().random(x.shape) < x).astype(self.dtype_for(x))

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Cast(b.Less(b.RandomUniformLike(x, seed=self.seed), x), to=self.dtype_for(x.tensor_type))


class Multinomial(Random):
    """For each row of unnormalised log-probabilities, `sample_size` classes drawn by them."""

    since = 7
    dtype: DType = dtypes.INT32
    sample_size: int = 1

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, (x.shape[0] if x.shape else UNSIZED, self.sample_size))

    def run(self, x: Array) -> Array:
        noise = self.generator().gumbel(size=(len(x), self.sample_size, x.shape[1]))
        return (x[:, None] + noise).argmax(-1).astype(self.dtype)
