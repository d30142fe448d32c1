"""How a model in lower precision stores the real numbers of a value: as narrow floats, or on a grid of integers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine.debug.values.reading import quantisation_of
from passlens.engine.ir import Array, Module, Quantisation, Ref, TensorType, dtypes
from passlens.engine.ir.kernels import dequantise, quantise
from passlens.engine.ops import Cast, DequantizeLinear, DynamicQuantizeLinear, QuantizeLinear
from passlens.engine.precision.ranges import MASK

#: An element below this masks as well as minus infinity does.
_STILL_MASKS = -1e3
#: A smaller constant of narrow integers is no weight.
_SMALLEST_WEIGHT = 64


def is_real(ref: Ref) -> bool:
    return isinstance(ref.type, TensorType) and dtypes.is_float(ref.dtype)


def is_conversion(ref: Ref) -> bool:
    """Whether a node gives the real numbers of its operand, in another form."""
    is_float_cast = isinstance(ref.op, Cast) and is_real(ref) and is_real(ref.operands[0])
    return is_float_cast or isinstance(ref.op, QuantizeLinear | DequantizeLinear)


def grid_of(ref: Ref) -> Quantisation | None:
    """The grid of a value that is stored as integers of 8 or 16 bits."""
    is_narrow = isinstance(ref.type, TensorType) and ref.dtype.kind in "iu" and ref.dtype.itemsize <= 2
    return quantisation_of(ref) if is_narrow else None


def is_rectified(grid: Quantisation | None) -> bool:
    """Whether a grid has no negative level."""
    return grid is not None and set(grid.zero_point) == {dtypes.integer_range(grid.dtype)[0]}


def as_real(value: Any, grid: Quantisation | None) -> Any:
    if grid:
        return dequantise(value, grid)
    is_narrow = isinstance(value, np.ndarray) and dtypes.is_float(value.dtype) and value.dtype.itemsize < 4
    return value.astype(np.float32) if is_narrow else value


def as_stored(real: Array, dtype: Any, grid: Quantisation | None) -> Array:
    with np.errstate(all="ignore"):
        return quantise(real, grid) if grid else real.astype(dtype, copy=False)


def stored_feed(feed: Mapping[str, Any], module: Module) -> dict[str, Any]:
    """A feed with its real numbers as a model's inputs store them."""
    stored = dict(feed)
    for ref in module.inputs:
        value, grid = feed.get(ref.node.value_name), grid_of(ref)
        if isinstance(value, np.ndarray) and dtypes.is_float(value.dtype) and (grid or is_real(ref)):
            stored[ref.node.value_name] = as_stored(value, ref.dtype, grid)
    return stored


def masked_alike(exact: Array, found: Array) -> Array | None:
    """Where both are masks, if they are anywhere. It is no error that one has -3e38 and the other -65504."""
    return (exact < MASK) & (found < _STILL_MASKS) if exact.min(initial=0) < MASK else None


def narrow_forms(module: Module) -> set[str]:
    """The forms of lower precision in a model: the names of its narrow floats, and "integers"."""
    forms = set()
    for ref in map(module.__getitem__, module.nodes):
        if isinstance(ref.op, QuantizeLinear | DequantizeLinear | DynamicQuantizeLinear):
            forms.add("integers")
        elif is_real(ref) and ref.dtype.itemsize < 4:
            forms.add(ref.dtype.name)
        elif isinstance(ref.type, TensorType) and dtypes.is_integer(ref.dtype) and ref.dtype.itemsize == 1:
            is_weight = ref.is_const and ref.tensor.size >= _SMALLEST_WEIGHT
            forms |= {"integers"} if is_weight or ref.type.quant else set()
    return forms


def is_lower(reference: Module, other: Module) -> bool:
    """Whether `other` has a form of lower precision that `reference` lacks."""
    forms = narrow_forms(other)
    return bool(forms and forms - narrow_forms(reference))
