"""Liveness over lets: which variables are still awaited at each, and what they weigh."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from passlens.engine.ir import Fn, If, Let, Module, Var


class Liveness(NamedTuple):
    """At one let, where in = uses ∪ (out − defined). The sets are not kept, as that would be quadratic."""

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
    position = {id: index for index, id in enumerate(module.post_order([function]))}
    walk = _Backwards(module, weigh, position)
    walk.through(module.nodes[function].inputs[-1])
    return dict(sorted(walk.found.items(), key=lambda entry: position[module.nodes[entry[0]].inputs[1]]))


def free_variables(module: Module, expression: int) -> list[int]:
    """The variables that an expression uses and does not bind, in order of first use."""
    nodes, used, bound = module.nodes, [], set[int]()
    for id in module.post_order([expression]):
        op, inputs = nodes[id][:2]
        if type(op) is Var:
            used.append(id)
        elif type(op) is Fn:
            bound.update(inputs[:-1])
        elif type(op) is Let:
            bound.add(inputs[1])
    return [id for id in used if id not in bound]


class _Backwards:
    def __init__(self, module: Module, weigh: Callable[[int], int], position: dict[int, int]) -> None:
        self._module, self._weigh, self._position = module, weigh, position
        self._live: dict[int, int] = {}
        self._total = 0
        self.found: dict[int, Liveness] = {}

    def through(self, expression: int) -> list[int]:
        """Walk back over a chain of lets. Returns the variables from outside it that became live."""
        nodes, lets = self._module.nodes, []
        while type(nodes[expression].op) is Let:
            lets.append(expression)
            expression = nodes[expression].inputs[2]
        woken, _ = self._value(expression)
        for let in reversed(lets):
            value, variable, _ = nodes[let].inputs
            # A variable has no value yet while its branch runs, so it is added to the weight afterwards.
            used, own = variable in self._live, self._sleep(variable)
            more, dying = self._value(value)
            self._sleep(variable)  # a recursive use
            dying = sorted(set(dying) - {variable}, key=self._position.__getitem__)
            self.found[let] = Liveness(tuple(dying), self._total + own, used)
            woken += more
        return [variable for variable in woken if variable in self._live]

    def _value(self, expression: int) -> tuple[list[int], list[int]]:
        """The variables that an expression wakes, and those of them that no let inside it sees die."""
        op, inputs = self._module.nodes[expression][:2]
        if type(op) is Let:
            return self.through(expression), []
        inside: list[int] = []
        if type(op) is If:
            expression, then, otherwise = inputs
            only_then = self.through(then)
            for variable in only_then:
                self._sleep(variable)
            inside = self.through(otherwise) + self._wake(only_then)
        own = self._wake(free_variables(self._module, expression))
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
