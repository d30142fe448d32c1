"""Cutting out the regions that other compilers will build.

A region becomes one call, which runs when all its inputs are ready. So no path may leave a region and come back: the
region would wait for itself. The pass therefore keeps the graph with every region shrunk to one node, and joins two
regions only if the edge between them is their only path.

That search runs from both ends at once and stops when either is exhausted, which is at once in the usual case of a
node whose other operands are constants. A path, once found, is remembered, so a value that feeds every layer of a deep
model does not walk back through them all. A search that still goes on too long is taken as a path found: the regions
are then smaller than they might be, but never wrong.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from passlens.engine.analysis.bindings import Bindings, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.analysis.union_find import UnionFind
from passlens.engine.driver import attempt
from passlens.engine.errors import PassError
from passlens.engine.ir import FunctionType, Item, Module, Ref, Transaction, known, require
from passlens.engine.ir.annotations import COMPILER, INLINE, PRIMITIVE
from passlens.engine.ir.conditions import Fact
from passlens.engine.ir.names import Namespace
from passlens.engine.ops import CompilerBegin, CompilerEnd, Marker, MemoryOperator
from passlens.engine.passes.grouping.outlining import drop_markers, in_steps, outline
from passlens.engine.rewrite import Pass

_ACCEL = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul", "Abs", "Relu", "MaxPool")
_LONGEST_SEARCH = 4096
#: The compiler that stands for the host in CompilerBegin and CompilerEnd.
_HOST = "default"


def _marked_targets(module: Module, order: list[int]) -> dict[int, str]:
    """The target of each node between a CompilerBegin and a CompilerEnd."""
    targets: dict[int, str] = {}
    for id in reversed(order):
        op, inputs = module.nodes[id][:2]
        target = (
            op.compiler if isinstance(op, CompilerEnd) else None if isinstance(op, CompilerBegin) else targets.get(id)
        )
        for source in inputs if target and (op.computes or isinstance(op, Item)) else ():
            if targets.setdefault(source, target) != target and module.nodes[source].op.computes:  # type: ignore[arg-type]
                raise PassError(f"{module[source]} is marked for both {targets[source]} and {target}")
    return {id: target for id, target in targets.items() if id and target != _HOST}


def choose_target(call: Ref, wishes: Mapping[int, str], is_marked: bool, acting: set[int]) -> str:
    """A call leaves the host for the target that it is marked for, or else the first that lists its operator."""
    if is_marked:
        fact = "{} [lies|does not lie] between a CompilerBegin and a CompilerEnd"
    else:
        fact = "[a|no] target lists the operator of {}"
    target = known(wishes.get(call.id), fact, call)
    require(call.id not in acting, "{} has [no side effects|side effects]", call)
    require(not isinstance(call.op, Marker | MemoryOperator), "{} is [no|a] marker or memory operator", call)
    require(not any(type(x.type) is FunctionType for x in call.operands), "{} takes [no|a] function", call)
    require(True, "{} can run on {}", call, target)
    return target


class _Regions:
    """A function's graph with each region shrunk to one node, its leader."""

    def __init__(self, module: Module, bindings: Bindings, acting: set[int]) -> None:
        self._module = module
        self._nodes = module.nodes
        self._lets = bindings.lets
        self._acting = acting
        self._leader = UnionFind()
        self._find = self._leader.find
        self._before: dict[int, set[int]] = {}
        self._after: dict[int, set[int]] = {}
        #: For a region, some of those that it is known to reach.
        self._reaches: dict[int, set[int]] = defaultdict(set)
        self._last_in_sequence = 0

    def merged(self, order: list[int], targets: dict[int, str]) -> list[tuple[str, list[int]]]:
        """The target and the nodes of each region, in the order of their first nodes."""
        nodes, members = self._nodes, defaultdict[int, list[int]](list)
        for id in order:
            node = nodes[id]
            if node.scope is None:
                continue
            self._add(id)
            if isinstance(node.op, Item) and node.inputs[0] in targets and nodes[node.inputs[0]].scope is node.scope:
                targets[id] = targets[node.inputs[0]]
            for source in node.inputs if id in targets else ():
                if source in targets or (source and nodes[source].op.computes):
                    attempt(self.join_region, self._module[id], self._module[source], targets)
        for id in order:
            if id in targets:
                members[self._find(id)].append(id)
        return [(targets[leader], ids) for leader, ids in members.items()]

    def join_region(self, reader: Ref, source: Ref, targets: Mapping[int, str]) -> None:
        """A node's region joins that of its operand, if the edge between them is their only path."""
        target = targets[reader.id]
        found = f"it runs on {targets.get(source.id, 'the host')}"
        require(
            targets.get(source.id) == target,
            "{} [runs|does not run] on {}, as {} does",
            source,
            target,
            reader,
            found=found,
        )
        require(source.scope is reader.scope, "{} [is|is not] in the scope of {}", source, reader)
        if (first := self._find(source.id)) != (second := self._find(reader.id)):
            detour = self._detour(first, second)
            fact = "[no|a] path leaves the region of {} and comes back to that of {}"
            require(not detour, fact, source, reader, found=detour)
            self._join(first, second)

    def _add(self, id: int) -> None:
        sources = list(self._nodes[id].inputs)
        if id in self._lets or id in self._acting:  # lets and effects come one after another, whatever they read
            sources += [self._last_in_sequence, *self._nodes[self._lets.get(id, id)].inputs[:1]]
            self._last_in_sequence = id
        self._before[id] = {self._find(source) for source in sources if source in self._leader or source in self._after}
        self._after[id] = set()
        for source in self._before[id]:
            self._after[source].add(id)

    def _detour(self, first: int, second: int) -> Fact | None:
        """A path from `first` to `second`, which reads it, through a third node."""
        ahead, behind, reached = {first, second}, {first, second}, self._reaches[first]
        both = zip(self._walk(first, self._after, ahead), self._walk(second, self._before, behind), strict=False)
        for turn, (forward, backward) in enumerate(islice(both, _LONGEST_SEARCH), 1):
            met = forward in self._before[second] or backward in self._after[first] or backward in reached
            if met or turn == _LONGEST_SEARCH:
                reached.add(second)
                if not met:
                    return Fact("the search for one gave up after {:,} nodes", turn)
                return Fact(
                    "one goes through {}", self._module[forward if forward in self._before[second] else backward]
                )
        return None

    def _walk(self, start: int, edges: dict[int, set[int]], seen: set[int]) -> Iterator[int]:
        """The nodes that `start` reaches without passing those already `seen`, the nearest first."""
        queue = [start]
        for id in queue:
            for neighbour in edges[id]:
                if neighbour not in seen:
                    seen.add(neighbour)
                    queue.append(neighbour)
                    yield neighbour

    def _join(self, first: int, second: int) -> None:
        small, large = sorted((first, second), key=lambda id: len(self._before[id]) + len(self._after[id]))
        self._leader[small] = large
        for outward, inward in ((self._before, self._after), (self._after, self._before)):
            for neighbour in outward.pop(small):
                inward[neighbour].discard(small)
                if neighbour != large:
                    inward[neighbour].add(large)
                    outward[large].add(neighbour)


class PartitionGraph(Pass):
    """Lifts the operators that a target supports into functions for that target's compiler."""

    decisions = (choose_target, _Regions.join_region)
    #: The operators of each target, the preferred target first. By default `accel` has convolutions and the like.
    targets: Mapping[str, Sequence[str]] | None = None
    #: Keep constants inside the functions.
    bind_constants: bool = True
    example = """
    fn main(%x: f32[n, 4]) {
      %a = Abs(MatMul(%x, random f32[4, 4]))
      Add(Relu(%a), Tanh(%a))
    }
    """

    def check(self) -> None:
        if "" in (self.targets or ()):
            raise PassError("each of the targets of PartitionGraph needs a name")

    def transform(self, module: Module) -> None:
        nodes, bindings, acting = module.nodes, Bindings(module), Effects(module).acting
        marked = any(isinstance(node.op, (CompilerBegin, CompilerEnd)) for node in nodes.values())
        names = Namespace(module.functions)
        for function in open_functions(module):
            order = open_nodes(module, function)
            wishes = _marked_targets(module, order) if marked else self._supported_targets(module, order)
            calls = (module[id] for id in order if nodes[id].op.computes)
            chosen = ((call.id, attempt(choose_target, call, wishes, marked, acting)) for call in calls)
            targets = {id: target for id, target in chosen if isinstance(target, str)}
            regions = _Regions(module, bindings, acting).merged(order, targets)
            for step in in_steps(regions):
                b = Transaction(module, "lift_region", module[step[0][1][-1]])
                for target, members in step:
                    marks = COMPILER.set_to(target) | PRIMITIVE.set_to(True) | INLINE.set_to(True)
                    outline(b, members, lambda *_: self.bind_constants, marks, names.numbered(target))
                b.commit()
            markers = [id for id in order if id in nodes and isinstance(nodes[id].op, (CompilerBegin, CompilerEnd))]
            drop_markers(module, markers, "drop_region_marks")

    def _supported_targets(self, module: Module, order: list[int]) -> dict[int, str]:
        targets = {"accel": _ACCEL} if self.targets is None else self.targets
        first = {operator: target for target, operators in reversed(list(targets.items())) for operator in operators}
        return {id: first[label] for id in order if (label := module.nodes[id].op.label) in first}
