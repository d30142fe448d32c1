"""Builtins that run other subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.ir import Ref, TensorType, dtypes, types


@builtin("IF")
def _if(n: Operation) -> Ref:
    condition, *arguments = n.operands

    def branch(option: str) -> Ref:
        graph = n.graph.inner(n.option(option))
        return graph.closed(graph.stage(arguments))

    return n.b.if_(condition, lambda: branch("ThenSubgraphIndex"), lambda: branch("ElseSubgraphIndex"))


@builtin("WHILE")
def _while(n: Operation) -> Ref:
    """A Loop tests before its first round and after each, so the condition is staged twice."""
    b, initial = n.b, n.operands

    def goes_on(states: Sequence[Ref]) -> Ref:
        (condition,) = n.graph.inner(n.option("CondSubgraphIndex")).stage(states)
        return condition if condition.tensor_type.shape == () else b.Reshape(condition, [])

    carried = [types.without_values(state.type) for state in initial]
    while True:
        graph = n.graph.inner(n.option("BodySubgraphIndex"))
        names = [graph.declared(index).name for index in graph.inputs]
        with b.nested() as scope:
            header = [b.var(TensorType(dtype, ())) for dtype in (dtypes.INT64, dtypes.BOOL)]
            states = [b.var(type_, name) for type_, name in zip(carried, names, strict=True)]
            results = graph.stage(states)
            body = graph.closed([goes_on(results), *results])
        wider = [types.join(t, result.type) for t, result in zip(carried, results, strict=True)]
        if wider == carried:
            return b.Loop(None, goes_on(initial), *initial, b.fn(scope, [*header, *states], body), outputs=len(initial))
        carried = wider


@builtin("STABLEHLO_COMPOSITE")
def _composite(n: Operation) -> list[Ref]:
    return n.graph.inner(n.option("DecompositionSubgraphIndex")).stage(n.operands)
