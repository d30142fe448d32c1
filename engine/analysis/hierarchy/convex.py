"""Dividing nodes by their labels into runs that can each close into one box without making a cycle."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from passlens.engine.analysis.hierarchy.scopes import Flow
from passlens.engine.analysis.union_find import UnionFind

#: A label that must be split is searched for ready nodes until so many were not, which keeps the time linear.
_PATIENCE = 64


class NodeStretch(NamedTuple):
    """Nodes of one label, or without a label nodes that are in no group."""

    label: str | None
    ids: list[int]


def convex_runs(flow: Flow, ids: Sequence[int], labels: Mapping[int, str]) -> list[NodeStretch]:
    """Runs that read only earlier ones. `ids` is in topological order, and so is each run.

    A label is one run unless a path leaves it and comes back through another label. Unlabelled nodes that are
    connected are one run, just before the first that reads it.
    """
    runs: list[NodeStretch] = []
    loose: list[int] = []
    for label, members in _scheduled(flow, ids, labels):
        if label is None:
            loose += members
        elif runs and runs[-1].label == label:  # what lies between two parts of a group belongs to it
            runs[-1].ids.extend([*loose, *members])
            loose = []
        else:
            runs += [NodeStretch(None, loose), NodeStretch(label, members)]
            loose = []
    return list(_gathered(flow, [*runs, NodeStretch(None, loose)]))


def _scheduled(flow: Flow, ids: Sequence[int], labels: Mapping[int, str]) -> Iterator[NodeStretch]:
    """Kahn's algorithm over whole labels. Where none is ready, the one with the earliest node gives what it can."""
    cluster: dict[int, Hashable] = {id: labels.get(id, id) for id in ids}
    left: dict[Hashable, deque[int]] = {}
    last: dict[Hashable, int] = {}
    awaited, waiting = Counter[Hashable](), dict[int, list[Hashable]]()
    for position, id in enumerate(ids):
        own = cluster[id]
        if own not in left:
            left[own] = deque()
        left[own].append(id)
        last[own] = position
        for source in flow[id]:
            if cluster.get(source, own) != own:
                awaited[own] += 1
                waiting.setdefault(source, []).append(own)
    ready = [last[own] for own in left if not awaited[own]]
    heapify(ready)
    done: set[int] = set()
    unfinished = (id for id in ids if id not in done)
    while len(done) < len(ids):
        if ready:
            members = list(left.pop(cluster[ids[heappop(ready)]]))
            done.update(members)
        else:
            members = _take_ready(flow, left[cluster[next(unfinished)]], cluster, done)
        for id in members:
            for reader in waiting.get(id, ()):
                awaited[reader] -= 1
                if not awaited[reader] and left.get(reader):
                    heappush(ready, last[reader])
        yield NodeStretch(labels.get(members[0]), members)


def _take_ready(flow: Flow, left: deque[int], inside: Mapping[int, object], done: set[int]) -> list[int]:
    taken: list[int] = []
    blocked: list[int] = []
    while left and len(blocked) < _PATIENCE:
        id = left.popleft()
        if all(source in done or source not in inside for source in flow[id]):
            taken.append(id)
            done.add(id)
        else:
            blocked.append(id)
    left.extendleft(reversed(blocked))
    return taken


def _gathered(flow: Flow, runs: list[NodeStretch]) -> Iterator[NodeStretch]:
    """Move each unlabelled node down to its first reader, and join those that meet there. `runs` alternate."""
    loose = {id: number for number, run in enumerate(runs) if run.label is None for id in run.ids}
    needed: dict[int, int] = {}
    for number in reversed(range(len(runs)) if loose else ()):
        for id in reversed(runs[number].ids):
            gap = needed.setdefault(id, number) if id in loose else number - 1
            for source in flow[id]:
                if source in loose:
                    needed[source] = min(needed.get(source, gap), gap)
    gaps: dict[int, list[int]] = {}
    for id in loose:
        gaps.setdefault(needed[id], []).append(id)
    for number, run in enumerate(runs):
        yield from _connected(flow, gaps.get(number, [])) if run.label is None else [run]


def _connected(flow: Flow, ids: list[int]) -> Iterator[NodeStretch]:
    sets, inside = UnionFind(), set(ids)
    for id in ids:
        for source in filter(inside.__contains__, flow[id]):
            if (leader := sets.find(source)) != id:
                sets[leader] = id
    parts: dict[int, list[int]] = {}
    for id in ids:
        parts.setdefault(sets.find(id), []).append(id)
    return (NodeStretch(None, part) for part in parts.values())
