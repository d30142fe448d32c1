"""Layouts, and the extension operators that rearrange, pack or approximate."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens.engine.analysis.cost import flops
from passlens.engine.errors import IllTyped
from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ops import (
    BatchToSpaceND,
    BitPack,
    BitUnpack,
    FastErf,
    FastExp,
    FastSoftmax,
    FastTanh,
    Layout,
    LayoutTransform,
    MatMulPacked,
    Softmax,
    SpaceToBatchND,
)
from support.lowering import call_module, lowered
from support.oracle import assert_same

SIZES = {"N": 2, "C": 12, "H": 3, "W": 1}


@st.composite
def layouts(draw):
    blocks = [draw(st.sampled_from(options)) for options in (["", "1n", "2n"], ["", "2c", "3c", "4c"])]
    return "".join(draw(st.permutations([*SIZES, *blocks])))


def placed(layout):
    """The tensor whose element (n, c, h, w) is its own row-major index, laid out by the definition."""
    parsed = Layout.parse(layout)
    shape = [n or SIZES[axis] // parsed.blocks.get(axis, 1) for axis, n in zip(*parsed, strict=True)]
    at = dict(zip(parsed.letters, np.indices(shape), strict=True))
    whole = [at[axis] * parsed.blocks.get(axis, 1) + at.get(axis.lower(), 0) for axis in SIZES]
    return np.ravel_multi_index(whole, list(SIZES.values()))


def both_ways(op, *arrays, symbolic=False):
    """The result of the kernel, which the lowering must give too."""
    module, feed = call_module(op, arrays, symbolic)
    result = execute(module, feed)
    assert_same(execute(lowered(module), feed), result, 1e-6)
    assert symbolic or module.result.shape == result["y0"].shape
    return result["y0"]


@given(layouts(), layouts())
def test_a_transform_puts_each_element_where_the_layout_says(src, dst):
    if src != dst:
        assert_same(both_ways(LayoutTransform(src=src, dst=dst), placed(src)), placed(dst))


def test_a_transform_is_lowered_on_symbolic_sizes():
    assert_same(
        both_ways(LayoutTransform(src="NCHW2n4c", dst="NHWC"), placed("NCHW2n4c"), symbolic=True), placed("NHWC")
    )


@pytest.mark.parametrize(
    ("src", "dst", "words"),
    [
        ("NCHW", "NCHH", "names H twice"),
        ("NCHW", "NCHW4d", "no axis D"),
        ("NCHW", "NCHWc", "is not a layout"),
        ("NCHW", "NCHW0c", "is not a layout"),
        ("NCHW", "NCDW", "different axes"),
        ("NCHW", "NCHW5c", "does not divide into blocks of 5"),
        ("NCH4c", "NCH", "is not in layout"),
    ],
)
def test_bad_layouts_are_named(src, dst, words):
    with pytest.raises(IllTyped, match=words):
        call_module(LayoutTransform(src=src, dst=dst), [placed("NCHW")])


@pytest.mark.parametrize("symbolic", [False, True])
def test_space_to_batch_takes_every_other_pixel_and_is_undone(symbolic):
    x = np.arange(1, 31).reshape(2, 1, 3, 5)
    spread = both_ways(SpaceToBatchND(block=(2, 3), pads=(1, 0, 0, 1)), x, symbolic=symbolic)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 1)])
    assert_same(spread, np.concatenate([padded[:, :, i::2, j::3] for i in range(2) for j in range(3)]))
    assert_same(both_ways(BatchToSpaceND(block=(2, 3), crops=(1, 0, 0, 1)), spread, symbolic=symbolic), x)


@pytest.mark.parametrize("tile", [(4, None), (3, 2)])
def test_a_packed_product_is_the_product(tile):
    x, w = np.arange(24.0).reshape(2, 2, 6), np.arange(72.0).reshape(6, 12)
    assert_same(both_ways(MatMulPacked(), x, MatMulPacked.tiling(*tile).array(w)), x @ w)


def test_bits_are_packed_low_first_and_keep_their_sign():
    values = np.array([[1, -2, -8, 7]], np.int8)
    packed = both_ways(BitPack(bits=4), values)
    assert packed.tolist() == [[0xE1, 0x78]]
    assert_same(both_ways(BitUnpack(bits=4, to=values.dtype), packed), values)
    assert both_ways(BitUnpack(bits=2, to=packed.dtype), packed).tolist() == [[1, 0, 2, 3, 0, 2, 3, 1]]


def test_approximations_keep_their_error_bounds():
    x = np.concatenate([np.linspace(-87, 88, 20_001), np.linspace(-5, 5, 20_001)]).astype(np.float32)
    exact = x.astype(np.float64)
    assert np.abs(both_ways(FastExp(), x) / np.exp(exact) - 1).max() < 1e-5
    assert np.abs(both_ways(FastTanh(), x) - np.tanh(exact)).max() < 1e-6
    assert np.abs(both_ways(FastErf(), x) - np.vectorize(math.erf)(exact)).max() < 1e-6
    assert_same(both_ways(FastSoftmax(axis=0), x.reshape(2, -1)), Softmax(axis=0).run(x.reshape(2, -1)), 1e-5)
    assert FastTanh().run(np.array([-np.inf, np.inf], "f")).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("call", "count"),
    [
        ('Conv(%x, random f32[3, 2, 3, 3, 4, 4], weight_layout="OIHW4i4o", ', 2 * (12 * 4 * 4) * (8 * 9)),
        ('Conv(%x, random f32[3, 3, 8, 12], weight_layout="HWIO", ', 2 * (12 * 4 * 4) * (8 * 9)),
        ('Conv(%x, random f32[2, 1, 3, 3, 4], group=8, weight_layout="OIHW4o", ', 2 * (8 * 4 * 4) * 9),
        ('ConvTranspose(%x, random f32[2, 3, 3, 3, 4, 4], weight_layout="IOHW4i4o", ', 2 * (8 * 6 * 6) * (12 * 9)),
        ("MaxPool(%x, kernel_shape=[3, 3], ", (8 * 4 * 4) * 9),
        ("GlobalAveragePool(%x, ", 8 * 6 * 6),
    ],
)
def test_work_is_counted_alike_in_every_layout(call, count):
    assert flops(parse(f'fn main(%x: f32[1, 2, 6, 6, 4]) {{ {call}layout="NCHW4c") }}').result) == count
