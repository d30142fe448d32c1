"""`passlens diff`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import click

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.comparing.summary import operator_changes
from passlens.engine.debug.run import VerifyOptions
from passlens.engine.debug.sources import open_comparison
from passlens.engine.debug.values.weight_changes import ChangedElements, changed_elements, changed_weights
from passlens.workbench.cli.options import as_json, checking_options, input_options, warn_if_broken
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import (
    culprit_json,
    echo_diff,
    echo_field,
    echo_precision,
    echo_verdict,
    exit_by,
    node_name,
    verdict_json,
)
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo, echo_json

_KINDS = {"-": "removed", "~": "changed", "+": "added"}
_SHOWN = 10


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@input_options
@click.option("--verify", is_flag=True, help="Run both models, and name the first node of B that goes wrong.")
@click.option("--all", "show_all", is_flag=True, help=f"List every change, not only the first {_SHOWN} of each kind.")
@checking_options
@as_json
def command(
    first: str,
    second: str,
    dims: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    inputs: Path | tuple[Path, ...] | None,
    verify: bool,
    show_all: bool,
    checking: VerifyOptions,
    as_json: bool,
) -> None:
    """Compare two models. B may be what another optimiser made of A."""
    with progress_bar() as report:
        report("Matching", 0, None)
        run = open_comparison(first, second, dims, shapes).execute()
        finding = run.culprit(inputs, partial(report, "Checking"), **checking) if verify or inputs or checking else None
    warn_if_broken(first, run.start)
    warn_if_broken(second, run.result)
    diff = run.diff()
    if as_json:
        checked = (
            {"culprit": None}
            if finding is None
            else {"culprit": culprit_json(finding), "verdict": verdict_json(finding.verdict)}
        )
        echo_json(_as_json(diff) | checked, finding.verdict.warnings if finding is not None else ())
    else:
        _echo_changes(diff, None if show_all else _SHOWN)
        if finding is not None:
            click.echo()
            echo_verdict("Outputs", finding.verdict)
            if finding.precision:
                echo_precision(finding.precision, f"`{shlex.join(['passlens', 'precision', first, second])}`")
            elif finding.node:
                echo_field("Culprit", f"{finding.node} is the first node of B to go wrong", "red")
                for entry in (entry for entry in diff.entries() if entry.mark == "~" and entry.node == finding.node):
                    echo_field("", "; ".join(entry.details))
    exit_by(None if finding is None else finding.verdict)


def _as_json(diff: Diff) -> dict[str, object]:
    entries = diff.entries()
    listed = {
        kind: [
            {"node": node_name(entry.node), "operator": entry.node.op.label, "details": entry.details}
            for entry in entries
            if entry.mark == mark
        ]
        for mark, kind in _KINDS.items()
    }
    weights = [
        {
            "weight": name,
            "elements": change.size,
            "differing": change.differing,
            "worst": change.worst._asdict(),
            "first": [element._asdict() for element in change.first],
        }
        for name, change in _weights(diff)
    ]
    return {"nodes": {"before": diff.before.call_count, "after": diff.after.call_count}, **listed, "weights": weights}


def _weights(diff: Diff) -> Iterator[tuple[str, ChangedElements]]:
    """Each weight that kept its shape and changed its elements, once however many nodes read it."""
    distinct = {(each.before.id, each.after.id): each for each in changed_weights(diff)}
    for reader, position, before, after in distinct.values():
        if change := changed_elements(before.tensor, after.tensor):
            yield after.node.value_name or f"input {position} of {node_name(reader)}", change


def _echo_weights(diff: Diff, limit: int | None) -> None:
    weights = _weights(diff)
    for name, change in islice(weights, limit):
        echo(f"{name}: {change}")
        listed = change.first if change.differing == len(change.first) else ()
        for line in listed or [f"first {change.first[0]}", f"worst {change.worst}"]:
            echo(f"  {line}")
        click.echo()
    if next(weights, None):
        click.echo("More weights differ; --all lists them.\n")


def _echo_changes(diff: Diff, limit: int | None) -> None:
    if operators := [(name, a, b, f"{b - a:+}") for name, a, b in operator_changes(diff.before, diff.after)]:
        echo_table("<>>>", ("Operator", "A", "B", ""), operators)
        click.echo()
    counts = Counter(entry.mark for entry in diff.entries())
    if counts:
        echo_diff(diff, limit)
        click.echo()
        _echo_weights(diff, limit)
    changes = ", ".join(f"{counts[mark]:,} {kind}" for mark, kind in _KINDS.items() if counts[mark])
    summary = f"{changes} (matches are inferred)" if changes else "no node differs"
    click.echo(f"{diff.before.call_count:,} → {diff.after.call_count:,} nodes: {summary}")
