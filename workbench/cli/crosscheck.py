"""`passlens crosscheck`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from passlens import engine
from passlens.workbench.cli.culprit import repro_option
from passlens.workbench.cli.options import FEED, as_json, input_options, tolerance_options
from passlens.workbench.cli.plugins import ListingOption, runner_names
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import echo_field, echo_verdict, exit_by, node_name, repro_json, verdict_json
from passlens.workbench.cli.terminal import echo_json


@click.command("crosscheck")
@click.argument("model")
@click.option(
    "--runtime",
    cls=ListingOption,
    names=runner_names,
    metavar="NAME",
    help="The runtime to check: {}. By default, the one for the model's format.",
)
@click.option("--tensors", type=FEED, metavar="PATH", help="Check tensors that a device dumped, instead of a runtime.")
@input_options
@tolerance_options
@repro_option
@as_json
def command(
    model: str,
    runtime: str | None,
    tensors: Path | None,
    dims: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    inputs: Path | None,
    checking: dict[str, Any],
    repro: Path | None,
    as_json: bool,
) -> None:
    """Name the first node that a runtime computes differently.

    The runtime runs at its default settings, and is compared with passlens's numpy executor.
    """
    with progress_bar() as report:
        module = engine.load(model, dims, shapes)
        progress = partial(report, "Comparing")
        found = engine.crosscheck(module, runtime, inputs, tensors=tensors, progress=progress, **checking)
        reproducer = found.reproducer(repro) if found and repro else None
    node, effect = found.node, found.effect
    if as_json:
        culprit = node and {
            "node": node_name(node),
            "operator": node.op.label,
            "verdict": effect and verdict_json(effect),
        }
        document = {"culprit": culprit, "verdict": verdict_json(found.verdict), "repro": repro_json(reproducer)}
        echo_json(document, found.verdict.warnings)
    else:
        echo_field("Compared", f"{found.subject} against the executor")
        echo_verdict("Values" if tensors else "Outputs", found.verdict)
        if node and effect:
            echo_field("Culprit", f"{node} is the first node that is computed differently", "red")
            echo_verdict("Effect", effect)
        if reproducer:
            echo_field("Repro", reproducer)
    exit_by(found.verdict)
