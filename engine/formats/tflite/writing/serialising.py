"""Laying a model out as a flatbuffer.

The flatbuffer's builder never sees the data of constants. That follows the tables, each piece aligned, and is streamed
into the file. While the whole is under 2 GB the tables point at it as ordinary vectors. Past that they hold its offset
in the file, as the schema provides.
"""

from __future__ import annotations

import copy
import io
import shutil
import struct
import zipfile
import zlib
from collections.abc import Sequence, Sized
from typing import IO, Any, NamedTuple

import flatbuffers
import numpy as np

from passlens.engine.errors import ExportError
from passlens.engine.formats.tensor_bytes import TensorBytes, write_pieces
from passlens.engine.formats.tflite import tables
from passlens.engine.formats.tflite.operator_options import UNIONS, options_record, usual_table
from passlens.engine.formats.tflite.reader import CUSTOM_CODE, LONG_CODE
from passlens.engine.formats.tflite.tables import SLOTS, File, Table, enumeration, generated
from passlens.engine.formats.tflite.tensors import BLOCKWISE, INDEX_TYPES, element_code
from passlens.engine.formats.tflite.writing.records import (
    WrittenModel,
    WrittenOperator,
    WrittenSignature,
    WrittenSubgraph,
    WrittenTensor,
)
from passlens.engine.formats.tflite.writing.versions import version_of
from passlens.engine.ir import Refusal, Tensor, dtypes
from passlens.engine.ops import SparseLevels

#: What the schema asks of a buffer's data.
ALIGNMENT = 16
#: XNNPACK may read this far past the end of a constant.
_SLACK = 16
_RESOURCE = 13
_SCHEMA_VERSIONS = {False: 3, True: 0}


class _Number(NamedTuple):
    """A scalar field, with the builder's name for its type."""

    kind: str
    value: int


def serialise(model: WrittenModel, file: IO[bytes]) -> None:
    flat = _Flatbuffer(model, is_large=False)
    if len(flat.content) + sum(len(piece) + 2 * ALIGNMENT for piece in flat.pieces) >= tables.LONGEST_FLATBUFFER:
        flat = _Flatbuffer(model, is_large=True)
    write_pieces(file, flat.laid_out())
    if model.attached:
        _attach(model.attached, file)


def _attach(archive: bytes, file: IO[bytes]) -> None:
    """Append the files of a zip archive. Its offsets count from the start of the model, so it is made anew."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(file, "w") as new:
            for entry in old.infolist():
                with old.open(entry) as source, new.open(copy.copy(entry), "w") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, EOFError, zlib.error) as error:
        raise ExportError(f"the files that are attached to the model cannot be read: {error}") from error


class _Flatbuffer:
    """The tables of a model, and the data of each of its buffers but the first."""

    def __init__(self, model: WrittenModel, is_large: bool) -> None:
        self._b, self._is_circle, self._is_large = flatbuffers.Builder(1 << 16), model.is_circle, is_large
        self.pieces: list[Sized] = []
        self._buffers: dict[Tensor, int] = {}
        self._codes: dict[tuple[str, bool], int] = {}
        self._versions: dict[tuple[str, bool], int] = {}
        subgraphs = list(map(self._subgraph, model.subgraphs))
        metadata = [
            self._table("Metadata", name=self._text(name), buffer=_Number("Uint32", self._buffer(content)))
            for name, content in model.metadata
        ]
        # Each field has a value that the builder does not leave out, until the data has a place.
        unplaced = {"offset": _Number("Uint64", 1), "size": _Number("Uint64", 1)}
        unplaced = unplaced if is_large else {"data": _Number("Uint32", 1)}
        buffers = [self._table("Buffer"), *(self._table("Buffer", **unplaced) for _ in self.pieces)]
        root = self._table(
            "Model",
            version=_Number("Uint32", _SCHEMA_VERSIONS[model.is_circle]),
            operator_codes=self._tables([self._code(*key) for key in self._codes]),
            subgraphs=self._tables(subgraphs),
            description=self._text(model.description),
            buffers=self._tables(buffers),
            metadata=metadata and self._tables(metadata),
            signature_defs=model.signatures and self._tables(list(map(self._signature, model.signatures))),
        )
        self._b.Finish(root, b"CIR0" if model.is_circle else b"TFL3")
        self.content: bytearray = self._b.Output()

    def laid_out(self) -> list[Sized]:
        """The pieces of the file in order, with the buffers' tables pointed at their data."""
        content, end, laid = self.content, len(self.content), list[Sized]()
        buffers: list[Table] = list(File(memoryview(content)).root().tables("buffers", "Buffer"))
        for buffer, piece in zip(buffers[1:], self.pieces, strict=True):
            length = b"" if self._is_large else struct.pack("<I", len(piece))
            start = -(-(end + len(length)) // ALIGNMENT) * ALIGNMENT
            if self._is_large:
                struct.pack_into("<Q", content, buffer.position_of("offset"), start)
                struct.pack_into("<Q", content, buffer.position_of("size"), len(piece))
            else:
                field = buffer.position_of("data")
                struct.pack_into("<I", content, field, start - len(length) - field)
            laid += length.rjust(start - end, b"\0"), piece
            end = start + len(piece)
        return [content, *laid, bytes(_SLACK)]

    def _table(self, kind: str, **fields: Any) -> int:
        """A table from numbers, and from the offsets of what was built before. Anything false is left out."""
        b, slots = self._b, SLOTS[kind]
        b.StartObject(len(slots) + 1)
        for name, value in fields.items():
            if isinstance(value, _Number):
                getattr(b, f"Prepend{value.kind}Slot")(slots[name], value.value, 0)
            elif value:
                b.PrependUOffsetTRelativeSlot(slots[name], value, 0)
        return int(b.EndObject())

    def _tables(self, offsets: Sequence[int]) -> int:
        self._b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._b.PrependUOffsetTRelative(offset)
        return int(self._b.EndVector())

    def _vector(self, values: Any, dtype: str = "<i4") -> int:
        try:
            return int(self._b.CreateNumpyVector(np.array(values, dtype)))
        except OverflowError as error:
            raise ExportError(f"the sizes {list(values)} do not fit in the 32 bits that the format has") from error

    def _text(self, text: str) -> int:
        return int(self._b.CreateString(text, errors="replace"))

    def _buffer(self, piece: Sized) -> int:
        if not len(piece):
            return 0
        self.pieces.append(piece)
        return len(self.pieces)

    def _data(self, tensor: Tensor) -> int:
        if tensor not in self._buffers:
            is_text = tensor.dtype == dtypes.STRING
            self._buffers[tensor] = self._buffer(_strings(tensor) if is_text else TensorBytes(tensor))
        return self._buffers[tensor]

    def _subgraph(self, graph: WrittenSubgraph) -> int:
        return self._table(
            "SubGraph",
            tensors=self._tables(list(map(self._tensor, graph.tensors))),
            inputs=self._vector(graph.inputs),
            outputs=self._vector(graph.outputs),
            operators=self._tables([self._operator(each, graph) for each in graph.operators]),
            name=self._text(graph.name),
        )

    def _tensor(self, tensor: WrittenTensor) -> int:
        data, sparsity = tensor.data, 0
        if tensor.is_sparse and data and (storage := data.storage):
            parts: Any = storage.operands
            data, sparsity = parts[0], self._sparsity(storage.op, *parts)  # type: ignore[arg-type]
        try:
            code = _RESOURCE if tensor.dtype is None else element_code(tensor.dtype, self._is_circle)
        except Refusal as refusal:
            raise ExportError(f"the tensor {tensor.name} cannot be written: {refusal}") from None
        return self._table(
            "Tensor",
            shape=self._vector(tensor.shape or ()),
            buffer=_Number("Uint32", self._data(data) if data else 0),
            name=self._text(tensor.name),
            quantization=self._quantisation(tensor),
            sparsity=sparsity,
            shape_signature=tensor.signature and self._vector(tensor.signature),
            type=_Number("Int8", code),
            is_variable=_Number("Bool", tensor.is_variable),
            has_rank=_Number("Bool", tensor.shape is not None),
        )

    def _quantisation(self, tensor: WrittenTensor) -> int:
        if tensor.blocks:
            size, scales, zero_points = (_Number("Int32", each) for each in tensor.blocks)
            details = self._table("BlockwiseQuantization", scales=scales, zero_points=zero_points, block_size=size)
            kind = _Number("Uint8", BLOCKWISE[self._is_circle])
            return self._table("QuantizationParameters", details=details, details_type=kind)
        fields: dict[str, Any] = {}
        if tensor.range:
            fields["min"], fields["max"] = (self._vector([end], "<f4") for end in tensor.range)
        if quant := tensor.quant:
            fields["scale"] = self._vector(quant.scale, "<f4")
            fields["zero_point"] = self._vector(quant.zero_point, "<i8")
            fields["quantized_dimension"] = _Number("Int32", (quant.axis or 0) % max(len(tensor.shape or ()), 1))
        return self._table("QuantizationParameters", **fields) if fields else 0

    def _sparsity(self, form: SparseLevels, values: Tensor, *lists: Tensor) -> int:
        form.check(values.size, *(each.array for each in lists))
        levels, waiting = [], iter(lists)
        for size, _, is_compressed in form.levels():
            fields: dict[str, Any] = {"format": _Number("Int8", 1)} if is_compressed else {}
            for part in ("array_segments", "array_indices") if is_compressed else ():
                indices = next(waiting).array
                code = next((code for code, dtype in INDEX_TYPES.items() if indices.dtype == dtype), 1)
                fields[part] = self._table("IndexVector", values=self._vector(indices, INDEX_TYPES[code]))
                fields[f"{part}_type"] = _Number("Uint8", code)
            levels.append(self._table("DimensionMetadata", **fields or {"dense_size": _Number("Int32", size)}))
        return self._table(
            "SparsityParameters",
            traversal_order=self._vector(form.order),
            block_map=form.block_map and self._vector(form.block_map),
            dim_metadata=self._tables(levels),
        )

    def _operator(self, operator: WrittenOperator, graph: WrittenSubgraph) -> int:
        call, fields = operator.call, dict[str, Any]()
        key = call.name, call.custom is not None
        self._versions[key] = max(self._versions.get(key, 1), call.version or version_of(operator, graph.tensors))
        if call.custom:
            fields["custom_options"] = self._b.CreateByteVector(call.custom)
        if table := call.table or (call.options and usual_table(call.name)):
            field, code = next(
                (field, code) for field, union in UNIONS.items() if (code := getattr(generated(union), table, 0))
            )
            fields[field] = options_record(table, call.options).Pack(self._b)
            fields[f"{field}_type"] = _Number("Uint8", code)
        return self._table(
            "Operator",
            opcode_index=_Number("Uint32", self._codes.setdefault(key, len(self._codes))),
            inputs=self._vector(operator.inputs),
            outputs=self._vector(operator.outputs),
            intermediates=operator.intermediates and self._vector(operator.intermediates),
            **fields,
        )

    def _code(self, name: str, is_custom: bool) -> int:
        numbers = {each: number for number, each in enumeration("BuiltinOperator").items()}
        number = CUSTOM_CODE if is_custom else numbers[name] if name in numbers else int(name.removeprefix("BUILTIN_"))
        return self._table(
            "OperatorCode",
            custom_code=is_custom and self._text(name),
            version=_Number("Int32", self._versions[name, is_custom]),
            builtin_code=_Number("Int32", number),
            deprecated_builtin_code=_Number("Int8", min(number, LONG_CODE)),
        )

    def _signature(self, signature: WrittenSignature) -> int:
        def mapped(pairs: list[tuple[str, int]]) -> int:
            return self._tables(
                [
                    self._table("TensorMap", name=self._text(name), tensor_index=_Number("Uint32", at))
                    for name, at in pairs
                ]
            )

        return self._table(
            "SignatureDef",
            inputs=mapped(signature.inputs),
            outputs=mapped(signature.outputs),
            signature_key=self._text(signature.key),
            subgraph_index=_Number("Uint32", signature.subgraph),
        )


def _strings(tensor: Tensor) -> bytes:
    """Their number, the offset of each and of the end, and then their bytes."""
    encoded = [each if isinstance(each, bytes) else each.encode(errors="surrogateescape") for each in tensor.array.flat]
    offsets = np.cumsum([4 * (len(encoded) + 2), *map(len, encoded)])
    return np.array([len(encoded), *offsets], "<i4").tobytes() + b"".join(encoded)
