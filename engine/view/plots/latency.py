"""The time of one inference after each pass."""

from __future__ import annotations

from passlens.engine.analysis.input_sizes import size_titles
from passlens.engine.view import wording
from passlens.engine.view.arguments import Steps
from passlens.engine.view.events import Change
from passlens.engine.view.plots.plot import Plot, round_step
from passlens.engine.view.scene import Box, Rect, Region, Text
from passlens.engine.view.tabs import CHARTS, Focus, never


@CHARTS.tab("Latency", place=4, follows=Change.FINDINGS, in_report=never)
def latency_chart(focus: Focus, box: Box) -> list[Plot]:
    run, found = focus.moment.run, focus.findings.latencies
    if found is None:
        plot = Plot(box, "Latency after each pass", "", 1, 1)
        plot.invite("Click to time the model in its runtime after each pass", "measure_latency")
        return [plot]
    turns = [("As loaded", 0, 0), *((each.name, each.start, each.end) for each in run.passes if each.steps)]
    labels = size_titles(run.start)
    sizes = ", ".join(f"{labels.get(name, name)}={size}" for name, size in found.sizes.items())
    high = max(found.seconds.values()) * 1.3
    plot = Plot(box, f"Latency in {found.runtime}", sizes, len(turns), high)
    tick = round_step(high, plot.area.height / 30)
    plot.grid((tick * count for count in range(int(high / tick) + 1)), lambda at: wording.duration(at) if at else "0")
    room = plot.area.width / len(turns)
    for place, (name, start, end) in enumerate(turns):
        middle, seconds, change = plot.x(place + 0.5), found.seconds.get(end, 0), found.changes.get(end, 0)
        role = "bad" if change > 0 else "good" if change < 0 else "muted"
        bar = Box(middle - min(room * 0.35, 30), plot.y(seconds), min(room * 0.7, 60), plot.y(0) - plot.y(seconds))
        figure = wording.duration(seconds) if seconds else "?"
        is_current = start < focus.moment.after.step <= end or focus.moment.after.step == end
        plot.shapes += [
            Rect(bar, role, "text" if is_current else "", opacity=0.9 if change else 0.45),
            Text(middle, bar.y - 8, wording.elide(figure, room, 11), room, 11, role, "middle"),
            Text(middle, plot.area.bottom + 11, wording.elide(name, room - 6, 11), room, 11, "muted", "middle"),
        ]
        tip = f"{name}: {found.failures.get(end, figure)}" + (f" ({change:+.0%})" if change else "")
        plot.regions.append(Region(plot.column(place + 0.5, room), "compare_steps", str(Steps(start, end)), tip))
    return [plot]
