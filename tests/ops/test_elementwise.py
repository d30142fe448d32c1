"""Elementwise operators, casts and reductions: kernels against ONNX Runtime, types and lowerings against kernels."""

import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from passlens.engine.errors import IllTyped
from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ir import MAIN, OPERATORS, Tensor, TensorType, Transaction, dtypes, sizes
from passlens.engine.ops import Reduction, Unary
from passlens.engine.ops.transcendental import erf
from support.oracle import assert_same, runtime_outputs

REALS = np.array([[-30, -2.5, -0.5, 0], [0.25, 0.5, 1.5, 30]], np.float32)
WHOLE = np.array([[-7, -6, 0, 7], [1, -1, 9, 8]], np.int32)
DIVISORS = np.array([2, -4, 3, -2], np.int32)
TRUTH = WHOLE > 0
N, M = sizes.named("n"), sizes.named("m")

OTHER_OPERANDS = {"Not": [TRUTH], "BitwiseNot": [WHOLE]}
UNARY = [name for name, kind in OPERATORS.items() if issubclass(kind, Unary) and 0 < (kind.since or 0) <= 24]
CALLS = [
    *((name, OTHER_OPERANDS.get(name, [REALS]), {}) for name in UNARY if name != "Cast"),
    *((name, [REALS, REALS[1]], {}) for name in ["Add", "Sub", "Mul", "Div", "Pow", "PRelu", "Less", "Greater"]),
    *((name, [REALS, REALS[1]], {}) for name in ["Equal", "LessOrEqual", "GreaterOrEqual"]),
    *((name, [REALS, REALS[1], REALS[:, :1]], {}) for name in ["Sum", "Mean", "Min", "Max"]),
    *((name, [WHOLE, DIVISORS], {}) for name in ["Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
    *((name, [TRUTH, TRUTH[0]], {}) for name in ["And", "Or", "Xor"]),
    *((name, [REALS + 31, np.array([-1])], {}) for name, kind in OPERATORS.items() if issubclass(kind, Reduction)),
    ("Mod", [WHOLE, DIVISORS], {"fmod": 1}),
    ("Pow", [REALS, np.array(3)], {}),
    ("Pow", [WHOLE, np.array(2, np.float32)], {}),
    ("BitShift", [np.array([1, 200], np.uint8), np.array([2], np.uint8)], {"direction": "LEFT"}),
    ("Where", [TRUTH[:, :1], REALS, REALS[0]], {}),
    ("Clip", [REALS, np.array(2, np.float32), np.array(1, np.float32)], {}),
    ("Gelu", [REALS], {"approximate": "tanh"}),
    ("LeakyRelu", [REALS], {"alpha": -2.0}),
    ("Celu", [REALS], {"alpha": 2.0}),
    ("Swish", [REALS], {"alpha": 0.5}),
    ("IsInf", [np.array([np.inf, -np.inf, np.nan], np.float32)], {"detect_negative": 0}),
    ("CastLike", [REALS, WHOLE], {}),
    ("CastLike", [np.array(["1e-2", "-INF", "7"], object), REALS], {}),
    ("ReduceMean", [WHOLE], {"keepdims": 0}),
    ("ReduceSum", [REALS], {"noop_with_empty_axes": 1}),
    ("ReduceMax", [REALS[:0], np.array([0])], {}),
    ("ArgMax", [np.array([[2, 2, 1]], np.int32)], {"axis": -1, "select_last_index": 1}),
    ("ArgMin", [REALS], {"keepdims": 0}),
    ("CumSum", [WHOLE, np.array(-1)], {"exclusive": 1, "reverse": 1}),
]
IDS = [name for name, _, _ in CALLS]


def run(name, arrays, attrs):
    with np.errstate(all="ignore"):
        return OPERATORS[name](**attrs).run(*arrays)


@pytest.mark.parametrize(("name", "arrays", "attrs"), CALLS, ids=IDS)
def test_kernel_and_type_agree_with_onnx_runtime(name, arrays, attrs):
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    inputs = [helper.make_tensor_value_info(key, dtypes.onnx_code(a.dtype), a.shape) for key, a in feed.items()]
    graph = helper.make_graph(
        [helper.make_node(name, feed, ["y"], **attrs)], "g", inputs, [onnx.ValueInfoProto(name="y")]
    )
    want = runtime_outputs(helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 24)]), feed)
    got = run(name, arrays, attrs)
    assert_same(got, want["y"], 1e-6)
    inferred = OPERATORS[name](**attrs).result_type([Tensor(array).type for array in arrays])
    assert (inferred.dtype, inferred.shape) == (got.dtype, got.shape)
    assert inferred.values in (None, tuple(got.ravel().tolist()))


LOWERED = [call for call in [*CALLS, ("Rsqrt", [REALS], {}), ("Expm1", [REALS], {})] if OPERATORS[call[0]].lower]


@pytest.mark.parametrize(("name", "arrays", "attrs"), LOWERED, ids=[call[0] for call in LOWERED])
def test_lowering_computes_what_the_kernel_does(name, arrays, attrs):
    module = parse("fn main() { 0.0 }")
    b = Transaction(module, "lower")
    with b.nested() as scope:
        result = OPERATORS[name](**attrs).lower(b, *map(b.const, arrays))
    b.define(MAIN, b.fn(scope, [], result))
    b.commit()
    (got,) = execute(module, {}).values()
    np.testing.assert_allclose(got, run(name, arrays, attrs), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("name", ["Gelu", "Erf", "Sigmoid", "Mish", "Relu", "Clip", "ReduceMean"])
def test_narrow_floats_are_rounded_once(name, dtype):
    x = REALS.astype(dtypes.dtype_of(dtype))
    got = run(name, [x], {})
    assert got.dtype == x.dtype
    np.testing.assert_array_equal(got, run(name, [REALS], {}).astype(x.dtype))


def test_erf_is_accurate_everywhere():
    x = np.concatenate([np.linspace(-6, 6, 5001), np.geomspace(1e-30, 1e30, 500)]).astype(np.float32)
    np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], rtol=4e-7)
    assert erf(np.float32([-np.inf, 5])).tolist() == [-1, 1]


def test_a_cast_to_an_eight_bit_float_saturates_unless_told_not_to():
    x, to = np.float32([1e6, -np.inf, 0.3]), dtypes.dtype_of("f8e4m3fn")
    assert run("Cast", [x], {"to": to}).astype(np.float32).tolist() == [448, -448, 0.3125]
    assert np.isnan(run("Cast", [x], {"to": to, "saturate": 0})[:2]).all()


def test_an_integer_division_by_zero_fails():
    with pytest.raises(ZeroDivisionError):
        run("Div", [WHOLE, WHOLE], {})


@pytest.mark.parametrize(("a", "b", "want"), [((N, 1), (3,), (N, 3)), ((N,), (3,), (3,)), (None, (3,), None)])
def test_symbolic_shapes_broadcast(a, b, want):
    assert OPERATORS["Add"]().result_type([TensorType(dtypes.FLOAT32, shape) for shape in (a, b)]).shape == want


@pytest.mark.parametrize("other", [TensorType(dtypes.FLOAT32, (2,)), TensorType(dtypes.INT32, (3,))])
def test_operands_that_do_not_fit_are_ill_typed(other):
    with pytest.raises(IllTyped):
        OPERATORS["Add"]().result_type([TensorType(dtypes.FLOAT32, (3,)), other])


def symbolic(name, *values, dtype=dtypes.INT64, **attrs):
    known = OPERATORS[name](**attrs).result_type([TensorType(dtype, (1,), (value,)) for value in values]).values
    return known and known[0]


def test_shape_arithmetic_stays_symbolic():
    assert symbolic("Div", 64 * N * M, 2 * M) == 32 * N
    assert symbolic("Equal", N, -1) is False
    assert symbolic("GreaterOrEqual", N + 1, 1) is True
    assert symbolic("Less", N, M) is None
    assert symbolic("Cast", N, to=dtypes.INT32) == N
    assert symbolic("And", False, None, dtype=dtypes.BOOL) is False


def test_what_may_overflow_is_forgotten():
    assert symbolic("Cast", N, to=np.dtype(np.int8)) is None
    assert symbolic("Add", N, 2**63 - 1) is None
    assert symbolic("Mul", N, N, dtype=dtypes.INT32) is None


FORMS = st.builds(lambda a, b, c: a * N + b * M + c, *[st.sampled_from([-3, -1, 0, 0, 1, 2])] * 3)
BINARY = ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]


@pytest.mark.parametrize(("name", "attrs"), [*((name, {}) for name in BINARY), ("Mod", {"fmod": 1})])
@given(FORMS, FORMS | st.integers(-3, 3))
def test_a_symbolic_value_holds_for_every_size(name, attrs, a, b):
    claimed = symbolic(name, a, b, **attrs)
    for bound in [{"n": n, "m": m} for n in (0, 1, 2, 7) for m in (0, 1, 5)] if claimed is not None else []:
        operands = [np.array(sizes.substitute(each, bound)) for each in (a, b)]
        if operands[1] or name not in ("Div", "Mod"):
            assert sizes.substitute(claimed, bound) == run(name, operands, attrs)
