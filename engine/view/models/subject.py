"""What the pages and the charts speak of, gathered from the other models."""

from __future__ import annotations

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.breakpoints import Breakpoints
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.findings import RunFindings
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.models.rules import OwnRules
from passlens.engine.view.models.search import Search
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.models.values import Values
from passlens.engine.view.tabs import SCANNED, Focus


class Subject(Evented):
    """Builds the `Focus` that pages and charts are made from, and passes on the changes of the models behind it."""

    def __init__(
        self,
        document: Document,
        playhead: Playhead,
        selection: Selection,
        findings: RunFindings,
        rules: OwnRules,
        search: Search,
        breakpoints: Breakpoints,
        values: Values,
    ) -> None:
        self._playhead = playhead
        self._selection = selection
        self._breakpoints = breakpoints
        self._findings = findings
        self._rules = rules
        self._search = search
        self._values = values
        self.scanned = SCANNED
        for model in (document, playhead, selection, findings, rules, search, breakpoints, values):
            model.changed.connect(self._pass_on)

    @property
    def focus(self) -> Focus | None:
        if (moment := self._playhead.moment) is None:
            return None
        findings = self._findings.of(moment.run)
        return Focus(
            moment,
            self._selection.first,
            findings,
            self._rules.previewed,
            self._search.hits,
            self._findings.judging,
            self._breakpoints.stops,
            self._breakpoints.chosen,
            self._values.state,
            self.scanned,
        )

    def _pass_on(self, change: Change) -> None:
        self.changed.emit(change)
