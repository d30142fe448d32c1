"""Element types. They are numpy's own, with ml_dtypes' for the narrow ones and `object` for strings."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np

#: A numpy element type.
DType: TypeAlias = np.dtype[Any]
#: A numpy array.
Array: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

# ONNX's TensorProto.DataType code, our short name, numpy's name, and the bits that one element takes when stored.
_TABLE = (
    (1, "f32", "float32", 32),
    (2, "u8", "uint8", 8),
    (3, "i8", "int8", 8),
    (4, "u16", "uint16", 16),
    (5, "i16", "int16", 16),
    (6, "i32", "int32", 32),
    (7, "i64", "int64", 64),
    (8, "string", "object", 64),
    (9, "bool", "bool", 8),
    (10, "f16", "float16", 16),
    (11, "f64", "float64", 64),
    (12, "u32", "uint32", 32),
    (13, "u64", "uint64", 64),
    (14, "c64", "complex64", 64),
    (15, "c128", "complex128", 128),
    (16, "bf16", "bfloat16", 16),
    (17, "f8e4m3fn", "float8_e4m3fn", 8),
    (18, "f8e4m3fnuz", "float8_e4m3fnuz", 8),
    (19, "f8e5m2", "float8_e5m2", 8),
    (20, "f8e5m2fnuz", "float8_e5m2fnuz", 8),
    (21, "u4", "uint4", 4),
    (22, "i4", "int4", 4),
    (23, "f4e2m1", "float4_e2m1fn", 4),
    (24, "f8e8m0", "float8_e8m0fnu", 8),
    (25, "u2", "uint2", 2),
    (26, "i2", "int2", 2),
    (27, "f6e2m3", "float6_e2m3fn", 6),
    (28, "f6e3m2", "float6_e3m2fn", 6),
)
_BY_NUMPY_NAME = {row[2]: row for row in _TABLE}
_NUMPY_NAMES = {key: numpy_name for code, short, numpy_name, _ in _TABLE for key in (code, short)}
SHORT_NAMES = tuple(short for _, short, _, _ in _TABLE)


@cache
def dtype_of(key: int | str) -> DType:
    """The element type with this ONNX code or short name. Raises KeyError if there is none."""
    name = _NUMPY_NAMES[key]
    if name in np.sctypeDict:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


@cache
def onnx_code(dtype: DType) -> int:
    return _BY_NUMPY_NAME[dtype.name][0]


@cache
def short_name(dtype: DType) -> str:
    return _BY_NUMPY_NAME[dtype.name][1]


@cache
def bits(dtype: DType) -> int:
    return _BY_NUMPY_NAME[dtype.name][3]


def stored_bytes(dtype: DType, count: Any) -> Any:
    """The bytes of so many elements, which may be a symbolic size, with narrow ones packed."""
    return (count * bits(dtype) + 7) // 8


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    count = 1 << bits(dtype)
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


@cache
def greatest_float(dtype: DType) -> float:
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
