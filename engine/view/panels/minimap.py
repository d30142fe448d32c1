"""The minimap: the whole module as a strip in post-dfs order. It needs no layout, so it is there at any size."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from passlens.engine.view.drawing.painting.signs import marker
from passlens.engine.view.events import Change
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.models.search import Search
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.panels.canvas import Canvas
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.scene import Box, Layer, Rect, Region, Scene, Shape
from passlens.engine.view.steps.naming import lead_of_kernel
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.snapshot import Snapshot

WIDTH = 40
_MARGIN = 8
_STRIPE = 12
_ROW = 3
_MARKER = 8


class Minimap(Surface):
    """The surface that shows the minimap."""

    redrawn_on = Change.CANVAS | Change.SELECTION | Change.FINDINGS | Change.SEARCH

    def __init__(self, playhead: Playhead, selection: Selection, search: Search, canvas: Canvas) -> None:
        super().__init__(selection)
        self._playhead = playhead
        self._search = search
        self._canvas = canvas
        #: Where the hits lie, and what that was found from. There may be as many as there are nodes.
        self._hits: tuple[object, list[float]] = None, []
        self._stripes: tuple[Snapshot | None, float, list[Shape]] = None, 0, []

    def draw(self) -> Scene:
        moment = self._playhead.moment
        whole = Box(0, 0, self.width, self.height)
        if moment is None or moment.after.memory is None or not moment.after.calls:
            return Scene(self.width, self.height, background="panel")
        snapshot, diff = moment.after, moment.diff
        shapes = list(self._stripe(snapshot))
        if seen := self.ys(snapshot, self._canvas.nodes_in_view()):
            top, bottom = min(seen), max(seen) + self._length / len(snapshot.calls)
            window = Box(2, top, self.width - 4, bottom - top).grown(0 if bottom - top > 6 else 1.5)
            shapes += [
                Rect(window, "accent", radius=3, opacity=0.18),
                Rect(window, stroke="accent", line=1.2, radius=3),
            ]
        if self._hits[0] != (made_from := (snapshot, self.height, self._search.ids)):
            self._hits = made_from, self.ys(snapshot, self._search.ids)
        markers = [
            ("hit", _STRIPE + 9, self._hits[1]),
            ("peak", _STRIPE + 18, self.ys(snapshot, [moment.after.memory.peak_node])),
        ]
        if diff:
            markers += [
                ("removed", _STRIPE + 9, self.ys(moment.before, diff.removed)),
                ("changed", _STRIPE + 9, self.ys(snapshot, diff.changed.values())),
                ("added", _STRIPE + 9, self.ys(snapshot, diff.added)),
            ]
        for role, x, ys in markers:
            rows = sorted(set((np.array(ys) // _ROW * _ROW).tolist()))  # np.unique would import numpy.ma
            shapes += [marker(role, Box(x, y - _MARKER / 2 + 2, _MARKER, _MARKER)) for y in rows]
        tip = Region(whole, "", "", "The whole graph in post-dfs order. Click to go there.")
        return Scene(self.width, self.height, [Layer(whole, shapes, [tip])], "panel")

    def click(self, x: float, y: float, extend: bool = False) -> None:
        moment = self._playhead.moment
        if moment and moment.after.memory and (calls := moment.after.calls):
            number = int((y - _MARGIN) / self._length * len(calls))
            self._canvas.reveal(Pick(AFTER, calls[min(max(number, 0), len(calls) - 1)]), centre=True)

    def drag(self, x: float, y: float, dx: float, dy: float) -> None:
        self.click(x, y)

    @property
    def _length(self) -> float:
        return max(self.height - 2 * _MARGIN, _ROW)

    def ys(self, snapshot: Snapshot, ids: Iterable[int]) -> list[float]:
        """Where these nodes lie on the strip, of those that are counted. One in a kernel lies where the kernel does."""
        if snapshot.memory is None:
            return []
        places = snapshot.call_places
        scale = self._length / max(len(snapshot.calls), 1)
        nodes, host = snapshot.module.nodes, snapshot.wiring.closed_around
        found = (places.get(id) or places.get(host(id) or id) for id in ids if id in nodes)
        return [_MARGIN + place * scale for place in found if place is not None]

    def _stripe(self, snapshot: Snapshot) -> list[Shape]:
        if self._stripes[:2] != (snapshot, self.height):
            calls, nodes = snapshot.calls, snapshot.module.nodes
            rows = min(int(self._length // _ROW), len(calls))
            sample = (calls[row * len(calls) // rows] for row in range(rows))
            families = ((lead_of_kernel(snapshot.wiring, id) or nodes[id]).op.family.value for id in sample)
            shapes: list[Shape] = []
            y = float(_MARGIN)
            for family, run in groupby(families):
                height = len(list(run)) * self._length / rows
                shapes.append(Rect(Box(6, y, _STRIPE, height), family))
                y += height
            self._stripes = snapshot, self.height, shapes
        return self._stripes[2]
