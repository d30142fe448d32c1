"""`passlens exec`."""

from __future__ import annotations

from pathlib import Path

import click

from passlens.engine import compute, find_nan
from passlens.engine.debug.sources import SAVED_RUN
from passlens.engine.debug.values.elements import stored
from passlens.engine.debug.values.statistics import statistics_of
from passlens.engine.debug.verifying.feeds.archives import flattened, write_arrays
from passlens.engine.errors import ExportError
from passlens.engine.formats import files, readable_endings
from passlens.engine.ir import Tensor
from passlens.workbench.cli.options import OUTPUT, ModelRequest, at_step, model_options, module_at
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo


@click.command("exec")
@model_options()
@click.option("--outputs", type=OUTPUT, metavar="OUT.npz", help="Where to write the results, by output name.")
@click.option(
    "--value",
    "values",
    multiple=True,
    metavar="NAME",
    help="Report this weight or activation instead of the outputs. Repeatable.",
)
@click.option("--find-nan", "finds_nan", is_flag=True, help="Name the nodes at which NaNs and infinities first appear.")
@at_step
def command(
    request: ModelRequest, outputs: Path | None, values: tuple[str, ...], finds_nan: bool, step: int | None
) -> None:
    """Run a model in the numpy executor. Without --inputs, it uses seeded random inputs."""
    if outputs and outputs.suffix.lower() in (*readable_endings(), SAVED_RUN):
        raise ExportError(f"--outputs {outputs} is named like a model; end its name with .npz")
    run = request.run("none")
    module = module_at(run, step)
    inputs = run.inputs_at(len(run) if step is None else step, request.inputs)
    if outputs:
        files.check_output(outputs)
    if finds_nan:
        for line in [*map(str, find_nan(module, inputs))] or ["No activation is NaN or infinite on these inputs."]:
            echo(line)
        if not (values or outputs):
            return
    results = compute(module, inputs, values=values)
    if outputs:
        write_arrays(outputs, results)
    rows = [(name, Tensor(array).type, statistics_of(stored(array))) for name, array in flattened(results)]
    echo_table("<<<", ("Value" if values else "Output", "Type", "Range"), rows)
