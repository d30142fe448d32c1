"""Live bytes at each node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.view import wording
from passlens.engine.view.events import Change
from passlens.engine.view.plots.peaks import peak_per_step
from passlens.engine.view.plots.plot import Plot, byte_ticks
from passlens.engine.view.scene import Box, Path, Region
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import CHARTS, Focus


@CHARTS.tab("Memory", place=1, follows=Change.FINDINGS)
def memory_chart(focus: Focus, box: Box) -> list[Plot]:
    return beside_the_peaks(_live_bytes, focus, box)


def beside_the_peaks(plot: Callable[[Moment, Box], Plot], focus: Focus, box: Box) -> list[Plot]:
    if focus.findings.peaks and not focus.findings.peak_swing:
        return [plot(focus.moment, box)]
    left = box._replace(width=box.width * 0.62)
    right = Box(left.right, box.y, box.width - left.width, box.height)
    return [plot(focus.moment, left), peak_per_step(focus.moment, focus.findings, right)]


def _node_region(moment: Moment, plot: Plot, x: float) -> Region:
    """The highest node within a pixel or two, so that a thin spike can be hit."""
    curve = moment.after.measured().curve
    first, last = (min(max(int(plot.value_at(x + offset)), 0), len(curve.nodes) - 1) for offset in (-1.5, 1.5))
    place = max(range(first, last + 1), key=curve.known.__getitem__)
    tip = f"{moment.after.title(curve.nodes[place])}: {curve.at(place).as_bytes()} live\nClick to list the tensors"
    return Region(plot.column(place, 3), "live_at", str(Pick(AFTER, curve.nodes[place])), tip)


def node_axes(moment: Moment, box: Box, title: str, high: float, notes: Sequence[str]) -> Plot:
    """Axes whose x counts the nodes in the order in which they run."""
    memory = moment.after.measured()
    weights = f"weights not counted: {memory.weights.as_bytes()}"
    note = " · ".join(filter(None, (wording.sizes_text(memory), *notes, weights)))
    plot = Plot(box, title, note, len(memory.curve.nodes), high)
    plot.nodes = memory.curve.nodes
    plot.ticks(f"nodes in {memory.order} order")
    return plot


def _live_bytes(moment: Moment, box: Box) -> Plot:
    before, after = moment.before, moment.after
    memory = after.measured()
    high = max(before.peak, after.peak) * 1.06
    was = (
        f"{wording.brief_bytes(before.peak_amount)} → " if format_bytes(before.peak) != format_bytes(after.peak) else ""
    )
    title = f"Peak at {after.title(memory.peak_node, 140)}: {was}{after.peak_amount.as_bytes()}"
    plot = node_axes(moment, box, title, high, ["no buffer reuse"])
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    outline = plot.staircase(memory.curve.known)
    floor = [(plot.area.right, plot.area.bottom), (plot.area.x, plot.area.bottom)]
    plot.shapes += [Path([*outline, *floor], "accent", opacity=0.22), Path(outline, stroke="accent")]
    if moment.diff:
        old = plot.staircase(before.measured().curve.known, _aligned(moment))
        plot.shapes[-1:-1] = [Path(old, stroke="muted", dash=(4, 3))] if old != outline else []
    if memory.curve.has_unknowns:
        plot.flag(np.asarray(memory.curve.unknown) > 0, "plus tensors of unknown size")
    plot.probe = partial(_node_region, moment)  # not bound to the plot: such a cycle would keep the moment alive
    plot.dot(memory.curve.peak_position + 0.5, after.peak, "peak")
    return plot


def _aligned(moment: Moment) -> np.ndarray:
    """For each node of the curve before, its place on the curve after. A removed node takes the previous one's."""
    assert moment.diff
    old, new = (np.asarray(side.measured().curve.nodes) for side in (moment.before, moment.after))
    places = np.full(max(side.module.next_id for side in (moment.before, moment.after)), -1)
    places[new] = np.arange(len(new))
    survivors = moment.diff.survivors
    places[list(survivors)] = places[list(survivors.values())]
    own = np.append(0, places[old])
    return own[np.maximum.accumulate(np.arange(len(own)) * (own >= 0))][1:]
