"""Reading a flatbuffer that may be damaged: every offset is checked, and the work is bounded by the file's size.

The schema package has no such checks, and importing its 250 modules takes longer than reading a model. So the few
tables that give a model its structure are read here by field number, and the package's modules for enumerations and
options are loaded one at a time.
"""

from __future__ import annotations

import importlib.util
import mmap
from functools import cache, cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from struct import calcsize, unpack_from
from typing import Any

import numpy as np

from passlens.engine.errors import ModelError
from passlens.engine.ir import Array
from passlens.engine.ir.open_file import Bytes, OpenFile

# The fields of each table in order, as far as we read them. `_` is one that is deprecated.
_FIELDS = {
    "Model": "version operator_codes subgraphs description buffers metadata_buffer metadata signature_defs",
    "SignatureDef": "inputs outputs signature_key _ subgraph_index",
    "TensorMap": "name tensor_index",
    "Metadata": "name buffer",
    "SubGraph": "tensors inputs outputs operators name",
    "OperatorCode": "deprecated_builtin_code custom_code version builtin_code",
    "Operator": "opcode_index inputs outputs builtin_options_type builtin_options custom_options custom_options_format "
    "mutating_variable_inputs intermediates large_custom_options_offset large_custom_options_size "
    "builtin_options_2_type builtin_options_2",
    # The last is `compression_type` in Circle.
    "Tensor": "shape type buffer name quantization is_variable sparsity shape_signature has_rank variant_tensors "
    "external_buffer",
    "Buffer": "data offset size",
    "QuantizationParameters": "min max scale zero_point details_type details quantized_dimension",
    "BlockwiseQuantization": "scales zero_points block_size block_shape",
    "SparsityParameters": "traversal_order block_map dim_metadata",
    "DimensionMetadata": "format dense_size array_segments_type array_segments array_indices_type array_indices",
    "IndexVector": "values",
}
SLOTS = {kind: {name: slot for slot, name in enumerate(names.split())} for kind, names in _FIELDS.items()}
# Parts of a flatbuffer may be shared, so a small file can claim any amount of work. Real ones need a tenth of this.
_WORK_PER_BYTE = 16
_FREE_WORK = 1 << 22
_WORK_PER_TABLE = 32
LONGEST_FLATBUFFER = 2**31
_LARGE_BUFFER = 1024


class DamagedFile(ModelError):
    """Raised for a flatbuffer that is damaged."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"it is cut short or damaged ({fault}); copy or convert it again")


class File:
    """The bytes of a model."""

    def __init__(self, data: Bytes) -> None:
        #: All the bytes, which may still be in a file.
        self.whole = data
        self.is_circle = bytes(data[4:8]) == b"CIR0"
        self._work_left = _FREE_WORK + _WORK_PER_BYTE * len(data)

    @cached_property
    def data(self) -> memoryview:
        """The flatbuffer in memory. The large buffers of an open file are left blank, and take no memory."""
        return _without_buffers(self.whole) if isinstance(self.whole, OpenFile) else self.whole

    def unpack(self, layout: str, position: int) -> tuple[Any, ...]:
        return unpack_from(layout, self.data, position)

    def root(self) -> Table:
        return Table(self, self.follow(0), "Model")

    def follow(self, position: int) -> int:
        if (target := position + self.unpack("<I", position)[0]) > len(self.whole):
            raise DamagedFile("an offset points outside the file")
        return target

    def view(self, start: int, count: int, dtype: Any) -> Array:
        span = self.span(start, length := count * np.dtype(dtype).itemsize)
        is_at_hand = length < _LARGE_BUFFER and span.stop <= len(self.data)
        return np.frombuffer((self.data if is_at_hand else self.whole)[span], dtype)

    def span(self, start: int, length: int) -> slice:
        if start + length > len(self.whole):
            raise DamagedFile("a list or a buffer ends past the end of the file")
        return slice(start, start + length)

    def spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise DamagedFile("its parts refer to each other far more often than those of any model")


class Table:
    """A table of the schema. An absent field is zero or empty."""

    __slots__ = ("_offsets", "_slots", "file", "position")

    def __init__(self, file: File, position: int, kind: str) -> None:
        file.spend(_WORK_PER_TABLE)
        self.file, self.position, self._slots = file, position, SLOTS[kind]
        vtable = position - file.unpack("<i", position)[0]
        if vtable < 0:
            raise DamagedFile("an offset points outside the file")
        count = min(max(file.unpack("<H", vtable)[0] // 2 - 2, 0), len(self._slots))
        self._offsets = file.unpack(f"<{count}H", vtable + 4) + (0,) * (len(self._slots) - count)

    def number(self, field: str, code: str) -> int:
        """A scalar, of the type that `code` stands for in `struct`."""
        offset = self._offsets[self._slots[field]]
        return offset and self.file.unpack(f"<{code}", self.position + offset)[0]

    def target(self, field: str) -> int:
        """Where a field points, or 0."""
        offset = self._offsets[self._slots[field]]
        return offset and self.file.follow(self.position + offset)

    def position_of(self, field: str) -> int:
        """Where a field that is present stands in the file."""
        return self.position + self._offsets[self._slots[field]]

    def array(self, field: str, dtype: str) -> Array:
        """A vector, as a view of the file."""
        return self.file.view(*self._vector(field), dtype)

    def _vector(self, field: str) -> tuple[int, int]:
        """Where the items of a vector start, and how many there are."""
        start = self.target(field)
        return start + 4, start and self.file.unpack("<I", start)[0]

    def numbers(self, field: str, dtype: str = "<i4") -> list[Any]:
        array = self.array(field, dtype)
        self.file.spend(array.nbytes)
        return array.tolist()

    def text(self, field: str) -> str:
        array = self.array(field, "u1")
        self.file.spend(array.size)
        return str(array.data, "utf-8", "replace")

    def table(self, field: str, kind: str) -> Table | None:
        position = self.target(field)
        return Table(self.file, position, kind) if position else None

    def tables(self, field: str, kind: str) -> Tables:
        return Tables(self, field, kind)

    def bytes_at(self, inline: str, offset: str, size: str) -> Array:
        return np.frombuffer(self.file.whole[self.span_of(inline, offset, size)], np.uint8)

    def span_of(self, inline: str, offset: str, size: str) -> slice:
        """The place of bytes that stand in the table or, in a model over 2 GB, past the flatbuffer."""
        start = self.number(offset, "Q")
        return self.file.span(start, self.number(size, "Q")) if start > 1 else self.file.span(*self._vector(inline))


class Tables:
    """A vector of tables, each read when it is asked for."""

    def __init__(self, parent: Table, field: str, kind: str) -> None:
        self._file, self._kind = parent.file, kind
        self._start, self._count = parent.target(field) + 4, len(parent.array(field, "<u4"))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Table:
        if not 0 <= index < self._count:
            raise DamagedFile(f"it refers to {self._kind} {index}, and has {self._count}")
        return Table(self._file, self._file.follow(self._start + 4 * index), self._kind)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(self._count))


class _Probe(File):
    """A file whose numbers are read one at a time, to find its buffers."""

    def unpack(self, layout: str, position: int) -> tuple[Any, ...]:
        return unpack_from(layout, self.whole[position : position + calcsize(layout)])

    def view(self, start: int, count: int, dtype: Any) -> Array:
        return np.frombuffer(self.whole[self.span(start, count * np.dtype(dtype).itemsize)], dtype)


def _without_buffers(file: OpenFile) -> memoryview:
    spans = (each.span_of("data", "offset", "size") for each in _Probe(file).root().tables("buffers", "Buffer"))
    blanks = sorted((span.start, span.stop) for span in spans if span.stop - span.start >= _LARGE_BUFFER)
    image, position = memoryview(mmap.mmap(-1, min(len(file), LONGEST_FLATBUFFER))), 0
    for start, stop in (*blanks, (len(file), len(file))):
        file.read_into(image[position:start], position)
        position = max(position, stop)
    return image.toreadonly()


def generated(name: str) -> Any:
    """A class of the schema package that imports no other."""
    return getattr(generated_module(name), name)


@cache
def generated_module(name: str) -> Any:
    package: Any = importlib.util.find_spec("circle_schema")
    spec: Any = PathFinder.find_spec(name, [str(Path(package.origin).parent / "v0_10" / "circle")])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def enumeration(name: str) -> dict[int, str]:
    return {
        code: member for member, code in vars(generated(name)).items() if isinstance(code, int) and member[0] != "_"
    }
