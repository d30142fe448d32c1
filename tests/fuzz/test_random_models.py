"""A short seeded run of the fuzzer, and proof that it can fail."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fuzz.judge import Judge, faithful_passes
from fuzz.mutations import move_into_function
from fuzz.shrinking import fault_of, shrunk
from fuzz.sketch import Sketch
from fuzz.specimens import draw_feeds, settled
from passlens import engine
from passlens.engine.passes.simplify import transposes

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "fuzz.py"


def test_pipelines_keep_random_models_valid_and_the_same(tmp_path):
    """Without the examples, so that editing one does not change every model."""
    command = [sys.executable, SCRIPT, "--count", "200", "--no-examples", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) models, 0 faults", done.stdout)[1]) > 190


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(transposes, "transposed", lambda b, x, perm: x)
    g = Sketch(18)
    cube = g.Tanh(g.input("float32", [2, 2, 2]))
    model = g.model([g.Exp(g.Transpose(g.Transpose(cube, perm=[1, 0, 2]))), g.Abs(cube)])
    failing = settled(model, draw_feeds(model, random.Random(0)))
    assert fault_of(failing, "default").check == "exactness"
    small, _ = shrunk(failing, "default")
    assert [node.op_type for node in small.model.graph.node] == ["Transpose", "Transpose"]


@pytest.mark.parametrize("name", [each.name for each in faithful_passes()])
def test_no_rewrite_of_an_example_is_accused(name):
    assert not any(verdict.differs for verdict in engine.run(f"example:{name}").verdicts().values())


def test_a_loop_whose_body_has_lost_its_result_type_still_stacks():
    g = Sketch(21)
    results = g.loop(2, g.input("float32", [2]), lambda turn, state: [g.Neg(state), state])
    inner = g.model(results)
    move_into_function(inner, random.Random(0))
    found = settled(inner, draw_feeds(inner, random.Random(0)))
    assert Judge(found).check_pipeline("ToCPS,default")
