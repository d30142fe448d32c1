"""Work is cancelled, overtaken and closed on, and files change underneath. Nothing is lost in silence."""

import threading
from unittest.mock import patch

import pytest

from passlens.engine import formats
from passlens.engine.debug.explaining.peaks import Peaks
from passlens.engine.debug.recording import user_rules
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.rewrite import op, rule
from passlens.engine.view import jobs
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.forms.form import Answer
from support.viewing import Gate, layers, page_text, pick_of, texts

RULE = """
from passlens.engine.rewrite import op, rule

@rule(op.Tanh("x"))
def mine(x):
    {}
"""


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.open()


@pytest.fixture
def held_run(opened, gate):
    """A session whose run is held at its second rewrite."""

    @rule(op.Identity("x"))
    def held(x):
        """It waits for the test."""
        return gate.holding(lambda: x)() if "layers.1" in x.node.name else x

    session = opened("example:convnet", "none")
    session.open(Opening(layers(3), held))
    gate.reach(session)
    session.play_until(lambda: session.moment.run is session.run)
    yield session
    gate.open()


@pytest.fixture
def model(tmp_path):
    formats.save(layers(2), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


WORK = {
    "open example:transformer": (Opening, "run"),
    "compare example:transformer": (formats, "load"),
    "verify": (Run, "culprit"),
    "find_culprit": (Run, "culprit"),
    "continue": (Run, "next_stop"),
    "count_at n=2": (Peaks, "moves"),
}


@pytest.mark.parametrize("interruption", ["stop", "open example:convnet", "switch FoldAndPrune"])
@pytest.mark.parametrize("work", WORK)
def test_work_that_is_interrupted_leaves_a_session_that_works(opened, gate, work, interruption, monkeypatch):
    monkeypatch.setattr(jobs, "_WAITS_ITS_TURN", 0.01)
    session = opened(layers(2), step=0).play("break_on_rule remove_identity")
    with patch.object(*WORK[work], gate.holding(getattr(*WORK[work]))):
        session.do(*work.split(" ", 1))
        gate.reach(session)
    session.do(*interruption.split(" ", 1))
    if interruption == "stop":
        assert ("cancelled" in session.notice.text, session.jobs.status) == (True, None)
    gate.open()
    session.wait()
    session.play("last")
    if interruption != "switch FoldAndPrune":
        assert session.run.title == ("model" if interruption == "stop" else "example:convnet")
        assert session.findings.known.finding is None
    assert session.moment.run is session.run and session.step == session.length


@pytest.mark.parametrize(("meanwhile", "made"), [("deselect", 1), ("close_form", 0), ("stop", 0), ("restart", 0)])
def test_an_edit_is_tried_in_the_background_and_can_be_taken_back(opened, gate, meanwhile, made):
    session, forms = opened(layers(1), "none"), []
    session.requested.connect(lambda _, form: forms.append(form))
    session.play(f"select {pick_of(session, '/net/layers.0/Sin')}", "edit_bypass")
    with patch.object(Run, "apply", gate.holding(Run.apply)):
        session.do("submit_form", str(Answer(forms[0].subject, {each.name: each.value for each in forms[0].fields})))
        gate.reach(session)
    assert session.length == 0
    session.do(meanwhile)
    gate.open()
    session.jobs.join()
    session.wait()
    assert session.length == made


def test_a_cancelled_run_keeps_its_finished_steps(held_run, gate):
    held_run.do("stop")
    gate.open()
    held_run.wait()
    assert (held_run.length, held_run.notice.level) == (1, "warning")
    assert held_run.play("last").moment.after.node_count == 29


def test_going_to_the_result_during_a_run_arrives_at_its_end(held_run, gate):
    held_run.do("last")
    gate.open()
    held_run.wait()
    assert held_run.step == 3


def test_peaks_that_were_cancelled_can_be_asked_for_again(opened, gate):
    session = opened(layers(2))
    with patch.object(Peaks, "moves", gate.holding(Peaks.moves)):
        session.do("count_at", "n=2")
        gate.reach(session)
    session.do("stop")
    gate.open()
    assert "Click to measure" in texts(session.play("first").charts.scene())
    assert session.play("measure_peaks").findings.known.peaks


def test_all_that_is_asked_during_a_run_is_done_at_its_end(held_run, gate, tmp_path):
    for command in (f"export_run {tmp_path / 'a.plrun'}", f"export_result {tmp_path / 'a.onnx'}", "verify"):
        held_run.do(*command.split(" ", 1))
    assert held_run.is_writing
    gate.open()
    held_run.wait()
    assert len(open_run(tmp_path / "a.plrun")) == 3
    assert formats.load(tmp_path / "a.onnx").call_count == 27
    assert held_run.findings.known.finding.verdict.holds


@pytest.mark.parametrize("interruption", ["stop", "set_pipeline none", "open example:convnet"])
def test_a_file_that_waited_for_an_unfinished_run_is_said_to_be_unwritten(held_run, gate, tmp_path, interruption):
    held_run.do("export_result", str(tmp_path / "a.onnx"))
    run = held_run.run
    held_run.do(*interruption.split(" ", 1))
    held_run.play_until(lambda: interruption == "stop" or held_run.run is not run)
    gate.open()
    held_run.wait()
    assert f"Not written: {tmp_path / 'a.onnx'}" in held_run.notice.text
    assert (list(tmp_path.iterdir()), held_run.is_writing) == ([], False)


def test_a_rule_that_is_stuck_does_not_hold_up_the_next_run(held_run, monkeypatch):
    monkeypatch.setattr(jobs, "_WAITS_ITS_TURN", 0.01)
    held_run.do("set_pipeline", "default")
    held_run.play_until(lambda: held_run.run.ended)
    assert held_run.length == 3


def test_a_cancelled_run_offers_no_command_that_would_make_another_model(opened, model, tmp_path):
    session = opened(model)
    session.run.error = jobs.Cancelled("it was cancelled")
    assert session.play(f"export_result {tmp_path / 'a.onnx'}").notice.actions == ()


def test_a_write_is_finished_whatever_happens(opened, gate, tmp_path):
    session = opened("example:convnet")
    with patch.object(formats, "save", gate.holding(formats.save)):
        session.do("export_model", str(tmp_path / "a.onnx"))
        gate.reach(session)
    session.do("stop")
    threading.Timer(0.05, gate.open).start()
    session.close()
    assert formats.load(tmp_path / "a.onnx").call_count == session.moment.after.node_count


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: formats.save(layers(5), path)])
def test_a_model_that_changes_on_disk_stays_as_it_was_opened(opened, model, tmp_path, change):
    session = opened(model)
    change(model)
    assert "has changed or been removed" in session.play("bind_sizes n=2").notice.text
    assert session.play("restart", "verify").notice.level == "good"
    assert [each.label for each in session.play(f"export_result {tmp_path / 'a.onnx'}").notice.actions] == ["Details"]
    assert formats.load(tmp_path / "a.onnx").call_count == 18


def test_no_model_that_was_read_is_overwritten(opened, model, tmp_path):
    session = opened("example:wrong_rewrite").play("find_culprit", f"export_repro {tmp_path}")
    assert session.notice.actions[0].argument.startswith(f"cd {tmp_path} && passlens culprit")
    before = tmp_path / "before.onnx"
    session = opened(before, "none", rules=tmp_path / "rules.py").play("find_culprit", f"export_repro {tmp_path}")
    assert "is an open model" in session.notice.text
    assert "is an open model" in session.play(f"compare {model}", f"export_model {model}").notice.text


@pytest.mark.parametrize("command", ["export_model a.onnx", "export_run a.plrun", "export_picture a.svg"])
def test_a_place_that_cannot_be_written_is_named(opened, model, command):
    name, file = command.split()
    notice = opened("example:convnet").play(f"{name} {model / file}").notice
    assert (notice.level, f"cannot write {model / file}" in notice.text) == ("bad", True)


def test_the_culprit_of_one_model_is_not_exported_for_the_next(opened, tmp_path):
    session = opened("example:wrong_rewrite").play("find_culprit", "open example:convnet", f"export_repro {tmp_path}")
    assert ("choose Find culprit first" in session.notice.text, list(tmp_path.iterdir())) == (True, [])


@pytest.mark.parametrize("cause", ["KeyboardInterrupt", "ZeroDivisionError", "SystemExit"])
def test_a_rule_that_raises_in_its_preview_is_reported_and_can_be_mended(opened, tmp_path, cause):
    (file := tmp_path / "rules.py").write_text(RULE.format(f"raise {cause}"))
    session = opened(layers(1), "none").play(f"load_rules {file}")
    assert cause in page_text(session.inspector.page)
    file.write_text(RULE.format("return x  # mended"))
    session.follow_rule_files()
    assert "1 match" in page_text(session.play("dismiss").inspector.page)


def test_a_rule_that_loops_is_stopped_by_cancel_and_previewed_only_once(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(user_rules, "TIME_LIMIT", 0.05)
    (file := tmp_path / "rules.py").write_text(RULE.format("while True: pass"))
    session = opened(layers(500), "none").play(f"load_rules {file}")
    assert "does it loop for ever" in page_text(session.inspector.page)
    monkeypatch.setattr(user_rules, "TIME_LIMIT", 60)
    session.play("tab node").do("apply_rules")
    session.play_until(lambda: session.jobs.status)
    session.do("stop")
    session.play_until(lambda: not session.jobs.running(jobs.Task.RUN))
    assert session.notice.text == "your rules were cancelled"


def test_a_mended_rule_lands_on_its_first_rewrite(opened, tmp_path):
    (file := tmp_path / "rules.py").write_text(RULE.format("raise KeyError"))
    session = opened(layers(1), "none").play(f"load_rules {file}", "apply_rules")
    file.write_text(RULE.format("return x"))
    session.follow_rule_files()
    session.wait()
    assert (session.step, session.notice.text[:9]) == (1, "1 rewrite")


def test_the_log_does_not_grow_without_end(opened):
    session = opened(layers(1), "none")
    for _ in range(1000):
        session.do("previous_run")
    assert len(session.messages.log) < 500
