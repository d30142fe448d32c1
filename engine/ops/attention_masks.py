"""Additive attention masks, and the rows in which they hide every key.

For such a row a spelled-out softmax gives NaN, and ONNX's Attention gives zeros.
"""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Builder, Ref, TensorType, dtypes
from passlens.engine.ops.arithmetic import Add, Mul, Sub
from passlens.engine.ops.casts import Cast
from passlens.engine.ops.indexing import Gather
from passlens.engine.ops.logic import Where
from passlens.engine.ops.movement import Expand, Transpose
from passlens.engine.ops.reductions import ReduceMax
from passlens.engine.ops.reshaping import Reshaping
from passlens.engine.ops.slicing import Slice

_DEEPEST = 12
_ANYTHING = (-np.inf, np.inf)


def bounds_of(x: Ref, depth: int = _DEEPEST) -> tuple[float, float]:
    """The least and the greatest element that `x` can hold, perhaps wider than the truth."""
    op = x.op
    if not isinstance(x.type, TensorType) or x.type.quant or op.activation or not depth:
        return _ANYTHING
    if x.is_const:
        numbers = x.array.astype(np.float64)
        return _ANYTHING if np.isnan(numbers).any() or not numbers.size else (numbers.min(), numbers.max())
    if not dtypes.is_float(x.dtype):
        return (0, 1) if x.dtype == dtypes.BOOL else dtypes.integer_range(x.dtype)
    if isinstance(op, Where):
        ends = [end for each in x.operands[1:] for end in bounds_of(each, depth - 1)]
    elif isinstance(op, (Add, Sub, Mul)):
        left, right = (np.array(bounds_of(each, depth - 1), np.float64) for each in x.operands)
        with np.errstate(all="ignore"):
            ends = list(op.run(left[:, None], right).flat)
    elif isinstance(op, (Cast, Expand, Gather, Reshaping, Slice, Transpose)):
        ends = list(bounds_of(x.operands[0], depth - 1))
    else:
        return _ANYTHING
    with np.errstate(over="ignore"):
        rounded = np.array(ends, np.float64).astype(x.dtype).astype(np.float64)
    return _ANYTHING if np.isnan(rounded).any() else (rounded.min(), rounded.max())


def may_hide_a_row(mask: Ref) -> bool:
    """Whether some row of a float mask may be all -inf."""
    if mask.is_const and mask.rank:
        return bool((mask.array == -np.inf).all(-1).any())
    if isinstance(mask.op, Expand):
        return may_hide_a_row(mask.operands[0])
    return before_nan_rows(mask) is None and bounds_of(mask)[0] == -np.inf


def with_nan_rows(b: Builder, mask: Ref) -> Ref:
    """`mask` with NaN in each row that is all -inf, for which Attention then gives NaN too."""
    peak = b.ReduceMax(mask, [-1])
    return b.Sub(mask, b.Sub(peak, peak))


def before_nan_rows(marked: Ref) -> Ref | None:
    """The mask of which `with_nan_rows` made this one, if it did."""
    if marked.op != Sub() or (zeros := marked.operands[1]).op != Sub():
        return None
    mask, (peak, again) = marked.operands[0], zeros.operands
    is_peak = peak == again and peak.op == ReduceMax() and peak.operands[0] == mask and len(peak.operands) == 2
    return mask if is_peak and peak.operands[1].tensor_type.ints == (-1,) else None


def stage_hidden_rows(b: Builder, mask: Ref) -> Ref:
    """Whether each row of a float mask is all -inf. The last axis is kept."""
    return b.Less(b.ReduceMax(mask, [-1]), -dtypes.greatest_float(mask.dtype))
