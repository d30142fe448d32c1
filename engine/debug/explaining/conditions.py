"""Choosing, from the many conditions that a rewrite met, the few that say why it applied."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from passlens.engine.ir import Ref
from passlens.engine.ir.conditions import Condition

_SHOWN = 3


def most_telling(met: Sequence[Condition]) -> list[Condition]:
    """A few of the conditions, in their order.

    Those on one node, such as its element type, are routine, and more so if they are asked of several nodes in turn.
    Those on the match as a whole, or on how its nodes relate, are what the rule is about.
    """
    uses = Counter(each.template for each in met)

    def routine(position: int) -> tuple[bool, bool]:
        template, subjects, _ = met[position]
        return uses[template] > 1, sum(isinstance(each, Ref) for each in subjects) == 1

    return [met[position] for position in sorted(sorted(range(len(met)), key=routine)[:_SHOWN])]
