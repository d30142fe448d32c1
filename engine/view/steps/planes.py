"""The two axes of a tensor that are shown as rows and columns, and the element under the cursor."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.debug.values.elements import Block, Elements, Index
from passlens.engine.ir import Array
from passlens.engine.view.steps.readings import Facet, Readings, Viewpoint

#: An axis up to this long is taken for the colours of an image or the taps of a filter, and not shown unasked.
_SHORT_AXIS = 4


class Plane(NamedTuple):
    """The elements that differ from the cursor only along `axes`: two of them, or all that the tensor has."""

    elements: Elements
    cursor: Index
    axes: tuple[int, ...]

    @classmethod
    def on_show(cls, readings: Readings, viewpoint: Viewpoint) -> Plane:
        facet = readings.facet(viewpoint.side, viewpoint.is_real)
        shape = facet.elements.shape
        cursor = viewpoint.cursor
        axes = viewpoint.plane
        if cursor is None or len(cursor) != len(shape):
            cursor = _notable_element(facet, readings.side(viewpoint.side)) or (0,) * len(shape)
        if not axes or max(axes) >= len(shape):
            axes = _likely_axes(shape)
        return cls(facet.elements, _within(cursor, shape), axes)

    @property
    def size(self) -> tuple[int, int]:
        """Rows and columns. A vector is one column."""
        rows, columns = (*(self.elements.shape[axis] for axis in self.axes), 1, 1)[:2]
        return rows, columns

    @property
    def place(self) -> tuple[int, int]:
        """The cursor's row and column."""
        row, column = (*(self.cursor[axis] for axis in self.axes), 0, 0)[:2]
        return row, column

    def index_at(self, row: int, column: int) -> Index:
        """The index of the element at a row and a column, or of the nearest one."""
        return self.moved(dict(zip(self.axes, (row, column), strict=False))).cursor

    def moved(self, positions: dict[int, int]) -> Plane:
        """This plane with the cursor at other positions along some axes."""
        cursor = tuple(positions.get(axis, position) for axis, position in enumerate(self.cursor))
        return self._replace(cursor=_within(cursor, self.elements.shape))

    def read(self, rows: slice, columns: slice) -> Array:
        cuts = dict(zip(self.axes, (rows, columns), strict=False))
        block: Block = tuple(cuts.get(axis, position) for axis, position in enumerate(self.cursor))
        part = self.elements.read(block)
        return part if part.ndim == 2 else part.reshape(-1, 1)


def _notable_element(facet: Facet, side: str) -> Index | None:
    found = facet.statistics
    return found.worst if found and (found.nans or found.infinities or side == "difference") else None


def _likely_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes to show by default: the last two that are long, or else the longest. A vector runs down the rows."""
    ranked = sorted(range(len(shape)), key=lambda axis: (min(shape[axis], _SHORT_AXIS + 1), axis))
    return tuple(sorted(ranked[-2:] if sum(size > 1 for size in shape) > 1 else ranked[-1:]))


def _within(index: Index, shape: tuple[int, ...]) -> Index:
    return tuple(max(min(position, size - 1), 0) for position, size in zip(index, shape, strict=True))
