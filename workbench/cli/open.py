"""`passlens [MODEL]`."""

from __future__ import annotations

from pathlib import Path

import click

from passlens.workbench.cli.options import OUTPUT, ModelRequest, at_step, model_options


@click.command("open")
@model_options(required=False)
@at_step
@click.option("--screenshot", type=OUTPUT, metavar="F.png", help="Save the window once the graph is drawn, and quit.")
def command(request: ModelRequest, step: int | None, screenshot: Path | None) -> None:
    """Open the app. This is what `passlens MODEL` does."""
    from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ

    GRAPHVIZ.start()  # it warms up while the rest is imported
    from passlens.engine.view.control.opening import Opening
    from passlens.workbench.app import launch

    opening = Opening(
        request.model,
        request.pipeline,
        request.rules or None,
        request.dims,
        request.shapes,
        request.skip,
        request.after,
        request.inputs,
        signature=request.signature,
        target=request.target,
    )
    raise SystemExit(launch(opening if request.model else None, step, request.inputs, screenshot))
