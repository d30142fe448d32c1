"""The error of each rewrite."""

from __future__ import annotations

import math

from passlens.engine.debug.verifying.verdict import Verdict
from passlens.engine.view import wording
from passlens.engine.view.events import Change
from passlens.engine.view.plots.plot import Plot
from passlens.engine.view.scene import Box, Path, Region, Text
from passlens.engine.view.steps.findings import role_of
from passlens.engine.view.tabs import CHARTS, Focus

_LOWEST_ERROR, _HIGHEST_ERROR = -9, 1  # powers of ten


@CHARTS.tab("Numbers", place=3, follows=Change.FINDINGS, in_report=lambda focus: focus.findings.finding is not None)
def numbers_chart(focus: Focus, box: Box) -> list[Plot]:
    return [_errors(focus, box)]


def _errors(focus: Focus, box: Box) -> Plot:
    from passlens.engine.debug.verifying.comparison import RTOL

    moment = focus.moment
    finding = focus.findings.finding
    tolerance = focus.judging.tolerance
    plot = Plot(box, "Error of each rewrite", "", len(moment.run) + 1, _HIGHEST_ERROR, _LOWEST_ERROR)
    if finding is None:
        plot.invite("Click to verify: every rewrite is run on seeded inputs, or on yours", "verify")
        return plot

    _name_the_verdict(plot, finding.verdict, box)

    def height(error: float) -> float:
        return min(max(math.log10(error), _LOWEST_ERROR), _HIGHEST_ERROR) if error else _LOWEST_ERROR

    plot.grid(
        range(_LOWEST_ERROR, _HIGHEST_ERROR, 3), lambda power: "exact" if power == _LOWEST_ERROR else f"{10**power:.0e}"
    )
    plot.ticks("step")
    plot.shapes.append(plot.upright(moment.after.step, "accent"))
    if tolerance.keys() <= {"rtol"}:  # the other limits do not apply to the error that is plotted
        limit = plot.y(height(tolerance.get("rtol", RTOL)))
        plot.shapes.append(Path([(plot.area.x, limit), (plot.area.right, limit)], stroke="warning", dash=(5, 4)))
        plot.remark(limit - 9, "tolerance")

    def severity(step: int) -> tuple[bool, bool, float]:
        verdict = finding.verdicts[step]
        return verdict.differs, not verdict.is_green, verdict.error

    worst: dict[int, int] = {}
    for step in sorted(finding.verdicts, key=severity):
        worst[int(plot.x(step) / 3)] = step
    for step in sorted(worst.values(), key=severity):
        verdict = finding.verdicts[step]
        plot.dot(step, height(verdict.error), role_of(verdict), 5 if verdict.is_green else 9)
        tip = f"#{step} {moment.run.trace[step - 1].rule}: {verdict}"
        plot.regions.append(Region(plot.column(step, 8 if verdict.is_green else 12), "inspect_step", str(step), tip))
    return plot


def _name_the_verdict(plot: Plot, verdict: Verdict, box: Box) -> None:
    """Write the whole run's verdict on the plot. It may be amber or red although every dot is green."""
    warnings = f", with {wording.count(len(verdict.warnings), 'warning')}" if verdict.warnings else ""
    text = f"whole run: {verdict.status.value}{warnings}"
    room = box.width / 2
    plot.shapes.append(
        Text(plot.area.right, box.y + 13, wording.elide(text, room, 11), room, 11, role_of(verdict), "end")
    )
    plot.regions.append(Region(Box(box.right - room, box.y, room, 22), "tab", "verdict", str(verdict)))
