"""The five tasks, done with the pointer and the keys."""

import shlex

import pytest
from click.testing import CliRunner
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtWidgets import QApplication

from passlens.engine import formats
from passlens.engine.debug.sources import samples
from passlens.engine.view.control.opening import Opening
from passlens.workbench.cli import cli
from support.viewing import SHARED_CONV, on_screen, pick_of, texts

SHIFT = Qt.KeyboardModifier.ShiftModifier


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "model.ir").write_text(text)
        return tmp_path / "model.ir"

    return write


def test_what_changed_and_which_rule_did_it(user):
    user.drop(samples()["convnet"].path)
    assert user.notice.startswith("Press s")
    user.click_row("FoldAffine")
    assert "×5" in [badge.text for row in user.window.passes.rows for badge in row.badges]
    user.click_row("block1/b")
    assert user.caption.endswith("fold_affine_into_producer: Conv + BatchNormalization → Conv")
    assert "− BatchNormalization" in texts(user.window.graph.canvas.scene, 0)
    assert "~ Conv" in texts(user.window.graph.canvas.scene, 1)
    assert "Conditions met" in user.inspector
    fusion = user.session.step

    user.key(Qt.Key.Key_End)
    user.click_tab(user.window.graph.modes, "Graph")
    user.type("/block1/b/conv")
    user.key(Qt.Key.Key_Return)
    user.click_node("block1/b/conv")
    assert "BatchNormalization block1/b/bn" in user.inspector.partition("History")[2]
    user.click_link(f"#{fusion}")
    assert user.session.step == fusion


def test_which_rewrite_broke_the_numbers(user, tmp_path):
    user.press("A wrong rewrite")
    user.press("Verify")
    assert "differs" in user.notice
    user.press("Find culprit")
    assert "move_gain_before_relu" in user.caption
    assert "differs" in user.inspector
    assert "instead of" in user.inspector
    assert on_screen(user.window.charts.chart.scene, "inspect_step", str(user.session.step))

    user.press("Export repro…")
    user.answer(tmp_path / "repro")
    assert formats.load(next((tmp_path / "repro").glob("*.onnx"))).call_count <= 10
    user.press("Skip", user.window.inspector)
    assert user.notice.startswith("Verdict without #")
    assert user.session.notice.level == "good"


def test_why_did_it_not_fuse(user, written):
    user.session.open(Opening(written(SHARED_CONV), "FoldAffine"))
    user.wait()
    user.click_tab(user.window.graph.modes, "Graph")
    user.type("f")
    user.click_node("second/norm")
    user.type("w")
    assert "also read by Mul" in user.inspector
    assert set(user.session.inspector.page.lit) == {pick_of(user.session, name) for name in ("second/conv", "gate")}

    user.click_row("FoldAffine", x=28)
    assert user.session.length == 0
    user.click_node("first/norm")
    assert "It would fire, but FoldAffine" in user.inspector
    user.click_link("Enable")
    assert "BatchNormalization" in user.caption.partition("→")[0]


def test_where_is_the_peak_and_what_moved_it(user):
    user.press("A memory peak")
    user.key(Qt.Key.Key_End)
    user.type("m")
    memory = user.session.moment.after.memory
    assert user.session.selection.picks[0].id == memory.peak_node
    assert user.inspector.startswith(f"Peak: {memory.peak.as_bytes()} live")

    user.key(Qt.Key.Key_Home)
    chart = user.window.charts.chart
    user.click(chart, QPointF(*on_screen(chart.scene, "inspect_step")).toPoint())
    assert user.session.moment.after.peak > 1.5 * user.session.moment.before.peak
    assert "Now alive at the peak" in user.inspector
    assert any(getattr(shape, "dash", ()) for shape in chart.scene.layers[0].shapes)


def test_try_my_own_rule(user, written, edited, tmp_path):
    user.drop(written('fn main(%x: f32[4]) { %n = Sigmoid(%x) <name="inner">\n Relu(%n) <name="outer"> }'))
    user.click_node("inner")
    user.click_node("outer", modifier=SHIFT)
    canvas, at = user.window.graph.canvas, user.node_at("outer")
    QApplication.sendEvent(canvas, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, at, canvas.mapToGlobal(at)))
    user.choose("New rule")
    user.answer(rules := tmp_path / "mine.py")
    assert edited == [str(rules)]
    template = rules.read_text().partition("    new_")[0]
    assert "op.Relu(op.Sigmoid(" in template

    rules.write_text(template + '    require(root.rank == 2, "{} is a matrix", root)\n    return x1\n')
    user.wait(lambda: "is a matrix" in user.inspector)
    assert "0 matches and 1 near miss" in user.inspector
    rules.write_text(template + "    return x1\n")
    user.wait(lambda: "1 match " in user.inspector)
    assert user.session.length == 0

    user.press("Apply here")
    assert (user.session.step, "differs" in user.notice) == (1, True)
    rules.write_text(template + "    return b.Sigmoid(x1)\n")
    user.wait(lambda: "exact" in user.notice)
    assert (user.session.step, "peak" in user.notice) == (1, True)

    user.press("Export model…")
    user.answer(tmp_path / "out.onnx")
    assert formats.load(tmp_path / "out.onnx").call_count == 1
    user.press("Copy the command")
    assert CliRunner().invoke(cli, shlex.split(QApplication.clipboard().text())[1:]).exit_code == 0
