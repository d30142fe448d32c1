"""Typing a module again, without assuming that some sizes of its inputs are equal."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from passlens.engine.analysis.nonzero_sizes import NonzeroSizes
from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Module, Transaction, Type, size_names, sizes, types
from passlens.engine.ir.inference import infer, name_unknowns
from passlens.engine.ir.regions import let_values
from passlens.engine.ops import Unknown


def with_sizes_apart(module: Module, names: Collection[str]) -> Module:
    """A copy with the same ids, in which the axes of the inputs that share one of `names` may differ."""
    module = module.copy()
    b, never_empty = Transaction(module, "tell_sizes_apart"), NonzeroSizes()
    given = zip(module.inputs, size_names.told_apart(module.signature, names), strict=True)
    inputs = {ref.id: type_ for ref, type_ in given}
    bound = let_values(module.nodes.values())

    def unless_named(size: sizes.Expr) -> sizes.Dim:
        return UNSIZED if any(symbol.name in names for symbol in size.symbols) else size

    for id in module.post_order():
        node = module.nodes[id]
        type_: Type | None = b[bound[id]].type if id in bound else inputs.get(id)
        if not b.staged.keys().isdisjoint(node.inputs) and not isinstance(node.op, Unknown):
            with suppress(IllTyped):  # a branch that cannot run
                type_ = infer(id, node.op, [b[source].type if source else None for source in node.inputs])
        type_ = type_ or name_unknowns(types.map_sizes(node.type, unless_named), id)
        never_empty.settle(b, b[id] if type_ == node.type else b.update(b[id], type=type_))
    never_empty.settle_again(b)
    b.commit()
    return module
