"""The error of each rewrite."""

from __future__ import annotations

import math

from passlens.engine.view.events import Change
from passlens.engine.view.plots.plot import Plot
from passlens.engine.view.scene import Box, Path, Region
from passlens.engine.view.steps.findings import VERDICT_ROLES, Findings
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import CHARTS, Focus

_LOWEST_ERROR, _HIGHEST_ERROR = -9, 1  # powers of ten


@CHARTS.tab("Numbers", place=3, follows=Change.FINDINGS, in_report=lambda focus: focus.findings.finding is not None)
def numbers_chart(focus: Focus, box: Box) -> list[Plot]:
    return [_errors(focus.moment, focus.findings, box)]


def _errors(moment: Moment, findings: Findings, box: Box) -> Plot:
    from passlens.engine.debug.verifying.comparison import STEP_TOLERANCE

    finding, length = findings.finding, len(moment.run)
    note = "" if finding is None else f"verdict: {finding.verdict}"
    plot = Plot(box, "Error of each rewrite", note, length + 1, _HIGHEST_ERROR, _LOWEST_ERROR)
    if finding is None:
        plot.invite("Click to verify: every rewrite is run on seeded inputs, or on yours", "verify")
        return plot

    def height(error: float) -> float:
        return min(max(math.log10(error), _LOWEST_ERROR), _HIGHEST_ERROR) if error else _LOWEST_ERROR

    plot.grid(
        range(_LOWEST_ERROR, _HIGHEST_ERROR, 3), lambda power: "exact" if power == _LOWEST_ERROR else f"{10**power:.0e}"
    )
    plot.ticks("step")
    limit = plot.y(height(STEP_TOLERANCE))
    plot.shapes.append(Path([(plot.area.x, limit), (plot.area.right, limit)], stroke="warning", dash=(5, 4)))
    plot.shapes.append(plot.upright(moment.after.step, "accent"))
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
