"""`passlens exec`."""

from __future__ import annotations

from pathlib import Path

import click

from passlens.engine import compute
from passlens.engine.debug.sources import SAVED_RUN
from passlens.engine.debug.verifying.feeds.archives import flattened, write_arrays
from passlens.engine.errors import ExportError
from passlens.engine.formats import files, readable_endings
from passlens.engine.ir import Tensor
from passlens.workbench.cli.options import OUTPUT, Request, model_options
from passlens.workbench.cli.table import echo_table


@click.command("exec")
@model_options()
@click.option("--outputs", type=OUTPUT, metavar="OUT.npz", help="Where to write the results, by output name.")
def command(request: Request, outputs: Path | None) -> None:
    """Run a model in the numpy executor. It is fed --inputs, or else seeded ones."""
    if outputs and outputs.suffix.lower() in (*readable_endings(), SAVED_RUN):
        raise ExportError(f"{outputs} is named like a model; end the name of the outputs with .npz")
    module = request.run("none").result
    if outputs:
        files.check_output(outputs)
    results = compute(module, request.inputs)
    if outputs:
        write_arrays(outputs, results)
    echo_table("<<", ("Output", "Type"), [(name, Tensor(array).type) for name, array in flattened(results)])
