"""Phases: the order of turns, their events, and the stop for passes that undo each other."""

import pytest

from passlens.engine.driver import Strategy
from passlens.engine.errors import PassError
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import Pipeline, RulePass, op, rule
from passlens.engine.rewrite.phases import Phase, ProgressReporter
from support.rewriting import rewritten

MODEL = "fn main(%x: f32[2]) { Sin(%x) }"


def renaming(old, new):
    rename = rule(op[(old,)]("x"))(lambda b, x: getattr(b, new)(x))
    return type(f"{old}To{new}", (RulePass,), {"rules": (rename,)})()


class Log(ProgressReporter):
    def __init__(self):
        self.events = []

    def phase_begin(self, strategy, module):
        self.events.append(strategy.value)

    def pass_begin(self, name):
        self.events.append(name)

    def pass_end(self, name, changed, module):
        self.events[-1] += f" -> {module.result.op.name}" * changed

    def phase_end(self):
        self.events.append("end")


@pytest.mark.parametrize(
    ("strategy", "events"),
    [
        (Strategy.RESTART, "restart, CosToTan, SinToCos -> Cos, CosToTan -> Tan, CosToTan, SinToCos, CosToExp, end"),
        (Strategy.SATURATE, "saturate, CosToTan, SinToCos -> Cos, CosToExp -> Exp, CosToTan, SinToCos, CosToExp, end"),
    ],
)
def test_the_strategy_decides_which_pass_gets_there_first(strategy, events):
    log = Log()
    Phase([renaming("Cos", "Tan"), renaming("Sin", "Cos"), renaming("Cos", "Exp")], strategy, log)(parse(MODEL))
    assert ", ".join(log.events) == events


def test_a_run_lists_only_the_passes_that_had_work():
    run = rewritten(MODEL, Pipeline([Phase([renaming("Exp", "Log"), renaming("Sin", "Cos")])]))
    assert [record.name for record in run.passes] == ["SinToCos"]


@pytest.mark.parametrize("strategy", [Strategy.RESTART, Strategy.SATURATE, Strategy.CYCLE])
def test_passes_that_undo_each_other_are_named(strategy):
    with pytest.raises(PassError, match="CosToSin and SinToCos undo each other"):
        Phase([renaming("Exp", "Log"), renaming("Sin", "Cos"), renaming("Cos", "Sin")], strategy)(parse(MODEL))
