"""Where the faults of a broken model are shown. A constant has no card, so its readers show its fault."""

from __future__ import annotations

from passlens.engine.ir import Const, Module, Node
from passlens.engine.ir.annotations import FAULT


def faulty_parts(module: Module, node: Node) -> list[Node]:
    """Those of a node and its constant operands that have a fault."""
    operands = (module.nodes[id] for id in dict.fromkeys(node.inputs) if id)
    parts = (node, *(operand for operand in operands if isinstance(operand.op, Const)))
    return [part for part in parts if FAULT.of(part)]


def card_of(module: Module, id: int) -> int:
    """The first node whose card shows the fault of this one."""
    return min(module.users[id]) if isinstance(module.nodes[id].op, Const) else id
