"""`passlens why`."""

from __future__ import annotations

import click

from passlens.engine.debug.explaining.history import History
from passlens.engine.debug.run import Run
from passlens.engine.debug.why import Attempt
from passlens.workbench.cli.options import ModelRequest, as_json, at_step, model_options
from passlens.workbench.cli.reports import node_name
from passlens.workbench.cli.terminal import echo, echo_json, styled

_SHOWN = 5


@click.command("why")
@model_options()
@click.argument("node")
@at_step
@click.option("--all", "show_all", is_flag=True, help=f"List every rule that was tried, not only the nearest {_SHOWN}.")
@as_json
def command(request: ModelRequest, node: str, step: int | None, show_all: bool, as_json: bool) -> None:
    """Say what happened to NODE, and why rules did not fire there.

    NODE is a node's name, the name of its result, or its post-dfs index. It is looked at as the pipeline leaves it,
    or at --step, or just before the rewrite that removed it.
    """
    run = request.run("default")
    history = run.history(node, step)
    if step is None and history.survives and history.outcome:
        history = run.history(history.outcome, len(run))
    attempts = run.why(history.node, history.step)
    if as_json:
        events = [event._asdict() for event in history.events]
        rules = [_as_json(attempt) for attempt in attempts]
        echo_json({"node": node_name(history.node), "step": history.step, "history": events, "rules": rules})
        return
    _echo_history(run, history)
    if step is not None or history.survives:
        shown = attempts if show_all else [each for each in attempts[:_SHOWN] if each.is_near]
        for attempt in shown:
            _echo_attempt(attempt, history)
        if not shown:
            echo("\nNo rule comes near to matching this node.")
        if len(shown) < len(attempts):
            echo(styled(f"\n--all lists {len(attempts) - len(shown)} more rules that were tried.", dim=True))


def _echo_history(run: Run, history: History) -> None:
    echo(styled(history.node, bold=True), f": {history.node.type}, at step {history.step}")
    if history.past and history.origins:
        echo(f"  made from {', '.join(map(str, history.origins))}")
    for event in history.events:
        echo(f"  {event}")
    if not history.events:
        echo("  no rewrite touches it")
    for event in history.future[:1]:
        echo(styled(f"\n{run[event.step]}", bold=True))
        for condition in run[event.step].conditions:
            _echo_met(condition.expected)


def _echo_attempt(attempt: Attempt, history: History) -> None:
    at = "" if attempt.root == history.node else f" at {attempt.root}"
    echo(styled(f"\n{attempt.rule.name}", bold=True), f" ({attempt.pass_name}){at}")
    if attempt.rule.summary:
        echo(styled(f"  {attempt.rule.summary}", dim=True))
    if attempt.has_pattern and len(attempt.matched) > 1:
        _echo_met(f"the pattern fits {', '.join(map(str, attempt.matched[::-1]))}")
    for condition in attempt.met:
        _echo_met(condition.expected)
    if attempt.failed is None:
        echo(styled(f"  → {attempt.prospect}", fg="yellow"))
        return
    echo(styled(f"  ✗ {attempt.failed.failure}", fg="red"))
    if attempt.failed.found is not None:
        echo(styled(f"    found: {attempt.failed.found}", fg="red"))
    if attempt.alike:
        echo(styled(f"  The same condition stops {', '.join(attempt.alike)}.", dim=True))


def _echo_met(text: str) -> None:
    echo(styled("  ✓ ", fg="green"), text)


def _as_json(attempt: Attempt) -> dict[str, object]:
    failed = attempt.failed
    return {
        "rule": attempt.rule.name,
        "pass": attempt.pass_name,
        "matched": [node_name(ref) for ref in attempt.matched],
        "met": [condition.expected for condition in attempt.met],
        "expected": failed and failed.expected,
        "failure": failed and failed.failure,
        "found": None if failed is None or failed.found is None else str(failed.found),
        "alike": list(attempt.alike),
        "hindrance": attempt.hindrance or None,
    }
