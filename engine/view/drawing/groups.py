"""Dividing a graph into labelled groups: by name scope, or else by repeated structure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

GROUP = "group:"
_SMALLEST_GROUP, _SHORTEST_PERIOD = 6, 8
#: A graph of fewer boxes needs no groups.
_SMALLEST_GRAPH = 60
_UP_TO_FIRST_NUMBERED = re.compile(r"(?:[^/]*/)*?[^/]*\d(?=/)")


#: For each position from a start to an end, how many values cross it.
Crossings: TypeAlias = Callable[[int, int], Sequence[int]]


class Group(NamedTuple):
    """The boxes from position `start` up to `end`. Such a run can close into one box without making a cycle."""

    label: str
    start: int
    end: int

    @property
    def key(self) -> str:
        """What opens and closes it."""
        return GROUP + self.label


def name_scope(name: str) -> str:
    """The layer that a node's name puts it in: `model/layers.3` for `/model/layers.3/mlp/up/MatMul`."""
    name = name.lstrip("/")
    numbered = _UP_TO_FIRST_NUMBERED.match(name)
    return numbered[0] if numbered else "/".join(name.split("/")[:-1][:2])


def find_groups(names: Sequence[str], operators: Sequence[str], crossings: Crossings) -> list[Group]:
    """Groups that cover the whole order, or none. Each box has a name, which may be empty, and an operator."""
    if len(names) < _SMALLEST_GRAPH:
        return []
    starts = _scope_starts(names)
    if len(starts) < 3:
        starts = _layer_starts(operators, crossings) or starts * (len(starts) > 1)
    ends = [start for _, start in starts[1:]] + [len(names)]
    return [Group(label, start, end) for (label, start), end in zip(starts, ends, strict=False)]


def _scope_starts(names: Sequence[str]) -> list[tuple[str, int]]:
    folders = [name[: name.rfind("/") + 1] for name in names]
    scopes = {folder: name_scope(folder) for folder in set(folders)}
    named = [(scopes[folder], position) for position, folder in enumerate(folders) if scopes[folder]]
    starts: list[tuple[str, int]] = []
    runs = [(label, list(members)) for label, members in groupby(named, key=lambda pair: pair[0])]
    for number, (label, run) in enumerate(runs):
        # A few nodes of another scope amid a layer stay in it; at either end they are a stem or a head.
        stands_alone = len(run) >= _SMALLEST_GROUP or number in (0, len(runs) - 1)
        if stands_alone and not (starts and starts[-1][0] == label):
            starts.append((label, run[0][1] if starts else 0))
    return starts


def _layer_starts(operators: Sequence[str], crossings: Crossings) -> list[tuple[str, int]]:
    """Cut at the run of three operators whose evenly spaced returns cover the most, or at the waist above each."""
    places: dict[tuple[str, ...], list[int]] = {}
    for position, run in enumerate(zip(operators, operators[1:], operators[2:], strict=False)):
        places.setdefault(run, []).append(position)

    def coverage(positions: list[int]) -> int:
        gaps = Counter(later - earlier for earlier, later in pairwise(positions))
        if len(positions) < 3 or min(gaps) < _SHORTEST_PERIOD:
            return 0
        return sum(gap * count for gap, count in gaps.items() if count > 1)

    best = max(places.values(), key=coverage)
    if coverage(best) < len(operators) / 3:
        return []
    widths = crossings(best[0], best[2])
    gap = best[1] - best[0]
    back = min(range(min(gap, best[0] + 1, *(b - a for a, b in pairwise(best)))), key=lambda back: widths[gap - back])
    best = [position - back for position in best]
    layers = [(f"layer {number}", position) for number, position in enumerate(best, 1)]
    return [("start", 0), *layers] if best[0] else layers
