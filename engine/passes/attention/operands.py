"""Taking into an Attention what is done to its operands: repeating heads, growing a cache, splitting into heads."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.ir import Refusal, sizes
from passlens.engine.ir.module import reachable
from passlens.engine.ops import Attention, Concat, RotaryEmbedding
from passlens.engine.ops.attention import HEADS_AND_POSITIONS, stage_by_head
from passlens.engine.passes.attention.input_sizes import measure_inputs_instead, shape_from, size_along
from passlens.engine.passes.attention.views import StridedView, ViewedValue, origins
from passlens.engine.passes.simplify.transposes import transposed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, op, optional, require, rest, rule

ATTENTION = op.Attention("q", "k", "v", rest("others"), outputs=...).any_attrs()
_WITHOUT_CACHE = op.Attention("q", "k", "v", optional("mask")).any_attrs()


def _require_by_head(root: Ref) -> None:
    q, k, v = root.operands[:3]
    require(q.rank == k.rank == v.rank == 4, "the operands of {} [are|are not] split into heads", root)
    static = all(isinstance(x.shape[axis], int) for x in (q, k, v) for axis in (1, 3))
    require(static, "the numbers of heads and of features [are|are not] static", found=q.type)


def _scale_with(root: Ref, factor: float) -> float | None:
    scale, features = root.as_a(Attention).scale, root.operands[0].shape[3]
    return scale if factor == 1 else float(np.float32(factor * (scale or float(features) ** -0.5)))  # type: ignore[arg-type]


@rule(_WITHOUT_CACHE, fidelity=ROUNDING)
def share_heads(b: Rewriter, root: Ref, q: Ref, k: Ref, v: Ref, mask: Ref | None) -> Ref:
    """Keys and values that are repeated for a group of heads are given to Attention only once."""
    _require_by_head(root)
    require(root.op.outputs == 1, "{} gives [no|its] keys and values", root)
    (keys, factor), (values, value_factor) = _unrepeated(b, k), _unrepeated(b, v)
    require(
        keys.shape[1] == values.shape[1] and value_factor == 1, "the keys and the values [are|are not] repeated alike"
    )
    return b.like(root, q, keys, values, mask, scale=_scale_with(root, factor))


def _unrepeated(b: Rewriter, x: Ref) -> tuple[Ref, float]:
    batch, heads, positions, features = x.shape
    for source, view, factor, between in origins(x):
        for order in ((0, 1, 2, 3), HEADS_AND_POSITIONS) if source.rank == 4 else ():
            groups = source.shape[order[1]]
            fits = tuple(source.shape[axis] for axis in order) == (batch, groups, positions, features)
            count = sizes.divide_exactly(heads, groups) if fits and groups != heads else None
            if count and view == StridedView.whole(source.shape).transposed(order).repeated(1, count):
                _bypass(b, between)
                return transposed(b, source, order), factor
    raise Refusal("{} [repeats|does not repeat] each head of a smaller tensor", x)


def _bypass(b: Rewriter, nodes: list[Ref]) -> None:
    b.matched += [node.id for node in nodes]
    measure_inputs_instead(b, nodes)


def _grown(name: str) -> Any:
    return op.Concat(f"past_{name}", name, axis=...).named(f"all_{name}").shared()


@rule(op.Attention("q", _grown("k"), _grown("v"), optional("mask")).any_attrs(), proves_shape=True)
def take_in_cache(
    b: Rewriter, root: Ref, q: Ref, k: Ref, v: Ref, past_k: Ref, past_v: Ref, all_k: Ref, all_v: Ref, mask: Ref | None
) -> Ref:
    """Attention appends the new keys and values to those of the past itself, and gives the grown cache."""
    _require_by_head(root)
    attention = root.as_a(Attention)
    require(attention.outputs == 1 and all_k != all_v, "{} gives [no|its] keys and values", root)
    require(attention.reach == (-1, -1), "{} [does not count|counts] positions from the first key", root)
    require(k.shape[2] == v.shape[2] != 0, "there are [as many|not as many] new keys as new values", found=v.type)
    for grown in (all_k, all_v):
        require(grown.as_a(Concat).axis in (2, -2), "{} [joins|does not join] along the positions", grown)
        require(grown.scope is root.scope, "{} [is|is not] in the scope of {}", grown, root)
    _require_no_way_round(root, [all_k, all_v], measure_inputs_instead(b, [all_k, all_v]))
    fused = b.like(root, q, k, v, mask, past_k, past_v, outputs=3)
    b.replace(all_k, b.item(fused, 1))
    b.replace(all_v, b.item(fused, 2))
    return b.item(fused, 0)


def _require_no_way_round(root: Ref, caches: list[Ref], replaced: set[int]) -> None:
    """Refuse if another operand of `root` depends on the caches, which are to become its results."""
    others = {id for at, id in enumerate(root.node.inputs) if at not in (1, 2)}
    others |= {id for cache in caches for id in cache.node.inputs}
    graph, ends = root.graph, {root.id, *replaced}
    if circular := others & reachable((cache.id for cache in caches), lambda id: graph.users[id] - ends):
        raise Refusal("[no other|another] operand of {} depends on the grown cache", root, found=graph[min(circular)])


@rule(ATTENTION, fidelity=ROUNDING, proves_shape=True)
def take_in_head_split(b: Rewriter, root: Ref, q: Ref, k: Ref, v: Ref, others: list[Ref | None]) -> Ref | None:
    """Attention splits the queries, keys and values into heads itself."""
    _require_by_head(root)
    (queries, q_factor), (keys, k_factor), (values, factor) = (side_by_side(b, x) for x in (q, k, v))
    require(factor == 1, "the values [are not|are] scaled")
    heads = {"q_num_heads": q.shape[1], "kv_num_heads": k.shape[1]}
    fused = b.like(root, queries, keys, values, *others, scale=_scale_with(root, q_factor * k_factor), **heads)
    result, *caches = b.results(fused)
    return giving(b, root, [stage_by_head(b, result, int(q.shape[1])), *caches])  # type: ignore[arg-type]


def giving(b: Rewriter, root: Ref, results: list[Ref]) -> Ref | None:
    """What a rule returns to replace the results of `root` by the first of these."""
    return results[0] if root.op.outputs == 1 else b.unpacked(root, results[: root.op.outputs])


def side_by_side(b: Rewriter, x: Ref) -> tuple[Ref, float]:
    """`x` as [batch, positions, heads * features] and a factor, if it is split into heads from such a tensor."""
    for origin in origins(x):
        if origin.between and (columns := _columns(b, x, origin)):
            _bypass(b, origin.between)
            return columns, origin.factor
        rotary = origin.source
        if (
            isinstance(rotary.op, RotaryEmbedding)
            and origin.view == StridedView.whole(x.shape)
            and rotary.shape == x.shape
        ):
            unrotated, factor = side_by_side(b, rotary.operands[0])
            _bypass(b, [rotary, *origin.between])
            return b.like(rotary, unrotated, *rotary.inputs[1:], num_heads=x.shape[1]), factor * origin.factor
    raise Refusal("{} [is|is not] split into heads from [batch, positions, features]", x)


def _columns(b: Rewriter, x: Ref, origin: ViewedValue) -> Ref | None:
    """The columns of the source that `x` shows by head, if it does."""
    (batch, heads, positions, features), source, start = x.shape, origin.source, origin.view.offset
    width = sizes.divide_exactly(sizes.product(source.shape), batch * positions)
    if not isinstance(width, int) or not isinstance(start, int) or not sizes.at_most(start + heads * features, width):
        return None
    if origin.view != StridedView.strided(x.shape, [positions * width, features, width, 1], start):
        return None
    if source.shape[:2] != (batch, positions) or source.rank < 2:
        source = b.Reshape(source, shape_from(b, [size_along(b, x, 0), size_along(b, x, 2), width]))
    elif source.shape[2:] != (width,):
        source = b.Reshape(source, [0, 0, width])
    return source if width == heads * features else b.Slice(source, [start], [start + heads * features], [2])
