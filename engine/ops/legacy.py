"""Old ONNX operators that no single new one can stand for. They stay whole, so a round trip adds no nodes."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from passlens.engine.ir import (
    UNSIZED,
    Array,
    Builder,
    Family,
    Fusion,
    Kernel,
    Operand,
    Operator,
    Ref,
    TensorType,
    TupleType,
    Type,
    fields_of,
)
from passlens.engine.ops.common.axes import check_axis, with_axis, without_axis
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.ops.common.eager import EAGER
from passlens.engine.ops.foreign import standard
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.loops import Repeating, Scan
from passlens.engine.ops.normalisation import EPSILON, BatchNormalization
from passlens.engine.ops.resizing import Resize


class Legacy(Operator, abstract=True):
    """An operator that only `opsets` have, under the name `label` and with the same attributes."""

    opsets: ClassVar[range]


class OverTrailingAxes(Legacy):
    """Softmax, LogSoftmax or Hardmax before opset 13: over all the axes from `axis` on, as if they were one."""

    opsets = range(1, 13)
    family = Family.REDUCTION
    fusion = Fusion.ANCHOR
    op_type: str
    axis: int

    @property
    def label(self) -> str:
        return self.op_type

    def axes(self, rank: int) -> list[int]:
        return list(range(rank))[self.axis :]

    def infer(self, x: TensorType) -> TensorType:
        check_axis(x, self.axis)
        return x

    def run(self, x: Array) -> Array:
        rows = x.reshape(math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis :]))
        return standard(self.op_type).kernel(Operand(TensorType(x.dtype, rows.shape)))(rows).reshape(x.shape)

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Reshape(b.add(standard(self.op_type), b.Flatten(x, axis=self.axis)), b.Shape(x))


class ResizeNearest(Legacy):
    """Resize of opset 10 in the mode nearest, which rounds down where an axis grows and up where it shrinks."""

    opsets = range(10, 11)
    family = Family.MOVEMENT
    static_operands = (1,)
    moves_data = True

    @property
    def label(self) -> str:
        return "Resize"

    def infer(self, x: TensorType, scales: TensorType) -> Type:
        return self._rounding("floor").infer(x, None, scales)

    def run(self, x: Array, scales: Array) -> Array:
        shrunk = self._rounding("ceil").run(x, None, np.minimum(scales, 1))
        return self._rounding("floor").run(shrunk, None, np.maximum(scales, 1))

    def lower(self, b: Builder, x: Ref, scales: Ref) -> Ref:
        shrunk = b.add(self._rounding("ceil"), x, None, b.Min(scales, 1.0))
        return b.add(self._rounding("floor"), shrunk, None, b.Max(scales, 1.0))

    @staticmethod
    def _rounding(mode: str) -> Any:
        return Resize(coordinate_transformation_mode="asymmetric", nearest_mode=mode)


class ElementNormalization(Legacy):
    """BatchNormalization with `spatial=0`, before opset 9: each element of a sample has its own statistics."""

    opsets = range(7, 9)
    family = Family.REDUCTION
    epsilon: float = EPSILON
    momentum: float = BatchNormalization.defaults["momentum"]
    spatial: int

    @property
    def label(self) -> str:
        return "BatchNormalization"

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType, mean: TensorType, var: TensorType) -> Type:
        return x.with_shape(broadcast_shapes(*(each.shape for each in (x, scale, bias, mean, var))))

    def run(self, x: Array, *statistics: Array) -> Array:
        return narrowed(self.lower(EAGER, *map(widened, (x, *statistics))), x.dtype)

    def lower(self, b: Any, x: Any, scale: Any, bias: Any, mean: Any, var: Any) -> Any:
        return b.Add(b.Mul(b.Sub(x, mean), b.Div(scale, b.Sqrt(b.Add(var, float(self.epsilon))))), bias)


class BatchedScan(Legacy, Repeating):
    """Scan of opset 8: one scan for each index of the first axis. Its first operand gives the length of each."""

    opsets = range(8, 9)
    num_scan_inputs: int
    directions: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return "Scan"

    @property
    def _one(self) -> Scan:
        return Scan(num_scan_inputs=self.num_scan_inputs, scan_input_directions=self.directions, outputs=self.outputs)

    def arguments(self, lengths: Type | None, *operands: Type) -> list[Type]:
        return self._one.arguments(*(without_axis(x, 0) for x in operands))

    def carried(self, parameters: int) -> dict[int, int]:
        return self._one.carried(parameters)

    def infer(self, lengths: Type | None, *operands: Any) -> Type:
        *batched, body = operands
        batch = (getattr(batched[0], "shape", None) or (UNSIZED,))[0]
        one = self._one.infer(*(without_axis(x, 0) for x in batched), body)
        fields = fields_of(one)
        return self._packed([with_axis(field, batch, 0) for field in fields], TupleType)

    def kernel(self, *operands: Operand | None) -> Kernel:
        scan, states = self._one.kernel(*operands[1:]), len(operands) - 2 - self.num_scan_inputs

        def run(lengths: Array | None, *values: Any) -> Any:
            *batched, body = values
            batch, longest = batched[-1].shape[:2]
            rows = []
            for i, length in enumerate([longest] * batch if lengths is None else lengths):
                found = scan(*(x[i, ...] for x in batched[:states]), *(x[i, :length] for x in batched[states:]), body)
                row = list(found) if self.outputs > 1 else [found]
                row[states:] = [np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in row[states:]]
                rows.append(row)
            return self._packed([np.stack(column) for column in zip(*rows, strict=True)])

        return run
