"""The harm of each layer's own error at the outputs, within a budget of runs."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence

import numpy as np

#: At least so many runs are made, and a group has about so many layers at first.
FEWEST_RUNS, _GROUP = 16, 8


def harm_of_each(
    own: Mapping[int, float], measure: Callable[[tuple[int, ...]], float], runs: int
) -> list[tuple[int, ...]]:
    """Measure layers in groups, and return the groups. `own` is error over signal at each layer.

    If `runs` allows, each layer is a group. Otherwise those with the largest errors are, and the rest are measured
    several at once. The most harmful of those groups is halved again and again, so no harmful layer hides in one.
    """
    ids = sorted(own, key=lambda id: -own[id])
    alone = len(ids) if len(ids) <= runs else runs // 3
    rest = ids[alone:]
    groups = [*((id,) for id in ids[:alone]), *_split(rest, min(runs // 6, -(-len(rest) // _GROUP)))]
    done, heap, left = list[tuple[int, ...]](), list[tuple[float, tuple[int, ...]]](), runs
    while groups:
        for group in groups:
            harm = measure(group)
            if len(group) > 1:
                heapq.heappush(heap, (-harm, group))
            else:
                done.append(group)
        left -= len(groups)
        groups = _split(heapq.heappop(heap)[1], 2) if heap and left >= 2 else []
    return done + [group for _, group in heap]


def _split(ids: Sequence[int], parts: int) -> list[tuple[int, ...]]:
    return [tuple(part.tolist()) for part in np.array_split(np.array(ids), parts)] if ids else []
