"""Reading tensors: they stay in the model's bytes or in an external file's, wherever the layout allows."""

from __future__ import annotations

import math
from collections.abc import Sized

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto

from passlens.engine.errors import ModelError
from passlens.engine.formats.external_data import WeightFiles
from passlens.engine.formats.limits import MAX_DENSE
from passlens.engine.formats.onnx import wire
from passlens.engine.formats.options import LoadOptions, MissingWeights
from passlens.engine.ir import Tensor, TensorType, dtypes
from passlens.engine.ir.open_file import Bytes
from passlens.engine.ir.types import MAX_RANK
from passlens.engine.ops import MissingData, SparseCoordinates
from passlens.engine.ops.onnx import tensors
from passlens.engine.ops.onnx.protos import read_dtype

_NO_BYTES = memoryview(b"")


def parse_skeleton(data: Bytes) -> ModelProto:
    """The model without its large tensors' data. Each has a `segment` that says where in `data` that is."""

    def note_place(start: int, end: int) -> list[Sized]:
        # No file has a negative end, so the two uses of the field cannot be confused.
        return [TensorProto(segment=TensorProto.Segment(begin=start, end=-end)).SerializeToString()]

    return ModelProto.FromString(b"".join(wire.splice(data, note_place)))  # type: ignore[arg-type]


class Weights:
    """Reads the tensors of one model."""

    def __init__(self, options: LoadOptions, buffer: Bytes = _NO_BYTES) -> None:
        self._options = options
        self._buffer = buffer
        self._files = WeightFiles(options)
        #: Exporters repeat a few small tensors thousands of times.
        self._small: dict[tuple[bytes, TensorType], Tensor] = {}
        #: What is wrong with each tensor that was let pass under `keep_faults`.
        self.faults: dict[Tensor, str] = {}

    def read(self, proto: TensorProto, name: str = "") -> Tensor:
        name = name or proto.name
        try:
            type_ = TensorType(read_dtype(proto.data_type), _shape(proto))
            if proto.data_location == TensorProto.EXTERNAL:
                return self._external(proto, name, type_)
            if proto.HasField("segment") and proto.segment.end < 0:
                return _tensor(self._buffer, proto.segment.begin, -proto.segment.end - proto.segment.begin, type_)
            if proto.HasField("raw_data"):
                return self._raw(proto.raw_data, type_)
            return Tensor(tensors.from_typed_field(proto, type_.dtype))
        except (ValueError, TypeError) as error:
            raise ModelError(f"the tensor {name} is damaged: {error}") from error

    def read_sparse(self, proto: SparseTensorProto, name: str = "") -> Tensor:
        name = name or proto.values.name
        values, coordinates = self.read(proto.values, name), self.read(proto.indices, name)
        try:
            shape = _shape(proto)
            if (part := values if values.derivation else coordinates).derivation:  # its file is missing
                whole = Tensor.derived(part.derivation.op, (), values.type.with_shape(shape))
                self.faults |= {whole: self.faults[part]} if part in self.faults else {}
                return whole
            indices = coordinates.array
            if math.prod(shape) * values.dtype.itemsize > MAX_DENSE:
                raise ValueError(f"its shape {list(shape)} takes more than {MAX_DENSE >> 30} GB")
            if indices.shape not in (values.shape, (*values.shape, len(shape))) or len(values.shape) != 1:
                raise ValueError("it does not have one index for each value")
            axes = shape if indices.ndim == 2 else (math.prod(shape),)
            positions = np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), axes).astype(np.int64)
        except (ValueError, TypeError) as error:
            raise ModelError(f"the sparse tensor {name} cannot be read: {error}") from error
        return Tensor.derived(
            SparseCoordinates(shape=shape), (values, Tensor(positions)), values.type.with_shape(shape)
        )

    def _raw(self, data: bytes, type_: TensorType) -> Tensor:
        if len(data) >= wire.LARGE:
            return _tensor(memoryview(data), 0, len(data), type_)
        if (tensor := self._small.get((data, type_))) is None:
            tensor = self._small[data, type_] = _tensor(memoryview(data), 0, len(data), type_)
        return tensor

    def _external(self, proto: TensorProto, name: str, type_: TensorType) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
        length = int(entries.get("length") or 0) or _stored_size(type_)
        if not location or offset < 0 or length < 0:
            raise ValueError("it does not say where its data is")
        missing = Tensor.derived(MissingData(weight=name, file=location, offset=offset), (), type_)
        try:
            data = self._files.named(location)
        except MissingWeights:
            if not self._options.without_weights:
                if not self._options.keep_faults:
                    raise
                self.faults[missing] = f"the weight {name} is in {location}, which is missing"
            return missing
        if bytes(data[:23]) == b"version https://git-lfs":
            fault = f"{location} is a Git LFS pointer; fetch the weights with `git lfs pull`"
        elif offset + length > len(data):
            fault = f"{location} is cut short: it has {len(data)} bytes, and {name} ends at {offset + length}"
        else:
            return _tensor(data, offset, length, type_)
        if not self._options.without_weights:
            if not self._options.keep_faults:
                raise ModelError(fault)
            self.faults[missing] = fault
        return missing


def _shape(proto: TensorProto | SparseTensorProto) -> tuple[int, ...]:
    shape = tuple(proto.dims)
    if len(shape) > MAX_RANK or (shape and min(shape) < 0):
        raise ValueError(f"no tensor has the shape {list(shape[: MAX_RANK + 1])}")
    return shape


def _stored_size(type_: TensorType) -> int:
    return dtypes.stored_bytes(type_.dtype, math.prod(type_.static_shape or ()))


def _tensor(data: Bytes, offset: int, length: int, type_: TensorType) -> Tensor:
    if length != (size := _stored_size(type_)):
        raise ValueError(f"{type_} takes {size} bytes, but it has {length}")
    return Tensor.at(data, offset, type_)
