"""Arithmetic that TFLite has and ONNX lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.engine.ir import Array, Builder, Family, Operator, Ref, TensorType, TupleType, dtypes
from passlens.engine.ops.common.axes import as_size, single
from passlens.engine.ops.common.eager import EAGER
from passlens.engine.ops.common.elementwise import Binary
from passlens.engine.ops.foreign import Rare
from passlens.engine.ops.indexing import TopK


class L2Normalize(Operator):
    """Divides by the L2 norm along the last axis, or by `epsilon` if that is greater."""

    family = Family.REDUCTION
    epsilon: float = 1e-6

    def infer(self, x: TensorType) -> TensorType:
        return x

    def run(self, x: Array) -> Array:
        return np.asarray(self.lower(EAGER, x), x.dtype)

    def lower(self, b: Builder, x: Any) -> Ref:
        return b.Div(x, b.Max(b.ReduceL2(x, [-1]), self.epsilon))


class Atan2(Binary):
    """The angle of the point (x, y), from -pi to pi. Operands: y, x."""

    since = None
    ufunc = np.arctan2

    def lower(self, b: Builder, y: Ref, x: Ref) -> Ref:
        def is_negative(value: Ref) -> Ref:
            return b.Less(b.Add(value, b.Reciprocal(value)), 0.0)  # true of -0 too

        rise, run = b.Abs(y), b.Abs(x)
        # The sign stands in for 0/0 and for inf/inf.
        angle = b.Atan(b.Where(b.Equal(rise, run), b.Sign(rise), b.Div(rise, run)))
        angle = b.Where(is_negative(x), b.Sub(math.pi, angle), angle)
        return b.Where(is_negative(y), b.Neg(angle), angle)


class TopKV2(Operator):
    """The k largest elements along the last axis, and their indices as int32. Operands: the data, and k as a scalar."""

    family = Family.REDUCTION
    static_operands = (1,)
    outputs: int = 2

    def infer(self, x: TensorType, k: TensorType) -> TupleType:
        values: Any = TopK().infer(x, k).fields[0]
        return TupleType((values, TensorType(dtypes.INT32, values.shape)))

    def run(self, x: Array, k: Array) -> tuple[Array, Array]:
        values, indices = TopK().run(x, k)
        return values, indices.astype(np.int32)

    def lower(self, b: Builder, x: Ref, k: Ref) -> Ref:
        found = b.TopK(x, b.Reshape(k, [1]))
        return b.tuple_([b.item(found, 0), b.Cast(b.item(found, 1), to=dtypes.INT32)])


class NonMaxSuppressionV4(Operator):
    """Chooses boxes with positive scores, best first, and drops those that overlap a chosen one by `overlap` or more.

    Operands: the boxes [n, 4], their scores, the most to choose, and the overlap. Results: the indices, padded with
    zeros to that many, and their number, both as int32.
    """

    static_operands = (2,)
    outputs: int = 2

    def infer(self, boxes: TensorType, scores: TensorType, most: TensorType, overlap: TensorType) -> TupleType:
        return TupleType((TensorType(dtypes.INT32, (as_size(single(most)),)), TensorType(dtypes.INT32, ())))

    def run(self, boxes: Array, scores: Array, most: Array, overlap: Array) -> tuple[Array, Array]:
        from passlens.engine.ops.kernels.detection import non_max_suppression

        limits = most, np.nextafter(overlap, np.float32(0)), np.zeros((), np.float32)
        chosen = non_max_suppression(boxes[None], scores[None, None], *limits)[:, 2].astype(np.int32)
        return np.pad(chosen, (0, most.item() - len(chosen))), np.array(len(chosen), np.int32)

    def lower(self, b: Builder, boxes: Ref, scores: Ref, most: Ref, overlap: Ref) -> Ref:
        room, below = b.Reshape(b.Cast(most, to=dtypes.INT64), [1]), b.Mul(overlap, 1 - 2.0**-24)
        batch = b.Unsqueeze(boxes, [0]), b.Unsqueeze(scores, [0, 1])
        chosen = b.Gather(b.add(Rare(op_type="NonMaxSuppression"), *batch, room, below, 0.0), 2, axis=1)
        padded = b.Pad(chosen, b.Concat([0], b.Sub(room, b.Shape(chosen)), axis=0))
        return b.tuple_(b.Cast(each, to=dtypes.INT32) for each in (b.Reshape(padded, room), b.Size(chosen)))
