import gc
import sys
import threading
import weakref
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QImage, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLabel

from passlens.engine import formats
from passlens.engine.debug.sources import samples
from passlens.engine.rewrite import op, rule
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.theme import DARK, LIGHT
from passlens.workbench.app import collector
from passlens.workbench.app.event_loop import keep_responsive
from support.viewing import Gate, layers

CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def open_in(user, *arguments):
    user.session.open(Opening(*arguments))
    user.wait()


def canvas_colour(user):
    return user.window.graph.canvas.grab().toImage().pixelColor(3, 200)


def test_keys_step_and_the_search_box_keeps_its_own(user):
    user.press("A fusion")
    user.type("ssS")
    user.key(Qt.Key.Key_F11)
    assert (user.session.step, user.window.tools.slider.value()) == (3, 3)
    user.type("/ns")
    assert (user.session.step, user.session.search.query) == (3, "ns")
    user.key(Qt.Key.Key_Escape)
    user.type("S")
    assert (user.session.step, user.session.search.query) == (2, "")


def test_dragging_pans_and_the_wheel_zooms(user):
    open_in(user, layers(3), "none")
    canvas, was = user.window.graph.canvas, user.node_at("/net/layers.0/Tanh")
    user.qtbot.mousePress(canvas, LEFT, PLAIN, QPoint(30, 300))
    user.qtbot.mouseMove(canvas, QPoint(50, 260))
    user.qtbot.mouseRelease(canvas, LEFT, PLAIN, QPoint(50, 260))
    user.wait()
    assert user.node_at("/net/layers.0/Tanh") - was == QPoint(20, -40)
    zoom, at = user.session.canvas.camera.zoom, QPointF(300, 200)
    turn = QWheelEvent(at, at, QPoint(), QPoint(0, -120), Qt.MouseButton.NoButton, CONTROL, Qt.ScrollPhase(0), False)
    QApplication.sendEvent(canvas, turn)
    assert user.session.canvas.camera.zoom < zoom


def test_passes_are_dragged_and_shift_clicked(user):
    open_in(user, "example:convnet", "FuseBatchNormWithConv,FuseActivationFunction")
    user.click_row("As loaded")
    user.click_row("FuseActivationFunction", modifier=SHIFT)
    assert user.caption.startswith(f"Steps 1 to {user.session.length}")
    rows, above = user.window.passes.viewport(), user.row_at("As loaded")
    user.qtbot.mousePress(rows, LEFT, PLAIN, user.row_at("FuseActivationFunction"))
    user.qtbot.mouseMove(rows, above)
    user.qtbot.mouseRelease(rows, LEFT, PLAIN, above)
    user.wait()
    assert str(user.session.run.pipeline) == "FuseActivationFunction,FuseBatchNormWithConv"


def test_the_pipeline_editor_adds_a_pass_and_refuses_a_bad_parameter(user):
    open_in(user, "example:convnet", "none")
    user.press("Pipeline: none")
    editor = QApplication.activeModalWidget()
    user.qtbot.keyClicks(editor.query, "splitargs")
    assert "Concat" in editor.example.toPlainText()
    user.press("Add to the pipeline")
    editor.members.item(0).setText("SplitArgs(max_function_args=yes)")
    user.press("Run")
    assert "must be an integer" in editor.problem.text()
    editor.members.item(0).setCheckState(Qt.CheckState.Unchecked)
    editor.query.setText("FuseOps")
    user.press("Add to the pipeline")
    user.press("Run")
    assert (str(user.session.run.pipeline), user.session.step) == ("FuseOps", 1)


def test_the_palette_runs_a_command_and_the_window_remembers(new_user):
    user = new_user()
    user.drop(samples()["convnet"].path)
    assert canvas_colour(user) == QColor(LIGHT("canvas"))
    user.key(Qt.Key.Key_P, CONTROL | SHIFT)
    user.answer("dark")
    assert canvas_colour(user) == QColor(DARK("canvas"))
    user.window.close()
    again = new_user()
    assert (again.session.display.theme, again.window.recent) == (DARK, [str(samples()["convnet"].path)])


def test_the_picture_is_exported_as_png(user, tmp_path):
    user.press("A fusion")
    user.window.command("export_picture")
    user.answer(tmp_path / "step.png")
    assert QImage(str(tmp_path / "step.png")).size() == user.window.graph.canvas.grab().size()


def test_a_report_is_exported_with_a_link_and_a_folder_of_inputs_can_be_chosen(user, tmp_path):
    (feeds := tmp_path / "feeds").mkdir()
    for number in range(3):
        np.save(feeds / f"{number}.npy", np.full(2, number, np.float32))
    (model := tmp_path / "m.ir").write_text("fn main(%x: f32[2]) { Exp(Identity(%x)) }")
    user.drop(model)
    user.window.command("load_input_folder")
    user.answer(feeds)
    assert user.session.findings.known.finding.verdict.coverage.feeds == 3
    user.window.command("export_report")
    user.answer(report := tmp_path / "for you.html")
    user.press("Copy the link")
    assert QApplication.clipboard().text() == f"{report.as_uri()}#step=1" and "<script" in report.read_text("utf-8")


def test_the_text_view_and_the_source_of_a_rule_open(user):
    open_in(user, "example:convnet", "FuseBatchNormWithConv")
    user.type("vv")
    assert "− " in user.window.graph.text.toPlainText()
    user.click_link(".py:")
    assert (
        "@rule(" in QApplication.activeModalWidget().findChild(type(user.window.charts.log)).textCursor().block().text()
    )


def test_a_bad_file_is_a_message_in_the_window_and_markup_stays_text(user, tmp_path):
    (tmp_path / "<b>bad.onnx").write_bytes(b"\xff" * 40)
    user.drop(tmp_path / "<b>bad.onnx")
    assert "<b>bad.onnx" in user.notice
    assert user.window.welcome.isVisible()
    assert {label.textFormat() for label in user.window.findChildren(QLabel)} == {Qt.TextFormat.PlainText}


def test_long_work_shows_progress_and_can_be_cancelled_or_closed_on(new_user):
    @rule(op.Identity("x"))
    def slowly(x):
        """It takes its time."""
        threading.Event().wait(0.05)
        return x

    for ending in ("cancel", "close"):
        user = new_user()
        user.session.open(Opening(layers(200), slowly))
        user.qtbot.waitUntil(lambda user=user: "slowly" in user.window.status.phase.text(), timeout=30_000)
        if ending == "cancel":
            user.press("Cancel")
            assert ("cancelled" in user.notice, 0 < user.session.length < 200) == (True, True)
        user.window.close()
        assert user.session.jobs.join(0)


@pytest.mark.parametrize("is_writable", [True, False])
def test_closing_waits_for_a_file_and_stays_if_it_cannot_be_written(user, tmp_path, is_writable):
    open_in(user, "example:convnet")
    path, gate = tmp_path / ("" if is_writable else "missing") / "out.onnx", Gate()
    with patch.object(formats, "save", gate.holding(formats.save)):
        user.window.command("export_result", str(path))
        gate.reach(user.session)
    assert not user.window.close()
    gate.open()
    user.qtbot.waitUntil(lambda: "cannot write" in user.notice or not user.window.isVisible(), timeout=30_000)
    assert (path.exists(), user.window.isVisible()) == (is_writable, not is_writable)


@pytest.mark.parametrize(("key", "text"), [(Qt.Key.Key_S, "s"), (Qt.Key.Key_F11, "")])
def test_repeats_of_a_held_key_do_not_pile_up(user, key, text):
    open_in(user, layers(30))
    for burst in (1, 2):
        for _ in range(10):
            QTest.simulateEvent(user.window, True, key, PLAIN, text, True)
        user.wait()
        assert user.session.step == 1 + burst


def test_a_name_is_not_asked_for_a_file_that_cannot_be_made(user):
    open_in(user, "example:convnet")
    for command, cause in [("export_repro", "choose Find culprit first"), ("new_rule", "select the nodes")]:
        user.window.command(command)
        user.wait()
        assert (QApplication.activeModalWidget(), cause in user.notice) == (None, True)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_model_is_freed_once_another_is_open(user, request, monkeypatch, is_large):
    monkeypatch.setattr(Snapshot, "is_large", is_large)
    monkeypatch.setattr(collector, "_LET_GO_WITHIN", 0.05)
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    request.addfinalizer(gc.unfreeze)
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    keep_responsive(user.window)
    open_in(user, "example:wrong_rewrite")
    user.type("vvsvv")
    user.press("Find culprit")
    user.press("Skip", user.window.notice)
    user.session.run.cycle = user.session.run  # as a rule may leave one
    first = weakref.ref(user.session.run)
    open_in(user, "example:convnet")
    for thread in threading.enumerate():
        if thread.name == "passlens freeing":
            thread.join()
    assert first() is None
