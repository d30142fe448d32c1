"""Which nodes may not be folded, merged, copied or reordered."""

from __future__ import annotations

from collections import defaultdict

from passlens.engine.analysis.bindings import Bindings
from passlens.engine.ir import Call, Fn, FunctionType, Module, Node, Operator, OperatorValue
from passlens.engine.ops import Kill


class Effects:
    """The side effects in a module.

    Effects spread from the impure operators to their readers, so a pure module costs one glance at each node.
    """

    def __init__(self, module: Module) -> None:
        self._module = module
        #: The impure nodes: operators with an effect, and calls that may reach one.
        self.acting = {id for id, node in module.nodes.items() if has_effect(module, node)}
        #: The expressions that must run where they stand: they hold an impure node, or read a variable that is killed.
        self.ordered: set[int] = set()
        #: The variables that a Kill ends.
        self.killed = {module.nodes[id].inputs[0] for id in self.acting if isinstance(module.nodes[id].op, Kill)}
        self._spread()

    def _spread(self) -> None:
        nodes, users = self._module.nodes, self._module.users
        pending = [*self.acting, *(user for variable in self.killed for user in users[variable])]
        callers: dict[int | None, list[int]] | None = None
        while pending:
            id = pending.pop()
            if id in self.ordered:
                continue
            is_function = isinstance(nodes[id].op, (Fn, OperatorValue))
            if not is_function or self.killed:  # a closure must be made before what it captures is killed
                self.ordered.add(id)
                pending += users[id]
            if not is_function:
                continue
            # Making a function has no effect; calling it has.
            self.acting.discard(id)
            callers = self._callers() if callers is None else callers
            calls = callers.pop(id, []) + callers.pop(None, [])
            self.acting.update(calls)
            pending += calls

    def _callers(self) -> dict[int | None, list[int]]:
        """The nodes that may call each function. Those under None may call any."""
        bindings, nodes = Bindings(self._module), self._module.nodes
        callers: dict[int | None, list[int]] = defaultdict(list)
        for id, node in nodes.items():
            called = node.inputs[:1] if isinstance(node.op, Call) else ()
            if node.op.computes:
                called = tuple(each for each in node.inputs if each and type(nodes[each].type) is FunctionType)
            for callee in map(bindings.function, called):
                callers[callee.id if callee else None].append(id)
        return callers


def has_effect(module: Module, node: Node) -> bool:
    """Whether the node's own operator is impure."""
    op = node.op.operator if isinstance(node.op, OperatorValue) else node.op
    if type(op).has_effect is Operator.has_effect:
        return False
    return op.has_effect(*module.input_types(node))
