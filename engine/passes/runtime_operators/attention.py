"""ONNX Runtime's three operators for attention.

All take their operands with the heads side by side, and a mask as floats that are added. For a query from which every
key is hidden they give NaN, as a Softmax does.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from passlens.engine.ir import Refusal, dtypes, known
from passlens.engine.ops import Add, Attention, Expand, MatMul, RotaryEmbedding
from passlens.engine.ops.attention import stage_by_head, stage_side_by_side
from passlens.engine.ops.attention_masks import before_nan_rows, stage_hidden_rows
from passlens.engine.ops.common.staging import raised_to_rank
from passlens.engine.passes.attention.fusing import for_each_score
from passlens.engine.passes.attention.input_sizes import measure_inputs_instead, shape_from, size_along
from passlens.engine.passes.attention.operands import ATTENTION, giving, side_by_side
from passlens.engine.passes.attention.views import StridedView, origins
from passlens.engine.passes.runtime_operators.contributed import contributed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, require, rule


class _AttentionCall:
    """An Attention, with its operands as ONNX Runtime's operators take them."""

    def __init__(self, b: Rewriter, root: Ref) -> None:
        self.b, self.root, self.op = b, root, root.as_a(Attention)
        q, k, v, mask, past_key, past_value, lengths = (root.input(at) for at in range(7))
        assert q and k and v
        require(self.op.outputs <= 3, "{} [does not give|gives] its scores", root)
        require(q.dtype == v.dtype, "the values [have|do not have] the element type of the queries", found=v.type)
        require((self.op.softmax_precision or q.dtype) != dtypes.FLOAT64, "the softmax [is not|is] in float64")
        queries, keys, values = self.op.shapes_by_head(q.tensor_type, k.tensor_type, v.tensor_type)
        numbers: Any = queries[1], keys[1], queries[3], values[3]
        require(all(type(n) is int for n in numbers), "the numbers of heads and of features [are|are not] static")
        self.heads, self.groups, self.features, self.value_features = numbers
        self.batch, self.length, self.new_keys = queries[0], queries[2], keys[2]
        self.q, self.k, self.v = q, k, v
        self.past = [past_key, past_value] if past_key and past_value else []
        require(self.past or self.op.outputs == 1, "{} [takes|does not take] the cache that it gives", root)
        only_causal = self.op.reach == (-1, 0) and not mask and not lengths
        self.is_causal = only_causal and self.length == self.new_keys
        bias = None if self.is_causal else self.op.stage_bias(b, q, k, mask, past_key, lengths)
        self.hidden_rows = None
        if bias:
            bias = raised_to_rank(b, bias, 4)
            if self.op.may_hide_a_row(mask, lengths):
                self.hidden_rows = stage_hidden_rows(b, bias)
            bias = for_each_score(b, _without_nan_rows(b, bias), q, None)
        self.bias = bias

    def flat(self) -> list[Ref]:
        """Q, K and V with their heads side by side."""
        return [self._flat(x) for x in (self.q, self.k, self.v)]

    def _flat(self, x: Ref) -> Ref:
        if x.rank == 3:
            return x
        with suppress(Refusal):
            flat, factor = side_by_side(self.b, x)
            return flat if factor == 1 else self.b.Mul(flat, factor)
        return stage_side_by_side(self.b, x)

    def finish(self, y: Ref, *caches: Ref) -> Ref | None:
        """Replace the Attention by these results."""
        b, hidden = self.b, self.hidden_rows
        if self.q.rank == 3 and (not hidden or hidden.shape[1] == 1):
            return giving(b, self.root, [b.Where(b.Squeeze(hidden, [1]), 0.0, y) if hidden else y, *caches])
        y = stage_by_head(b, y, self.heads)
        y = b.Where(hidden, 0.0, y) if hidden else y
        return giving(b, self.root, [stage_side_by_side(b, y) if self.q.rank == 3 else y, *caches])

    def require_plain(self, operator: str) -> None:
        require(not self.op.softcap, "the scores [have no soft cap|have a soft cap, which {} lacks]", operator)


def _without_nan_rows(b: Rewriter, mask: Ref) -> Ref:
    """These operators need no help to give NaN."""
    if isinstance(mask.op, Expand) and (plain := before_nan_rows(mask.operands[0])):
        return b.like(mask, plain, mask.operands[1])
    return before_nan_rows(mask) or mask


def _columns_of_one(parts: list[Ref]) -> tuple[Ref, list[range]]:
    """The tensor of which each part is a run of columns, and those runs."""
    found: list[dict[Ref, range]] = []
    for x in parts:
        found.append({})
        for source, view, factor, _ in origins(x):
            width, start, count = source.shape[-1], view.offset, x.shape[2]
            is_static = isinstance(width, int) and isinstance(start, int) and isinstance(count, int)
            has_rows = is_static and factor == 1 and source.shape[:-1] == x.shape[:-1]
            if has_rows and view == StridedView.whole(source.shape).cut(2, start, count):
                found[-1][source] = range(start, start + count)  # type: ignore[arg-type]
    shared = next((source for source in found[0] if all(source in each for each in found)), None)
    whole = known(shared, "the queries, keys and values [are|are not] columns of one tensor")
    return whole, [each[whole] for each in found]


@rule(ATTENTION, fidelity=ROUNDING, proves_shape=True)
def use_attention_with_projection(b: Rewriter, root: Ref) -> Ref | None:
    """Self-attention and the MatMul that gives its queries, keys and values become ONNX Runtime's Attention."""
    call = _AttentionCall(b, root)
    call.require_plain("ONNX Runtime's Attention")
    require(call.heads == call.groups and not call.past, "{} has [neither|either] grouped heads [nor|or] a cache", root)
    require(call.q.rank == 3, "{} [splits|does not split] its operands into heads itself", root)
    projected, runs = _columns_of_one([call.q, call.k, call.v])
    product, bias = projected, None
    if projected.op == Add():
        product, bias = sorted(projected.operands, key=lambda x: x.is_const)
        require(bias.is_const and bias.shape == product.shape[-1:], "{} [is|is not] a constant vector", bias)
    require(product.op == MatMul(), "{} [is|is not] a MatMul", product)
    x, weights = product.operands
    require(weights.is_const and weights.rank == 2 and x.rank == 3, "{} [is|is not] a constant matrix", weights)
    _absorb_between(b, root, product)
    columns = np.concatenate(runs)
    if not np.array_equal(columns, np.arange(weights.static_shape[1])):
        require(weights.user_count == 1, "{} is [not shared|shared, and would be stored twice]", weights)
        weights, bias = (each and b.fold(b.Gather(each, columns, axis=-1)) for each in (weights, bias))  # type: ignore[assignment]
    widths = tuple(map(len, runs))
    y = contributed(
        b, root, "Attention", x, weights, bias or np.zeros(len(columns), x.dtype), None, None, call.bias,
        num_heads=call.heads, scale=call.op.scale, unidirectional=int(call.is_causal),
        qkv_hidden_sizes=widths if len(set(widths)) > 1 else None,
    )  # fmt: skip
    return call.finish(y)


def _absorb_between(b: Rewriter, root: Ref, first: Ref) -> None:
    """Take in the nodes from `first` up to the queries, keys and values of `root`."""
    inner, waiting = {}, root.operands[:3]
    while waiting:
        if (node := waiting.pop()).id not in inner and not node.is_const:
            inner[node.id] = node
            waiting += [] if node == first else node.operands
    measure_inputs_instead(b, [node for node in inner.values() if node.op.outputs == 1])
    b.absorb(*inner.values())


@rule(ATTENTION, fidelity=ROUNDING, proves_shape=True)
def use_group_query_attention(b: Rewriter, root: Ref) -> Ref | None:
    """Attention with grouped heads or a soft cap becomes GroupQueryAttention, with its rotary positions if it can."""
    call = _AttentionCall(b, root)
    require(
        call.groups != call.heads or call.op.softcap,
        "{} has [grouped heads or a|no grouped heads and no] soft cap",
        root,
    )
    require(call.length == call.new_keys, "there are [as many|not as many] new keys as queries", found=call.k.type)
    fits = call.features == call.value_features and call.features % 8 == 0
    require(fits, "each head has [a|no] multiple of 8 features, as many for values as for keys", found=call.features)
    require(
        not call.past or 1 in (call.batch, call.length),
        "the cache [is|may not be] extended for one sequence or by one position",
    )
    operands, rotary = call.flat(), _shared_rotation(call)
    length = size_along(b, call.q, -2)
    total = shape_from(b, [length])
    if call.past:
        total = b.Add(total, shape_from(b, [size_along(b, call.past[0], 2)]))
    total = b.Cast(total, to=dtypes.INT32)
    last = b.Expand(b.Sub(total, 1), shape_from(b, [size_along(b, call.q, 0)]))
    past: tuple[Ref | None, ...] = (*call.past,) or (None, None)
    tables: tuple[Ref | None, ...] = None, None
    if rotary:
        operands[:2], tables = [x.operands[0] for x in operands[:2]], rotary[1:]
        b.matched += [call.q.id, call.k.id]
    fused = contributed(
        b, root, "GroupQueryAttention", *_packed(operands), *past, last, b.Squeeze(total, [0]),
        *tables, None, call.bias,
        outputs=3, num_heads=call.heads, kv_num_heads=call.groups, scale=call.op.scale, softcap=call.op.softcap or None,
        causal=None if call.is_causal else 0, do_rotary=rotary and 1, rotary_interleaved=rotary and rotary[0],
    )  # fmt: skip
    return call.finish(*b.results(fused))


def _shared_rotation(call: _AttentionCall) -> tuple[int, Ref, Ref] | None:
    """Whether pairs are interleaved, and the tables, if queries and keys turn alike in every sequence of the batch."""
    q, k = call.q, call.k
    if (
        call.past
        or call.features % 16
        or not isinstance(q.op, RotaryEmbedding)
        or not isinstance(k.op, RotaryEmbedding)
    ):
        return None
    is_alike = q.op.replace(num_heads=0) == k.op.replace(num_heads=0) and q.operands[1:] == k.operands[1:]
    if (
        not is_alike
        or q.rank != 3
        or len(q.operands) != 3
        or (q.op.num_heads, k.op.num_heads) != (call.heads, call.groups)
    ):
        return None
    tables = [x.operands[0] if isinstance(x.op, Expand) else x for x in q.operands[1:]]
    half = call.features // 2
    if any(x.shape not in ((1, call.length, half), (call.length, half)) for x in tables):
        return None
    cos, sin = (call.b.Squeeze(x, [0]) if x.rank == 3 else x for x in tables)
    return q.op.interleaved, cos, sin


def _packed(operands: list[Ref]) -> list[Ref | None]:
    """The tensor that holds all three in their order, if there is one."""
    with suppress(Refusal):
        whole, runs = _columns_of_one(operands)
        if np.array_equal(np.concatenate(runs), np.arange(whole.shape[-1])):  # type: ignore[arg-type]
            return [whole, None, None]
    return [*operands]


@rule(ATTENTION, fidelity=ROUNDING, proves_shape=True)
def use_multi_head_attention(b: Rewriter, root: Ref) -> Ref | None:
    """Attention becomes MultiHeadAttention. The queries of a group of heads become further rows of one head."""
    call = _AttentionCall(b, root)
    call.require_plain("MultiHeadAttention")
    size = call.heads // call.groups
    require(size == 1 or b.info.opset < 23, "the opset [lacks|has] an Attention for grouped heads")
    q, k, v = call.flat()
    if call.k.rank == 4 and not call.past and call.features == call.value_features:
        k, v = call.k, call.v
    bias = call.bias
    if size > 1:
        if call.is_causal:
            bias = call.op.stage_bias(b, call.q, call.k, None, call.past[0] if call.past else None, None)
        q, bias = _groups_as_rows(call, q), bias and _for_groups_as_rows(call, raised_to_rank(b, bias, 4))
    fused = contributed(
        b, root, "MultiHeadAttention", q, k, v, None, None, bias, *call.past,
        outputs=3 if call.past else 1, num_heads=call.groups, scale=call.op.scale,
        unidirectional=1 if call.is_causal and size == 1 else None,
    )  # fmt: skip
    y, *caches = b.results(fused)
    return call.finish(y if size == 1 else _rows_as_groups(call, y), *caches)


def _groups_as_rows(call: _AttentionCall, q: Ref) -> Ref:
    """[batch, positions, groups * size * features] as [batch, size * positions, groups * features]."""
    b = call.b
    split = b.Reshape(q, [0, 0, call.groups, call.heads // call.groups, call.features])
    return b.Reshape(b.Transpose(split, perm=(0, 3, 1, 2, 4)), [0, -1, call.groups * call.features])


def _rows_as_groups(call: _AttentionCall, y: Ref) -> Ref:
    b = call.b
    split = b.Reshape(y, [0, call.heads // call.groups, -1, call.groups, call.value_features])
    return b.Reshape(b.Transpose(split, perm=(0, 2, 3, 1, 4)), [0, 0, call.heads * call.value_features])


def _for_groups_as_rows(call: _AttentionCall, bias: Ref) -> Ref:
    b = call.b
    if bias.shape[1] == 1:
        return b.Tile(bias, [1, 1, call.heads // call.groups, 1])
    return b.Reshape(bias, [0, call.groups, -1, 0])
