"""Replacing a spelled-out attention by Attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.ir import dtypes, sizes
from passlens.engine.ops import Reshaping, Transpose
from passlens.engine.ops.common.staging import raised_to_rank
from passlens.engine.passes.attention.input_sizes import measure_inputs_instead, shape_from, size_along
from passlens.engine.passes.attention.masking import is_causal, keeping_hidden_rows, restacked, scoring_of
from passlens.engine.passes.attention.spelled import ScoreAction, SpelledAttention, read_attention
from passlens.engine.passes.attention.views import scaling_of
from passlens.engine.passes.fusion.runtime_support import require_runnable
from passlens.engine.passes.simplify.transposes import perm_of, transposed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, op, require, rule


@rule(op.Softmax("_", axis=...), fidelity=ROUNDING, proves_shape=True)
def fuse_attention(b: Rewriter, root: Ref) -> None:
    """Softmax(scale * Q @ Kᵀ + mask) @ V becomes Attention."""
    spelled = read_attention(root)
    scores, mixed = spelled.scores, spelled.mixed
    b.matched += [mixed.id]
    b.absorb(*(node for node in spelled.inner_nodes if node != root))
    if b.target.name == "onnx":
        needs = "[opset {0} has Attention|Attention needs opset 23 or the target onnxruntime, and the opset is {0}]"
        require(b.supports("Attention"), needs, b.info.opset)
    require_runnable(b, "Attention", scores)
    require(mixed.dtype == scores.dtype, "the values [have|do not have] the element type of the keys", found=mixed.type)
    require(
        root.dtype in (scores.dtype, dtypes.FLOAT32),
        "{} works in [at least|less or more than] the precision of Attention",
        root,
    )
    require(mixed.scope is root.scope, "{} [is|is not] in the scope of {}", mixed, root)
    for x in (*scores.operands, mixed.operands[1]):
        require(
            x.rank >= 2 and 0 not in x.shape, "{} [holds|does not hold] matrices that are not empty", x, found=x.type
        )
    measure_inputs_instead(b, spelled.inner_nodes)

    (q, q_scale), (turned, k_scale) = map(_unscaled, scores.operands)
    k, inner_scale = _unscaled(_turned_back(b, turned))
    scale, softcap, mask = scoring_of(b, spelled.steps)
    scale = float(np.float32(scale * q_scale * k_scale * inner_scale))
    require(0 < scale < np.inf, "the scale [fits|does not fit] a float32", found=scale)
    is_flagged = bool(mask and q.shape[-2] == k.shape[-2] and is_causal(mask, q.shape[-2]))
    leading_axes = _LeadingAxes(b, spelled)
    q, k, v = (leading_axes.by_head(x, at) for x, at in ((q, scores), (k, scores), (mixed.operands[1], mixed)))
    if mask:
        mask = leading_axes.by_head(
            mask if is_flagged else keeping_hidden_rows(b, mask, spelled.is_guarded), leading_axes.frame
        )
    q, k, v = _broadcast(b, q, k, v, mask)
    attention = b.Attention(
        q, k, v, for_each_score(b, mask, q, k) if mask and not is_flagged else None,
        is_causal=int(is_flagged), scale=scale, softcap=softcap,
        softmax_precision=None if root.dtype == q.dtype else root.dtype,
    )  # fmt: skip
    attention = b.relabel(attention, name=mixed.node.name, annotations=mixed.node.annotations)
    b.replace(mixed, leading_axes.as_result(attention, mixed))


def _unscaled(x: Ref) -> tuple[Ref, float]:
    factor = 1.0
    while scaling := scaling_of(x):
        x, factor = scaling[0], factor * scaling[1]
    return x, factor


def _turned_back(b: Rewriter, turned: Ref) -> Ref:
    x, perm = (
        (turned.operands[0], perm_of(turned)) if isinstance(turned.op, Transpose) else (turned, range(turned.rank))
    )
    return transposed(b, x, [*perm[:-2], perm[-1], perm[-2]])


class _LeadingAxes:
    """How the leading axes, over which the products are stacked, become a batch and heads."""

    def __init__(self, b: Rewriter, spelled: SpelledAttention) -> None:
        self._b = b
        masked = [step.node for step in spelled.steps if step.masks]
        self._is_regrouped = any(isinstance(node.op, Reshaping) for node in spelled.inner_nodes)
        #: The scores whose leading axes are the batch and the heads.
        self.frame = masked[-1] if masked else spelled.softmax
        if not self._is_regrouped:
            self.frame = spelled.mixed
        for step in spelled.steps if self._is_regrouped else ():
            is_kept = step.kind is ScoreAction.RESHAPE or step.node.shape == step.scores.shape
            require(is_kept, "{} [keeps|does not keep] the shape of the scores", step.node)
        heads = self.frame.shape[1:-2]
        require(len(heads) <= 2, "the scores [have|do not have] at most five axes", found=self.frame.type)
        require(
            all(isinstance(size, int) for size in heads),
            "the number of heads [is|is not] static",
            found=self.frame.type,
        )

    def by_head(self, x: Ref, reader: Ref) -> Ref:
        """An operand of `reader` as [batch, heads, rows, columns]. It may still broadcast."""
        b, frame = self._b, self.frame
        if reader.shape[:-2] != frame.shape[:-2] and self._is_regrouped:
            x = restacked(b, x, reader, frame)
        x = raised_to_rank(b, x, frame.rank)
        if frame.rank == 5:  # groups, and the heads of each, which may share their keys by broadcasting
            groups, size = x.shape[1:3]
            require(size == 1 or groups == frame.shape[1], "{} [is|is not] laid out by group", x, found=x.type)
            return b.Reshape(x, shape_from(b, [0, groups * size, size_along(b, x, -2), size_along(b, x, -1)]))
        return x if frame.rank == 4 else b.Unsqueeze(x, [1] if frame.rank == 3 else [0, 1])

    def as_result(self, attention: Ref, mixed: Ref) -> Ref:
        b = self._b
        if mixed.rank == 4 and not self._is_regrouped:
            return attention
        if mixed.rank < 4 and not self._is_regrouped:
            return b.Squeeze(attention, [1] if mixed.rank == 3 else [0, 1])
        inner: Any = mixed.shape[1:-2]
        require(all(isinstance(size, int) for size in inner), "the heads of {} [are|are not] static", mixed)
        leading = [-1, *inner] if mixed.rank > 2 else []
        return b.Reshape(attention, shape_from(b, [*leading, size_along(b, attention, 2), size_along(b, attention, 3)]))


def _broadcast(b: Rewriter, q: Ref, k: Ref, v: Ref, mask: Ref | None) -> tuple[Ref, Ref, Ref]:
    """Q, K and V with the sizes that the products and the mask would broadcast them to. Attention does not."""
    operands = [q, k, v, mask] if mask else [q, k, v]
    counts: list[Any] = [x.shape[1] for x in operands]
    require(all(isinstance(count, int) for count in counts), "the number of heads [is|is not] static", found=q.type)
    heads = max(counts)
    require(q.shape[1] == heads, "the queries have [every head|fewer heads than the scores]", found=q.type)
    require(k.shape[1] == v.shape[1], "there are [as many|not as many] heads of keys as of values", found=v.type)
    if mask:
        require(mask.shape[1] in (1, heads), "the mask is for [one head or for all|only some heads]", found=mask.type)
        require(not sizes.differ(k.shape[2], v.shape[2]), "there are [as many|not as many] keys as values")
        q = _widened(b, q, 2, [mask])
    q, k, v = (_widened(b, x, 0, operands) for x in (q, k, v))
    return q, k, v


def _widened(b: Rewriter, x: Ref, axis: int, others: list[Ref]) -> Ref:
    for other in others:
        if sizes.broadcast(x.shape[axis], other.shape[axis]) != x.shape[axis]:
            x = b.Expand(x, shape_from(b, [size_along(b, other, axis) if at == axis else 1 for at in range(4)]))
    return x


def for_each_score(b: Rewriter, mask: Ref, q: Ref, k: Ref | None) -> Ref:
    """The mask with a row for each query, and a column for each of `k`. ONNX Runtime broadcasts neither."""
    missing = [x if x and x.shape[-2] != size else None for x, size in zip((q, k), mask.shape[2:], strict=True)]
    if not any(missing):
        return mask
    return b.Expand(mask, shape_from(b, [size_along(b, x, -2) if x else 1 for x in missing]))
