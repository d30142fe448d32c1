"""Operators that occur only in the recipes of constants, and say how a file stores them."""

from __future__ import annotations

import numpy as np

from passlens.engine.errors import ModelError
from passlens.engine.ir import Array, Operator, Refusal, TensorType, dtypes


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


class Unreadable(Refusal, ModelError):
    """A rule that needs a missing weight refuses, and for anyone else it is an error."""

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
