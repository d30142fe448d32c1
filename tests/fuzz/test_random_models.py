"""A short seeded run of the fuzzer, and proof that it can fail."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from fuzz.judge import faithful_passes
from fuzz.shrinking import fault_of, shrunk
from fuzz.specimens import specimen
from passlens import engine
from passlens.engine.passes.simplify import transposes

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "fuzz.py"


def test_pipelines_keep_random_models_valid_and_the_same(tmp_path):
    """Without the examples, so that editing one does not change every model."""
    command = [sys.executable, SCRIPT, "--count", "350", "--no-examples", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) models, 0 faults", done.stdout)[1]) > 340


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(transposes, "transposed", lambda b, x, perm: x)
    failing = next(found for found in map(specimen, range(500)) if fault_of(found, "default"))
    small, _ = shrunk(failing, "default")
    assert "Transpose" in str(small.model)
    assert len(small.model.graph.node) <= 4


@pytest.mark.parametrize("name", [each.name for each in faithful_passes()])
def test_no_rewrite_of_an_example_is_accused(name):
    assert not any(verdict.differs for verdict in engine.run(f"example:{name}").verdicts().values())
