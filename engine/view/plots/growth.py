"""The peak of memory as a curve over an open size."""

from __future__ import annotations

from passlens.engine.analysis.amounts import TYPICAL_LENGTH, format_bytes
from passlens.engine.analysis.growth import doublings, peak_over
from passlens.engine.analysis.input_sizes import CacheLengths, input_symbols, size_titles
from passlens.engine.view import wording
from passlens.engine.view.events import Change
from passlens.engine.view.plots.plot import Plot, byte_ticks
from passlens.engine.view.scene import Box, Path, Region
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.tabs import CHARTS, Focus, never

_MOST_PLOTS = 3
#: The curves reach this many times the size that is counted now, and at least this batch.
_REACH = 16


def _has_open_sizes(focus: Focus) -> bool:
    return bool(input_symbols(focus.moment.after.module))


@CHARTS.tab("Growth", place=3, follows=Change.FINDINGS, shown=_has_open_sizes, in_report=never)
def growth_chart(focus: Focus, box: Box) -> list[Plot]:
    snapshot = focus.moment.after
    symbols, counted = input_symbols(snapshot.module), snapshot.measured().sizes
    now = counted.given | counted.assumed
    # The length of a decoder's mask follows from the other lengths.
    free = {name: now[name] for name in symbols if name not in CacheLengths(snapshot.module).totals(now)}
    names = sorted(free, key=symbols.__getitem__)[:_MOST_PLOTS]
    width = box.width / max(len(names), 1)
    return [
        _curve(snapshot, name, free, symbols[name], box._replace(x=box.x + number * width, width=width))
        for number, name in enumerate(names)
    ]


def _curve(snapshot: Snapshot, name: str, now: dict[str, int], is_batch: bool, box: Box) -> Plot:
    labels = size_titles(snapshot.module)
    most = _REACH * max(now[name], 1 if is_batch else TYPICAL_LENGTH)
    values = sorted({*doublings(1, most), *range(most // _REACH, most, most // _REACH), now[name]})
    peaks = peak_over(snapshot.module, name, values, now, snapshot.order)
    high = max(peak.known for peak in peaks.values()) * 1.06
    is_bound = any(peak.unknown for peak in peaks.values())
    note = "a lower bound, since some sizes are unknown" if is_bound else f"{peaks[now[name]].as_bytes()} now"
    plot = Plot(box, f"Peak by {labels.get(name, name)}", note, most, high)
    plot.grid(byte_ticks(high, plot.area.height), lambda value: format_bytes(int(value)))
    plot.ticks(labels.get(name, name))
    plot.shapes.append(Path([(plot.x(at), plot.y(peak.known)) for at, peak in peaks.items()], stroke="accent"))
    for value, peak in peaks.items():
        plot.dot(value, peak.known, *(("peak", 8) if value == now[name] else ("accent", 4)))
        sizes = wording.assignments({labels.get(each, each): size for each, size in (now | {name: value}).items()})
        tip = f"{labels.get(name, name)}={value}: {peak.as_bytes()}\nClick to count memory at this size"
        plot.regions.append(Region(plot.column(value, plot.area.width / _REACH), "count_at", sizes, tip))
    return plot
