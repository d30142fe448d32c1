"""Uses of builtins in which TFLite and the nearest ONNX operator part ways, against LiteRT."""

from itertools import product

import numpy as np
import pytest

from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from support.flatbuffer_models import Model, assert_computes, const, drawn, fed, out, single, state, w, x
from support.oracle import assert_same, runtime_outputs

INT4, INT2, BLOCKWISE = 17, 19, 2
STEP = {"strideH": 1, "strideW": 1}


def packed(*shape, bits):
    """A constant of 4 or 2 bits."""
    data = w(np.prod(shape) * bits // 8, dtype="uint8")
    return data.having(shape=list(shape), type=INT4 if bits == 4 else INT2)


def any_size(*shape, **how):
    return x(*shape, **how).having(shapeSignature=[-1] * (len(shape) - 1) + [shape[-1]])


def u8(*shape, seed=1):
    signed = w(*shape, dtype="int8", seed=seed)
    return const(signed.array.view(np.uint8)).q(0.01)


@pytest.mark.parametrize(
    ("name", "inputs", "kind", "options"),
    [
        ("FULLY_CONNECTED", [x(2, 6), u8(3, 6), w(3)], "FullyConnected", {}),
        ("CONV_2D", [x(1, 4, 4, 2), u8(3, 2, 2, 2), w(3)], "Conv2D", STEP),
        ("EMBEDDING_LOOKUP", [fed([2, 0]), u8(3, 4)], None, {}),
        ("RNN", [x(2, 3), u8(4, 3), u8(4, 4), w(4), state(2, 4)], "RNN", {}),
        ("SVDF", [x(2, 3), u8(4, 3), u8(4, 5), w(4), state(2, 20)], "SVDF", {"rank": 1}),
    ],
)
def test_hybrid_uint8_weights_are_signed(name, inputs, kind, options):
    assert_computes(single(name, inputs, kind=kind, **options))


@pytest.mark.parametrize(("bits", "per_row", "asymmetric"), list(product((8, 4, 2), (False, True), (False, True))))
def test_hybrid_data_is_rounded_as_in_litert(bits, per_row, asymmetric):
    weights = w(8, 64, dtype="int8") if bits == 8 else packed(8, 64, bits=bits)
    inputs = [x(2, 64, low=-1), weights.q(np.linspace(0.01, 0.02, 8) if per_row else 0.01), w(8)]
    model = single("FULLY_CONNECTED", inputs, kind="FullyConnected", asymmetricQuantizeInputs=asymmetric)
    assert_computes(model, model.litert(delegates=bits < 8))


def blockwise(model, rows, depth, size, bits=4):
    scales = model.main.tensor(w(rows, depth // size, dtype="float16", low=0.01, high=0.1))
    details = model.new("BlockwiseQuantization", scales=scales, zeroPoints=-1, blockSize=size)
    weights = packed(rows, depth, bits=bits)
    return weights.having(
        quantization=model.new("QuantizationParameters", detailsType=BLOCKWISE, details=details), **weights.fields
    )


@pytest.mark.parametrize("keeps_axes", [False, True])
@pytest.mark.parametrize("size", [32, 64, 16])
def test_weights_quantised_by_blocks(keeps_axes, size):
    model = Model()
    inputs = [x(1, 2, 64), blockwise(model, 4, 64, size), w(4)]
    model.op("FULLY_CONNECTED", inputs, kind="FullyConnected", keepNumDims=keeps_axes)
    assert_computes(model, model.litert(delegates=size >= 32))


@pytest.mark.parametrize("bits", [4, 2])
@pytest.mark.parametrize("grid", ["one", "rows", "blocks"])
def test_an_embedding_of_few_bits(bits, grid):
    model, table = Model(), packed(4, 64, bits=bits)
    tables = {"one": table.q(0.1), "rows": table.q([0.1, 0.2, 0.3, 0.4]), "blocks": blockwise(model, 4, 64, 32, bits)}
    model.op("EMBEDDING_LOOKUP", [fed([3, 0]), tables[grid]])
    assert_computes(model)


def test_an_int8_product_into_int32_is_the_bare_sums():
    inputs = [x(2, 3, 4, dtype="int8").q(0.5), w(5, 4, dtype="int8").q(0.25)]
    assert_computes(single("BATCH_MATMUL", inputs, out("int32").q(0.5), "BatchMatMul", adjY=True))


@pytest.mark.parametrize(
    ("data", "result"),
    [
        (fed([-4000, 37, 2**30]).q(0.001, 5), out("int16").q(0.01)),
        (fed([-400, 37, 9000]).q(0.001), out("int8").q(0.01, -3)),
        (x(9, dtype="int16").q(0.01), out("int32").q(0.001)),
        (x(9, dtype="int16").q(1.0), out("int32").q(1 / 4099)),
    ],
)
def test_quantize_heeds_the_scale_of_int32(data, result):
    assert_computes(single("QUANTIZE", [data], result))


def test_other_builtins_ignore_the_scale_of_int32():
    assert_computes(single("ADD", [fed([1, 2]).q(0.5), const([30, 40]).q(0.25)], out("int32").q(2.0), "Add"))


def test_the_l2_norm_has_a_floor():
    assert_computes(single("L2_NORMALIZATION", [fed([[3e-8, -4e-8], [0, 0], [3, 4]])], kind="L2Norm"))


@pytest.mark.parametrize("name", ["SUM", "MEAN", "REDUCE_MAX", "REDUCE_PROD"])
def test_a_scalar_is_its_own_reduction(name):
    assert_computes(single(name, [fed(1.5), [0]], kind="Reducer"))


@pytest.mark.parametrize("bounds", [const, fed])
@pytest.mark.parametrize("data", [x(4, 2), any_size(4, 2)])
def test_strided_slices_at_and_past_the_ends(data, bounds):
    model, ends = Model(), (-(2**31), -6, -5, -4, -1, 0, 3, 4, 2**31 - 1)
    source, limits = model.main.tensor(data), {end: model.main.tensor(bounds([end])) for end in ends}
    slices = [
        model.op("STRIDED_SLICE", [source, limits[begin], limits[end], [step]], kind="StridedSlice")
        for begin, end, step in product(ends[1:], ends, (-2, 1))
    ]
    # LiteRT cannot hand out an empty result, and a row between the slices tells them apart.
    model.op("CONCATENATION", [part for each in slices for part in (each, [[9.0, 9.0]])], kind="Concatenation")
    module, want = model.load(), model.litert()
    assert_same(execute(module, model.feed), want)
    assert_same(runtime_outputs(to_proto(module), model.feed), want)


@pytest.mark.parametrize("length", [8, 9])
@pytest.mark.parametrize(
    ("name", "weights", "kind", "options"),
    [
        ("MAX_POOL_2D", [], "Pool2D", {"filterHeight": 3, "filterWidth": 2}),
        ("AVERAGE_POOL_2D", [], "Pool2D", {"filterHeight": 3, "filterWidth": 2}),
        ("CONV_2D", [w(3, 3, 2, 2), w(3)], "Conv2D", {}),
        ("CONV_2D", [w(3, 3, 2, 2), w(3)], "Conv2D", {"dilationHFactor": 2, "dilationWFactor": 2}),
    ],
)
def test_same_padding_with_gaps_at_dynamic_sizes(name, weights, kind, options, length):
    assert_computes(single(name, [any_size(1, length, 7, 2), *weights], kind=kind, strideH=4, strideW=5, **options))


def test_a_transposed_convolution_that_doubles_dynamic_sizes_is_one_node():
    model = Model()
    data = model.main.tensor(any_size(1, 3, 4, 2))
    shape = model.op("SHAPE", [data], out("int32"), "Shape", outType=2)
    shape = model.op("MUL", [shape, [1, 2, 2, 1]], out("int32", (4,)), "Mul")
    model.op("TRANSPOSE_CONV", [shape, w(2, 3, 3, 2), data], kind="TransposeConv", strideH=2, strideW=2)
    result = assert_computes(model).result
    assert (result.op.name, result.op.pads) == ("ConvTranspose", (0, 0, 1, 1))


@pytest.mark.parametrize(("padding", "height", "width"), [(0, 6, 12), (0, 5, 10), (1, 7, 11), (1, 8, 13)])
@pytest.mark.parametrize("bias", [[], [w(3)]])
def test_a_transposed_convolution_to_a_shape_that_is_fed(padding, height, width, bias):
    inputs = [fed([1, height, width, 3]), w(3, 3, 2, 2), any_size(1, 3, 4, 2), *bias]
    options = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": 1}
    assert_computes(single("TRANSPOSE_CONV", inputs, kind="TransposeConv", **options))


def test_atan2_on_the_axes_and_at_infinity():
    rise, run = np.meshgrid(*[np.float32([-np.inf, -2, -0.0, 0, 1e-30, 3, np.inf, *drawn(3)])] * 2)
    assert_computes(single("ATAN2", [fed(rise), fed(run)]))


@pytest.mark.parametrize(("corners", "centres"), [(False, False), (True, False), (False, True)])
def test_nearest_neighbours_on_a_border_at_dynamic_sizes(corners, centres):
    options = {"alignCorners": corners, "halfPixelCenters": centres}
    for data, size in [(any_size(1, 2, 14, 1), [82, 46]), (any_size(1, 4, 2, 1), [1, 1])]:
        assert_computes(single("RESIZE_NEAREST_NEIGHBOR", [data, size], kind="ResizeNearestNeighbor", **options))


def test_doubling_dynamic_sizes_is_a_resize():
    model = Model()
    data = model.main.tensor(any_size(1, 3, 5, 2))
    shape = model.op("SHAPE", [data], out("int32"), "Shape", outType=2)
    size = model.op("STRIDED_SLICE", [shape, [1], [3], [1]], out("int32"), "StridedSlice")
    size = model.op("MUL", [size, [2, 2]], out("int32", (2,)), "Mul")
    model.op("RESIZE_NEAREST_NEIGHBOR", [data, size], kind="ResizeNearestNeighbor", halfPixelCenters=True)
    assert assert_computes(model).result.op.name == "Resize"


def test_a_slice_is_updated_at_dynamic_sizes():
    assert_computes(single("DYNAMIC_UPDATE_SLICE", [any_size(2, 5, 4), any_size(2, 2, 3), fed([0, 4, -1])]))


def test_part_of_a_dynamic_shape_is_written_for_an_opset_without_start_and_end():
    model = single(
        "MAX_POOL_2D", [any_size(1, 9, 7, 2)], kind="Pool2D", filterHeight=3, filterWidth=2, strideH=4, strideW=5
    )
    assert_same(runtime_outputs(to_proto(model.load(), 13), model.feed), model.litert())
