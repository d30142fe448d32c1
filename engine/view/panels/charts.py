"""The panel under the graph: the open chart, or the log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from passlens.engine.view.events import Change
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.plots.plot import Plot
from passlens.engine.view.scene import Box, Layer, Path, Region, Scene
from passlens.engine.view.steps.picks import AFTER
from passlens.engine.view.tabs import CHARTS

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

#: The tab after the charts, which front ends fill with the lines of `Session.log`.
LOG = "log"


class Charts(Surface):
    redrawn_on = Change.MOMENT | Change.SELECTION | Change.HOVER | Change.FINDINGS | Change.VIEW

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.tab = "memory"
        self._chart = CHARTS[self.tab]
        self._plots: list[Plot] = []
        self._made_from: Sequence[object] = ()

    @property
    def tabs(self) -> dict[str, str]:
        return CHARTS.titles(self.session.focus, self.tab) | {LOG: "Log"}

    def show(self, tab: str) -> None:
        if tab != LOG:
            self._chart = CHARTS[tab]
        self.tab = tab
        self.session.emit(Change.VIEW)

    def plots(self, box: Box) -> list[Plot]:
        """Of the chart that is open, or that was before the log."""
        focus = self.session.focus
        assert focus
        return self._chart.make(focus, box)

    def on_change(self, change: Change) -> None:
        if change & (Change.MOMENT | self._chart.follows):
            self._made_from = ()

    def draw(self) -> Scene:
        session, moment, whole = self.session, self.session.moment, Box(0, 0, self.width, self.height)
        if moment is None or moment.after.memory is None or moment.before.memory is None:
            return self._scene._replace(background="panel")
        if self._made_from != (made_from := (self._chart, whole, session.length)):
            self._made_from, self._plots = made_from, self.plots(whole)
        layers = [Layer(whole, [*plot.shapes, *self._cursors(plot)], plot.regions) for plot in self._plots]
        return Scene(self.width, self.height, layers, "panel")

    def region_at(self, x: float, y: float) -> Region | None:
        for plot in self._plots:
            if plot.probe and plot.area.grown(4).holds(x, y):
                return plot.probe(plot, x)
        return super().region_at(x, y)

    def _cursors(self, plot: Plot) -> list[Path]:
        picks = {"text": next(iter(self.session.selection), None), "accent": self.session.hovered}
        return [
            plot.upright(plot.nodes.index(pick.id) + 0.5, role)
            for role, pick in picks.items()
            if pick and pick.side == AFTER and pick.id in plot.nodes
        ]
