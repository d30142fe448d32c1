"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Builder,
    Dim,
    Family,
    Fusion,
    Operator,
    Ref,
    TensorType,
    Type,
    dtypes,
    require,
    sizes,
)
from passlens.engine.ops.common.axes import as_size, axes_in, listed, quant_axis, rearranged


class Shape(Operator):
    """The sizes of a tensor's axes, from `start` up to `end`."""

    since = 1
    family = Family.MOVEMENT
    moves_data = True
    start: int = 0
    end: int | None = None

    def infer(self, x: Type) -> TensorType:
        shape = x.shape if isinstance(x, TensorType) else None
        return TensorType(dtypes.INT64, (UNSIZED if shape is None else len(shape[self.start : self.end]),))

    def values(self, result: TensorType, x: TensorType) -> tuple[Any, ...] | None:
        return x.shape and tuple(map(sizes.as_length, x.shape[self.start : self.end]))

    def run(self, x: Array) -> Array:
        return np.array(x.shape[self.start : self.end], np.int64)

    def lower(self, b: Builder, x: Ref) -> Ref:
        """Before opset 15 it gives the whole shape."""
        require(self.start or self.end is not None, "the opset has Shape for {}", x.type)
        return b.Slice(b.Shape(x), [self.start], [sizes.MAX_SIZE if self.end is None else self.end])


class Size(Operator):
    """The number of a tensor's elements."""

    since = 1
    family = Family.MOVEMENT
    moves_data = True

    def infer(self, x: Type) -> TensorType:
        return TensorType(dtypes.INT64, ())

    def values(self, result: TensorType, x: Type) -> tuple[Any, ...] | None:
        return (x.size,) if isinstance(x, TensorType) else None

    def run(self, x: Array) -> Array:
        return np.array(x.size, np.int64)


class Identity(Operator):
    """Its operand, of any type."""

    since = 1
    fusion = Fusion.ELEMENTWISE
    family = Family.MOVEMENT
    pointwise = rearranges = True
    moves_data = True

    def infer(self, x: Type) -> Type:
        return x

    def values(self, result: TensorType, x: TensorType) -> tuple[Any, ...] | None:
        return x.values

    def flops(self, *_: Type | None) -> Dim:
        return 0

    def run(self, x: Any) -> Any:
        return x


class Movement(Operator, abstract=True):
    """The base class of operators that copy elements and do no arithmetic."""

    since = 1
    fusion = Fusion.INJECTIVE
    family = Family.MOVEMENT
    moves_data = True

    def flops(self, *_: Type | None) -> Dim:
        return 0


class Reshaping(Movement, abstract=True):
    """The base class of operators that keep the elements and their row-major order."""

    rearranges = True

    def values(self, result: TensorType, x: TensorType, *_: TensorType | None) -> tuple[Any, ...] | None:
        return x.values if x.values is not None and len(x.values) == result.size else None


class Reshape(Reshaping):
    """Another shape, in which -1 stands for what is left over and, unless `allowzero`, 0 copies a size."""

    static_operands = (1,)
    allowzero: int = 0

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        return self.infer_given(x, shape, lambda _: False)

    def infer_given(self, x: TensorType, shape: TensorType, proved: Callable[[Dim], bool]) -> TensorType:
        """`infer`, told which sizes are `proved` not to be 0."""
        if not dtypes.is_integer(shape.dtype) or (shape.rank or 0) > 1:
            raise IllTyped("the shape must be a list of integers")
        target = listed(shape)
        if target is None:
            return _reshaped(x, None)
        if target.count(-1) > 1:
            raise IllTyped("the shape has more than one -1")
        dims = [self._size(x, target, axis, proved) for axis in range(len(target))]
        if -1 in target and 0 in dims:
            raise IllTyped("-1 could stand for any size beside an empty axis")
        total, unsettled = x.size, dims.count(UNSIZED)
        if total is not None and unsettled == 1:
            axis = dims.index(UNSIZED)
            dims[axis] = _left_over(total, sizes.product(dims[:axis] + dims[axis + 1 :]), target[axis] == -1)
        elif isinstance(total, int) and isinstance(wanted := sizes.product(dims), int) and wanted != total:
            raise IllTyped(f"{total} elements do not make the shape {dims}")
        return _reshaped(x, dims)

    def run(self, x: Array, shape: Array) -> Array:
        target = shape.tolist()
        if 0 in target and not self.allowzero:
            target = [size or x.shape[axis] for axis, size in enumerate(target)]
        return x.reshape(target)

    def never_zero(self, result: TensorType, x: TensorType, shape: TensorType) -> list[Dim]:
        """The sizes at which a 0 fails: beside a -1, and past the rank of x, where it has nothing to copy."""
        target = () if self.allowzero else shape.values or ()  # with `allowzero`, ONNX Runtime takes a 0 anywhere
        if -1 in target:
            return [size for size, value in zip(result.shape or (), target, strict=False) if value != -1]
        return [] if x.shape is None else list(filter(None, target[len(x.shape) :]))

    def _size(self, x: TensorType, target: tuple[Any, ...], axis: int, proved: Callable[[Dim], bool]) -> Dim:
        value = target[axis]
        if value == -1:
            return UNSIZED
        if value == 0 and not self.allowzero:
            return UNSIZED if x.shape is None else x.shape[axis]
        if not isinstance(value, sizes.Expr) or self._is_literal(x, target, axis, proved):
            return as_size(value)
        return UNSIZED

    def _is_literal(self, x: TensorType, target: tuple[Any, ...], axis: int, proved: Callable[[Dim], bool]) -> bool:
        """Whether a computed element means itself, although it could turn out to be 0 or -1."""
        value, others = target[axis], target[:axis] + target[axis + 1 :]
        copied = x.shape[axis] if x.shape and axis < len(x.shape) else None

        def is_not_zero(size: Dim) -> bool:
            return sizes.differ(size, 0) or proved(size) or all(map(proved, sizes.factors(size) or [0]))

        def empties_the_copy(size: Dim) -> bool:
            return copied is not None and sizes.empties(size, copied)

        if value == copied:
            return True
        is_size = -1 in target or sizes.is_never_negative(value)
        copies_nothing = self.allowzero or (x.shape is not None and copied is None)
        if is_size and (copies_nothing or is_not_zero(value) or empties_the_copy(value)):
            return True
        # Read otherwise, it would give the wrong number of elements, unless another size were 0 too.
        if None in others or not sizes.product(target) == x.size != 0:
            return False
        return all(
            sizes.is_never_negative(other) and (is_not_zero(other) or (is_size and empties_the_copy(other)))
            for other in others
        )


class Flatten(Reshaping):
    """A matrix: the axes before `axis` make its rows, and the others its columns."""

    axis: int = 1

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return _reshaped(x, (UNSIZED, UNSIZED))
        if abs(self.axis) > len(x.shape):
            raise IllTyped(f"axis {self.axis} does not exist in {x}")
        return _reshaped(x, (sizes.product(x.shape[: self.axis]), sizes.product(x.shape[self.axis :])))

    def run(self, x: Array) -> Array:
        return x.reshape(math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis :]))


class Squeeze(Reshaping):
    """Drops axes of size 1: those listed, or all of them."""

    static_operands = (1,)

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        given = () if axes is None else listed(axes)
        if x.shape is None or given is None:
            return _reshaped(x, None)
        if not given:
            settled = all(size == 1 or sizes.differ(size, 1) for size in x.shape)
            return _reshaped(x, [size for size in x.shape if size != 1] if settled else None)
        if not all(isinstance(axis, int) for axis in given):
            return _reshaped(x, (UNSIZED,) * (len(x.shape) - len(given)))
        dropped = axes_in(given, len(x.shape))
        if any(sizes.differ(x.shape[axis], 1) for axis in dropped):
            raise IllTyped(f"the axes {list(given)} do not all have size 1")
        return _reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def run(self, x: Array, axes: Array | None = None) -> Array:
        return x.squeeze(None if axes is None or not axes.size else tuple({a % x.ndim for a in axes.ravel().tolist()}))


class Unsqueeze(Reshaping):
    """Inserts axes of size 1, at positions counted in the result."""

    fusion = Fusion.BROADCAST
    static_operands = (1,)

    def infer(self, x: TensorType, axes: TensorType) -> TensorType:
        given = listed(axes)
        if x.shape is None or given is None:
            return _reshaped(x, None)
        rank = len(x.shape) + len(given)
        if axes.ints is None:
            return _reshaped(x, (UNSIZED,) * rank)
        added, old = set(axes_in(given, rank)), iter(x.shape)
        if len(added) < len(given):
            raise IllTyped(f"the axes {list(given)} repeat")
        return _reshaped(x, [1 if axis in added else next(old) for axis in range(rank)])

    def run(self, x: Array, axes: Array) -> Array:
        shape, added = list(x.shape), axes_in(axes.ravel().tolist(), x.ndim + axes.size)
        if len(set(added)) < len(added):
            raise ValueError(f"the axes {list(added)} repeat")
        for axis in sorted(added):  # several times faster than np.expand_dims
            shape.insert(axis, 1)
        return x.reshape(shape)


def _left_over(total: Dim, others: Dim, asked_for: bool) -> Dim:
    """The size that makes `total` elements. If the others are empty, only -1 is bound by it."""
    if others == 0 or not (asked_for or sizes.differ(others, 0)):
        return UNSIZED
    if isinstance(total, int) and isinstance(others, int) and total % others:
        raise IllTyped(f"{total} elements cannot be divided by {others}")
    return total // others


def _reshaped(x: TensorType, dims: list[Dim] | tuple[Dim, ...] | None) -> TensorType:
    old = quant_axis(x)
    if old is None or x.shape is None or dims is None:
        return rearranged(x, dims)
    place = sizes.product(x.shape[:old]), x.shape[old]
    kept = (axis for axis, size in enumerate(dims) if (sizes.product(dims[:axis]), size) == place)
    return rearranged(x, dims, next(kept, None))
