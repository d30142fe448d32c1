"""Passes on the uses of global functions."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.analysis.bindings import open_functions, open_nodes
from passlens.engine.analysis.calls import globals_in
from passlens.engine.errors import PassError
from passlens.engine.formats.signatures import signatures_of
from passlens.engine.ir import MAIN, Call, Global, Module, OperatorValue, Ref, Transaction
from passlens.engine.ir.module import reachable
from passlens.engine.ir.regions import reading_scopes
from passlens.engine.passes.functional.wrappers import parameter_types, wrapper
from passlens.engine.rewrite import Pass


class RemoveUnusedFunctions(Pass):
    """Drops the global functions that no entry reaches."""

    opt_level = 1
    #: `main` always stays, since it is what a module runs, and so does each signature of a TFLite model.
    entry_functions: Sequence[str] = (MAIN,)
    example = """
    fn main(%x: f32[n]) { @used(%x) }
    fn used(%a: f32[n]) { Sigmoid(%a) }
    fn unused(%a: f32[n]) { Softplus(%a) }
    """

    def transform(self, module: Module) -> None:
        for name in self.entry_functions:
            if name not in module.functions:
                raise PassError(
                    f"the entry {name[:80]} is not a function; the functions are {', '.join(module.functions)[:400]}"
                )
        if len(module.functions) == 1:
            return
        entries = MAIN, *self.entry_functions, *signatures_of(module)
        reached = reachable(entries, lambda name: globals_in(module, module.functions[name]))
        # Unused functions may call each other, so they go together.
        b = Transaction(module, "drop_unused_functions")
        for name in module.functions.keys() - reached:
            b.define(name, None)
        b.commit()


class EtaExpand(Pass):
    """Wraps each use of a global function in a function that calls it."""

    opt_level = 1
    #: Wrap the operators that are used as values.
    expand_constructor: bool = False
    expand_global_var: bool = True
    example = """
    fn main(%x: f32[n]) { @twice(@square, %x) }
    fn twice(%f: fn(f32[n]) -> f32[n], %a: f32[n]) { %f(%f(%a)) }
    fn square(%a: f32[n]) { Mul(%a, %a) }
    """

    def check(self) -> None:
        if not (self.expand_constructor or self.expand_global_var):
            raise PassError("EtaExpand needs expand_constructor or expand_global_var to be true")

    def transform(self, module: Module) -> None:
        asked = {Global: self.expand_global_var, OperatorValue: self.expand_constructor}
        wanted = tuple(kind for kind, is_asked in asked.items() if is_asked)
        for function in open_functions(module):
            for id in open_nodes(module, function):
                if any(isinstance(source.op, wanted) for source in module[id].operands):
                    _expand_inputs(module, module[id], wanted)


def _expand_inputs(module: Module, user: Ref, wanted: tuple[type, ...]) -> None:
    b, op, inputs = Transaction(module, "wrap_function_value", user), user.op, user.inputs
    for position, (source, scope) in enumerate(zip(user.inputs, reading_scopes(user.node), strict=True)):
        if source and isinstance(source.op, wanted):
            # The call of an ONNX local function stays one, inside the wrapper.
            op, inner = (Call(), op) if position == 0 and isinstance(user.op, Call) else (op, Call())
            with b.inside(scope):
                params = parameter_types(user, position, source)
                inputs[position] = wrapper(b, params, lambda *given: b.add(inner, source, *given))  # noqa: B023
    b.update(user, op=op, inputs=inputs, type=user.type)
    b.commit()
