"""The least and the greatest number that a tensor can hold."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from passlens.engine import ops
from passlens.engine.ir import ACTIVATIONS, Item, Ref, TensorType, dtypes, sizes

Range: TypeAlias = tuple[float, float]
_ANY: Range = (-math.inf, math.inf)
#: TFLite holds every size in an int32.
_SIZES: Range = (0, 2**31 - 1)
#: How many nodes are looked at for one answer.
_BUDGET = 200
_PICKS = (ops.Gather, ops.GatherElements, ops.GatherND, ops.MaxPool, ops.ReduceMax, ops.ReduceMin, ops.Compress)


def is_not_negative(x: Ref) -> bool:
    return range_of(x)[0] >= 0


def fits_int32(x: Ref) -> bool:
    (low, high), (least, greatest) = range_of(x), dtypes.integer_range(dtypes.INT32)
    return least <= low and high <= greatest


def range_of(x: Ref) -> Range:
    return _Search().range_of(x)


class _Search:
    """One walk up from a tensor, which gives up after `_BUDGET` nodes."""

    def __init__(self) -> None:
        self._seen: dict[int, Range] = {}
        self._left = _BUDGET

    def range_of(self, x: Ref) -> Range:
        if x.id not in self._seen:
            dtype = x.type.dtype if isinstance(x.type, TensorType) else dtypes.FLOAT32
            whole = dtypes.integer_range(dtype) if dtypes.is_integer(dtype) else (0, 1) if dtype.kind == "b" else _ANY
            self._left -= 1
            low, high = self._from_operands(x) if self._left > 0 else _ANY
            low, high = (low, high) if whole[0] <= low and high <= whole[1] else whole  # else it may wrap around
            least, greatest = _from_type(x)
            self._seen[x.id] = max(low, least), min(high, greatest)
        return self._seen[x.id]

    def _from_operands(self, x: Ref) -> Range:
        op, operands = x.op, x.operands
        if x.is_const:
            array = x.array
            if array.dtype.kind not in "iuf":
                return _ANY
            return (array.min().item(), array.max().item()) if array.size else (0, 0)
        if op.activation:
            return ACTIVATIONS[op.activation]
        if isinstance(op, ops.Shape | ops.Size | ops.ArgExtreme | ops.NonZero):
            return _SIZES
        if isinstance(op, Item):
            if isinstance(operands[0].op, ops.TopK | ops.TopKV2) and op.index:
                return _SIZES
            return (
                self.range_of(operands[0].operands[0])
                if isinstance(operands[0].op, ops.Split | ops.TopK | ops.TopKV2)
                else _ANY
            )
        if isinstance(op, ops.Relu | ops.Sigmoid | ops.Exp | ops.Abs) and not dtypes.is_integer(x.dtype):
            return 0, math.inf
        if isinstance(op, ops.DequantizeLinear) and all(each.is_const for each in operands[1:]):
            return _of_grid(x)
        if isinstance(op, ops.Concat | ops.Where | ops.Range):
            chosen = (
                operands[1:] if isinstance(op, ops.Where) else operands[:2] if isinstance(x.op, ops.Range) else operands
            )
            return _union([self.range_of(each) for each in chosen])
        if op.rearranges or isinstance(op, (ops.Cast, *_PICKS)):
            return self.range_of(operands[0])
        if op.pointwise and len(operands) == 2 and dtypes.is_integer(x.dtype):
            right = self.range_of(operands[1])  # first, since a bound or a modulus may be all that matters
            return _arithmetic(x, self.range_of(operands[0]), right)
        return _ANY


def _of_grid(x: Ref) -> Range:
    stored, *grid = x.operands
    if not dtypes.is_integer(stored.dtype) or grid[0].tensor.size != 1:
        return _ANY
    ends = np.array(dtypes.integer_range(stored.dtype)).astype(stored.dtype)
    low, high = sorted(x.op.run(ends, *(each.array.reshape(()) for each in grid)).tolist())
    return low, high


def _arithmetic(x: Ref, left: Range, right: Range) -> Range:
    match x.op:
        case ops.Add():
            return left[0] + right[0], left[1] + right[1]
        case ops.Sub():
            return left[0] - right[1], left[1] - right[0]
        case ops.Mul():
            products = [one * other for one in left for other in right]
            return min(products), max(products)
        case ops.Div() if right[0] >= 0:
            return min(left[0], 0), max(left[1], 0)
        case ops.Mod(fmod=0) if right[0] >= 0:
            return 0, right[1]
        case ops.Max():
            return max(left[0], right[0]), max(left[1], right[1])
        case ops.Min():
            return min(left[0], right[0]), min(left[1], right[1])
    return _ANY


def _from_type(x: Ref) -> Range:
    """A symbolic number is a size, or is computed from sizes to be one."""
    values = getattr(x.type, "values", None)
    if not values or None in values or not dtypes.is_integer(x.dtype):
        return _ANY
    symbolic = (sizes.bounds(each) for each in values if not isinstance(each, int))
    bounds = [(max(low, -_SIZES[1]), min(high, _SIZES[1])) for low, high in symbolic]
    return _union([*bounds, *((each, each) for each in values if isinstance(each, int))])


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
