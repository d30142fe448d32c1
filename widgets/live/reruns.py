"""Closing the widgets that a cell leaves behind when it is run again. Jupyter would keep each, with its model."""

from __future__ import annotations

import gc
from functools import cache
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

if TYPE_CHECKING:
    from ipywidgets import Widget


def close_on_rerun(widget: Widget) -> None:
    """Close the widget when the running cell is run again, unless a variable holds it or a list of it."""
    if shell := get_ipython():
        _cells_of(shell).fresh.append(widget)


class _Cells:
    """The widgets that each cell of one IPython shell has made."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.fresh: list[Widget] = []
        self._made: dict[str, list[Widget]] = {}
        shell.events.register("post_run_cell", self._ran)

    def _ran(self, result: Any) -> None:
        fresh, self.fresh = self.fresh, []
        if cell := result and result.info.cell_id:
            for widget in self._made.get(cell, ()):
                if widget.comm and not self._is_held(widget):
                    widget.close()
            self._made[cell] = [widget for widget in (*self._made.get(cell, ()), *fresh) if widget.comm]

    def _is_held(self, widget: Widget) -> bool:
        """Whether a user's variable holds the widget. IPython's own, such as `_` and `Out`, do not count."""
        holders = {id(widget), *map(id, gc.get_referrers(widget))}
        variables, hidden = self._shell.user_ns, self._shell.user_ns_hidden
        return any(id(value) in holders for name, value in variables.items() if name not in hidden)


_cells_of = cache(_Cells)
