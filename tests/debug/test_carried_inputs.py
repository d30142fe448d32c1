"""The user's inputs are for the model as loaded, whatever is asked about a step after an edit."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.view.steps.readings import ValueStore
from passlens.engine.view.steps.snapshot import Snapshot

MODEL = """
fn main(%x: f32[1, 3, 4, 4]) {
  %inner = Neg(%x)
  Conv(%inner, random f32[8, 3, 3, 3])
}
"""
FEEDS = [{"x": np.random.default_rng(seed).integers(0, 256, (1, 3, 4, 4)).astype("f")} for seed in range(3)]
EDITS = {
    "SetInputLayout(x),SetInputType(x, u8)": lambda x: {"x": x.transpose(0, 2, 3, 1).astype("u1")},
    "Extract(inputs=inner),Rename(inner, given)": lambda x: {"given": -x},
}


@pytest.mark.parametrize("edits", EDITS)
def test_quantising_after_edits_is_quantising_the_edited_model(edits):
    by_hand = [EDITS[edits](feed["x"]) for feed in FEEDS]
    edited = engine.run(engine.parse(MODEL), edits).result
    run = engine.run(engine.parse(MODEL), f"{edits},QuantizeInt8", inputs=FEEDS)
    assert engine.to_onnx(run.result) == engine.to_onnx(engine.run(edited, "QuantizeInt8", inputs=by_hand).result)
    assert run[-1].conditions and run.precision(FEEDS).db > 25


@pytest.mark.parametrize("edits", EDITS)
def test_values_and_times_after_edits(edits, monkeypatch):
    monkeypatch.setattr("passlens.engine.debug.explaining.latency._BUDGET", 0)
    run, expected = engine.run(engine.parse(MODEL), edits), EDITS[edits](FEEDS[0]["x"])
    np.testing.assert_equal(dict(run.inputs_at(2, FEEDS)[0]), expected)
    np.testing.assert_equal(dict(ValueStore(run, FEEDS).feed(Snapshot(run.result, 2))), expected)
    assert not run.latencies(runtime="numpy").failures and run.profile(FEEDS, "numpy").seconds


def test_seeded_inputs_stay_seeded_through_an_edit():
    verdict = engine.run(engine.parse(MODEL), "FreeBatch,QuantizeInt8(min_db=10)").verify(judge="numpy")
    assert any("seeded inputs say little" in each for each in verdict.warnings)
