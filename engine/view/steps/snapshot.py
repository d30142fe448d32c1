"""The module at one step, with the figures that are shown beside its nodes."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

from passlens.engine.analysis.amending.figures import Figures, figures_of
from passlens.engine.analysis.amounts import Amount, Sizes
from passlens.engine.analysis.cost import Cost, costs, operator_cost
from passlens.engine.analysis.hierarchy.paths import Paths
from passlens.engine.analysis.hierarchy.scopes import Path
from passlens.engine.analysis.hierarchy.tree import Hierarchy
from passlens.engine.analysis.memory import Memory, MemoryFigures, Order
from passlens.engine.ir import Const, Cursor, FunctionType, Module, Rewrite, Var
from passlens.engine.ir.fused_bodies import KernelBodies
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.steps.naming import label_and_name
from passlens.engine.view.steps.wiring import Wiring, binders_among

if TYPE_CHECKING:
    from passlens.engine.analysis.arena.plan import Arena

#: How the thread that measures a large module gives way to painting, or is stopped.
pause: ContextVar[Callable[[], None]] = ContextVar("pause", default=lambda: None)
#: An arena is planned for this many of the largest tensors. More would stall the window, and could not be told apart.
_MOST_SLOTS = 1500
_LEAST_NAME = 110  # pixels
_LARGE, _BETWEEN_PAUSES = 20_000, 2000  # nodes


class Snapshot:
    """The module at one step. It never changes, so any thread may read it. Figures are absent until `measured`."""

    def __init__(
        self,
        module: Module,
        step: int = 0,
        dims: Mapping[str, int] | None = None,
        paths: Paths | None = None,
        order: Order = "file",
    ) -> None:
        self.module = module
        self.step = step
        self.dims = dims
        self.order = order
        #: The groups that the nodes of its run belong to.
        self.paths = paths or Paths(module)
        self._figures: Figures | None = None
        #: Until it is measured: the figures of another step, and the nodes that were touched since.
        self._earlier: tuple[Figures | None, set[int]] = None, set()
        self._measuring = threading.Lock()
        self._costs: dict[int, Cost] | None = None

    def moved(self, trace: Sequence[Rewrite], step: int) -> Snapshot:
        """The snapshot of another step."""
        rewrites = trace[slice(*sorted((self.step, step)))]
        module = Cursor(self.module, trace, self.step).seek(step)
        is_forward = step > self.step
        other = Snapshot(module, step, self.dims, self.paths, self.order)
        changed = {id for each in rewrites for id in each.after}
        earlier, touched = self._earlier
        other._earlier = (self._figures, changed) if self._figures else (earlier, touched | changed)
        other._binders = [id for id in self._binders if id not in changed] + binders_among(module, sorted(changed))
        if not self._kernels and not other._kernels:  # else a node counts only by its place, which no rewrite tells
            other.node_count = self.node_count + sum(each.node_delta for each in rewrites) * (1 if is_forward else -1)
        return other

    def measured(self) -> MemoryFigures:
        with self._measuring:  # the inspector and the figures ask at once, and one of them should do the work
            if self._figures is None:
                sizes = Sizes(self.module, self.dims)
                self._figures = figures_of(self.module, sizes, self.order, *self._earlier, self._paced)
                self._earlier = None, set()
            return self._figures.memory

    @property
    def memory(self) -> MemoryFigures | None:
        return self._figures.memory if self._figures else None

    @property
    def index(self) -> Mapping[int, int]:
        return self._figures.index if self._figures else {}

    @property
    def calls(self) -> Sequence[int]:
        return self._figures.calls if self._figures else ()

    @property
    def call_places(self) -> Mapping[int, int]:
        return self._figures.call_places if self._figures else {}

    @property
    def is_large(self) -> bool:
        """Whether it takes so long to measure that its picture should not wait."""
        return self.node_count >= _LARGE

    def _paced(self, ids: list[int]) -> Iterator[int]:
        for start in range(0, len(ids), _BETWEEN_PAUSES):
            if self.is_large:
                pause.get()()
            yield from ids[start : start + _BETWEEN_PAUSES]

    @cached_property
    def node_count(self) -> int:
        return self.module.call_count

    @cached_property
    def peak_amount(self) -> Amount:
        return self.measured().peak

    @property
    def peak(self) -> int:
        """The known bytes at the peak."""
        curve = self.measured().curve
        return curve.known[curve.peak_position]

    @cached_property
    def arena(self) -> Arena:
        from passlens.engine.analysis.arena.plan import Arena

        return Arena(Memory(self.module, self.measured().sizes, order=self.order), most=_MOST_SLOTS)

    def dominator(self, id: int) -> int:
        """The id of a node's immediate post-dominator, or 0."""
        return self._figures.dominator(id) if self._figures else 0

    def costs(self) -> dict[int, Cost]:
        if self._costs is None:
            self._costs = costs(self.module, self.dims, paced=self._paced)
        return self._costs

    def cost(self, id: int) -> Cost | None:
        """The cost of one node. For most nodes it is found without costing the whole module."""
        ref = self.module[id]
        if ref.op.computes and not any(isinstance(source.type, FunctionType) for source in ref.operands):
            return operator_cost(ref, self.measured().sizes)
        return self.costs().get(id) if is_counted(ref.node) or isinstance(ref.type, FunctionType) else None

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.module, self._binders)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        """The groups of its boxes."""
        wiring, flow = self.wiring, dict[int, list[int]]()
        for id in wiring.order():
            flow[id] = [source for source in wiring.sources(id) if source in flow]
        hierarchy = Hierarchy(self.module, flow, self.paths.at(self.step))
        # Its groups refer back to it, which would keep the module until the garbage collector runs.
        weakref.finalize(self, vars(hierarchy).clear).atexit = False
        return hierarchy

    def counted_paths(self) -> list[Path]:
        """The path of each node that is counted."""
        self.measured()
        paths = self.paths.at(self.step)
        if self._binders == [self.wiring.main] and all(map(paths.__contains__, self.calls)):  # so none is inferred
            return [paths[id] for id in self.calls]
        paths = self.hierarchy.paths
        return [paths.get(self.wiring.host(id), ()) for id in self.calls]

    @cached_property
    def _binders(self) -> list[int]:
        return binders_among(self.module, self.module.nodes)

    @cached_property
    def _kernels(self) -> KernelBodies:
        return KernelBodies(map(self.module.nodes.__getitem__, self._binders))

    def name(self, id: int) -> str:
        """The name on a node's card, which outlasts steps as its index does not. It is empty if there is none."""
        node = self.module.nodes[id]
        is_value = isinstance(node.op, (Var, Const))
        return node.value_name if is_value else label_and_name(self.wiring, id)[1]

    def title(self, id: int, width: float = 220) -> str:
        """A node as its card has it, such as `Add …/layers.0/residual`; or `Add 57` if it has no name."""
        label, name = label_and_name(self.wiring, id)[0], self.name(id)
        if not name:
            return self.numbered(id)
        if isinstance(self.module.nodes[id].op, (Var, Const)) or (name.startswith(label) and "/" not in name):
            return wording.elide_start(name, width)
        return f"{label} {wording.elide_start(name, max(width - wording.text_width(label, 12), _LEAST_NAME))}"

    def numbered(self, id: int) -> str:
        """A node in two words, such as `Add 57`, for where the cards of this step are beside it."""
        node = self.module.nodes[id]
        if isinstance(node.op, (Var, Const)) and node.value_name:
            return node.value_name
        return f"{label_and_name(self.wiring, id)[0]} {self.place(id)}".rstrip()

    def place(self, id: int) -> str:
        """A node's index. In a kernel, whose card is closed, that of the kernel follows: `54 in 59`."""
        indices = (self.index.get(each) for each in (id, self.wiring.closed_around(id)))
        return " in ".join(str(index) for index in indices if index is not None)
