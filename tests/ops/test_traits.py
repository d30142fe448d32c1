"""Traits are true of the kernels, a user's operator takes part through them, and a name is given once."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from passlens import engine
from passlens.engine import ops
from passlens.engine.debug.recording.user_rules import load_rules
from passlens.engine.errors import PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.ir import OPERATORS, Operator, Scaling
from passlens.engine.passes import all_passes, find_pass
from passlens.engine.rewrite.passes import PASSES

ENGINE = Path(ops.__file__).parents[1]
OURS = {name: kind for name, kind in OPERATORS.items() if kind.__module__.startswith("passlens.")}
ELEMENTWISE = [kind for kind in OURS.values() if issubclass(kind, ops.Elementwise)]
X, Y = np.random.default_rng(0).normal(size=(2, 50))
RULE_FILE = """
from passlens.engine.ir import Operator
from passlens.engine.rewrite import op, rule

class Doubled(Operator):
    def infer(self, x): return x
    def run(self, x): return x * {gain}

@rule(op.Add("x", "x"))
def double(b, x):
    return b.Doubled(x)
"""


@pytest.fixture(autouse=True)
def _own_registries():
    all_passes()
    with patch.dict(OPERATORS._entries), patch.dict(PASSES._entries):
        yield


def test_every_operator_is_importable_from_ops():
    assert {name: getattr(ops, name, None) for name in OURS} == OURS
    seen_by_type_checkers = re.findall(r"from (\S+) import \*", Path(ops.__file__).read_text("utf-8"))
    assert {kind.__module__ for kind in OURS.values()} <= set(seen_by_type_checkers)


def test_the_engine_tells_operators_apart_with_isinstance():
    other_ways = re.compile(r"type\([^()]*\bop\) is (not )?[A-Z]|\bop\.name (==|!=|in|not in) ")
    assert [file.name for file in ENGINE.rglob("*.py") if other_ways.search(file.read_text("utf-8"))] == []


def test_only_the_view_reads_the_family():
    readers = {
        file.relative_to(ENGINE).parts[0] for file in ENGINE.rglob("*.py") if ".family" in file.read_text("utf-8")
    }
    assert readers == {"view"}


@pytest.mark.parametrize("kind", [kind for kind in ELEMENTWISE if kind.scaling is not Scaling.NONE])
def test_a_factor_passes_as_declared(kind):
    operands = [X] if issubclass(kind, ops.Unary) else [X, Y]
    s = 3 if kind.scaling is Scaling.POSITIVE else -3
    ways = {Scaling.ALL: [(s, s)], Scaling.EITHER: [(s, 1), (1, s)]}.get(kind.scaling, [(s, 1)])
    for factors in ways:
        np.testing.assert_allclose(kind().run(*map(np.multiply, operands, factors)), s * kind().run(*operands))


@pytest.mark.parametrize("kind", [kind for kind in ELEMENTWISE if kind.exponents])
def test_exponents_are_as_declared(kind):
    operands = np.abs([X, Y])[: len(kind.exponents)]
    np.testing.assert_allclose(kind().run(*operands), np.prod(operands.T**kind.exponents, axis=1))


@pytest.mark.parametrize("kind", [kind for kind in ELEMENTWISE if kind.defined_on])
def test_nan_lies_just_outside_the_declared_bounds(kind):
    low, high = kind.defined_on
    with np.errstate(all="ignore"):
        assert np.isnan(kind().run(np.array([low - 0.1, low, high, high + 0.1]))).tolist() == [1, 0, 0, high < np.inf]


@pytest.mark.parametrize(
    ("pipeline", "body"),
    [
        ("default", "Mul(Ramp(MatMul(%x, random f32[3, 3])), 2.0)"),
        ("default", "MatMul(Ramp(Mul(%x, f32[1, 2, 3])), random f32[3, 3])"),
        ("BackwardFoldScaleAxis", "Mul(Ramp(MatMul(%x, random f32[3, 3])), f32[1, 2, 3])"),
    ],
)
@pytest.mark.parametrize("declared", [Scaling.NONE, Scaling.POSITIVE])
def test_a_scale_passes_a_users_operator_that_declares_it(pipeline, body, declared):
    class Ramp(Operator):
        pointwise = True
        scaling = declared

        def infer(self, x):
            return x

        def run(self, x):
            return np.maximum(x, x / 4)

    before = parse(f"fn main(%x: f32[2, 3]) {{ {body} }}")
    after = find_pass(pipeline)()(before)
    assert any(isinstance(node.op, ops.Mul) for node in after.nodes.values()) == (declared is Scaling.NONE)
    feed = {"x": X[:6].reshape(2, 3).astype("f")}
    np.testing.assert_allclose(*(engine.compute(each, feed)["output"] for each in (before, after)), rtol=1e-5)


def test_a_users_operator_cannot_replace_ours_even_if_it_comes_first():
    program = """
from passlens.engine.ir import OPERATORS, Operator
try:
    class Gelu(Operator): pass
except Exception as error:
    print(error, OPERATORS["Gelu"].__module__)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "Gelu is already taken by Gelu of passlens" in said and "passlens.engine.ops" in said


@pytest.mark.parametrize("name", ["FoldConstant", "fold_constant", "Default"])
def test_a_users_pass_cannot_replace_ours_in_any_spelling(name):
    ours = find_pass(name)
    with pytest.raises(PasslensError, match="already taken"):
        type(name, (find_pass("InferType"),), {"example": "fn main() { 1 }", "__module__": "mine"})
    assert find_pass(name) is ours


def test_a_cell_may_run_again_but_another_module_may_not_take_its_names():
    cell = RULE_FILE + "from passlens.engine.rewrite import Pass\nclass Mine(Pass): example = 'fn main() {{ 1 }}'"
    for gain in (2, 3):
        exec(cell.format(gain=gain), names := {"__name__": "__main__"})
        assert (OPERATORS["Doubled"]().run(1), find_pass("mine")) == (gain, names["Mine"])
    with pytest.raises(PasslensError, match="already taken by Doubled of __main__"):
        exec(cell.format(gain=4), {"__name__": "other"})


def test_a_rule_file_may_be_imported_and_reloaded_and_its_runs_still_open(tmp_path):
    file, model = tmp_path / "mine.py", parse("fn main(%x: f32[2]) { Add(%x, %x) }")
    file.write_text(RULE_FILE.format(gain=5))
    runpy.run_path(str(file))
    engine.run(model, load_rules(file)).save(tmp_path / "saved.plrun")
    file.write_text(RULE_FILE.format(gain=2))
    load_rules(file)
    reopened = engine.run(tmp_path / "saved.plrun")
    assert engine.compute(reopened.result, {"x": np.ones(2, "f")})["output"].tolist() == [2, 2]
