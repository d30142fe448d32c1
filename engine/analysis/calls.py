"""Which global functions call which."""

from __future__ import annotations

import graphlib

from passlens.engine.ir import MAIN, Global, Module


def callees_first(module: Module) -> list[int]:
    """The global functions that `main` reaches, each after those that it calls, unless they call it in turn."""
    if len(module.functions) == 1:
        return [module.functions[MAIN]]
    order: list[int] = []
    seen: set[int] = set()
    stack = [module.functions[MAIN]]
    while stack:
        function = stack.pop()
        if function < 0:
            order.append(-function)
        elif function not in seen:
            seen.add(function)
            stack += [-function, *(module.functions[name] for name in globals_in(module, function))]
    return order


def globals_in(module: Module, function: int) -> list[str]:
    """The global functions that one names, as callees or as values, each once."""
    ops = (module.nodes[id].op for id in module.post_order([function]))
    return list(dict.fromkeys(op.function for op in ops if isinstance(op, Global)))


def recursive_functions(module: Module) -> set[str]:
    """The global functions that can reach themselves."""
    callees = {name: globals_in(module, id) for name, id in module.functions.items()}
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError:
        import networkx

        cycles = networkx.strongly_connected_components(networkx.DiGraph(callees))
        return {name for cycle in cycles for name in cycle if len(cycle) > 1 or name in callees[name]}
    return set()
