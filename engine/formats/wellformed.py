"""Validating the values that a file may spell freely: operators, annotations, types and derived constants.

Each returns its value, or raises a ValueError or an IllTyped, which the reader reports at its place.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.formats import limits
from passlens.engine.ir import (
    ACTIVATIONS,
    ANY,
    DType,
    Operator,
    Quantisation,
    Tensor,
    TensorType,
    TupleType,
    Type,
    dtypes,
    sizes,
    types,
)
from passlens.engine.ir.annotations import ANNOTATIONS
from passlens.engine.ir.inference import MAX_TYPE_PARTS
from passlens.engine.ir.type_hints import attribute_types, describe, fits

_ANNOTATION_TYPES = {key: each.required_type for key, each in ANNOTATIONS.items() if each.required_type}
# Decoding one bit into a float64 makes weights this much larger.
_MOST_GROWTH = 64


def operator(kind: type[Operator], attrs: Mapping[str, Any]) -> Operator:
    op = kind(**attrs)
    _check_values(op.attrs, attribute_types(kind), f" of {kind.name}")
    if not 0 <= op.outputs <= MAX_TYPE_PARTS:
        raise ValueError(f"outputs must be a count of at most {MAX_TYPE_PARTS:,}")
    if op.activation and op.activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}")
    if op.quant:
        quantisation(op.quant)
    return op


def notes(given: Mapping[str, Any]) -> Mapping[str, Any]:
    _check_values(given, _ANNOTATION_TYPES, "")
    return given


def _check_values(values: Mapping[str, Any], hints: Mapping[str, Any], owner: str) -> None:
    for name, value in values.items():
        # A flag is an integer, and may be given as true.
        if name in hints and not (fits(value, hints[name]) or (type(value) is bool and fits(int(value), hints[name]))):
            raise ValueError(f"{name}{owner} must be {describe(hints[name])}")


def quantisation(quant: Quantisation) -> Quantisation:
    if not fits((quant.dtype, quant.axis), tuple[DType, int | None]):
        raise ValueError("it needs an element type, and a number for its axis")
    if not quant.scale or len(quant.scale) != len(quant.zero_point) or (quant.axis is None and quant.scale[1:]):
        raise ValueError("it needs one scale and one zero point, or an axis and a list of each")
    is_scaled = min(quant.scale) >= 0 and math.isfinite(sum(quant.scale))
    low, high = dtypes.integer_range(quant.dtype) if dtypes.is_integer(quant.dtype) else (0, 0)
    if not (is_scaled and low <= min(quant.zero_point) <= max(quant.zero_point) <= high):
        raise ValueError("a scale or a zero point is out of range")
    return quant


def tensor_type(type_: TensorType) -> TensorType:
    """Check the type of any value, even one in a branch that cannot run."""
    dtype, shape, values, quant = type_
    if shape and (len(shape) > types.MAX_RANK or any(type(dim) is int and dim >= 2**63 for dim in shape)):
        raise ValueError(f"a tensor has at most {types.MAX_RANK} axes, each shorter than 2**63")
    if values is not None:
        kinds = (int, float if dtypes.is_float(dtype) else sizes.Expr)
        if len(values) != type_.size or not all(value is None or isinstance(value, kinds) for value in values):
            raise ValueError(f"these are not the elements of {type_}")
    if quant and quant.dtype != dtype:
        raise ValueError(f"{type_} is quantised as another element type")
    return type_


def given_type(type_: TensorType) -> TensorType:
    """Check the type of a constant or an input."""
    _, shape, _, quant = tensor_type(type_)
    if any(type(dim) is int and dim < 0 for dim in shape or ()):
        raise ValueError("a size cannot be negative")
    if quant and (axis := quant.axis) is not None and shape is not None:
        channels = len(quant.scale)
        if not 0 <= axis < len(shape) or (channels > 1 and sizes.differ(shape[axis], channels)):
            raise ValueError(f"{type_} does not have {channels} channels on axis {axis}, one for each scale")
    return type_


def element_type(type_: Type) -> Type:
    """A declared type without its shape, which files often get wrong."""
    if isinstance(type_, types.Container):
        return types.Container(type_.kind, element_type(type_.element))
    return type_.with_shape(None) if isinstance(type_, TensorType) else type_


def type_despite_conflict(op: Operator, operands: Sequence[Type | None], outputs: int = 1) -> Type:
    """The type to give an ill-typed node in a branch.

    For a node in a branch. Any type is true of one that cannot run, but its readers need at least an element type.

    Even there it must have the right number and kinds of operands. Without them its type rule breaks down.
    """
    try:
        return op.result_type([type_ and element_type(type_) for type_ in operands])
    except IllTyped as error:
        if error.__cause__:
            raise
        return ANY if outputs == 1 else TupleType((ANY,) * outputs)


def derived(op: Operator, operands: Sequence[Tensor | None], type_: TensorType) -> Tensor:
    if not op.computes:
        raise ValueError(f"no constant is derived by {op.label}")
    tensor = Tensor.derived(op, operands, type_)
    # Without operands it stands for weights that were not found, of which only the type is known.
    given = op.result_type([operand and operand.type for operand in operands]) if operands else type_
    if given_type(type_).static_shape is None or types.conflict(given, type_):
        raise ValueError(f"{op.label} gives {given}, not {type_}")
    if tensor.depth > limits.MAX_DERIVATION_DEPTH:
        raise ValueError(f"constants are derived from each other more than {limits.MAX_DERIVATION_DEPTH} deep")
    size = tensor.size * tensor.dtype.itemsize
    if operands and size > limits.MAX_DENSE and size > _MOST_GROWTH * _stored_bytes(tensor):
        raise ValueError(f"a derived constant of {type_} takes more than {limits.MAX_DENSE >> 30} GB")
    return tensor


def _stored_bytes(tensor: Tensor) -> int:
    operands = tensor.derivation.operands if tensor.derivation else ()
    return sum(_stored_bytes(operand) for operand in operands if operand) if operands else tensor.nbytes
