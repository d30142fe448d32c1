"""The lowest version of a builtin that has the features which an operator uses.

A runtime refuses an operator whose version is higher than any it knows, so a low one runs in more of them.
"""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.formats.tflite.kernels import DATA_POSITION
from passlens.engine.formats.tflite.writing.records import WrittenOperator, WrittenTensor
from passlens.engine.ir import dtypes

# The version that brought each feature. A feature is the element type of the data, with a q if it is quantised, or
# one of the words that `_features` gives.
_ROWS = {
    "ABS": "i8 2, u8 2, qi16 3, plain_i16 4, i32 5",
    "ADD": "i8 2, i16_rescaled 3, i64 4, plain_i16 5, f16 6",
    "ARG_MAX ARG_MIN": "i8 2, bool 3",
    "AVERAGE_POOL_2D MAX_POOL_2D LOGISTIC TANH SOFTMAX RELU6": "i8 2, i16 3",
    "RELU": "i8 2, u8 2, i16 3",
    "BATCH_MATMUL": "i8 2, i16 3, hybrid_asymmetric 4",
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": "i8 2, not_4d 3, i16 4",
    "BROADCAST_TO": "any 2, i8 3, i16 3",
    "CAST": "u32 2, gives_u32 2, i8 3, gives_i8 3, u16 4, gives_u16 4, f64 5, gives_f64 5, f16 5, gives_f16 5, i4 6, "
    "bf16 7, gives_bf16 7, i2 8, u4 8",
    "CONCATENATION": "i8 2, i16 3, u32 4, i4 5",
    "CONV_2D": "hybrid 2, i8 3, i16 4, hybrid_per_channel 5, grouped 6, weights_i4 7, i16_bias_type 8",
    "DEPTHWISE_CONV_2D": "dilated 2, i8 3, hybrid 4, i16 5, hybrid_per_channel 6, weights_i4 7",
    "DEPTH_TO_SPACE SPACE_TO_DEPTH L2_NORMALIZATION LOG_SOFTMAX": "i8 2",
    "DEQUANTIZE": "i8 2, i16 3, f16 3, per_channel 5, i4 6, i2 7, u4 8",
    "DIV": "broadcasts_5d 2",
    "DYNAMIC_UPDATE_SLICE": "third_i64 2, f16 3, i16 4",
    "EMBEDDING_LOOKUP": "weights_i4 4, hybrid_per_channel 4, weights_i2 5",
    "EQUAL": "i8 2, string 3, i16 5",
    "NOT_EQUAL": "i8 2, string 3, i16 4",
    "EXP LOG REDUCE_PROD SQRT": "i8 2, i16 2",
    "GELU": "i8 2, u8 2",
    "FAKE_QUANT": "narrow_range 2",
    "FILL": "bool 2, string 2, i8 3, i16 3, f16 4",
    "FLOOR_DIV": "f32 2, i8 3, i16 3",
    "FLOOR_MOD": "i8 2, i16 2",
    "FULLY_CONNECTED": "weights_format 2, hybrid 3, i8 4, keep_num_dims 5, no_bias 6, i16 7, sparse 8, "
    "hybrid_asymmetric 9, weights_i4 10, i16_bias_type 11, hybrid_per_channel 12, weights_i2 14",
    "GATHER": "i8 2, bool 3, i16 4, batch_dims 5, weights_i16 6, i4 7",
    "GATHER_ND": "string 2, i16 3, weights_i16 4, bool 5",
    "GREATER LESS_EQUAL": "i8 2",
    "GREATER_EQUAL LESS": "i8 2, i16 3",
    "LEAKY_RELU": "i16 2",
    "LSTM": "kernel_type 2, hybrid 3, hybrid_asymmetric 4, i16 5",
    "MAXIMUM MINIMUM": "i8 2, broadcasts_5d 3, i16 4",
    "MEAN REDUCE_MAX REDUCE_MIN MIRROR_PAD": "i8 2, i16 3",
    "MUL": "i8 2, large_rescale 3, i16 4, i64 5, c64 6, plain_i16 7, u32 7, f16 8",
    "PACK": "i8 2, i16 3, u32 4",
    "PAD PADV2": "i8 2, i16 3, over_4d 4, bool 5",
    "QUANTIZE": "gives_i16 2, gives_per_channel 3, gives_i4 4, gives_u4 5",
    "RANGE": "i64 2",
    "RESIZE_BILINEAR": "i8 2, half_pixel_centers 3, i16 4",
    "RESIZE_NEAREST_NEIGHBOR": "i8 2, half_pixel_centers 3, align_corners 3, i16 4",
    "REVERSE_V2": "bool 2, i8 3",
    "RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN": "hybrid 2, hybrid_asymmetric 3",
    "RSQRT": "i8 2, i16 3",
    "SELECT": "weights_i8 2, over_4d 3, weights_u32 4",
    "SELECT_V2": "u32 2",
    "SIGN": "i32 2",
    "SLICE": "i8 2, string 3, i16 4, over_4d 5, u32 6",
    "SPARSE_TO_DENSE": "third_i64 2, third_i8 3, third_u8 3",
    "SPLIT": "i8 2, i32 3, i16 4",
    "SPLIT_V SQUARED_DIFFERENCE SUM": "i8 2",
    "SQUEEZE": "string 2",
    "STRIDED_SLICE": "i8 2, bool 3, over_4d 4, string 5, ellipsis_mask 6, new_axis_mask 6, u32 7, offset 8",
    "SUB": "i8 2, broadcasts_5d 3, i64 4, i16_rescaled 5",
    "SVDF": "hybrid 2, i8 3, hybrid_asymmetric 4",
    "TILE": "string 2, i8 3",
    "TOPK_V2": "i8 2, i16 3",
    "TRANSPOSE": "i8 2, bool 3, over_4d 4, i16 5, over_5d 6, i4 7",
    "TRANSPOSE_CONV": "i8 2, fourth 3, fused_activation_function 4, i16_bias_type 5",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "hybrid 2, hybrid_asymmetric 3, diagonal_recurrent_tensors 4, i16 5",
    "UNPACK": "i8 2, u8 2, bool 3, i16 4, f16 5",
    "WHERE": "f32 2, i8 2, u8 2, i32 2, u32 2, i64 2",
}
_VERSIONS = {
    name: {feature: int(version) for feature, version in map(str.split, row.split(", "))}
    for names, row in _ROWS.items()
    for name in names.split()
}


def version_of(operator: WrittenOperator, tensors: Sequence[WrittenTensor]) -> int:
    versions = _VERSIONS.get(operator.call.name) if operator.call.custom is None else None
    if not versions or not operator.inputs:
        return 1
    return max(versions.get(feature, 1) for feature in _features(operator, tensors))


def _features(operator: WrittenOperator, tensors: Sequence[WrittenTensor]) -> set[str]:
    name, options = operator.call.name, operator.call.options
    operands = [tensors[index] if index >= 0 else None for index in (*operator.inputs, -1, -1, -1)]
    data, result = operands[DATA_POSITION.get(name, 0)], tensors[operator.outputs[0]]
    weights, third, fourth = operands[2 if "LSTM" in name else 1], operands[2], operands[3]
    if data is None:
        return {"any"}
    kind, rank = _kind(data), len(data.shape or ())
    found = {"any", kind, f"{'q' if data.quant else 'plain_'}{kind}", f"gives_{_kind(result)}"}
    found |= {f"weights_{_kind(weights)}", f"third_{_kind(third)}", *filter(options.get, options)}
    is_hybrid = result.dtype == dtypes.FLOAT32 and weights and (weights.quant or weights.blocks)
    scales = [each.quant.scale[0] for each in (data, weights, result) if each and each.quant]
    facts = {
        "hybrid": is_hybrid,
        "hybrid_asymmetric": is_hybrid and options.get("asymmetric_quantize_inputs"),
        "hybrid_per_channel": is_hybrid and _is_per_channel(weights),
        "per_channel": _is_per_channel(data),
        "gives_per_channel": _is_per_channel(result),
        "i16_rescaled": kind == "i16" and not options.get("pot_scale_int16"),
        "i16_bias_type": kind == "i16" and options.get("quantized_bias_type"),
        "large_rescale": len(scales) == 3 and scales[0] * scales[1] >= scales[2],
        "dilated": max(options.get("dilation_w_factor", 1), options.get("dilation_h_factor", 1)) > 1,
        "grouped": weights and weights.shape and data.shape and weights.shape[-1] != data.shape[-1],
        "sparse": weights and weights.is_sparse,
        "no_bias": len(operator.inputs) == 2,
        "fourth": fourth,
        "not_4d": rank != 4,
        "over_4d": rank > 4,
        "over_5d": rank > 5,
        "broadcasts_5d": weights and weights.shape != data.shape and len(result.shape or ()) > 4,
    }
    return found | set(filter(facts.get, facts))


def _kind(tensor: WrittenTensor | None) -> str:
    return "" if tensor is None or tensor.dtype is None else dtypes.short_name(tensor.dtype)


def _is_per_channel(tensor: WrittenTensor | None) -> bool:
    return bool(tensor and tensor.quant and tensor.quant.axis is not None)
