"""The data of constants."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.errors import ModelError
from passlens.engine.ir import dtypes
from passlens.engine.ir.dtypes import Array, DType
from passlens.engine.ir.kernels import bind_kernel
from passlens.engine.ir.open_file import Bytes, OpenFile
from passlens.engine.ir.operator import Operand, Operator
from passlens.engine.ir.packing import unpacked
from passlens.engine.ir.types import Quantisation, TensorType

# A scan starts with a short chunk, since the first few elements decide most questions.
_FIRST_CHUNK = 256
_SHORT = 4096
_LONGEST_CHUNK = 1 << 17
_HASHED_RUN = 32
# So few bytes cost more to fetch again and again than to keep.
_READ_AT_ONCE = 4096


class Derivation(NamedTuple):
    """An operator over constants, from which a tensor is computed on demand. An omitted operand is None."""

    op: Operator
    operands: tuple[Tensor | None, ...]

    def evaluate(self) -> Any:
        kernel = bind_kernel(self.op, [Operand(t.type, t) if t else None for t in self.operands])
        with np.errstate(all="ignore"):
            # numpy sums an unaligned array in another order than the executor does its aligned copy.
            prepared = np.asarray if self.op.pointwise or self.op.moves_data or self.op.decodes_storage else aligned
            return kernel(*(t and prepared(t.array) for t in self.operands))


class Stored(NamedTuple):
    """Where in a file the elements of a tensor start."""

    file: OpenFile
    offset: int


class Tensor:
    """Immutable data: an array, a part of a file that is read on demand, or a derivation that is computed on demand.

    Derivations keep the history of a run from holding every version of every weight. Tensors are equal
    if their types and their bytes or derivations are, so 0 and -0 differ and NaN equals itself.
    """

    __slots__ = ("_array", "_hash", "_in_use", "depth", "derivation", "size", "stored", "type")

    def __init__(self, array: Array, quant: Quantisation | None = None) -> None:
        """Wraps `array` without copying it. The caller must not write to it afterwards."""
        if array.dtype.kind in "US":
            array = array.astype(object)
        elif array.flags.writeable:
            array = array.view()
        array.flags.writeable = False
        self.type = TensorType.of(array, quant)
        self.size: int = array.size
        self.derivation: Derivation | None = None
        self.stored: Stored | None = None
        #: How many derivations deep it is.
        self.depth = 0
        self._array: Array | None = array
        self._hash: int | None = None
        self._in_use: weakref.ref[Array] | None = None

    @classmethod
    def derived(cls, op: Operator, operands: Sequence[Tensor | None], type_: TensorType) -> Tensor:
        tensor = cls._without_array(type_)
        tensor.derivation = Derivation(op, tuple(operands))
        tensor.depth = 1 + max((operand.depth for operand in operands if operand), default=0)
        return tensor

    @classmethod
    def at(cls, data: Bytes, offset: int, type_: TensorType) -> Tensor:
        """The tensor whose packed elements start at `offset`. Those in an open file stay there, unless they are few."""
        if type_.dtype == dtypes.STRING:
            raise ValueError("strings cannot be stored as raw bytes")
        nbytes = dtypes.stored_bytes(type_.dtype, type_.size)
        if isinstance(data, OpenFile) and nbytes > _READ_AT_ONCE:
            tensor = cls._without_array(type_)
            tensor.stored = Stored(data, offset)
            return tensor
        return cls(unpacked(data[offset : offset + nbytes], type_.dtype, type_.shape), type_.quant)  # type: ignore[arg-type]

    def with_quant(self, quant: Quantisation | None) -> Tensor:
        """The same elements on another grid. Those in a file stay there."""
        return Tensor.at(*self.stored, self.type._replace(quant=quant)) if self.stored else Tensor(self.array, quant)

    @classmethod
    def _without_array(cls, type_: TensorType) -> Tensor:
        tensor = cls.__new__(cls)
        tensor.type, tensor.size, tensor.depth = type_, type_.size, 0  # type: ignore[assignment]
        tensor.derivation = tensor.stored = tensor._array = tensor._hash = tensor._in_use = None
        return tensor

    @property
    def array(self) -> Array:
        """The elements, read-only and perhaps unaligned. Those of a file or a derivation are not kept.

        To decide something about a weight, prefer `all`, `chunks` or `elements`, which read no more than they must.
        """
        if self._array is not None:
            return self._array
        if self.derivation is None:
            if (array := self._in_use() if self._in_use else None) is None:
                array = self.elements(0, self.size).reshape(self.shape)
                self._in_use = weakref.ref(array)
            return array
        try:
            array = np.asarray(self.derivation.evaluate()).view()
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ModelError(
                f"a constant of {self.type} cannot be derived by {self.derivation.op.label}: {error}"
            ) from error
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise ModelError(f"a constant of {self.type} came out as {array.dtype}{list(array.shape)}")
        array.flags.writeable = False
        return array

    def elements(self, start: int, end: int) -> Array:
        """The elements from `start` up to `end`, in row-major order. Only these are read from a file."""
        end = min(end, self.size)
        if self.stored is None:
            array = self.array
            return array.reshape(-1)[start:end] if array.flags.c_contiguous else array.flat[start:end]
        first = start - start % 8  # eight elements of any width fill whole bytes
        offset, length = (dtypes.stored_bytes(self.dtype, count) for count in (first, end - first))
        array = unpacked(self.stored.file.read(self.stored.offset + offset, length), self.dtype, (end - first,))
        array.flags.writeable = False
        return array[start - first :]

    def chunks(self) -> Iterator[Array]:
        """The elements in row-major order, as flat arrays of growing but bounded size."""
        if self._array is not None and 0 < self.size <= _SHORT:
            yield self._array.ravel()
            return
        source, start, length = self._in_rows(), 0, _FIRST_CHUNK
        row = math.prod(self.shape[1:]) if source.derivation else 1
        while start < self.size:
            end = min(start + max(length // row, 1) * row, self.size)
            if source.derivation:
                yield source._rows(start // row, end // row).array.ravel()
            else:
                yield source.elements(start, end)
            start, length = end, min(length * 64, _LONGEST_CHUNK)

    @property
    def is_derived_by_rows(self) -> bool:
        """Whether `chunks` evaluates it a few rows at a time."""
        op = self.derivation and self.derivation.op
        return bool(op and self.shape and op.acts_on_rows(len(self.shape)) and not (op.quant or self.type.quant))

    def _in_rows(self) -> Tensor:
        """This tensor in a form whose `_rows` are cheap: the derivations that need whole operands are evaluated."""
        if self.derivation is None:
            return self
        if not self.is_derived_by_rows:
            return Tensor(self.array, self.type.quant)
        op, operands = self.derivation
        return Tensor.derived(op, [each and each._in_rows() for each in operands], self.type)

    def _rows(self, start: int, end: int) -> Tensor:
        """A part of the first axis."""
        if self._array is not None:
            return Tensor(self._array[start:end], self.type.quant)
        type_ = self.type.with_shape((end - start, *self.shape[1:]))
        if self.derivation is None:
            row = math.prod(self.shape[1:])
            return Tensor(self.elements(start * row, end * row).reshape(end - start, *self.shape[1:]), self.type.quant)
        parts = (
            each._rows(start, end) if each and len(each.shape) == len(self.shape) and each.shape[0] > 1 else each
            for each in self.derivation.operands
        )
        return Tensor.derived(self.derivation.op, list(parts), type_)

    def all(self, test: Callable[[Array], Any]) -> bool:
        """Whether an elementwise test holds everywhere. Reading stops at the first chunk in which it fails."""
        if self._array is not None and self.size <= _SHORT:
            return not self.size or bool(np.asarray(test(self._array)).all())
        return all(np.all(test(chunk)) for chunk in self.unordered_chunks())

    def unordered_chunks(self) -> Iterator[Array]:
        """As `chunks`, in whatever order is cheapest. One 0 stands for all those of a hole in a sparse file."""
        moved: list[Tensor] = []
        if self.derivation and (op := self.derivation.op).rearranges and not op.activation:
            moved = [each for at, each in enumerate(self.derivation.operands) if each and at not in op.static_operands]
        if sum(each.size for each in moved) == self.size and all(each.dtype == self.dtype for each in moved):
            for each in moved:
                yield from each.unordered_chunks()
        else:
            yield from [self.elements(0, 1)] if self._is_hole else self.chunks()

    @property
    def is_finite(self) -> bool:
        return not dtypes.is_float(self.dtype) or self.all(np.isfinite)

    @property
    def _is_hole(self) -> bool:
        return self.stored is not None and self.stored.file.is_hole(self.stored.offset, self.nbytes)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape  # type: ignore[return-value]

    @property
    def storage(self) -> Derivation | None:
        """The decoder and the parts of a tensor that is stored sparse, shuffled or packed."""
        return self.derivation if self.derivation and self.derivation.op.decodes_storage else None

    @property
    def nbytes(self) -> int:
        """The bytes that it takes as stored."""
        if storage := self.storage:
            return sum(part.nbytes for part in storage.operands if part)
        return dtypes.stored_bytes(self.dtype, self.size)

    def __hash__(self) -> int:
        if self._hash is None:
            if self.derivation:
                self._hash = hash(self.derivation)
            else:
                self._hash = hash((self.dtype, self.shape, *map(_content, self._sample())))
        return self._hash

    def _sample(self) -> list[Array]:
        if (size := self.size) <= _FIRST_CHUNK:
            return [self.array.ravel()]
        return [self.elements(at, at + _HASHED_RUN) for at in (0, size // 2, size - _HASHED_RUN)]

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Tensor) or hash(self) != hash(other):
            return False
        if (self.dtype, self.shape, self.type.quant) != (other.dtype, other.shape, other.type.quant):
            return False
        if self.derivation or other.derivation:
            return self.derivation == other.derivation
        if self.size <= _SHORT:
            return _content(self.array.ravel()) == _content(other.array.ravel())
        if (self.stored and self.stored == other.stored) or (self._is_hole and other._is_hole):
            return True
        return all(_content(a) == _content(b) for a, b in zip(self.chunks(), other.chunks(), strict=True))

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


def aligned(array: Array) -> Array:
    """`array`, or a copy with the same order of axes if it is unaligned, which BLAS cannot take."""
    return array if array.flags.aligned else array.copy("K")


def _content(flat: Array) -> object:
    return tuple(flat) if flat.dtype == dtypes.STRING else flat.tobytes()
