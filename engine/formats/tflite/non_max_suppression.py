"""Non-maximum suppression of one class of boxes. The results are padded with zeros to the greatest count."""

from __future__ import annotations

import numpy as np

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.ir import Builder, Ref, TensorType, dtypes
from passlens.engine.ops import Rare


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppression(n: Operation) -> list[Ref]:
    """The indices of the chosen boxes, in V5 their scores, and their number."""
    overlap, sigma = n.real(3), n.optional(5)
    is_hard = sigma is None or (sigma.is_const and sigma.scalar == 0)
    fits_onnx = is_hard and overlap.is_const and 0 < overlap.scalar <= 1
    indices, scores, count = _by_operator(n) if fits_onnx else _by_loop(n)
    return [indices, count] if sigma is None else [indices, scores, count]


def _by_operator(n: Operation) -> list[Ref]:
    b = n.b
    boxes = n.real(0)
    scores = n.real(1)
    most = n.sizes(2)
    # An overlap at the threshold suppresses here, and not in ONNX.
    overlap = np.nextafter(np.float32(n.real(3).scalar), np.float32(0))
    batch = b.Unsqueeze(boxes, [0]), b.Unsqueeze(scores, [0, 1])
    kept = b.Gather(b.add(Rare(op_type="NonMaxSuppression"), *batch, most, overlap, n.real(4)), np.int64(2), axis=1)
    pads = b.Concat([0], b.Sub(most, b.Shape(kept)), axis=0)
    may_be_empty = int(most.tensor_type.ints in (None, (0,)))
    return [
        *(b.Reshape(b.Pad(each, pads), most, allowzero=may_be_empty) for each in (kept, b.Gather(scores, kept))),
        b.Size(kept),
    ]


def _by_loop(n: Operation) -> list[Ref]:
    """Each round picks the best box that is left, and lowers or removes the scores of those that overlap it."""
    b, most, sigma = n.b, n.sizes(2), n.optional(5) or n.b.const(0, dtypes.FLOAT32)
    # A box that is never chosen comes first, so that there is a best one even if none is given.
    gone, least = np.float32(-np.inf), n.real(4)
    boxes, scores = b.Pad(n.real(0), [1, 0, 0, 0]), b.Concat(np.array([gone]), n.real(1), axis=0)
    corners = b.Slice(boxes, [0], [2], [1]), b.Slice(boxes, [2], [4], [1])
    lows, highs = b.Min(*corners), b.Max(*corners)
    areas, positions = _area(b, lows, highs), b.Range(np.int64(0), b.Size(scores), np.int64(1))
    decay = b.Where(b.Greater(sigma, 0.0), b.Div(-0.5, sigma), 0.0)
    with b.nested() as scope:
        kinds = TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL, ()), scores.tensor_type._replace(values=None)
        _, goes_on, left = params = [b.var(type_) for type_ in kinds]
        best = b.ArgMax(left, keepdims=0)
        score = b.Gather(left, best)
        shared = _area(b, b.Max(lows, b.Gather(lows, best)), b.Min(highs, b.Gather(highs, best)))
        union = b.Sub(b.Add(areas, b.Gather(areas, best)), shared)
        overlap = b.Where(b.Greater(shared, 0.0), b.Div(shared, union), 0.0)
        stays = b.And(b.Less(overlap, n.real(3)), b.And(b.Greater(left, least), b.Not(b.Equal(positions, best))))
        lowered = b.Where(stays, b.Mul(left, b.Exp(b.Mul(b.Mul(decay, overlap), overlap))), gone)
        counts = b.Greater(score, least)
        picked = [b.Where(counts, b.Sub(best, 1), 0), b.Where(counts, score, 0.0), b.Cast(counts, to=dtypes.INT64)]
        body = b.tuple_([goes_on, lowered, *picked])
    loop = b.Loop(b.Squeeze(most, [0]), np.True_, scores, b.fn(scope, params, body), outputs=4)
    return [b.item(loop, 1), b.item(loop, 2), b.ReduceSum(b.item(loop, 3), keepdims=0)]


def _area(b: Builder, lows: Ref, highs: Ref) -> Ref:
    return b.ReduceProd(b.Relu(b.Sub(highs, lows)), [1], keepdims=0)
