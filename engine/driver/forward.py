"""ForwardRewrite: one sweep in post-order, in which a rule may hand unfinished work on to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

from passlens.engine.driver.attempts import NotApplicable, attempt
from passlens.engine.errors import PassError
from passlens.engine.hooks import find_hook
from passlens.engine.ir.builder import Builder
from passlens.engine.ir.conditions import Refusal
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
    rule: ForwardRule | Sequence[ForwardRule] | str,
    context: Callable[[Ref], Any] | None = None,
    on_shared: Callable[[Ref | Pending], Ref | Pending] | None = None,
) -> None:
    """Offer each call and item of a module, or of one expression in it, to `rule(call, operands, context(call))`.

    `rule` may be a list, of which the first that applies decides, or the name of a hook with one for each operator.
    A rule returns a node, a `Pending`, or None, or it refuses. Each offer is an `attempt`.
    Each answer is a step of its own, in which the call's id comes to hold the realised value. So the module is whole
    after every step, and a realisation disappears when the last of its readers has taken the pending value instead.
    `on_shared` is applied to each operand that has several users.
    """
    module = expr if isinstance(expr, Module) else expr.module
    hook = find_hook(rule) if isinstance(rule, str) else None
    rules = [] if isinstance(rule, str) else [*map(_as_decision, [rule] if callable(rule) else rule)]
    order = module.post_order(None if isinstance(expr, Module) else [expr.id])
    shared = {id for id in order if _is_shared(module[id])} if on_shared else set()
    pending: dict[int, Pending] = {}
    for id in order:
        node = module.nodes.get(id)
        if node is None or not (node.op.computes or isinstance(node.op, Item)):
            continue
        b = Transaction(module, "forward_rewrite", module[id])
        call = b[id]
        given: list[Any] = [source and _forwarded(source, pending, module) for source in call.inputs]
        operands = [on_shared(x) if on_shared and i in shared else x for i, x in zip(node.inputs, given, strict=True)]
        offers = [_as_decision(own)] if hook and (own := hook.get(node.op)) else rules
        for decide in offers if operands == given else (*offers, _as_decision(read_shared_operands)):
            b.rule = decide.__name__
            answer = attempt(decide, call, operands, context)
            if not isinstance(answer, NotApplicable):
                break
        else:
            continue
        if isinstance(answer, Refusal):
            continue
        result, new = answer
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


def read_shared_operands(call: Ref, operands: list[Any], _: object) -> Ref:
    """A call that no rule applies to reads its operands as `on_shared` gave them."""
    b = builder_of(call)
    return b.like(call, *(realised(b, x) if x else None for x in operands))


def _as_decision(rule: ForwardRule) -> Callable[..., tuple[Ref | Pending, Ref]]:
    """The rule with its answer realised, so that whatever stops that is a reason of the rule's too."""

    @wraps(rule)
    def decide(call: Ref, operands: list[Any], context: Callable[[Ref], Any] | None) -> tuple[Ref | Pending, Ref]:
        if (result := rule(call, operands, context(call) if context else None)) is None:
            raise NotApplicable("the rule has [a|no] replacement for {}", call)
        if (new := realised(builder_of(call), result)) == call:
            raise Refusal("the replacement [differs from|is the same as] {}", call)
        return result, new

    return decide


def _is_shared(ref: Ref) -> bool:
    return ref.user_count - isinstance(ref.op, Var) > 1  # one user of a variable is its binder


def _forwarded(source: Ref, pending: dict[int, Pending], module: Module) -> Ref | Pending:
    waiting = pending.get(source.id)
    return waiting if waiting and waiting.value.id in module.nodes else source
