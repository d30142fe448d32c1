"""Arrays as ONNX's tensors store them. onnx's own helpers know the narrow types only in its newer releases."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from passlens.engine.ir import Array, DType, dtypes
from passlens.engine.ops.casts import is_native


def packed(array: Array) -> bytes:
    """The elements in row-major order. Those under 8 bits share bytes, the first in the lowest bits."""
    if (bits := dtypes.bits(array.dtype)) >= 8:
        return array.tobytes()
    codes = np.ascontiguousarray(array).reshape(-1).view(np.uint8) & (1 << bits) - 1
    return _regrouped(codes, bits, 8)[: dtypes.stored_bytes(array.dtype, array.size)].tobytes()


def unpacked(data: bytes | memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The inverse of `packed`. It is a view, unless numpy has to give each element a byte of its own."""
    if (bits := dtypes.bits(dtype)) >= 8:
        return np.frombuffer(data, dtype).reshape(shape)
    return _regrouped(np.frombuffer(data, np.uint8), 8, bits)[: math.prod(shape)].view(dtype).reshape(shape)


def _regrouped(codes: Array, old: int, new: int) -> Array:
    """A stream of numbers of `old` bits as one of `new` bits, with zeros after its end."""
    period = math.lcm(old, new)
    rows = np.pad(codes, (0, -len(codes) % (period // old))).reshape(-1, period // old)
    words: Array = np.zeros(len(rows), np.uint8 if period == 8 else np.uint32)
    for at, column in enumerate(rows.T):
        words |= column.astype(words.dtype) << at * old
    parts = [(words >> shift & (1 << new) - 1).astype(np.uint8) for shift in range(0, period, new)]
    return np.stack(parts, 1).reshape(-1)


def from_typed_field(proto: TensorProto, dtype: DType) -> Array:
    """The array of a tensor that has no `raw_data`. The bits of narrow types are in `int32_data`."""
    if is_native(dtype):
        return numpy_helper.to_array(proto)
    codes, shape = np.array(proto.int32_data, np.int64).astype(f"u{dtype.itemsize}"), tuple(proto.dims)
    return unpacked(codes.data, dtype, shape) if dtypes.bits(dtype) in (2, 4) else codes.view(dtype).reshape(shape)


def to_proto(array: Array, name: str = "") -> TensorProto:
    if is_native(array.dtype):
        return numpy_helper.from_array(array, name)
    return TensorProto(
        name=name or None, dims=array.shape, data_type=dtypes.onnx_code(array.dtype), raw_data=packed(array)
    )
