"""The first nodes of a model as a model of their own.

Exposing every value would switch a runtime's fusions off. A prefix exposes only the values that cross its end, so each
fusion that lies wholly within it still takes place.
"""

from __future__ import annotations

from passlens.engine.ir import (
    MAIN,
    Fn,
    FunctionType,
    Item,
    Module,
    Output,
    Ref,
    TensorType,
    Transaction,
    TupleType,
)
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.regions import under_lets
from passlens.engine.ir.running_order import running_order


def main_nodes(module: Module) -> list[Ref]:
    """The nodes of the main graph that lead to an output, as they run. An If or a Loop is one node."""
    result = under_lets(module.result)
    needed = set(module.post_order([result.id]))
    refs = (module[id] for id in running_order(module, module.main.id) if id in needed)
    return [ref for ref in refs if is_counted(ref.node) and ref.scope is result.scope]


def results_of(ref: Ref) -> list[Ref]:
    """The values that a node gives: itself, or the items that are taken from it."""
    return [user for user in ref.users if isinstance(user.op, Item)] if isinstance(ref.type, TupleType) else [ref]


def crossing(module: Module, prefix: list[Ref]) -> list[Ref]:
    """The values that a prefix computes and the rest of the model reads."""
    values = [value for ref in prefix for value in results_of(ref)]
    members = set(module.post_order(value.id for value in values))
    return [each for each in values if not isinstance(each.type, FunctionType) and not module.users[each.id] <= members]


def ending_at(module: Module, values: list[Ref], shielded: bool) -> Module:
    """A copy whose outputs are these values.

    Runtimes hold back some fusions of a node that gives an output. `shielded` puts an Unsqueeze after each.
    """
    cut, main = module.copy(), module.main
    b = Transaction(cut, "prefix", values[0])
    ends = [b.Unsqueeze(each, [0]) if shielded and isinstance(each.type, TensorType) else each for each in values]
    b.define(MAIN, b.fn(main.as_a(Fn).scope, main.operands[:-1], b.one_or_tuple(ends)))
    b.info = module.info._replace(outputs=tuple(Output(f"probe {each.id}") for each in values))
    b.commit()
    return cut
