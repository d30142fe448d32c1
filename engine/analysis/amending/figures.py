"""The indices and the live bytes of one module."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count

import numpy as np

from passlens.engine.analysis.amending.columns import Numbering, resized
from passlens.engine.analysis.amending.flat_memory import FlatMemory, Ledger, NotFlat
from passlens.engine.analysis.amending.tour import Tour
from passlens.engine.analysis.amending.turns import Turns
from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.memory import Memory, MemoryFigures, Order
from passlens.engine.analysis.order import PostDfs
from passlens.engine.ir import Module
from passlens.engine.ir.fused_bodies import KernelBodies
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.ir.module import is_counted

#: If more than this share of the nodes was touched, and more than a few, starting afresh is quicker.
_MOST_TOUCHED, _FEW = 0.2, 30


class Figures:
    """The figures of a module that does not change any more."""

    memory: MemoryFigures
    #: The post-dfs index of each node, counted in its own global function.
    index: Mapping[int, int]
    #: The nodes that are counted, in post-dfs order, and the place of each among them.
    calls: Sequence[int]
    call_places: Mapping[int, int]
    _orders: list[PostDfs]

    def dominator(self, id: int) -> int:
        """The id of a node's immediate post-dominator, or 0."""
        return next((order.dominator_of(id) for order in reversed(self._orders) if id in order.index), 0)


@PAUSE.held()
def figures_of(
    module: Module,
    sizes: Sizes,
    order: Order = "file",
    earlier: Figures | None = None,
    touched: Collection[int] = (),
    paced: Callable[[list[int]], Iterable[int]] = iter,
) -> Figures:
    """Those of a flat graph are amended from the `earlier` ones, whose module differs only in the `touched` nodes.

    Long lists of nodes are gone through by way of `paced`, which may pause or raise.
    """
    if len(module.functions) == 1 and not (sizes.observed is not None and sizes.observed.skipped):
        is_near = isinstance(earlier, FlatFigures) and earlier.can_become(module, sizes, order, len(touched))
        with suppress(NotFlat):
            return FlatFigures(module, sizes, order, earlier if is_near else None, touched, paced)  # type: ignore[arg-type]
    return WalkedFigures(module, sizes, order, paced)


class WalkedFigures(Figures):
    """The figures of any module, from a walk over all of it."""

    def __init__(self, module: Module, sizes: Sizes, order: Order, paced: Callable[[list[int]], Iterable[int]]) -> None:
        nodes = module.nodes
        self._orders = [PostDfs(module, each) for each in paced([*module.functions.values()])]
        self.index = index = dict[int, int]()
        for each in self._orders:
            index.update(each.index)
        self.calls = [id for id in paced([*index]) if is_counted(nodes[id])]
        if kernels := KernelBodies(nodes.values()):
            self.calls = [id for id in self.calls if nodes[id].scope not in kernels]
        self.call_places = dict(zip(self.calls, count()))
        self.memory = Memory(module, sizes, paced, order=order)


class FlatFigures(Figures):
    """The figures of one function of operators, tuples and items, with what it takes to amend them."""

    def __init__(
        self,
        module: Module,
        sizes: Sizes,
        order: Order,
        earlier: FlatFigures | None,
        touched: Collection[int],
        paced: Callable[[list[int]], Iterable[int]],
    ) -> None:
        nodes, size = module.nodes, module.next_id
        self._module = module
        self._turns: Turns | None = None
        if earlier is None:
            touched = nodes
            self._ledger: Ledger = Ledger.of(module, sizes, paced([*nodes]))
            self._tour: Tour = Tour.of(module)
        else:
            self._ledger = earlier._ledger.amended(module, sizes, touched, max(size, earlier._module.next_id))
            self._tour = earlier._tour.amended(module, touched)
        #: By id, a number from 1 up for the operator of a node that computes.
        self._operators: np.ndarray = resized(earlier._operators, size) if earlier else np.zeros(size, int)
        self._codes: dict[str, int] = dict(earlier._codes) if earlier else {}
        present = [id for id in touched if id in nodes]
        self._operators[present] = [
            self._codes.setdefault(op.label, len(self._codes) + 1) if (op := nodes[id].op).computes else 0
            for id in present
        ]
        ids = self._tour.post_order
        if order == "file":
            was = earlier and earlier._turns
            self._turns = (
                was.amended(earlier._module, module, touched, self._tour) if earlier and was else Turns.of(module)
            )
            ids = self._turns.ids
        if not (computes := self._operators[ids] > 0).any():
            raise NotFlat
        self.memory = FlatMemory(module, sizes, order, self._ledger, ids, computes)

    def can_become(self, module: Module, sizes: Sizes, order: Order, touched: int) -> bool:
        old, new = self._module.main, module.main
        is_same_function = (old.id, old.op, old.node.inputs[:-1]) == (new.id, new.op, new.node.inputs[:-1])
        counts_alike = self.memory.order == order and self.memory.sizes.counts_like(sizes)
        return is_same_function and counts_alike and touched <= _MOST_TOUCHED * len(module.nodes) + _FEW

    @cached_property
    def index(self) -> Numbering:  # type: ignore[override]
        """Each distinct operator takes an index too, when its first call is entered."""
        ids, times = self._tour.post_order, self._tour.times
        firsts = np.full(len(self._codes) + 1, len(times))
        np.minimum.at(firsts, self._operators[ids], times[ids])
        operators = np.sort(firsts[1:]).searchsorted(times[-ids])
        return Numbering(ids, np.arange(len(ids)) + operators, self._tour.size)

    @cached_property
    def call_places(self) -> Numbering:  # type: ignore[override]
        ids = self._tour.post_order
        calls = ids[self._operators[ids] > 0]
        return Numbering(calls, np.arange(len(calls)), self._tour.size)

    @cached_property
    def calls(self) -> Sequence[int]:  # type: ignore[override]
        return self.call_places.ids

    @cached_property
    def _orders(self) -> list[PostDfs]:  # type: ignore[override]
        return [PostDfs(self._module, numbered=self.index)]
