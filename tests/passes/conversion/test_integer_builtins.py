"""Q/DQ and QLinear models become integer builtins."""

# ruff: noqa: E501

import numpy as np
import pytest

from passlens.engine.formats.text import parse
from support.litert import assert_converts

STEP = 0.05


def grid(value, zero_point, scale=STEP):
    return f"DequantizeLinear(QuantizeLinear({value}, f32({scale}), {zero_point}), f32({scale}), {zero_point})"


def integers(*shape):
    return f"i8{np.random.default_rng(0).integers(-100, 100, shape).tolist()}"


def weights(*shape, axis=0):
    return f"DequantizeLinear({integers(*shape)}, f32{np.linspace(0.001, 0.003, shape[axis]).tolist()}, axis={axis})"


def inner(builtins):
    """The builtins but for those that only move elements."""
    return [name for name in builtins if name not in ("TRANSPOSE", "RESHAPE", "PAD", "PADV2")]


@pytest.mark.parametrize("zero", ["i8(-3)", "u8(120)"])
def test_a_convolutional_network_stays_in_integers(zero, tmp_path):
    module = parse(f"""fn main(%x: f32[1, 3, 8, 8]) {{
      %a = {grid(f"Relu(Conv({grid('%x', zero)}, {weights(4, 3, 3, 3)}, random f32[4], strides=[2, 2], pads=[1, 1, 1, 1]))", zero)}
      %b = {grid(f"Conv(%a, {weights(4, 1, 3, 3)}, group=4, pads=[1, 1, 1, 1])", zero, 0.02)}
      %c = {grid("MaxPool(" + grid("Add(%a, %b)", zero) + ", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])", zero)}
      %d = {grid("Flatten(" + grid("GlobalAveragePool(%c)", zero, 0.04) + ")", zero, 0.04)}
      {grid(f"Gemm(%d, {weights(5, 4)}, random f32[5], transB=1)", zero)}
    }}""")
    assert inner(assert_converts(module, tmp_path, atol=1.01 * STEP)) == [
        "QUANTIZE", "CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MAX_POOL_2D", "MEAN", "FULLY_CONNECTED", "DEQUANTIZE",
    ]  # fmt: skip


def test_a_product_with_a_bias_is_one_layer_for_any_length(tmp_path):
    product = f"Add(MatMul({grid('%x', 'u8(128)')}, {weights(4, 6, axis=1)}), random f32[6])"
    module = parse(f"fn main(%x: f32[2, n, 4]) {{ {grid(product, 'u8(100)')} }}")
    builtins = assert_converts(module, tmp_path, [{"n": 3}, {"n": 1}], atol=1.01 * STEP)
    assert {"FULLY_CONNECTED", "QUANTIZE"} <= set(builtins) and builtins.count("DEQUANTIZE") == 1


def test_qlinear_operators_with_integer_ends(tmp_path):
    def layer(x):
        return f"QLinearConv({x}, f32(0.5), u8(1), {integers(2, 2, 1, 1)}, f32[0.01, 0.02], i8[0, 0], f32(0.5), u8(1), i32[300, 200])"

    module = parse(f"fn main(%x: u8[1, 2, 4, 4]) {{ {layer('MaxPool(' + layer('%x') + ', kernel_shape=[2, 2])')} }}")
    builtins = inner(assert_converts(module, tmp_path, atol=1))
    first = builtins.index("CONV_2D")
    assert builtins[first : first + 3] == ["CONV_2D", "MAX_POOL_2D", "CONV_2D"]
