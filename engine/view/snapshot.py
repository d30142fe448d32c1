"""A module that holds still, with the figures that are shown beside its nodes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from passlens.engine.analysis.cost import Cost, costs, operator_cost
from passlens.engine.analysis.memory import Memory
from passlens.engine.analysis.order import PostDfs
from passlens.engine.ir import FunctionType, Module
from passlens.engine.ir.module import is_counted
from passlens.engine.view.drawing.wiring import Wiring


class Snapshot:
    """Nothing changes its module, so any thread may read it. Its figures are absent until it is `measured`."""

    def __init__(self, module: Module, step: int = 0, dims: Mapping[str, int] | None = None) -> None:
        self.module, self.step, self.dims = module, step, dims
        self.memory: Memory | None = None
        #: The post-dfs index of each node, counted in its own global function.
        self.index: dict[int, int] = {}
        self._orders: list[PostDfs] = []
        self._costs: dict[int, Cost] | None = None

    def measured(self) -> Memory:
        if self.memory is None:
            self._orders = [PostDfs(self.module, function) for function in self.module.functions.values()]
            index: dict[int, int] = {}
            for order in self._orders:
                index.update(order.index)
            self.index, self.memory = index, Memory(self.module, self.dims)
        return self.memory

    @cached_property
    def node_count(self) -> int:
        return self.module.call_count

    @cached_property
    def calls(self) -> list[int]:
        """The nodes that are counted, in post-dfs order."""
        self.measured()
        return [id for id in self.index if is_counted(self.module.nodes[id])]

    @cached_property
    def call_places(self) -> dict[int, int]:
        return {id: place for place, id in enumerate(self.calls)}

    @property
    def peak(self) -> int:
        """The known bytes at the peak."""
        curve = self.measured().curve
        return curve.known[curve.peak_position]

    def dominator(self, id: int) -> int:
        """The id of a node's immediate post-dominator, or 0."""
        return next((order.dominator[id] for order in self._orders if id in order.index), 0)

    def costs(self) -> dict[int, Cost]:
        if self._costs is None:
            self._costs = costs(self.module, self.dims)
        return self._costs

    def cost(self, id: int) -> Cost | None:
        """Most nodes' can be had without those of the whole module."""
        ref = self.module[id]
        if ref.op.computes and not any(isinstance(source.type, FunctionType) for source in ref.operands):
            return operator_cost(ref, self.measured().sizes)
        return self.costs().get(id) if is_counted(ref.node) or isinstance(ref.type, FunctionType) else None

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.module)

    def title(self, id: int) -> str:
        """A node in two words, such as `Add 57`."""
        node = self.module.nodes[id]
        if node.op.name in ("Var", "Const") and node.value_name:
            return node.value_name
        return f"{node.op.label} {self.index.get(id, '')}".rstrip()
