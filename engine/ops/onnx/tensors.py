"""Arrays as ONNX's tensors store them. onnx's own helpers know the narrow types only in its newer releases."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto

from passlens.engine.ir import Array, DType, dtypes
from passlens.engine.ir.packing import packed, unpacked
from passlens.engine.ops.casts import is_native

# The commonest types, for which onnx's helpers need not be imported.
_OWN_FIELDS = {dtypes.FLOAT32: "float_data", dtypes.INT64: "int64_data"}
_IN_INT32_DATA = {dtypes.INT32, *map(dtypes.dtype_of, ("i8", "u8", "i16", "u16"))}


def from_typed_field(proto: TensorProto, dtype: DType) -> Array:
    """The array of a tensor that has no `raw_data`. The bits of narrow types are in `int32_data`."""
    if field := _OWN_FIELDS.get(dtype):
        return np.array(getattr(proto, field)[:], dtype).reshape(tuple(proto.dims))
    if is_native(dtype) and dtype not in _IN_INT32_DATA:
        return onnx.numpy_helper.to_array(proto)
    codes, shape = np.array(proto.int32_data, np.int64).astype(f"u{dtype.itemsize}"), tuple(proto.dims)
    return unpacked(codes.data, dtype, shape) if dtypes.bits(dtype) in (2, 4) else codes.view(dtype).reshape(shape)


def to_proto(array: Array, name: str = "") -> TensorProto:
    if array.dtype == dtypes.STRING:
        return onnx.numpy_helper.from_array(array, name)
    return TensorProto(
        name=name or None, dims=array.shape, data_type=dtypes.onnx_code(array.dtype), raw_data=packed(array)
    )
