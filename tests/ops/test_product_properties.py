"""Products, recurrent layers and quantisation against ONNX Runtime, over random attributes and shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

from passlens.engine.ops.products import MatMulInteger
from support.single import assert_like_runtime, integers, normal

flags, lengths = st.integers(0, 1), st.integers(1, 4)
bytes_ = st.sampled_from([np.uint8, np.int8])


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=1, max_side=3, max_dims=2))
def test_matmul(shapes):
    a, b = shapes.input_shapes
    assert_like_runtime("MatMul", [normal(*a), normal(*b)])
    assert_like_runtime("MatMul", [normal(*a).astype(np.float16), normal(*b).astype(np.float16)], constant=(1,))
    assert_like_runtime("MatMulInteger", [integers(np.uint8, *a), integers(np.uint8, *b), np.uint8(3), np.uint8(200)])


@pytest.mark.parametrize("shapes", [((0, 3), (3, 2)), ((2, 0), (0, 3)), ((2, 0, 3), (3, 4)), ((2, 2, 0), (0, 4))])
def test_empty_products(shapes):
    assert_like_runtime("MatMul", [normal(*shape) for shape in shapes])


@given(st.integers(0, 3), lengths, lengths, flags, flags, st.sampled_from([0.0, 1.0, -0.5]), st.integers(0, 4))
def test_gemm(rows, depth, columns, flip_a, flip_b, beta, kind):
    a, b = normal(rows, depth), normal(depth, columns)
    c = [[], [normal()], [normal(columns)], [normal(rows, 1)], [normal(rows, columns)]][kind]
    operands = [a.T.copy() if flip_a else a, b.T.copy() if flip_b else b, *c]
    assert_like_runtime("Gemm", operands, transA=flip_a, transB=flip_b, alpha=1 + beta, beta=beta)


@pytest.mark.parametrize("constant", [(), (1, 3)])
def test_integer_products_are_exact_beyond_float32(constant):
    a, b = integers(np.uint8, 2, 3, 3001) | 0xC0, integers(np.uint8, 3001, 5) | 0xC0
    assert_like_runtime("MatMulInteger", [a, b, np.uint8(1), np.arange(5, dtype=np.uint8)], constant=constant)


@pytest.mark.parametrize("depth", [1036, 1040, 4001])
def test_integer_products_are_exact_when_every_sign_agrees(depth):
    b = np.where(np.arange(depth) % 2, 127, -127).astype(np.int8)[:, None]
    a = np.where(b.T > 0, 255, 0).astype(np.uint8)
    a[0, 1] -= 1
    assert MatMulInteger().run(a, b, np.uint8(7)) == (a.astype(int) - 7) @ b


@given(lengths, lengths, lengths, flags)
def test_quantised_product(rows, depth, columns, constant):
    a, b = integers(np.uint8, 2, rows, depth), integers(np.uint8, depth, columns)
    operands = [a, np.float32(0.5), np.uint8(120), b, np.float32(2**-8), np.uint8(131), np.float32(0.25), np.uint8(99)]
    assert_like_runtime("QLinearMatMul", operands, constant=range(1, 8 * constant))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ba", [(2, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("i,i", [(4,), (4,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    assert_like_runtime("Einsum", [normal(*shape) for shape in shapes], equation=equation)


@given(
    st.sampled_from([("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.tuples(lengths, lengths, lengths, lengths),
    st.lists(st.booleans(), min_size=8, max_size=8),
)
def test_recurrent_layers(kind, direction, sizes, options):
    (op_type, gates, functions), (steps, batch, width, hidden) = kind, sizes
    ways, states = 1 + (direction == "bidirectional"), 1 + (op_type == "LSTM")
    *present, clips, varies, unusual = options
    optional = [
        normal(ways, 2 * gates * hidden),
        (np.arange(batch, dtype=np.int32) * 3 + steps) % (steps + 1),
        normal(ways, batch, hidden),
        normal(ways, batch, hidden) * 2,
        normal(ways, 3 * hidden),
    ][: 2 * states + 1]
    attrs = {"direction": direction, "hidden_size": hidden, "clip": 0.8 if clips else None}
    if varies and op_type != "RNN":
        attrs["input_forget" if op_type == "LSTM" else "linear_before_reset"] = 1
    if unusual:
        attrs["activations"] = ["HardSigmoid", "Softsign", "Tanh"][:functions] * ways
        attrs["activation_alpha"], attrs["activation_beta"] = [0.3] * ways, [0.4] * ways
    operands = [normal(steps, batch, width), normal(ways, gates * hidden, width), normal(ways, gates * hidden, hidden)]
    operands += [operand if wanted else None for operand, wanted in zip(optional, present, strict=False)]
    assert_like_runtime(op_type, operands, 1e-3, outputs=1 + states, opset=21, **attrs)


@given(
    array_shapes(min_dims=1, max_dims=3, min_side=0), bytes_, st.sampled_from(["tensor", "axis", "block"]), st.data()
)
def test_quantise_and_dequantise(shape, dtype, granularity, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    blocks = [-(-length // 2) if index == axis % len(shape) else length for index, length in enumerate(shape)]
    pairs = {"tensor": (), "axis": (shape[axis],), "block": blocks}[granularity]
    parameters = [np.abs(normal(*pairs)) / 50 + np.float32(0.001), integers(dtype, *pairs)]
    attrs = {"axis": axis, "block_size": 2 if granularity == "block" and np.prod(blocks) != 1 else 0}
    if np.prod(pairs) == 1:
        parameters = [parameter.reshape(()) for parameter in parameters]
    assert_like_runtime("QuantizeLinear", [normal(*shape), *parameters], **attrs)
    assert_like_runtime("DequantizeLinear", [integers(dtype, *shape), *parameters], **attrs)


@given(array_shapes(min_dims=0, max_dims=3), st.sampled_from([-5, 0, 5]), st.sampled_from([0, 1, 100]))
def test_dynamic_quantisation(shape, shift, scale):
    assert_like_runtime("DynamicQuantizeLinear", [(normal(*shape) + shift) * scale], outputs=3)
