"""The quantisation grid that belongs on the histogram of a value."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.ir import Ref, TensorType, dtypes
from passlens.engine.ir.kernels import real_range
from passlens.engine.ops import DequantizeLinear, QuantizeLinear
from passlens.engine.view.steps.losses import RunPrecision
from passlens.engine.view.steps.picks import Probe
from passlens.engine.view.steps.probes import sides_of
from passlens.engine.view.steps.timeline import Moment


class GridSpan(NamedTuple):
    """The ends of a grid as real numbers. With a scale for each channel, they are the widest."""

    low: float
    high: float
    levels: int

    @property
    def step(self) -> float:
        return (self.high - self.low) / (self.levels - 1)


def grid_at(moment: Moment, probe: Probe, measured: RunPrecision | None) -> GridSpan | None:
    """The grid that a value is on or is put on, on either side of the step; or else the one predicted for it."""
    ids = sides_of(moment, probe)
    for side, id in reversed(list(enumerate(ids))):
        if id and (span := _span_of(moment.side(side).module[id])):
            return span
    if measured and measured.found.is_prediction and measured.last == moment.after.step:
        grids = (grid for layer in measured.found.layers for grid in layer.grids if grid.value_id == ids[1])
        return next((GridSpan(grid.low, grid.high, grid.levels) for grid in grids), None)
    return None


def _span_of(value: Ref) -> GridSpan | None:
    from passlens.engine.debug.values.reading import quantisation_of

    quantisers = (
        user for user in value.users if isinstance(user.op, QuantizeLinear) and user.node.inputs[0] == value.id
    )
    stored = next(quantisers, value.operands[0] if isinstance(value.op, DequantizeLinear) else value)
    quant = quantisation_of(stored) if isinstance(stored.type, TensorType) else None
    if not quant or not dtypes.is_integer(quant.dtype) or dtypes.bits(quant.dtype) > 16:
        return None
    low, high = real_range(quant)
    return GridSpan(low, high, 1 << dtypes.bits(quant.dtype)) if 0 < high - low < float("inf") else None
