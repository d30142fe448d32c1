import shlex
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from passlens.engine import formats
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import op, rule
from passlens.engine.view.commands import COMMANDS, KEYS
from passlens.engine.view.pages.gallery import gallery
from passlens.engine.view.panels import pass_list
from passlens.engine.view.steps.effects import effect
from passlens.engine.view.steps.timeline import Timeline
from passlens.workbench.cli import cli
from support.graphs import assert_same_graph
from support.viewing import SHARED_CONV, Gate, layers, page_text, pick_of, selected_names

THREE_PASSES = "FuseBatchNormWithConv,SimplifyInference,FuseActivationFunction"


def rules_of(session):
    return [rewrite.rule for rewrite in session.run.trace]


def test_opening_lands_on_the_first_rewrite_with_a_hint_that_goes_away(opened):
    session = opened("example:convnet")
    assert (session.step, session.notice.text[:7]) == (1, "Press s")
    assert session.play("next_rewrite").notice is None


def test_stepping_stays_within_the_run(opened):
    session = opened("example:convnet", THREE_PASSES)
    last = session.length
    moves = ["finish_pass", "next_pass", "next_pass", "previous_pass", "last", "next_rewrite", "first", "previous_pass"]
    assert [session.play(move).step for move in moves] == [5, 6, 7, 6, last, last, 0, 0]


def test_snapshots_are_the_modules_of_their_steps_in_any_order():
    run = open_run("example:transformer").execute()
    timeline = Timeline(run)
    steps = [3, len(run), 1, 0, len(run) // 2, 2]
    for step, moment in zip(steps, list(map(timeline.moment, steps)), strict=True):
        expected, module = run.module_at(step), moment.after.module
        assert (module.nodes, module.users) == (expected.nodes, expected.users)
        assert moment.after.node_count == expected.call_count


def test_the_selection_follows_lineage_and_comes_back(opened):
    session = opened("example:convnet", THREE_PASSES, 0)
    session.play(f"select {pick_of(session, 'stem/bn')}", "next_rewrite")
    assert (selected_names(session), session.selection.picks[0].side) == (["stem/bn"], 0)
    assert selected_names(session.play("next_rewrite")) == ["stem/conv"]
    assert selected_names(session.play("first")) == ["stem/bn"]


def test_arrows_walk_in_the_text_view_too(opened):
    session = opened("example:convnet", "FuseOps", step=0).play("view_text", "last")
    new = session.moment.after.calls[-1]
    assert session.moment.after.module[new].op.label == "Call"
    session.play(f"select 1:{new}", "walk_up")
    assert session.selection.picks and session.selection.picks[0].id != new


def test_arrows_walk_the_edges(opened):
    session = opened(parse(SHARED_CONV), "none")
    session.play(f"select {pick_of(session, 'second/conv')}")
    moves = ["walk_down", "walk_right", "walk_up", "walk_up", "walk_up"]
    names = [selected_names(session.play(move))[0] for move in moves]
    assert names == ["second/norm", "gate", "second/norm", "second/conv", "relu"]


def test_like_rewrites_are_one_row_and_idle_passes_another(opened):
    session = opened("example:convnet", "FuseBatchNormWithConv,FuseGelu,FuseRsqrt,FastMath")
    rows = {row.title: row for row in session.passes.rows()}
    assert rows["Conv + BatchNormalization → Conv"].badges[0].text == "×5"
    assert rows["FuseBatchNormWithConv"].badges[0].text == "−5"
    assert rows["#1  stem"].current
    assert rows["2 idle passes"].open is False
    assert rows["FastMath"].badges[0].text == "lossy"


def test_two_steps_can_be_diffed(opened):
    session = opened("example:convnet", THREE_PASSES).play("extend_to_row step:4")
    assert (session.playhead.base, session.step, len(session.moment.diff.changed)) == (1, 4, 3)
    assert "−3 BatchNormalization" in page_text(session.inspector.page)


@pytest.mark.parametrize(
    ("command", "stops"),
    [("break_on_pass SimplifyInference", [6, "end"]), ("break_on_rule fold_affine_into_producer", [1, 2, 3])],
)
def test_a_run_stops_at_breakpoints(opened, command, stops):
    session = opened("example:convnet", THREE_PASSES, 0).play(command)
    assert [session.play("continue").step for _ in stops] == [session.length if s == "end" else s for s in stops]


def test_breakpoints_on_a_node_a_mismatch_and_a_rising_peak(opened):
    session = opened("example:convnet", THREE_PASSES, 0)
    assert session.play(f"select {pick_of(session, 'block1/b/bn')}", "breakpoint", "continue").step == 3
    session = opened("example:wrong_rewrite", step=0).play("break_on_mismatch", "continue")
    assert session.step == session.run.culprit().step.number
    session = opened("example:memory_peak", step=0).play("break_on_peak", "continue")
    assert session.moment.after.peak > session.moment.before.peak


def test_a_pass_of_a_preset_can_be_switched_off_and_on(opened):
    session = opened("example:convnet")
    whole = rules_of(session)
    name = next(record.name for record in session.run.passes if record.steps)
    session.play(f"switch {name}")
    assert str(session.run.pipeline) == f"default,-{name}"
    assert name not in [record.name for record in session.run.passes]
    assert rules_of(session) == [each.rule for each in open_run("example:convnet", f"default,-{name}").execute().trace]
    assert rules_of(session.play(f"switch {name}")) == whole


def test_passes_can_be_moved_and_run_from_a_step(opened):
    session = opened("example:convnet", "FuseBatchNormWithConv,FuseActivationFunction").play("move_pass 1:0")
    assert str(session.run.pipeline) == "FuseActivationFunction,FuseBatchNormWithConv"
    session.play("previous_run", "run_at 2:FastMath")
    assert (session.step, [record.name for record in session.run.passes]) == (3, ["FuseBatchNormWithConv", "FastMath"])


def test_a_bad_file_or_pipeline_leaves_the_open_run_alone(opened, tmp_path):
    session = opened("example:convnet")
    run = session.run
    (tmp_path / "bad.onnx").write_bytes(b"\xff" * 40)
    for command, cause in [(f"open {tmp_path / 'bad.onnx'}", "bad.onnx"), ("set_pipeline FuseGel", "FuseGelu")]:
        session.play(command)
        assert (session.run, session.notice.level, cause in session.notice.text) == (run, "bad", True)


def test_a_crashing_rule_keeps_the_last_good_graph_and_logs_its_traceback(opened):
    @rule(op.Softmax("x").any_attrs())
    def explode():
        """It fails."""
        raise KeyError("boom")

    session = opened("example:convnet", ["FuseBatchNormWithConv", explode])
    assert (session.length, "explode" in session.notice.text) == (5, True)
    assert "Traceback" in [action.label for action in session.notice.actions]
    assert any('raise KeyError("boom")' in entry for entry in session.messages.log)


def test_a_pattern_that_reads_a_missing_weight_does_not_stop_the_run(opened, tmp_path):
    path = tmp_path / "model.onnx"
    formats.save(parse(f"fn main(%x: f32[400]) {{ Add(Identity(%x), f32{list(range(400))}) }}"), path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    run = opened(path).play("without_weights").run
    assert (run.error, len(run)) == (None, 1)


def test_missing_weights_can_be_located_or_done_without(opened, tmp_path):
    path, elsewhere = tmp_path / "model.onnx", tmp_path / "elsewhere"
    formats.save(open_run("example:convnet").start, path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    elsewhere.mkdir()
    (tmp_path / "weights.bin").rename(elsewhere / "weights.bin")
    session = opened(path)
    assert "weights.bin" in session.notice.text
    assert [action.command for action in session.notice.actions] == ["search", "locate_weights", "without_weights"]
    session.play("without_weights", "first")
    session.play(f"select {pick_of(session, 'block1/a/conv')}")
    assert "its data is missing" in page_text(session.inspector.page)
    assert opened(path).play(f"locate_weights {elsewhere}", "verify").findings.known.finding.verdict.holds


def test_sizes_can_be_counted_at_other_values_or_fixed(opened):
    session = opened(layers(1), "none")
    peak = session.moment.after.peak
    assert session.play("count_at n=3").moment.after.peak == 3 * peak
    assert "no size called m" in session.play("count_at m=3").notice.text
    assert COMMANDS["bind_sizes"].ask.suggest(session) == "n=1"
    assert session.play("bind_sizes n=5").run.start.result.shape == (5, 4)


def test_own_inputs_are_checked_and_used(opened, tmp_path):
    session = opened(parse("fn main(%x: f32[2]) { Exp(%x) }"), "FastMath")
    np.savez(tmp_path / "wrong.npz", y=np.zeros(2, np.float32))
    np.savez(tmp_path / "large.npz", x=np.float32([88.7, 1]))
    assert session.play(f"open {tmp_path / 'wrong.npz'}").notice.level == "bad"
    assert (session.findings.inputs, session.play("verify").findings.known.finding.verdict.holds) == (None, True)
    assert "differs" in session.play(f"open {tmp_path / 'large.npz'}").notice.text


def test_a_dropped_python_file_is_not_run(opened, tmp_path):
    (tmp_path / "rules.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    session = opened("example:convnet").play(f"open {tmp_path / 'rules.py'}")
    assert (session.notice.actions[0].command, (tmp_path / "ran").exists()) == ("load_rules", False)


def test_exports_hold_what_is_on_show(opened, tmp_path):
    session = opened("example:convnet", THREE_PASSES, 2)
    session.play(*(f"export_{what} {tmp_path / name}" for what, name in [("model", "a.ir"), ("run", "a.plrun")]))
    assert_same_graph(formats.load(tmp_path / "a.ir"), session.run.module_at(2))
    assert opened(tmp_path / "a.plrun").moment.caption == session.moment.caption
    session.play(f"export_picture {tmp_path / 'a.svg'}")
    assert "− BatchNormalization" in (tmp_path / "a.svg").read_text("utf-8")


def test_the_exported_command_makes_the_exported_model(opened, tmp_path):
    path = tmp_path / "the result.onnx"
    session = opened("example:transformer", dims={"batch": 2}).play("switch FoldAffine", f"export_result {path}")
    exported = path.read_bytes()
    path.unlink()
    assert CliRunner().invoke(cli, shlex.split(session.notice.actions[0].argument)[1:]).exit_code == 0
    assert path.read_bytes() == exported


def test_the_open_model_is_never_overwritten(opened, tmp_path):
    path = tmp_path / "model.onnx"
    formats.save(open_run("example:convnet").start, path)
    original = path.read_bytes()
    session = opened(path).play(f"export_result {tmp_path / '.' / 'model.onnx'}")
    assert (session.notice.level, path.read_bytes()) == ("bad", original)


def test_two_files_are_compared_as_one_inferred_step(opened, tmp_path):
    formats.save(open_run("example:convnet", "FuseBatchNormWithConv").execute().result, tmp_path / "other.onnx")
    session = opened("example:convnet").play(f"compare {tmp_path / 'other.onnx'}")
    assert (session.length, "inferred" in session.moment.caption, session.moment.after.node_count) == (1, True, 18)


def test_the_gallery_finds_passes_and_marks_lossy_ones():
    assert [(each.name, each.label) for each in gallery("fastmath")] == [("FastMath", "lossy")]
    assert "max_function_args an integer default 8" in page_text(gallery("splitargs")[0].page)


def test_no_key_has_two_meanings():
    shortcuts = [command.shortcut for command in COMMANDS.values() if command.shortcut]
    assert len(shortcuts) == len(set(shortcuts))
    assert len(KEYS) == sum(bool(command.key) for command in COMMANDS.values())


def test_every_command_that_takes_no_argument_works_at_either_end_of_a_run(opened):
    session = opened("example:control_flow")
    for end in ("first", "last"):
        for command in COMMANDS.values():
            if command.title and not command.ask:
                session.play(end, command.name)
                assert session.has_arrived
                assert all(surface.scene().layers for surface in (session.minimap, session.charts))


def test_captions_name_operators_in_the_order_in_which_values_flow():
    effects = {rewrite.rule: effect(rewrite) for rewrite in open_run("example:transformer").execute().trace}
    assert effects["fuse_gelu"] == "Div + Erf + Add + 2 Mul → Gelu"
    assert effects["fuse_layer_norm"] == "ReduceMean … Div → LayerNormalization"
    assert effects["fold_scale_upstream"].startswith("removes Div; changes ")
    assert effects["fold_constants"] == "Sqrt → constant"


def test_what_was_skipped_is_listed_and_can_be_restored(opened):
    session = opened("example:convnet", THREE_PASSES)
    whole = rules_of(session)
    row = session.play("skip 2").passes.rows()[-1]
    assert (row.title, row.badges[0].text, row.on) == (whole[1], "1 skipped", False)
    assert rules_of(session.play(f"{row.switch} {row.name}")) == whole


@pytest.mark.parametrize("remedy", ["enable FuseBatchNormWithConv", "run_at 0:FuseBatchNormWithConv"])
def test_a_remedy_lands_on_the_rewrite_of_the_node_that_was_asked_about(opened, remedy):
    session = opened("example:convnet", "none")
    session.play(f"select {pick_of(session, 'block1/b/bn')}", "why", remedy)
    assert (session.step, selected_names(session), session.inspector.tab) == (3, ["block1/b/bn"], "rewrite")


def test_a_rule_is_not_said_to_stand_in_its_own_way(opened):
    square = 'fn main(%x: f32[2, 4], %g: f32[4]) { %m = ReduceMean(Pow(%x, 2.0), i64[-1]) <name="mean"> '
    session = opened(parse(square + "Mul(Div(%x, Sqrt(Add(%m, 1e-6))), %g) }"), "FuseRmsNorm", 0)
    page = page_text(session.play(f"select {pick_of(session, 'mean')}", "why").inspector.page)
    assert "It fires at #1" in page and "comes first" not in page


def test_asking_for_the_culprit_during_a_verification_does_not_begin_it_again(opened):
    session, gate = opened("example:wrong_rewrite"), Gate()
    with patch.object(Run, "culprit", autospec=True, side_effect=gate.holding(Run.culprit)) as culprit:
        session.do("verify")
        gate.reach(session)
        session.do("find_culprit")
        gate.open()
        session.wait()
    assert (culprit.call_count, session.notice.text[:26]) == (1, "The results first go wrong")


@pytest.mark.parametrize("exported_dims", [{"batch": 2}, None])
def test_a_model_with_bound_sizes_is_compared_with_one_that_has_them_bound_or_open(opened, tmp_path, exported_dims):
    formats.save(open_run("example:transformer", dims=exported_dims).execute().result, tmp_path / "other.onnx")
    session = opened("example:transformer", "none", dims={"batch": 2}).play(f"compare {tmp_path / 'other.onnx'}")
    assert (session.length, session.run.result.inputs[0].shape[0]) == (1, 2)


def test_a_regular_expression_is_stopped_only_if_it_takes_too_long(opened, monkeypatch):
    monkeypatch.setattr("passlens.engine.view.steps.query._REGEX_SECONDS", 0.2)
    session = opened(parse(f'fn main(%x: f32[2]) {{ Relu(%x) <name="q{"a" * 3000}"> }}'), "none")
    assert len(session.play("search /(conv|relu)+/").search.hits.nodes) == 1
    assert not session.play("search /.*.*.*.*q!/").search.hits.nodes
    assert "was stopped" in session.play(r"search /(a|aa)+\d/").search.hits.error
    assert "make them smaller" in session.play("search /((a{999}){999}){999}/").search.hits.error


def test_the_rewrites_of_a_long_pass_are_grouped_in_the_background(opened, monkeypatch):
    monkeypatch.setattr(pass_list, "_READ_AT_ONCE", 3)
    session = opened(layers(30))
    assert [row for row in session.passes.rows() if row.kind == "group"] == []
    session.wait()
    assert [row.badges[0].text for row in session.passes.rows() if row.kind == "group"] == ["×30"]


def test_a_large_comparison_is_summed_up_and_has_nothing_to_skip(opened, tmp_path):
    formats.save(open_run(layers(40)).execute().result, tmp_path / "other.onnx")
    page = opened(layers(40), "none").play(f"compare {tmp_path / 'other.onnx'}").inspector.page
    assert ("Operators −40 Identity 40 → 0 Changes" in page_text(page), list(page.actions)) == (True, [])


def test_heat_by_flops_passes_over_nodes_whose_cost_is_not_counted(opened):
    session = opened("example:PartialEval").play("heat_flops", "next_rewrite")
    assert (session.notice, session.has_arrived) == (None, True)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [("bytes > 1 KiB", "bytes>1K"), ("Conv -> Batch", "Conv>Batch"), ("%stem/relu", "stem/relu"), ("/n|> q/", "/n/")],
)
def test_a_search_is_read_as_it_is_typed(opened, typed, plain):
    session = opened("example:convnet", "none")
    assert session.play(f"search {typed}").search.hits.nodes == session.play(f"search {plain}").search.hits.nodes != ()
