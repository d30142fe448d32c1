"""What changed between two steps of a run. Identity comes from the recorded lineage, never from names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from passlens.engine.ir import Const, Module, Node, Rewrite, TensorType


@dataclass(frozen=True)
class Diff:
    """An id that is not mentioned is the same node on both sides.

    An id stands for a value, and a value may pass from one node to another: the Conv that absorbs a
    BatchNormalization takes its id. So one id can be `removed` before, and `added` or `changed` after.
    """

    before: Module
    after: Module
    #: Ids in `before` of the nodes that are gone.
    removed: frozenset[int]
    #: Ids in `after` of the nodes that are new.
    added: frozenset[int]
    #: For each touched node that lives on, its id in `after` by its id in `before`.
    survivors: Mapping[int, int]
    #: The survivors whose attributes, element type, constants or annotations differ.
    changed: Mapping[int, int]

    @classmethod
    def of(cls, before: Module, after: Module, rewrites: Iterable[Rewrite]) -> Diff:
        """It costs as much as `rewrites`, the steps from one module to the other, and not as the modules."""
        origins: dict[int, int | None] = {}  # for each touched id, the node of `before` that it is now
        touched: set[int] = set()
        for rewrite in rewrites:
            touched.update(id for id in rewrite.before if id in before.nodes)
            inherited = {new: origins.get(old, old) for old, new in successors(rewrite).items()}
            origins.update({id: inherited.get(id) for id in rewrite.after})
        alive = {new: old for new, old in origins.items() if new in after.nodes}
        survivors = {old: new for new, old in alive.items() if old is not None}
        return cls(
            before,
            after,
            frozenset(touched - survivors.keys()),
            frozenset(new for new, old in alive.items() if old is None),
            survivors,
            {old: new for old, new in survivors.items() if _essence(before, old) != _essence(after, new)},
        )


def successors(rewrite: Rewrite) -> dict[int, int]:
    """For each touched node that outlives a rewrite, its id afterwards."""
    before, after = rewrite.before, rewrite.after
    candidates = [(old, new) for new, old in rewrite.derived_from.items()]
    in_place = [(id, id) for id in before if id not in rewrite.derived_from]
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for old, new in [*in_place, *candidates, *rewrite.stands_for.items()]:
        was, now = before.get(old), after.get(new)
        if was and now and type(was.op) is type(now.op) and old not in pairs and new not in taken:
            pairs[old] = new
            taken.add(new)
    return pairs


def _essence(module: Module, id: int) -> object:
    node = module.nodes[id]
    constants = {position: _constant(module.nodes.get(source)) for position, source in enumerate(node.inputs)}
    return (
        node.op if node.op.computes or type(node.op) is Const else None,
        node.type.dtype if isinstance(node.type, TensorType) else None,
        {position: tensor for position, tensor in constants.items() if tensor},
        node.span,
        node.annotations,
    )


def _constant(node: Node | None) -> object:
    return node.op.tensor if node and type(node.op) is Const else None
