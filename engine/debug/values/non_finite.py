"""Finding the nodes at which NaNs and infinities first appear."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.values.elements import Index, index_text, stored
from passlens.engine.debug.values.statistics import statistics_of
from passlens.engine.execute import Program
from passlens.engine.execute.feeds import SEED
from passlens.engine.execute.machine import ExecutionStopped
from passlens.engine.execute.values import arrays_in
from passlens.engine.ir import Module, Ref, dtypes

_MOST_INFINITIES = 8


class Origin(NamedTuple):
    """A node that gives a NaN or an infinity, although no activation that it reads holds one."""

    node: Ref
    is_nan: bool
    #: Which of its results, and the first such element there.
    result: int
    element: Index
    #: Which time that the node ran, from 1. In a loop's body it runs many times.
    turn: int = 1

    @property
    def kind(self) -> str:
        return "NaN" if self.is_nan else "infinity"

    def __str__(self) -> str:
        turn = f", in turn {self.turn:,}" if self.turn > 1 else ""
        return f"{self.node} gives {'a NaN' if self.is_nan else 'an infinity'} at {index_text(self.element)}{turn}"


class _FoundNan(ExecutionStopped):
    """Ends the run, since all that follows a NaN may be one."""


def origins_of_non_finite(module: Module, feed: Mapping[str, Any], progress: Progress = silent) -> list[Origin]:
    """The first few origins of infinities in the order of the run, and last that of the first NaN, if there is one.

    An infinity does not end the search, because a mask may hold them on purpose.
    """
    nodes, inputs, total = module.nodes, {ref.id for ref in module.inputs}, module.call_count
    origins: dict[tuple[int, bool], Origin] = {}
    infinite: set[int] = set()
    turns = Counter[int]()

    def observe(id: int, value: Any) -> None:
        turns[id] += 1
        node = nodes[id]
        progress(min(len(turns), total), total)
        infinite.discard(id)
        for number, array in enumerate(arrays_in(value)):
            if not dtypes.is_float(array.dtype) or np.isfinite(array).all():
                continue
            infinite.add(id)
            is_origin = (node.op.computes or id in inputs) and infinite.isdisjoint(node.inputs)
            if not (np.isnan(array).any() or (is_origin and len(origins) < _MOST_INFINITIES)):
                continue
            found = statistics_of(stored(array))
            if found.first_nan is not None:
                origins[id, True] = Origin(module[id], True, number, found.first_nan, turns[id])
                raise _FoundNan
            assert found.first_infinity is not None
            origins.setdefault((id, False), Origin(module[id], False, number, found.first_infinity, turns[id]))

    with suppress(_FoundNan):
        Program(module).run(feed, observe, SEED)
    return list(origins.values())
