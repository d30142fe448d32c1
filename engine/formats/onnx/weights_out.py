"""Writing tensors: protobuf gets a placeholder for each large one, whose data is streamed in afterwards."""

from __future__ import annotations

import io
from collections.abc import Sized
from pathlib import Path

from onnx import ModelProto, StringStringEntryProto, TensorProto

from passlens.engine.errors import ExportError
from passlens.engine.formats import external_data, files, limits
from passlens.engine.formats.onnx import wire
from passlens.engine.formats.tensor_bytes import TensorBytes, write_pieces
from passlens.engine.ir import Tensor, dtypes
from passlens.engine.ir.packing import packed
from passlens.engine.ops.onnx.protos import copy_tensor

# Runtimes map external data into memory, which needs offsets that are multiples of a page.
_PAGE = 4096
_DATA_TYPES = frozenset(TensorProto.DataType.values())


class WeightStream:
    """Collects the tensors of one model, and then writes the model."""

    def __init__(self) -> None:
        self._large: list[TensorBytes] = []
        self._numbers: dict[int, int] = {}

    def write_tensor(self, target: TensorProto, tensor: Tensor) -> None:
        if tensor.dtype == dtypes.STRING:
            copy_tensor(target, tensor)
            return
        target.dims.extend(tensor.shape)
        target.data_type = dtypes.onnx_code(tensor.dtype)
        if target.data_type not in _DATA_TYPES:
            raise ExportError(f"the installed onnx has no type {tensor.dtype}; install a later one")
        data = TensorBytes(tensor)
        if len(data) < wire.LARGE:
            target.raw_data = packed(tensor.array)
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
        write_pieces(whole := io.BytesIO(), pieces)
        return ModelProto.FromString(whole.getvalue())

    def save(self, skeleton: ModelProto, path: Path) -> None:
        encoded = memoryview(skeleton.SerializeToString())
        pieces = self._embedded(encoded)
        if sum(map(len, pieces)) <= limits.MAX_MESSAGE:
            with files.writing(path) as file:
                write_pieces(file, pieces)
        else:
            _, weights = self._external(encoded, "")
            external_data.save(path, lambda name: self._external(encoded, name)[0], weights)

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
