"""A model with a type conflict or without its weights can be looked at, and nothing else."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from passlens import engine
from passlens.engine.errors import PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.ir.faults import faults
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.pages.page import to_html
from passlens.engine.view.session import Session
from passlens.engine.view.theme import LIGHT
from passlens.engine.view.writers.svg import to_svg
from passlens.widgets import Debugger

HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]> '
CONFLICTS = {
    "types": "g (float16[2] x, float[2] n) => (float16[2] y) { a = Relu(x) bad = Add(a, n) y = Neg(bad) }",
    "kernel": "g (float[1,1,2] x, float16[1,1,1] w) => (float[1,1,2] y) { bad = Conv(x, w) y = Relu(bad) }",
    "shapes": "g (float[2,3] x) => (float[2,3] y) { bad = MatMul(x, x) y = Relu(bad) }",
    "equation": 'g (float[2] x) => (float[2] y) { bad = Einsum<equation = "ij->i">(x) y = Relu(bad) }',
    "operands": "g (float[2,3] x) => (float[2,3] y) { bad = Conv(x) y = Relu(bad) }",
    "attribute": "g (float[2,3] x) => (float[2,3] y) { bad = Transpose<perm = [0, 5]>(x) y = Relu(bad) }",
    "outputs": "g (float[3] x) => (float[1] y) { bad, y = Split<axis = 4, num_outputs = 2>(x) }",
    "unread": "g (float[2] x, int64[2] n) => (float[2] y) { bad = Add(x, n) y = Relu(x) }",
    "function": "g (float[2] x, int64[2] n) => (float[2] y) { y = local.f(x, n) }"
    '<domain: "local", opset_import: ["" : 18]> f (a, b) => (bad) { bad = Add(a, b) }',
}
WEIGHTS = {"missing": None, "cut short": b"1234", "pointer": b"version https://git-lfs.github.com/spec/v1"}


def write(kind):
    """Writes m.onnx, and returns a word that its error must have."""
    if kind in CONFLICTS:
        onnx.save(onnx.parser.parse_model(HEADER + CONFLICTS[kind]), "m.onnx")
        return "bad"
    proto = engine.to_onnx(parse(f"fn main(%x: f32[400]) {{ Relu(Mul(Identity(%x), f32{[2] * 400})) }}"))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="w.data")
    Path("w.data").write_bytes(WEIGHTS[kind]) if WEIGHTS[kind] else Path("w.data").unlink()
    return "w.data"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[*CONFLICTS, *WEIGHTS])
def cause(request):
    return write(request.param)


def test_commands_that_look_work_and_name_the_fault(passlens, cause):
    for words in (
        "show m.onnx",
        "show m.onnx -o m.dot",
        "show m.onnx -o m.svg",
        "memory m.onnx",
        "diff m.onnx m.onnx",
        "diff example:convnet m.onnx",
        "diff m.onnx example:convnet",
    ):
        result = passlens(*words.split())
        assert result.exit_code == 0, (words, result.output)
        assert "is broken" in result.stderr
        assert cause in result.stderr
    assert "✗" in Path("m.svg").read_text("utf-8")
    assert "✗" in Path("m.dot").read_text("utf-8")


def test_other_commands_refuse_and_write_nothing(passlens, cause):
    before = set(Path().iterdir())
    for words in (
        "run m.onnx -o out.onnx",
        "run m.onnx -p none --verify",
        "run m.onnx -p none --save out.plrun",
        "exec m.onnx",
        "culprit m.onnx",
        "show m.onnx -p default",
        "show m.onnx -o out.ir",
        "show m.onnx -o out.html --verify",
        "diff m.onnx m.onnx --verify",
        "diff example:convnet m.onnx --verify",
    ):
        result = passlens(*words.split())
        assert (result.exit_code, cause in result.stderr.splitlines()[-1]) == (2, True), (words, result.output)
    assert set(Path().iterdir()) == before


def test_python_shows_it_and_refuses_the_rest(cause):
    module = engine.load("m.onnx")
    assert cause in module._repr_html_()
    for use in (
        engine.run,
        engine.compute,
        engine.to_onnx,
        lambda model: engine.save(model, "out.ir"),
        lambda model: engine.run(model, "none").verify(),
        lambda model: engine.run(model, "none").verdicts(),
        lambda model: engine.run(model, "none").save("out.plrun"),
        lambda model: engine.compare(model, model).culprit(),
    ):
        with pytest.raises(PasslensError, match=cause):
            use(module)


@pytest.mark.parametrize(("kind", "words"), [("types", "element types differ"), ("missing", "w.data")])
def test_a_session_opens_at_the_first_fault_and_gives_no_verdict(kind, words):
    write(kind)
    session = Session()
    session.open(Opening("m.onnx"))
    session.wait()
    assert (session.notice.level, session.length) == ("bad", 0)
    assert words in to_html(session.inspector.page, LIGHT)
    selected = session.selection.first.id
    session.do("search", "is:faulty")
    session.wait()
    assert session.search.hits.nodes == (selected,)
    for command in ("verify", "find_culprit"):
        session.do("dismiss")
        session.do(command)
        session.wait()
        assert (session.notice.level, words in session.notice.text) == ("bad", True)
    session.close()


def test_a_fault_neither_spreads_nor_hides_the_next():
    text = """g (float16[2] x, float[2] n) => (float16[2] y) <float16[2] first, float16[2] second> {
        first = Add(x, n) fine = Relu(first) second = Mul(fine, n) y = Neg(second) }"""
    module = engine.load(onnx.parser.parse_model(HEADER + text))
    assert [module[fault.id].node.value_name for fault in faults(module)] == ["first", "second"]
    assert str(module.result.type) == "f16[2]"
    assert to_svg(module).count("✗") == 2


def test_its_text_runs_once_it_is_mended():
    write("types")
    text = engine.to_text("m.onnx")
    with pytest.raises(PasslensError, match="element types differ"):
        parse(text)
    mended = parse(text.replace("%n: f32", "%n: f16"))
    assert "fault" not in engine.to_text(mended)
    assert engine.compute(mended, dict.fromkeys("xn", np.ones(2, np.float16)))["y"].tolist() == [-2, -2]


def test_a_widget_shows_it_and_can_go_on_without_the_weights():
    write("missing")
    widget = Debugger("m.onnx").wait()
    try:
        assert ([node.op.label for node in widget.nodes], widget.steps) == (["Mul"], 0)
        with pytest.raises(PasslensError, match="broken"):
            widget.do("verify")
        widget.do("without_weights")
        assert len(widget.run) == 1
    finally:
        widget.close()
