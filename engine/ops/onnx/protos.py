"""Types and attributes as ONNX messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, TensorShapeProto, TypeProto

from passlens.engine.errors import ModelError
from passlens.engine.ir import ANY, UNSIZED, Container, Dim, DType, Tensor, TensorType, Type, dtypes, sizes
from passlens.engine.ops.onnx import tensors

#: The kind and the field of an attribute that is one value of a Python type, and of one that is a list of them.
_SINGLE = {int: (AttributeProto.INT, "i"), float: (AttributeProto.FLOAT, "f"), str: (AttributeProto.STRING, "s")}
_LISTS = {
    int: (AttributeProto.INTS, "ints"),
    float: (AttributeProto.FLOATS, "floats"),
    str: (AttributeProto.STRINGS, "strings"),
}
_FIELDS = dict([*_SINGLE.values(), *_LISTS.values()])


def read_dtype(code: int) -> DType:
    try:
        return dtypes.dtype_of(code)
    except KeyError:
        raise ModelError(f"ONNX has no element type {code}") from None


def read_type(proto: TypeProto) -> Type:
    """A size without a usable name is UNSIZED. Maps, sparse tensors and opaque types are ANY."""
    kind = proto.WhichOneof("value")
    if kind == "tensor_type" and proto.tensor_type.elem_type:
        tensor = proto.tensor_type
        shape = tuple(map(_read_size, tensor.shape.dim)) if tensor.HasField("shape") else None
        return TensorType(read_dtype(tensor.elem_type), shape)
    if kind in ("sequence_type", "optional_type"):
        return Container(kind.removesuffix("_type"), read_type(getattr(proto, kind).elem_type))
    return ANY


def _read_size(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else UNSIZED
    name = dim.dim_param
    return UNSIZED if name in ("", "?", "-1") or isinstance(name, bytes) else sizes.named(name)


def type_proto(type_: Type) -> TypeProto | None:
    """All of a type that ONNX can state, or None if not even its element type is known."""
    proto = TypeProto()
    if isinstance(type_, TensorType):
        proto.tensor_type.elem_type = dtypes.onnx_code(type_.dtype)
        if type_.shape is not None:
            proto.tensor_type.shape.SetInParent()
            for dim in type_.shape:
                write_size(proto.tensor_type.shape.dim.add(), dim)
        return proto
    if isinstance(type_, Container) and type_.kind != "ref" and (element := type_proto(type_.element)):
        getattr(proto, f"{type_.kind}_type").elem_type.CopyFrom(element)
        return proto
    return None


def write_size(target: TensorShapeProto.Dimension, dim: Dim) -> None:
    """Runtimes take sizes with one name to be equal, which holds for the canonical text of an expression."""
    if not isinstance(dim, sizes.Expr):
        if dim >= 0:
            target.dim_value = dim
    elif not sizes.unknowns(dim):
        target.dim_param = dim.atom.name if dim.atom and dim.atom.name else dim.text


@lru_cache(1024)
def _shortest(bits: str) -> float:
    return float(str(np.float32(float.fromhex(bits))))


def read_float(value: float) -> float:
    """The shortest decimal with the same float32, so that a file's 1e-5 equals the 1e-5 of our source."""
    return _shortest(value.hex())


def read_attribute(proto: AttributeProto, read_tensor: Callable[[TensorProto], Tensor]) -> Any:
    """A number, a string, a Tensor or a tuple. What those cannot hold exactly stays the bytes of its message."""
    try:
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.INTS if proto.ints:
                return tuple(proto.ints)
            case AttributeProto.TENSOR:
                return read_tensor(proto.t)
            case AttributeProto.FLOAT:
                return read_float(proto.f)
            case AttributeProto.FLOATS if proto.floats:
                return tuple(map(read_float, proto.floats))
            case AttributeProto.STRING:
                return proto.s.decode()
            case AttributeProto.STRINGS if proto.strings:
                return tuple(text.decode() for text in proto.strings)
            case AttributeProto.TENSORS if proto.tensors:
                return tuple(map(read_tensor, proto.tensors))
    except UnicodeDecodeError:
        pass
    return proto.SerializeToString()


def is_empty_list(value: Any) -> bool:
    """Whether a value that `read_attribute` gave stands for a list of nothing."""
    if type(value) is not bytes:
        return value == ()
    proto = AttributeProto.FromString(value)
    return proto.type in dict(_LISTS.values()) and not getattr(proto, _FIELDS[proto.type])


def copy_tensor(target: TensorProto, tensor: Tensor) -> None:
    target.CopyFrom(tensors.to_proto(tensor.array))


def write_attribute(
    target: AttributeProto,
    name: str,
    value: Any,
    kind: int = AttributeProto.UNDEFINED,
    write_tensor: Callable[[TensorProto, Tensor], None] = copy_tensor,
) -> None:
    """The inverse of `read_attribute`. Without the `kind` that a schema asks for, the value's own type decides."""
    if isinstance(value, np.dtype):
        value = dtypes.onnx_code(value)
    if isinstance(value, bytes):
        target.ParseFromString(value)
    elif isinstance(value, Tensor):
        target.type = AttributeProto.TENSOR
        write_tensor(target.t, value)
    elif kind == AttributeProto.TYPE_PROTO:
        target.type = AttributeProto.TYPE_PROTO
        target.tp.CopyFrom(type_proto(value) or TypeProto())
    elif not isinstance(value, tuple):
        target.type = kind or _SINGLE[type(value)][0]  # type: ignore[assignment]
        setattr(target, _FIELDS[target.type], _stored(value, target.type == AttributeProto.INT))
    elif value and isinstance(value[0], Tensor):
        target.type = AttributeProto.TENSORS
        for tensor in value:
            write_tensor(target.tensors.add(), tensor)
    else:
        element = float if float in map(type, value) else type(value[0]) if value else int
        target.type = kind or _LISTS[element][0]  # type: ignore[assignment]
        getattr(target, _FIELDS[target.type]).extend(_stored(v, target.type == AttributeProto.INTS) for v in value)
    target.name = name


def _stored(value: Any, integer: bool) -> Any:
    return value.encode() if isinstance(value, str) else int(value) if integer else value
