"""Live bytes at each node, and the lifetimes of the largest tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.view import wording
from passlens.engine.view.events import Change
from passlens.engine.view.plots.peaks import peak_per_step
from passlens.engine.view.plots.plot import Plot, byte_ticks
from passlens.engine.view.scene import Box, Path, Rect, Region
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import CHARTS, Focus, never

_MOST_BARS = 400


@CHARTS.tab("Memory", place=1, follows=Change.FINDINGS)
def memory_chart(focus: Focus, box: Box) -> list[Plot]:
    return _beside_the_peaks(_live_bytes, focus, box)


@CHARTS.tab("Lifetimes", place=2, follows=Change.FINDINGS, in_report=never)  # too many bars
def lifetimes_chart(focus: Focus, box: Box) -> list[Plot]:
    return _beside_the_peaks(_lifetimes, focus, box)


def _beside_the_peaks(plot: Callable[[Moment, Box], Plot], focus: Focus, box: Box) -> list[Plot]:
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


def _node_axes(moment: Moment, box: Box, title: str, high: float) -> Plot:
    memory = moment.after.measured()
    counted = wording.sizes_text(moment.after.measured())
    note = " · ".join(filter(None, (counted, "no buffer reuse", f"weights not counted: {memory.weights.as_bytes()}")))
    plot = Plot(box, title, note, len(memory.curve.nodes), high)
    plot.nodes = memory.curve.nodes
    plot.ticks("post-dfs index", lambda place: moment.after.index.get(memory.curve.nodes[place], 0))
    return plot


def _live_bytes(moment: Moment, box: Box) -> Plot:
    before, after = moment.before, moment.after
    memory = after.measured()
    high = max(before.peak, after.peak) * 1.06
    was = (
        f"{wording.brief_bytes(before.peak_amount)} → " if format_bytes(before.peak) != format_bytes(after.peak) else ""
    )
    plot = _node_axes(
        moment, box, f"Peak at {after.title(memory.peak_node, 140)}: {was}{after.peak_amount.as_bytes()}", high
    )
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    outline = plot.staircase(memory.curve.known)
    floor = [(plot.area.right, plot.area.bottom), (plot.area.x, plot.area.bottom)]
    plot.shapes += [Path([*outline, *floor], "accent", opacity=0.22), Path(outline, stroke="accent")]
    if moment.diff:
        old = plot.staircase(before.measured().curve.known, _aligned(moment))
        plot.shapes[-1:-1] = [Path(old, stroke="muted", dash=(4, 3))] if old != outline else []
    if memory.curve.has_unknowns:
        plot.flag([count > 0 for count in memory.curve.unknown], "plus tensors of unknown size")
    plot.probe = partial(_node_region, moment)  # not bound to the plot: such a cycle would keep the moment alive
    plot.dot(memory.curve.peak_position + 0.5, after.peak, "peak")
    return plot


def _aligned(moment: Moment) -> list[float]:
    """For each node of the curve before, its place on the curve after. A removed node takes the previous one's."""
    assert moment.diff
    places = {id: place for place, id in enumerate(moment.after.measured().curve.nodes)}
    survivors = moment.diff.survivors
    aligned = []
    last = 0.0
    for id in moment.before.measured().curve.nodes:
        last = places.get(survivors.get(id, id), last)
        aligned.append(last)
    return aligned


def _lifetimes(moment: Moment, box: Box) -> Plot:
    """The largest tensors as bars, each as tall as its bytes, stacked on those that were alive when it was made."""
    memory = moment.after.measured()
    largest = sorted(memory.lifetimes, key=lambda buffer: -(buffer.nbytes or 0))[:_MOST_BARS]
    placed: list[tuple[int, int, int, int, int]] = []
    for buffer in largest:
        base, size = 0, buffer.nbytes or 0
        for low, top in sorted(
            (low, top) for first, last, low, top, _ in placed if first <= buffer.last and buffer.first <= last
        ):
            base = max(base, top) if low < base + size else base
        placed.append((buffer.first, buffer.last, base, base + size, buffer.node))
    high = max((top for _, _, _, top, _ in placed), default=0) * 1.06
    plot = _node_axes(moment, box, f"Lifetimes of the {wording.count(len(placed), 'largest tensor')}", high)
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    for first, last, low, top, id in placed:
        bar = Box(plot.x(first), plot.y(top), max(plot.x(last + 1) - plot.x(first), 1), plot.y(low) - plot.y(top))
        plot.shapes.append(
            Rect(bar, moment.after.module.nodes[id].op.family.value, "edge" if bar.width > 3 else "", 0.5)
        )
        plot.regions.append(
            Region(bar, "live_at", str(Pick(AFTER, id)), f"{moment.after.title(id)}: {format_bytes(top - low)}")
        )
    return plot
