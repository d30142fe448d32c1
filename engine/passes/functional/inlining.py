"""Replacing calls by the bodies of their functions."""

from __future__ import annotations

from passlens.engine.analysis.bindings import is_sealed
from passlens.engine.analysis.calls import globals_in, recursive_functions
from passlens.engine.analysis.effects import Effects
from passlens.engine.ir import MAIN, Call, Global, Module, Ref, Transaction
from passlens.engine.ir.annotations import INLINE
from passlens.engine.ir.regions import copy_function, inline
from passlens.engine.rewrite import Pass

# Functions that each call the next twice would grow without bound, so past this many nodes calls stay calls.
_MAX_NODES = 2_000_000


class Inline(Pass):
    """Replaces calls of functions marked inline, such as ONNX local functions, by their bodies."""

    opt_level = 1
    example = """
    fn main(%x: f32[n, 3]) { @gate(@gate(%x)) }
    fn gate(%a: f32[n, 3]) <inline=true> { Mul(%a, Sigmoid(%a)) }
    """

    def transform(self, module: Module) -> None:
        marked = {name for name, id in module.functions.items() if INLINE.of(module.nodes[id])} - {MAIN}
        if not marked:
            return
        wanted, effects = marked - recursive_functions(module), Effects(module)
        impure = {callee.as_a(Global).function for id in effects.acting if (callee := _global_callee(module, id))}
        # Working down from the functions that stay copies each body only to where it will end up.
        kept = [name for name in module.functions if name not in marked]
        unreferenced = set(marked)
        for name in kept:
            pending = module.post_order([module.functions[name]])[::-1]
            while pending and len(module.nodes) < _MAX_NODES:
                id = pending.pop()
                if (callee := _global_callee(module, id)) and callee.as_a(Global).function in wanted:
                    acts = callee.as_a(Global).function in impure or id in effects.ordered
                    pending += reversed(
                        _inline_call(module, module[id], module.function(callee.as_a(Global).function), acts)
                    )
            needed = [each for each in globals_in(module, module.functions[name]) if each in unreferenced]
            unreferenced.difference_update(needed)
            kept += needed
        b = Transaction(module, "drop_inlined_functions")
        for name in unreferenced:
            b.define(name, None)
        b.commit()


def _global_callee(module: Module, id: int) -> Ref | None:
    node = module.nodes.get(id)
    callee = module[node.inputs[0]] if node and isinstance(node.op, Call) else None
    return callee if callee and isinstance(callee.op, Global) else None


def _inline_call(module: Module, call: Ref, function: Ref, acts: bool) -> list[int]:
    """Returns the nodes that may be calls to inline in their turn."""
    b = Transaction(module, "inline_call", call)
    arguments = call.operands[1:]
    if is_sealed(function.node):
        b.update(call, inputs=[copy_function(b, function), *arguments])
    else:
        b.replace(call, inlined_body(b, function, arguments, acts))
    rewrite = b.commit()
    return [*rewrite.added, call.id] if rewrite else []


def inlined_body(b: Transaction, function: Ref, arguments: list[Ref], acts: bool) -> Ref:
    """A copy of a function's body on `arguments`. If the call `acts`, lets keep the arguments first and in order."""
    variables = [b.var(argument.type) for argument in arguments] if acts else arguments
    body = inline(b, function, variables)[function.node.inputs[-1]]
    return b.lets(list(zip(variables, arguments, strict=True)), body) if acts else body
