"""Dividing a graph into labelled groups: by name scope, or else by repeated structure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from posixpath import dirname
from typing import NamedTuple, TypeAlias

GROUP = "group:"
_SMALLEST_GROUP, _SHORTEST_PERIOD = 6, 8
#: A graph of fewer boxes needs no groups.
_SMALLEST_GRAPH = 60
_UNNUMBERED_DEPTH = 2
_NUMBERED = re.compile(r"\d+(?=/)")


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


class _Run(NamedTuple):
    """Consecutive boxes of one name scope."""

    label: str
    positions: list[int]


def name_scopes(names: Sequence[str]) -> list[str]:
    """The layer that each name puts its node in: `model/layers.3` for `/model/layers.3/mlp/up/MatMul`.

    A number makes a layer only if the names have others in its place, so that `gpt2/` is none.
    """
    folders = [name[: name.rfind("/") + 1].lstrip("/") for name in names]
    numbers: dict[str, set[str]] = {}
    found = {folder: list(_NUMBERED.finditer(folder)) for folder in set(folders)}
    for folder, matches in found.items():
        for match in matches:
            numbers.setdefault(folder[: match.start()], set()).add(match[0])

    def scope(folder: str) -> str:
        ends = (match.end() for match in found[folder] if len(numbers[folder[: match.start()]]) > 1)
        return folder[: next(ends, 0)] or "/".join(folder.split("/")[:-1][:_UNNUMBERED_DEPTH])

    scopes = {folder: scope(folder) for folder in found}
    return [scopes[folder] for folder in folders]


def find_groups(names: Sequence[str], operators: Sequence[str], crossings: Crossings) -> list[Group]:
    """Groups that cover the whole order, or none. Each box has a name, which may be empty, and an operator."""
    if len(names) < _SMALLEST_GRAPH:
        return []
    starts = _scope_starts(names)
    if len(starts) < 3:
        starts = _layer_starts(operators, crossings) or (starts if len(starts) > 1 else [])
    ends = [start for _, start in starts[1:]] + [len(names)]
    return [Group(label, start, end) for (label, start), end in zip(starts, ends, strict=False)]


def _scope_starts(names: Sequence[str]) -> list[tuple[str, int]]:
    named = [(scope, position) for position, scope in enumerate(name_scopes(names)) if scope]
    runs = [_Run(label, [position for _, position in members]) for label, members in groupby(named, itemgetter(0))]
    merged: list[_Run] = []
    for (is_small, parent), each in groupby(
        runs, lambda run: (len(run.positions) < _SMALLEST_GROUP, dirname(run.label))
    ):
        # Small scopes in a row, such as the layers of a short stack, make one group with their parent's name.
        alike = list(each)
        positions = [position for run in alike for position in run.positions]
        merged += [_Run(parent, positions)] if is_small and parent and len(alike) > 1 else alike
    starts: list[tuple[str, int]] = []
    for number, (label, positions) in enumerate(merged):
        # A few nodes of another scope amid a layer stay in it; at either end they are a stem or a head.
        stands_alone = len(positions) >= _SMALLEST_GROUP or number in (0, len(merged) - 1)
        if stands_alone and not (starts and starts[-1][0] == label):
            starts.append((label, positions[0] if starts else 0))
    return starts


def _layer_starts(operators: Sequence[str], crossings: Crossings) -> list[tuple[str, int]]:
    """Where each layer starts, in a graph without name scopes.

    It finds the three consecutive operators whose evenly spaced repeats cover most of the graph. Each cut is then moved
    up to where the fewest values cross.
    """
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
