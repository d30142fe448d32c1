"""The breakpoints. They name rules, passes and node keys, and so hold in every run of the model."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.engine.errors import PasslensError
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Pick, Spot
from passlens.engine.view.steps.stops import Stop


class Breakpoints(Evented):
    """The user's breakpoints, each with its condition."""

    def __init__(self, document: Document, playhead: Playhead) -> None:
        self._playhead = playhead
        #: Each with its condition, which is a search or empty. It is replaced and never edited.
        self.stops: Mapping[Stop, str] = {}
        #: The one that was set or clicked last, which Condition and Remove act on.
        self.chosen: Stop | None = None
        #: The nodes on show that have one.
        self.nodes: set[int] = set()
        document.opened.connect(self._forget_nodes)
        playhead.arriving.connect(self._find_nodes)

    def toggle(self, stop: Stop) -> None:
        if stop in self.stops:
            self.replace({each: condition for each, condition in self.stops.items() if each != stop})
        else:
            self.set_condition(stop, "")

    def set_condition(self, stop: Stop, condition: str) -> None:
        self.chosen = stop
        self.replace({**self.stops, stop: condition})

    def listed(self, number: int) -> Stop:
        """The breakpoint at this place in the list, counted from 0."""
        if number not in range(len(self.stops)):
            raise PasslensError(f"there is no breakpoint number {number}")
        return list(self.stops)[number]

    def choose(self, stop: Stop) -> None:
        self.chosen = stop
        self.changed.emit(Change.FINDINGS)

    def toggle_at(self, pick: Pick) -> None:
        """Set or clear the breakpoint on a shown node. It may have inherited one from a node that it absorbed."""
        moment = self._playhead.moment
        assert moment
        same = (stop for stop, spot in self._spots().items() if moment.pick(spot) == pick)
        self.toggle(next(same, None) or Stop("node", moment.run.places(moment.spot(pick).step).keys[pick.id]))

    def clear(self) -> None:
        self.replace({})

    def replace(self, stops: Mapping[Stop, str]) -> None:
        self.stops = stops
        self.chosen = self.chosen if self.chosen in stops else next(reversed(list(stops)), None)
        self._find_nodes()
        self.changed.emit(Change.FINDINGS)

    def _spots(self) -> dict[Stop, Spot]:
        """Where each node with a breakpoint first appears, of those that the run has had so far."""
        moment = self._playhead.moment
        stops = [stop for stop in self.stops if stop.kind == "node"]
        origins = moment.run.places().origins if moment and stops else {}
        return {stop: Spot(*origins[stop.name]) for stop in stops if stop.name in origins}

    def _find_nodes(self) -> None:
        if moment := self._playhead.moment:
            self.nodes = {follow(moment.run, spot, moment.after.step) or 0 for spot in self._spots().values()} - {0}

    def _forget_nodes(self) -> None:
        self.replace({stop: condition for stop, condition in self.stops.items() if stop.kind != "node"})
