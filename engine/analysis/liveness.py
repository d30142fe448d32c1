"""Liveness analysis over lets: which variables are live at each let, and how large they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from passlens.engine.ir import ABSENT, Deep, Fn, If, Let, Module, Var, unwind
from passlens.engine.ir.regions import bound_by


class Liveness(NamedTuple):
    """The liveness at one let, where in = uses ∪ (out − defined). The sets are not kept, as that would be quadratic."""

    #: in − out: the variables whose last use this is, in order of definition. For an `if`, only those of its condition.
    dying: tuple[int, ...]
    #: The weight of in ∪ out.
    weight: int
    #: Whether the variable that the let defines is ever used.
    used: bool


def let_liveness(module: Module, function: int, weigh: Callable[[int], int] = lambda _: 0) -> dict[int, Liveness]:
    """Liveness at each let of a function and of its branches, by the let's id, in the order in which they run.

    `weigh` gives the weight of a variable, such as its bytes. A closure uses what it captures and is not entered.
    """
    return _Backwards(module, function, weigh).of(function)


def nested_liveness(module: Module, function: int) -> dict[int, dict[int, Liveness]]:
    """`let_liveness` of a function and of each function in it, by their ids, in one go."""
    walk = _Backwards(module, function, lambda _: 0)
    return {id: walk.of(id) for id in walk.captures}


def free_variables(module: Module, expression: int, captures: Mapping[int, list[int]] | None = None) -> list[int]:
    """The variables that an expression uses and does not bind, in order of first use.

    `captures` has the answer for some of the functions in it, which are then not entered.
    """
    nodes = module.nodes
    used = list[int]()
    bound = set[int]()
    seen = {ABSENT}
    stack = [expression]
    while stack:
        if (id := stack.pop()) in seen:
            continue
        seen.add(id)
        node = nodes[id]
        if isinstance(node.op, Var):
            used.append(id)
        elif captures and id in captures:
            stack += captures[id][::-1]
        else:
            bound.update(bound_by(node))
            stack += node.inputs[::-1]
    return [id for id in used if id not in bound]


class _Backwards:
    """The backward walk that computes liveness."""

    def __init__(self, module: Module, function: int, weigh: Callable[[int], int]) -> None:
        self._module, self._weigh = module, weigh
        self._position = {id: index for index, id in enumerate(module.post_order([function]))}
        #: The free variables of each function, inner ones first, so that nested ones are walked once.
        self.captures: dict[int, list[int]] = {}
        for id in self._position:
            if isinstance(module.nodes[id].op, Fn):
                self.captures[id] = [] if id == function else free_variables(module, id, self.captures)

    def of(self, function: int) -> dict[int, Liveness]:
        nodes = self._module.nodes
        self._live: dict[int, int] = {}
        self._total = 0
        self.found: dict[int, Liveness] = {}
        unwind(self.through(nodes[function].inputs[-1]))
        return dict(sorted(self.found.items(), key=lambda entry: self._position[nodes[entry[0]].inputs[1]]))

    def through(self, expression: int) -> Deep[list[int]]:
        """Walk back over a chain of lets. Returns the variables from outside it that became live."""
        nodes, lets = self._module.nodes, []
        while isinstance(nodes[expression].op, Let):
            lets.append(expression)
            expression = nodes[expression].inputs[2]
        woken, _ = yield self._value(expression)
        for let in reversed(lets):
            value, variable, _ = nodes[let].inputs
            # A variable has no value yet while its branch runs, so it is added to the weight afterwards.
            used, own = variable in self._live, self._sleep(variable)
            more, dying = yield self._value(value)
            self._sleep(variable)  # a recursive use
            dying = sorted(set(dying) - {variable}, key=self._position.__getitem__)
            self.found[let] = Liveness(tuple(dying), self._total + own, used)
            woken += more
        return [variable for variable in woken if variable in self._live]

    def _value(self, expression: int) -> Deep[tuple[list[int], list[int]]]:
        """The variables that an expression makes live, and those of them that no let inside it ends."""
        op, inputs = self._module.nodes[expression][:2]
        if isinstance(op, Let):
            return (yield self.through(expression)), []
        inside: list[int] = []
        if isinstance(op, If):
            expression, then, otherwise = inputs
            only_then = yield self.through(then)
            for variable in only_then:
                self._sleep(variable)
            inside = (yield self.through(otherwise)) + self._wake(only_then)
        own = self._wake(free_variables(self._module, expression, self.captures))
        return inside + own, own

    def _wake(self, variables: list[int]) -> list[int]:
        woken = [variable for variable in dict.fromkeys(variables) if variable not in self._live]
        for variable in woken:
            self._live[variable] = self._weigh(variable)
            self._total += self._live[variable]
        return woken

    def _sleep(self, variable: int) -> int:
        weight = self._live.pop(variable, 0)
        self._total -= weight
        return weight
