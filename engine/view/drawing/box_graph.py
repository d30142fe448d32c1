"""The boxes and edges that one side of a picture shows: a whole module, or a few of its nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from passlens.engine.ir import TensorType, Var
from passlens.engine.view.drawing.groups import GROUP, Group, find_groups
from passlens.engine.view.drawing.layout.stack import Edge, Key
from passlens.engine.view.steps.wiring import Wiring
from passlens.engine.view.wording import node_name

OUTPUT = "output:"


class BoxGraph(NamedTuple):
    """A key is the id of a node, or names an output or a closed band."""

    wiring: Wiring
    order: list[Key]
    edges: dict[Edge, None]
    #: The nodes that each chip or closed band stands for, and the other way round.
    members: dict[Key, list[int]]
    folded: dict[int, Key]
    groups: list[Group]

    def key_of(self, id: int) -> Key:
        """The box that shows a node, or 0."""
        host = self.wiring.host(id)
        return self.folded.get(host, host)


def whole(wiring: Wiring, toggled: Collection[Key] = ()) -> BoxGraph:
    """`toggled` names the chips that are open, and the groups that are closed."""
    ids = wiring.order()
    sources = {id: wiring.sources(id) for id in ids}
    folded = _chips(wiring, sources, toggled)
    order, edges = _connect(wiring, sources, folded)
    nodes = [wiring.nodes.get(key) for key in order]  # type: ignore[arg-type]
    groups = find_groups(
        [node_name(node) if node else "" for node in nodes], [node.op.name if node else "" for node in nodes]
    )
    if any(band.key in toggled for band in groups):
        order, edges, folded, groups = _close(order, edges, folded, groups, toggled)
    members: dict[Key, list[int]] = {}
    for id in filter(folded.__contains__, ids):
        members.setdefault(folded[id], []).append(id)
    return BoxGraph(wiring, order, edges, members, folded, groups)


def excerpt(wiring: Wiring, ids: Collection[int]) -> BoxGraph:
    """These boxes alone, with the edges that lead to and from the rest."""
    edges: dict[Edge, None] = {}
    order: list[Key] = list(ids)
    for id in ids:
        edges.update({(source, id): None for source in wiring.sources(id)})
        edges.update({(id, reader): None for reader in wiring.readers(id) if reader not in ids})
    for number, (_, id) in enumerate(wiring.outputs):
        if id in ids or not ids:
            order.append(f"{OUTPUT}{number}")
            edges.update({(id, order[-1]): None} if ids else {})
    return BoxGraph(wiring, order, edges, {}, {}, [])


def _chips(wiring: Wiring, sources: dict[int, list[int]], opened: Collection[Key]) -> dict[int, Key]:
    """Fold shape arithmetic. A node joins a chip only if all its readers are in it, so no cycle can arise."""
    nodes = wiring.nodes
    arithmetic: dict[int, None] = {}
    for id, operands in sources.items():
        op, _, type_ = nodes[id][:3]
        if op.name in ("Shape", "Size") or (
            op.computes
            and isinstance(type_, TensorType)
            and type_.dtype.kind in "ib"
            and type_.shape is not None
            and len(type_.shape) < 2
            and operands
            and all(operand in arithmetic for operand in operands)
        ):
            arithmetic[id] = None
    roots: dict[int, int] = {}
    for id in reversed(arithmetic):
        above = {roots.get(user, 0) for user in wiring.module.users[id]}
        root = above.pop() if len(above) == 1 else 0
        roots[id] = root if root and nodes[root].scope is nodes[id].scope else id
    shared = {root for id, root in roots.items() if root != id and root not in opened}
    return {id: root for id, root in roots.items() if root in shared}


def _connect(
    wiring: Wiring, sources: dict[int, list[int]], folded: dict[int, Key]
) -> tuple[list[Key], dict[Edge, None]]:
    """The order and the edges, with each input just before its first reader and each output just after its value."""
    nodes = wiring.nodes
    params = nodes[wiring.main].inputs[:-1] if wiring.main else ()
    waiting = {id for id in params if type(nodes[id].op) is Var and len(wiring.module.users[id]) > 1}
    waiting -= {id for _, id in wiring.outputs}
    outputs: dict[int, list[Key]] = {}
    for number, (_, id) in enumerate(wiring.outputs):
        outputs.setdefault(id, []).append(f"{OUTPUT}{number}")
    order: list[Key] = []
    edges: dict[Edge, None] = {}
    for id, operands in sources.items():
        key = folded.get(id, id)
        for operand in operands:
            if operand in waiting:
                waiting.remove(operand)
                order.append(operand)
            if (source := folded.get(operand, operand)) != key:
                edges[source, key] = None
        if key == id and id not in waiting:
            order.append(id)
        for output in outputs.pop(id, ()):
            order.append(output)
            edges[key, output] = None
    constant = [output for id, keys in outputs.items() for output in keys]
    return [*sorted(waiting), *order, *constant], edges


def _close(
    order: list[Key], edges: Iterable[Edge], folded: dict[int, Key], groups: list[Group], closed: Collection[Key]
) -> tuple[list[Key], dict[Edge, None], dict[int, Key], list[Group]]:
    hidden: dict[Key, Key] = {}
    shown: list[Key] = []
    moved: list[Group] = []
    for number, band in enumerate(groups):
        keys = order[band.start : band.end]
        if band.key in closed:
            group = f"{GROUP}{number}:{band.label}"
            hidden.update({key: group for key in keys if isinstance(key, int)})
            keys = [group, *(key for key in keys if key not in hidden)]
        moved.append(Group(band.label, len(shown), len(shown) + len(keys)))
        shown += keys
    joined = ((hidden.get(source, source), hidden.get(reader, reader)) for source, reader in edges)
    everything = {key: group for key, group in hidden.items() if isinstance(key, int)}
    everything |= {id: hidden.get(chip, chip) for id, chip in folded.items()}
    return shown, {edge: None for edge in joined if edge[0] != edge[1]}, everything, moved
