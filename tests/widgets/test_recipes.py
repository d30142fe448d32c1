"""A second gesture never loses the first, and the widget shows and exports the run that the user made."""

import tempfile
from pathlib import Path

import ipywidgets
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.passes.editing.base import Edit
from passlens.engine.view.forms.catalogue import EDITS
from passlens.engine.view.forms.site import EditSite
from passlens.widgets import Debugger, GraphView
from support.recipes import (
    FOLD,
    IMPORTS,
    WRONG_A,
    A,
    B,
    assert_command_writes_the_same,
    blocks,
    rule_file,
    saved_blocks,
)
from support.stand_in import Browser, fill_in


@pytest.fixture(autouse=True)
def widgets_are_closed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    ipywidgets.Widget.close_all()


@pytest.fixture
def cell():
    exec(IMPORTS + A + B, names := {})
    return names


def opened(pipeline=None, model=None, **options):
    debugger = Debugger(model or blocks(), pipeline, **options).wait()
    return debugger, Browser(debugger)


def fired(debugger, name):
    return sum(step.rewrite.rule == name for step in debugger.run)


def step_of(debugger, place):
    return next(step.number for step in debugger.run if str(step.place) == place)


def assert_export_matches_its_command(browser, path):
    browser.do("export_result", path)
    assert_command_writes_the_same(browser.action("Copy the command")[1], path)
    Path(path).unlink()


def test_an_onnx_model_is_exported_as_the_tflite_file_that_its_command_writes(tmp_path):
    assert_export_matches_its_command(opened(model=saved_blocks(tmp_path))[1], "out.tflite")


def test_previewing_one_rule_leaves_another_applied(cell):
    debugger, browser = opened()
    debugger.apply(cell["a"])
    debugger.preview(cell["other"])
    assert (fired(debugger, "a"), fired(debugger, "other")) == (5, 0)
    assert "5 matches" in browser.parts["inspector"]["html"]


def test_two_rules_keep_all_their_rewrites_and_either_can_go_wrong(cell):
    debugger, browser = opened()
    debugger.apply(cell["a"])
    debugger.apply(cell["other"])
    assert (fired(debugger, "a"), fired(debugger, "other"), fired(debugger, FOLD)) == (5, 5, 5)
    assert "Verdict: within tolerance" in browser.notice
    exec(WRONG_A, cell)
    debugger.wait()
    assert "differs" in browser.notice and fired(debugger, "other") == 5


def test_a_rule_is_still_followed_after_a_typo(cell):
    debugger, browser = opened()
    debugger.apply(cell["a"])
    exec(A.replace("def a(b, x)", "def a(b, typo)"), cell)
    debugger.wait()
    assert "typo" in browser.notice
    exec(WRONG_A, cell)
    debugger.wait()
    assert "differs" in browser.notice


@pytest.mark.parametrize("step", [0, 2])
def test_the_pipeline_dialog_gives_back_the_run_that_it_was_opened_on(cell, step):
    debugger, browser = opened(step=step)
    debugger.apply(cell["a"])
    debugger.apply(cell["other"])
    steps = list(map(str, debugger.run))
    dialog = browser.do("pipeline")["dialog"]
    assert "other" in dialog["field"] + dialog["note"]
    browser.do("set_pipeline", dialog["field"])
    assert list(map(str, debugger.run)) == steps
    browser.do("set_pipeline", "other,a")
    assert [step.rewrite.rule for step in debugger.run] == ["other"] * 5 + ["a"] * 5


def test_apply_here_keeps_the_rest_of_the_pipeline_and_has_a_command(tmp_path):
    debugger, browser = opened(model=saved_blocks(tmp_path), step=2)
    browser.do("load_rules", rule_file(tmp_path, "a.py", A))
    browser.do(*browser.action("Apply here"))
    assert (debugger.step, debugger.run[3].rewrite.rule, fired(debugger, FOLD)) == (3, "a", 5)
    assert_export_matches_its_command(browser, "out.onnx")


def test_a_skip_before_a_fork_keeps_the_fork_and_its_wrong_rule(cell):
    exec(WRONG_A, cell)
    debugger, browser = opened()
    debugger.preview(cell["a"])
    browser.do("run_at", "3:a")
    browser.do("skip", 1)
    assert (fired(debugger, FOLD), fired(debugger, "a"), len(debugger.run)) == (0, 5, 7)
    assert "differs" in browser.notice


@pytest.mark.parametrize("gesture", [("switch", "FoldAndPrune"), ("skip", 1), ("bind_sizes", "n=2")])
def test_a_skipped_rewrite_stays_away(cell, gesture):
    exec('@rule(op.Neg("x"))\ndef times(b, x):\n    return b.Mul(x, -1.0)', cell)
    debugger, browser = opened(["default", cell["a"], cell["times"]])
    browser.do("skip", step_of(debugger, "times@abs3~Neg"))
    browser.do(*gesture)
    assert [ref.users[0].node.name for ref in debugger.run.result if ref.op.name == "Neg"] == ["abs3"]


def test_undo_and_redo_walk_a_stack_of_any_depth():
    debugger, browser = opened("FoldAndPrune,FoldAffine")
    recipes = [debugger.run.recipe]
    for gesture in [*[("skip", 1)] * 9, ("bind_sizes", "n=2")]:
        browser.do(*gesture)
        recipes.append(debugger.run.recipe)
    for command, expected in (("previous_run", recipes[-2::-1]), ("next_run", recipes[1:])):
        for recipe in expected:
            browser.do(command)
            assert debugger.run.recipe == recipe and len(debugger.run) == 10 - len(recipe.skips)
    browser.do("previous_run")
    browser.do("switch", "FoldAffine")
    assert "nothing to redo" in browser.do("next_run")["notice"]["text"]


def test_a_verdict_goes_with_its_run():
    _, browser = opened()
    assert "✓" in str(browser.do("verify")["rows"])
    assert "✓" not in str(browser.do("switch", "FoldAffine")["rows"])


def test_a_peak_that_is_only_a_lower_bound_is_not_subtracted():
    engine.save(parse("fn main(%x: f32[4000]) { Relu(Exp(%x)) }"), "first.onnx")
    engine.save(parse("fn main(%x: f32[4000]) { Cast(NonZero(%x), to=f32) }"), "second.onnx")
    _, browser = opened("none", "first.onnx")
    parts = browser.do("compare", "second.onnx")
    assert "≥" in parts["inspector"]["html"]
    assert "KiB</span>" not in parts["inspector"]["html"].partition("Changes")[0].partition("No longer")[0]
    assert "peak −" not in str(parts["rows"])


def test_each_view_has_a_size_and_a_camera_of_its_own():
    debugger, wide = opened()
    narrow = Browser(GraphView(debugger), 300)
    before = narrow.parts["canvas"]
    wide.do("zoom_in")
    wide.send(["drag", "canvas", 0, 0, 30, 30])
    assert (wide.parts["canvas"]["width"], before["width"], narrow.parts["canvas"]) == (600, 300, before)
    wide.do("next_rewrite")
    assert narrow.parts["drawn"] == 2 and narrow.parts["canvas"] != before


#: What is typed into the forms whose own values change nothing.
ANSWERS = {
    "attributes": {"strides": "[1, 1]", "epsilon": "0.5"},
    "operator": {"operator": "Tanh", "attributes": ""},
    "constants": {"1": "2"},
    "insert": {"operator": "Clip", "operands": "-1, 1"},
    "rename": {"value": "it's new"},
    "bind": {"value": "1"},
    "type": {"to": "f16"},
    "prepend": {"model": "fn main(%raw: f32[n, 2, 3, 3]) { Neg(%raw) }"},
    "append": {"model": "fn main(%y: f32[n, 2, 3, 3]) { Neg(%y) }"},
}


class Gestures(RuleBasedStateMachine):
    """After any gestures, the export is what its command writes, and the verdict is that of a fresh run."""

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        self.files = [rule_file(self.folder, "a.py", A), rule_file(self.folder, "b.py", B)]
        self.debugger = None

    @initialize(pipeline=st.sampled_from(["default", "FoldAndPrune,FuseBatchNormWithConv,default,-FoldAffine"]))
    def open(self, pipeline):
        self.debugger, self.browser = opened(pipeline, saved_blocks(self.folder, 3))

    def step(self, share):
        return share * len(self.debugger.run) // 8

    @precondition(lambda self: len(self.debugger.run))
    @rule(share=st.integers(0, 8), command=st.sampled_from(["skip", "skip_rule"]))
    def skip(self, share, command):
        self.browser.do(command, max(self.step(share), 1))

    @rule(share=st.integers(0, 8), file=st.integers(0, 1))
    def apply_here(self, share, file):
        self.browser.do("seek", self.step(share))
        self.browser.do("load_rules", self.files[file])
        self.browser.do("apply_rules")

    @rule(
        share=st.integers(0, 8),
        command=st.sampled_from(["run_at", "insert_at"]),
        name=st.sampled_from(["FoldAffine", "default"]),
    )
    def run_here(self, share, command, name):
        self.browser.do(command, f"{self.step(share)}:{name}")

    @rule(number=st.integers(0, 5))
    def click_a_box(self, number):
        if rows := [row for row in self.browser.parts["rows"] if "on" in row]:
            row = rows[number % len(rows)]
            self.browser.do(row.get("switch", "switch"), row["name"])

    @rule(turn=st.integers(0, 5), before=st.integers(0, 12))
    def drag_a_pass(self, turn, before):
        if turns := [row["turn"] for row in self.browser.parts["rows"] if "turn" in row]:
            self.browser.do("move_pass", f"{turns[turn % len(turns)]}:{before}")

    @rule(size=st.integers(1, 2))
    def bind_sizes(self, size):
        self.browser.do("bind_sizes", f"n={size}")

    @rule()
    def make_a_rule_wrong_or_mend_it(self):
        is_right = A in self.files[0].read_text()
        rule_file(self.folder, "a.py", WRONG_A if is_right else A)
        self.debugger.wait()

    @rule()
    def confirm_the_pipeline_dialog(self):
        self.browser.do("set_pipeline", self.browser.do("pipeline")["dialog"]["field"])

    @rule(share=st.integers(0, 8), name=st.sampled_from(sorted(EDITS)), node=st.integers(0, 30), spread=st.booleans())
    def edit_by_hand(self, share, name, node, spread):
        session = self.debugger._link.session
        self.browser.do("seek", self.step(share))
        module = session.moment.after.module
        if suited := [ref.id for ref in module if EDITS[name].suits(EditSite(module, [ref.id]))]:
            self.browser.do("select", f"1:{suited[node % len(suited)]}")
        before = session.run
        fill_in(self.browser, name, **ANSWERS.get(name, {}))
        if spread and session.run is not before:
            self.browser.do("edit_everywhere")

    @rule(command=st.sampled_from(["previous_run", "previous_run", "next_run", "restart"]))
    def go_back(self, command):
        self.browser.do(command)

    @invariant()
    def the_run_is_that_of_its_recipe(self):
        run, session = self.debugger.run, self.debugger._link.session
        if run.error and isinstance(run.passes[-1].pass_, Edit):  # a gesture took away what an edit is about
            assert self.browser.notice and "passlens itself failed" not in self.browser.notice
            return
        fresh, finding = engine.run(run.recipe), session.findings.known.finding
        assert run.error is None and list(map(str, run)) == list(map(str, fresh))
        assert not [entry for entry in session.messages.log if "passlens itself failed" in entry]
        assert finding is not None or not run.recipe.rule_sets
        if finding is not None:
            assert finding.verdict.status == fresh.culprit().verdict.status
        if any(each.is_stale for each in run.recipe.rule_sets):  # undo has led back to an earlier save of the file
            assert run.command("out.onnx") is None
        elif finding is None or finding.verdict.holds:
            assert_export_matches_its_command(self.browser, self.folder / "out.onnx")

    def teardown(self):
        if self.debugger:
            self.debugger.close()
        self.scratch.cleanup()


TestGestures = Gestures.TestCase
TestGestures.settings = settings(max_examples=settings().max_examples // 5, stateful_step_count=7)
