"""Turning an operator over constants into a constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.engine.errors import FileChanged
from passlens.engine.ir import dtypes
from passlens.engine.ir.conditions import Refusal, require
from passlens.engine.ir.dtypes import Array
from passlens.engine.ir.operator import Operator
from passlens.engine.ir.tensor import Derivation, Tensor
from passlens.engine.ir.types import TensorType, TupleType, Type, fields_of

# A result with more elements stays a derivation, unless that would nest derivations too deep to evaluate cheaply.
_KEPT_ELEMENTS = 16_384
_MAX_DEPTH = 8


def fold(op: Operator, operands: Sequence[Tensor | None], result: Type) -> list[Tensor]:
    """Each output of `op` as a constant. Refuses if it cannot be evaluated, or makes a new infinity or NaN."""
    derivation = Derivation(op, tuple(operands))
    lazy = _as_derivation(derivation, result)
    if lazy and (op.rearranges or (not op.quant and op.is_surely_finite(*operands))):
        return [lazy]
    try:
        folded = [lazy] if lazy else _evaluated(derivation, result)
        # A derivation is evaluated whatever its type, since that shows that it can be.
        are_finite = lazy.all(is_finite) if lazy else all(each.is_finite for each in folded)
    except (FileChanged, Refusal):
        raise
    except Exception as error:
        raise Refusal("{} [can|cannot] be evaluated", op.label, found=error.__cause__ or error) from error
    if not are_finite:
        inherited = any(operand and not operand.is_finite for operand in operands)
        require(inherited, "folding {} makes [no|a] new infinity or NaN", op.label)
    return folded


def _evaluated(derivation: Derivation, result: Type) -> list[Tensor]:
    computed = derivation.evaluate()
    arrays = computed if isinstance(result, TupleType) else (computed,)
    are_tensors = all(isinstance(array, np.ndarray | np.generic) for array in arrays)
    require(are_tensors, "{} [gives|does not give] tensors", derivation.op.label)
    pairs = zip(arrays, fields_of(result), strict=True)
    return [Tensor(np.asarray(array, order="C"), getattr(type_, "quant", None)) for array, type_ in pairs]


def is_finite(array: Array) -> bool:
    return not dtypes.is_float(array.dtype) or bool(np.isfinite(array).all())


def _as_derivation(derivation: Derivation, result: Type) -> Tensor | None:
    if not isinstance(result, TensorType) or result.static_shape is None:
        return None
    tensor = Tensor.derived(derivation.op, derivation.operands, result)
    return tensor if tensor.size > _KEPT_ELEMENTS and tensor.depth <= _MAX_DEPTH else None
