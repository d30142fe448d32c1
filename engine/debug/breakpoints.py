"""Breakpoints for `Run.next_stop`. Any function from a `Step` to a bool is a breakpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from passlens.engine.debug.explaining.history import History
from passlens.engine.debug.explaining.peaks import Peaks
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.verifying.verdict import Verdict

Breakpoint: TypeAlias = Callable[[Step], bool]


def on_pass(name: str) -> Breakpoint:
    """The first rewrite of each turn that a pass takes."""
    return lambda step: step.record.name.lower() == name.lower() and step.number == step.record.start + 1


def on_rule(name: str) -> Breakpoint:
    """Each rewrite by the rule of this name."""
    return lambda step: step.rewrite.rule == name


def on_node(history: History) -> Breakpoint:
    """Each rewrite that makes, changes or removes the node whose `run.history(node)` this is."""
    steps = {event.step for event in history.events}
    return lambda step: step.number in steps


def on_mismatch(verdicts: Mapping[int, Verdict]) -> Breakpoint:
    """Each rewrite that differs in `run.verdicts()`."""
    return lambda step: step.number in verdicts and verdicts[step.number].differs


def on_rising_peak(peaks: Peaks) -> Breakpoint:
    """Each rewrite after which `run.peaks()` is higher than before."""
    return lambda step: peaks[step.number - 1].known < peaks[step.number].known
