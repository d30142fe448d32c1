"""What the kernels of builtins accept: element types and grids. The forms check attributes and shapes."""

from __future__ import annotations

import math
from typing import Any

from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.ir import DType, Ref, TensorType, dtypes, known, require, types

_MOVED = "f32 i8 u8 i16 i32 i64"
# The element types of each builtin's data. With a q before it, the type is quantised.
_ROWS = {
    "f32": "CEIL COS ELU FAKE_QUANT FLOOR L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION ROUND SIN CONV_3D "
    "BCQ_FULLY_CONNECTED BCQ_GATHER INSTANCE_NORM NON_MAX_SUPPRESSION_V4 RMS_NORM LOG SQRT SQUARE",
    "i32": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "f32 f64": "ATAN2",
    "f32 f64 i32": "SIGN",
    "f32 i32": "ADD_N POW",
    "f32 i32 i64": "NEG CUMSUM RANGE GREATER GREATER_EQUAL LESS LESS_EQUAL",
    "f32 i32 qi8 qi16": "ABS",
    "f32 qi8 qi16": "BATCH_MATMUL EXP RSQRT",
    "f32 qi8 qu8": "GELU HARD_SWISH LOG_SOFTMAX PRELU RELU_0_TO_1 RELU_N1_TO_1",
    "f32 qi8 qu8 qi16": "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D "
    "RELU RELU6 RESIZE_BILINEAR SOFTMAX TANH TRANSPOSE_CONV QUANTIZE",
    "f32 i32 i64 qi8 qu8 qi16": "ADD SUB MUL MEAN SUM",
    "f32 i32 i64 qi8 qi16": "REDUCE_PROD",
    "f32 i32 qu8": "DIV",
    "f32 i8 i16 i32 i64": "FLOOR_MOD",
    "f32 i32 i64 bool string": "EQUAL",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
    "i8 u8 i16 u16 i32 u32": "BITWISE_XOR",
    "f16 qi4 qi8 qu8 qi16": "DEQUANTIZE",
    "f32 f16 i8": "DENSIFY",
    "f32 i8 u8 i32 bool": "ARG_MAX ARG_MIN",
    "f32 i8 u8 i16": "RESIZE_NEAREST_NEIGHBOR",
    "f32 i8 u8 i32 i64": "DEPTH_TO_SPACE SCATTER_ND SPACE_TO_DEPTH",
    "f32 i8 u8 i16 i32 i64": "BATCH_TO_SPACE_ND MAXIMUM MINIMUM MIRROR_PAD PAD PADV2 REDUCE_MAX REDUCE_MIN "
    "SPACE_TO_BATCH_ND SPLIT SPLIT_V TOPK_V2",
    f"{_MOVED} bool": "REVERSE_V2 TRANSPOSE",
    f"{_MOVED} u32 bool": "BROADCAST_TO CONCATENATION SELECT_V2",
    f"{_MOVED} bool string": "GATHER GATHER_ND SLICE STRIDED_SLICE",
    "f32 i8 u8 i32 i64 bool string": "TILE",
    "f32 f16 i8 i16 i32 i64 bool string": "FILL",
    f"{_MOVED} f16 f64 u16 u32 bool": "CAST",
    f"{_MOVED} f16 f64 u16 u32 u64 bool string": "BITCAST EXPAND_DIMS RESHAPE SHAPE SQUEEZE",
}


def element_types(rows: dict[str, str]) -> dict[str, set[str]]:
    """The element types in these rows, by builtin."""
    return {name: set(kinds.split()) for kinds, names in rows.items() for name in names.split()}


ELEMENT_TYPES = element_types(_ROWS)
#: The builtins that only Circle has.
CIRCLE_ONLY = {
    "ATTENTION",
    "BCQ_FULLY_CONNECTED",
    "BCQ_GATHER",
    "GRU",
    "INSTANCE_NORM",
    "RMS_NORM",
    "ROPE",
    "RUN_MODEL",
}
#: Those whose kernels apply the fused activation in their options.
WITH_ACTIVATION = {
    "ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV", "FULLY_CONNECTED", "BCQ_FULLY_CONNECTED", "INSTANCE_NORM",
}  # fmt: skip
#: Where the data is, unless it is the first operand.
DATA_POSITION = {"FILL": 1, "SCATTER_ND": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
#: Those that work on the stored integers, so that the result has the grid of the data.
_KEEP_GRID = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR"}
#: Those whose operands are all data.
_ALL_DATA = {"ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "CONCATENATION", "BATCH_MATMUL", "PRELU", "SELECT_V2"}
#: The scale and the int8 zero point that the result of a kernel on bytes must have.
_FIXED_GRIDS = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}
_WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
#: On an axis that is always empty, XNNPACK fails to prepare these, or they give the least float for minus infinity.
_NEED_ELEMENTS = {*_WEIGHTED, "AVERAGE_POOL_2D", "MAX_POOL_2D", "BATCH_MATMUL", "REDUCE_MAX", "REDUCE_MIN"}


def is_among(tensor: TensorType, kinds: set[str]) -> bool:
    """Whether a row of element types has that of a tensor."""
    short = dtypes.short_name(tensor.dtype)
    return short in kinds or (tensor.quant is not None and f"q{short}" in kinds)


def takes(name: str, dtype: DType) -> bool:
    """Whether a builtin has a kernel for data of this element type, quantised or not."""
    short = dtypes.short_name(dtype)
    return not ELEMENT_TYPES[name].isdisjoint((short, f"q{short}"))


def check_kernel(call: BuiltinCall, ref: Ref) -> None:
    """Refuse unless the builtin's kernel computes what the node does, for these element types and grids."""
    name, position = call.name, DATA_POSITION.get(call.name, 0)
    operands: list[Any] = [each and each.type for each in call.operands]
    require(all(isinstance(each, TensorType) for each in operands if each), "the operands of {} are tensors", ref)
    data, result = operands[position], next(types.tensors_in(ref.type))
    short, accepted = dtypes.short_name(data.dtype), ELEMENT_TYPES[name]
    require(takes(name, data.dtype), "{} [has a|has no] kernel for {}", name, short)
    if name in _NEED_ELEMENTS:
        require(0 not in (*(data.shape or ()), *(result.shape or ())), "{} [takes|does not take] an empty axis", name)
    others = operands[position:] if name in _ALL_DATA else [data]
    if name in ("QUANTIZE", "CAST"):
        short = dtypes.short_name(result.dtype)
        require(takes(name, result.dtype), "{} [has a|has no] kernel that gives {}", name, short)
    elif name == "DEQUANTIZE":
        require(data.quant or short in accepted, "the operand of {} is quantised", ref)
    elif ref.op.quant is None:
        is_real = short in accepted and not (data.quant and f"q{short}" in accepted)
        require(is_real, "{} [has a|has no] kernel for the bare integers of {}", name, data)
        require(not result.quant or all(x.quant == result.quant for x in others), "{} keeps one grid", ref)
    else:
        is_alike = all(each.quant and each.dtype == result.dtype and each.quant.axis is None for each in others)
        require(is_alike, "the operands of {} are quantised to the type of its result, with one scale each", ref)
        _check_grids(name, ref, others, operands, result)


def _check_grids(name: str, ref: Ref, data: list[Any], operands: list[Any], result: Any) -> None:
    grid, short = result.quant, dtypes.short_name(result.dtype)
    require(grid.axis is None and dtypes.bits(grid.dtype) <= 16, "the result of {} has one scale", ref)
    rescales = f"q{short}" in ELEMENT_TYPES[name] and name not in _KEEP_GRID
    if not rescales and (name, short) != ("CONCATENATION", "u8"):
        require(all(each.quant == grid for each in data), "{} has the grid of its operands", ref)
    if short == "i16":
        require(not any(each.quant.zero_point[0] for each in (*data, result)), "16-bit grids have no zero point")
    if fixed := _FIXED_GRIDS.get(name):
        scale, zero_point = (2**-15, 0) if short == "i16" else (fixed[0], fixed[1] + 128 * (short == "u8"))
        is_fixed = math.isclose(grid.scale[0], scale, rel_tol=1e-6) and grid.zero_point[0] == zero_point
        require(is_fixed, "the result of {} has the scale {} and the zero point {}", ref, scale, zero_point)
    if name in _WEIGHTED:
        weights = known(operands[1].quant, "the weights of {} are quantised", ref)
        if short == "u8":
            require(
                weights.dtype == grid.dtype and weights.axis is None, "the weights of {} are u8, with one scale", ref
            )
        else:
            is_signed = dtypes.short_name(weights.dtype) in ("i8", "i4") and not any(weights.zero_point)
            require(is_signed, "the weights of {} are i8 or i4, with no zero point", ref)
            require(weights.axis in (None, _WEIGHTED[name]), "the weights of {} have a scale for each output", ref)
