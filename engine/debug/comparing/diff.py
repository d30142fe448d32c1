"""What changed between two steps of a run. Identity comes from the recorded lineage, never from names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from passlens.engine.ir import Const, Module, Node, Ref, Rewrite, Tensor, TensorType, dtypes
from passlens.engine.ir.module import is_counted, post_order

_SHOWN_VALUES = 6


@dataclass(frozen=True, repr=False)
class Diff:
    """What changed between two modules. An id that is not mentioned is the same node on both sides.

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
    #: The survivors whose attributes, element type, constants, wiring, annotations or turn differ.
    changed: Mapping[int, int]
    #: Nothing recorded which node became which, so the matches are guesses from structure and weights.
    inferred: bool = False

    @classmethod
    def of(cls, before: Module, after: Module, rewrites: Iterable[Rewrite], inferred: bool = False) -> Diff:
        """The diff of `rewrites`, the steps from one module to the other.

        Its cost depends on them, not on the modules.
        """
        origins: dict[int, int | None] = {}  # for each touched id, the node of `before` that it is now
        touched: set[int] = set()
        for rewrite in rewrites:
            touched.update(id for id in rewrite.before if id in before.nodes)
            inherited = {new: origins.get(old, old) for old, new in successors(rewrite).items()}
            origins.update({id: inherited.get(id) for id in rewrite.after})
        alive = {new: old for new, old in origins.items() if new in after.nodes}
        survivors = {old: new for new, old in alive.items() if old is not None}
        diff = cls(
            before,
            after,
            frozenset(touched - survivors.keys()),
            frozenset(new for new, old in alive.items() if old is None),
            survivors,
            {old: new for old, new in survivors.items() if _essence(before, old) != _essence(after, new)},
            inferred,
        )
        rewired = {old: new for old, new in survivors.items() if diff.rewired(old)}
        return replace(diff, changed={**diff.changed, **rewired})

    def rewired(self, old: int) -> list[int]:
        """The positions at which a survivor reads another node, although that and the one it read are on both sides."""
        was, now = self.before.nodes[old], self.after.nodes[self.survivors[old]]
        return [
            position
            for position, (first, second) in enumerate(zip(was.inputs, now.inputs, strict=False))
            if was.op.computes and first and first not in self.removed and second not in self.added
            if self.survivors.get(first, first) != second and not _constant(self.before.nodes[first])
        ]

    def entries(self) -> list[DiffEntry]:
        """The removed, changed and added nodes, operands first. Constants show as changes of their readers."""
        old = _operands_first(self.before, self.removed.union(self.changed))
        return [
            *(DiffEntry("-", ref) for ref in old if ref.id in self.removed),
            *(self._changed(ref) for ref in old if ref.id in self.changed),
            *(DiffEntry("+", ref) for ref in _operands_first(self.after, self.added)),
        ]

    def _changed(self, old: Ref) -> DiffEntry:
        new = self.after[self.changed[old.id]]
        rewired = (f"input {at} {old.inputs[at]} → {new.inputs[at]}" for at in self.rewired(old.id))
        return DiffEntry("~", new, (*differences(old, new), *rewired))

    def __repr__(self) -> str:
        lines = [str(entry) for entry in self.entries()] or ["no node changed"]
        return "\n".join([*lines, "(matches are inferred)"] if self.inferred else lines)


def _operands_first(module: Module, ids: frozenset[int]) -> list[Ref]:
    """The counted nodes among these, with operands before their readers and otherwise in the order of their file."""
    nodes = {id: module.nodes[id] for id in sorted(ids)}
    return [module[id] for id in post_order(nodes, nodes) if is_counted(nodes[id])]


class DiffEntry(NamedTuple):
    """One line of a diff. `mark` is `-`, `~` or `+`."""

    mark: str
    node: Ref
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.mark} {self.node}" + (f": {'; '.join(self.details)}" if self.details else "")


def differences(old: Ref, new: Ref, operand_name: Callable[[int], str] = "input {}".format) -> Iterator[str]:
    """How two versions of a node differ, in words."""
    if old.op.computes:
        for name in {**old.op.attrs, **new.op.attrs}:
            if (was := getattr(old.op, name, None)) != (now := getattr(new.op, name, None)):
                yield f"{name} {_brief(was)} → {_brief(now)}"
    for position, operands in enumerate(zip_longest(old.inputs, new.inputs)):
        was, now = (_constant(operand.node if operand else None) for operand in operands)
        if was != now:
            yield f"{operand_name(position)} {_operand_change(*operands)}"
    if _dtype(old.node) != _dtype(new.node):
        yield f"type {old.type} → {new.type}"
    for name in {**old.node.annotations, **new.node.annotations}:
        if (was := old.node.annotations.get(name)) != (now := new.node.annotations.get(name)):
            yield f"{name} {_brief(was)} → {_brief(now)}"
    if old.id == new.id and old.node.turn != new.node.turn:
        yield "runs at another place in the order"
    if old.node.span != new.node.span:
        yield f"span {_brief(old.node.span)} → {_brief(new.node.span)}"


def _operand_change(old: Ref | None, new: Ref | None) -> str:
    """How an operand changed that is a constant on one side at least."""
    if new and not new.is_const:
        return f"was a constant, and now comes from {new.op.label if new.op.computes else new}"
    if new and old and not old.is_const:
        return f"is now the constant {_brief(new.tensor)}"
    first, second = (_brief(ref and ref.tensor) for ref in (old, new))
    return f"{first} has other values" if first == second else f"{first} → {second}"


def _brief(value: object) -> str:
    if isinstance(value, Tensor):
        values = value.type.values
        if not values or len(values) > _SHOWN_VALUES:
            return str(value.type)
        value = list(values) if value.shape else values[0]
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    return "none" if value is None or value == "" else f"{value:g}" if isinstance(value, float) else str(value)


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


def reads_the_same(rewrite: Rewrite, old: Node, new: Node) -> bool:
    """Whether two versions of a node read the same values, although some may now come from other nodes."""
    return old.inputs == new.inputs or new.inputs == tuple([rewrite.stands_for.get(id, id) for id in old.inputs])


def _essence(module: Module, id: int) -> object:
    node = module.nodes[id]
    constants = {position: _constant(module.nodes.get(source)) for position, source in enumerate(node.inputs)}
    return (
        node.op if node.op.computes or isinstance(node.op, Const) else None,
        _dtype(node),
        {position: tensor for position, tensor in constants.items() if tensor},
        node.span,
        node.annotations,
        node.turn,
    )


def _dtype(node: Node) -> str:
    return dtypes.short_name(node.type.dtype) if isinstance(node.type, TensorType) else ""


def _constant(node: Node | None) -> Tensor | None:
    return node.op.tensor if node and isinstance(node.op, Const) else None
