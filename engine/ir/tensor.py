"""The data of constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.errors import ModelError
from passlens.engine.ir import dtypes
from passlens.engine.ir.dtypes import Array, DType
from passlens.engine.ir.kernels import bind_kernel
from passlens.engine.ir.operator import Operand, Operator
from passlens.engine.ir.types import Quantisation, TensorType

_HASHED_ELEMENTS = 64
_COMPARED_AT_ONCE = 1 << 20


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


class Tensor:
    """Immutable data: an array, or a derivation that gives one on demand.

    Derivations keep the history of a run from holding every version of every weight. Tensors are equal
    if their types and their bytes or derivations are, so 0 and -0 differ and NaN equals itself.
    """

    __slots__ = ("_array", "_hash", "depth", "derivation", "type")

    def __init__(self, array: Array, quant: Quantisation | None = None) -> None:
        """Wraps `array` without copying it. The caller must not write to it afterwards."""
        if array.dtype.kind in "US":
            array = array.astype(object)
        elif array.flags.writeable:
            array = array.view()
        array.flags.writeable = False
        self.type = TensorType.of(array, quant)
        self.derivation: Derivation | None = None
        #: How many derivations deep it is.
        self.depth = 0
        self._array: Array | None = array
        self._hash: int | None = None

    @classmethod
    def derived(cls, op: Operator, operands: Sequence[Tensor | None], type_: TensorType) -> Tensor:
        tensor = cls.__new__(cls)
        tensor.type, tensor.derivation = type_, Derivation(op, tuple(operands))
        tensor.depth = 1 + max((operand.depth for operand in operands if operand), default=0)
        tensor._array = tensor._hash = None
        return tensor

    @property
    def array(self) -> Array:
        """The elements, read-only and perhaps unaligned. A derivation is evaluated anew each time."""
        if self.derivation is None:
            return self._array  # type: ignore[return-value]
        try:
            array: Array = np.asarray(self.derivation.evaluate()).view()
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ModelError(
                f"a constant of {self.type} cannot be derived by {self.derivation.op.label}: {error}"
            ) from error
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise ModelError(f"a constant of {self.type} came out as {array.dtype}{list(array.shape)}")
        array.flags.writeable = False
        return array

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape  # type: ignore[return-value]

    @property
    def size(self) -> int:
        return self.type.size  # type: ignore[return-value]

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
            if self._array is None:
                self._hash = hash(self.derivation)
            else:
                flat = self._array.flat if self.size > _HASHED_ELEMENTS else self._array.ravel()
                self._hash = hash((self.dtype, self.shape, _content(flat[:: self.size // _HASHED_ELEMENTS + 1])))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Tensor) or hash(self) != hash(other):
            return False
        if (self.dtype, self.shape, self.type.quant) != (other.dtype, other.shape, other.type.quant):
            return False
        if self.derivation or other.derivation:
            return self.derivation == other.derivation
        ours, theirs = self.array.ravel(), other.array.ravel()
        chunks = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, ours.size, _COMPARED_AT_ONCE))
        return all(_content(ours[chunk]) == _content(theirs[chunk]) for chunk in chunks)

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


def aligned(array: Array) -> Array:
    """`array`, or a copy with the same order of axes if it is unaligned, which BLAS cannot take."""
    return array if array.flags.aligned else array.copy("K")


def _content(flat: Array) -> object:
    return tuple(flat) if flat.dtype == dtypes.STRING else flat.tobytes()
