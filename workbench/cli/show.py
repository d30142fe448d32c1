"""`passlens show`."""

from __future__ import annotations

from pathlib import Path

import click

from passlens.engine.formats.text import to_text
from passlens.workbench.cli.options import FILE, Request, at_step, model_options


@click.command("show")
@model_options()
@at_step
@click.option("-o", "--output", type=FILE, metavar="FILE", help="An .svg, .dot, .html or .ir file.")
def command(request: Request, step: int | None, output: Path | None) -> None:
    """Print a model as IR text, or draw it. Without --step, it is shown as the pipeline leaves it."""
    run = request.run("none")
    click.echo(to_text(run.result if step is None else run.module_at(step)))
