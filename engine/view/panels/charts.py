"""The panel under the graph: the open chart, or the log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.engine.view.events import Change
from passlens.engine.view.models.display import LOG, Display
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.models.subject import Subject
from passlens.engine.view.panels.surface import Do, Surface
from passlens.engine.view.plots.plot import Plot
from passlens.engine.view.scene import Box, Layer, Rect, Region, Scene, Shape
from passlens.engine.view.steps.picks import AFTER
from passlens.engine.view.tabs import CHARTS

#: A run that moves the peak by less than this share leaves the charts folded.
_TELLING_SWING = 0.01


class Charts(Surface):
    """The surface that shows the open chart."""

    redrawn_on = Change.MOMENT | Change.SELECTION | Change.HOVER | Change.FINDINGS | Change.VIEW

    def __init__(self, subject: Subject, selection: Selection, display: Display, do: Do) -> None:
        super().__init__(selection)
        self._subject = subject
        self._display = display
        self._do = do
        self._plots: list[Plot] = []
        self._made_from: Sequence[object] = ()
        subject.changed.connect(self._on_change)

    @property
    def tabs(self) -> dict[str, str]:
        return CHARTS.titles(self._subject.focus, self._display.chart_tab) | {LOG: "Log"}

    def plots(self, box: Box) -> list[Plot]:
        """The plots of the open chart. While the log is open, those of the last chart."""
        focus = self._subject.focus
        assert focus
        return CHARTS[self._display.chart].make(focus, box)

    def draw(self) -> Scene:
        focus = self._subject.focus
        whole = Box(0, 0, self.width, self.height)
        if focus is None or focus.moment.after.memory is None or focus.moment.before.memory is None:
            return self._scene._replace(background="panel")
        if self._made_from != (made_from := (self._display.chart, whole, len(focus.moment.run))):
            self._made_from, self._plots = made_from, self.plots(whole)
        layers = [Layer(whole, [*plot.shapes, *self._cursors(plot)], plot.regions) for plot in self._plots]
        return Scene(self.width, self.height, layers, "panel")

    def click(self, x: float, y: float, extend: bool = False) -> None:
        if (region := self.region_at(x, y)) and region.command:
            self._do(region.command, region.argument)

    def _on_change(self, change: Change) -> None:
        if Change.FINDINGS in change and (focus := self._subject.focus) and focus.findings.peaks:
            self._display.offer_charts(focus.findings.peak_swing >= _TELLING_SWING)
        if self._made_from and change & (Change.MOMENT | CHARTS[self._display.chart].follows):
            self._made_from = ()

    def region_at(self, x: float, y: float) -> Region | None:
        for plot in self._plots:
            if plot.probe and plot.area.grown(4).holds(x, y):
                return plot.probe(plot, x)
        return super().region_at(x, y)

    def _cursors(self, plot: Plot) -> Iterator[Shape]:
        for role, pick in ("text", self._selection.first), ("accent", self._selection.hovered):
            if pick and pick.side == AFTER and pick.id in plot.boxes:
                yield Rect(plot.boxes[pick.id].grown(1), stroke=role, line=2)
            elif pick and pick.side == AFTER and pick.id in plot.nodes:
                yield plot.upright(plot.nodes.index(pick.id) + 0.5, role)
