"""A functional program as a plain graph, for formats that know no closures, references or explicit memory."""

from __future__ import annotations

from passlens.engine.analysis.calls import recursive_functions
from passlens.engine.ir import (
    Call,
    Const,
    Fn,
    Global,
    Module,
    NewRef,
    Node,
    OperatorValue,
    Read,
    Write,
)
from passlens.engine.ir.annotations import CPS
from passlens.engine.ir.types import holds_code
from passlens.engine.ops import AllocStorage, AllocTensor, Invoke, Kill

_HIGHER = (NewRef, Read, Write, OperatorValue, AllocStorage, AllocTensor, Invoke, Kill)


def first_order(module: Module) -> Module:
    """The same operators on the same values, in which the only functions are loop bodies and ONNX's local ones.

    Lets remain for effects alone. Nothing is optimised, and a module that is a plain graph is returned as it is.
    """
    candidates = ((id, node) for id, node in module.nodes.items() if not node.op.transparent or not node.op.computes)
    higher = any(_is_higher_order(module, id, node) for id, node in candidates if not isinstance(node.op, Const))
    if not higher and not (len(module.functions) > 1 and recursive_functions(module)):
        return module
    from passlens.engine.formats.flattening import flattened

    return flattened(module)


def _is_higher_order(module: Module, id: int, node: Node) -> bool:
    op = node.op
    if isinstance(op, Call):
        return not op.op_type or not isinstance(module.nodes[node.inputs[0]].op, Global)
    if isinstance(op, Fn):
        return bool(CPS.of(node)) or not all(module.nodes[user].op.computes for user in module.users[id])
    return isinstance(op, _HIGHER) or (not op.computes and holds_code(node.type) and not isinstance(op, Global))
