"""Which values of a float model will overflow in float16, and which layers will suffer in int8."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace

from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.verifying.feeds.inputs import Feeds
from passlens.engine.debug.verifying.losses.exclusions import names_of
from passlens.engine.debug.verifying.losses.explaining import BUDGET, explain, work_of_a_run
from passlens.engine.debug.verifying.losses.report import LayerLoss, Overflow, Precision
from passlens.engine.execute import bounded_turns
from passlens.engine.ir import Module
from passlens.engine.ir.running_order import running_order
from passlens.engine.passes.lossy.forms import LayerForm, Quantised, Stager
from passlens.engine.passes.lossy.layers import Embedding, layer_at
from passlens.engine.passes.lossy.planning import finite_layers, is_measurable
from passlens.engine.passes.lossy.rounding import rounded
from passlens.engine.precision.calibration import spread_over
from passlens.engine.precision.probing import extremes_of
from passlens.engine.precision.ranges import HEADROOM, LARGEST_HALF, ByteGrid, Extremes

#: The part of the budget that goes into ranges. The executor finds them, and is slower than a runtime.
_RANGES_BUDGET = BUDGET / 8


def predict(module: Module, feeds: Feeds, progress: Progress = silent, min_db: float | None = None) -> Precision:
    """The figures are those of plain int8: data on one grid over its extremes, and weights on one for each channel."""
    progress(0, 1)
    count = min(max(int(_RANGES_BUDGET / work_of_a_run(module, feeds.feeds[0])), 1), len(feeds.feeds))
    with bounded_turns() if feeds.seeded else nullcontext():
        extremes = extremes_of(module, spread_over(feeds.feeds, count))
    found = explain(module, _in_plain_int8(module, extremes), feeds, progress, min_db, BUDGET - _RANGES_BUDGET)
    overflows = list(_overflows(module, extremes))
    near = {id for id, each in extremes.items() if HEADROOM * each.peak > LARGEST_HALF}
    unsafe = [ref for ref in module if not near.isdisjoint((ref.id, *ref.node.inputs))]
    warnings = list(found.warnings)
    if count < len(feeds.feeds):
        warnings.append(f"the ranges are those of {count:,} of the {len(feeds.feeds):,} feeds")
    if near and not overflows:
        nearest = max(near, key=lambda id: extremes[id].peak)
        warnings.append(f"{module[nearest]} reaches {extremes[nearest].peak:.3g}, so other inputs may overflow float16")
    if mask := next((module[id] for id, each in extremes.items() if each.mask), None):
        warnings.append(f"{mask} gives a mask beyond the range of float16, which a converter must clamp")
    return replace(
        found,
        layers=[*overflows, *(_as_predicted(module, layer) for layer in found.layers)],
        first_overflow=next(iter(overflows), None),
        exclude_from_float16=names_of(unsafe),
        is_prediction=True,
        warnings=tuple(warnings),
    )


def _as_predicted(module: Module, layer: LayerLoss) -> LayerLoss:
    """A layer with only nodes of the float model, since the user never sees the other."""
    weights = [x.id for x in layer.node.operands if x.is_const] or [layer.node.id]
    grids = [grid if grid.value_id in module.nodes else grid._replace(value_id=weights[0]) for grid in layer.grids]
    return layer._replace(counterpart=None, result=None, grids=grids)


def _in_plain_int8(module: Module, extremes: Mapping[int, Extremes]) -> Module:
    version = module.copy()
    stager = Stager(version, for_mobile=False)
    for id, layer in reversed(finite_layers(module).items()):  # readers go first, so that `layer.x` keeps its id
        if isinstance(layer, Embedding):
            stager.commit("predict", layer_at(version[id]), Quantised(LayerForm.WEIGHTS, rounded(layer.matrix())))
        elif is_measurable(layer) and (x := extremes.get(layer.x.id)):
            how = Quantised(LayerForm.STATIC, rounded(layer.matrix()), None, ByteGrid.over(x.low, x.high))
            stager.commit("predict", layer_at(version[id]), how)
    return version


def _overflows(module: Module, extremes: Mapping[int, Extremes]) -> Iterator[LayerLoss]:
    """The nodes whose result is beyond float16 although their operands are not, in the order of the run."""
    beyond = {id for id, each in extremes.items() if each.peak > LARGEST_HALF}
    for id in running_order(module, module.main.id):
        if id in beyond and beyond.isdisjoint((ref := module[id]).node.inputs):
            each = extremes[id]
            overflow = Overflow("float16", LARGEST_HALF, each.peak)
            yield LayerLoss(
                ref, [ref], None, None, math.inf, True, 0, -math.inf, -math.inf, each.low, each.high, (), overflow
            )
