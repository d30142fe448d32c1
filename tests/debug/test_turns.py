"""A rewrite inside a loop is checked on several turns."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import op, rule
from support.verdicts import status_of


@rule(op.Abs("x"))
def drop_abs(b, x):
    return x


@rule(op.Abs("x"))
def spell_abs(b, x):
    return b.Max(x, b.Neg(x))


def loop(signs):
    """Abs reads a negative number on the turns whose sign is -1. Only the last turn reaches the output."""
    body = f"(%go, Add(%x, Abs(Gather(f32{signs}, %i))))"
    turn = f"fn (%i: i64[], %go: bool[], %v: f32[2]) {{ {body} }}"
    return parse(f"fn main(%x: f32[2]) {{ Loop(i64({len(signs)}), _, %x, {turn}) }}")


@pytest.mark.parametrize("signs", [[-1, 1, 1, 1], [1, 1, -1, 1], [1] * 10 + [-1] * 10 + [1] * 10])
def test_a_fault_is_seen_on_an_earlier_turn(signs):
    feed = {"x": np.array([1, 2], "f")}
    finding = engine.run(loop(signs), [drop_abs]).culprit(feed)
    assert finding.step.number == 1 and "before the last iteration" in finding.verdict.reason
    assert engine.run(loop(signs), [spell_abs]).verify(feed).holds


def test_the_reproducer_has_the_values_of_that_turn(tmp_path, monkeypatch):
    reproducer = engine.run(loop([-1, 1, 1]), [drop_abs]).culprit().reproducer(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert status_of(reproducer.command) == 1
