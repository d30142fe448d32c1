"""Nodes that are a builtin which slides a window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine import ops
from passlens.engine.formats.tflite.calls import Argument, BuiltinCall
from passlens.engine.formats.tflite.forms.layers import bias_for, factors
from passlens.engine.formats.tflite.forms.movement import shape_call
from passlens.engine.formats.tflite.forms.table import call, form, fused, listed
from passlens.engine.formats.tflite.windows import SAME
from passlens.engine.ir import Ref, Refusal, require
from passlens.engine.ops.common.windows import Windowed, pads_of

VALID = 1
_ANY_LENGTH = 1 << 12
_NO_ACTIVATION = {"fused_activation_function": 0}


def _steps(op: Windowed, axes: str, dilated: bool = True) -> dict[str, Any]:
    """The options for the strides and the dilations."""
    options = {f"stride_{axis}": step for axis, step in zip(axes, op.strides or (1,) * len(axes), strict=True)}
    require(dilated or set(op.dilations) <= {1}, "the window [is not|is] dilated")
    return options | {f"dilation_{axis}_factor": n for axis, n in zip(axes, op.dilations, strict=False) if dilated}


def padding_of(ref: Ref, extents: Sequence[Any]) -> int:
    """SAME or VALID. Refuses if the node pads in another way."""
    op: Any = ref.op
    if op.auto_pad == "SAME_UPPER":
        return SAME
    lengths: list[Any] = [
        1 if window.stride == 1 and not isinstance(length, int) else length
        for length, window in zip(ref.operands[0].shape[1:-1], op.declared_windows(extents), strict=True)
    ]
    if op.auto_pad != "SAME_LOWER" and not any(pads_of(op.declared_windows(extents))):
        return VALID
    is_fixed = all(isinstance(size, int) for size in (*lengths, *extents))
    same = op.replace(auto_pad="SAME_UPPER")
    is_same = is_fixed and pads_of(op.windows(lengths, extents)) == pads_of(same.windows(lengths, extents))
    require(is_same, "{} pads as SAME does, or not at all", ref, found=op.pads or op.auto_pad)
    return SAME


@form(ops.Conv, "CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _convolution(ref: Ref) -> BuiltinCall:
    op, (x, w) = ref.as_a(ops.Conv), ref.operands[:2]
    layouts = op.layout, op.weight_layout
    if layouts == ("NDHWC", "DHWIO"):
        require(op.group == 1, "{} has one group", ref)
        options = _steps(op, "dhw") | fused(ref) | {"padding": padding_of(ref, w.shape[:3])}
        return call("CONV_3D", x, w, bias_for(ref, w.shape[4]), **options)
    require(layouts in (("NHWC", "OHWI"), ("NHWC", "IHWO")), "{} is in NHWC, with weights in OHWI or IHWO", ref)
    options = _steps(op, "hw") | fused(ref) | {"padding": padding_of(ref, w.shape[1:3])}
    data, weights, asymmetric = factors(x, w, axes=3)
    is_depthwise = op.weight_layout == "IHWO"
    per_channel = getattr(weights and getattr(weights.type, "quant", None), "axis", None) is not None
    if asymmetric not in (None, per_channel or is_depthwise):  # the kernel would round the data in the other way
        data, weights = x, w
    bias = bias_for(ref, ref.shape[3], needed=True)
    if not is_depthwise:
        return call("CONV_2D", data, weights, bias, **options)
    require(w.shape[0] == 1, "each group of {} has one input channel", ref)
    return call("DEPTHWISE_CONV_2D", data, weights, bias, depth_multiplier=w.static_shape[3] // op.group, **options)


@form(ops.MaxPool, "MAX_POOL_2D")
@form(ops.AveragePool, "AVERAGE_POOL_2D")
def _pool(ref: Ref) -> BuiltinCall:
    op: Any = ref.op
    (x,) = ref.operands
    require(op.layout == "NHWC", "the layout of {} is NHWC", ref)
    require(op.outputs == 1, "{} gives no indices", ref)
    is_whole = not op.ceil_mode or op.replace(ceil_mode=0).result_type([x.type]).shape == ref.shape
    padding = padding_of(ref, op.kernel_shape)
    lengths = zip(x.shape[1:-1], op.kernel_shape, strict=True)
    is_short = padding == VALID and any(isinstance(length, int) and 0 < length < size for length, size in lengths)
    require(is_whole and not is_short, "no window of {} hangs over the edge", ref)
    require(padding == VALID or not op.attrs.get("count_include_pad"), "{} does not count the padding", ref)
    height, width = op.kernel_shape
    options = _steps(op, "hw", dilated=False) | fused(ref) | {"filter_height": height, "filter_width": width}
    return call("MAX_POOL_2D" if isinstance(ref.op, ops.MaxPool) else "AVERAGE_POOL_2D", x, padding=padding, **options)


@form(ops.ConvTranspose, "TRANSPOSE_CONV")
def _transposed_convolution(ref: Ref) -> BuiltinCall:
    """The builtin is given the shape of its result, and crops the front by what a convolution of that would pad."""
    op, (x, w) = ref.as_a(ops.ConvTranspose), ref.operands[:2]
    require((op.layout, op.weight_layout) == ("NHWC", "OHWI"), "{} is in NHWC, with weights in OHWI", ref)
    require(op.group == 1, "{} has one group", ref)
    options, extents, channels = _steps(op, "hw", dilated=False) | fused(ref), w.static_shape[1:3], w.static_shape[0]
    # An open length acts as any fixed one that is long enough, since the crops do not depend on it.
    require(not op.output_shape or x.tensor_type.static_shape, "{} has fixed sizes, or no output_shape", ref)
    lengths = tuple(size if isinstance(size, int) else _ANY_LENGTH for size in x.shape[1:3])
    results: Any = op.output_lengths(lengths, extents)
    crops = [window.before for window in op.windows(lengths, extents)]
    for padding, auto_pad in ((VALID, "VALID"), (SAME, "SAME_UPPER")):
        forward = ops.Conv(strides=op.strides, auto_pad=auto_pad)
        fits = min(map(int.__sub__, results, extents)) >= 0 or padding == SAME
        fits = fits and forward.output_lengths(results, extents) == lengths
        if fits and crops == [window.before for window in forward.windows(results, extents)]:
            strides = np.array(op.strides or (1, 1))
            whole, rest = divmod(channels, w.static_shape[3])
            shape = _grown_shape(ref, [1, *strides, whole], [0, *(results - strides * lengths), rest])
            bias = filter(None, [bias_for(ref, channels)])
            return call("TRANSPOSE_CONV", shape, w, x, *bias, padding=padding, **options)
    raise Refusal("{} crops as SAME does, or not at all", ref, found=op.pads)


def _grown_shape(ref: Ref, factors: Sequence[int], extra: Sequence[int]) -> Argument:
    """The shape of a node, which is that of its data times `factors` plus `extra`."""
    if (shape := ref.tensor_type.static_shape) is not None:
        return listed(shape)
    given = shape_call(4)._replace(operands=(ref.operands[0],))
    scaled = given._replace(name="MUL", operands=(given, listed(factors)), options=_NO_ACTIVATION)
    return scaled._replace(name="ADD", operands=(scaled, listed(extra))) if any(extra) else scaled
