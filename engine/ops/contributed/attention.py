"""Attention in its several packagings, and rotary positions.

Data comes as [batch, positions, heads * features]. Caches, and all that is computed here, are by head:
[batch, heads, positions, features].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import NoKernel
from passlens.engine.ir import UNSIZED, Array, TensorType, Type
from passlens.engine.ops.contributed.quantised import integer_matmul_to_float
from passlens.engine.ops.definitions import defines, like_first, plus, refuse, with_columns
from passlens.engine.ops.kernels.attention import by_head, capped, grouped_product, heads_side_by_side
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.products import MatMul
from passlens.engine.ops.rotary import RotaryEmbedding
from passlens.engine.ops.softmax import Softmax


def _scores(q: Array, k: Array, scale: float) -> Array:
    scores = grouped_product(q, k.mT)
    scores *= scale or q.shape[3] ** -0.5
    return scores


def _mixed(shares: Array, v: Array) -> Array:
    """The values in these shares, with the heads side by side again."""
    return narrowed(heads_side_by_side(grouped_product(shares, v)), v.dtype)


def _unpadded(mask: Array, batch: int, keys: int) -> Array:
    """Which keys count. The mask is of ones and zeros, or says where each row ends and perhaps where it starts."""
    if mask.ndim > 3 or len(mask) > 2 * batch:
        raise NoKernel(f"there is no kernel for attention with a mask of shape {list(mask.shape)}")
    if mask.ndim > 1:
        return mask[:, None] > 0 if mask.ndim == 3 else mask[:, None, None] > 0
    ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
    seen: Array = (np.arange(keys) < ends) & (np.arange(keys) >= sum(starts))
    return seen


def _cache_type(x: Any, heads: int) -> TensorType:
    return TensorType(x.dtype, (x.shape[0], heads, UNSIZED, x.shape[3] if x.rank == 4 else x.shape[2] // heads))


def _multi_head_types(q: Any, k: Any, v: Any, *_: Type | None, num_heads: int, **__: Any) -> tuple[Type, ...]:
    width = num_heads * v.shape[3] if v.rank == 4 else v.shape[2]
    scores = q.with_shape((q.shape[0], num_heads, q.shape[1], UNSIZED))
    return with_columns(q, width), _cache_type(k, num_heads), _cache_type(v, num_heads), scores


@defines("MultiHeadAttention", _multi_head_types)
def multi_head_attention(
    q: Array,
    k: Any = None,
    v: Any = None,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10_000.0,
) -> tuple[Array, Array, Array, Array]:
    """The result, all the keys and values so far, and the scores. What comes by head already has its bias."""
    refuse(
        packed_key_and_value=v is None, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection
    )
    dtype, biases = q.dtype, [None] * 3 if bias is None else np.split(bias, [q.shape[2], 2 * q.shape[2]])
    q, k, v = (x if x.ndim == 4 else by_head(plus(x, b), num_heads) for x, b in zip((q, k, v), biases, strict=True))
    k, v, earlier = narrowed(k, dtype), narrowed(v, dtype), 0
    if past_key is not None and past_value is not None:
        k, v, earlier = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2), past_key.shape[2]
    scores = plus(_scores(q, k, scale), score_bias)
    batch, _, queries, keys = scores.shape
    if mask is not None:
        scores += np.where(_unpadded(mask, batch, keys), 0, mask_filter_value).astype(scores.dtype)
    if unidirectional:  # ONNX Runtime never masks the last query, which shows if there are more new keys than queries
        np.copyto(scores[:, :, :-1], np.finfo(scores.dtype).min, where=~np.tri(queries, keys, earlier, bool)[:-1])
    return _mixed(Softmax().run(scores), v), k, v, narrowed(scores, dtype)


def _self_attention(
    projected: Array,
    mask: Array | None,
    past: Array | None,
    score_bias: Array | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    """From queries, keys and values side by side. The cache is keys and values stacked, which needs them alike."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    q, k, v = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, -1)
    caches = () if past is None else past
    result, k, v, _ = multi_head_attention(q, k, v, None, mask, score_bias, *caches, **attributes)
    return (result, np.stack([k, v])) if k.shape == v.shape else (result,)


def _attention_types(x: Any, weights: Any, bias: Any = None, *_: Type | None, **attributes: Any) -> tuple[Type, ...]:
    width = attributes.get("qkv_hidden_sizes", (weights.shape[1] // 3,))[-1]
    result = with_columns(x.with_dtype((bias or x).dtype), width)
    cache: Any = _cache_type(result, attributes["num_heads"])
    return result, cache.with_shape((2, *cache.shape))


@defines("Attention", _attention_types)
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    """Self-attention with its three projections."""
    refuse(past_sequence_length=past_sequence_length)
    projected = narrowed(plus(MatMul().run(widened(x), weights), bias), x.dtype)
    return _self_attention(projected, mask, past, score_bias, **attributes)


@defines("QAttention", _attention_types)
def quantised_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    projected = integer_matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, mask, past, **attributes)


def _group_query_types(q: Any, k: Any, *_: Type | None, num_heads: int, kv_num_heads: int, **__: Any) -> Any:
    features = q.shape[2] // (num_heads if k else num_heads + 2 * kv_num_heads)
    cache = _cache_type(with_columns(q, kv_num_heads * features), kv_num_heads)
    return with_columns(q, num_heads * features), cache, cache


@defines("GroupQueryAttention", _group_query_types)
def group_query_attention(
    q: Array,
    k: Any,
    v: Any,
    past_key: Array | None,
    past_value: Array | None,
    last_positions: Array,
    total_length: Array,
    cos: Any = None,
    sin: Any = None,
    positions: Array | None = None,
    score_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    # These say nothing without a quantised cache or the norms' weights.
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 0.0,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
) -> tuple[Array, Array, Array]:
    """A decoder's attention, in which each row of the batch has filled its cache to a length of its own.

    Without keys and values, the first operand holds all three. A prompt with no past is padded on the right, and
    counts on from the first of its `positions`.
    """
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(k_scale=k_scale, v_scale=v_scale, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse(query_seqlens=query_seqlens, qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    if k is None:
        q, k, v = np.split(by_head(q, num_heads + 2 * kv_num_heads), [num_heads, num_heads + kv_num_heads], 1)
    else:
        q, k, v = by_head(q, num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    refuse(kv_sequence_length=k.shape[2] != q.shape[2])
    count, total, lengths = q.shape[2], total_length.item(), last_positions.reshape(len(q), 1) + 1
    starts = lengths - count if count != total else np.zeros_like(lengths)
    if (starts < 0).any() or (lengths > total).any() or (lengths < 1).any():
        raise ValueError(f"the lengths {lengths.ravel().tolist()} do not fit {count} new positions of {total}")
    places = starts + np.arange(count)
    if do_rotary:
        turns = places if positions is None else positions if count != total else places + positions.flat[0]
        rotary = RotaryEmbedding(interleaved=rotary_interleaved, rotary_embedding_dim=2 * cos.shape[1])
        q, k = (rotary.run(x, cos, sin, turns) for x in (q, k))
    k, v = _cached(past_key, k, starts, total), _cached(past_value, v, starts, total)

    scores = _scores(q, k[:, :, :total], scale)
    scores = plus(capped(scores, softcap), score_bias)
    behind = places[:, None, :, None] - np.arange(total)
    unseen = (np.arange(total) >= lengths[:, None, None]) | (behind < 0) & bool(causal)
    np.copyto(scores, -np.inf, where=unseen | (behind >= local_window_size) & (local_window_size > 0))
    if head_sink is not None or smooth_softmax == 1:  # one more key, with a fixed score and no value
        sink = 0 if head_sink is None else head_sink[:, None, None]
        scores = np.concatenate([scores, np.full((*scores.shape[:3], 1), sink, scores.dtype)], 3)
    return _mixed(Softmax().run(scores)[..., :total], v[:, :, :total]), k, v


def _cached(past: Array | None, new: Array, starts: Array, total: int) -> Array:
    """Each row of the past up to its start, then the new positions, then zeros. A longer past keeps its length."""
    past = new[:, :, :0] if past is None else past
    present = np.zeros((*new.shape[:2], max(total, past.shape[2]), new.shape[3]), new.dtype)
    for row, start in enumerate(starts.flat):
        present[row, :, : start + new.shape[2]] = np.concatenate([past[row, :, :start], new[row]], 1)
    return present


@defines("RotaryEmbedding", like_first)
def rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    num_heads: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    **attributes: Any,
) -> Array:
    """A single position is that of the first token of every row."""
    refuse(scale=scale != 1, is_packed_batching=is_packed_batching)
    if positions.size == 1:
        positions = positions.reshape(1, 1) + np.arange(x.shape[-2])
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    return RotaryEmbedding(num_heads=heads, **attributes).run(x, cos, sin, positions)
