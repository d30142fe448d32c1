"""The boxes and edges that one side of a picture shows: a whole module, or a few of its nodes."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from passlens.engine.ir import Fn, TensorType, Var
from passlens.engine.ops import Shape, Size
from passlens.engine.view.drawing.bands import Band, address, layers_of
from passlens.engine.view.drawing.conversions import folded_conversions
from passlens.engine.view.drawing.layout.partition import Key, in_order
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.wiring import Wiring

OUTPUT = "output:"
#: A graph of fewer boxes needs no bands.
_SMALLEST_BANDED = 60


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
    groups: Sequence[Band] = ()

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


def whole(snapshot: Snapshot, toggled: Collection[Key] = ()) -> BoxGraph:
    """`toggled` names the chips and the bodies that are the other way."""
    wiring = snapshot.wiring.toggling(toggled)
    ids = list(snapshot.hierarchy.flow) if wiring is snapshot.wiring else wiring.order()
    layers = list(layers_of(snapshot.hierarchy.root)) if len(ids) >= _SMALLEST_BANDED else []
    numbers = _layer_numbers(wiring, ids, [members for _, members in layers]) if len(layers) > 1 else {}
    ids.sort(key=lambda id: numbers.get(id, 0))
    arithmetic, box_of = find_chips(wiring, ids, toggled)
    order = _ordered(wiring, ids, box_of)
    starts: dict[int, int] = {}
    start = 0
    for position, key in enumerate(order if numbers else ()):
        if key in numbers:
            starts.setdefault(numbers[key], start)
        if key not in snapshot.hierarchy.inputs:  # an input goes with its first reader
            start = position + 1
    spans = zip(starts, pairwise([0, *[*starts.values()][1:], len(order)]), strict=False)
    bands = [Band("/".join(layers[number][0]), *span, address(layers[number][0])) for number, span in spans]
    folding = Folding(_members(ids, box_of), box_of, arithmetic)
    return BoxGraph(wiring, dict.fromkeys(order), folding, bands if len(bands) > 1 else ())


def _layer_numbers(wiring: Wiring, ids: Sequence[int], layers: Sequence[Sequence[int]]) -> dict[Key, int]:
    """The layer of each box. A body stays with its owner, since one frame is drawn around it."""
    numbers: dict[Key, int] = {id: number for number, members in enumerate(layers) for id in members}
    top = wiring.module[wiring.main].as_a(Fn).scope if wiring.main else None
    for id in ids:
        if wiring.nodes[id].scope is not top and (frames := wiring.frames(id)):
            numbers[id] = numbers[frames[0].owner]
    return numbers


def excerpt(wiring: Wiring, ids: Collection[int]) -> BoxGraph:
    """These boxes and their outputs. Edges lead on from them to the rest."""
    outputs = (f"{OUTPUT}{number}" for number, (_, id) in enumerate(wiring.outputs) if id in ids or not ids)
    return BoxGraph(wiring, dict.fromkeys([*in_order(dict.fromkeys(sorted(ids)), wiring.sources), *outputs]))


def find_chips(
    wiring: Wiring, ids: Collection[int], opened: Container[Key], known: Container[int] = ()
) -> tuple[dict[int, bool], dict[int, Key]]:
    """The shape arithmetic among `ids`, given that which is `known` elsewhere, and the chip of each that is in one.

    A node joins a chip only if all its readers are in it, so no cycle can arise. Q/DQ nodes join a box beside them.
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
    chips: dict[int, Key] = {id: root for id, root in roots.items() if root in shared}
    return arithmetic, chips | folded_conversions(wiring, ids, opened)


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
