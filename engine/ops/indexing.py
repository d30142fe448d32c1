"""Operators that read, write or find elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Array, Family, Fusion, Operator, Scaling, TensorType, TupleType, dtypes
from passlens.engine.ops.common.axes import as_size, axis_in, quant_axis, rearranged, single, values_of, with_size
from passlens.engine.ops.common.broadcasting import value_array
from passlens.engine.ops.reshaping import Movement

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Gather(Movement):
    """Looks up slices along one axis. A negative index counts from the end."""

    scaling = Scaling.FIRST
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_indices(indices)
        if x.shape is None or indices.shape is None:
            return rearranged(x, None)
        axis, scaled = axis_in(self.axis, len(x.shape)), quant_axis(x)
        if scaled is not None and scaled >= axis:
            scaled = None if scaled == axis else scaled + len(indices.shape) - 1
        return rearranged(x, x.shape[:axis] + indices.shape + x.shape[axis + 1 :], scaled)

    def values(self, result: TensorType, x: TensorType, indices: TensorType) -> tuple[Any, ...] | None:
        picked, shape = indices.ints, x.static_shape
        if x.values is None or picked is None or shape is None:
            return None
        if not all(-shape[self.axis] <= index < shape[self.axis] for index in picked):
            return None
        if len(shape) == 1:
            return tuple([x.values[index] for index in picked])
        return values_of(np.take(value_array(x), np.array(picked, np.int64), self.axis))

    def run(self, x: Array, indices: Array) -> Array:
        # Indexing, unlike np.take, does not first copy a table that is unaligned.
        index: Any = (*(slice(None),) * (self.axis % x.ndim), indices, ...)
        return np.asarray(x[index], x.dtype)


class GatherElements(Movement):
    """Looks up one element for each index, along one axis."""

    since = 11
    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_indices(indices)
        return rearranged(x, indices.shape)

    def run(self, x: Array, indices: Array) -> Array:
        return x[_along(indices, self.axis)]


class GatherND(Movement):
    """Looks up slices by coordinates, which lie along the last axis of the indices."""

    since = 11
    batch_dims: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _check_indices(indices)
        if x.shape is None or indices.shape is None or not isinstance(depth := indices.shape[-1], int):
            return rearranged(x, None)
        if self.batch_dims + depth > len(x.shape):
            raise IllTyped(f"{depth} coordinates are too many")
        return rearranged(x, indices.shape[:-1] + x.shape[self.batch_dims + depth :])

    def run(self, x: Array, indices: Array) -> Array:
        batches = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        return np.asarray(x[(*batches, *np.moveaxis(indices, -1, 0), ...)], x.dtype)


class _Scatter(Operator, abstract=True):
    """The base class of the scatter operators."""

    since = 11
    family = Family.MOVEMENT
    reduction: str = "none"
    moves_data = True

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        _check_indices(indices)
        if x.dtype != updates.dtype:
            raise IllTyped("the updates have another element type")
        return x

    def scattered(self, x: Array, index: tuple[Array, ...], updates: Array) -> Array:
        result = x.copy()
        if self.reduction == "none":
            result[index] = updates
        elif self.reduction == "mean":
            exact = dtypes.is_integer(x.dtype)  # Python's integers do not overflow
            totals, counts = x.astype(object if exact else np.float64), np.ones(x.shape, np.int64)
            np.add.at(totals, index, updates.astype(totals.dtype))
            np.add.at(counts, index, 1)
            result[...] = totals // counts if exact else totals / counts
        else:
            _REDUCTIONS[self.reduction].at(result, index, updates)
        return result


class ScatterElements(_Scatter):
    """A copy with one element updated for each index, along one axis."""

    axis: int = 0

    def run(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(x, _along(indices, self.axis), updates)


class ScatterND(_Scatter):
    """A copy with slices updated at coordinates, which lie along the last axis of the indices."""

    def run(self, x: Array, indices: Array, updates: Array) -> Array:
        return self.scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates)


class NonZero(Operator):
    """The coordinates of the elements that are not zero, a row for each axis."""

    since = 9
    family = Family.MOVEMENT
    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        # The standard gives a scalar no rows, and ONNX Runtime one.
        return TensorType(dtypes.INT64, (x.rank or UNSIZED, UNSIZED))

    def run(self, x: Array) -> Array:
        return np.array(np.nonzero(np.atleast_1d(x)), np.int64)


class Compress(Operator):
    """The slices along an axis, or with none the elements, for which a condition holds."""

    since = 9
    family = Family.MOVEMENT
    moves_data = True
    axis: int | None = None

    def infer(self, x: TensorType, condition: TensorType) -> TensorType:
        if self.axis is None:
            return rearranged(x, (UNSIZED,))
        return rearranged(x, x.shape and with_size(x.shape, axis_in(self.axis, len(x.shape)), UNSIZED))

    def run(self, x: Array, condition: Array) -> Array:
        return np.compress(condition[: x.size if self.axis is None else x.shape[self.axis]], x, self.axis)


class TopK(Operator):
    """The k largest or smallest elements along an axis, and their indices. Of equals, the first comes first."""

    since = 1
    family = Family.REDUCTION
    static_operands = (1,)
    outputs: int = 2
    axis: int = -1
    largest: int = 1
    sorted: int = 1

    def infer(self, x: TensorType, k: TensorType) -> TupleType:
        shape = x.shape and with_size(x.shape, axis_in(self.axis, len(x.shape)), as_size(single(k)))
        return TupleType((rearranged(x, shape), TensorType(dtypes.INT64, shape)))

    def run(self, x: Array, k: Array) -> tuple[Array, Array]:
        rows, count, size = np.moveaxis(x, self.axis, -1), k.item(), x.shape[self.axis]
        if not 0 <= count <= size:
            raise ValueError(f"k is {count}, but the axis has {size} elements")
        places = self._shortlist(rows, count)
        rows = np.take_along_axis(rows, places, -1)
        if self.largest:  # sorting the mirrored data needs no negation, which unsigned types lack
            order = places.shape[-1] - 1 - np.argsort(rows[..., ::-1], stable=True)[..., ::-1]
        else:
            order = np.argsort(rows, stable=True)
        indices = np.moveaxis(np.take_along_axis(places, order[..., :count], -1), -1, self.axis).astype(np.int64)
        return np.take_along_axis(x, indices, self.axis), indices

    def _shortlist(self, rows: Array, count: int) -> Array:
        """Ascending places in each row, among which are the wanted ones. Finding them costs far less than sorting."""
        size = rows.shape[-1]
        if not count or (rows != rows).any():
            return np.broadcast_to(np.arange(size), rows.shape)
        cut = size - count if self.largest else count - 1
        last = np.partition(rows, cut)[..., cut, None]
        ahead, level = rows > last if self.largest else rows < last, rows == last
        ahead |= level & (level.cumsum(-1) <= count - ahead.sum(-1, keepdims=True))
        return (np.flatnonzero(ahead) % size).reshape(*rows.shape[:-1], count)


class OneHot(Operator):
    """A new axis of `depth` elements: the second of `values` at each index, and the first elsewhere."""

    since = 9
    fusion = Fusion.ANCHOR
    family = Family.MOVEMENT
    static_operands = (1,)
    discontinuous = True
    moves_data = True
    size_operands = (1,)
    axis: int = -1

    def infer(self, indices: TensorType, depth: TensorType, values: TensorType) -> TensorType:
        if indices.shape is None:
            return rearranged(values, None)
        axis, size = axis_in(self.axis, len(indices.shape) + 1), single(depth)
        size = as_size(int(size) if isinstance(size, float) else size)
        return rearranged(values, (*indices.shape[:axis], size, *indices.shape[axis:]))

    def run(self, indices: Array, depth: Array, values: Array) -> Array:
        size, hot = int(depth.item()), indices.astype(np.int64)[..., None]
        is_hot = np.where(hot < 0, hot + size, hot) == np.arange(size)
        return np.moveaxis(np.where(is_hot, values[1:], values[:1]), -1, self.axis)


def _check_indices(indices: TensorType) -> None:
    if not dtypes.is_integer(indices.dtype):
        raise IllTyped("the indices are not integers")


def _along(indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)
