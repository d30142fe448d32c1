"""What the reference kernels of TensorFlow Lite Micro accept, which is less than LiteRT's do."""

from __future__ import annotations

from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.formats.tflite.kernels import DATA_POSITION, element_types, is_among
from passlens.engine.ir import Module, TensorType, Type, dtypes, require, types
from passlens.engine.targets import target_of

_ELEMENT_TYPES = element_types(
    {
        "f32": "ADD_N CEIL COS CUMSUM ELU EXP FLOOR FLOOR_MOD L2_NORMALIZATION LOG NEG ROUND SIN SQRT SQUARE",
        "f32 qi8": "HARD_SWISH LOG_SOFTMAX PRELU RELU6 RESIZE_BILINEAR SUM",
        "f32 qi8 qi16": "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU "
        "LOGISTIC MAX_POOL_2D MEAN QUANTIZE RELU RSQRT SOFTMAX SUB TANH TRANSPOSE_CONV",
        "f32 i32 qi8 qi16": "ADD MUL",
        "f32 i32": "DIV",
        "qi8 qu8 qi16": "DEQUANTIZE",
        "f32 i32 i64": "GREATER GREATER_EQUAL LESS LESS_EQUAL",
        "f32 i32 i64 bool": "EQUAL",
        "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
        "f32 i8": "BATCH_TO_SPACE_ND DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MIRROR_PAD REDUCE_MAX REDUCE_MIN "
        "SPACE_TO_BATCH_ND SPACE_TO_DEPTH",
        "f32 i8 i16": "RESIZE_NEAREST_NEIGHBOR SELECT_V2 TRANSPOSE",
        "f32 i8 i16 i32": "PAD PADV2 SPLIT SPLIT_V",
        "f32 i8 i16 i32 i64": "MAXIMUM MINIMUM",
        "f32 i8 i16 i32 bool": "SLICE STRIDED_SLICE",
        "f32 i8 i16 i32 u32 bool": "CAST",
        "f32 i8 i16 i32 i64 bool": "CONCATENATION",
        "f32 i8 u8 i16 i32 i64 bool": "BROADCAST_TO SQUEEZE",
        "f16 f32 f64 i8 u8 i16 u16 i32 u32 i64 u64 bool": "RESHAPE",
    }
)
#: It has these too. Only the nodes of a TFLite file become them, so their element types are not checked.
_OTHERS = {
    "ARG_MAX", "ARG_MIN", "ASSIGN_VARIABLE", "BROADCAST_ARGS", "CALL_ONCE", "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP",
    "FILL", "FLOOR_DIV", "IF", "L2_POOL_2D", "NOT_EQUAL", "PACK", "READ_VARIABLE", "REVERSE_V2", "SHAPE",
    "SQUARED_DIFFERENCE", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNPACK", "VAR_HANDLE", "WHILE", "ZEROS_LIKE",
}  # fmt: skip
#: The most axes of the data, where that is less than in LiteRT.
_MOST_AXES = {"MEAN": 4, "SUM": 4, "STRIDED_SLICE": 4, "PRELU": 4, "SELECT_V2": 4, "TRANSPOSE": 5}
_NEED_AN_AXIS = {"TRANSPOSE", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "PAD", "PADV2", "SLICE"}
MOST_JOINED = 10


def is_for_micro(module: Module) -> bool:
    return target_of(module).name == "tflite_micro"


def micro_has(name: str) -> bool:
    return name in _ELEMENT_TYPES or name in _OTHERS


def check_micro_kernel(call: BuiltinCall, result: Type) -> None:
    name, given = call.name, [each.type for each in call.operands if each]
    tensors = [each for each in given if isinstance(each, TensorType)]
    results = list(types.tensors_in(result))
    require(name in _ELEMENT_TYPES, "TensorFlow Lite Micro [has|lacks] this {}", name)
    data = tensors[DATA_POSITION.get(name, 0)]
    for each in (data, *results) if name in ("CAST", "QUANTIZE") else [data]:
        short, is_taken = dtypes.short_name(each.dtype), is_among(each, _ELEMENT_TYPES[name])
        require(is_taken, "TensorFlow Lite Micro [has a|has no] kernel of {} for {}", name, short)
    require(name != "CAST" or results[0].dtype != dtypes.BOOL, "TensorFlow Lite Micro [casts|does not cast] to it")
    require(all(each.size != 0 for each in results), "TensorFlow Lite Micro [has|has no] empty tensors")
    require(data.rank or name not in _NEED_AN_AXIS, "TensorFlow Lite Micro [has a|has no] {} of a scalar", name)
    has_one_scale = all(not each.quant or each.quant.axis is None for each in (data, *results))
    require(has_one_scale, "TensorFlow Lite Micro takes one scale for the data of {}", name)
    most = _MOST_AXES.get(name, 6)
    is_low = all((each.rank or 0) <= most for each in (data, results[0]))
    require(is_low, "TensorFlow Lite Micro takes at most {} axes in {}", most, name)
    if name == "CONCATENATION":
        require(len(tensors) <= MOST_JOINED, "TensorFlow Lite Micro joins at most {} tensors", MOST_JOINED)
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
        require(data.quant or not tensors[1].quant, "TensorFlow Lite Micro [has|has no] hybrid {}", name)
