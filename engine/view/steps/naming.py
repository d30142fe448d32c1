"""What a node is called, on its card and wherever a page speaks of it."""

from __future__ import annotations

from collections.abc import Iterable

from passlens.engine.ir import Fn, Node
from passlens.engine.ir.annotations import PRIMITIVE
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.steps.wiring import Wiring

_FAMILY_RANK = ("linear", "reduction", "conversion", "activation", "elementwise", "movement", "other")


def leading(nodes: Iterable[Node]) -> Node | None:
    """The node that says most about a set of them, such as a convolution among its neighbours."""
    return min(nodes, key=lambda node: _FAMILY_RANK.index(node.op.family.value), default=None)


def label_and_name(wiring: Wiring, id: int) -> tuple[str, str]:
    """A node's operator and its name, which may be empty. A kernel is named after its leading operator."""
    node = wiring.nodes[id]
    if lead := lead_of_kernel(wiring, id):
        return f"Fused {lead.op.label}", _name(lead)
    return node.op.label, _name(node)


def _name(node: Node) -> str:
    return wording.short_name(node) if node.name or "/" in node.value_name else ""


def lead_of_kernel(wiring: Wiring, id: int) -> Node | None:
    """The leading operator of a kernel, or of the one that a node calls."""
    node = wiring.nodes[id]
    if node.op.computes or not wiring.has_body(id):
        return None
    function = node if isinstance(node.op, Fn) else wiring.nodes[node.inputs[0]]
    return (
        leading(filter(is_counted, map(wiring.nodes.__getitem__, wiring.body(id)))) if PRIMITIVE.of(function) else None
    )
