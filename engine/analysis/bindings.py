"""What variables and function values stand for."""

from __future__ import annotations

from collections.abc import Callable

from passlens.engine.ir import Call, Fn, Global, Let, Module, Node, Ref, post_order
from passlens.engine.ir.annotations import COMPILER, DEVICE, PRIMITIVE, SKIP_OPTIMIZATION


def is_sealed(node: Node) -> bool:
    """Whether it is a function that passes do not enter: a fused primitive, or another compiler's."""
    return isinstance(node.op, Fn) and bool(PRIMITIVE.of(node) or COMPILER.of(node))


def open_functions(module: Module) -> list[Ref]:
    """The global functions that passes work on."""
    functions = (module[id] for id in module.functions.values())
    return [ref for ref in functions if not is_sealed(ref.node) and not SKIP_OPTIMIZATION.of(ref.node)]


def open_nodes(module: Module, function: Ref) -> list[int]:
    """The nodes of a function in `program_order`. A sealed function is listed, and its inside is not."""
    return program_order(module, function.id, enter_sealed=False)


def program_order(module: Module, function: int, enter_sealed: bool = True) -> list[int]:
    """Post-order, except that a primitive function comes just before its call, after the call's arguments."""
    return post_order(module.nodes, [function], inputs=program_inputs(module, enter_sealed))


def program_inputs(module: Module, enter_sealed: bool = True) -> Callable[[Node], tuple[int, ...]]:
    """What `program_order` visits of each node."""
    nodes = module.nodes

    def inputs(node: Node) -> tuple[int, ...]:
        if isinstance(node.op, Call) and is_sealed(nodes[node.inputs[0]]):
            return *node.inputs[1:], node.inputs[0]
        return node.inputs if enter_sealed or not node.annotations or not is_sealed(node) else ()

    return inputs


class Bindings:
    """The let bindings of a module as it is now."""

    def __init__(self, module: Module) -> None:
        self.module = module
        #: The let of each let variable.
        self.lets = {node.inputs[1]: id for id, node in module.nodes.items() if isinstance(node.op, Let)}
        #: What each variable and each let passes on: its value, or its body.
        self._passes_on: dict[int, int] = {}
        for variable, let in self.lets.items():
            self._passes_on[variable], _, self._passes_on[let] = module.nodes[let].inputs

    def source(self, id: int) -> int:
        """The node that makes the value of `id`, seen through variables and lets."""
        passes_on, way = self._passes_on, []
        while id in passes_on:
            way.append(id)
            id = passes_on[id]
        for passed in way:
            passes_on[passed] = id
        return id

    def function(self, id: int) -> Ref | None:
        """The `fn` that a value is, if that shows without running the program."""
        ref = self.module[self.source(id)]
        if isinstance(ref.op, Global):
            return self.module.function(ref.op.function)
        return ref if isinstance(ref.op, Fn) else None

    def primitive(self, call: int) -> Ref | None:
        """The primitive function that a node calls, if it is such a call."""
        node = self.module.nodes[call]
        callee = self.function(node.inputs[0]) if isinstance(node.op, Call) else None
        return callee if callee and PRIMITIVE.of(callee.node) else None


def recorded_device(node: Node, primitive: Ref | None) -> str | None:
    """Where a node was placed. A call of a `primitive` that was fused afterwards is where the body is."""
    body = primitive.operands[-1].node if primitive else node
    return DEVICE.of(node) or DEVICE.of(body)
