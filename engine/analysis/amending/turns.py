"""The `running_order` of a flat graph, kept so that a change needs to move only the nodes around it."""

from __future__ import annotations

import math
from collections.abc import Collection
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from passlens.engine.analysis.amending.columns import mask_of, resized
from passlens.engine.analysis.amending.tour import Tour
from passlens.engine.ir import Const, Module, Node, Var
from passlens.engine.ir.module import post_order
from passlens.engine.ir.running_order import running_order


class Turns(NamedTuple):
    """A node is due at the earliest turn of itself and of all that read it. Those of one turn run in post-order."""

    #: The nodes in the order in which they run, without the constants.
    ids: np.ndarray
    #: By id, the turn at which a node is due. Its imaginary part is the id of the turn's owner, which breaks ties.
    due: np.ndarray

    @classmethod
    def of(cls, module: Module) -> Turns:
        nodes = module.nodes
        ids = [id for id in running_order(module, module.main.id) if not isinstance(nodes[id].op, Const)]
        own = np.array([_own_turn(id, nodes[id]) for id in ids])
        due = np.zeros(module.next_id, complex)
        due[ids] = np.minimum.accumulate(own[::-1])[::-1]
        return cls(np.array(ids), due)

    def amended(self, old: Module, module: Module, touched: Collection[int], tour: Tour) -> Turns:
        """Those of a `module` that has the inputs of `old`, and whose `tour` this is."""
        nodes, size = module.nodes, max(len(self.due), module.next_id)
        due = resized(self.due, size)
        read = (source for id in touched for side in (old.nodes, nodes) if id in side for source in side[id].inputs)
        seen = {id for id in (*touched, *read) if _takes_a_turn(nodes.get(id))}
        owners = {int(due[id].imag) for id in touched if _takes_a_turn(old.nodes.get(id))}
        heapify(readers_first := [(-tour.times[-id], id) for id in seen])
        while readers_first:
            _, id = heappop(readers_first)
            was, now = due[id], due[[*module.users[id]]].min(initial=_own_turn(id, nodes[id]))
            if now != was or id in touched:
                due[id] = now
                owners |= {int(was.imag), int(now.imag)}
                for source in nodes[id].inputs:
                    if source not in seen and _takes_a_turn(nodes.get(source)):
                        seen.add(source)
                        heappush(readers_first, (-tour.times[-source], source))
        owners.discard(0)
        is_moved = mask_of(owners, size)[self.due[self.ids].imag.astype(int)]
        members: dict[int, dict[int, Node]] = {}
        for id in {*self.ids[is_moved].tolist(), *touched}:
            if _takes_a_turn(nodes.get(id)):
                members.setdefault(int(due[id].imag), {})[id] = nodes[id]
        moved = np.array([id for owner, group in members.items() for id in post_order(group, [owner])], int)
        ids = np.concatenate([self.ids[~is_moved], moved])
        return Turns(ids[np.argsort(due[ids], kind="stable")], due)


def _takes_a_turn(node: Node | None) -> bool:
    return node is not None and not isinstance(node.op, (Const, Var))


def _own_turn(id: int, node: Node) -> complex:
    if node.op.computes:
        return complex(node.turn or id, id)
    if isinstance(node.op, Var):
        return complex(-math.inf, 0)
    # `main` comes after all that computes, and before the turn of a tuple or an item, which therefore never comes.
    return complex(math.inf, id if node.scope is None else math.inf)
