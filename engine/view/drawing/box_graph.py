"""The boxes and edges that one side of a picture shows: a whole module, or a few of its nodes."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from passlens.engine.ir import TensorType, Var
from passlens.engine.ops import Shape, Size
from passlens.engine.view.drawing.groups import GROUP, Group, find_groups
from passlens.engine.view.drawing.layout.partition import Key, crossings, in_order
from passlens.engine.view.steps.wiring import Wiring
from passlens.engine.view.wording import node_name

OUTPUT = "output:"


class Folding(NamedTuple):
    """The chips of shape arithmetic and the closed groups, each of which is one box for many nodes."""

    members: Mapping[Key, Sequence[int]] = {}
    #: For each member, its box.
    box_of: Mapping[int, Key] = {}
    #: The nodes that compute shapes, whether or not they are in a chip.
    arithmetic: Mapping[int, bool] = {}


class BoxGraph(NamedTuple):
    """The boxes of one side, in order. Edges are found when they are asked for.

    A box's key is the id of a node, or names an output or a closed group.
    """

    wiring: Wiring
    order: Collection[Key]
    folding: Folding = Folding()
    groups: Sequence[Group] = ()

    def key_of(self, id: int) -> Key:
        """The box that shows a node, or 0."""
        host = self.wiring.host(id)
        return self.folding.box_of.get(host, host)

    def ids(self, key: Key) -> Sequence[int]:
        """The nodes that a box stands for. An output stands for none."""
        return self.folding.members.get(key) or ([key] if isinstance(key, int) else [])

    def output(self, key: Key) -> tuple[str, int] | None:
        """If the box is an output, its name and the node that yields it."""
        is_output = isinstance(key, str) and key.startswith(OUTPUT)
        return self.wiring.outputs[int(str(key).removeprefix(OUTPUT))] if is_output else None

    def sources(self, key: Key) -> dict[Key, None]:
        if output := self.output(key):
            return self._boxes(key, filter(self.wiring.host, output[1:]))
        return self._boxes(key, [source for id in self.ids(key) for source in self.wiring.sources(id)])

    def readers(self, key: Key) -> dict[Key, None]:
        ids = self.ids(key)
        outputs = dict.fromkeys(output for id in ids for output in _outputs_of(self.wiring, id))
        return self._boxes(key, [reader for id in ids for reader in self.wiring.readers(id)]) | outputs

    def _boxes(self, key: Key, ids: Iterable[int]) -> dict[Key, None]:
        box_of = self.folding.box_of
        return {box: None for id in ids if (box := box_of.get(id, id)) != key}


def whole(wiring: Wiring, toggled: Collection[Key] = ()) -> BoxGraph:
    """The boxes of a whole module. `toggled` names the chips that are open, and the groups that are closed."""
    ids = wiring.order()
    arithmetic, box_of = find_chips(wiring, ids, toggled)
    order = _ordered(wiring, ids, box_of)
    nodes = [wiring.nodes.get(key) for key in order]  # type: ignore[arg-type]
    names = [node_name(node) if node else "" for node in nodes]
    operators = [node.op.name if node else "" for node in nodes]
    sources = BoxGraph(wiring, order, Folding(_members(ids, box_of), box_of)).sources
    groups = find_groups(names, operators, lambda start, end: crossings(order[start:end], sources))
    if any(group.key in toggled for group in groups):
        order, box_of, groups = _close(order, box_of, groups, toggled)
    return BoxGraph(wiring, dict.fromkeys(order), Folding(_members(ids, box_of), box_of, arithmetic), groups)


def excerpt(wiring: Wiring, ids: Collection[int]) -> BoxGraph:
    """These boxes and their outputs. Edges lead on from them to the rest."""
    outputs = (f"{OUTPUT}{number}" for number, (_, id) in enumerate(wiring.outputs) if id in ids or not ids)
    return BoxGraph(wiring, dict.fromkeys([*in_order(dict.fromkeys(sorted(ids)), wiring.sources), *outputs]))


def find_chips(
    wiring: Wiring, ids: Iterable[int], opened: Container[Key], known: Container[int] = ()
) -> tuple[dict[int, bool], dict[int, Key]]:
    """The shape arithmetic among `ids`, given that which is `known` elsewhere, and the chip of each that is in one.

    A node joins a chip only if all its readers are in it, so no cycle can arise.
    """
    nodes = wiring.nodes
    arithmetic: dict[int, bool] = {}
    for id in ids:
        op, _, type_ = nodes[id][:3]
        if isinstance(op, (Shape, Size)) or (
            op.computes
            and isinstance(type_, TensorType)
            and type_.dtype.kind in "ib"
            and type_.shape is not None
            and len(type_.shape) < 2
            and (operands := wiring.sources(id))
            and all(operand in arithmetic or operand in known for operand in operands)
        ):
            arithmetic[id] = True
    roots: dict[int, int] = {}
    for id in reversed(arithmetic):
        above = {roots.get(user, 0) for user in wiring.module.users[id]}
        root = above.pop() if len(above) == 1 else 0
        roots[id] = root if root and nodes[root].scope is nodes[id].scope else id
    shared = {root for id, root in roots.items() if root != id and root not in opened}
    return arithmetic, {id: root for id, root in roots.items() if root in shared}


def _members(ids: Iterable[int], box_of: Mapping[int, Key]) -> dict[Key, list[int]]:
    members: dict[Key, list[int]] = {}
    for id in filter(box_of.__contains__, ids):
        members.setdefault(box_of[id], []).append(id)
    return members


def _outputs_of(wiring: Wiring, id: int) -> list[Key]:
    return [f"{OUTPUT}{number}" for number in wiring.output_numbers.get(id, ())]


def _ordered(wiring: Wiring, ids: Sequence[int], box_of: Mapping[int, Key]) -> list[Key]:
    """The boxes in order, with each input just before its first reader, and each output just after its value."""
    nodes, outputs = wiring.nodes, wiring.output_numbers
    params = nodes[wiring.main].inputs[:-1] if wiring.main else ()
    waiting = {
        id for id in params if isinstance(nodes[id].op, Var) and len(wiring.module.users[id]) > 1
    } - outputs.keys()
    order: list[Key] = []
    for id in ids:
        for source in wiring.sources(id) if waiting else ():
            if source in waiting:
                waiting.remove(source)
                order.append(source)
        if box_of.get(id, id) == id and id not in waiting:
            order.append(id)
        if id in outputs:
            order += _outputs_of(wiring, id)
    constant = [key for id in outputs if not wiring.host(id) for key in _outputs_of(wiring, id)]
    return [*sorted(waiting), *order, *constant]


def _close(
    order: list[Key], chips: dict[int, Key], groups: list[Group], closed: Collection[Key]
) -> tuple[list[Key], dict[int, Key], list[Group]]:
    hidden: dict[int, Key] = {}
    shown: list[Key] = []
    moved: list[Group] = []
    for number, group in enumerate(groups):
        keys = order[group.start : group.end]
        if group.key in closed:
            box = f"{GROUP}{number}:{group.label}"
            hidden.update({key: box for key in keys if isinstance(key, int)})
            keys = [box, *(key for key in keys if key not in hidden)]
        moved.append(Group(group.label, len(shown), len(shown) + len(keys)))
        shown += keys
    return shown, hidden | {id: hidden.get(int(chip), chip) for id, chip in chips.items()}, moved
