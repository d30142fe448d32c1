"""Laying a block out again after a rewrite, with its survivors where they were.

A new box goes into a row between its sources and its readers, which is usually the gap of one that went. Others move
only if it needs more room than there is.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import NamedTuple, TypeAlias

from passlens.engine.view.drawing.layout.fresh import NODE_GAP, RANK_GAP, Geometry, Plan, lay_out, routed
from passlens.engine.view.drawing.layout.routing import Router
from passlens.engine.view.scene import Box

#: The key of a box, and "" for the box itself or else which of its stubs or ports is meant.
Name: TypeAlias = tuple[Hashable, str]

#: Boxes are pushed aside, or down, only when they come closer than this. A card has room to gain a line.
_LEAST_GAP, _LEAST_RANK_GAP = 13, 4
#: Puts a new row next to another. It gets its own height when the rows are stacked.
_NEXT_TO = 0.01


class Arrangement(NamedTuple):
    """A layout, and a name for each of its slots that outlasts a rewrite."""

    names: tuple[Name, ...]
    plan: Plan
    geometry: Geometry

    @property
    def keys(self) -> list[Hashable]:
        return [key for key, part in self.names if not part]

    def renamed(self, heirs: Mapping[Hashable, Hashable]) -> Arrangement:
        if not any(key in heirs for key, _ in self.names):
            return self
        return self._replace(names=tuple((heirs.get(key, key), part) for key, part in self.names))


def arrange(names: tuple[Name, ...], plan: Plan, earlier: Arrangement | None) -> Arrangement:
    if earlier and (earlier.names, earlier.plan) == (names, plan):
        return earlier
    return Arrangement(names, plan, (earlier and _in_place(names, plan, earlier)) or lay_out(plan))


def _in_place(names: Sequence[Name], plan: Plan, earlier: Arrangement) -> Geometry | None:
    """None where it takes a fresh layout: for a cycle, or to fit new boxes among frames."""
    places = dict(zip(earlier.names, earlier.geometry.boxes, strict=True))
    former = {number: places[name] for number, name in enumerate(names) if name in places}
    try:
        levels = _levels(plan, former, earlier)
    except CycleError:
        return None
    stayed = {number for number, box in former.items() if levels[number] == box.y or plan.slots[number].rank}
    if len(stayed) < len(names) and any(slot.frames for slot in plan.slots):
        return None
    boxes = _stacked(plan, levels, _middles(plan, former), stayed)
    lines = {
        (earlier.names[tail], earlier.names[head]): route[::3]
        for (tail, head), route in zip(earlier.plan.edges, earlier.geometry.routes, strict=True)
    }
    kept = [lines.get((names[tail], names[head]), [boxes[tail].centre]) for tail, head in plan.edges]
    layout = routed(plan, Router(boxes, plan.edges, kept))
    return layout._replace(bounds=Box.around([layout.bounds, earlier.geometry.bounds]))


def _levels(plan: Plan, former: Mapping[int, Box], earlier: Arrangement) -> dict[int, float]:
    """The y that each slot asks for, such that every edge runs downwards."""
    sources: dict[int, list[int]] = {number: [] for number in range(len(plan.slots))}
    readers: dict[int, list[int]] = {number: [] for number in sources}
    for tail, head in plan.edges:
        sources[head].append(tail)
        readers[tail].append(head)
    rows = {box.y for box, slot in zip(earlier.geometry.boxes, earlier.plan.slots, strict=True) if not slot.rank}
    levels: dict[int, float] = {}
    order = list(TopologicalSorter(sources).static_order())
    for number in order:
        above = max((levels[source] for source in sources[number] if source in levels), default=None)
        if number in former and (above is None or former[number].y > above):
            levels[number] = former[number].y
        elif above is not None:
            below = min((former[each].y for each in readers[number] if each in former), default=float("inf"))
            levels[number] = min((row for row in rows if above < row < below), default=above + _NEXT_TO)
    for number in reversed(order):  # new boxes that hang from nothing go just above their readers
        if number not in levels:
            below = min((levels[reader] for reader in readers[number]), default=0)
            levels[number] = max((row for row in rows if row < below), default=below - _NEXT_TO)
    inner = [level for number, level in levels.items() if not plan.slots[number].rank]
    foot = earlier.geometry.bounds.bottom - 1
    ends = {"source": min(0, min(inner) - _NEXT_TO), "sink": max(foot, max(inner) + _NEXT_TO)}
    return {number: ends.get(plan.slots[number].rank, level) for number, level in levels.items()}


def _middles(plan: Plan, former: Mapping[int, Box]) -> dict[int, float]:
    """The x that each slot asks for. A new one is in line with a neighbour."""
    middles = {number: box.centre[0] for number, box in former.items()}
    for known, other in [*(edge[::-1] for edge in reversed(plan.edges)), *plan.edges]:
        if known in middles:
            middles.setdefault(other, middles[known])
    return middles


def _stacked(plan: Plan, levels: Mapping[int, float], middles: Mapping[int, float], stayed: set[int]) -> list[Box]:
    """Each slot as near to what it asks for as it can be without touching another."""
    boxes: dict[int, Box] = {}
    bottom = -float(RANK_GAP)
    for level, members in groupby(sorted(levels, key=levels.__getitem__), levels.__getitem__):
        top = level if level >= max(bottom + _LEAST_RANK_GAP, 0) else bottom + RANK_GAP
        row: list[Box] = []
        for number in sorted(members, key=lambda number: (number not in stayed, middles.get(number, 0))):
            slot = plan.slots[number]
            box = Box(middles.get(number, 0) - slot.width / 2, top, slot.width, slot.height)
            beside = [x for other in row for x in (other.right + NODE_GAP, other.x - NODE_GAP - box.width)]
            tries = (box._replace(x=x) for x in [box.x, *sorted(beside, key=lambda x: abs(x - box.x))])
            boxes[number] = next(each for each in tries if not any(map(each.grown(_LEAST_GAP).meets, row)))
            row.append(boxes[number])
        bottom = Box.around(row).bottom
    return [boxes[number] for number in range(len(plan.slots))]
