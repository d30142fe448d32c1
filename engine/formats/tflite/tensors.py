"""The types, quantisation and data of a file's tensors."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.formats import limits, wellformed
from passlens.engine.formats.tflite.tables import DamagedFile, Table, Tables
from passlens.engine.ir import (
    ANY,
    UNSIZED,
    Array,
    DType,
    Quantisation,
    Refusal,
    Tensor,
    TensorType,
    Type,
    dtypes,
    sizes,
)
from passlens.engine.ir.types import MAX_RANK
from passlens.engine.ops import SparseLevels

#: By TensorType. Those from 19 on are TFLite's alone, and the negative one is Circle's.
ELEMENT_TYPES = {
    0: "f32", 1: "f16", 2: "i32", 3: "u8", 4: "i64", 5: "string", 6: "bool", 7: "i16", 8: "c64", 9: "i8", 10: "f64",
    11: "c128", 12: "u64", 15: "u32", 16: "u16", 17: "i4", 18: "bf16", 19: "i2", 20: "u4", 21: "f8e4m3fn",
    22: "f8e5m2", -1: "u4",
}  # fmt: skip
INDEX_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}
#: The member of QuantizationDetails, by whether the file is Circle.
BLOCKWISE = {False: 2, True: 3}


def element_code(dtype: DType, is_circle: bool = False) -> int:
    """The member of TensorType. Refuses if the schema has none."""
    name = dtypes.short_name(dtype)
    codes = (code for code, each in ELEMENT_TYPES.items() if each == name and (code < 19 if is_circle else code >= 0))
    code = next(codes, None)
    if code is None:
        raise Refusal("the format [has|lacks] the element type {}", name)
    return code


class BlockQuantisation(NamedTuple):
    """Blockwise quantisation, with a scale for each `size` elements of the last axis.

    The other fields are tensor indices.
    """

    size: int
    scales: int
    #: -1 if they are all zero.
    zero_points: int


class DeclaredTensor:
    """A tensor as the file declares it."""

    def __init__(self, table: Table, buffers: Tables) -> None:
        self._table, self._buffers = table, buffers
        self.name = table.text("name")
        self.is_variable = bool(table.number("is_variable", "B"))
        self.shape = tuple(table.numbers("shape"))
        if len(self.shape) > MAX_RANK:
            raise self._damaged(f"has more than {MAX_RANK} axes")

    @cached_property
    def dtype(self) -> DType | None:
        """The element type. None for a resource, a variant, or a block format that we do not know."""
        name = ELEMENT_TYPES.get(self._table.number("type", "b"))
        return None if name is None else dtypes.dtype_of(name)

    @property
    def type(self) -> Type:
        if self.dtype is None:
            return ANY
        signature = self._table.numbers("shape_signature")
        shape = signature if len(signature) == len(self.shape) else self.shape
        return TensorType(self.dtype, tuple(UNSIZED if size < 0 else size for size in shape), None, self.quant)

    @cached_property
    def quant(self) -> Quantisation | None:
        """The grid of its type. A computed int32 has none, since only QUANTIZE heeds its scale."""
        is_wide = self.dtype is not None and dtypes.bits(self.dtype) > 16
        return None if is_wide and not self.length else self.grid

    @cached_property
    def grid(self) -> Quantisation | None:
        """The scales and zero points in the file."""
        table, dtype = self._quantisation, self.dtype
        if table is None or dtype is None or not dtypes.is_integer(dtype):
            return None
        scale, zero_point = table.numbers("scale", "<f4"), table.numbers("zero_point", "<i8") or [0]
        if not any(scale):
            return None
        # Old converters gave a bias the axis of its weights.
        axis = table.number("quantized_dimension", "i") if len(self.shape) > 1 else 0
        zero_point = zero_point * len(scale) if len(zero_point) == 1 else zero_point[: len(scale)]
        quant = Quantisation(dtype, tuple(scale), tuple(zero_point), axis if len(scale) > 1 else None)
        try:
            shape = tuple(max(size, 0) for size in self.shape)
            return wellformed.given_type(TensorType(dtype, shape, None, wellformed.quantisation(quant))).quant
        except ValueError as error:
            raise self._damaged(f"is quantised wrongly: {error}") from error

    def pair(self, first: str, second: str) -> tuple[float, float] | None:
        """Two fields of its quantisation, if each is one finite number."""
        if (table := self._quantisation) is None:
            return None
        numbers = table.numbers(first, "<f4"), table.numbers(second, "<i8" if second == "zero_point" else "<f4")
        is_pair = all(len(each) == 1 and math.isfinite(each[0]) for each in numbers)
        return (numbers[0][0], numbers[1][0]) if is_pair else None

    @cached_property
    def blocks(self) -> BlockQuantisation | None:
        table = self._quantisation
        if table is None or table.number("details_type", "B") != BLOCKWISE[table.file.is_circle]:
            return None
        details = table.table("details", "BlockwiseQuantization")
        if details is None:
            return None
        *across, size = details.numbers("block_shape") or [details.number("block_size", "i")]
        if size < 1 or not set(across) <= {1}:
            return None
        return BlockQuantisation(size, details.number("scales", "i"), details.number("zero_points", "i"))

    @property
    def obstacle(self) -> str:
        """Why its data cannot be read, if it cannot."""
        if self._table.number("external_buffer", "b" if self._table.file.is_circle else "I"):
            return "it is compressed" if self._table.file.is_circle else "it is in another file"
        if self._quantisation and self._quantisation.number("details_type", "B") and not self.blocks:
            return "it is quantised in a custom way, or along several axes"
        return "its element type is unknown" if self.dtype is None else "it is a state" if self.is_variable else ""

    def constant(self) -> Tensor:
        sparsity = self._table.table("sparsity", "SparsityParameters")
        size, dtype = math.prod(self.shape), self.dtype
        if min(self.shape, default=0) < 0 or dtype is None or not (self.length or sparsity or not size):
            raise self._damaged("is read, but has no data and nothing computes it")
        if math.prod(filter(None, self.shape)) > limits.MAX_DENSE * 8:
            raise self._damaged(f"claims the shape {list(self.shape)}")
        if sparsity:
            return self._sparse(sparsity, dtype)
        if dtype == dtypes.STRING:
            return Tensor(self._strings(size).reshape(self.shape), self.quant)
        return self._elements(dtype, self.shape, self.quant)

    @cached_property
    def _quantisation(self) -> Table | None:
        return self._table.table("quantization", "QuantizationParameters")

    @cached_property
    def _span(self) -> slice:
        index = self._table.number("buffer", "I")
        return self._buffers[index].span_of("data", "offset", "size") if index else slice(0, 0)

    @property
    def length(self) -> int:
        return self._span.stop - self._span.start

    def _elements(self, dtype: DType, shape: tuple[int, ...], quant: Quantisation | None = None) -> Tensor:
        file, needed = self._table.file, dtypes.stored_bytes(dtype, math.prod(shape))
        if self.length < needed:
            raise self._damaged(f"needs {needed:,} bytes and has {self.length:,}")
        if dtype == dtypes.BOOL:
            return Tensor(file.view(self._span.start, needed, "u1").reshape(shape).astype(dtype), quant)
        if dtypes.bits(dtype) < 8:
            file.spend(needed)
        return Tensor.at(file.whole, self._span.start, TensorType(dtype, shape, None, quant))

    def _strings(self, count: int) -> Array:
        """The data is their number, the offset of each and of the end, and then their bytes."""
        offsets = self._elements(dtypes.INT32, (count + 2,)).array[1:].tolist() if count else [0]
        self._table.file.spend(self.length)
        if offsets != sorted(offsets) or not 0 <= offsets[0] <= offsets[-1] <= self.length:
            raise self._damaged("has strings outside its data")
        data, parts = self._table.file.whole[self._span], map(slice, offsets, offsets[1:])
        return np.array([str(data[part], "utf-8", "replace") for part in parts], object)

    def _sparse(self, sparsity: Table, dtype: DType) -> Tensor:
        order, levels = sparsity.numbers("traversal_order"), sparsity.tables("dim_metadata", "DimensionMetadata")
        if len(levels) != len(order) or dtype == dtypes.STRING:
            raise self._damaged("does not describe each of its sparse levels")
        if math.prod(self.shape) * dtype.itemsize > limits.MAX_DENSE:
            raise self._damaged(f"would take more than {limits.MAX_DENSE:,} bytes once dense")
        by_axis = dict(zip(order, levels, strict=True))
        compressed = {axis: level for axis, level in by_axis.items() if level.number("format", "b")}
        form = SparseLevels(
            shape=self.shape,
            order=tuple(order),
            compressed=tuple(sorted(compressed)),
            block_map=tuple(sparsity.numbers("block_map")),
            block_size=tuple(by_axis[axis].number("dense_size", "i") for axis in sorted(by_axis)[len(self.shape) :]),
        )
        lists = [
            self._indices(level, f"array_{part}") for level in compressed.values() for part in ("segments", "indices")
        ]
        try:
            values = self._elements(dtype, (form.value_count(*lists),))
        except IllTyped as error:
            raise self._damaged(f"is sparse, but {error}") from error
        return Tensor.derived(form, [values, *map(Tensor, lists)], TensorType(dtype, self.shape, None, self.quant))

    def _indices(self, level: Table, field: str) -> Array:
        vector, dtype = level.table(field, "IndexVector"), INDEX_TYPES.get(level.number(f"{field}_type", "B"))
        if vector is None or dtype is None:
            raise self._damaged("lacks the indices of a sparse level")
        indices = vector.array("values", dtype)
        level.file.spend(indices.size)
        return indices

    def _damaged(self, fault: str) -> DamagedFile:
        return DamagedFile(f"the tensor {self.name[:80]!r} {fault}")


def with_named_sizes(name: str, type_: Type) -> Type:
    """The type of the input `name`, with a name for each size that the file leaves open."""
    if not isinstance(type_, TensorType):
        return type_
    pairs = enumerate(type_.shape or ())
    return type_.with_shape(sizes.named(f"{name}_dim{axis}") if size == UNSIZED else size for axis, size in pairs)
