"""Lossy passes in the app and the widget."""

import numpy as np

from passlens import engine
from support.lossy import CONVNET, feeds_of, model_of


def rules(session):
    return [step.rewrite.rule for step in session.run]


def test_loading_inputs_calibrates_the_run_and_its_edits(opened, tmp_path):
    model = model_of(CONVNET)
    np.savez(tmp_path / "feed.npz", **feeds_of(model)[0])
    session = opened(model, "QuantizeInt8")
    assert "no real inputs" in session.notice.text and "quantise_operator" not in rules(session)
    session.play(f"load_inputs {tmp_path / 'feed.npz'}")
    assert "quantise_operator" in rules(session) and session.findings.known.finding.verdict.status.value == "lossy"
    layers = rules(session).count("quantise_layer")
    session.play(f"skip {rules(session).index('quantise_layer') + 1}")
    assert rules(session).count("quantise_layer") == layers - 1
    session.play("seeded_inputs")
    assert "quantise_operator" not in rules(session)


def test_a_pass_that_is_added_later_finds_the_loaded_inputs(opened, tmp_path):
    model = model_of(CONVNET)
    np.savez(tmp_path / "feed.npz", **feeds_of(model)[0])
    session = opened(model, "none").play(f"load_inputs {tmp_path / 'feed.npz'}", "set_pipeline ToFloat16")
    assert set(rules(session)) == {"compute_in_float16"}


def test_a_saved_run_is_not_quantised_again_without_its_inputs(opened, tmp_path):
    model = model_of(CONVNET)
    np.savez(tmp_path / "feed.npz", **feeds_of(model)[0])
    run = engine.run(model, "QuantizeInt8", inputs=tmp_path / "feed.npz")
    run.save(saved := tmp_path / "run.plrun")
    step = [each.rewrite.rule for each in run].index("quantise_layer") + 1
    session = opened(str(saved)).play(f"skip {step}")
    assert "calibrated on inputs that it does not hold" in session.notice.text
    session.play(f"{session.notice.actions[0].command} {tmp_path}")
    assert engine.to_onnx(session.run.result) == engine.to_onnx(run.skip(step).execute().result)
    assert "no real inputs" in str(engine.run(saved, "QuantizeInt8").passes[-1].remarks)
