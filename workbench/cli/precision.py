"""`passlens precision`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from passlens import engine
from passlens.engine.debug.verifying.losses.report import LayerLoss, Precision, db_text
from passlens.workbench.cli import DIFFERS, NOT_CHECKED
from passlens.workbench.cli.options import as_json, input_options
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import echo_field, json_number, node_name
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo_json

_SHOWN, _DETAILED = 10, 3


@click.command("precision")
@click.argument("first", metavar="A")
@click.argument("second", metavar="[B]", required=False)
@input_options
@click.option("--min-db", type=float, help="The accuracy to keep. It sets the nodes to exclude, and the exit status.")
@click.option("--all", "show_all", is_flag=True, help=f"List every layer, not only the {_SHOWN} most harmful.")
@as_json
def command(
    first: str,
    second: str | None,
    dims: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    inputs: Path | tuple[Path, ...] | None,
    min_db: float | None,
    show_all: bool,
    as_json: bool,
) -> None:
    """Rank the layers that lose accuracy in float16 or int8.

    B is any tool's float16 or quantised version of A. With A alone, it predicts what will overflow or suffer.
    """
    with progress_bar() as report:
        report("Reading", 0, None)
        model, progress = engine.load(first, dims, shapes), partial(report, "Measuring")
        found = engine.explain_precision(model, second, inputs, min_db=min_db, progress=progress)
    if as_json:
        echo_json(_as_json(found), found.warnings)
    else:
        _echo(found, None if show_all else _SHOWN)
    if min_db is not None and second and (found.db < min_db or found.is_seeded):
        raise click.exceptions.Exit(DIFFERS if found.db < min_db else NOT_CHECKED)


def _echo(found: Precision, limit: int | None) -> None:
    if found.is_prediction:
        echo_field(
            "Float16",
            found.blame if found.first_overflow else "no value overflows on these inputs",
            "red" if found.first_overflow else None,
        )
        echo_field(
            "Int8",
            f"with plain static quantisation, {found.accuracy}" if found.ranked else "no layer has weights to quantise",
        )
    else:
        echo_field("Outputs", found.accuracy)
        echo_field("Overflow" if found.first_overflow else "Harm", found.blame, "red" if found.culprit else None)
    echo_field("Feeds", found.coverage)
    for warning in found.warnings:
        echo_field("Warning", warning, "yellow")
    if found.layers:
        click.echo()
        header = "Layer", "Operator", "Alone", "Share", "Own", "Total", "Range", "Cause"
        echo_table("<<>>>>><", header, [_row(layer) for layer in found.layers[:limit]])
        if limit is not None and len(found.layers) > limit:
            click.echo(f"and {len(found.layers) - limit:,} more; --all lists them")
        click.echo("Alone is the accuracy of the outputs if only that layer is in lower precision.")
        click.echo("Own is that of its result, and Total is the same with the errors that it inherits.")
    _echo_grids(found.ranked[: limit and _DETAILED])
    if found.exclude or found.exclude_from_float16:
        click.echo()
    if found.exclude_from_float16:
        echo_field("Exclude", "from float16:")
        click.echo(json.dumps(list(found.exclude_from_float16)))
    if found.exclude:
        echo_field("Exclude", f"{'from int8, ' if found.is_prediction else ''}{found.promise}:")
        click.echo(json.dumps(list(found.exclude)))


def _row(layer: LayerLoss) -> list[str]:
    return [
        layer.name,
        layer.node.op.label,
        layer.alone_text,
        layer.share_text,
        layer.own_text,
        layer.whole_text,
        layer.range_text,
        layer.cause,
    ]


def _echo_grids(layers: Sequence[LayerLoss]) -> None:
    rows = [
        (
            layer.name,
            grid.role,
            grid.range_text,
            f"{grid.least:.3g} to {grid.greatest:.3g}",
            f"{grid.clipped:.2%}",
            f"{grid.levels - grid.levels_used:,} of {grid.levels:,}",
            db_text(grid.db),
            f"{grid.outliers_text}, up to {grid.outlier_factor:.0f}×" if grid.outliers else "",
        )
        for layer in layers
        for grid in layer.grids
    ]
    if rows:
        click.echo()
        header = "Layer", "Grid of", "Grid", "Elements", "Clipped", "Wasted levels", "Keeps", "Outlier channels"
        echo_table("<<>>>>><", header, rows)


def _as_json(found: Precision) -> dict[str, Any]:
    return {
        "prediction": found.is_prediction,
        "db": json_number(found.db),
        "outputs": [_numbers(each._asdict()) for each in found.outputs],
        "first_overflow": found.first_overflow and node_name(found.first_overflow.node),
        "layers": list(map(_layer_json, found.layers)),
        "exclude": found.exclude,
        "db_if_excluded": json_number(found.db_if_excluded),
        "exclude_from_float16": found.exclude_from_float16,
        "feeds": {"outputs": found.feeds, "layers": found.layer_feeds, "seeded": found.is_seeded},
        "paired": found.paired,
        "unpaired": list(map(node_name, found.unpaired)),
    }


def _layer_json(layer: LayerLoss) -> dict[str, Any]:
    figures = {name: getattr(layer, name) for name in ("db", "share", "own_db", "whole_db", "low", "high")}
    return {
        "node": node_name(layer.node),
        "operator": layer.node.op.label,
        "nodes": list(map(node_name, layer.nodes)),
        "node_in_b": layer.counterpart and node_name(layer.counterpart),
        **_numbers(figures),
        "measured_alone": layer.is_exact,
        "cause": layer.cause,
        "overflow": layer.overflow and _numbers(layer.overflow._asdict()),
        "grids": [_numbers(grid._asdict()) for grid in layer.grids],
    }


def _numbers(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: json_number(value) for name, value in fields.items() if name != "value_id"}
