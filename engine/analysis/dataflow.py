"""The data flow of a program: which nodes read which, with let variables replaced by their values."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from passlens.engine.analysis.bindings import Bindings, program_order
from passlens.engine.analysis.calls import recursive_functions
from passlens.engine.ir import Fn, Let, Module, Scope, Var
from passlens.engine.ops import Kill


class Dataflow(Bindings):
    """The data flow of a module, without its variables and without the Kills that end them."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        #: The nodes of each scope, in the order in which they run.
        self.steps: dict[Scope | None, list[int]] = defaultdict(list)
        self._calling_themselves: set[int] = set()
        done: set[int] = set()
        for function in module.functions.values():
            for id in program_order(module, function):
                node = module.nodes[id]
                if isinstance(node.op, Var):
                    if isinstance(module.nodes[value := self.source(id)].op, Fn) and value not in done:
                        self._calling_themselves.add(value)
                elif not isinstance(node.op, Let) and not isinstance(node.op, Kill) and node.scope is not None:
                    self.steps[node.scope].append(id)
                    done.add(id)

    def inputs(self, id: int) -> list[int]:
        return [self.source(source) for source in self.module.nodes[id].inputs]

    @cached_property
    def recursive(self) -> set[int]:
        """The functions, global or let-bound, that can reach themselves."""
        return self._calling_themselves | {self.module.functions[name] for name in recursive_functions(self.module)}
