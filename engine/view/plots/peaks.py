"""The peak of memory after each step."""

from __future__ import annotations

from itertools import pairwise

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.view import wording
from passlens.engine.view.plots.plot import Plot, byte_ticks
from passlens.engine.view.scene import Box, Path, Region
from passlens.engine.view.steps.findings import Findings
from passlens.engine.view.steps.timeline import Moment


def peak_per_step(moment: Moment, findings: Findings, box: Box) -> Plot:
    steps = sorted(findings.peaks)
    values = [findings.peaks[step].known for step in steps]
    peaks = findings.peaks
    changes = ((peaks[step].change_from(peaks[last]), step) for last, step in pairwise(steps))
    moves = [(change, step, peaks[step].known) for change, step in changes if change]
    moves.sort(key=lambda move: (abs(move[0]), -move[1]))
    note = (
        f"biggest move {wording.signed_bytes(moves[-1][0])} at #{moves[-1][1]}" if moves else "no step changes the peak"
    )
    if any(peak.unknown for peak in peaks.values()):
        note = "a lower bound, since some sizes are unknown"
    high = max(values, default=moment.after.peak) * 1.06
    plot = Plot(box, "Peak per step", note if steps else "", len(moment.run) + 1, high)
    if not steps:
        plot.invite("Measuring…" if findings.awaits_peaks else "Click to measure", "measure_peaks")
        return plot
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    plot.ticks("step")
    plot.shapes.append(plot.upright(moment.after.step, "accent"))
    plot.shapes.append(Path(plot.staircase(values, steps), stroke="text"))
    for delta, step, value in moves[-12:]:
        plot.dot(step, value, "bad" if delta > 0 else "good", 8 if step == moves[-1][1] else 5)
        tip = f"#{step} {moment.run.trace[step - 1].rule}: {wording.signed_bytes(delta)}"
        plot.regions.append(Region(plot.column(step, 14), "inspect_step", str(step), tip))
    return plot
