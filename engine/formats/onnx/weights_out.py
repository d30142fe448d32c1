"""Writing tensors: protobuf gets a placeholder for each large one, whose data is streamed in afterwards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, StringStringEntryProto, TensorProto

from passlens.engine.errors import ExportError
from passlens.engine.formats import files, limits
from passlens.engine.formats.onnx import external_data, wire
from passlens.engine.ir import Array, Tensor, dtypes
from passlens.engine.ops.onnx.protos import copy_tensor
from passlens.engine.ops.onnx.tensors import packed

# Runtimes map external data into memory, which needs offsets that are multiples of a page.
_PAGE = 4096
# Copying a transposed matrix so many columns at a time stays in the cache, and is several times faster.
_STRIP = 32


class _Data:
    """The bytes of a tensor, which are not made until they are written."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return dtypes.stored_bytes(self.tensor.dtype, self.tensor.size)

    def read(self) -> Any:
        array = self.tensor.array
        if dtypes.bits(array.dtype) < 8:
            return packed(array)
        return _row_major(array).reshape(-1).view(np.uint8).data


class WeightStream:
    """Collects the tensors of one model, and then writes the model."""

    def __init__(self) -> None:
        self._large: list[_Data] = []
        self._numbers: dict[int, int] = {}

    def write_tensor(self, target: TensorProto, tensor: Tensor) -> None:
        if tensor.dtype == dtypes.STRING:
            copy_tensor(target, tensor)
            return
        target.dims.extend(tensor.shape)
        target.data_type = dtypes.onnx_code(tensor.dtype)
        if target.data_type not in TensorProto.DataType.values():
            raise ExportError(f"the installed onnx has no type {tensor.dtype}; install a later one")
        data = _Data(tensor)
        if len(data) < wire.LARGE:
            target.raw_data = bytes(data.read())
            return
        # One tensor has one placeholder, so that equal functions are equal messages.
        number = self._numbers.setdefault(id(tensor), len(self._large))
        if number == len(self._large):
            self._large.append(data)
        target.raw_data = number.to_bytes(wire.LARGE)

    def to_proto(self, skeleton: ModelProto) -> ModelProto:
        pieces = self._embedded(memoryview(skeleton.SerializeToString()))
        if sum(map(len, pieces)) > limits.MAX_MESSAGE:
            raise ExportError("the model is over 2 GB, which one ModelProto cannot hold; save it to an .onnx file")
        return ModelProto.FromString(b"".join(_chunks(pieces)))

    def save(self, skeleton: ModelProto, path: Path) -> None:
        encoded = memoryview(skeleton.SerializeToString())
        pieces = self._embedded(encoded)
        if sum(map(len, pieces)) <= limits.MAX_MESSAGE:
            with files.writing(path) as file:
                file.writelines(_chunks(pieces))
        else:
            _, weights = self._external(encoded, "")
            external_data.save(path, lambda name: _chunks(self._external(encoded, name)[0]), _chunks(weights))

    def _embedded(self, skeleton: memoryview) -> list[Sized]:
        def embed(start: int, end: int) -> list[Sized]:
            data = self._large[int.from_bytes(skeleton[start:end])]
            return [wire.header(wire.RAW_DATA, len(data)), data]

        return wire.splice(skeleton, embed)

    def _external(self, skeleton: memoryview, location: str) -> tuple[list[Sized], list[Sized]]:
        outside: list[Sized] = []
        offset = 0

        def refer(start: int, end: int) -> list[Sized]:
            nonlocal offset
            data = self._large[int.from_bytes(skeleton[start:end])]
            padding = -offset % _PAGE
            place = {"location": location, "offset": offset + padding, "length": len(data)}
            outside.extend((bytes(padding), data))
            offset += padding + len(data)
            entries = [StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()]
            return [TensorProto(external_data=entries, data_location=TensorProto.EXTERNAL).SerializeToString()]

        return wire.splice(skeleton, refer), outside


def _row_major(array: Array) -> Array:
    if array.ndim != 2 or array.flags.c_contiguous or not array.flags.f_contiguous:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    width = max(_STRIP, _PAGE // len(array))
    for start in range(0, array.shape[1], width):
        copy[:, start : start + width] = array[:, start : start + width]
    return copy


def _chunks(pieces: Iterable[Sized]) -> Iterator[Any]:
    return (piece.read() if isinstance(piece, _Data) else piece for piece in pieces)
