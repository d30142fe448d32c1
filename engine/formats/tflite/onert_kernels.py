"""What the CPU backend of onert, ONE's runtime, runs correctly, of the builtins that Circle has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.formats.tflite.calls import BuiltinCall, Constant
from passlens.engine.formats.tflite.kernels import DATA_POSITION, element_types, is_among
from passlens.engine.ir import Ref, TensorType, Type, dtypes, require, types

if TYPE_CHECKING:
    from passlens.engine.formats.tflite.writing.records import WrittenSubgraph

# QUANTIZE is left out since it clips int8 at 0, and SPLIT_V since it gives zeros.
_ELEMENT_TYPES = element_types(
    {
        "f32": "ABS BATCH_MATMUL BATCH_TO_SPACE_ND COS DEPTH_TO_SPACE DIV ELU EXP FLOOR L2_NORMALIZATION LEAKY_RELU "
        "LOG LOG_SOFTMAX LOGISTIC MAXIMUM MINIMUM NEG POW REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 ROUND RSQRT "
        "SELECT_V2 SIN SPACE_TO_BATCH_ND SPACE_TO_DEPTH SQRT SQUARE SUM TANH TILE TRANSPOSE ADD_N GELU RMS_NORM "
        "GREATER GREATER_EQUAL LESS LESS_EQUAL EQUAL ARG_MAX ARG_MIN SLICE STRIDED_SLICE GATHER BROADCAST_TO SPLIT "
        "FULLY_CONNECTED MEAN PADV2 RESIZE_BILINEAR",
        "f32 qi8 qu8": "AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D MAX_POOL_2D PAD SOFTMAX",
        "f32 i32 qi8 qu8": "ADD SUB MUL",
        "qi8 qu8": "DEQUANTIZE",
        "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY",
        "f32 i32 i64 bool": "CAST",
        "f16 f32 f64 i8 u8 i16 u16 i32 u32 i64 u64 bool": "EXPAND_DIMS RESHAPE SQUEEZE",
    }
)
#: It has these too. Only the nodes of a TFLite or Circle file become them, so their element types are not checked.
_OTHERS = {"NOT_EQUAL", "PACK", "SQUARED_DIFFERENCE", "UNPACK", "ZEROS_LIKE"}
_MOST_AXES = 4
_TENSOR_TYPES = {"f32", "i32", "i64", "bool", "i8", "u8"}


def onert_has(name: str) -> bool:
    return name in _ELEMENT_TYPES or name in _OTHERS


def onert_objection(graph: WrittenSubgraph, index: int) -> str:
    """What keeps onert from taking a tensor that is no constant, if anything does."""
    tensor = graph.tensors[index]
    if index in graph.inputs or index in graph.outputs:
        is_read = any(index in each.inputs for each in graph.operators)
        if is_read == (index in graph.outputs):
            return "is an output that an operator reads" if is_read else "is an input that nothing reads"
    if tensor.dtype is not None and dtypes.short_name(tensor.dtype) not in _TENSOR_TYPES:
        return f"holds {tensor.dtype}"
    return "is a scalar" if tensor.shape == () else ""


def check_onert_kernel(call: BuiltinCall, result: Type) -> None:
    name, tensors = call.name, [each.type for each in call.operands if each and isinstance(each.type, TensorType)]
    results = list(types.tensors_in(result))
    require(name in _ELEMENT_TYPES, "onert [has|lacks] this {}", name)
    data = tensors[DATA_POSITION.get(name, 0)]
    shape = data.shape or ()
    for each in (data, *results) if name == "CAST" else [data]:
        require(is_among(each, _ELEMENT_TYPES[name]), "onert [has a|has no] kernel of {} for {}", name, each)
    require(all(each.rank for each in (data, *results)), "onert [has a|has no] {} of scalars", name)
    is_low = name == "RESHAPE" or all((each.rank or 0) <= _MOST_AXES for each in (*tensors, *results))
    require(is_low, "onert takes at most {} axes", _MOST_AXES)
    require(not call.options.get("keep_num_dims"), "onert gives a matrix from {}", name)
    if call.options.get("keep_dims") is not None and data.rank == _MOST_AXES:
        is_pooled = results[0].shape == (shape[0], shape[-1])
        require(results[0].rank == data.rank or is_pooled, "onert drops only the height and width of an image")
    require(not data.quant or data.quant.axis is None, "onert takes one scale for the data of {}", name)
    require(data.rank == _MOST_AXES or "SPACE" not in name, "onert takes only images in {}", name)
    if name == "CONV_2D":
        require(shape[-1:] == (tensors[1].shape or ())[-1:], "onert convolves without groups")
    are_constant = [isinstance(x, Constant) or (isinstance(x, Ref) and x.is_const) for x in call.operands]
    require("SLICE" not in name or all(are_constant[1:]), "onert slices between constant bounds")
    if name == "BATCH_MATMUL":
        is_plain = not are_constant[0] and (tensors[1].shape or ())[:-2] in ((), shape[:-2])
        require(is_plain, "onert multiplies computed data by one matrix, or by a batch of its own shape")
