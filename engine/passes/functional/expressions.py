"""Work on one expression: its variables, its type, and passes applied to it alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from passlens.engine.analysis.bindings import open_functions
from passlens.engine.analysis.calls import globals_in
from passlens.engine.errors import PassError
from passlens.engine.ir import ANY, MAIN, Builder, Fn, Global, Module, Ref, Transaction, Type, Var, types
from passlens.engine.ir.annotations import COMPILER, SKIP_OPTIMIZATION
from passlens.engine.ir.inference import infer
from passlens.engine.ir.regions import bound_by, clone, free_in, region
from passlens.engine.passes.registry import find_pass
from passlens.engine.rewrite import Pass, PassContext


def bind(b: Builder, expression: Ref, values: Mapping[Ref, Ref]) -> Ref:
    """A copy of `expression` with values in the place of free variables.

    A function loses the parameters that have a value, and takes the variables that the values bring as new ones.
    """
    nodes = region(expression, None)
    params = expression.operands[:-1] if isinstance(expression.op, Fn) else []
    inner = {id for ref in nodes for id in bound_by(ref.node)} - {param.id for param in params}
    for variable, value in values.items():
        if not isinstance(variable.op, Var) or variable.id in inner:
            raise PassError(f"cannot bind {variable}: only a free variable or a parameter can be given a value")
        if types.conflict(variable.type, value.type):
            raise PassError(f"cannot bind {variable}, which is {variable.type}, to a value that is {value.type}")
    if not isinstance(expression.op, Fn):
        return clone(b, expression, {variable.id: value for variable, value in values.items()})
    known = {*params, *free_in(nodes)} - values.keys()
    brought = [ref for value in values.values() for ref in free_in(region(value, None)) if ref not in known]
    kept = [param for param in params if param not in values]
    return _function_of(b, [*kept, *dict.fromkeys(brought)], expression.operands[-1], values, expression)


def substitute_bound_vars(b: Builder, function: Ref, renamed: Mapping[Ref, Ref]) -> Ref:
    """A copy of `function` in which variables, parameters too, have the names and types of others."""
    for old, new in renamed.items():
        if not (isinstance(old.op, Var) and isinstance(new.op, Var)):
            raise PassError(f"cannot rename {old} to {new}: both must be variables")
    nodes = region(function, None)
    free = {ref.id: renamed[ref] for ref in free_in(nodes) if ref in renamed}
    draft = Builder(b.module)
    draft.graft({ref.id: ref.node for ref in nodes})
    for old, new in renamed.items():
        if old.id not in free:
            draft.restage(old.id, new.node._replace(scope=old.scope))
    return clone(b, draft[function.id], free)


def dedup(b: Builder, expression: Ref) -> Ref:
    """A copy of `expression` in which each binder has a fresh variable. Free ones stay."""
    return clone(b, expression, {})


class DeDup(Pass):
    """Gives each parameter and each let a fresh variable."""

    example = "fn main(%x: f32[n]) { let %a = Exp(%x)  Add(%a, %a) }"

    def transform(self, module: Module) -> None:
        for function in open_functions(module):
            b = Transaction(module, "renew_variables", function)
            for id in module.post_order([function.id]):
                if isinstance(module.nodes[id].op, Var):
                    b.replace(module[id], b.stage(module.nodes[id]))
            b.commit()


def infer_type_local(expression: Ref) -> Type:
    """The type of an expression. Only the nodes that have none yet are looked into."""
    graph, found, stack = expression.graph, dict[int, Type](), [expression]
    while stack:
        ref = stack[-1]
        untyped = ref.type is ANY and ref.node.inputs
        if waiting := [source for source in ref.operands if source.id not in found] if untyped else []:
            stack += waiting
            continue
        operands = [found[id] if id else None for id in ref.node.inputs] if untyped else []
        found[stack.pop().id] = infer(ref.id, ref.op, operands, ref.node.name) if untyped else graph[ref.id].type
    return found[expression.id]


def module_of(expression: Ref) -> Module:
    """A module whose `main` is this function, or a function of this expression's free variables."""
    source = expression.module
    b, nodes = Transaction(Module(source.info._replace(outputs=())), "module_of"), region(expression, None)
    b.next_id = expression.graph.next_id
    *params, body = expression.operands if isinstance(expression.op, Fn) else [expression]
    b.define(MAIN, _function_of(b, [*params, *free_in(nodes)], body, {}, expression))
    needed = list(dict.fromkeys(ref.op.function for ref in nodes if isinstance(ref.op, Global)))
    for name in needed:
        if name == MAIN:
            raise PassError("an expression that calls main cannot be a main itself")
        b.define(name, clone(b, source.function(name), {}))
        needed += [each for each in globals_in(source, source.functions[name]) if each not in needed]
    b.commit()
    return b.module


def on_expression(pass_: Pass, expression: Ref) -> Ref:
    """What a pass makes of one expression or function, in a module of its own."""
    module = pass_(module_of(expression))
    return module.main if isinstance(expression.op, Fn) else module.result


def create_function_pass(
    change: Callable[[Ref, Module, PassContext], Ref | None],
    opt_level: int,
    name: str,
    required: Sequence[str] = (),
    traceable: bool = False,
) -> Pass:
    """A pass that calls `change` on each global function but those marked `compiler` or `skip_optimization`.

    `function.graph` is a transaction. `change` edits through it, or stages a new function there and returns that.
    """

    def transform(_: Pass, module: Module) -> None:
        for each in list(module.functions):
            function = module.function(each)
            if not (COMPILER.of(function.node) or SKIP_OPTIMIZATION.of(function.node)):
                b = Transaction(module, name, function)
                if (changed := change(b[function.id], module, PassContext.current())) is not None:
                    b.define(each, changed)
                b.commit()

    settings = {"opt_level": opt_level, "required": tuple(map(find_pass, required)), "traceable": traceable}
    return type(name, (Pass,), {"__doc__": change.__doc__, "transform": transform, **settings})()


def _function_of(b: Builder, params: Sequence[Ref], body: Ref, values: Mapping[Ref, Ref], model: Ref) -> Ref:
    with b.nested() as scope:
        fresh = {param.id: b.stage(param.node._replace(scope=scope)) for param in params}
        given = {variable.id: clone(b, value, fresh) for variable, value in values.items()}
        annotations = model.node.annotations if isinstance(model.op, Fn) else {}
        return b.fn(scope, list(fresh.values()), clone(b, body, fresh | given), **annotations)
