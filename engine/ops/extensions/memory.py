"""Explicit memory: storages, the tensors in them, and calls that write their results in place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError, IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Builder,
    Call,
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
    sizes,
    types,
)

_BYTE = dtypes.dtype_of("u8")


def _sizes_in(shape: TensorType) -> Shape | None:
    if shape.dtype != dtypes.INT64:
        raise IllTyped("sizes are i64")
    if shape.values is None:
        return (UNSIZED,) * shape.size if isinstance(shape.size, int) and shape.size <= types.MAX_VALUES else None
    return tuple(UNSIZED if size is None else size for size in shape.values)


class MemoryOperator(Operator, abstract=True):
    """The base class of operators that manage memory and compute nothing."""

    transparent = False

    def flops(self, result: Type, *operands: Type) -> int:
        return 0


class View(MemoryOperator):
    """The same bytes under another shape, which is given in full."""

    family = Family.MOVEMENT
    static_operands = (1,)
    moves_data = True

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        return x.with_shape(_sizes_in(shape))

    def run(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape.tolist())

    def lower(self, b: Builder, x: Ref, shape: Ref) -> Ref:
        """To Reshape a size of 0 means the operand's size on that axis, unless it has `allowzero`, as of opset 14."""
        had, wanted = x.tensor_type.shape or (), _sizes_in(shape.tensor_type)
        safe = (sizes.at_most(1, size) or had[axis : axis + 1] == (size,) for axis, size in enumerate(wanted or ()))
        if wanted is not None and all(safe):
            return b.Reshape(x, shape)
        if b.module.info.opset >= 14:
            return b.Reshape(x, shape, allowzero=1)
        # Not a Cast to bool, through which onnx's inference carries sizes unchanged.
        zero_where_wanted = b.Cast(b.Not(b.Equal(shape, 0)), to=dtypes.INT64)
        return b.Reshape(b.Expand(b.Reshape(x, [-1]), zero_where_wanted), shape)


class AllocStorage(MemoryOperator):
    """Reserves a number of bytes, aligned, on a device."""

    static_operands = (0,)
    alignment: int = 64
    device: str = "cpu"

    def has_effect(self, *operands: Type | None) -> bool:
        return True

    def infer(self, size: TensorType) -> TensorType:
        if self.alignment < 1 or size.size != 1:
            raise IllTyped("it takes one size and a positive alignment")
        return TensorType(_BYTE, _sizes_in(size))

    def run(self, size: Array) -> Array:
        padded = np.zeros(size.item() + self.alignment, _BYTE)
        start = -padded.ctypes.data % self.alignment
        # Through a memoryview the storage is the base of every tensor in it, and so lives as long as the last.
        return np.frombuffer(padded.data[start : start + size.item()], _BYTE)


class AllocTensor(MemoryOperator):
    """A tensor in a storage, which an Invoke will fill."""

    static_operands = (1,)
    dtype: DType
    offset: int = 0

    def infer(self, storage: TensorType, shape: TensorType) -> TensorType:
        if storage.dtype != _BYTE or self.dtype == dtypes.STRING or self.offset < 0:
            raise IllTyped("it lays numbers out in a storage of bytes")
        return TensorType(self.dtype, _sizes_in(shape))

    def run(self, storage: Array, shape: Array) -> Array:
        end = self.offset + math.prod(shape.tolist()) * self.dtype.itemsize
        if end > storage.size:
            raise ExecutionError(f"the tensor ends at byte {end} of a storage of {storage.size}")
        return storage[self.offset : end].view(self.dtype).reshape(shape.tolist())


class Invoke(MemoryOperator):
    """Calls a function on a tuple of inputs, and writes its results into a tuple of allocated tensors."""

    def has_effect(self, *operands: Type | None) -> bool:
        return True

    def infer(self, function: Type, inputs: TupleType, outputs: TupleType) -> Type:
        results = Call().infer(function, *inputs.fields)
        if types.conflict(TupleType(fields_of(results)), outputs):
            raise IllTyped(f"the function gives {results}")
        return types.UNIT

    def run(self, function: Callable[..., Any], inputs: tuple[Any, ...], outputs: tuple[Array, ...]) -> tuple[()]:
        results = function(*inputs)
        for output, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=True):
            if not is_storage(output.base):
                raise ExecutionError("it can write only into a tensor that AllocTensor made")
            if output.shape != np.shape(result):
                raise ExecutionError(f"a result of shape {np.shape(result)} does not fit a tensor of {output.shape}")
            output[...] = result
        return ()


class Kill(MemoryOperator):
    """Drops a variable. Reading it afterwards is an error."""

    def has_effect(self, *operands: Type | None) -> bool:
        return True

    def infer(self, variable: Type) -> Type:
        return types.UNIT

    def run(self, value: Any) -> tuple[()]:
        return ()


def is_storage(array: object) -> bool:
    return isinstance(array, np.ndarray) and isinstance(array.base, memoryview) and array.dtype == _BYTE
