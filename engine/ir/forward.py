"""ForwardRewrite: one sweep in post-order, in which a rule may hand unfinished work on to the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from passlens.engine.errors import IllTyped, PassError
from passlens.engine.ir.builder import Builder
from passlens.engine.ir.conditions import Refusal
from passlens.engine.ir.hooks import find_hook
from passlens.engine.ir.module import Module
from passlens.engine.ir.ref import Ref
from passlens.engine.ir.structure import Item, Var
from passlens.engine.ir.transaction import Transaction
from passlens.engine.ir.types import conflict


class Pending:
    """A node, and something that must still be done to it to give the value that it stands for."""

    def __init__(self, value: Ref) -> None:
        self.value = value

    def realise(self, b: Builder) -> Ref:
        """Stage the rest of the work on `value`."""
        raise NotImplementedError


Forwarded: TypeAlias = Ref | Pending | None
ForwardRule: TypeAlias = Callable[[Ref, list[Any], Any], Forwarded]


def builder_of(ref: Ref) -> Transaction:
    """The transaction in which a rule or a hook that was handed `ref` stages its nodes."""
    if not isinstance(ref.graph, Transaction):
        raise PassError(f"{ref} is not being rewritten")
    return ref.graph


def realised(b: Builder, value: Ref | Pending) -> Ref:
    return value.realise(b) if isinstance(value, Pending) else value


def forward_rewrite(
    expr: Module | Ref,
    rule: ForwardRule | str,
    context: Callable[[Ref], Any] | None = None,
    on_shared: Callable[[Ref | Pending], Ref | Pending] | None = None,
) -> None:
    """Offer each call and item of a module, or of one expression in it, to `rule(call, operands, context(call))`.

    `rule` may be the name of a hook, which holds a rule for each operator. It returns a node, a `Pending`, or None.
    Each answer is a step of its own, in which the call's id comes to hold the realised value. So the module is whole
    after every step, and a realisation disappears when the last of its readers has taken the pending value instead.
    `on_shared` is applied to each operand that has several users.
    """
    module = expr if isinstance(expr, Module) else expr.module
    rule_for = find_hook(rule).get if isinstance(rule, str) else lambda _: rule
    order = module.post_order(None if isinstance(expr, Module) else [expr.id])
    shared = {id for id in order if _is_shared(module[id])} if on_shared else set()
    pending: dict[int, Pending] = {}
    for id in order:
        node = module.nodes.get(id)
        if node is None or not (node.op.computes or isinstance(node.op, Item)):
            continue
        apply = rule_for(node.op)
        b = Transaction(module, getattr(apply, "__name__", "forward_rewrite"), module[id])
        call = b[id]
        given: list[Any] = [source and _forwarded(source, pending, module) for source in call.inputs]
        try:
            operands = [
                on_shared(x) if on_shared and i in shared else x for i, x in zip(node.inputs, given, strict=True)
            ]
            result = apply and apply(call, operands, context(call) if context else None)
            if result is None and operands != given:
                result = b.like(call, *(realised(b, x) if x else None for x in operands))
            new = result and realised(b, result)
        except (Refusal, IllTyped):
            continue
        if not new or new == call:
            continue
        if conflict(call.type, new.type):
            raise PassError(f"{b.rule} replaces {call}, which is {call.type}, by {new.type}")
        if any(id in staged.inputs for staged in b.staged.values()):
            raise PassError(f"{b.rule} reads {call}, which it replaces; build on its operands, or on a copy")
        b.replace(call, new)
        b.commit()
        if isinstance(result, Pending):
            kept = id if result.value == new else result.value.id
            if id in module.nodes and kept in module.nodes:
                result.value, pending[id] = module[kept], result


def _is_shared(ref: Ref) -> bool:
    return ref.user_count - isinstance(ref.op, Var) > 1  # one user of a variable is its binder


def _forwarded(source: Ref, pending: dict[int, Pending], module: Module) -> Ref | Pending:
    waiting = pending.get(source.id)
    return waiting if waiting and waiting.value.id in module.nodes else source
