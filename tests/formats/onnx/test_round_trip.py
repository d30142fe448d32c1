import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from passlens.engine import formats
from passlens.engine.errors import ModelError
from passlens.engine.formats import limits
from passlens.engine.formats.onnx import to_proto
from passlens.engine.ir import Transaction, dtypes
from support.models import floats, model, op_types, round_trip
from support.oracle import assert_same, runtime_outputs

X = {"x": floats(2, 3)}
DYNAMIC = "g (float[n,3] x) => (float[rows,3] y) { r = Relu(x) y = Neg(r) }"


def weighted(weight):
    proto = model(f"g (float[2,3] x) => (float[2,{weight.shape[1]}] y) {{ y = MatMul(x, w) }}")
    proto.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return proto


def test_names_documentation_and_metadata_survive():
    original = model(DYNAMIC)
    original.producer_name = original.doc_string = original.graph.doc_string = "mine"
    original.metadata_props.add(key="labels", value="cat,dog")
    for part in (original.graph.node[0], original.graph.input[0], original.graph.output[0]):
        part.doc_string = "about it"
        part.metadata_props.add(key="from", value="layer 1")
    original.graph.node[0].name = "first"
    exported = round_trip(original, X)
    assert [helper.printable_value_info(value) for value in exported.graph.value_info] == ["%r[FLOAT, nx3]"]
    del exported.graph.value_info[:]
    for node in original.graph.node:
        node.ClearField("domain")
    assert exported == original


def test_fixed_sizes_reach_the_outputs():
    for sizes in ({"dims": {"n": 2}}, {"shapes": {"x": (2, 3)}}):
        (output,) = to_proto(formats.load(model(DYNAMIC), **sizes)).graph.output
        assert helper.printable_value_info(output) == "%y[FLOAT, 2x3]"
    module = formats.load(model(DYNAMIC))
    assert formats.load(module, {"n": 2}).result.shape == (2, 3) != module.result.shape


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"dims": {"batch": 1}}, "named sizes are n"),
        ({"dims": {"n": -1}}, "whole number"),
        ({"shapes": {"z": (1,)}}, "inputs are x"),
        ({"shapes": {"x": (1,)}}, "rank 2"),
        ({"shapes": {"x": (1, 4)}}, "fixes the size 3"),
        ({"dims": {"n": 2}, "shapes": {"x": (1, 3)}}, "both 2"),
    ],
)
def test_wrong_sizes_are_explained(sizes, message):
    with pytest.raises(ModelError, match=message):
        formats.load(model(DYNAMIC), **sizes)


def test_a_wrong_declaration_is_neither_believed_nor_repeated():
    original = model("g (float[2,3] x) => (float[7,3] y) <float[9] r> { r = Relu(x) y = Neg(r) }")
    assert helper.printable_value_info(round_trip(original).graph.output[0]) == "%y[FLOAT, 2x3]"


def test_outputs_that_are_inputs_or_constants():
    round_trip(model("g (float[2,3] x) => (float[2,3] x, float[1] c) <float[1] c = {2}> { }"), X)


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, 1), (4, 2)])
def test_an_initializer_can_be_overridden_from_ir_version_4(ir_version, inputs):
    text = "g (float[2,3] x, float[1] w) => (float[2,3] y) <float[1] w = {2}> { y = Mul(x, w) }"
    assert len(round_trip(model(text, 8, ir_version), X).graph.input) == inputs


def test_sparse_initializers():
    original = model("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(floats(2), "w"), numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    original.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, (2, 3)))
    round_trip(original, X)


def test_an_unknown_operator_survives_untouched():
    original = model("""g (float[2,3] x) => (float[2,3] y) <float[2,3] a> {
      a, b = my.Twist<n = 3, f = [0.1, 2.0], s = "é", t = int64[1] {4},
                      g = inner (float[2,3] i) => (float[2,3] o) { o = Add(i, x) }>(x, , x)
      y = Relu(a) }""")
    original.graph.node[0].attribute.add(name="none", type=onnx.AttributeProto.FLOATS)
    before, after = original.graph.node[0], round_trip(original).graph.node[0]
    assert (after.domain, after.input, after.output) == ("my", before.input, before.output)
    ours, theirs = ({a.name: a for a in node.attribute} for node in (after, before))
    assert all(ours[name] == theirs[name] for name in ("n", "f", "s", "none"))
    assert numpy_helper.to_array(ours["t"].t) == 4
    assert ours["g"].g.node[0].input == ["i", "x"]


@given(st.permutations(range(5)))
def test_nodes_may_come_in_any_order(order):
    nodes = ["a = Relu(x)", "b = Neg(x)", "c = Add(a, b)", "d = Abs(c)", "y = Mul(d, a)"]
    exported = round_trip(model(f"g (float[2,3] x) => (float[2,3] y) {{ {' '.join(nodes[i] for i in order)} }}"))
    assert set(op_types(exported)[:2]) == {"Relu", "Neg"}
    assert op_types(exported)[2:] == ["Add", "Abs", "Mul"]


@given(st.sampled_from(["f32", "f16", "bf16", "i64", "bool", "i4", "u2", "f8e5m2", "c64"]), st.integers(0, 5000))
def test_tensors_of_any_type_and_size_keep_their_bytes(tmp_path, name, size):
    tensor = numpy_helper.from_array((np.arange(size) % 2).astype(dtypes.dtype_of(name)), "w")
    output = helper.make_tensor_value_info("w", tensor.data_type, [size])
    onnx.save(helper.make_model(helper.make_graph([], "g", [], [output], [tensor])), tmp_path / "in.onnx")
    formats.save(formats.load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer == [tensor]


def test_weights_are_views_of_one_buffer_wherever_the_file_has_them(tmp_path):
    values = "float[300] {" + ", ".join(map(str, range(300))) + "}"
    text = f"""g (bool c) => (float[300] y) <{values.replace(" {", " w = {")}> {{
      y = If<then_branch = t () => (float[300] a) {{ a = Constant<value = {values}>() }},
             else_branch = e () => (float[300] b) {{ b = Neg(w) }}>(c) }}"""
    onnx.save(model(text), tmp_path / "m.onnx")
    module = formats.load(tmp_path / "m.onnx")
    first, second = (ref.array for ref in module if ref.is_const)
    assert 1200 < abs(first.ctypes.data - second.ctypes.data) < 1400
    formats.save(module, tmp_path / "m.onnx")
    assert_same(runtime_outputs(tmp_path / "m.onnx", {"c": np.array(True)})["y"], np.arange(300, dtype=np.float32))


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNXTXT", "m.ir"])
def test_each_format_reads_what_it_writes_and_writes_the_same_again(tmp_path, name):
    original, path = weighted(floats(3, 200)), tmp_path / name
    formats.save(formats.load(original), path)
    written = path.read_bytes()
    formats.save(formats.load(path), path)
    assert path.read_bytes() == written
    assert_same(runtime_outputs(to_proto(formats.load(path)), X), runtime_outputs(original, X), 0)


def test_a_transposed_weight_is_written_in_row_major_order():
    module, weight = formats.load(weighted(floats(3, 2000))), floats(2000, 3).T
    b = Transaction(module, "swap")
    b.replace(module.result.operands[1], b.const(weight))
    b.commit()
    assert_same(numpy_helper.to_array(to_proto(module).graph.initializer[0]), weight, 0)


def test_a_model_too_large_for_one_message_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE", 2000)
    original, path = weighted(floats(3, 200)), tmp_path / "m.onnx"
    formats.save(formats.load(original), path)
    formats.save(formats.load(path), path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    onnx.checker.check_model(path, full_check=True)
    assert_same(runtime_outputs(path, X), runtime_outputs(original, X), 0)
