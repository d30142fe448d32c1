"""What the type rules of many operators share: axes, sizes, and the elements that a type carries."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Dim, Shape, TensorType, Type, sizes, types
from passlens.engine.ir.types import MAX_RANK

# No runtime takes a higher rank, and a file must not be able to ask for a shape of any length.


def axis_in(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise IllTyped(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple([axis_in(axis, rank) for axis in axes])


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def same_size(a: Dim, b: Dim) -> Dim:
    """The better description of two sizes that are equal wherever the model runs."""
    if a == b:
        return a
    if sizes.differ(a, b):
        raise IllTyped(f"the sizes {a} and {b} differ")
    return min(a, b, key=types.vagueness)


def listed(vector: TensorType) -> tuple[Any, ...] | None:
    """The elements of a shape, axes or pads operand, None for each that is unknown; None if even their number is."""
    if vector.values is not None:
        return vector.values
    count = vector.size
    return (None,) * count if isinstance(count, int) and count <= 2 * MAX_RANK else None


def as_size(value: Any) -> Dim:
    """The size that an element of a shape operand asks for."""
    if isinstance(value, int) and value < 0:
        raise IllTyped(f"{value} is no size")
    return UNSIZED if value is None else value


def single(scalar: TensorType) -> Any:
    """The one element of a tensor, or None if it is not known."""
    return scalar.values[0] if scalar.values and len(scalar.values) == 1 else None


def values_of(array: Any) -> tuple[Any, ...]:
    return tuple(np.asarray(array, object).ravel().tolist())


def quant_axis(x: TensorType) -> int | None:
    """The axis along which the scales of a quantised tensor vary."""
    return x.quant and x.quant.axis


def rearranged(x: TensorType, shape: Iterable[Dim] | None, axis: int | None = None) -> TensorType:
    """The elements of `x` in another shape, in which `quant_axis(x)`, if there is one, has become `axis`."""
    result = x.with_shape(shape)
    if x.quant is None or x.quant.axis is None:
        return result
    if axis is None or result.shape is None or result.shape[axis] != len(x.quant.scale):
        raise IllTyped("the axis that has a scale for each index would not stay whole")
    return result._replace(quant=x.quant._replace(axis=axis))


def check_axis(x: TensorType, axis: int) -> None:
    if x.rank is not None:
        axis_in(axis, x.rank)


def without_axis(type_: Type, axis: int) -> Type:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    axis = axis_in(axis, len(type_.shape))
    return type_.with_shape(type_.shape[:axis] + type_.shape[axis + 1 :])


def with_axis(type_: Type, size: Dim, axis: int) -> Type:
    if not isinstance(type_, TensorType) or type_.shape is None:
        return type_
    axis = axis_in(axis, len(type_.shape) + 1)
    return type_.with_shape((*type_.shape[:axis], size, *type_.shape[axis:]))
