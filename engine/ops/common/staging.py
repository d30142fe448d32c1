"""Staging small steps that lowerings and rules share, with sizes that may be known only when the model runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.ir import Builder, DType, Ref, Refusal, TensorType, dtypes, require


class RunTimeSize:
    """A size held by a node of shape [1]. Arithmetic on it stages more nodes."""

    def __init__(self, b: Builder, ref: Ref) -> None:
        self.b, self.ref = b, ref

    def __mul__(self, other: StagedSize) -> RunTimeSize:
        return self if other == 1 else self._with("Mul", other)

    __rmul__ = __mul__

    def __floordiv__(self, other: StagedSize) -> RunTimeSize:
        return self if other == 1 else self._with("Div", other)

    def _with(self, operator: str, other: StagedSize) -> RunTimeSize:
        return RunTimeSize(self.b, getattr(self.b, operator)(self.ref, _operand(other)))


StagedSize: TypeAlias = int | RunTimeSize


def size_of(b: Builder, x: Ref, axis: int) -> StagedSize:
    shape = x.type.shape if isinstance(x.type, TensorType) else None
    if shape is not None and isinstance(size := shape[axis], int):
        return size
    return RunTimeSize(b, b.Gather(b.Shape(x), [axis]))


def sizes_of(b: Builder, x: Ref) -> list[StagedSize]:
    return [size_of(b, x, axis) for axis in range(x.rank)]


def reshape_to(b: Builder, x: Ref, shape: Sequence[StagedSize]) -> Ref:
    if all(isinstance(size, int) for size in shape):
        return b.Reshape(x, list(shape), allowzero=int(0 in shape))
    return b.Reshape(x, b.Concat(*map(_operand, shape), axis=0), allowzero=int(0 in shape))


def _operand(size: StagedSize) -> Any:
    return size.ref if isinstance(size, RunTimeSize) else [size]


def fold_staged(b: Builder, admits: Callable[[Ref], bool] = lambda call: True) -> None:
    """Turn each staged call on constants into a constant where it stands, if that makes no infinity or NaN."""
    for id, node in list(b.staged.items()):
        is_new_call = node.op.computes and node.op.outputs == 1 and id not in b.module.nodes
        if is_new_call and all(operand.is_const for operand in b[id].operands) and admits(b[id]):
            with suppress(Refusal):
                b.fold_in_place(b[id])


def cast(b: Builder, x: Ref, dtype: DType) -> Ref:
    return x if x.dtype == dtype else b.Cast(x, to=dtype)


def swap_last_axes(b: Builder, x: Ref) -> Ref:
    """`x` with its last two axes exchanged."""
    return b.Transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def as_int64(b: Builder, x: Ref) -> Ref:
    """Sizes or axes in the type that ONNX wants them in. A constant stays one."""
    if x.dtype == dtypes.INT64:
        return x
    require(dtypes.is_integer(x.dtype), "{} [holds|does not hold] integers", x, found=x.type)
    if x.is_const:
        return b.const(x.array.astype(np.int64), value_name=x.node.value_name)
    return b.Cast(x, to=dtypes.INT64)


def raised_to_rank(b: Builder, x: Ref, rank: int) -> Ref:
    """`x` with the leading axes of size 1 that broadcasting would give it."""
    return b.Unsqueeze(x, list(range(rank - x.rank))) if x.rank < rank else x


def with_constants_folded(b: Builder, result: Ref) -> Ref:
    """The staged `result`, after `fold_staged`."""
    fold_staged(b)
    return b[result.id]
