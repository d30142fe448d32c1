"""Operators that say how a file stores a constant. They occur only in derived constants."""

from __future__ import annotations

import numpy as np

from passlens.engine.errors import ModelError
from passlens.engine.ir import Array, Operator, Refusal, Tensor, TensorType, dtypes


class SparseCoordinates(Operator):
    """A tensor that is zero but for some values, given with their positions in row-major order."""

    decodes_storage = True
    shape: tuple[int, ...]

    def infer(self, values: TensorType, positions: TensorType) -> TensorType:
        return values.with_shape(self.shape)

    def run(self, values: Array, positions: Array) -> Array:
        dense = np.full(self.shape, "", object) if values.dtype == dtypes.STRING else np.zeros(self.shape, values.dtype)
        dense.reshape(-1)[positions] = values
        return dense


class Shuffled16x1(Operator):
    """Weights [outputs, inputs] whose rows are interleaved in groups of 16, stored under the same shape."""

    decodes_storage = True
    #: The weights are read as [inputs, outputs].
    transposed: int = 0

    def infer(self, stored: TensorType) -> TensorType:
        return stored.with_shape(stored.shape and stored.shape[::-1]) if self.transposed else stored

    def run(self, stored: Array) -> Array:
        rows, columns = stored.shape
        plain = stored.reshape(rows // 16, columns, 16).swapaxes(1, 2).reshape(rows, columns)
        return plain.T if self.transposed else plain

    def encode(self, weights: Tensor) -> Tensor:
        """`weights`, stored in this form."""
        plain = weights.array.T if self.transposed else weights.array
        rows, columns = plain.shape
        stored = plain.reshape(rows // 16, 16, columns).swapaxes(1, 2).reshape(rows, columns)
        return Tensor.derived(self, [Tensor(stored)], weights.type)


class Unreadable(Refusal, ModelError):
    """Raised on reading a missing weight. It is a refusal inside a rule, and an error anywhere else."""

    def __str__(self) -> str:
        return "the weight {} is in {}, which is missing".format(*self.condition.subjects)


class MissingData(Operator):
    """A weight whose file was not found."""

    transparent = False
    weight: str
    file: str
    offset: int = 0

    def run(self) -> Array:
        raise Unreadable("the weight {} can be read from {}", self.weight, self.file)
