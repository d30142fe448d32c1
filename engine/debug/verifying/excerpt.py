"""A few nodes cut out of a module, as a model whose inputs are the values that they read."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import (
    MAIN,
    Const,
    Item,
    ModelInfo,
    Module,
    Output,
    Ref,
    TensorType,
    Transaction,
    Tuple,
    post_order,
)


class ExcerptNodes(NamedTuple):
    """Some nodes of a module, and those among them whose values are wanted."""

    module: Module
    inside: Collection[int]
    ends: list[int]


def cut_out(
    selections: Sequence[ExcerptNodes], values: Mapping[int, Any], twins: Mapping[int, int] | None = None
) -> tuple[list[Module], Feed] | None:
    """A model for each selection, all on one feed. None if one has more in it than operators over tensors.

    `twins` gives, for an id, another that has the same value. The two become one input.
    """
    orders = [_order(*each) for each in selections]
    edge = {
        id: module[id]
        for (module, inside, _), order in zip(selections, orders, strict=True)
        for id in order
        if not module[id].is_const and (id not in inside or not is_plain(module[id]))
    }
    if not all(isinstance(values.get(id), np.ndarray) for id in edge):
        return None
    arrays = {id: values[id] for id in edge}
    # A rule may have known the elements of a shape, and a constant keeps that so.
    fed = {id: (twins or {}).get(id, id) for id, ref in edge.items() if not getattr(ref.type, "values", None)}
    numbers = {id: number for number, id in enumerate(dict.fromkeys(fed.values()))}
    names = {id: f"x{numbers[same]}" for id, same in fed.items()}
    modules = [
        _module(each.module, order, each.ends, arrays, names) for each, order in zip(selections, orders, strict=True)
    ]
    return modules, {name: arrays[id] for id, name in names.items()}


def is_plain(ref: Ref) -> bool:
    return ref.op.computes or isinstance(ref.op, (Item, Tuple))


def _order(module: Module, inside: Collection[int], ends: list[int]) -> list[int]:
    """Post-order from the ends, up to and with the first nodes that are not inside."""
    near = {id: module.nodes[id] for id in inside if id in module.nodes and is_plain(module[id])}
    edge = {source for node in near.values() for source in node.inputs if source}.union(ends) - near.keys()
    return post_order(near | {id: module.nodes[id]._replace(inputs=()) for id in edge}, ends)


def _module(
    source: Module, order: list[int], ends: list[int], arrays: Mapping[int, Any], names: Mapping[int, str]
) -> Module:
    module = Module(ModelInfo(source.info.opset, tuple(Output(f"y{number}") for number in range(len(ends)))))
    b, ids = Transaction(module, "excerpt"), {name: id for id, name in names.items()}
    with b.nested() as scope:
        inputs = {
            name: b.var(
                TensorType(
                    arrays[id].dtype,
                    arrays[id].shape,
                    None,
                    getattr((source.nodes.get(id) or source.result).type, "quant", None),
                ),
                name,
            )
            for name, id in ids.items()
        }
        params, copies = list(inputs.values()), {id: inputs[name] for id, name in names.items()}
        for id in order:
            node = source.nodes[id]
            if isinstance(node.op, Const):
                copies[id] = b.stage(node)
            elif id in arrays:
                copies[id] = copies.get(id) or b.const(arrays[id])
            else:
                copies[id] = b.add(node.op, *map(copies.get, node.inputs), name=node.name, annotations=node.annotations)
        results = [copies[id] for id in ends]
        b.define(MAIN, b.fn(scope, params, b.one_or_tuple(results)))
    b.commit()
    return module
