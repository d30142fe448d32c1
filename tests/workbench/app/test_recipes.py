"""Edits of the recipe, made in the window one after another."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from passlens.engine.view.control.opening import Opening
from support.recipes import FOLD, WRONG_A, A, B, assert_command_writes_the_same, operators, rule_file, saved_blocks
from support.viewing import page_text, pick_of

CONTROL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
BOX = 28


@pytest.fixture
def opened(user, tmp_path):
    def open_(pipeline=None, step=None, **options):
        user.session.open(Opening(saved_blocks(tmp_path), pipeline, **options), step)
        user.wait()
        return user

    return open_


def do(user, command, argument=""):
    user.window.command(command, str(argument))
    user.wait()


def rules_of(user):
    return [step.rewrite.rule for step in user.session.run]


def ask_why(user, name):
    do(user, "select", pick_of(user.session, name))
    user.key("w")
    page = user.session.inspector.page
    return page_text(page._replace(sections=[each for each in page.sections if each.title == FOLD]))


def test_two_rule_files_are_applied_followed_and_exported(opened, tmp_path):
    user = opened(step=2)
    for name, source in (("a.py", A), ("b.py", B)):
        do(user, "load_rules", rule_file(tmp_path, name, source))
        user.press("Apply here")
    assert [rules_of(user).count(each) for each in ("a", "other", FOLD)] == [5, 5, 5]
    do(user, "export_result", tmp_path / "out.onnx")
    user.press("Copy the command")
    assert_command_writes_the_same(QApplication.clipboard().text(), tmp_path / "out.onnx")
    rule_file(tmp_path, "a.py", WRONG_A)
    user.wait(lambda: "differs" in user.notice)
    assert rules_of(user).count("other") == 5


def test_a_pass_that_is_ticked_again_after_a_drag_runs(opened):
    user = opened()
    user.click_row("FoldAffine", BOX)
    assert user.window.tools.buttons["pipeline"].text() == "Pipeline: default, 1 off"
    rows, above = user.window.passes.viewport(), user.row_at("FoldAffine")
    user.qtbot.mousePress(rows, LEFT, PLAIN, user.row_at("FoldAndPrune"))
    user.qtbot.mouseMove(rows, above)
    user.qtbot.mouseRelease(rows, LEFT, PLAIN, above)
    user.wait()
    assert "default" not in str(user.session.run.recipe) and FOLD not in rules_of(user)
    user.click_row("FoldAffine", BOX)
    assert rules_of(user).count(FOLD) == 5


def test_an_unticked_pass_is_not_counted_and_is_listed_once(opened):
    user = opened("FoldAndPrune,FuseBatchNormWithConv,FuseActivationFunction")
    user.click_row("FuseBatchNormWithConv", BOX)
    assert [row.on for row in user.window.passes.rows if row.name == "FuseBatchNormWithConv"] == [False]
    user.press("Pipeline: 2 passes")
    members = QApplication.activeModalWidget().members
    ticks = [members.item(number).checkState() == Qt.CheckState.Checked for number in range(members.count())]
    assert ticks == [True, False, True]
    user.press("Run")
    user.window.activateWindow()
    user.wait(user.window.isActiveWindow)
    user.click_row("FuseBatchNormWithConv", BOX)
    assert str(user.session.run.recipe) == "FoldAndPrune,FuseBatchNormWithConv,FuseActivationFunction"
    user.key(Qt.Key.Key_Z, CONTROL)
    assert FOLD not in rules_of(user)
    user.key(Qt.Key.Key_Z, CONTROL | SHIFT)
    assert FOLD in rules_of(user)


def test_a_breakpoint_on_a_node_outlives_a_skip(opened):
    user = opened(step=0)
    do(user, "select", pick_of(user.session, "norm3"))
    user.key("b")
    do(user, "skip", 1)
    user.key(Qt.Key.Key_Home)
    assert user.session.breakpoints.nodes == {pick_of(user.session, "norm3").id}
    user.key("c")
    assert (str(user.session.run[user.session.step].place), user.notice) == (f"{FOLD}@norm3", "Stopped on node norm3.")


def test_export_repro_never_writes_the_fault_of_an_earlier_run(opened, tmp_path):
    user = opened(rules=rule_file(tmp_path, "a.py", WRONG_A))
    user.press("Find culprit")
    do(user, "skip_rule", user.session.step)
    do(user, "export_repro", tmp_path / "repro")
    assert "this run has no culprit" in user.notice and not (tmp_path / "repro").exists()
    user.key(Qt.Key.Key_Z, CONTROL)
    do(user, "export_repro", tmp_path / "repro")
    assert (tmp_path / "repro" / "before.onnx").exists()


@pytest.mark.parametrize(
    ("pipeline", "skip", "offers"),
    [
        ("default", [], ["Go to #"]),
        ("default", [f"{FOLD}@norm1"], ["Restore"]),
        ("default,-FoldAffine", [], ["Enable"]),
        ("FoldAndPrune", [], ["Enable", "Run here"]),
        ("SimplifyInference", [], ["Run here"]),
    ],
)
def test_each_remedy_that_is_offered_makes_the_rule_fire(opened, pipeline, skip, offers):
    for offer in offers:
        user = opened(pipeline, 0, skip=skip)
        said = ask_why(user, "norm1")
        assert [each for each in ("Go to #", "Restore", "Enable", "Run here") if each in said] == offers
        user.click_link(offer, after=FOLD)
        assert f"{FOLD}@norm1" in [str(step.place) for step in user.session.run]
        assert "norm1" not in operators(user.session.run, "BatchNormalization")
