"""The invariants of a module. Readers check them on what they read, and tests after every pass."""

from __future__ import annotations

from passlens.engine.errors import ModelError
from passlens.engine.ir import types
from passlens.engine.ir.module import MAIN, Module
from passlens.engine.ir.node import Scope, encloses
from passlens.engine.ir.regions import bound_by, reading_scopes
from passlens.engine.ir.structure import Fn, Global, Let, Structure, Var


def validate(module: Module) -> None:
    """Raise a ModelError for the first invariant that does not hold."""
    _check(MAIN in module.functions, "there is no function called main")
    order = module.post_order()
    _check(len(order) == len(module.nodes), "some nodes are not reachable from any function")
    done: set[int] = set()
    bound: set[int] = set()
    opened: set[Scope] = set()
    for id in order:
        ref = module[id]
        _check(all(source in done for source in ref.node.inputs if source), "{} reads a missing node, or itself", ref)
        done.add(id)
        for source, scope in zip(ref.inputs, reading_scopes(ref.node), strict=True):
            _check(not source or encloses(source.scope, scope), "{} reads {}, which is out of its scope", ref, source)
        for variable in map(module.__getitem__, bound_by(ref.node)):
            _check(
                variable.is_a(Var) and variable.id not in bound,
                "{} binds {}, which is no fresh variable",
                ref,
                variable,
            )
            bound.add(variable.id)
        for scope in ref.op.scopes if ref.is_a(Structure) else ():
            _check(scope.parent is ref.scope and scope not in opened, "{} opens a scope that is not its own", ref)
            opened.add(scope)
        if ref.is_a(Global):
            _check(ref.op.function in module.functions, "there is no function called {}", ref.op.function)
        if ref.is_a(Let):
            value, variable, _ = ref.operands
            _check(not types.conflict(value.type, variable.type), "{} does not have the type of {}", variable, value)
    for id in order:
        _check(id in bound or not module[id].is_a(Var), "nothing binds {}", module[id])
    for name, id in module.functions.items():
        _check(id in done and module[id].is_a(Fn) and module[id].scope is None, "{} is not a global function", name)


def _check(holds: bool, template: str, *subjects: object) -> None:
    if not holds:
        raise ModelError(template.format(*subjects))
