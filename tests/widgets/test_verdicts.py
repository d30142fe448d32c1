"""The widget's side of what it shares with the app: verdicts, export, crosscheck, breakpoints and comparing runs."""

import ipywidgets
import pytest

from passlens.engine.errors import ExportError
from passlens.widgets import Debugger
from support.recipes import FOLD, WRONG_A, rule_file, saved_blocks
from support.stand_in import Browser
from support.verdicts import EQUAL_SIZES, MISLABELLED, SLIGHTLY_WRONG, dump_with_a_wrong_abs, saved, status_of


@pytest.fixture(autouse=True)
def widgets_are_closed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    ipywidgets.Widget.close_all()


def opened(model, rule=None):
    options = {"pipeline": "rules", "rules": rule_file(".", "a.py", rule)} if rule else {}
    return Browser(Debugger(model, **options).wait())


def choose(browser, command, label):
    """Press a button of the dialog that a command opens."""
    found = next(each for each in browser.do(command)["dialog"]["actions"] if each["label"] == label)
    return browser.do(found["command"], found.get("argument", ""))


def page(browser):
    return browser.parts["inspector"]["html"]


def test_a_verdict_with_a_warning_is_amber_and_explained():
    browser = opened(saved("."), MISLABELLED)
    assert browser.parts["notice"]["level"] == "warning"
    browser.do(*browser.action("Details"))
    assert "changes bits" in page(browser) and "ONNX Runtime" in page(browser)


def test_remarks_are_shown():
    assert "sizes with one name are equal" in opened(saved(".", EQUAL_SIZES)).notice


def test_the_judge_and_the_tolerance_are_in_the_command():
    browser = opened(saved("."), SLIGHTLY_WRONG)
    choose(browser, "set_judge", "The executor")
    assert browser.do("set_tolerance")["dialog"]["field"] == "default"
    browser.do("set_tolerance", "--min-db 40")
    browser.do("export_result", "out.onnx")
    _, command = browser.action("Copy the command")
    assert command.endswith("--judge=numpy --min-db=40.0")
    assert status_of(command) == 0


def test_a_model_that_differs_is_an_error_of_the_cell_unless_the_user_insists(tmp_path):
    browser = opened(saved("."), WRONG_A)
    with pytest.raises(ExportError, match="was not written"):
        browser.widget.do("export_result", "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
    browser.do(*browser.action("Write it anyway"))
    assert (tmp_path / "out.onnx").exists()


def test_crosscheck_selects_the_node(tmp_path):
    browser = opened(saved("."))
    choose(browser, "crosscheck", "ONNX Runtime")
    assert browser.parts["notice"]["level"] == "good"
    browser.do("crosscheck_file", dump_with_a_wrong_abs("."))
    assert browser.widget.selection == ("abs",)
    browser.do(browser.action("Export repro…")[0], "repro")
    assert any((tmp_path / "repro").iterdir())


def test_a_breakpoint_has_a_condition():
    debugger = opened(saved_blocks(".")).widget
    debugger.do("break_on_rule", FOLD)
    debugger.do("set_condition", "norm2")
    debugger.do("continue")
    assert debugger.run[debugger.step].place.node == "norm2"


def test_a_run_is_compared_with_one_that_undo_would_have_to_run_again():
    browser = opened(saved_blocks(".", 1))
    for opset in range(12, 22):
        browser.do("set_opset", opset)
    browser.do("switch", browser.widget.run.pass_at(2).name)
    assert "rewrites 2 → 1" in browser.notice
    browser.do("compare_runs", 11)
    assert "off; opset 21" in page(browser) and FOLD in page(browser)
