"""Measuring a run: the time of each node and the bytes that are alive."""

from __future__ import annotations

import time
import weakref
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from passlens.engine.execute.values import map_arrays
from passlens.engine.ir import Array, Module, Node, TensorType, types
from passlens.engine.ops import AllocStorage, View


class Profile(NamedTuple):
    """What one run cost."""

    #: By node id, over all the times that it ran. A call or a loop does not include the nodes of its body.
    seconds: Mapping[int, float]
    #: The most bytes of inputs and computed values that were alive at once. A view counts as if it were a copy.
    peak_bytes: int
    #: The node that had just run at that moment.
    peak_node: int

    def by_operator(self, module: Module) -> list[tuple[str, float]]:
        """The seconds of each operator, the slowest first."""
        totals: Counter[str] = Counter()
        for id, seconds in self.seconds.items():
            totals[module.nodes[id].op.label] += seconds  # type: ignore[assignment]
        return list(totals.most_common())


class MemoryMeter:
    """An observer that gives each new array a view of its own, and counts its bytes until that view is dropped."""

    def __init__(self, nodes: Mapping[int, Node], inputs: set[int]) -> None:
        self._nodes, self._inputs = nodes, inputs
        self._seconds: dict[int, float] = {}
        self._live = self._peak = self._peak_node = 0
        self._resumed = time.perf_counter()

    @property
    def profile(self) -> Profile:
        return Profile(self._seconds, self._peak, self._peak_node)

    def __call__(self, id: int, value: Any) -> Any:
        self._seconds[id] = self._seconds.get(id, 0) + time.perf_counter() - self._resumed
        op = self._nodes[id].op
        # A storage is counted through its tensors, and a view lies in its operand's bytes.
        if (op.computes and not isinstance(op, (AllocStorage, View))) or id in self._inputs:
            value = map_arrays(value, self._counted)
            if self._live > self._peak:
                self._peak, self._peak_node = self._live, id
        self._resumed = time.perf_counter()
        return value

    def _counted(self, value: Array) -> Array:
        view, size = value.view(), types.nbytes(TensorType(value.dtype, value.shape))
        count = size if isinstance(size, int) else value.nbytes
        self._live += count
        weakref.finalize(view, self._release, count)
        return view

    def _release(self, count: int) -> None:
        self._live -= count
