"""What the CPU backend of onert, ONE's runtime, does not run or runs wrongly, of the builtins that Circle has."""

from __future__ import annotations

from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.ir import TensorType, Type, require, types

_LACKING = {
    "ATAN2", "BITCAST", "BITWISE_XOR", "CEIL", "CONV_3D", "CUMSUM", "FAKE_QUANT", "GATHER_ND", "HARD_SWISH",
    "INSTANCE_NORM", "LOCAL_RESPONSE_NORMALIZATION", "MIRROR_PAD", "NON_MAX_SUPPRESSION_V4", "PRELU",
    "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "RELU_0_TO_1", "RELU_N1_TO_1", "RESIZE_NEAREST_NEIGHBOR", "SCATTER_ND",
    "SIGN", "TRANSPOSE_CONV", "WHERE",
}  # fmt: skip
_MOST_AXES = 4


def onert_has(name: str) -> bool:
    return name not in _LACKING


def check_onert_kernel(call: BuiltinCall, result: Type) -> None:
    name, tensors = call.name, [each.type for each in call.operands if each and isinstance(each.type, TensorType)]
    require(onert_has(name), "onert [has|lacks] {}", name)
    if name == "CONV_2D":
        require(tensors[0].shape[-1] == tensors[1].shape[-1], "onert convolves without groups")
    require(not call.options.get("keep_num_dims"), "onert gives a matrix from {}", name)
    is_low = name == "RESHAPE" or all(each.rank <= _MOST_AXES for each in (*tensors, *types.tensors_in(result)))
    require(is_low, "onert takes at most {} axes", _MOST_AXES)
