"""The charts under the graph: live bytes, the peak after each step, and the error of each step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.view import wording
from passlens.engine.view.control.inquiry import peaks_are_cheap
from passlens.engine.view.events import Change
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.plots.plot import Plot, byte_ticks
from passlens.engine.view.scene import Box, Layer, Path, Rect, Region, Scene, Text
from passlens.engine.view.steps.findings import VERDICT_ROLES, Findings
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

CHART_TABS = {"memory": "Memory", "lifetimes": "Lifetimes", "numbers": "Numbers", "log": "Log"}
_LOWEST_ERROR, _HIGHEST_ERROR = -9, 1  # powers of ten
_MOST_BARS = 400


class Charts(Surface):
    redrawn_on = Change.MOMENT | Change.SELECTION | Change.HOVER | Change.FINDINGS | Change.VIEW

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.tab = "memory"
        self._plots: list[Plot] = []
        self._made_from: Sequence[object] = ()

    def show(self, tab: str) -> None:
        self.tab = tab
        self.session.emit(Change.VIEW)

    def draw(self) -> Scene:
        session, moment, whole = self.session, self.session.moment, Box(0, 0, self.width, self.height)
        if moment is None or moment.after.memory is None or moment.before.memory is None:
            return self._scene._replace(background="panel")
        findings = session.inquiry.findings
        if self._made_from != (
            made_from := (moment.before, moment.after, id(findings), self.tab, whole, session.length)
        ):
            self._made_from, self._findings = made_from, findings  # held, so that its id is not reused
            self._plots = plots(self.tab, moment, findings, whole)
        layers = [Layer(whole, plot.shapes, plot.regions) for plot in self._plots]
        if self.tab != "numbers":
            layers.append(Layer(whole, self._cursors(moment)))
        return Scene(self.width, self.height, layers, "panel")

    def _cursors(self, moment: Moment) -> list[Path]:
        plot, session, curve = self._plots[0], self.session, moment.after.measured().curve
        picks = [("text", pick) for pick in session.selection[:1]] + [("accent", session.hovered)]
        places = [
            (role, curve.nodes.index(pick.id))
            for role, pick in picks
            if pick and pick.side == AFTER and pick.id in curve.nodes
        ]
        return [
            Path([(plot.x(at + 0.5), plot.area.y), (plot.x(at + 0.5), plot.area.bottom)], stroke=role)
            for role, at in places
        ]

    def region_at(self, x: float, y: float) -> Region | None:
        moment = self.session.moment
        if (
            moment
            and moment.after.memory
            and self.tab == "memory"
            and self._plots
            and self._plots[0].area.grown(4).holds(x, y)
        ):
            return _node_region(moment, self._plots[0], x)
        return super().region_at(x, y)


def plots(tab: str, moment: Moment, findings: Findings, box: Box) -> list[Plot]:
    if tab == "numbers":
        return [_errors(moment, findings, box)]
    left = box._replace(width=box.width * 0.62)
    right = Box(left.right, box.y, box.width - left.width, box.height)
    return [(_lifetimes if tab == "lifetimes" else _live_bytes)(moment, left), _peaks(moment, findings, right)]


def _node_region(moment: Moment, plot: Plot, x: float) -> Region:
    """The highest node within a pixel or two, so that a thin spike can be hit."""
    curve = moment.after.measured().curve
    first, last = (min(max(int(plot.value_at(x + offset)), 0), len(curve.nodes) - 1) for offset in (-1.5, 1.5))
    place = max(range(first, last + 1), key=curve.known.__getitem__)
    tip = f"{moment.after.title(curve.nodes[place])}: {curve.at(place).as_bytes()} live\nClick to list the tensors"
    return Region(plot.column(place, 3), "live_at", str(Pick(AFTER, curve.nodes[place])), tip)


def _node_axes(moment: Moment, box: Box, title: str, high: float) -> Plot:
    memory, counted = moment.after.measured(), wording.sizes_text(moment.after.measured())
    note = " · ".join(filter(None, (counted, "no reuse", f"weights {memory.weights.as_bytes()} apart")))
    plot = Plot(box, title, note, len(memory.curve.nodes), high)
    plot.ticks("post-dfs index", lambda place: moment.after.index.get(memory.curve.nodes[place], 0))
    return plot


def _live_bytes(moment: Moment, box: Box) -> Plot:
    before, after = moment.before, moment.after
    memory, high = after.measured(), max(before.peak, after.peak) * 1.06
    was = f"{wording.brief_bytes(before.measured().peak)} → " * (before.peak != after.peak)
    plot = _node_axes(
        moment, box, f"Peak at {after.title(memory.peak_node)}: {was}{after.peak_amount.as_bytes()}", high
    )
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    outline = plot.staircase(memory.curve.known)
    floor = [(plot.area.right, plot.area.bottom), (plot.area.x, plot.area.bottom)]
    plot.shapes += [Path([*outline, *floor], "accent", opacity=0.22), Path(outline, stroke="accent")]
    if moment.diff:
        old = plot.staircase(before.measured().curve.known, _aligned(moment))
        plot.shapes[-1:-1] = [Path(old, stroke="muted", dash=(4, 3))] * (old != outline)
    if memory.curve.has_unknowns:
        plot.flag([count > 0 for count in memory.curve.unknown], "plus tensors of unknown size")
    plot.dot(memory.curve.peak_position + 0.5, after.peak, "peak")
    return plot


def _aligned(moment: Moment) -> list[float]:
    """For each node of the curve before, its place on the curve after. One that is gone takes its forerunner's."""
    assert moment.diff
    places = {id: place for place, id in enumerate(moment.after.measured().curve.nodes)}
    survivors, aligned, last = moment.diff.survivors, [], 0.0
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
        plot.shapes.append(Rect(bar, moment.after.module.nodes[id].op.family.value, "edge" * (bar.width > 3), 0.5))
        plot.regions.append(
            Region(bar, "live_at", str(Pick(AFTER, id)), f"{moment.after.title(id)}: {format_bytes(top - low)}")
        )
    return plot


def _peaks(moment: Moment, findings: Findings, box: Box) -> Plot:
    steps = sorted(findings.peaks)
    values = [findings.peaks[step].known for step in steps]
    moves = [(now - was, step, now) for step, (was, now) in zip(steps[1:], pairwise(values), strict=True) if now != was]
    moves.sort(key=lambda move: (abs(move[0]), -move[1]))
    note = f"biggest move {wording.signed_bytes(moves[-1][0])} at #{moves[-1][1]}" if moves else "no step moves it"
    high = max(values, default=moment.after.peak) * 1.06
    plot = Plot(box, "Peak per step", note if steps else "", len(moment.run) + 1, high)
    if not steps:
        _message(plot, "Measuring…" if peaks_are_cheap(moment.run) else "Click to measure", "measure_peaks")
        return plot
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    plot.ticks("step")
    plot.rule_at(moment.after.step, "accent")
    plot.shapes.append(Path(plot.staircase(values, steps), stroke="text"))
    for delta, step, value in moves[-12:]:
        plot.dot(step, value, "bad" if delta > 0 else "good", 8 if step == moves[-1][1] else 5)
        tip = f"#{step} {moment.run.trace[step - 1].rule}: {wording.signed_bytes(delta)}"
        plot.regions.append(Region(plot.column(step, 14), "inspect_step", str(step), tip))
    return plot


def _errors(moment: Moment, findings: Findings, box: Box) -> Plot:
    from passlens.engine.debug.comparison import STEP_TOLERANCE

    finding, length = findings.finding, len(moment.run)
    note = "" if finding is None else f"verdict: {finding.verdict}"
    plot = Plot(box, "Error of each rewrite", note, length + 1, _HIGHEST_ERROR, _LOWEST_ERROR)
    if finding is None:
        _message(plot, "Click to verify: every rewrite is run on seeded inputs, or on yours", "verify")
        return plot

    def height(error: float) -> float:
        return min(max(math.log10(error), _LOWEST_ERROR), _HIGHEST_ERROR) if error else _LOWEST_ERROR

    plot.grid(
        range(_LOWEST_ERROR, _HIGHEST_ERROR, 3), lambda power: "exact" if power == _LOWEST_ERROR else f"{10**power:.0e}"
    )
    plot.ticks("step")
    limit = plot.y(height(STEP_TOLERANCE))
    plot.shapes.append(Path([(plot.area.x, limit), (plot.area.right, limit)], stroke="warning", dash=(5, 4)))
    plot.rule_at(moment.after.step, "accent")
    plot.remark(limit - 9, "tolerance")
    worst: dict[int, int] = {}
    for step in sorted(
        finding.verdicts, key=lambda step: (finding.verdicts[step].differs, finding.verdicts[step].error)
    ):
        worst[int(plot.x(step) / 3)] = step
    for step in sorted(worst.values(), key=lambda step: finding.verdicts[step].differs):
        verdict = finding.verdicts[step]
        plot.dot(step, height(verdict.error), VERDICT_ROLES[verdict.status.value], 9 if verdict.differs else 5)
        tip = f"#{step} {moment.run.trace[step - 1].rule}: {verdict}"
        plot.regions.append(Region(plot.column(step, 12 if verdict.differs else 8), "inspect_step", str(step), tip))
    return plot


def _message(plot: Plot, text: str, command: str) -> None:
    plot.shapes.append(Text(*plot.area.centre, text, plot.area.width, fill="muted", anchor="middle"))
    plot.regions.append(Region(plot.area, command))
