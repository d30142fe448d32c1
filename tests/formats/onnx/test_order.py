"""Nodes are written in the order of the file, which decides how much memory a runtime needs."""

from hypothesis import given
from hypothesis import strategies as st

from passlens import engine
from passlens.engine.formats.text import parse
from support.models import floats, model, op_types, round_trip

BRANCHES = ["a = Relu(x)", "b = Neg(x)", "unread = Exp(x)", "c = Abs(x)"]


def first_words(nodes):
    return [node.split()[2].partition("(")[0] for node in nodes]


@given(st.permutations(BRANCHES))
def test_a_round_trip_keeps_the_order(nodes):
    original = model(f"g (float[2] x) => (float[2] y) {{ {' '.join(nodes)} y = Sum(a, b, c) }}")
    assert op_types(round_trip(original, {"x": floats(2)})) == op_types(original)


@given(st.permutations(BRANCHES))
def test_a_loop_body_keeps_the_order(nodes):
    ends = "(int64 i, bool go, float[2] x) => (bool on, float[2] z)"
    body = f"b {ends} {{ {' '.join(nodes)} z = Sum(a, b, c) on = Not(go) }}"
    original = model(f"g (float[2] s, int64 n) => (float[2] y) {{ y = Loop<body = {body}>(n, , s) }}")
    written = round_trip(original).graph.node[0].attribute[0].g
    assert [node.op_type for node in written.node] == [*first_words(nodes), "Sum", "Not"]


def test_a_rewritten_or_lowered_node_stays_in_its_place():
    nodes = "n = Neg(x) m = Neg(n) b = Abs(m) g = Gelu(x) a = Relu(x) y = Sum(a, g, b)"
    found = op_types(engine.to_onnx(engine.run(model(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", 20)).result, 13))
    assert found[0] == "Abs"
    assert found[-2:] == ["Relu", "Sum"]
    assert "Erf" in found


def test_lets_that_a_pass_put_in_another_order_overrule_the_file():
    module = parse("fn main(%x: f32[2]) { %b = Neg(%x) %a = Relu(%x) Add(%a, %b) }")
    assert op_types(engine.to_onnx(module)) == ["Neg", "Relu", "Add"]
    assert op_types(engine.to_onnx(engine.run(module, "ToANormalForm").result)) == ["Relu", "Neg", "Add"]
