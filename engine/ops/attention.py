"""Scaled dot-product attention."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Builder,
    Dim,
    DType,
    Family,
    Operator,
    Ref,
    Shape,
    TensorType,
    TupleType,
    Type,
    dtypes,
    fields_of,
    require,
    sizes,
)
from passlens.engine.ops.attention_masks import may_hide_a_row, stage_hidden_rows
from passlens.engine.ops.common.staging import cast, swap_last_axes
from passlens.engine.ops.kernels import attention as kernels
from passlens.engine.ops.kernels.precision import narrowed, widened

#: Exchanges the heads and the positions.
HEADS_AND_POSITIONS = (0, 2, 1, 3)


def stage_by_head(b: Builder, x: Ref, heads: int) -> Ref:
    """[batch, positions, heads * features] as [batch, heads, positions, features]."""
    features = x.shape[2] // heads if isinstance(x.shape[2], int) else -1
    return b.Transpose(b.Reshape(x, [0, 0, heads, features]), perm=HEADS_AND_POSITIONS)


def stage_side_by_side(b: Builder, x: Ref) -> Ref:
    """The inverse of `stage_by_head`."""
    width = x.shape[1] * x.shape[3]
    return b.Reshape(b.Transpose(x, perm=HEADS_AND_POSITIONS), [0, 0, width if isinstance(width, int) else -1])


class Attention(Operator):
    """softmax(scale * Q @ Kᵀ + mask) @ V for each head. Several heads of Q in a row may share one of K and V.

    Q, K and V are [batch, heads, positions, features], or [batch, positions, heads * features] with the numbers of
    heads. Further results are the keys and the values after those of the past, and the scores.
    A query from which every key is hidden gives zeros.
    """

    since = 23
    family = Family.LINEAR
    sums_products = True
    is_causal: int = 0
    q_num_heads: int | None = None
    kv_num_heads: int | None = None
    #: By default 1 / √features.
    scale: float | None = None
    softcap: float = 0.0
    softmax_precision: DType | None = None
    #: The scores are given as multiplied, after the cap, after the mask, or after the softmax.
    qk_matmul_output_mode: int = 0
    left_window_size: int = -1
    right_window_size: int = -1

    def shapes_by_head(self, q: TensorType, k: TensorType, v: TensorType) -> list[Shape]:
        def by_head(x: TensorType, heads: int | None) -> Shape:
            if x.shape is None or len(x.shape) == 4:
                return x.shape or (UNSIZED,) * 4
            if len(x.shape) != 3 or not heads or heads < 0:
                raise IllTyped("Q, K and V must have rank 4, or rank 3 with the numbers of heads")
            if isinstance(x.shape[2], int) and x.shape[2] % heads:
                raise IllTyped(f"{x.shape[2]} features do not divide among {heads} heads")
            return x.shape[0], heads, x.shape[1], x.shape[2] // heads

        return [by_head(q, self.q_num_heads), by_head(k, self.kv_num_heads), by_head(v, self.kv_num_heads)]

    def infer(
        self, q: TensorType, k: TensorType, v: TensorType, mask: Type | None = None,
        past_key: TensorType | None = None, past_value: TensorType | None = None, lengths: Type | None = None,
    ) -> Type:  # fmt: skip
        (batch, heads, rows, features), keys, values = self.shapes_by_head(q, k, v)
        if sizes.differ(features, keys[3]) or (past_key is None) != (past_value is None):
            raise IllTyped("Q and K must have as many features, and the past needs both keys and values")
        if isinstance(heads, int) and isinstance(keys[1], int) and (not keys[1] or heads % keys[1]):
            raise IllTyped(f"{heads} heads of queries cannot share {keys[1]} of keys")
        key, value = _after(past_key, k.with_shape(keys)), _after(past_value, v.with_shape(values))
        shape = (batch, rows, heads * values[3]) if q.rank == 3 else (batch, heads, rows, values[3])
        scores = q.with_shape((batch, heads, rows, (key.shape or keys)[2]))
        results = q.with_shape(q.shape and shape), key, value, scores
        return results[0] if self.outputs == 1 else TupleType(results[: self.outputs])

    def flops(self, result: Type, *operands: Any) -> Dim | None:
        if any(x.shape is None for x in operands[:3]):
            return None
        q, _, v = self.shapes_by_head(*operands[:3])
        scores: Any = fields_of(self.replace(outputs=4).infer(*operands))[3]
        return None if scores.size is None else scores.size * (2 * q[3] + 2 * v[3] + 5)

    def run(
        self, q: Array, k: Array, v: Array, mask: Array | None = None,
        past_key: Array | None = None, past_value: Array | None = None, lengths: Array | None = None,
    ) -> Any:  # fmt: skip
        is_flat, earlier = q.ndim == 3, 0
        if is_flat:
            q = kernels.by_head(q, self.q_num_heads or 0)
            k, v = (kernels.by_head(x, self.kv_num_heads or 0) for x in (k, v))
        if past_key is not None and past_value is not None:
            k, v, earlier = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2), past_key.shape[2]
        bias = self._bias(mask, lengths, q.shape[2], k.shape[2], earlier)
        scale = q.shape[3] ** -0.5 if self.scale is None else self.scale
        y = kernels.attend(q, k, v, bias, scale, self.softcap)
        y = narrowed(kernels.heads_side_by_side(y) if is_flat else y, q.dtype)
        if self.outputs < 4:
            return y if self.outputs == 1 else (y, k, v)[: self.outputs]
        return y, k, v, narrowed(self._scores(kernels.grouped_product(q, k.mT) * scale, bias), q.dtype)

    def _scores(self, scores: Array, bias: Array | None) -> Array:
        mode = self.qk_matmul_output_mode
        if mode >= 1:
            scores = kernels.capped(scores, self.softcap)
        if mode >= 2 and bias is not None:
            scores += bias
        if mode == 3:
            scores *= kernels.exponentiate(scores)
        return scores

    @property
    def reach(self) -> tuple[int, int]:
        """How many keys a query sees before and after its own position. -1 is all."""
        return self.left_window_size, 0 if self.is_causal else self.right_window_size

    def _bias(self, mask: Array | None, lengths: Array | None, rows: int, keys: int, earlier: Any) -> Array | None:
        """All that is added to the scores. A mask that is too short hides the last keys."""
        zero, hidden, (before, after) = np.float32(0), np.float32(-np.inf), self.reach
        seen: list[Array] = []
        if mask is not None:
            mask = np.atleast_1d(np.where(mask, zero, hidden) if mask.dtype == dtypes.BOOL else widened(mask))
            if missing := keys - mask.shape[-1]:
                mask = np.concatenate([mask, np.full((*mask.shape[:-1], missing), hidden)], -1)
        if lengths is not None:
            earlier = lengths.reshape(-1, 1, 1, 1) - rows
            seen.append(np.arange(keys) < earlier + rows)
        if before >= 0:
            seen.append(np.arange(keys) >= np.arange(rows)[:, None] + earlier - before)
        if after >= 0:
            seen.append(np.arange(keys) <= np.arange(rows)[:, None] + earlier + after)
        return np.where(reduce(np.logical_and, seen), zero if mask is None else mask, hidden) if seen else mask

    def lower(
        self, b: Builder, q: Ref, k: Ref, v: Ref, mask: Ref | None = None,
        past_key: Ref | None = None, past_value: Ref | None = None, lengths: Ref | None = None,
    ) -> Ref:  # fmt: skip
        bias = self.stage_bias(b, q, k, mask, past_key, lengths)
        is_flat = q.rank == 3
        if is_flat:
            q = stage_by_head(b, q, self.q_num_heads or 0)
            k, v = (stage_by_head(b, x, self.kv_num_heads or 0) for x in (k, v))
        if past_key and past_value:
            k, v = b.Concat(past_key, k, axis=2), b.Concat(past_value, v, axis=2)
        stages = [b.MatMul(self._stage_scaled(b, q), swap_last_axes(b, stage_for_each_head(b, k, q.shape[1])))]
        cap = self.softcap
        stages.append(b.Mul(b.Tanh(b.Div(stages[0], cap)), cap) if cap > 0 else stages[0])
        stages.append(b.Add(stages[1], bias) if bias else stages[1])
        shares = cast(b, b.Softmax(cast(b, stages[2], self.softmax_precision or q.dtype)), q.dtype)
        if bias and self.may_hide_a_row(mask, lengths):
            shares = b.Where(stage_hidden_rows(b, bias), 0.0, shares)
        stages.append(shares)
        y = cast(b, b.MatMul(cast(b, shares, v.dtype), stage_for_each_head(b, v, q.shape[1])), q.dtype)
        results = [stage_side_by_side(b, y) if is_flat else y, k, v, stages[self.qk_matmul_output_mode]]
        return b.one_or_tuple(results[: self.outputs])

    def _stage_scaled(self, b: Builder, q: Ref) -> Ref:
        if self.scale is None and not isinstance(q.shape[3], int):
            return b.Div(q, b.Sqrt(b.Cast(b.Gather(b.Shape(q), 3), to=q.dtype)))
        scale = float(q.shape[3]) ** -0.5 if self.scale is None else self.scale  # type: ignore[arg-type]
        return q if scale == 1 else b.Mul(q, float(scale))

    def may_hide_a_row(self, mask: Ref | None, lengths: Ref | None) -> bool:
        """Whether some query may see no key."""
        if lengths or self.left_window_size >= 0:
            return True
        return mask is not None and (mask.dtype == dtypes.BOOL or self.reach[1] >= 0 or may_hide_a_row(mask))

    def stage_bias(
        self, b: Builder, q: Ref, k: Ref, mask: Ref | None, past_key: Ref | None, lengths: Ref | None
    ) -> Ref | None:
        """What `run` adds to the scores."""

        def length(x: Ref, axis: int = -2) -> Ref:
            size = x.shape[axis]
            return b.const(size) if isinstance(size, int) else b.Gather(b.Shape(x), x.rank + axis)

        zero, hidden, (before, after) = b.const(0, q.dtype), b.const(-np.inf, q.dtype), self.reach
        earlier = length(past_key) if past_key else b.const(0)
        keys = b.Add(length(k), earlier) if past_key else length(k)
        if mask:
            mask = b.Where(mask, zero, hidden) if mask.dtype == dtypes.BOOL else cast(b, mask, q.dtype)
            if mask.shape[-1] != k.shape[-2] + (past_key.shape[2] if past_key else 0):
                missing = b.Unsqueeze(b.Sub(keys, length(mask, -1)), [0])
                mask = b.Pad(mask, b.Concat([0] * (2 * mask.rank - 1), missing, axis=0), hidden)
        if not lengths and before < 0 and after < 0:
            return mask
        columns, seen = b.Range(0, keys, 1), []
        if lengths:
            ends = b.Reshape(lengths, [-1, 1, 1, 1])
            earlier, seen = b.Sub(ends, length(q)), [b.Less(columns, ends)]
        places = b.Add(b.Unsqueeze(b.Range(0, length(q), 1), [1]), earlier)
        if before >= 0:
            seen.append(b.Greater(columns, b.Sub(places, before + 1)))
        if after >= 0:
            seen.append(b.Less(columns, b.Add(places, after + 1)))
        return b.Where(reduce(b.And, seen), mask or zero, hidden)


def _after(past: TensorType | None, new: Any) -> TensorType:
    batch, heads, positions, features = new.shape
    earlier = 0 if past is None else UNSIZED if past.shape is None else past.shape[2]
    return TensorType(
        new.dtype, (batch, heads, UNSIZED if UNSIZED in (earlier, positions) else earlier + positions, features)
    )


def stage_for_each_head(b: Builder, shared: Ref, heads: Any) -> Ref:
    """Keys or values, repeated for each head of the queries."""
    groups: Any = shared.shape[1]
    if groups in (1, heads):
        return shared
    require(isinstance(heads, int) and isinstance(groups, int), "the numbers of heads [are|are not] static")
    return b.Gather(shared, np.arange(groups).repeat(heads // groups), axis=1)
