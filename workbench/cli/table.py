"""Tables as plain columns. Loading a table library would take longer than optimising a small model."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.workbench.cli.terminal import echo, plain, styled


def echo_table(align: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table. `align` has a `<` or a `>` for each column."""
    cells = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip() for row in cells]
    echo(styled(lines[0], bold=True), "".join(f"\n{line}" for line in lines[1:]))
