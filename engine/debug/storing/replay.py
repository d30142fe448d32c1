"""Replaying the steps of a saved run. A file may claim anything, so each step is validated."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from passlens.engine.errors import IllTyped, ModelError
from passlens.engine.formats import wellformed
from passlens.engine.ir import (
    Call,
    Const,
    FunctionType,
    Global,
    Item,
    Module,
    Node,
    OperatorValue,
    Rewrite,
    TensorType,
    TupleType,
    Type,
    Var,
    types,
)
from passlens.engine.ir.validation import Validator


class Replay:
    """Validates `module`, and applies saved steps to it. Each step costs as much as it changes."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._validator = Validator(module)
        #: A file has each operator and type once, so a layer that is repeated is typed once.
        self._typed: set[tuple[int, ...]] = set()
        self._check_types(module.nodes)
        for each in module.inputs:
            if isinstance(each.type, TensorType):
                wellformed.given_type(each.type)

    def redo(self, rewrite: Rewrite) -> None:
        module, before = self.module, rewrite.before
        if not all(id in module.nodes for id in rewrite.removed) or rewrite.header_after.next_id < module.next_id:
            raise ModelError("a step does not follow from the one before it")
        module.redo(rewrite)
        self._validator.check(before)
        if not all(id in module.nodes for id in (*rewrite.stands_for.values(), *rewrite.derived_from)):
            raise ModelError("a step speaks of a node that is not there")
        changed = {id: node for id, node in rewrite.after.items() if node}
        retyped = (id for id, node in changed.items() if (old := before[id]) and _contradict(old.type, node.type))
        self._check_types(set(changed).union(*(module.users[id] for id in retyped)))

    def _check_types(self, ids: Iterable[int]) -> None:
        module = self.module
        for each in ids:
            node = module.nodes[each]
            operands = module.input_types(node)
            key = id(node.op), id(node.type), *map(id, operands)
            if key not in self._typed and not _is_true(node, operands, module):
                raise ModelError(f"{node.describe(each)} does not fit its operands")
            self._typed.add(key)


def _is_true(node: Node, operands: list[Any], module: Module) -> bool:
    """Whether a saved type agrees with inference.

    Another version of passlens may have known more or less of a type, so only a contradiction counts.
    """
    op = node.op
    if isinstance(op, Var | OperatorValue):
        return True
    if isinstance(op, Global):
        return not _contradict(module.function(op.function).type, node.type)
    if isinstance(op, Const):
        return isinstance(node.type, TensorType) and node.type[:2] == op.tensor.type[:2]
    try:
        return not _contradict(op.result_type(operands), node.type)
    except IllTyped:
        if isinstance(op, Item) and isinstance(operands[0], TupleType):
            return False
        if isinstance(op, Call) and isinstance(operands[0], FunctionType):
            return len(operands[0].params) == len(operands) - 1
    # A rewrite may take a branch, or find sizes, that cannot run. Such a node fails when it is reached.
    with suppress(IllTyped):
        wellformed.type_despite_conflict(op, operands)
        return True
    return False


def _contradict(a: Type, b: Type) -> bool:
    if a == b:
        return False
    if isinstance(a, FunctionType) and isinstance(b, FunctionType):
        return types.conflict(TupleType((*a.params, a.result)), TupleType((*b.params, b.result)))
    return types.conflict(a, b)
