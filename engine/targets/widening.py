"""Computing a node in a wider element type, for a target that lacks the operator in the node's own."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from passlens.engine.ir import Builder, DType, Operator, Ref, TensorType, dtypes, fields_of
from passlens.engine.ops.common.staging import cast

#: The types that hold every value of a type, narrowest first.
_HOLDS = {
    "bool": "u8 i32 i64 f32",
    "i2": "i8 i32 f32",
    "u2": "u8 i32 f32",
    "i4": "i8 i32 f32",
    "u4": "u8 i32 f32",
    "i8": "i32 i64 f32",
    "u8": "i32 i64 f32",
    "i16": "i32 i64 f32",
    "u16": "i32 i64 f32",
    "i32": "i64 f64",
    "u32": "i64 f64",
    "f16": "f32",
    "bf16": "f32",
}
#: These only move or compare elements, so any type that holds the elements will do.
_SELECTING = frozenset({
    "ArgMax", "ArgMin", "CenterCropPad", "Clip", "Compress", "Equal", "Gather", "GatherElements", "GatherND",
    "GlobalMaxPool", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "MaxPool", "Min", "NonZero", "OneHot",
    "Pad", "ReduceMax", "ReduceMin", "Relu", "ReverseSequence", "Shape", "Sign", "Size", "TopK", "Trilu", "Unique",
    "Where",
})  # fmt: skip
#: On integers, these wrap around in the same way whether they overflow at once or in the Cast afterwards.
_WRAPPING = frozenset({
    "Abs", "Add", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CumProd", "CumSum", "Div", "Einsum",
    "MatMul", "Mod", "Mul", "Neg", "PRelu", "Range", "ScatterElements", "ScatterND", "Sub",
})  # fmt: skip
#: These do no arithmetic on the bits of uint64 that int64 would do otherwise.
_IGNORE_SIGN = frozenset({"Add", "Equal", "MatMul", "Mul", "NonZero", "Pad", "Sub", "Trilu", "Where"})
_SMALL = 1024


def wider_types(op: Operator, dtype: DType) -> list[DType]:
    """The element types in which `op` gives the results that it gives in `dtype`, the best first."""
    name, label = dtypes.short_name(dtype), op.label
    if name == "u64":
        return [dtypes.INT64] if op.rearranges or label in _IGNORE_SIGN else []
    wider = [dtypes.dtype_of(each) for each in _HOLDS.get(name, "").split()]
    if label == "DequantizeLinear":
        return [each for each in wider if each.itemsize == 1]
    if dtypes.is_float(dtype) or _only_selects(op):
        return wider
    return [each for each in wider if dtypes.is_integer(each)] if label in _WRAPPING and name != "bool" else []


def _only_selects(op: Operator) -> bool:
    if op.label == "Resize":
        return getattr(op, "mode", "") == "nearest" and not getattr(op, "extrapolation_value", 0)
    return op.rearranges or op.label in _SELECTING or getattr(op, "reduction", "") == "none"


def widened(b: Builder, ref: Ref, inputs: Sequence[Ref | None], positions: Collection[int], wide: DType) -> Ref:
    """Stage `ref` with its operands at `positions` cast to `wide`, and its results cast back."""
    operands = [_as(b, x, wide) if x and position in positions else x for position, x in enumerate(inputs)]
    made = b.like(ref, *operands)
    results = b.results(made)
    if ref.op.label in ("ReduceMax", "ReduceMin") and 0 in (made.operands[0].tensor_type.static_shape or (0,)):
        results = [_within(b, made, ref.dtype)]
    wanted = [type_.dtype if isinstance(type_, TensorType) else None for type_ in fields_of(ref.type)]
    return b.one_or_tuple([y if to is None else cast(b, y, to) for y, to in zip(results, wanted, strict=True)])


def _as(b: Builder, x: Ref, wide: DType) -> Ref:
    # Old opsets need some operands as constants, and cannot cast from types narrower than a byte.
    if x.is_const and (x.tensor.size <= _SMALL or dtypes.bits(x.dtype) < 8):
        return b.const(x.array.astype(wide))
    return b.Cast(x, to=wide)


def _within(b: Builder, extreme: Ref, dtype: DType) -> Ref:
    """The greatest or least of no elements is a limit of the wide type, which must become that of `dtype`."""
    if dtypes.is_float(dtype):
        return extreme
    low, high = (0, 1) if dtype == dtypes.BOOL else dtypes.integer_range(dtype)
    return b.Min(b.Max(extreme, low), high)
