"""The breakpoints. They name rules, passes and node keys, and so hold in every run of the model."""

from __future__ import annotations

from typing import Literal, NamedTuple

from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Pick, Spot


class Stop(NamedTuple):
    """A breakpoint. That on a node has the node's key as its `name`."""

    kind: Literal["pass", "rule", "node", "mismatch", "peak"]
    name: str = ""

    def __str__(self) -> str:
        return {"mismatch": "a mismatch", "peak": "a rising peak"}.get(self.kind) or f"{self.kind} {self.name}"


class Breakpoints(Evented):
    def __init__(self, document: Document, playhead: Playhead) -> None:
        self._playhead = playhead
        self.stops: list[Stop] = []
        #: The nodes on show that have one.
        self.nodes: set[int] = set()
        document.opened.connect(self._forget_nodes)
        playhead.arriving.connect(self._find_nodes)

    def toggle(self, stop: Stop) -> None:
        self._set([each for each in self.stops if each != stop] if stop in self.stops else [*self.stops, stop])

    def toggle_at(self, pick: Pick) -> None:
        """On a node on show. It may have one from a node that it has absorbed."""
        moment = self._playhead.moment
        assert moment
        same = (stop for stop, spot in self._spots().items() if moment.pick(spot) == pick)
        self.toggle(next(same, None) or Stop("node", moment.run.places(moment.spot(pick).step).keys[pick.id]))

    def clear(self) -> None:
        self._set([])

    def _set(self, stops: list[Stop]) -> None:
        self.stops = stops
        self._find_nodes()
        self.changed.emit(Change.FINDINGS)

    def _spots(self) -> dict[Stop, Spot]:
        """Where each node with a breakpoint first appears, of those that the run has had so far."""
        moment, stops = self._playhead.moment, [stop for stop in self.stops if stop.kind == "node"]
        origins = moment.run.places().origins if moment and stops else {}
        return {stop: Spot(*origins[stop.name]) for stop in stops if stop.name in origins}

    def _find_nodes(self) -> None:
        if moment := self._playhead.moment:
            self.nodes = {follow(moment.run, spot, moment.after.step) or 0 for spot in self._spots().values()} - {0}

    def _forget_nodes(self) -> None:
        self.stops = [stop for stop in self.stops if stop.kind != "node"]
