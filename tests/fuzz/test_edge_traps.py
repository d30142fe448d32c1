"""Traps at the edges of what runs: empty tensors, loops that never turn, code that cannot run, and saved results."""

import numpy as np
import onnx
import pytest

from fuzz.traps import trap
from passlens import engine
from passlens.engine.execute import execute
from support.oracle import assert_same, runtime_outputs

LOWEST = [[[np.nan, -np.inf, -np.inf, np.nan]]]


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>{text}')


def assert_kept(text, pipeline="default", opset=18, **feed):
    """The export is valid and gives what the original gives."""
    model, feed = parsed(text, opset), {name: np.asarray(value) for name, value in feed.items()}
    result = engine.to_onnx(engine.run(model, pipeline).result)
    onnx.checker.check_model(result, full_check=True)
    assert_same(runtime_outputs(result, feed), runtime_outputs(model, feed))
    return result


def empty(*shape):
    return np.zeros(shape, np.float32)


@trap("float32[n,m,4]", empty(0, 0, 4), empty(0, 2, 4))
def test_a_computed_0_copies_a_size_if_another_is_0_too(g, x):
    rows = g.MatMul(g.Flatten(x, axis=2), np.eye(4, dtype=np.float32) * 2)
    restored = g.Reshape(rows, g.Shape(x))
    return [restored, g.Shape(restored)]


@trap("float32[n,m,4] bool[]", (empty(0, 0, 4), False))
def test_a_branch_proves_nothing_outside_itself(g, x, taken):
    proof = g.branch(taken, lambda: g.Size(g.Reshape(x, [0, 0, -1])), lambda: g.Size(x))
    return [proof, g.Shape(g.Reshape(g.Flatten(x, axis=2), g.Shape(x)))]


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_import_knows_a_shape_that_another_reshape_settles(order):
    steps = ["z = Reshape(x, rest)", "rows = Flatten<axis = 2>(x) s = Shape(x) r = Reshape(rows, s) y = Neg(r)"]
    text = "g (float[n,m,4] x) => (float[?,?,?] y, float[?,?,?] z) <int64[3] rest = {0,0,-1}> {%s %s}"
    module = engine.load(parsed(text % tuple(steps[::order])))
    assert str(module.result.operands[0].type) == "f32[n, m, 4]"


@trap("float32[1,1,h,3]", empty(1, 1, 0, 3))
def test_a_pool_takes_an_empty_image_only_once_it_is_padded(g, x):
    return g.AveragePool(g.Pad(x, [0, 0, 1, 0, 0, 0, 1, 0]), kernel_shape=[2, 2])


@trap("float32[1,1,4]", LOWEST)
def test_a_max_pool_changes_nan_and_minus_infinity(g, x):
    after_zeros = g.MaxPool(g.Pad(g.Relu(x), [0, 0, 1, 0, 0, 1]), kernel_shape=[2])
    constant = g.MaxPool(np.float32([[[-np.inf, -np.inf]]]), kernel_shape=[2])
    return [after_zeros, constant, g.MaxPool(x, kernel_shape=[1])]


@pytest.mark.parametrize("pipeline", ["none", "default"])
@pytest.mark.parametrize("beside", ["p = Identity(v)", "p = MaxPool<kernel_shape = [2], ceil_mode = 1>(v)"])
def test_a_loop_that_never_turns_stacks_what_its_body_declares(pipeline, beside):
    """Only the declaration tells the shape, and a pool that rounds up keeps export from stating inferred ones."""
    text = """g (float[6] x, int64[2] to, int64 trips, float[1,1,3] v) => (float[?,?,?] y, float[?,?,?] p) {
      y = Loop(trips, "") <body = b (int64 i, bool go) => (bool more, float[2,3] row) {
        more = Not(go)
        row = Reshape(x, to)
      }>
      %s
    }"""
    feed = {"x": empty(6), "to": np.array([2, 3]), "trips": np.array(0), "v": empty(1, 1, 3)}
    assert_kept(text % beside, pipeline, **feed)
    assert execute(engine.load(parsed(text % beside)), feed)["y"].shape == (0, 2, 3)


@pytest.mark.parametrize("pipeline", ["FoldConstant", "default"])
@pytest.mark.parametrize("misfit", ["MatMul(r, r)", "Add(r, x)", "Concat<axis = 2>(r, r)", "Div(r, zero)"])
@pytest.mark.parametrize("opset", [10, 18])
def test_a_loop_body_that_cannot_run_still_loads(pipeline, misfit, opset):
    text = """g (int32[6] x, int64 trips) => (int32[?] y) <int64[3] sizes = {-2,-3,0}, bool[3] two = {1,1,0}> {
      positive = Abs(sizes)
      to = Compress(positive, two)
      r = Reshape(x, to)
      wide = Size(positive)
      none = Sub(wide, wide)
      zero = Cast<to = 6>(none)
      y = Loop(trips, "", x) <body = b (int64 i, bool go, int32[] state) => (bool more, int32[] next) {
        more = Not(go)
        next = %s
      }>
    }"""
    assert_kept(text % misfit, pipeline, opset, x=np.arange(6, dtype=np.int32), trips=0)


def test_a_slice_with_fewer_starts_than_ends_in_a_branch_that_is_not_taken_still_loads():
    text = """g (float[4] x, bool go) => (float[?] y) <int64[2] ones = {1,1}, bool[2] no = {0,0}, int64[1] at = {0}> {
      starts = Compress(ones, no)
      y = If(go) <then_branch = t () => (float[?] cut) { cut = Slice(x, starts, at, at) },
                  else_branch = e () => (float[?] all) { all = Neg(x) }>
    }"""
    assert_kept(text, x=empty(4), go=False)


def test_a_slope_that_adds_an_axis_is_not_built_on():
    text = """g (float[n] x) => (float[?] y) <float[1,1] slope = {0.5}> {
      p = PRelu(x, slope)
      t = Transpose(p)
      y = Transpose(t)
    }"""
    assert_kept(text, x=np.float32([-1, 2]))


def test_a_size_that_is_named_like_an_expression_is_another_size():
    """ONNX Runtime gives the buffer of one value to the next that has the same stated shape."""
    text = """g (float[N] x, float["2*N"] w) => (float y) {
      twice = Concat<axis = 0>(x, x)
      a = Tanh(twice)
      s = ReduceSum<keepdims = 0>(a)
      b = Add(w, s)
      c = Exp(b)
      y = ReduceSum<keepdims = 0>(c)
    }"""
    result = assert_kept(text, x=empty(2), w=empty(7))
    stated = {value.name: value.type.tensor_type.shape.dim for value in result.graph.value_info}
    assert (stated["a"][0].dim_param, stated["b"][0].dim_param) == ("", "2*N")


@pytest.mark.parametrize("pipeline", ["default", "FuseOps,default"])
def test_running_statistics_are_not_shared(pipeline):
    """ONNX Runtime overwrites them."""
    text = """g (float[4,2] x) => (float[4,2] y)
      <float[2] gain = {1,1}, float[2] bias = {0,0}, float[2] mean = {0,0}, float[2] spread = {1,1}> {
      y, a, b = BatchNormalization<training_mode = 1>(x, gain, bias, mean, spread)
    }"""
    assert_kept(text, pipeline, x=np.arange(8, dtype=np.float32).reshape(4, 2))


def test_attributes_and_copies_of_results_leave_a_second_run_only_constants_to_merge():
    text = """g (float[2,3] x, bool c) => (float[2,1] a, float[2,1] b, float[2,3] same, int64[1] k)
      <int64[1] last = {-1}> {
      a = ReduceMean<axes = [-1]>(x)
      m = ReduceMax<axes = [-1]>(x)
      s = ReduceSum(x, last)
      b = Add(m, s)
      same = Identity(x)
      k = If(c) <then_branch = t () => (int64[1] p) { p = Identity(last) },
                 else_branch = e () => (int64[1] q) { q = Neg(last) }>
    }"""
    again = engine.run(assert_kept(text, opset=13, x=empty(2, 3), c=True))
    assert [rewrite.rule for rewrite in again.trace] == ["merge_equal_constants"]


def test_allowzero_lets_an_empty_batch_stand_beside_minus_one():
    text = """g (float[n,m,4] x) => (float[?,?] y) <int64[1] rest = {-1}> {
      rows = Shape<end = 1>(x)
      target = Concat<axis = 0>(rows, rest)
      y = Reshape<allowzero = 1>(x, target)
    }"""
    assert_kept(text, x=empty(0, 3, 4))


def test_an_image_that_may_be_empty_is_normalised_as_it_was_spelled():
    text = """g (float[1,2,h,3] x) => (float[1,2,?,3] y) <int64[2] image = {2,3}, float epsilon = {0.01}> {
      mean = ReduceMean(x, image)
      centred = Sub(x, mean)
      squares = Mul(centred, centred)
      variance = ReduceMean(squares, image)
      safe = Add(variance, epsilon)
      deviation = Sqrt(safe)
      y = Div(centred, deviation)
    }"""
    assert_kept(text, x=empty(1, 2, 0, 3))


def test_unread_indices_change_what_a_max_pool_makes_of_nan():
    text = "g (float[1,1,4] x) => (float[1,1,3] y) { y, places = MaxPool<kernel_shape = [2]>(x) }"
    assert_kept(text, x=np.float32(LOWEST))


def test_a_convolution_of_four_axes_takes_an_empty_image_only_once_it_is_padded():
    text = """g (float[1,1,1,1,h,1] x) => (float[1,1,1,1,?,1] y)
      <int64[12] pads = {0,0,0,0,1,0,0,0,0,0,1,0}, float[1,1,1,1,2,1] w = {1,2}> {
      p = Pad(x, pads)
      y = Conv(p, w)
    }"""
    assert [node.op_type for node in assert_kept(text, x=empty(1, 1, 1, 1, 0, 1)).graph.node] == ["Pad", "Conv"]


def test_a_view_at_an_old_opset_loads_when_the_runtime_knows_more_sizes_than_we_do():
    text = """<ir_version: 10, opset_import: ["" : 13, "local" : 1]>
    g (float[4,3,4] x) => (float[3,4] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        row = local.Row (x, zero, one)
        y = Squeeze (row, zero)
    }
    <domain: "local", opset_import: ["" : 13]>
    Row (x, zero, one) => (row) { row = Slice (x, zero, one, zero) }"""
    model, feed = onnx.parser.parse_model(text), {"x": np.arange(48, dtype=np.float32).reshape(4, 3, 4)}
    result = engine.to_onnx(engine.run(model, "RemoveStandaloneReshapes").result)
    assert_same(runtime_outputs(result, feed), {"y": feed["x"][0]})


def test_a_reshape_to_its_operands_own_shape_goes_although_its_type_was_inferred_without_knowing_that():
    text = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[n,n,1] x) => (float[?,?,?] y) <int64[1] two = {2}> {
        cube, wider = local.Both (x, two)
        shape = Shape (cube)
        y = Reshape (wider, shape)
    }
    <domain: "local", opset_import: ["" : 18]>
    Both (x, two) => (cube, wider) {
        flat = Flatten <axis = 2> (x)
        hard = Hardmax <axis = 0> (flat)
        shape = Shape (x)
        cube = Reshape (hard, shape)
        wider = Unsqueeze (cube, two)
    }"""
    model, feed = onnx.parser.parse_model(text), {"x": np.arange(9, dtype=np.float32).reshape(3, 3, 1)}
    result = engine.to_onnx(engine.run(model).result)
    assert_same(runtime_outputs(result, feed), runtime_outputs(model, feed))
    assert [node.op_type for node in result.graph.node].count("Reshape") == 1
