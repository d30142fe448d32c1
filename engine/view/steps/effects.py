"""What a rewrite does, in a few words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping

from passlens.engine.debug.diff import successors
from passlens.engine.ir import Const, Node, Rewrite, post_order
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording

#: A longer list of operators has its middle left out.
_MOST_NAMED = 4


def effect(rewrite: Rewrite) -> str:
    """What a rewrite does, in operators: `Conv + BatchNormalization → Conv`."""
    bystanders = {old: new for old, new in successors(rewrite).items() if old not in rewrite.matched}
    old, new = _operators(rewrite.before, bystanders), _operators(rewrite.after, set(bystanders.values()))
    if not old:
        if not new and any(node and type(node.op) is Const for node in rewrite.before.values()):
            return "changes only constants"
        return f"adds {_listed(new)}" if new else f"edits {wording.count(len(rewrite.before), 'node')}"
    if not new:
        result = rewrite.after.get(rewrite.stands_for.get(rewrite.root, 0))
        return f"{_listed(old)} → constant" if result and type(result.op) is Const else f"removes {_listed(old)}"
    if new == old + Counter(["Call"]):
        return f"wraps {_listed(old)}"
    if list(old.items()) == list(new.items()):
        return f"changes {_listed(old)}"
    if len(old & new) >= _MOST_NAMED - 1:  # two long lists would hide the little in which they differ
        parts = {"removes": old - new, "adds": new - old, "changes": old & new}
        return "; ".join(f"{verb} {_listed(operators)}" for verb, operators in parts.items() if operators)
    return f"{_listed(old)} → {_listed(new)}"


def _operators(side: Mapping[int, Node | None], without: Container[int]) -> Counter[str]:
    """In the order in which values flow through them."""
    nodes = {id: node for id, node in side.items() if node}
    order = post_order(nodes, sorted(nodes))
    return Counter(nodes[id].op.label for id in order if is_counted(nodes[id]) and id not in without)


def _listed(operators: Counter[str]) -> str:
    counted = [f"{number} {label}" if number > 1 else label for label, number in operators.items()]
    if len(counted) > _MOST_NAMED:
        counted[2:-1] = [f"{sum(list(operators.values())[2:-1]):,} more"]
    return " + ".join(counted)
