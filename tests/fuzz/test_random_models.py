"""A short seeded run of the fuzzer, and proof that it can fail."""

import pytest

from fuzz.judge import Judge, faithful_passes, random_pipeline
from fuzz.shrinking import fault_of, shrunk
from fuzz.specimens import specimen
from passlens import engine
from passlens.engine.passes.simplify import transposes

BATCH = 25


@pytest.mark.parametrize("first", range(0, 300, BATCH))
def test_pipelines_keep_random_models_valid_and_the_same(first):
    fired = set()
    for seed in range(first, first + BATCH):
        judge = Judge(specimen(seed))
        judge.check_executor()
        for pipeline in ("default", random_pipeline(judge.specimen, seed)):
            fired |= judge.check_pipeline(pipeline)
    assert len(fired) > 10


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(transposes, "transposed", lambda b, x, perm: x)
    failing = next(found for found in map(specimen, range(500)) if fault_of(found, "default"))
    small, _ = shrunk(failing, "default")
    assert "Transpose" in str(small.model)
    assert len(small.model.graph.node) <= 4


@pytest.mark.parametrize("name", [each.name for each in faithful_passes()])
def test_no_rewrite_of_an_example_is_accused(name):
    assert not any(verdict.differs for verdict in engine.run(f"example:{name}").verdicts().values())
