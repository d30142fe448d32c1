"""What lower precision costs in a run, and where its layers are at each step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Spot

if TYPE_CHECKING:
    from passlens.engine.debug.run import Run
    from passlens.engine.debug.verifying.losses.report import LayerLoss, Precision

#: The columns of the table, each with what it is sorted by. The worst comes first.
ORDERS: Mapping[str, Callable[[LayerLoss], float]] = {
    "layer": lambda layer: layer.node.id,
    "alone": lambda layer: 0,  # the order in which they were ranked
    "own": lambda layer: layer.own_db,
    "peak": lambda layer: -layer.peak,
    "clip": lambda layer: -max((grid.clipped for grid in layer.grids), default=-1),
    "used": lambda layer: min((grid.levels_used / grid.levels for grid in layer.grids), default=2),
}


class RunPrecision(NamedTuple):
    """The explanation of the loss between two steps. In a prediction they are one."""

    first: int
    last: int
    found: Precision
    #: The column that the table is sorted by, and whether the best comes first.
    order: str = "alone"
    is_reversed: bool = False
    #: The first row on show.
    top: int = 0

    def spot(self, layer: LayerLoss) -> Spot:
        return Spot(self.last, (layer.counterpart or layer.node).id)

    def numbers_at(self, run: Run, step: int) -> dict[int, int]:
        """For the nodes of a step that stand for a layer, its place in the ranking."""
        numbers: dict[int, int] = {}
        for number, layer in enumerate(self.found.layers):
            spot = self.spot(layer) if step >= self.last else Spot(self.first, layer.node.id)
            if id := follow(run, spot, step):
                numbers.setdefault(id, number)
        return numbers

    def rows(self) -> list[tuple[int, LayerLoss]]:
        """The layers in the order of the table, each with its place in the ranking."""
        rows = sorted(enumerate(self.found.layers), key=lambda row: ORDERS[self.order](row[1]))
        return rows[::-1] if self.is_reversed else rows
