"""Arithmetic that TFLite has and ONNX lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlens.engine.ir import Array, Builder, Family, Operator, Ref, TensorType, TupleType, dtypes
from passlens.engine.ops.common.eager import EAGER
from passlens.engine.ops.common.elementwise import Binary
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
