"""Rotary position embedding."""

from __future__ import annotations

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Dim, Family, Operator, Ref, TensorType, Type
from passlens.engine.ops.common.staging import reshape_to, sizes_of
from passlens.engine.ops.kernels.precision import narrowed, widened


class RotaryEmbedding(Operator):
    """Rotates pairs of features of each head by an angle that depends on the position.

    The data is [batch, heads, positions, features], or [batch, positions, heads * features] with `num_heads`.
    """

    since = 23
    family = Family.ELEMENTWISE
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
        heads = widened(x if x.ndim == 4 else x.reshape(*x.shape[:2], self.num_heads, x.shape[2] // self.num_heads))
        width = self.rotary_embedding_dim or heads.shape[3]
        cos, sin = (
            np.expand_dims(t if positions is None else t[positions], 1 if x.ndim == 4 else 2) for t in (cos, sin)
        )
        cos, sin = widened(cos[..., : width // 2]), widened(sin[..., : width // 2])
        first, second = (np.s_[..., start:stop:step] for start, stop, step in self._halves(width))
        y = np.empty(heads.shape, heads.dtype)
        np.subtract(heads[first] * cos, heads[second] * sin, out=y[first])
        np.add(heads[first] * sin, heads[second] * cos, out=y[second])
        y[..., width:] = heads[..., width:]
        return narrowed(y.reshape(x.shape), x.dtype)

    def lower(self, b: Builder, x: Ref, cos: Ref, sin: Ref, positions: Ref | None = None) -> Ref:
        shape = sizes_of(b, x)
        split = shape if x.rank == 4 else [*shape[:2], self.num_heads, shape[2] // self.num_heads]
        heads = x if x.rank == 4 else reshape_to(b, x, split)
        cos, sin = (b.Unsqueeze(b.Gather(t, positions) if positions else t, [5 - x.rank]) for t in (cos, sin))
        width = self.rotary_embedding_dim
        turned = b.Slice(heads, [0], [width], [3]) if width else heads
        half, pairs = (width or split[3]) // 2, 4 if self.interleaved else 3
        paired = reshape_to(b, turned, [*split[:3], *((half, 2) if self.interleaved else (2, half))])
        first, second = (b.Gather(paired, np.int64(index), axis=pairs) for index in (0, 1))
        parts = b.Sub(b.Mul(first, cos), b.Mul(second, sin)), b.Add(b.Mul(first, sin), b.Mul(second, cos))
        y = b.Concat(*(b.Unsqueeze(part, [pairs]) for part in parts), axis=pairs)
        y = reshape_to(b, y, [*split[:3], width or split[3]])
        if width and width != split[3]:
            y = b.Concat(y, b.Slice(heads, [width], [np.iinfo(np.int64).max], [3]), axis=3)
        return y if x.rank == 4 else reshape_to(b, y, shape)

    def _halves(self, width: int) -> list[tuple[int, int, int]]:
        return [(0, width, 2), (1, width, 2)] if self.interleaved else [(0, width // 2, 1), (width // 2, width, 1)]
