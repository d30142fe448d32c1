"""Builtins that run other subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.formats.tflite.variables import Key, is_handle
from passlens.engine.ir import If, Ref, TensorType, Type, dtypes, require, types


@builtin("IF")
def _if(n: Operation) -> list[Ref]:
    """The variables that either branch assigns are further results of both."""
    b, variables, (condition, *arguments) = n.b, n.graph.variables, n.operands
    before, branches = variables.assigned, []
    for option in ("ThenSubgraphIndex", "ElseSubgraphIndex"):
        graph, variables.assigned = n.graph.inner(n.option(option)), dict(before)
        with b.nested() as scope:
            branches.append((scope, graph, graph.stage(arguments), variables.assigned))
    changed = list(dict.fromkeys(key for *_, after in branches for key in _changed(before, after)))
    bodies = []
    for scope, graph, results, after in branches:
        with b.inside(scope):
            bodies.append(graph.closed([*results, *(after.get(key) or variables.inputs[key] for key in changed)]))
    made = b.add(If(then_scope=branches[0][0], else_scope=branches[1][0]), condition, *bodies)
    values = n.fields(made, len(n.results) + len(changed))
    variables.assigned = before | dict(zip(changed, values[len(n.results) :], strict=True))
    return values[: len(n.results)]


@builtin("WHILE")
def _while(n: Operation) -> list[Ref]:
    """A Loop tests before its first round and after each, so the condition is staged twice.

    It carries the operands that are not resources, and then the variables that it assigns.
    """
    b, variables, operands = n.b, n.graph.variables, n.operands
    moving = [position for position, operand in enumerate(operands) if not is_handle(operand)]

    def goes_on(states: Sequence[Ref]) -> Ref:
        (condition,) = n.graph.inner(n.option("CondSubgraphIndex")).stage(states)
        return condition if condition.tensor_type.shape == () else b.Reshape(condition, [])

    def among_resources(states: Sequence[Ref]) -> list[Ref]:
        by_position = dict(zip(moving, states, strict=False))
        return [by_position.get(position, operand) for position, operand in enumerate(operands)]

    starts = goes_on(operands)
    before, changed, initial = variables.assigned, list[Key](), [operands[position] for position in moving]
    carried: list[Type] = []
    while True:  # until the body assigns no further variable, and gives the types that it takes
        carried += [types.without_values(state.type) for state in initial[len(carried) :]]
        graph = n.graph.inner(n.option("BodySubgraphIndex"))
        names = [graph.declared(graph.inputs[position]).name for position in moving] + [name for _, name in changed]
        with b.nested() as scope:
            header = [b.var(TensorType(dtype, ())) for dtype in (dtypes.INT64, dtypes.BOOL)]
            states = [b.var(type_, name) for type_, name in zip(carried, names, strict=True)]
            entry = before | dict(zip(changed, states[len(moving) :], strict=True))
            variables.assigned = dict(entry)
            results = graph.stage(among_resources(states))
            kept = [new.op == old.op for old, new in zip(operands, results, strict=True) if is_handle(old)]
            require(all(kept), "its resources are the same in every round")
            again = goes_on(results)
            results = [*(results[position] for position in moving), *(variables[key] for key in changed)]
            body = graph.closed([again, *results])
        further = [key for key in _changed(entry, variables.assigned) if key not in changed]
        wider = [types.join(type_, result.type) for type_, result in zip(carried, results, strict=True)]
        if wider == carried and not further:
            break
        carried, changed = wider, changed + further
        initial += [before.get(key) or variables.inputs[key] for key in further]
    loop = b.Loop(None, starts, *initial, b.fn(scope, [*header, *states], body), outputs=len(initial))
    values = n.fields(loop, len(initial))
    variables.assigned = before | dict(zip(changed, values[len(moving) :], strict=True))
    return among_resources(values)


def _changed(before: dict[Key, Ref], after: dict[Key, Ref]) -> list[Key]:
    return [key for key, value in after.items() if value != before.get(key)]


@builtin("CALL", "STABLEHLO_COMPOSITE")
def _call(n: Operation) -> list[Ref]:
    graph = n.graph.inner(n.option("Subgraph" if n.name == "CALL" else "DecompositionSubgraphIndex"))
    results = graph.stage(n.operands)
    n.graph.unread += graph.unread
    return results
