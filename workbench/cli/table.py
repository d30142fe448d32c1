"""Plain columns. Loading a table library would take longer than optimising a small model."""

from __future__ import annotations

from collections.abc import Sequence

import click


def echo_table(align: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """`align` has a `<` or a `>` for each column."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip() for row in cells]
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))
