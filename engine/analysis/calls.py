"""Which global functions call which."""

from __future__ import annotations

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
            ops = (module.nodes[id].op for id in module.post_order([function]))
            stack += [-function, *(module.functions[op.function] for op in ops if type(op) is Global)]
    return order
