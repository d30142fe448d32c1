"""The least and the greatest number that a tensor can hold."""

from __future__ import annotations

import math
from typing import TypeAlias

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
        self.left = _BUDGET

    def range_of(self, x: Ref) -> Range:
        dtype = x.type.dtype if isinstance(x.type, TensorType) else dtypes.FLOAT32
        whole = (0, 1) if dtype == dtypes.BOOL else dtypes.integer_range(dtype) if dtypes.is_integer(dtype) else _ANY
        self.left -= 1
        low, high = self._from_operands(x) if self.left > 0 else _ANY
        return (low, high) if whole[0] <= low and high <= whole[1] else whole  # else it may have wrapped around

    def _from_operands(self, x: Ref) -> Range:
        op, operands = x.op, x.operands
        if x.is_const:
            array = x.array
            return (array.min().item(), array.max().item()) if array.size and array.dtype.kind in "iuf" else _ANY
        if op.activation:
            return ACTIVATIONS[op.activation]
        if (values := getattr(x.type, "values", None)) and None not in values and dtypes.is_integer(x.dtype):
            # A symbolic number is a size, or is computed from sizes to be one.
            bounds = [(n, n) if isinstance(n, int) else _clamped(sizes.bounds(n)) for n in values]
            return _union(bounds)
        if isinstance(op, ops.Shape | ops.Size | ops.ArgExtreme | ops.NonZero):
            return _SIZES
        if isinstance(op, Item):
            if operands[0].is_a(ops.TopK, ops.TopKV2) and op.index:
                return _SIZES
            return self.range_of(operands[0].operands[0]) if operands[0].is_a(ops.Split, ops.TopK, ops.TopKV2) else _ANY
        if isinstance(op, ops.Relu | ops.Sigmoid | ops.Exp | ops.Abs) and not dtypes.is_integer(x.dtype):
            return 0, math.inf
        if isinstance(op, ops.Concat | ops.Where | ops.Range):
            chosen = operands[1:] if isinstance(op, ops.Where) else operands[:2] if x.is_a(ops.Range) else operands
            return _union([self.range_of(each) for each in chosen])
        if op.rearranges or isinstance(op, (ops.Cast, *_PICKS)):
            return self.range_of(operands[0])
        if op.pointwise and len(operands) == 2 and dtypes.is_integer(x.dtype):
            return _arithmetic(x, *map(self.range_of, operands))
        return _ANY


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


def _clamped(bounds: Range) -> Range:
    return max(bounds[0], -_SIZES[1]), min(bounds[1], _SIZES[1])


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
