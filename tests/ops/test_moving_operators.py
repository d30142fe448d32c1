"""Shape, movement, indexing and generator operators: kernels against ONNX Runtime, types against kernels."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from passlens.engine import ops  # noqa: F401
from passlens.engine.errors import IllTyped
from passlens.engine.ir import OPERATORS, UNSIZED, Quantisation, Tensor, TensorType, TupleType, dtypes, sizes
from support.oracle import assert_same, runtime_outputs

END = 2**63 - 1
N, M = sizes.named("n"), sizes.named("m")


def data(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int64).reshape(shape)


CALLS = [
    ("Shape", [data(2, 3, 4)], {"start": -2}),
    ("Shape", [data(2, 3, 4)], {"start": 1, "end": -5}),
    ("Size", [data(2, 0)], {}),
    ("Reshape", [data(2, 3, 4), [0, -1, 2]], {}),
    ("Reshape", [data(2, 0), [0, 5]], {"allowzero": 1}),
    ("Reshape", [data(1, 1), np.zeros(0, np.int64)], {}),
    ("Flatten", [data(2, 3, 4)], {"axis": -1}),
    ("Flatten", [data(2, 3)], {"axis": 0}),
    ("Squeeze", [data(1, 3, 1)], {}),
    ("Squeeze", [data(1, 3, 1), [-1]], {}),
    ("Unsqueeze", [data(2, 3), [-1, 0]], {}),
    ("Transpose", [data(2, 3, 4)], {}),
    ("Transpose", [data(2, 3, 4)], {"perm": (1, 2, 0)}),
    ("Concat", [data(2, 1), data(2, 0), data(2, 3)], {"axis": -1}),
    ("Split", [data(2, 5), [1, 4]], {"axis": 1, "outputs": 2}),
    ("Slice", [data(5, 4), [-1, 1], [-END, END], [0, -1], [-2, 2]], {}),
    ("Slice", [data(5), [-9], [-END], [0], [-1]], {}),
    ("Slice", [data(5), [3], [END], [0], [-1]], {}),
    ("Slice", [data(5), [4], [2]], {}),
    ("Pad", [data(2, 3), [1, -1, 0, 2], 7], {}),
    ("Pad", [data(2, 4), [2, 1], None, [-1]], {"mode": "reflect"}),
    ("Pad", [data(2, 4), [0, 2, 1, 0]], {"mode": "edge"}),
    ("Pad", [data(4), [2, 1]], {"mode": "wrap"}),
    ("Tile", [data(2, 1), [2, 3]], {}),
    ("Expand", [data(3, 1), [2, 1, 2]], {}),
    ("DepthToSpace", [data(1, 8, 1, 2).astype("f")], {"blocksize": 2}),
    ("DepthToSpace", [data(1, 8, 1, 2).astype("f")], {"blocksize": 2, "mode": "CRD"}),
    ("SpaceToDepth", [data(1, 2, 2, 4).astype("f")], {"blocksize": 2}),
    ("Trilu", [data(2, 3, 4), -1], {}),
    ("Trilu", [data(3, 4)], {"upper": 0}),
    ("Gather", [data(3, 4), [[-1, 0]]], {"axis": 1}),
    ("Gather", [data(3), -1], {}),
    ("GatherElements", [data(3, 4), [[-1, 0], [2, 2]]], {"axis": 1}),
    ("GatherND", [data(2, 3, 2), [[1], [-1]]], {"batch_dims": 1}),
    ("GatherND", [data(2, 3), [1, 2]], {}),
    ("ScatterND", [data(3, 2), [[2], [0]], -data(2, 2)], {}),
    ("ScatterND", [data(3), [[1], [1]], data(2)], {"reduction": "add"}),
    ("ScatterElements", [data(2, 3), [[1, -1]], -data(1, 2)], {"axis": 1}),
    ("NonZero", [data(2, 3) % 2], {}),
    ("Compress", [data(3, 2), [True, False]], {"axis": 0}),
    ("TopK", [data(2, 5) % 3, [3]], {}),
    ("TopK", [data(4, 2) % 3, [2]], {"largest": 0, "axis": 0}),
    ("OneHot", [[[0, -1, 7]], 3, [5, 9]], {"axis": 1}),
    ("ConstantOfShape", [[2, 3]], {}),
    ("Range", [10, 3, -3], {}),
    ("Range", [np.float32(0.5), np.float32(2), np.float32(0.25)], {}),
    ("EyeLike", [data(2, 3)], {"k": 1}),
]


def judged(name, arrays, attrs, outputs):
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(name, names, results, **{key: value for key, value in attrs.items() if key != "outputs"})
    weights = [numpy_helper.from_array(array, each) for each, array in zip(names, arrays, strict=True) if each]
    graph = helper.make_graph([node], "call", [], [onnx.ValueInfoProto(name=each) for each in results], weights)
    return list(
        runtime_outputs(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), {}
        ).values()
    )


@pytest.mark.parametrize(("name", "operands", "attrs"), CALLS, ids=[call[0] for call in CALLS])
def test_kernel_and_type_agree_with_onnx_runtime(name, operands, attrs):
    operator = OPERATORS[name](**attrs)
    arrays = [None if each is None else np.asarray(each) for each in operands]
    want = judged(name, arrays, attrs, operator.outputs)
    got = operator.run(*arrays)
    assert_same(list(got) if operator.outputs > 1 else [got], want)
    inferred = operator.result_type([None if array is None else Tensor(array).type for array in arrays])
    for type_, array in zip(inferred.fields if isinstance(inferred, TupleType) else [inferred], want, strict=True):
        assert type_.dtype == array.dtype
        assert all(size in (UNSIZED, actual) for size, actual in zip(type_.shape, array.shape, strict=True))
        assert type_.values in (None, tuple(array.ravel().tolist()))


def floats(*shape):
    return TensorType(dtypes.FLOAT32, shape)


def vector(*values):
    return TensorType(dtypes.INT64, (len(values),), values)


def shape_of(name, *operands, **attrs):
    return OPERATORS[name](**attrs).result_type(list(operands)).shape


@pytest.mark.parametrize(
    ("shape", "target", "result"),
    [
        ((N, M, 8), (N, M, -1, 4), (N, M, 2, 4)),
        ((N * M, 8), (N, M, 8), (N, UNSIZED, 8)),  # if both are 0, m copies 8
        ((N * M, 8), (1, N * M, 8), (1, N * M, 8)),
        ((N, M, 8), (0, None, 8), (N, UNSIZED, 8)),
        ((N, 8), (None, 4), (2 * N, 4)),
        ((N, 8), (M, -1), (UNSIZED, UNSIZED)),  # m may be 0, which copies n
        ((0, 6, N), (0, 6 * N), (0, UNSIZED)),  # and here it would copy 6
    ],
)
def test_reshape_of_symbolic_sizes(shape, target, result):
    assert shape_of("Reshape", floats(*shape), vector(*target)) == result


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_symbolic_slice_has_the_length_of_every_real_one(step):
    edges = [-END, -4, -1, 0, 1, 3, 2**31 - 1, END]
    for start in edges:
        for end in edges:
            (length,) = shape_of("Slice", floats(N), vector(start), vector(end), vector(0), vector(step))
            for size in range(7):
                bounds = (np.array([each]) for each in (start, end, 0, step))
                assert sizes.substitute(length, {"n": size}) == len(OPERATORS["Slice"]().run(np.zeros(size), *bounds))


def test_the_scaled_axis_moves_with_the_elements():
    x = TensorType(np.dtype(np.int8), (2, 3, 4), None, Quantisation(np.dtype(np.int8), (1.0, 2.0, 3.0), (0, 0, 0), 1))
    assert OPERATORS["Transpose"](perm=(1, 2, 0)).result_type([x]).quant.axis == 0
    assert OPERATORS["Unsqueeze"]().result_type([x, vector(0)]).quant.axis == 2
    with pytest.raises(IllTyped, match="would not stay whole"):
        OPERATORS["Flatten"]().result_type([x])
