"""One scope of a module as a list of steps that read and make values. Moves are planned on that."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple

from passlens.engine.analysis.arena.aliases import offers
from passlens.engine.analysis.effects import Effects
from passlens.engine.ir import Item, Let, Module, Ref, Scope, TupleType, Var
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.regions import let_values
from passlens.engine.ir.reordering import ScopeOrder
from passlens.engine.ir.running_order import running_order
from passlens.engine.passes.memory.fitting.meters import Meter


class ByteStep(NamedTuple):
    """One operator. A value goes by the id of the node that holds it, or by a negative number if there is none."""

    id: int
    reads: tuple[int, ...]
    results: tuple[int, ...]
    #: Its results may take the bytes of the operands that die there.
    in_place: bool = False


class LiveBytes(NamedTuple):
    """The bytes that are alive while each step runs, and before each step and after the last."""

    during: list[int]
    between: list[int]
    #: For each value, the position of its last reader. That of a kept value is beyond the last step.
    last: dict[int, int]

    @property
    def peak(self) -> int:
        return max(self.during, default=0)


def profile(steps: Sequence[ByteStep], nbytes: Mapping[int, int], kept: Collection[int]) -> LiveBytes:
    """A value that no step makes is alive from the start, and one that is `kept` to the end."""
    last: dict[int, int] = {}
    made = []
    for position, (_, reads, results, _) in enumerate(steps):
        size = 0
        for value in reads:
            last[value] = position
        for value in results:
            last[value] = position
            size += nbytes[value]
        made.append(size)
    last.update(dict.fromkeys(kept, len(steps)))
    freed = [0] * (len(steps) + 1)
    for value, position in last.items():
        freed[position] += nbytes[value]
    between = list(accumulate(map(int.__sub__, made, freed), initial=sum(freed) - sum(made)))
    during = [
        before + (max(size - free, 0) if step.in_place else size)
        for step, before, size, free in zip(steps, between, made, freed, strict=False)
    ]
    return LiveBytes(during, between, last)


class Schedule:
    """The steps of one scope. Values from outside it are alive throughout, and so are left out."""

    def __init__(self, module: Module, scope: Scope | None, meter: Meter) -> None:
        self.module, self.scope, self.meter = module, scope, meter
        self.steps: list[ByteStep] = []
        #: Moves are committed through this.
        self.order = ScopeOrder()
        self.nbytes: dict[int, int] = {}
        #: The results of the scope.
        self.kept: tuple[int, ...] = ()
        #: The values that each node stands for, or captures.
        self.holds: dict[int, tuple[int, ...]] = {}
        self._bound = let_values(module.nodes.values())
        #: The steps that stay whole and keep their order among themselves: they have effects, or a let binds them.
        self.pinned = Effects(module).acting.union(self._bound.values())
        self._unnamed = count(-1, -1)
        for function in module.functions.values():
            for id in running_order(module, function):
                self._note(module[id])

    def _note(self, ref: Ref) -> None:
        id, node, holds = ref.id, ref.node, self.holds
        is_own = node.scope is self.scope
        sources = (self._bound[id],) if id in self._bound else node.inputs
        if is_own and isinstance(node.op, Let):
            sources = sources[2:]
        elif is_own and isinstance(node.op, Item) and id in self.nbytes:
            holds[id] = (id,)
            return
        read = tuple(dict.fromkeys(value for source in sources for value in holds.get(source, ())))
        if self.scope in (scopes := getattr(node.op, "scopes", ())):
            self.kept = holds.get(node.inputs[scopes.index(self.scope) - len(scopes)], ())
        elif is_own and is_counted(node):
            holds[id] = self._made(ref)
            in_place = self.meter.shares and node.op.computes and any(offers(ref, self.meter.sizes))
            self.steps.append(ByteStep(id, read, holds[id], in_place))
        elif is_own and isinstance(node.op, Var) and id not in self._bound and node.op.default is None:
            holds[id] = self._made(ref)
        elif read:
            holds[id] = read

    def _made(self, ref: Ref) -> tuple[int, ...]:
        values = {ref.id: ref.type}
        if isinstance(ref.type, TupleType):
            items = {
                each.op.index: each.id for each in ref.users if isinstance(each.op, Item) and each.scope is ref.scope
            }
            values = {items.get(index) or next(self._unnamed): field for index, field in enumerate(ref.type.fields)}
        self.nbytes.update({value: self.meter.sizes.nbytes(type_) or 0 for value, type_ in values.items()})
        return tuple(values)

    @cached_property
    def profile(self) -> LiveBytes:
        return profile(self.steps, self.nbytes, self.kept)

    @cached_property
    def positions(self) -> dict[int, int]:
        return {step.id: position for position, step in enumerate(self.steps)}

    def with_steps(self, steps: list[ByteStep]) -> Schedule:
        other = copy.copy(self)
        other.steps = steps
        for cached in ("profile", "positions"):
            vars(other).pop(cached, None)
        return other
