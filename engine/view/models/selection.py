"""The selected nodes, and the one under the pointer."""

from __future__ import annotations

from collections.abc import Iterable

from psygnal import Signal

from passlens.engine.debug.run import Run
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Pick, Spot


class Selection(Evented):
    """The selected nodes, which are followed from step to step, and the hovered one."""

    #: Views are to bring this node into sight.
    revealed = Signal(Pick)

    def __init__(self, document: Document, playhead: Playhead) -> None:
        self._document = document
        self._playhead = playhead
        #: The selected nodes, the last chosen first. They follow their lineage from the `spots` where they were chosen.
        self.picks: list[Pick] = []
        self.spots: list[Spot] = []
        self.hovered: Pick | None = None
        self._is_to_reveal = False
        document.opened.connect(self._forget)
        document.replacing.connect(self._carry_over)
        playhead.arriving.connect(self._follow)
        playhead.arrived.connect(self._reveal_if_due)

    @property
    def first(self) -> Pick | None:
        return next(iter(self.picks), None)

    def select(self, picks: Iterable[Pick], reveal: bool = False) -> None:
        """Select these nodes. A pick from a stale picture or page may name no node, and is then ignored."""
        if (moment := self._playhead.moment) is None:
            return
        self.picks = [pick for pick in dict.fromkeys(picks) if pick.id in moment.side(pick.side).module.nodes]
        self.spots = list(map(moment.spot, self.picks))
        self.changed.emit(Change.SELECTION)
        if reveal and self.first:
            self.revealed.emit(self.first)

    def select_on_arrival(self, spot: Spot) -> None:
        """Select and reveal a node of any step, once the playhead has moved."""
        self.spots = [spot]
        self._is_to_reveal = True

    def hover(self, pick: Pick | None) -> None:
        if pick != self.hovered:
            self.hovered = pick
            self.changed.emit(Change.HOVER)

    def _forget(self) -> None:
        self.spots = []
        self.hovered = None

    def _carry_over(self, run: Run, shared: int) -> None:
        old = self._document.run
        spots = (spot if spot.step <= shared else Spot(shared, follow(old, spot, shared) or 0) for spot in self.spots)
        self.spots = [spot for spot in spots if spot.id and run.start is old.start]
        self.hovered = None

    def _follow(self) -> None:
        moment = self._playhead.moment
        assert moment
        picks = (moment.pick(spot) for spot in self.spots)
        self.picks = [pick for pick in picks if pick and pick.id in moment.side(pick.side).module.nodes]
        self.hovered = None

    def _reveal_if_due(self) -> None:
        is_due = self._is_to_reveal
        self._is_to_reveal = False
        if is_due and self.first:
            self.revealed.emit(self.first)
