"""Verdicts in the window: their colour, what they covered, the judge and the tolerance, export, and crosscheck."""

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication

from passlens.engine.view.scene import Rect
from support.flatbuffer_models import Model, x
from support.litert import run_in_litert
from support.oracle import assert_same, runtime_outputs
from support.recipes import WRONG_A, A, rule_file, saved_blocks
from support.verdicts import EQUAL_SIZES, MISLABELLED, SLIGHTLY_WRONG, dump_with_a_wrong_abs, saved, status_of

NO_BUILTIN = """
from passlens.engine.ir.dtypes import FLOAT64 as float64
@rule(op.Sin("x"))
def in_doubles(b, x):
    return b.Cast(b.Cos(b.Cast(x, to=float64)), to=x.dtype)
"""


@pytest.fixture
def with_rule(user, tmp_path):
    return lambda source: user.open(saved(tmp_path), "rules", rules=rule_file(tmp_path, "a.py", source))


def copied(user):
    user.press("Copy the command")
    return QApplication.clipboard().text()


def test_a_green_verdict_says_on_a_page_what_it_covered(user, tmp_path):
    user.open(saved_blocks(tmp_path)).press("Verify")
    assert user.session.notice.level == "good"
    user.press("Details")
    for fact in "judge ONNX Runtime", "seeded; n = ", "rewrites 11 of 11 checked":
        assert fact in user.inspector


def test_an_exact_rule_that_changes_bits_is_amber_everywhere(with_rule):
    user = with_rule(MISLABELLED)
    assert user.session.notice.level == "warning"
    assert "within tolerance" in user.notice and "with 1 warning" in user.notice
    assert "a is labelled exact, but it changes bits" in user.inspector
    assert {row.badges[-1][:2] for row in user.window.passes.rows if row.kind != "start"} == {("!", "warning")}
    user.click_tab(user.window.charts.tabs, "Numbers")
    fills = {
        shape.fill for layer in user.window.charts.chart.scene.layers for shape in layer.shapes if type(shape) is Rect
    }
    assert "warning" in fills and "good" not in fills
    user.press("Details")
    user.click_link("#1")
    assert user.session.inspector.tab == "rewrite"


def test_the_judge_and_the_tolerance_are_chosen_and_spelled_in_the_command(with_rule, tmp_path):
    user = with_rule(SLIGHTLY_WRONG)
    assert "differs" in user.notice
    user.press("Details")
    user.press("Tolerance…")
    user.answer("rtol=0.01")
    assert user.notice.startswith("Verdict at rtol=0.01: within tolerance")
    user.press("Judge…")
    user.press("The executor")
    assert "judge the executor" in user.inspector and "tolerance rtol=0.01" in user.inspector
    user.do("export_result", tmp_path / "out.onnx")
    command = copied(user)
    assert command.endswith("--verify --judge=numpy --rtol=0.01")
    assert (status_of(command), status_of(command.removesuffix("--rtol=0.01"))) == (0, 1)
    user.do("set_tolerance", "default")
    assert "differs" in user.notice


@pytest.mark.parametrize("text", ["rtol", "rtol=-1", "tol=1", "rtol=1 min-db=3", "rtol=nan"])
def test_a_bad_tolerance_is_refused_and_the_verdict_stays(with_rule, text):
    user = with_rule(A)
    user.do("set_tolerance", text)
    assert user.session.notice.level == "bad"
    assert user.session.findings.known.finding.verdict.holds


def test_a_tolerance_does_not_pass_on_to_another_model(with_rule):
    with_rule(SLIGHTLY_WRONG).do("set_tolerance", "rtol=0.01")
    assert "differs" in with_rule(SLIGHTLY_WRONG).notice


def test_a_model_that_differs_is_written_only_if_the_user_insists(with_rule, tmp_path):
    user, out = with_rule(WRONG_A), tmp_path / "out.onnx"
    out.write_bytes(b"earlier")
    user.do("export_result", out)
    assert "was not written. Verdict: differs" in user.notice
    assert out.read_bytes() == b"earlier"
    user.press("Write it anyway")
    assert "unverified" in user.notice and user.session.notice.level == "warning"
    written, command = out.read_bytes(), copied(user)
    out.unlink()
    assert status_of(command) == 0
    assert out.read_bytes() == written


def test_an_earlier_step_is_verified_on_its_own(user, tmp_path):
    user.open(saved_blocks(tmp_path, 1), "default,rules", rules=rule_file(tmp_path, "a.py", WRONG_A))
    for step, is_written in (2, True), (3, False):
        user.do("seek", step)
        user.do("export_model", out := tmp_path / f"step{step}.onnx")
        assert (out.exists(), "Verdict: " in user.notice) == (is_written, True)


def test_a_run_that_was_verified_is_verified_again_as_written(user, tmp_path):
    user.open(saved_blocks(tmp_path)).do("export_result", tmp_path / "plain.onnx")
    assert user.notice.endswith("plain.onnx")
    user.press("Verify")
    user.do("export_result", tmp_path / "out.onnx")
    assert "Verdict: within tolerance" in user.notice
    user.press("Details")
    assert "as it is exported" in user.inspector


def test_a_model_that_cannot_be_checked_is_not_written(user, tmp_path):
    user.open(saved(tmp_path, "fn main(%x: f32[n]) { Reshape(Abs(Identity(%x)), i64[7, 1009, 1013, -1, 1019]) }"))
    user.press("Verify")
    assert "not checked" in user.notice and user.session.notice.level == "warning"
    user.do("export_result", out := tmp_path / "out.onnx")
    assert "not checked" in user.notice and not out.exists()


def test_sizes_that_were_assumed_equal_are_announced_once(user, tmp_path):
    user.open(saved(tmp_path, EQUAL_SIZES))
    assert "assume that sizes with one name are equal" in user.notice
    user.press("Details")
    assert "n in x, y" in user.inspector
    user.do("restart")
    assert user.notice == "" and "n in x, y" in user.inspector
    user.click_link("Bind sizes…")
    user.answer("n=4")
    assert "n in x, y" not in user.inspector


def test_crosscheck_of_a_dump_selects_the_node_and_exports_a_reproducer(user, tmp_path):
    user.open(saved(tmp_path)).do("crosscheck")
    user.press("A file of dumped tensors…")
    user.answer(dump_with_a_wrong_abs(tmp_path))
    assert "abs" in user.notice and user.session.notice.level == "bad"
    assert [user.session.run.start[pick.id].node.name for pick in user.session.selection.picks] == ["abs"]
    assert "First computed differently" in user.inspector
    user.press("Export repro…")
    user.answer(tmp_path / "repro")
    assert user.notice.startswith("Wrote") and any((tmp_path / "repro").iterdir())


def test_crosscheck_is_of_the_step_on_show_and_goes_with_its_run(user, tmp_path):
    user.open(saved_blocks(tmp_path, 2)).do("seek", 3)
    user.do("crosscheck")
    user.press("ONNX Runtime")
    assert user.notice.startswith("At step 3, ONNX Runtime against the executor: ")
    assert user.session.notice.level == "good"
    user.do("restart")
    assert "step 3" not in user.inspector
    user.do("export_crosscheck")
    assert "nothing to reproduce" in user.notice


@pytest.mark.parametrize("command", ["export_model", "export_result"])
def test_an_onnx_model_is_converted_by_its_export(user, tmp_path, command):
    user.open(source := saved(tmp_path)).do(command, str(path := tmp_path / "out.tflite"))
    assert user.notice.startswith("Wrote the model")
    feed = {"x": np.linspace(-3, 3, 8, dtype=np.float32)}
    assert_same(run_in_litert(path, feed), runtime_outputs(source, feed))


def test_a_step_that_cannot_be_written_for_the_runtime_offers_the_model_as_loaded(user, tmp_path):
    model = Model()
    model.op("SIN", [model.op("NEG", [model.op("NEG", [x(2, 4)])])])
    (path := tmp_path / "model.tflite").write_bytes(model.to_bytes())
    user.open(path).do("crosscheck")
    user.press("LiteRT")
    assert user.notice.startswith("At step 1, LiteRT against the executor: ")
    user.open(path, "rules", rules=rule_file(tmp_path, "a.py", NO_BUILTIN)).do("crosscheck")
    user.press("LiteRT")
    user.press("Crosscheck the model as loaded")
    assert user.notice.startswith("At step 0, LiteRT against the executor: ")
