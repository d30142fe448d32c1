"""The arena, as a map of address against time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.view import wording
from passlens.engine.view.events import Change
from passlens.engine.view.plots.memory import beside_the_peaks, node_axes
from passlens.engine.view.plots.plot import Plot, byte_ticks
from passlens.engine.view.scene import Box, Path, Rect, Region
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import CHARTS, Focus, never

if TYPE_CHECKING:
    from passlens.engine.analysis.arena.plan import Slot

#: Micro's figure needs the whole file to be planned, and no microcontroller runs a model of more nodes.
_MOST_FOR_MICRO = 2000


@CHARTS.tab("Arena", place=2, follows=Change.FINDINGS, in_report=never)  # too many bars
def arena_chart(focus: Focus, box: Box) -> list[Plot]:
    return beside_the_peaks(_map, focus, box)


def _map(moment: Moment, box: Box) -> Plot:
    snapshot = moment.after
    arena = snapshot.arena
    size = arena.size.known
    title = f"Arena: {'at least ' if arena.left_out else ''}{format_bytes(size)}"
    notes = [
        _on_micro(moment),
        f"{size:,} bytes",
        f"gap {format_bytes(arena.gap)}" if arena.gap else "no gap",
        f"{wording.count(arena.left_out, 'tensor')} left out" if arena.left_out else "",
        f"{snapshot.peak_amount.as_bytes()} live without views and in-place operators",
    ]
    plot = node_axes(moment, box, title, size * 1.06, notes)
    plot.grid(byte_ticks(size * 1.06, plot.area.height), lambda value: format_bytes(int(value)))
    for slot in arena.slots:
        buffer = slot.buffer
        left, top = plot.x(buffer.first), plot.y(slot.offset + buffer.amount.known)
        bar = Box(left, top, max(plot.x(buffer.last + 1) - left, 1), max(plot.y(slot.offset) - top, 1))
        outline = "edge" if min(bar.width, bar.height) > 3 else ""
        plot.shapes.append(Rect(bar, snapshot.module.nodes[buffer.node].op.family.value, outline, 0.5))
        plot.regions.append(Region(bar, "live_at", str(Pick(AFTER, buffer.node)), _tip(snapshot, slot)))
        plot.boxes.setdefault(buffer.node, bar)
    top = plot.y(size)
    plot.shapes.append(Path([(plot.area.x, top), (plot.area.right, top)], stroke="peak", dash=(4, 3)))
    return plot


def _on_micro(moment: Moment) -> str:
    if len(moment.after.module.nodes) > _MOST_FOR_MICRO:
        return ""
    from passlens.engine.debug.explaining.micro_arena import arena_on_micro

    micro = arena_on_micro(moment.after.module, moment.run.recipe.target)
    return f"Micro takes {micro.default if micro.offline is None else micro.offline:,} bytes" if micro else ""


def _tip(snapshot: Snapshot, slot: Slot) -> str:
    shared = f"\n{slot.sharing.value}" if slot.sharing else ""
    return f"{snapshot.title(slot.buffer.node)}\n{slot.buffer.amount.known:,} bytes at offset {slot.offset:,}{shared}"
