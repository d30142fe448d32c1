"""Each edit, made through its form, is a step that verifies, and is in the copied command and in the saved run."""

import json

import pytest

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.view.control import surgery
from passlens.engine.view.forms.catalogue import EDITS
from passlens.widgets import Debugger
from support.recipes import assert_command_writes_the_same
from support.stand_in import Browser, fill_in

MODEL = """
fn main(%image: f32[1, 3, 4, 4], %gain: f32[1, 1, 1, 1]) {
  %features = Conv(%image, random f32[2, 3, 1, 1], f32[1, 2]) <name="conv">
  %active = LeakyRelu(%features, alpha=0.1)
  %scaled = Mul(%active, %gain)
  %last = LeakyRelu(%scaled, alpha=0.1)
  (%last, Identity(%features))
}
"""
# The form, the selection, what is typed, and the pass that comes of it.
CASES = [
    ("attributes", "active", {"alpha": "0.5"}, "SetAttribute(node='active', attribute='alpha', value=0.5)"),
    ("attributes", "features", {"strides": "2, 2", "dilations": "[2, 2]"}, "'strides': [2, 2]"),
    ("operator", "active", {"operator": "Elu"}, "node='active', operator='Elu', attributes={'alpha': 0.1}"),
    ("constants", "features", {"2": "[3, 4]"}, "value=(3, 4)"),
    ("bypass", "scaled", {}, "Bypass(node='scaled')"),
    ("insert", "features", {"operator": "Clip", "operands": "0, inf", "before": "active"}, "before='active'"),
    ("rename", "gain", {"value": "it's <b>"}, "Rename(old='gain', new=\"it's <b>\")"),
    ("expose", "active scaled", {}, "Expose(values=('active', 'scaled'))"),
    ("up_to", "active", {}, "Extract(inputs=('image',), outputs=('active',))"),
    ("from", "active", {}, "Extract(inputs=('active', 'gain'), outputs=('last',))"),
    ("extract", "active scaled", {}, "Extract(inputs=('features', 'gain'), outputs=('scaled',))"),
    ("extract", "active last", {}, "Extract(inputs=('features', 'gain'), outputs=('last',))"),
    ("bind", "gain", {"value": "2"}, "BindInput(input='gain', value=2)"),
    ("type", "image", {"to": "f16"}, "SetInputType(input='image', to='f16')"),
    ("layout", "image", {}, "SetInputLayout(input='image')"),
    ("free_size", "image", {}, "FreeSize(axes={'image': 2}, size='length')"),
    ("free_batch", "", {}, "FreeBatch"),
    ("inputs", "", {"names": ["gain", "image"]}, "SelectInputs(names=('gain', 'image'))"),
    ("outputs", "", {"names": ["last"]}, "SelectOutputs(names=('last',))"),
    ("prepend", "", {"model": "fn main(%g: f32[1, 1, 1, 1]) { Exp(%g) }", "connect": "gain=output"}, "Prepend("),
    ("append", "", {"model": "fn main(%y: f32[1, 2, 4, 4]) { Exp(%y) }", "connect": "y = last"}, "Append("),
]


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    engine.save(parse(MODEL), path := tmp_path_factory.mktemp("forms") / "model.onnx")
    debugger = Debugger(str(path), "default").wait()
    yield debugger, Browser(debugger)
    debugger.close()


@pytest.fixture
def browser(shown):
    _, browser = shown
    browser.do("set_pipeline", "default")
    browser.do("first")
    return browser


def select(browser, names):
    browser.do("deselect")
    ids = {node.value_name: id for id, node in browser.widget.run.start.nodes.items()}
    for name in names.split():
        browser.do("also_select", f"1:{ids[name]}")


def test_every_form_has_a_case():
    assert {case[0] for case in CASES} == EDITS.keys()


@pytest.mark.parametrize(("edit", "selected", "typed", "spelled"), CASES)
def test_an_edit_is_a_step(browser, tmp_path, edit, selected, typed, spelled):
    select(browser, selected)
    assert f"edit_{edit}" in [entry["command"] for entry in browser.send(["offer"])["menu"]]
    assert fill_in(browser, edit, **typed) is None
    run = browser.widget.run
    assert spelled in str(run[1].record.pass_) and browser.widget.step == 1
    assert browser.widget._link.session.findings.known.finding.verdict.holds, browser.notice
    engine.save(run.result, path := tmp_path / "out.onnx")
    assert_command_writes_the_same(run.command(str(path)), path)
    run.save(tmp_path / "run.plrun")
    assert engine.run(str(tmp_path / "run.plrun")).recipe.stages == run.recipe.stages
    browser.do("previous_run")
    assert str(browser.widget.run.recipe) == "default"


@pytest.mark.parametrize(
    ("edit", "selected", "typed", "reason"),
    [
        ("attributes", "active", {}, "Nothing is changed"),
        ("attributes", "active", {"alpha": "[1"}, "Cannot read '[1'"),
        ("operator", "scaled", {"operator": "Mull"}, "did you mean Mul"),
        ("constants", "features", {"1": "[1, 2, 3]"}, "refused"),
        ("inputs", "", {"names": ["image"]}, "outputs need the input gain"),
        ("prepend", "", {"model": "missing.onnx"}, "missing.onnx"),
        ("bind", "active", {}, "select an input first"),
    ],
)
def test_a_refusal_leaves_the_run(browser, edit, selected, typed, reason):
    run = browser.widget.run
    select(browser, selected)
    assert reason in fill_in(browser, edit, **typed)
    assert browser.widget.run is run


def test_the_form_of_another_run_is_not_applied(browser):
    form = browser.do("edit_outputs")["form"]
    browser.do("set_pipeline", "none")
    browser.do("submit_form", json.dumps([form["subject"], {"names": ["last"]}]))
    assert "has changed" in browser.notice and not len(browser.widget.run)


def test_an_edit_becomes_a_rule_and_a_file(browser, tmp_path):
    select(browser, "active")
    fill_in(browser, "bypass")
    assert "2 nodes are like LeakyRelu(_, alpha=0.1)" in browser.parts["inspector"]["html"]
    browser.do(*browser.action("Apply to all 2 like places"))
    run = browser.widget.run
    assert str(run.recipe) == "Everywhere(like='LeakyRelu(_, alpha=0.1)', do='Bypass(node=it)'),default"
    browser.do(browser.action("Save as a rule…")[0], file := tmp_path / "rule.py")
    again = engine.run(run.start, "default", rules=file)
    assert [ref.op for ref in again.result if ref.op.computes] == [ref.op for ref in run.result if ref.op.computes]
    assert not any(ref.op.name == "LeakyRelu" for ref in again.result)


def test_the_form_of_a_slow_edit_is_refused_and_closed_too(monkeypatch):
    monkeypatch.setattr(surgery, "_PATIENCE", 0)
    browser = Browser(debugger := Debugger(parse(MODEL), "none", selection=["active"]).wait())
    assert "Cannot read" in fill_in(browser, "attributes", alpha="[[")
    assert fill_in(browser, "attributes", alpha="0.5") is None and len(debugger.run) == 1
    debugger.close()
