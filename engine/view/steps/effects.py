"""What a rewrite does, in a few words."""

from __future__ import annotations

from collections import Counter

from passlens.engine.debug.diff import successors
from passlens.engine.ir import Const, Rewrite
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording


def effect(rewrite: Rewrite) -> str:
    """What a rewrite does, in operators: `Conv + BatchNormalization → Conv`."""
    same = successors(rewrite)
    bystanders = {old: new for old, new in same.items() if old not in rewrite.matched}
    kept = set(bystanders.values())
    old = [
        node.op.label
        for id, node in sorted(rewrite.before.items())
        if node and is_counted(node) and id not in bystanders
    ]
    new = [node.op.label for id, node in sorted(rewrite.after.items()) if node and is_counted(node) and id not in kept]
    if not old:
        if not new and any(node and type(node.op) is Const for node in rewrite.before.values()):
            return "changes only constants"
        return f"adds {_listed(new)}" if new else f"edits {wording.count(len(rewrite.before), 'node')}"
    if Counter(new) == Counter([*old, "Call"]):
        return f"wraps {_listed(old)}"
    if old == new:
        return f"changes {_listed(old)}"
    return f"{_listed(old)} → {_listed(new)}" if new else f"removes {_listed(old)}"


def _listed(operators: list[str]) -> str:
    counted = [f"{number} {label}" if number > 1 else label for label, number in Counter(operators).items()]
    return " + ".join(counted) if len(counted) <= 3 else wording.count(len(operators), "node")
