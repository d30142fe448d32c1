"""Working on one model for long: coming back to it, breakpoints, the opset, the editor, and comparing runs."""

import shlex
import sys

import onnx
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QApplication

from passlens.engine.view.workspaces import Workspaces
from support.recipes import FOLD, A, assert_command_writes_the_same, rule_file, saved_blocks
from support.verdicts import saved
from support.viewing import pick_of

BOX = 28
GELU = "opset 17\nfn main(%x: f32[4]) { Mul(Mul(%x, Add(Erf(Div(%x, f32(1.4142135))), f32(1))), f32(0.5)) }"


@pytest.fixture
def model(tmp_path):
    return saved_blocks(tmp_path)


@pytest.fixture
def returning(new_user, model, tmp_path):
    """Closes the last window, and drops the model on a new one."""
    users = []

    def come_back():
        if users:
            users[-1].window.close()
        users.append(user := new_user())
        user.session.workspaces = Workspaces(tmp_path / "workspaces")
        user.drop(model)
        return user

    return come_back


def rewrites(user):
    return [str(step.place) for step in user.session.run]


def test_reopening_restores_the_recipe_the_step_and_the_breakpoints(returning):
    user = returning()
    fresh = rewrites(user)
    user.do("bind_sizes", "n=2")
    user.do("set_opset", 21)
    user.do("skip", 7)
    user.do("seek", 6)
    user.key("b")
    user.do("set_condition", "conv4")
    made, stops = rewrites(user), user.session.breakpoints.stops
    user = returning()
    assert (rewrites(user), user.session.step, user.session.breakpoints.stops) == (made, 6, stops)
    assert "skipped; n=2; opset 21; 1 breakpoint" in user.notice
    user.press("Start afresh")
    assert (rewrites(user), user.session.step, user.session.breakpoints.stops) == (fresh, 1, {})
    assert rewrites(returning()) == fresh


def test_reopening_runs_no_rule_file_until_asked(returning, tmp_path):
    ran = tmp_path / "ran"
    user = returning()
    fresh = rewrites(user)
    user.do("load_rules", rule_file(tmp_path, "a.py", f"open({str(ran)!r}, 'w').close()\n{A}"))
    user.press("Apply here")
    made = rewrites(user)
    ran.unlink()
    for _ in range(2):  # to leave without an answer keeps the offer
        user = returning()
        user.session.follow_rule_files()
        user.wait()
        assert rewrites(user) == fresh != made
        assert "Not run again until you ask" in user.notice and "a.py" in user.notice and not ran.exists()
    user.press("Run them again")
    assert rewrites(user) == made and ran.exists()
    assert user.notice.startswith("Verdict")


def test_options_and_other_models_do_not_get_the_last_recipe(returning, model, tmp_path):
    user = returning()
    user.do("skip", 1)
    user.drop(saved(tmp_path))
    assert not user.session.run.recipe.skips
    user.drop(model)
    assert user.session.run.recipe.skips
    assert not user.open(model, "default").session.run.recipe.skips


@pytest.mark.parametrize("spoiled", ['{"recipe": {}, "step": 1, "stops": []}', "[", None])
def test_a_recipe_that_no_longer_fits_gives_way(returning, model, tmp_path, spoiled):
    user = returning()
    user.do("bind_sizes", "n=2")
    user.drop(other := saved(tmp_path))
    if spoiled:
        next((tmp_path / "workspaces").iterdir()).write_text(spoiled)
    else:
        onnx.save(onnx.load(other), model)
    user.drop(model)
    assert (user.session.run.title, user.session.run.recipe.dims) == ("blocks.onnx", {})
    assert ("no longer fits" in user.notice) == (spoiled != "[")


def test_breakpoints_are_listed_and_have_conditions(user, model):
    user.open(model).do("break_on_rule", FOLD)
    user.do("list_breakpoints")
    user.press("Condition…")
    user.answer("norm3")
    assert f"rule {FOLD} if norm3" in user.inspector
    user.key("c")
    assert user.session.run[user.session.step].place.node == "norm3"
    assert user.notice == f"Stopped on rule {FOLD}, if norm3."
    user.click_link("any rewrite")
    user.do("set_condition", "is:nothing")
    assert "is not a search term" in user.notice
    user.do("set_condition", "op:Conv /[14]$/")
    user.key(Qt.Key.Key_Home)
    stopped = []
    while user.key("c") or "Stopped" in user.notice:
        stopped.append(user.session.run[user.session.step].place)
    assert [place.node for place in stopped if place.rule == FOLD] == ["norm1", "norm3", "norm4"]
    user.press("Remove")
    user.click_link("clear")
    assert user.session.breakpoints.stops == {("rule", FOLD): ""}


def test_the_opset_and_the_target_are_set_and_undone(user, tmp_path):
    user.open(saved(tmp_path, GELU)).click_tab(user.window.inspector.tabs, "Verdict")
    before = user.session.run.result.call_count
    assert "Opset 20 would leave" in user.inspector
    user.click_link("Use it")
    assert user.session.run.result.call_count < before
    assert user.notice.startswith(f"With opset {user.session.run.recipe.opset}: nodes {before} → ")
    for label, target in ("No target: lower nothing until export", None), ("onnx", "onnx"):
        user.do("set_target")
        user.press(label)
        assert user.session.run.recipe.target == target
    user.do("set_opset")
    user.answer("21")
    user.do("export_result", out := tmp_path / "out.onnx")
    assert (user.session.run.recipe.target, onnx.load(out).opset_import[0].version) == ("onnx", 21)
    user.press("Copy the command")
    assert_command_writes_the_same(QApplication.clipboard().text(), out)
    for bad in "999", "x":
        user.do("set_opset", bad)
        assert (user.session.notice.level, user.session.run.recipe.opset) == ("bad", 21)
    user.do("set_opset", "own")
    assert user.session.run.result.call_count == before


def test_unticking_a_pass_says_what_that_changed(user, model):
    user.open(model).do("compare_runs")
    assert "there is no other run" in user.notice
    name, nodes = user.session.run.pass_at(10).name, user.session.run.result.call_count
    user.click_row(name, BOX)
    assert user.notice.startswith(f"With {name} off: nodes {nodes} → {nodes + 5}; rewrites 11 → ")
    user.press("Details")
    assert "+5 BatchNormalization 0 → 5" in user.inspector
    assert f"Only in the other run {FOLD} norm0" in user.inspector
    user.do("previous_run")
    user.press("Compare with another run…")
    user.press(f"With {name} off")
    assert f"with {name} on" in user.inspector
    user.click_link("#6")
    assert user.session.step == 6


def new_rule(user, model, path):
    user.open(model).do("select", pick_of(user.session, "abs0"))
    user.do("new_rule", path)


def test_a_new_rule_opens_in_the_users_editor(user, model, edited, monkeypatch, tmp_path):
    script = "import sys; open(sys.argv[1] + '.seen', 'w').close()"
    monkeypatch.setenv("EDITOR", shlex.join([sys.executable, "-c", script]))
    new_rule(user, model, tmp_path / "my rules.py")
    user.wait((tmp_path / "my rules.py.seen").exists)
    assert edited == [] and user.notice.startswith("Loaded 1 rule")


@pytest.mark.parametrize("editor", ["", "no-such-editor", '"', shlex.join([sys.executable, "-c", "exit(3)"])])
def test_an_editor_that_does_not_open_is_reported(user, model, monkeypatch, tmp_path, editor):
    monkeypatch.setenv("EDITOR", editor)
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda _: False)
    new_rule(user, model, tmp_path / "rules.py")
    user.wait(lambda: user.notice.startswith("Could not open an editor"))
    assert "rules.py" in user.notice


def test_stepping_keys_work_after_a_click_in_the_inspector(user, model):
    page = user.open(model).window.inspector.page
    user.click(page.viewport(), QPoint(200, 8))
    assert page.hasFocus()
    steps = []
    for key in "s", "S", "n", Qt.Key.Key_End, Qt.Key.Key_Home, Qt.Key.Key_F11:
        user.key(key)
        steps.append(user.session.step)
    assert steps == [2, 1, 6, 11, 0, 1]
