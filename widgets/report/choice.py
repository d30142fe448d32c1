"""What a report has room for: which rewrites it draws, and at which nodes it says why no rule fired."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from passlens.engine.debug.run import Run
from passlens.engine.ir import Ref
from passlens.engine.view.steps.effects import effect

PER_RULE = 20
#: Each drawn rewrite costs a walk over the whole model, so a large one has fewer. This many nodes are walked in all.
_WALKED = 2_000_000
_MOST_EXPLAINED = 500


def chosen_steps(run: Run, wanted: Iterable[int] = ()) -> list[int]:
    """The `wanted` steps and the first of each pass and rule; then more of each rule in turn, new effects first."""
    repeats: dict[str, list[tuple[int, int]]] = {}
    seen = Counter[Hashable]()
    for record in run.passes:
        for step in record.steps:
            rewrite = run.trace[step - 1]
            likeness = record.start, rewrite.rule, effect(rewrite)
            repeats.setdefault(rewrite.rule, []).append((min(seen[likeness], 1), step))
            seen[likeness] += 1
    chosen = {*wanted, *(record.steps[0] for record in run.passes if record.steps)} - {0}
    turns: list[tuple[bool, int, int]] = []
    for steps in repeats.values():
        ranked = sorted(steps, key=lambda pair: (pair[1] not in chosen, pair))[:PER_RULE]
        chosen.add(ranked[0][1])
        turns += [(bool(is_repeat), turn, step) for turn, (is_repeat, step) in enumerate(ranked)]
    room = _WALKED // max(run.start.call_count, 1) - len(chosen)
    return sorted(chosen.union([step for *_, step in sorted(turns) if step not in chosen][: max(room, 0)]))


def explained_together(nodes: Sequence[Ref], has_large_weights: bool = False) -> list[list[Ref]]:
    """Groups of nodes that share one Why not page.

    Each node is alone, unless there are too many, or rules would read large weights at each.
    Then nodes with the same operators around them are grouped.
    """
    groups: dict[Hashable, list[Ref]] = {}
    for ref in nodes:
        around = ref.op.label, *(tuple(each.op.label for each in side) for side in (ref.operands, ref.users))
        groups.setdefault(around if has_large_weights or len(nodes) > _MOST_EXPLAINED else ref.id, []).append(ref)
    return list(groups.values())[:_MOST_EXPLAINED]
