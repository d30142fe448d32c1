import json

import pytest

from passlens import engine
from passlens.engine.debug.explaining import latency
from passlens.engine.errors import ExecutionError
from passlens.engine.view.scene import Box

MODEL = (
    'fn main(%x: f32[1, 8, 8, 4]) { Neg(Neg(Conv(%x, random f32[4, 3, 3, 4], layout="NHWC", weight_layout="OHWI"))) }'
)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(latency, "_BUDGET", 0)


def clocked(monkeypatch, *times):
    """Has the measurements give these times in turn."""
    left = iter(times)
    monkeypatch.setattr(latency, "least_seconds", lambda *_: next(left))


def test_a_change_counts_only_if_every_round_shows_it(monkeypatch):
    run = engine.run(engine.parse(MODEL))
    clocked(monkeypatch, 1, 2, 1, 1.5, 1, 1.2)
    assert run.latencies(runtime="numpy").changes == {len(run): 0.5}
    clocked(monkeypatch, 1, 2, 1, 1.01)
    assert run.latencies(runtime="numpy").changes == {}


def test_the_runtimes_kernel_counts_for_the_node_that_export_lowered():
    run = engine.run(engine.parse(MODEL))
    found = run.profile()
    assert found.runtime == "ONNX Runtime"
    assert [run.result[id].op.label for id in found.seconds] == ["Conv"]


def test_a_model_that_never_runs_has_no_latency():
    def refuse(path, feed):
        raise ValueError("no device")

    with pytest.raises(ExecutionError, match=r"cannot be timed.*no device"):
        engine.run(engine.parse(MODEL)).latencies(runtime=refuse)


def test_the_command_lists_each_pass_and_node(passlens):
    found = json.loads(passlens("latency", "example:convnet", "--json").stdout)
    assert found["passes"][0]["name"] == "As loaded" and all(each["seconds"] > 0 for each in found["passes"])
    assert any("conv" in each["node"] for each in found["nodes"])


def test_a_slower_pass_is_red_in_the_window(monkeypatch):
    from passlens.engine.view.control.opening import Opening
    from passlens.engine.view.session import Session

    clocked(monkeypatch, *[1, 2] * 3)
    session = Session()
    session.open(Opening(engine.parse("fn main(%x: f32[4]) { Exp(Neg(Neg(%x))) }")))
    session.wait()
    session.do("measure_latency")
    session.wait()
    details = [each for row in session.passes.rows() for each in row.details]
    assert ("latency +100%", "bad") in [each[:2] for each in details]
    assert any(getattr(shape, "fill", "") == "bad" for shape in session.charts.plots(Box(0, 0, 800, 200))[0].shapes)
    session.close()
