"""Making nodes run in another order, by giving turns to few of them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from math import inf

from passlens.engine.ir.module import Module, is_counted, post_order
from passlens.engine.ir.node import Scope
from passlens.engine.ir.running_order import running_order
from passlens.engine.ir.trace import Rewrite
from passlens.engine.ir.transaction import Transaction


class ScopeOrder:
    """Reorders the counted nodes of a scope. It follows its own commits, so that a move need not walk the module."""

    def __init__(self) -> None:
        #: The module, its count of commits and the scope for which `_ids` and `_turns` hold.
        self._state: tuple[Module, int, Scope | None] | None = None
        self._ids: list[int] = []
        self._turns: list[float] = []

    def commit(
        self, b: Transaction, span: Collection[int], arrange: Callable[[list[int]], list[int]]
    ) -> Rewrite | None:
        """Commit `b` with another order for the nodes that now run from the first to the last of `span`.

        `arrange` is given those nodes, and returns what runs in their place, operands first. It may name staged nodes.
        """
        module = b.module
        if self._state != (module, module.commits, b.scope):
            self._read(module, b.scope)
        ids, places = self._ids, [place for place, id in enumerate(self._ids) if id in span]
        start, end = places[0], places[-1] + 1
        low, high, latest = self._fixed_around(start, end)
        window = [*ids[low:start], *arrange(ids[start:end]), *ids[end:high]]
        if (turns := _turns_for(b, window, latest)) is None:  # floats leave no room, so all are numbered anew
            window, low, high = [*ids[:low], *window, *ids[high:]], 0, len(ids)
            turns = {id: place + 1.0 for place, id in enumerate(window)}
        for id, turn in turns.items():
            b.restage(id, b[id].node._replace(turn=turn))
        final = {new.id: old.id for old, new in b.replacements}
        if rewrite := b.commit():
            kept = (id if id in module.nodes else final.get(id, 0) for id in window)
            ids[low:high] = window = [id for id in kept if id in module.nodes]
            self._turns[low:high] = [module.nodes[id].turn or id for id in window]
            self._state = module, module.commits, b.scope
        return rewrite

    def _read(self, module: Module, scope: Scope | None) -> None:
        nodes = module.nodes
        everything = (id for function in module.functions.values() for id in running_order(module, function))
        self._ids = [id for id in everything if nodes[id].scope is scope and is_counted(nodes[id])]
        self._turns = [nodes[id].turn or id for id in self._ids]
        self._state = module, module.commits, scope

    def _fixed_around(self, start: int, end: int) -> tuple[int, int, float]:
        """Widen a range to the nearest nodes that no later node brings forward. Also gives the turn of the last."""
        turns = self._turns
        earliest, latest = min(turns[start:]), min(turns[end:], default=inf)
        low = next((place for place in range(start - 1, -1, -1) if turns[place] < earliest), 0)
        return low, turns.index(latest, end) + 1 if latest < inf else end, latest


def _turns_for(b: Transaction, order: Sequence[int], latest: float) -> dict[int, float] | None:
    """The fewest new turns, none after `latest`, with which nodes run in `order`. None if two would be equal."""
    nodes = {id: b[id].node for id in order}
    old = {id: b.module[id] for id in order if id in b.module.nodes} | {new.id: was for was, new in b.replacements}
    keys = [node.turn or (old[id].node.turn or old[id].id if id in old else id) for id, node in nodes.items()]
    settled = [position for position, id in enumerate(order) if id in old and keys[position] <= latest]
    staying = [settled[at] for at in _longest_rise([keys[position] for position in settled])]
    turns: dict[int, float] = {}
    for low, high in pairwise([-1, *staying, len(order)]):
        between = order[low + 1 : high]
        floor = keys[low] if low >= 0 else 0
        ceiling = keys[high] if high < len(order) else floor + len(between) + 1
        is_late = high < len(order) and all(key > ceiling for key in keys[low + 1 : high])
        if is_late and post_order({id: nodes[id] for id in (*between, order[high])}, [order[high]])[:-1] == [*between]:
            continue  # the next node brings them forward
        places = [floor + (ceiling - floor) * at / (len(between) + 1) for at in range(len(between) + 2)]
        if len(set(places)) < len(places):
            return None
        turns.update(zip(between, places[1:], strict=False))
    return turns


def _longest_rise(keys: Sequence[float]) -> list[int]:
    """The positions of a longest strictly increasing subsequence."""
    ends: list[int] = []
    previous = []
    for position, key in enumerate(keys):
        length = bisect_left(ends, key, key=keys.__getitem__)
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [position]
    rise = ends[-1:]
    while rise and previous[rise[-1]] >= 0:
        rise.append(previous[rise[-1]])
    return rise[::-1]
