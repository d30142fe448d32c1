"""`passlens run`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from passlens.engine import formats
from passlens.engine.debug.run import Run
from passlens.engine.debug.summary import operator_changes
from passlens.engine.rewrite import LOSSY
from passlens.workbench.cli.options import FILE, Request, as_json, model_options
from passlens.workbench.cli.table import echo_table


@click.command("run")
@model_options()
@click.option("-o", "--output", type=FILE, metavar="OUT.onnx", help="Where to write the result.")
@click.option("--opset", type=int, help="The opset to target. A higher one allows more fusion.")
@as_json
def command(request: Request, output: Path | None, opset: int | None, as_json: bool) -> None:
    """Run a pipeline (`default` unless -p is given) and say what it changed."""
    run = request.run("default", opset)
    if output:
        formats.save(run.result, output)
    if as_json:
        click.echo(json.dumps(_as_json(run), indent=1))
    else:
        _echo_summary(run, output)


def _as_json(run: Run) -> dict[str, object]:
    return {
        "nodes": {"before": run.start.call_count, "after": run.result.call_count},
        "passes": [
            {"name": p.name, "rewrites": len(p.steps), "nodes": p.nodes, "seconds": p.seconds} for p in run.passes
        ],
        "operators": {name: {"before": a, "after": b} for name, a, b in operator_changes(run.start, run.result)},
    }


def _echo_summary(run: Run, output: Path | None) -> None:
    passes = [
        (p.name + " (lossy)" * (p.fidelity is LOSSY), f"{p.steps[0]}-{p.steps[-1]}", p.nodes, f"{1000 * p.seconds:.0f}")
        for p in run.passes
        if p.steps
    ]
    operators = [(name, a, b, f"{b - a:+}") for name, a, b in operator_changes(run.start, run.result)]
    for header, rows in (("Pass", "Steps", "Nodes", "ms"), passes), (("Operator", "Before", "After", ""), operators):
        if rows:
            echo_table("<>>>", header, rows)
            click.echo()
    written = f", written to {output}" if output else ""
    click.echo(f"{run.start.call_count:,} → {run.result.call_count:,} nodes in {len(run):,} rewrites{written}")
