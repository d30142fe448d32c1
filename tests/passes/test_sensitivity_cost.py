"""The guard on step functions walks a graph once, however many rules ask."""

from passlens import engine
from passlens.engine.analysis.sensitivity import Sensitivity
from passlens.engine.formats.text import parse


def test_each_value_is_visited_once_in_a_sweep(monkeypatch):
    visits, flows = [], Sensitivity._flows
    monkeypatch.setattr(Sensitivity, "_flows", lambda self, value: visits.append(value.id) or flows(self, value))
    steps = "\n".join(f"%v{i + 1} = Abs(Mul(Div(%v{i}, 3.0), 7.0))" for i in range(300))
    run = engine.run(parse(f"fn main(%v0: f32[n]) {{ {steps}\n Floor(%v300) }}"), "FoldAffine")
    assert run.result.call_count >= 900
    assert 0 < len(visits) <= 1000
