"""How the run is shown, in every view of it: the theme, the mode, the pin and the open chart."""

from __future__ import annotations

from psygnal import Signal

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.tabs import CHARTS
from passlens.engine.view.theme import LIGHT, Theme

MODES = {"graph": "Graph", "split": "Split", "overlay": "Overlay", "text": "Text", "groups": "Groups"}
#: The tab after the charts, which front ends fill with the lines of the log.
LOG = "log"
#: The panels that can be hidden, with their titles.
PANELS = {"passes": "Passes", "inspector": "Inspector", "charts": "Charts"}


class Display(Evented):
    """The display settings that all views share."""

    #: The step on show is to be pictured in another way.
    mode_changed = Signal()

    def __init__(self, playhead: Playhead) -> None:
        self.theme: Theme = LIGHT
        self.mode = "split"
        self.pinned = False
        #: Whether the post-dominator tree is drawn over the graph.
        self.shows_dominators = False
        #: The panels that are out of the way. The charts keep their strip of tabs.
        self.hidden: frozenset[str] = frozenset()
        #: Whether the user has asked for the charts or put them away, which the run then does not overrule.
        self._has_placed_charts = False
        #: The tab that is open under the graph, and the chart that is, or was before the log.
        self.chart_tab = self.chart = "memory"
        #: The mode to go back to at the next step.
        self._mode_to_restore = ""
        self._mode_before_groups = self.mode
        playhead.arriving.connect(self._go_back)

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.changed.emit(Change.VIEW | Change.CANVAS | Change.PAGE | Change.TEXT | Change.NOTICE | Change.ROWS)

    def set_mode(self, mode: str, for_this_step: bool = False) -> None:
        if self.mode != "groups":
            self._mode_before_groups = self.mode
        self.mode, self._mode_to_restore = mode, self.mode if for_this_step else ""
        self.changed.emit(Change.VIEW)
        self.mode_changed.emit()

    def toggle_groups(self) -> None:
        """To the Groups view, or back to the one that it was entered from."""
        self.set_mode(self._mode_before_groups if self.mode == "groups" else "groups")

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
        self._has_placed_charts = True
        self._hide(self.hidden - {"charts"})

    @property
    def is_graph_alone(self) -> bool:
        return self.hidden == PANELS.keys()

    def toggle_panel(self, name: str) -> None:
        self._has_placed_charts |= name == "charts"
        self._hide(self.hidden ^ {name})

    def toggle_graph_alone(self) -> None:
        self._has_placed_charts = True
        self._hide(frozenset() if self.is_graph_alone else frozenset(PANELS))

    def show_all_panels(self) -> None:
        self._hide(frozenset())

    def show_inspector(self) -> None:
        if "inspector" in self.hidden:
            self._hide(self.hidden - {"inspector"})

    def offer_charts(self, have_news: bool) -> None:
        """Charts with nothing to say give up their room."""
        if not self._has_placed_charts and have_news == ("charts" in self.hidden):
            self._hide(self.hidden ^ {"charts"})

    def _hide(self, panels: frozenset[str]) -> None:
        self.hidden = panels
        self.changed.emit(Change.VIEW)

    def _go_back(self) -> None:
        self.mode = self._mode_to_restore or self.mode
        self._mode_to_restore = ""
        self.changed.emit(Change.VIEW)
