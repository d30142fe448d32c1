"""The elements around the cursor, and the links that move it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from passlens.engine.debug.values.elements import Index, index_text
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.pages.exhibits import Grid, GridCell
from passlens.engine.view.pages.page import Line, Span, Tinted, line
from passlens.engine.view.steps.planes import Plane

_ROWS = 6
_FLOAT_COLUMNS = 4
_BYTE_COLUMNS = 7
_CELL_WIDTH = 48  # pixels


def go_to(index: Index, label: str = "") -> Action:
    return Action(label or index_text(index), "go_to_element", index_text(index))


def brief_number(number: Any) -> str:
    """A number in about eight characters at most."""
    if isinstance(number, str):
        return wording.elide(number, _CELL_WIDTH, 11)
    if isinstance(number, complex):
        return f"{number:.2g}"
    if number != number:
        return "NaN"
    if isinstance(number, int) and abs(number) < 10**7:
        return str(number)
    is_plain = not number or 0.01 <= abs(number) < 10**4
    return (
        f"{number:.4g}"[:8] if is_plain else f"{number:.2e}".replace("e-0", "e-").replace("e+0", "e").replace("+", "")
    )


def _columns(plane: Plane) -> int:
    return _BYTE_COLUMNS if plane.elements.at(plane.cursor).dtype in (np.int8, np.uint8) else _FLOAT_COLUMNS


def grid_of(plane: Plane, change: Plane | None) -> Grid:
    """The grid of elements around the cursor, with those that `change` differs in marked. A vector wraps into rows."""
    is_vector = len(plane.axes) < 2
    row, column = plane.place
    across = _columns(plane)
    if is_vector:
        top, left = row - row % (_ROWS * across), 0
        rows, columns = slice(top, top + _ROWS * across), slice(0, 1)
    else:
        top, left = row - row % _ROWS, column - column % across
        rows = slice(top, top + _ROWS)
        columns = slice(left, left + across)
    part = plane.read(rows, columns)
    differs = change.read(rows, columns) != 0 if change else np.zeros(part.shape, bool)

    def cell(y: int, x: int) -> GridCell:
        index = plane.index_at(top + y, left + x)
        text = brief_number(part.item(y, x))
        role = "bad" if text in ("NaN", "inf", "-inf") else "warning" if differs[y, x] else "text"
        return GridCell(text, role, "tint" if index == plane.cursor else "", go_to(index))

    cells = [[cell(y, x) for x in range(part.shape[1])] for y in range(part.shape[0])]
    if is_vector:
        body = [
            [GridCell(str(top + y), fill="band"), *(each for (each,) in cells[y : y + across])]
            for y in range(0, len(cells), across)
        ]
        heads = [f"+{x}" for x in range(len(body[0]) - 1)]
    else:
        body = [[GridCell(str(top + y), fill="band"), *each] for y, each in enumerate(cells)]
        heads = [str(left + x) for x in range(part.shape[1])]
    return Grid([[GridCell(head, fill="band") for head in ("", *heads)], *body])


def axis_pickers(plane: Plane) -> Iterator[Line]:
    """For each axis, links that move along it: by a page for the rows and the columns, and by one for the others."""
    across = _columns(plane)
    strides = dict(zip(plane.axes, (_ROWS, across) if len(plane.axes) > 1 else (_ROWS * across,), strict=False))
    roles = dict(zip(plane.axes, ("rows", "columns"), strict=False)) if len(plane.axes) > 1 else {}
    for axis, (at, size) in enumerate(zip(plane.cursor, plane.elements.shape, strict=True)):
        if size < 2:
            continue
        stride = strides.get(axis, 1)
        back: Span = go_to(plane.moved({axis: at - stride}).cursor, "◀ ") if at else Tinted("◀ ", "rule")
        on: Span = go_to(plane.moved({axis: at + stride}).cursor, " ▶") if at < size - 1 else Tinted(" ▶", "rule")
        pair = sorted((axis, min(plane.axes, key=lambda other: abs(other - axis))))
        role = (
            Tinted(roles.get(axis, ""))
            if axis in plane.axes
            else Action("show", "choose_plane", index_text(tuple(pair)))
        )
        yield line(f"axis {axis}", back, on, f"  {at}", Tinted(f" of {size:,}  "), role)
