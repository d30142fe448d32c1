"""Short files that spell something vast are read quickly, or refused by name."""

from pathlib import Path

import onnx
import pytest

from passlens import engine
from passlens.engine.analysis.memory import Memory
from passlens.engine.errors import ModelError
from passlens.engine.formats.onnx import source
from passlens.engine.formats.text import parse
from passlens.engine.ir import sizes


def chain(inputs, first, step, count=60):
    lines = [f"%v{i + 1} = {step.replace('%v', f'%v{i}')}" for i in range(count)]
    return "\n".join([f"fn main({inputs}) {{ %v0 = {first}", *lines, f"%v{count} }}"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (chain("%x: f32[3]", "%x", "Tile(%v, Shape(%v))"), "shorter than 2"),
        (chain("%x: f32[3]", "%x", "Concat(%v, %v, axis=0)", 70), "shorter than 2"),
        (chain("%x: i64[1, 1]", "%x", "Gather(%v, %v)"), "at most 64 axes"),
        (chain("%x: f32[3]", "%x", f"({'%v, ' * 100})"), "holds at most"),
        (chain("%x: f32[3]", "%x", "Optional(%v)", 200), "nests at most 100 deep"),
        (f"fn main(%x: f32[{'1, ' * 65}]) {{ %x }}", "at most 64 axes"),
        ('fn main(%"\\ud800": f32[2]) { 1 }', "not a valid string"),
    ],
    ids=["squares", "doubles", "rank", "tuples", "optionals", "input", "surrogate"],
)
def test_refused(text, message):
    with pytest.raises(ModelError, match=message):
        parse(text)


@pytest.mark.parametrize("step", ["Mul(%v, %v)", "Max(Min(Add(%v, Shape(%z)), [9]), Div(%v, Shape(%z)))"])
def test_a_symbolic_value_that_keeps_growing_is_forgotten(step):
    module = parse(chain("%x: f32[n], %z: f32[m]", "Add(Shape(%x), Shape(%z))", step))
    assert len(str(module.result.type.values)) < 1000


def test_a_product_of_many_sums_is_not_multiplied_out():
    names = [f"n{i}" for i in range(24)]
    module = parse(f"fn main(%x: f32[{', '.join(names)}]) {{ Pad(%x, {[1] * 48}) }}")
    assert sizes.substitute(module.result.type.size, dict.fromkeys(names, 1)) == 3**24
    assert Memory(module, dict.fromkeys(names, 1)).peak.known == 4 * 3**24 + 4


HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'


def branches(depth):
    body = "y0 = Sin(x)"
    for i in range(depth):
        otherwise = f"e () => (float[2] z{i}) {{ z{i} = Neg(x) }}"
        body = f"y{i + 1} = If<then_branch = t () => (float[2] y{i}) {{ {body} }}, else_branch = {otherwise}>(c)"
    return f"{HEADER} g (float[2] x, bool c) => (float[2] y{depth}) {{ {body} }}"


def calls(depth):
    callees = ["Sin", *(f"local.f{i}" for i in range(depth))]
    head = HEADER.replace("ir_version: 10", 'domain: "local"')
    functions = [f"{head} f{i} (x) => (y) {{ y = {callees[i]}(x) }}" for i in range(depth)]
    return "\n".join([f"{HEADER} g (float[2] x) => (float[2] y) {{ y = {callees[-1]}(x) }}", *functions])


@pytest.mark.parametrize(
    ("name", "text", "most", "message"),
    [
        ("m.onnxtxt", branches, 30, "more than 30 deep"),
        ("m.onnxtxt", calls, 100, "more than 100 deep"),
        ("m.ir", lambda rank: f"fn main(%x: f32[{'1, ' * rank}]) {{ Transpose(%x) }}", 64, "at most 64 axes"),
        ("m.ir", lambda depth: chain("%x: f32[3]", "%x", "(%v,)", depth - 1), 100, "at most 100 deep"),
        ("m.ir", lambda depth: chain("%x: f32[3]", f"{'Sin(' * depth}%x{')' * depth}", "", 0), 999, "1,000 deep"),
    ],
    ids=["branches", "calls", "rank", "types", "expressions"],
)
def test_all_works_up_to_a_limit(passlens, name, text, most, message):
    Path(name).write_text(text(most))
    assert passlens("run", name, "--save", "m.plrun", "-o", "m.onnx").exit_code == passlens("exec", name).exit_code == 0
    assert [passlens("show", saved).exit_code for saved in ("m.plrun", "m.onnx")] == [0, 0]
    Path(name).write_text(text(most + 1))
    assert message in passlens("show", name).stderr


def test_too_many_nodes_are_refused_before_they_are_read(monkeypatch):
    monkeypatch.setattr(source, "MAX_NODES", 1)
    proto = onnx.parser.parse_model(branches(0))
    proto.graph.node.append(proto.graph.node[0])  # which defines a value twice
    with pytest.raises(ModelError, match="nodes, counting"):
        engine.load(proto)


def test_a_remark_that_is_not_utf8_does_not_stop_a_model(tmp_path):
    proto = engine.to_onnx(parse("fn main(%x: f32[2]) { Sin(%x) }"))
    proto.graph.node[0].doc_string = "cafe"
    (tmp_path / "in.onnx").write_bytes(proto.SerializeToString().replace(b"cafe", b"caf\xe9"))
    engine.save(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.node[0].doc_string == "caf\N{REPLACEMENT CHARACTER}"


def test_an_input_that_is_too_large_to_seed_names_the_limit():
    with pytest.raises(engine.PasslensError, match="more than 1,073,741,824 elements"):
        engine.compute(parse("fn main(%x: f32[1073741825]) { Sin(%x) }"))
