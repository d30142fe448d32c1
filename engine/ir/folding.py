"""Turning an operator over constants into a constant."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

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
    if lazy and op.rearranges:
        return [lazy]
    try:
        computed = derivation.evaluate()
    except Exception as error:
        raise Refusal("{} [can|cannot] be evaluated", op.label, found=error) from error
    types = fields_of(result)
    arrays = computed if isinstance(result, TupleType) else (computed,)
    require(all(isinstance(a, np.ndarray | np.generic) for a in arrays), "{} [gives|does not give] tensors", op.label)
    if not all(map(is_finite, arrays)):
        inherited = any(operand and not is_finite(operand.array) for operand in operands)
        require(inherited, "folding {} makes [no|a] new infinity or NaN", op.label)
    if lazy:
        return [lazy]
    return [Tensor(np.asarray(a, order="C"), getattr(t, "quant", None)) for a, t in zip(arrays, types, strict=True)]


def is_finite(array: Array) -> bool:
    return not dtypes.is_float(array.dtype) or bool(np.isfinite(array).all())


def _as_derivation(derivation: Derivation, result: Type) -> Tensor | None:
    if not isinstance(result, TensorType) or result.static_shape is None:
        return None
    tensor = Tensor.derived(derivation.op, derivation.operands, result)
    return tensor if tensor.size > _KEPT_ELEMENTS and tensor.depth <= _MAX_DEPTH else None
