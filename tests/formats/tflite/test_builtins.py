"""Each builtin against LiteRT, over its options."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from passlens.engine.formats.tflite import BUILTINS
from support.flatbuffer_models import assert_computes, const, fed, out, single, state, w, x

CASES = []
SAME, VALID = 0, 1
I8, U8, I16, I32, I64, BOOL = "int8", "uint8", "int16", "int32", "int64", "bool"
#: Those that need more than one operator, or that LiteRT lacks, are in the other files of this folder.
ELSEWHERE = {"CALL", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "SKIP_GRAM", "LSH_PROJECTION"}
ELSEWHERE |= {"HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"}
ELSEWHERE |= {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
ELSEWHERE |= {"IF", "WHILE", "STABLEHLO_COMPOSITE", "RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "DENSIFY"}
CIRCLE = {"INSTANCE_NORM", "RMS_NORM", "ROPE", "BCQ_FULLY_CONNECTED", "BCQ_GATHER", "GRU", "ATTENTION"}


def case(names, inputs, outputs=None, kind=None, **options):
    for name in names.split():
        CASES.append(pytest.param(name, inputs, outputs, kind, options, id=f"{name}-{len(CASES)}"))


def q8(*shape, scale=0.02, zero=-9):
    return x(*shape, dtype=I8).q(scale, zero)


def r8(scale=0.05, zero=5):
    return out(I8).q(scale, zero)


def w8(*shape, axis=None, seed=1):
    scale = 0.004 if axis is None else np.linspace(0.002, 0.006, shape[axis])
    return w(*shape, dtype=I8, seed=seed).q(scale, 0, axis or 0)


def bias32(weights, count, scale=0.02, dtype=I32):
    return w(count, dtype=dtype).q(np.float32(scale) * np.float32(weights.scale))


def windows():
    for i, (padding, stride, dilation) in enumerate(product((SAME, VALID), ((1, 1), (2, 3), (4, 1)), ((1, 1), (2, 1)))):
        options = {"padding": padding, "strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": i % 4}
        yield options, {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}


for window, dilation in windows():
    case("CONV_2D", [x(2, 8, 7, 3), w(4, 3, 2, 3), w(4)], kind="Conv2D", **window, **dilation)
    case(
        "DEPTHWISE_CONV_2D",
        [x(1, 8, 7, 3), w(1, 3, 2, 6), w(6)],
        kind="DepthwiseConv2D",
        depthMultiplier=2,
        **window,
        **dilation,
    )
    if dilation["dilationHFactor"] == 1:
        case(
            "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
            [x(2, 8, 7, 2)],
            kind="Pool2D",
            filterHeight=3,
            filterWidth=2,
            **window,
        )
        lengths = [
            (n * s - s // 2 if window["padding"] == SAME else n * s - 1 + k)
            for n, s, k in ((3, window["strideH"], 3), (4, window["strideW"], 2))
        ]
        case("TRANSPOSE_CONV", [[1, *lengths, 5], w(5, 3, 2, 2), x(1, 3, 4, 2), w(5)], kind="TransposeConv", **window)
STEP = {"strideH": 2, "strideW": 1}
case("CONV_2D", [x(1, 5, 5, 4), w(6, 3, 3, 2), w(6)], kind="Conv2D", **STEP)
case("CONV_2D", [x(2, 6, 5, 3).having(shapeSignature=[-1, -1, -1, 3]), w(4, 3, 3, 3), w(4)], kind="Conv2D", **STEP)
case(
    "CONV_3D",
    [x(1, 4, 5, 6, 2), w(2, 3, 1, 2, 3), w(3)],
    kind="Conv3D",
    strideD=2,
    dilationHFactor=2,
    strideH=1,
    strideW=1,
)
for name, kind, weights in [
    ("CONV_2D", "Conv2D", w8(4, 3, 3, 4, axis=0)),
    ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", w8(1, 3, 3, 4, axis=3)),
]:
    case(name, [q8(1, 6, 5, 4), weights, bias32(weights, 4)], r8(), kind, fusedActivationFunction=3, **STEP)
    case(name, [x(2, 6, 5, 4), weights, w(4)], None, kind, **STEP)
    case(
        name, [x(1, 6, 5, 4, dtype=I16).q(1e-4), weights, bias32(weights, 4, 1e-4, I64)], out(I16).q(4e-4), kind, **STEP
    )
    old = w(*weights.array.shape, dtype=U8).q(0.004, 120)
    case(name, [x(1, 6, 5, 4, dtype=U8).q(0.02, 131), old, bias32(old, 4)], out(U8).q(0.05, 100), kind, **STEP)
case("CONV_2D", [x(2, 6, 5, 4), w8(4, 3, 3, 4), w(4)], kind="Conv2D", **STEP)
case("TRANSPOSE_CONV", [[1, 6, 4, 5], w8(5, 3, 2, 2, axis=0), q8(1, 3, 4, 2)], r8(), "TransposeConv", **STEP)
case("TRANSPOSE_CONV", [[1, 6, 4, 5], w8(5, 3, 2, 2, axis=0), x(1, 3, 4, 2)], None, "TransposeConv", **STEP)
case("AVERAGE_POOL_2D MAX_POOL_2D", [q8(1, 5, 5, 2)], r8(0.02, -9), "Pool2D", filterHeight=2, filterWidth=3, **STEP)

for keeps, bias in product((False, True), (None, w(5))):
    case(
        "FULLY_CONNECTED",
        [x(2, 3, 4), w(5, 4), bias],
        kind="FullyConnected",
        keepNumDims=keeps,
        fusedActivationFunction=1,
    )
    case(
        "FULLY_CONNECTED",
        [x(2, 3, 4), w8(5, 4), bias],
        kind="FullyConnected",
        keepNumDims=keeps,
        asymmetricQuantizeInputs=not bias,
    )
for weights in (w8(5, 4), w8(5, 4, axis=0)):
    case("FULLY_CONNECTED", [q8(2, 3, 4), weights, bias32(weights, 5)], r8(), "FullyConnected", keepNumDims=True)
case("FULLY_CONNECTED", [x(3, 4), w8(5, 4, axis=0), w(5)], kind="FullyConnected", asymmetricQuantizeInputs=True)
case("FULLY_CONNECTED", [x(2, 6), x(5, 4), w(5)], kind="FullyConnected")
for left, right in product((False, True), repeat=2):
    case("BATCH_MATMUL", [x(2, 1, 3, 3), x(4, 3, 3)], kind="BatchMatMul", adjX=left, adjY=right)
case("BATCH_MATMUL", [q8(2, 3, 4), q8(2, 5, 4)], r8(0.1), "BatchMatMul", adjY=True)
case("BATCH_MATMUL", [x(2, 3, 4), w8(4, 5)], kind="BatchMatMul", asymmetricQuantizeInputs=True)

for (corners, centres), size in product([(False, False), (True, False), (False, True)], ([9, 21], [3, 1], [41, 46])):
    for name, kind in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]:
        case(name, [x(1, 6, 14, 2), size], kind=kind, alignCorners=corners, halfPixelCenters=centres)
case("RESIZE_BILINEAR", [q8(1, 3, 4, 2), fed([6, 8])], r8(0.02, -9), "ResizeBilinear", halfPixelCenters=True)
for beta in (1.0, 0.5):
    case("SOFTMAX", [x(2, 5)], kind="Softmax", beta=beta)
    case("SOFTMAX", [q8(2, 5)], r8(1 / 256, -128), "Softmax", beta=beta)
case("L2_NORMALIZATION", [x(2, 5)], kind="L2Norm")
case(
    "LOCAL_RESPONSE_NORMALIZATION",
    [x(1, 2, 2, 6)],
    kind="LocalResponseNormalization",
    radius=2,
    bias=2.0,
    alpha=0.3,
    beta=0.6,
)

case("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG_SOFTMAX LOGISTIC NEG RELU ROUND SIGN SIN SQUARE TANH", [x(3, 4)])
case("RELU6 RELU_N1_TO_1 RELU_0_TO_1 ZEROS_LIKE", [x(3, 4, low=-9, high=9)])
case("LOG SQRT RSQRT", [x(3, 4, low=0.1)])
case("RELU RELU6 HARD_SWISH", [q8(3, 9)], r8(0.03))
case("LOGISTIC", [q8(3, 9)], r8(1 / 256, -128))
case("TANH", [q8(3, 9)], r8(1 / 128, 0))
case("LEAKY_RELU", [x(3, 4)], kind="LeakyRelu", alpha=0.3)
for approximate in (False, True):
    case("GELU", [x(3, 4)], kind="Gelu", approximate=approximate)
for name, activation in product(("Add", "Sub", "Mul", "Div"), range(4)):
    case(name.upper(), [x(2, 1, 4, high=9), x(3, 1)], kind=name, fusedActivationFunction=activation)
for name in ("Add", "Sub", "Mul"):
    case(name.upper(), [q8(2, 4), w(4, dtype=I8).q(0.01, 3)], r8(), name, fusedActivationFunction=1)
    case(name.upper(), [x(2, 4, dtype=I32), w(4, dtype=I32)], out(I32), name, fusedActivationFunction=3)
case("MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD", [x(2, 3, 4), w(3, 1)])
case("PRELU SQUARED_DIFFERENCE", [q8(2, 4), w(4, dtype=I8).q(0.01, 3)], r8())
case("FLOOR_DIV FLOOR_MOD BITWISE_XOR DIV", [x(3, 4, dtype=I32), [3, -3, 7, -2]], out(I32))
case("POW", [x(3, 4, low=0.1), w(4)])
case("ADD_N", [x(2, 3), x(2, 3, low=0), w(2, 3)])
case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", [fed([[1.0], [2.0]]), [1.0, 2.0, 3.0]], out(BOOL))
case("LESS", [q8(4, 5), q8(5, scale=0.01)], out(BOOL))
case("LOGICAL_AND LOGICAL_OR", [x(3, 4, dtype=BOOL), x(4, dtype=BOOL)], out(BOOL))
case("LOGICAL_NOT", [x(5, dtype=BOOL)], out(BOOL))
case("SELECT", [fed([True, False]), x(2, 2), w(2, 2)])
case("SELECT_V2", [fed([True, False]), x(2, 2), w(1)])
for axes, keeps in [
    ([1, 2], False),
    ([-1, 3, 0], True),
    (const(1), False),
    (np.zeros(0, I32), False),
    (fed([2]), True),
]:
    case("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN", [x(2, 3, 2, 2), axes], kind="Reducer", keepDims=keeps)
case("MEAN SUM", [q8(1, 3, 3, 4), [1, 2]], r8(), "Reducer")
case("REDUCE_ANY REDUCE_ALL", [x(6, 2, dtype=BOOL), [1]], out(BOOL), "Reducer")
case("ARG_MAX", [q8(3, 5), const(-1)], out(I32), "ArgMax", outputType=2)
case("ARG_MIN", [x(3, 5), [0]], out(I64), "ArgMin", outputType=4)
case("TOPK_V2", [x(2, 6), const(3)], [out(), out(I32)])
for exclusive, reverse in product((False, True), repeat=2):
    case("CUMSUM", [x(2, 4), const(-1)], kind="Cumsum", exclusive=exclusive, reverse=reverse)
case("CAST", [x(3, 4)], out(I32))
case("CAST", [x(3, 4, dtype=U8).q(0.5, 3)])
case("DEQUANTIZE", [q8(3, 4)])
case("DEQUANTIZE", [w8(3, 4, axis=1)])
case("DEQUANTIZE", [x(3, 4, dtype="float16")])
case("QUANTIZE", [x(3, 4)], r8(0.01))
case("QUANTIZE", [q8(3, 4)], out(U8).q(0.03, 128))
for low, high, bits in [(-1.0, 1.3, 8), (0.2, 1.5, 4), (-1.5, -0.5, 3)]:
    case("FAKE_QUANT", [x(5, 7)], kind="FakeQuant", min=low, max=high, numBits=bits)

case("RESHAPE", [x(2, 3, 4), [4, -1]])
case("RESHAPE", [q8(2, 3, 4), fed([4, -1])], r8(0.02, -9))
case("RESHAPE", [q8(2, 3), [6]], r8())
case("RESHAPE", [x(2, 3, 4)], kind="Reshape", newShape=[6, 4])
case("RESHAPE", [x(1, 1)], kind="Reshape", newShape=[0])
for axes in ([], [-1]):
    case("SQUEEZE", [x(1, 3, 1)], kind="Squeeze", squeezeDims=axes)
case("EXPAND_DIMS", [x(2, 3), const(-1)])
case("TRANSPOSE", [x(2, 3, 4), [-1, 0, 1]])
case("CONCATENATION", [x(2, 3), w(2, 1)], kind="Concatenation", axis=-1)
case("CONCATENATION", [q8(2, 3), q8(1, 3)], r8(0.02, -9), "Concatenation")
case("CONCATENATION", [x(2, 3, dtype=U8).q(0.1, 9), x(1, 3, dtype=U8).q(0.2, 99)], out(U8).q(0.2, 99), "Concatenation")
for axis in (0, -1):
    case("PACK", [x(2, 3), w(2, 3)], kind="Pack", valuesCount=2, axis=axis)
    case("UNPACK", [x(2, 3, 2)], [out(), out()], "Unpack", num=2, axis=axis)
    case("SPLIT", [const(axis), q8(2, 4)], [r8(0.02, -9)] * 2, "Split", numSplits=2)
case("UNPACK", [x(1, 3)], kind="Unpack", num=1)
case("SPLIT_V", [x(2, 6), [1, -1, 2], const(1)], [out()] * 3, "SplitV", numSplits=3)
case("SLICE", [x(4, 5), [1, 2], [-1, 2]])
case("SLICE", [x(4, 5), fed([1, 2]), fed([-1, 2])])
for masks, begin in product(
    [
        {},
        {"beginMask": 5, "endMask": 6},
        {"shrinkAxisMask": 3},
        {"ellipsisMask": 2},
        {"newAxisMask": 2, "shrinkAxisMask": 1},
    ],
    ([-1, 1, 4], fed([1, 0, -2])),
):
    case(
        "STRIDED_SLICE",
        [x(3, 4, 5, 6), begin, [3, 4, 0], [1, 2 - masks.get("shrinkAxisMask", 0) // 2, -2]],
        kind="StridedSlice",
        **masks,
    )
case("STRIDED_SLICE", [x(6, 5), [1, 2], [3, 2], [1, 1]], kind="StridedSlice", offset=True)
case("REVERSE_V2", [x(2, 3), [1]])
case("PAD", [x(2, 3), fed([[1, 0], [2, 3]])])
case("PAD", [q8(2, 3), np.array([[1, 0], [2, 3]])], r8(0.02, -9))
case("PADV2", [x(2, 3), [[1, 0], [2, 3]], const(1.5)])
for mode, pads in product((0, 1), ([[1, 0], [0, 1]], [[2, 1], [0, 3]])):
    case("MIRROR_PAD", [x(3, 4), pads], kind="MirrorPad", mode=mode)
case("TILE", [x(2, 3), [2, 1]])
case("BROADCAST_TO", [x(3, 1), [2, 3, 4]])
case("BROADCAST_ARGS", [fed([3, 1]), fed([2, 1, 4])], out(I32))
case("DEPTH_TO_SPACE", [x(1, 2, 3, 8)], kind="DepthToSpace", blockSize=2)
case("SPACE_TO_DEPTH", [q8(1, 4, 6, 2)], r8(0.02, -9), "SpaceToDepth", blockSize=2)
case("SPACE_TO_BATCH_ND", [q8(2, 3, 5, 2), [2, 3], [[1, 0], [0, 1]]], r8(0.02, -9))
case("SPACE_TO_BATCH_ND", [x(2, 3, 2), [2], [[1, 2]]])
case("BATCH_TO_SPACE_ND", [x(12, 2, 2, 2), [2, 3], [[1, 0], [0, 2]]])
for axis, batch in [(0, 0), (-1, 0), (1, 1), (2, 1), (2, -1)]:
    case("GATHER", [x(2, 3, 4, 2), fed([[1, 0, 1], [0, 0, 1]])], kind="Gather", axis=axis, batchDims=batch)
case("GATHER_ND", [x(3, 4, 2), fed([[2, 1], [0, 3]])])
for table in (w(5, 4), w8(5, 4), w8(5, 4, axis=0)):
    case("EMBEDDING_LOOKUP", [fed([4, 0, 2]), table])
case("SCATTER_ND", [fed([[1], [3], [1]]), x(3, 2), [4, 2]])
case("SPARSE_TO_DENSE", [[[0, 1], [1, 2]], [2, 3], x(2), const(0.5)], kind="SparseToDense")
case("SPARSE_TO_DENSE", [fed([1, 3]), [5], const(2.0), fed(0.5)], kind="SparseToDense")
case("DYNAMIC_UPDATE_SLICE", [x(2, 5, 4), x(2, 2, 3), fed([0, 2, 7])])
case("WHERE", [x(3, 4, dtype=BOOL)], out(I64))
for axis in (0, -1):
    case("ONE_HOT", [fed([[0, 2], [-1, 3]]), const(3), const(2.0), const(-1.0)], kind="OneHot", axis=axis)
case("SHAPE", [x(2, 3).having(shapeSignature=[-1, 3])], out(I32), "Shape", outType=2)
case("RANK", [x(2, 3)], out(I32))
case("FILL", [fed([2, 3]), const(1.5)])
case("FILL", [[2, 3], fed(1.5)])
case("RANGE", [const(1), fed(9), const(3)], out(I32))


def lstm_weights(matrix=w, coupled=False, peepholes=False, projection=False, seed=0):
    """For 3 features and 4 cells."""
    width, gates = 2 if projection else 4, [None if coupled else seed, seed + 1, seed + 2, seed + 3]
    return [
        *(None if i is None else matrix(4, 3, seed=i) for i in gates),
        *(None if i is None else matrix(4, width, seed=i) for i in gates),
        *(matrix(4, seed=i + 9) if peepholes and i is not None else None for i in gates[:3]),
        *(None if i is None else w(4, seed=i) for i in gates),
        *([matrix(2, 4), w(2)] if projection else [None, None]),
    ]


TANH, SEQUENCE = {"fusedActivationFunction": 4}, "UnidirectionalSequenceLSTM"
for how, options in [
    ({}, TANH),
    ({}, {"fusedActivationFunction": 3, "timeMajor": True}),
    ({"peepholes": True}, {**TANH, "cellClip": 0.5}),
    ({"coupled": True, "peepholes": True}, TANH),
    ({"projection": True}, {**TANH, "projClip": 0.8}),
    ({"matrix": w8}, TANH),
    ({"matrix": w8, "projection": True}, {**TANH, "asymmetricQuantizeInputs": True}),
]:
    states = [state(5, 2 if "projection" in how else 4), state(5, 4)]
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", [x(5, 5, 3), *lstm_weights(**how), *states], kind=SEQUENCE, **options)
STATES = [state(2, 4), state(2, 4)]
case("UNIDIRECTIONAL_SEQUENCE_LSTM", [x(2, 5, 3), *lstm_weights(), *STATES, *[w(4, seed=7)] * 4], kind=SEQUENCE, **TANH)
INTEGER = [*lstm_weights(w8)[:11], *[bias32(w8(1), 4)] * 4, None, None]
case(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    [q8(2, 9, 3), *INTEGER, state(2, 4, dtype=I8).q(1 / 128, 3), state(2, 4, dtype=I16).q(2**-12)],
    r8(1 / 128, 3),
    SEQUENCE,
    intermediates=[*[out(I16).q(2**-12)] * 4, r8(1 / 128, 3)],
    **TANH,
)
case("LSTM", [x(2, 3), *lstm_weights(peepholes=True), *STATES], kind="LSTM", **TANH)
for merged in (False, True):
    # LiteRT reads past its states if it merges the outputs of a batch that comes first.
    inputs = [x(2, 2, 3), *lstm_weights(), *lstm_weights(seed=4), *STATES * 2, *[None] * 9]
    case(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        [out()] * (2 - merged),
        "BidirectionalSequenceLSTM",
        mergeOutputs=merged,
        timeMajor=merged,
        **TANH,
    )
    case(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [x(2, 2, 3), w(4, 3), w(4, 4), w(4), state(2, 4)],
        kind="SequenceRNN",
        timeMajor=merged,
        **TANH,
    )
case("RNN", [x(2, 3), w(4, 3), w(4, 4), w(4), state(2, 4)], kind="RNN", fusedActivationFunction=1)
case("SVDF", [x(2, 3), w(8, 3), w(8, 5), w(4), state(2, 40)], kind="SVDF", rank=2, fusedActivationFunction=1)
case(
    "SVDF",
    [q8(2, 3), w8(8, 3), w(8, 5, dtype=I16).q(1e-4), w(4, dtype=I32).q(1e-8), state(2, 40, dtype=I16).q(1e-4)],
    r8(),
    "SVDF",
    rank=2,
    fusedActivationFunction=1,
)


for (function, auxiliary, weights), merged in zip(
    [(4, 0, w), (1, 1, w), (3, 2, w), (0, 0, w), (4, 0, w8)], [False, True, False, True, False], strict=True
):
    layers = [
        part for seed in (1, 2) for part in (weights(4, 3, seed=seed), weights(4, 4, seed=seed), w(4), state(2, 4))
    ]
    extra = [x(2, 2, 3, low=-1), weights(4, 3, seed=3), weights(4, 3, seed=4)][: (0, 1, 3)[auxiliary]]
    options = {"fusedActivationFunction": function, "timeMajor": merged}
    inputs = [x(2, 2, 3), *layers, *extra, *[None] * (3 - len(extra))]
    case(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        [out()] * (2 - merged),
        "BidirectionalSequenceRNN",
        mergeOutputs=merged,
        **options,
    )
    case("UNIDIRECTIONAL_SEQUENCE_RNN", inputs[:5], kind="SequenceRNN", **options)

for padding, shape, dilation in [(SAME, [1, 4, 3, 7, 3], 1), (VALID, [1, 4, 6, 8, 3], 2), (SAME, [1, 3, 3, 9, 3], 2)]:
    options = {"strideD": 2, "strideH": 1, "strideW": 3, "dilationHFactor": 1 + dilation // 2 * 2, "padding": padding}
    case("CONV_3D_TRANSPOSE", [shape, w(2, 2, 2, 3, 2), x(1, 2, 3, 3, 2), w(3)], kind="Conv3D", **options)

case("ATAN2", [x(2, 3), x(2, 3, low=-1)])
for dtype in (I8, U8, I16, I32):
    case("RIGHT_SHIFT", [x(2, 5, dtype=dtype), fed(np.array([0, 1, 5, 40, 7], dtype))], out(dtype))
case("RIGHT_SHIFT", [fed([-(2**31), 2**31 - 1, -9]), [31, 3, -1]], out(I32))
FLOATS = np.float32([0, -0.0, 1, -2, 0.1, 1e-42, 3.4e38, np.inf, -np.inf, np.nan, 2**-126, 2**100, 1 - 2**-24, 2**-149])
for data, dtype in [
    (FLOATS, I32), (FLOATS, U8), (FLOATS.view(I32), "float32"), (FLOATS.view(I16).reshape(-1, 2), "float32"),
    (FLOATS.view(I32), "uint32"), (FLOATS.view(I64), I16), (FLOATS.view(I8).reshape(-1, 8), I64),
]:  # fmt: skip
    case("BITCAST", [fed(data)], out(dtype))
for data in (fed([[-3.0, 0], [1.5, np.nan]]), x(2, 3, dtype=I32, low=-3, high=4)):
    case("BUCKETIZE", [data], out(I32), "Bucketize", boundaries=[-1.0, 0.0, 1.5])
for dtype in ("float32", I32, I8):
    case("UNIQUE", [fed(np.array([7, 2, 7, 9, 2, 1], dtype))], [out(dtype), out(I32)], "Unique", idxOutType=2)
for time, batch in [(1, 0), (0, 1), (2, 0), (1, 2)]:
    case("REVERSE_SEQUENCE", [x(3, 3, 3), fed([2, 0, 3])], kind="ReverseSequence", seqDim=time, batchDim=batch)
case("MATRIX_DIAG", [x(2, 3)])
case("MATRIX_DIAG", [x(3, dtype=I32)], out(I32))
for rows, columns in [(3, 3), (2, 4), (4, 2)]:
    case("MATRIX_SET_DIAG", [x(2, rows, columns), x(2, min(rows, columns))])
case("DILATE", [x(2, 3, 2), [2, 1, 3], const(9.0)])
for function in range(1, 5):
    window = [np.array(each) for each in ([2, 1, 3], [1, 2, 2], [2, 1, 1])]
    case("REDUCE_WINDOW", [x(4, 3, 8), const(0.5), *window], kind="ReduceWindow", reduceFunction=function)
for dtype, ids in [("float32", fed), (I32, const)]:
    data = x(4, 2, 3, dtype=dtype)
    case("SEGMENT_SUM", [data, ids([0, 0, 1, 2])], out(dtype))
    for segments in ([2, -1, 2, 0], [[2, -3], [2, 0], [0, 0], [1, 2]]):
        names = "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN"
        case(names, [data, ids(segments), ids([4])], out(dtype))
for keys in (fed, const):
    case("HASHTABLE_LOOKUP", [fed([5, 4, -2]), keys([-2, 3, 5]), w(3, 2)], [out(), out(U8)])
for combiner in range(3):
    inputs = [fed([1, 3, 0]), fed([[0, 0], [2, 0], [2, 1]]), [3, 2], fed([1.0, 2.0, 4.0]), w(4, 3, 2)]
    case("EMBEDDING_LOOKUP_SPARSE", inputs, kind="EmbeddingLookupSparse", combiner=combiner)
for most, overlap, sigma in [(30, const(0.3), 0.0), (4, fed(0.3), 0.0), (30, const(0.6), 0.25), (3, const(0.0), 0.0)]:
    inputs = [x(20, 4), x(20, low=0, high=1), const(most), overlap, const(0.2)]
    case("NON_MAX_SUPPRESSION_V4", inputs, [out(I32), out(I32)])
    case("NON_MAX_SUPPRESSION_V5", [*inputs, const(sigma)], [out(I32), out(), out(I32)])
halves = [fed([[0.0, 0, 1, 2], [0, 0, 1, 1]]), fed([0.9, 0.8]), const(2), const(0.5), const(0.0)]
case("NON_MAX_SUPPRESSION_V4", halves, [out(I32), out(I32)])


@pytest.mark.parametrize(("name", "inputs", "outputs", "kind", "options"), CASES)
def test_builtin(name, inputs, outputs, kind, options):
    assert_computes(single(name, inputs, outputs, kind, **options))


def test_every_builtin_is_tested_and_listed_in_the_manual():
    assert {each.values[0] for each in CASES} | ELSEWHERE | CIRCLE == set(BUILTINS)
    manual = (Path(__file__).parents[3] / "docs/tflite.md").read_text("utf-8")
    table = manual.partition("## Builtins")[2].partition("\n## ")[0]
    assert set(re.findall(r"`([A-Z][A-Z0-9_]+)`", table)) == set(BUILTINS)
