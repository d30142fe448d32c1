"""What a rewrite does, in a few words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping
from functools import partial
from operator import attrgetter

from passlens.engine.debug.comparing.diff import successors
from passlens.engine.ir import Const, Node, Rewrite, post_order
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording

CLEAN_UP = "constant clean-up"
_EDITED_FIELDS = (
    ("moves", attrgetter("turn")),
    ("renames", attrgetter("name", "value_name")),
    ("changes the type of", attrgetter("type")),
)


def effect(rewrite: Rewrite, most_named: int = 4) -> str:
    """What a rewrite does, in operators: `Conv + BatchNormalization → Conv`.

    A list of more than `most_named` kinds of operator is cut to its ends.
    """
    listed = partial(_listed, most_named)
    only_rewired = {old: new for old, new in successors(rewrite).items() if old not in rewrite.matched}
    old, new = _operators(rewrite.before, only_rewired), _operators(rewrite.after, set(only_rewired.values()))
    if not old:
        if not new and any(node and isinstance(node.op, Const) for node in rewrite.before.values()):
            return CLEAN_UP
        return f"adds {listed(new)}" if new else _edits(rewrite)
    if not new:
        result = rewrite.after.get(rewrite.stands_for.get(rewrite.root, 0))
        return f"{listed(old)} → constant" if result and isinstance(result.op, Const) else f"removes {listed(old)}"
    if new == old + Counter(["Call"]):
        return f"wraps {listed(old)}"
    if list(old.items()) == list(new.items()):
        return f"changes {listed(old)}"
    if len(old & new) > 2:  # two long lists would hide the little in which they differ
        parts = {"removes": old - new, "adds": new - old, "changes": old & new}
        return "; ".join(f"{verb} {listed(operators)}" for verb, operators in parts.items() if operators)
    return f"{listed(old)} → {listed(new)}"


def _edits(rewrite: Rewrite) -> str:
    """The effect of a rewrite that neither adds nor removes an operator."""
    pairs = [(old, new) for id, old in rewrite.before.items() if old and (new := rewrite.after.get(id))]
    notes = {
        f"{'sets' if key in new.annotations else 'clears'} {key}": None
        for old, new in pairs
        for key in (*old.annotations, *new.annotations)
        if not key.startswith("_") and old.annotations.get(key) != new.annotations.get(key)
    }
    if notes:
        return ", ".join(notes)
    for verb, field in _EDITED_FIELDS:
        if number := sum(field(old) != field(new) for old, new in pairs):
            return f"{verb} {wording.count(number, 'node')}"
    return f"edits {wording.count(len(rewrite.before), 'node')}"


def _operators(side: Mapping[int, Node | None], without: Container[int]) -> Counter[str]:
    """The count of each operator, in the order in which values flow through them."""
    nodes = {id: node for id, node in side.items() if node}
    order = post_order(nodes, sorted(nodes))
    return Counter(nodes[id].op.label for id in order if is_counted(nodes[id]) and id not in without)


def _listed(most: int, operators: Counter[str]) -> str:
    if len(operators) > most:
        first, *_, last = operators
        return f"{first} … {last}"
    return " + ".join(f"{number} {label}" if number > 1 else label for label, number in operators.items())
