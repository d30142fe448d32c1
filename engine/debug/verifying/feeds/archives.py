"""Arrays by name in .npz, .npy and .pb files. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from passlens.engine.debug.values.elements import as_numpy_type
from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.formats.files import Role, protect, writing
from passlens.engine.ir import Array, Container, Type, dtypes
from passlens.engine.ir.types import ANY

ENDINGS = (".npz", ".npy", ".pb")
#: What reading a damaged zip file may raise.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)
# numpy reads the header of an array as a Python literal, and believes the size in it.
_HEADER_ERRORS = (SyntaxError, TokenError, TypeError, OverflowError, MemoryError)


def read_tensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The tensors in an .npz, an .npy or a .pb file, or in all those under a folder, by name.

    A tensor that has no name of its own gets that of its file, from the folder down and without the ending.
    """
    path = Path(path)
    if not path.is_dir():
        return _read_file(path, path.stem)
    if not (files := tensor_files(path)):
        raise ExecutionError(f"the folder {path} holds no .npz, .npy or .pb file")
    tensors: dict[str, Array] = {}
    for file in files:
        found = _read_file(file, file.relative_to(path).with_suffix("").as_posix())
        if repeated := sorted(found.keys() & tensors.keys()):
            raise ExecutionError(f"{file} is not the only file in {path} that holds {repeated[0]!r}; give one of them")
        tensors |= found
    return tensors


def tensor_files(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.rglob("[!.]*")) if file.suffix.lower() in ENDINGS and file.is_file()]


def _read_file(path: Path, unnamed: str) -> dict[str, Array]:
    protect(path, Role.FEED)
    if path.suffix.lower() == ".pb":
        name, array = read_message(path, ANY)
        return {name or unnamed: array}
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {unnamed: np.lib.format.read_array(file, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
    except (*ZIP_ERRORS, *_HEADER_ERRORS) as error:
        cause = getattr(error, "strerror", None) or error
        if "allow_pickle" in str(cause):
            cause = "it holds Python objects, such as a dict, and loading those could run code"
        raise ExecutionError(
            f"cannot read {path}: {cause}; save plain arrays with numpy.savez(file, NAME=array)"
        ) from error


def read_message(path: Path, type_: Type | None) -> tuple[str, Any]:
    """The name and the value in a file of ONNX's test data. Only the `type_` tells which message the file holds.

    With no type, only the name is read, and only if the file holds a tensor.
    """
    import onnx
    from google.protobuf.message import DecodeError

    protect(path, Role.FEED)
    kind = type_.kind if isinstance(type_, Container) else "tensor"
    messages: dict[str, tuple[Any, Any]] = {
        "sequence": (onnx.SequenceProto, onnx.numpy_helper.to_list),
        "optional": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
    }
    proto, convert = messages.get(kind, (onnx.TensorProto, onnx.numpy_helper.to_array))
    try:
        message = proto.FromString(path.read_bytes())
        if type_ is None:
            return message.name if isinstance(message.name, str) else "", None
        if _refers_to_files(message):
            raise ValueError("its elements are in another file")
        return message.name, convert(message)
    except (DecodeError, OSError, ValueError, TypeError, KeyError, MemoryError) as error:
        if type_ is None:
            return "", None
        cause = getattr(error, "strerror", None) or error
        raise ExecutionError(f"cannot read {path} as an ONNX {proto.__name__}: {cause}") from error


def _refers_to_files(message: Any) -> bool:
    """onnx would open whichever file a tensor names."""
    if hasattr(message, "data_location"):
        return bool(message.data_location)
    inner = (value for field, value in message.ListFields() if field.message_type)
    return any(any(map(_refers_to_files, [each] if hasattr(each, "ListFields") else each)) for each in inner)


def write_arrays(path: str | os.PathLike[str], values: Mapping[str, Any]) -> None:
    """The items of a sequence are written as NAME.0, NAME.1 and so on. `numpy.savez` cannot take every name."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in flattened(values):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)


def flattened(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Maps with the same keys, such as ZipMap's, become one table with a row for each, and NAME.keys."""
    for name, value in values.items():
        maps = value if isinstance(value, list) else [value]
        if maps and all(isinstance(each, dict) and list(each) == list(maps[0]) for each in maps):
            rows = np.array([list(each.values()) for each in maps])
            yield name, _as_tensor(rows if maps is value else rows[0])
            yield f"{name}.keys", _as_tensor(np.array(list(maps[0])))
        elif isinstance(value, list | tuple):
            yield from flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, np.ndarray):
            yield name, value
        elif value is not None:
            raise ExportError(f"{name} is not made of tensors, so it cannot be written as arrays")


def _as_tensor(array: Array) -> Array:
    """Python's floats in a map stand for float32."""
    return array.astype({"U": dtypes.STRING, "f": np.dtype(np.float32)}.get(array.dtype.kind, array.dtype))


def _storable(array: Array) -> Array:
    """The format has no names for the narrow types, and would pickle strings that are objects."""
    return array.astype(str) if array.dtype == dtypes.STRING else as_numpy_type(array)
