"""How the run is shown, in every view of it: the theme, the mode, the pin and the open chart."""

from __future__ import annotations

from psygnal import Signal

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.tabs import CHARTS
from passlens.engine.view.theme import LIGHT, Theme

MODES = {"graph": "Graph", "split": "Split", "overlay": "Overlay", "text": "Text"}
#: The tab after the charts, which front ends fill with the lines of the log.
LOG = "log"


class Display(Evented):
    #: The step on show is to be pictured in another way.
    mode_changed = Signal()

    def __init__(self, playhead: Playhead) -> None:
        self.theme: Theme = LIGHT
        self.mode, self.pinned = "split", False
        #: Whether the post-dominator tree is drawn over the graph.
        self.shows_dominators = False
        #: The tab that is open under the graph, and the chart that is, or was before the log.
        self.chart_tab = self.chart = "memory"
        #: The mode to go back to at the next step.
        self._left_mode = ""
        playhead.arriving.connect(self._go_back)

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.changed.emit(Change.VIEW | Change.CANVAS | Change.PAGE | Change.TEXT | Change.NOTICE | Change.ROWS)

    def set_mode(self, mode: str, for_this_step: bool = False) -> None:
        self.mode, self._left_mode = mode, self.mode if for_this_step else ""
        self.changed.emit(Change.VIEW)
        self.mode_changed.emit()

    def toggle_pin(self) -> None:
        self.pinned = not self.pinned
        self.changed.emit(Change.VIEW)

    def toggle_dominators(self) -> None:
        self.shows_dominators = not self.shows_dominators
        self.changed.emit(Change.VIEW | Change.CANVAS)

    def show_chart(self, tab: str) -> None:
        if tab != LOG:
            self.chart = CHARTS[tab].name
        self.chart_tab = tab
        self.changed.emit(Change.VIEW)

    def _go_back(self) -> None:
        self.mode, self._left_mode = self._left_mode or self.mode, ""
        self.changed.emit(Change.VIEW)
