"""What a name of a size proves, with ONNX Runtime on the original as the judge."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from passlens import engine
from passlens.engine.debug.explaining.equal_sizes import assumed_equal
from passlens.engine.debug.sources import open_run
from passlens.engine.errors import ModelError
from passlens.engine.formats.text import parse
from passlens.engine.ir import size_names
from passlens.workbench.cli import cli
from support.oracle import assert_same, runtime_outputs


def model_of(text, *names):
    """The sizes A, B and C of the inputs are called `names`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17, "local" : 1]> {text}')
    spelled = dict(zip("ABC", names, strict=False))
    for dim in (dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim if dim.dim_param in spelled):
        dim.dim_param = spelled[dim.dim_param]
    return model


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def shapes_of(module):
    return [ref.shape for ref in module.inputs]


SWAPPED = """g (float[A, B] x) => (float[?, ?] y) <int64[2] order = {1, 0}> {
  s = Shape(x)  t = Gather(s, order)  y = Reshape(x, t) }"""
HEAD = """g (float[A] tokens, float[B] memory) => (float[?] y) <int64[1] zero = {0}> {
  count = Shape(tokens)  head = Slice(memory, zero, count)  y = Neg(head) }"""
HEAD_IN_A_FUNCTION = """g (float[A] tokens, float[B] memory) => (float[?] y) { y = local.Head(tokens, memory) }
<domain: "local", opset_import: ["" : 17]> Head (a, b) => (y) {
  zero = Constant<value_ints = [0]>()  count = Shape(a)  head = Slice(b, zero, count)  y = Neg(head) }"""
HEAD_IN_A_LOOP = """g (float[A] tokens, float[B] memory) => (float[?] y) <int64[1] zero = {0}, int64 once = {1}> {
  y = Loop<body = turn (int64 i, bool go, float[] state) => (bool on, float[] next) {
    on = Identity(go)  count = Shape(tokens)  head = Slice(state, zero, count)  next = Neg(head) }>(once, , memory) }"""
UNEVEN = {"tokens": ramp(2), "memory": ramp(5)}


def assert_right(model, run, feed):
    written = engine.to_onnx(run.result)
    assert_same(runtime_outputs(written, feed), runtime_outputs(model, feed))
    assert run.verify(feed).holds
    return written


@pytest.mark.parametrize("name", ["None", "NONE", "unk", "*", "?", "-1", "Dynamic", "dynamic_dim", "<unknown>", "N/A"])
def test_a_placeholder_proves_nothing_and_is_written_back(name):
    model = model_of(HEAD, name, name)
    run = engine.run(model)
    assert assert_right(model, run, UNEVEN).graph.input == model.graph.input
    assert assumed_equal(run) is None


@pytest.mark.parametrize("name", ["N", "batch", "unk__7", "dim0", "sequence_length", "批"])
def test_a_real_name_is_no_placeholder(name):
    assert not size_names.is_placeholder(name)


def test_a_name_repeated_within_one_input_proves_nothing():
    model = model_of(SWAPPED, "side", "side")
    assert assert_right(model, engine.run(model), {"x": ramp(2, 3)}).graph.input == model.graph.input


def test_the_tensors_of_a_sequence_differ_in_a_placeholder():
    model = model_of("""g (seq(float[None]) xs) => (float[?] y) <int64[1] zero = {0}, int64 a = {0}, int64 b = {1}> {
      tokens = SequenceAt(xs, a)  memory = SequenceAt(xs, b)
      count = Shape(tokens)  y = Slice(memory, zero, count) }""")
    assert_same(engine.compute(engine.run(model).result, {"xs": [ramp(2), ramp(5)]}), {"y": ramp(2)})


@pytest.mark.parametrize("read", [lambda model: model, engine.load], ids=["file", "module"])
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("None", {"dims": {"None": 4}}, "[(4,), (4,)]"),
        ("None", {"dims": {"None": 4, "None#2": 7}}, "[(4,), (7,)]"),
        ("None", {"shapes": {"tokens": [2]}}, '[(2,), ("None#2",)]'),
        ("n", {"shapes": {"tokens": [2]}}, "[(2,), (2,)]"),
        ("n", {"shapes": {"tokens": [2], "memory": [5]}}, "[(2,), (5,)]"),
        ("n", {"dims": {"n": 2}, "shapes": {"memory": [5]}}, "[(2,), (5,)]"),
    ],
)
def test_fixing_sizes(read, name, options, expected):
    assert str(shapes_of(engine.load(read(model_of(HEAD, name, name)), **options))) == expected


def test_a_dim_that_a_shape_leaves_no_effect_is_refused():
    with pytest.raises(ModelError, match="the size A cannot be both 3 and, by a shape, 2"):
        engine.load(model_of(HEAD), dims={"A": 3}, shapes={"tokens": [2]})


@pytest.mark.parametrize("read", [lambda model: model, engine.load], ids=["file", "module"])
@pytest.mark.parametrize("text", [HEAD, HEAD_IN_A_FUNCTION, HEAD_IN_A_LOOP], ids=["plain", "function", "loop"])
@pytest.mark.parametrize("shapes", [None, {"tokens": [2]}])
def test_a_feed_overrules_a_shared_name(read, text, shapes):
    model, even = model_of(text, "n", "n"), {"tokens": ramp(2), "memory": ramp(2)}
    run = engine.run(read(model), shapes=shapes, inputs=[even, UNEVEN])
    assert_right(model, run, UNEVEN)
    assert_right(model, run, {"tokens": ramp(2), "memory": ramp(9)})
    assert assumed_equal(run) is None


def test_a_run_that_relied_on_a_name_is_not_passed_on_a_feed_that_contradicts_it():
    model = model_of(HEAD, "n", "n")
    assert_same(engine.compute(model, UNEVEN), runtime_outputs(model, UNEVEN))
    verdict = engine.run(model).verify(UNEVEN)
    assert verdict.differs
    assert "all sizes called n" in str(verdict)


@pytest.mark.parametrize("keep_faults", [False, True])
def test_a_model_that_contradicts_its_own_names_is_not_broken(keep_faults):
    model = model_of("""g (float[n] past, float[n] mask) => (float y) <float[1] one = {1}> {
      all = Concat<axis = 0>(past, one)  y = MatMul(all, mask) }""")
    assert_right(model, open_run(model, keep_faults=keep_faults).execute(), {"past": ramp(2), "mask": ramp(3)})


def test_only_a_rewrite_below_two_axes_of_one_name_is_reported():
    text = "fn main(%a: f32[n], %b: f32[n]) {{ Add(Neg(Neg(%a)), Slice(%b, [0], Shape({}))) }}"
    harmless, relying = (engine.run(parse(text.format(name))) for name in ("%b", "%a"))
    assert harmless.result.call_count == relying.result.call_count == 1
    assert assumed_equal(harmless) is None
    found = assumed_equal(relying)
    assert found.names == {"n": ["a", "b"]}
    assert found.step.before[found.step.rewrite.root].op.name == "Slice"


def test_a_shared_name_that_no_rewrite_lies_below_is_not_reported():
    text = "fn main(%a: f32[n], %b: f32[n], %c: f32[m], %d: f32[m]) { (Slice(%b, [0], Shape(%a)), Add(%c, %d)) }"
    assert assumed_equal(engine.run(parse(text))).names == {"n": ["a", "b"]}


def test_the_command_line_says_what_it_assumed_unless_the_inputs_overrule_it(tmp_path):
    model, path, feed, out = model_of(HEAD, "n", "n"), *(str(tmp_path / f) for f in ("m.onnx", "in.npz", "out.onnx"))
    onnx.save(model, path)
    np.savez(feed, **UNEVEN)

    def output(*arguments):
        done = CliRunner().invoke(cli, ["run", path, *arguments])
        assert done.exit_code == 0, done.output
        return done.stdout

    assert "(n in tokens, memory)" in output()
    assert json.loads(output("--json"))["assumes_equal_sizes"] == {"step": 1, "names": {"n": ["tokens", "memory"]}}
    assert json.loads(output("--json", "--inputs", feed, "-o", out))["assumes_equal_sizes"] is None
    assert_same(runtime_outputs(out, UNEVEN), runtime_outputs(model, UNEVEN))


def test_an_inlined_call_leaves_one_name_for_each_unknown_size():
    model = model_of("""g (float[A, B, 1] x) => (float[?, ?, ?] y) <int64[1] two = {2}> {
      a, b = local.F(two, x)  c = Relu(b)  s = Shape(a)  y = Reshape(c, s) }
    <domain: "local", opset_import: ["" : 17]> F (axes, x) => (a, b) {
      flat = Flatten<axis = 2>(x)  minus = Neg(flat)  s = Shape(x)  back = Reshape(minus, s)
      a = Softmax(back)  b = Unsqueeze(a, axes) }""")
    written = assert_right(model, engine.run(model), {"x": ramp(2, 3, 1)})
    assert len(engine.run(written)) == 0


def test_a_declared_rank_that_nothing_proves_is_kept_from_the_branches_that_read_the_output():
    module = parse("""
    output "y": f32[?, ?, ?]
    output "z": f32[?, ?, ?]
    fn main(%x: f32[2, 1, 2, 2], %thin: bool[]) {
      %y = if %thin { Squeeze(%x, [1]) } else { Neg(%x) }
      (%y, if %thin { Abs(%y) } else { ReduceSum(%y, [3], keepdims=0) })
    }""")
    written = engine.to_onnx(module)
    written.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [None] * 3))
    found = runtime_outputs(written, {"x": ramp(2, 1, 2, 2), "thin": np.array(True)})
    assert_same(found["z"], ramp(2, 2, 2))
    assert engine.load(written).call_count == module.call_count
