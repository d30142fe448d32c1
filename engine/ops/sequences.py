"""Sequences of tensors, which are Python lists, and optional values, which are the value or None."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError, IllTyped
from passlens.engine.ir import ANY, UNSIZED, Array, Container, DType, Family, Operator, TensorType, Type, dtypes, types
from passlens.engine.ops.common.axes import with_axis, without_axis


def _sequence_of(*elements: Type) -> Container:
    """A sequence's type keeps no symbolic size: an empty one has no tensor that could vouch for it."""
    return Container("sequence", types.map_sizes(types.without_values(reduce(types.join, elements)), lambda _: UNSIZED))


def _element(sequence: Any) -> Any:
    if sequence.kind == "optional":  # a loop may start with an optional sequence, and go on with plain ones
        return _element(sequence.element)
    return sequence.element


def _place(position: Array, length: int, last: int) -> int:
    if not -length <= position.item() <= last:
        raise ExecutionError(f"there is no position {position.item()} in a sequence of {length}")
    return position.item() + (length if position.item() < 0 else 0)


class OnSequences(Operator, abstract=True):
    """The base class of the operators on sequences."""

    since = 11
    family = Family.MOVEMENT

    moves_data = True


class SequenceEmpty(OnSequences):
    """A sequence with no tensors."""

    dtype: DType | None = None

    def infer(self) -> Type:
        return _sequence_of(TensorType(dtypes.FLOAT32 if self.dtype is None else self.dtype, None))

    def run(self) -> list[Array]:
        return []


class SequenceConstruct(OnSequences):
    """Its operands as a sequence."""

    def infer(self, *tensors: TensorType) -> Type:
        return _sequence_of(*tensors)

    def run(self, *tensors: Array) -> list[Array]:
        return list(tensors)


class SequenceInsert(OnSequences):
    """A sequence with one more tensor, by default at the end."""

    def infer(self, sequence: Container, tensor: TensorType, position: TensorType | None = None) -> Type:
        return _sequence_of(_element(sequence), tensor)

    def run(self, sequence: list[Array], tensor: Array, position: Array | None = None) -> list[Array]:
        at = len(sequence) if position is None else _place(position, len(sequence), len(sequence))
        return [*sequence[:at], tensor, *sequence[at:]]


class SequenceErase(OnSequences):
    """A sequence without one of its tensors, by default the last."""

    def infer(self, sequence: Container, position: TensorType | None = None) -> Type:
        return _sequence_of(_element(sequence))

    def run(self, sequence: list[Array], position: Array | None = None) -> list[Array]:
        at = _place(np.array(-1) if position is None else position, len(sequence), len(sequence) - 1)
        return [*sequence[:at], *sequence[at + 1 :]]


class SequenceAt(OnSequences):
    """One tensor of a sequence."""

    def infer(self, sequence: Container, position: TensorType) -> Type:
        return _element(sequence)

    def run(self, sequence: list[Array], position: Array) -> Array:
        return sequence[_place(position, len(sequence), len(sequence) - 1)]


class SequenceLength(OnSequences):
    """The number of tensors in a sequence."""

    def infer(self, sequence: Container) -> Type:
        return TensorType(dtypes.INT64, ())

    def run(self, sequence: list[Array]) -> Array:
        return np.array(len(sequence), np.int64)


class SplitToSequence(OnSequences):
    """A tensor cut along an axis: into slices, into parts of one size, or into parts of the sizes given."""

    static_operands = (1,)
    axis: int = 0
    keepdims: int = 1

    def infer(self, x: TensorType, split: TensorType | None = None) -> Type:
        part = without_axis(x, self.axis)
        if split is None:
            return _sequence_of(with_axis(part, 1, self.axis) if self.keepdims else part)
        if not self.keepdims:  # the standard says that it is ignored, and ONNX Runtime heeds it
            return _sequence_of(x.with_shape(None))
        lengths = set(split.ints or ())
        if split.rank != 1:
            whole = x.shape[self.axis] if x.shape else UNSIZED
            lengths = {length for length in lengths if length > 0 and whole % length == 0}
        return _sequence_of(with_axis(part, lengths.pop() if len(lengths) == 1 else UNSIZED, self.axis))

    def run(self, x: Array, split: Array | None = None) -> list[Array]:
        size = x.shape[self.axis]
        if split is not None and split.ndim:
            if split.sum() != size or (split < 0).any():
                raise ExecutionError(f"parts of {split.tolist()} do not make an axis of {size}")
            return np.split(x, np.cumsum(split)[:-1], self.axis)
        step = 1 if split is None else split.item()
        parts = np.split(x, range(step, size, step), self.axis) if size else []
        return parts if self.keepdims or split is not None else [part.squeeze(self.axis) for part in parts]


class ConcatFromSequence(OnSequences):
    """The tensors of a sequence joined along an axis, or stacked along a new one."""

    axis: int
    new_axis: int = 0

    def infer(self, sequence: Container) -> Type:
        element = _element(sequence)
        return with_axis(element if self.new_axis else without_axis(element, self.axis), UNSIZED, self.axis)

    def run(self, sequence: list[Array]) -> Array:
        return np.stack(sequence, self.axis) if self.new_axis else np.concatenate(sequence, self.axis)


class Optional(Operator):
    """Its operand as an optional value, or with no operand an empty one of `type`."""

    since = 15
    type: Type | None = None

    def infer(self, value: Type | None = None) -> Type:
        if value is None and self.type is None:
            raise IllTyped("it needs a value or a type")
        return Container("optional", types.without_values(value or self.type or ANY))

    def run(self, value: Any = None) -> Any:
        return value


class OptionalHasElement(Operator):
    """Whether an optional value is there."""

    since = 15

    def infer(self, value: Type | None = None) -> Type:
        return TensorType(dtypes.BOOL, ())

    def run(self, value: Any = None) -> Array:
        return np.array(value is not None)


class OptionalGetElement(Operator):
    """What an optional value holds."""

    since = 15

    def infer(self, value: Type) -> Type:
        return value.element if isinstance(value, Container) and value.kind == "optional" else value

    def run(self, value: Any) -> Any:
        if value is None:
            raise ExecutionError("the optional value is empty")
        return value
