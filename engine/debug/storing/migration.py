"""Bringing the documents of earlier versions of the format up to date. `value_table` reads its own old rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from passlens.engine.debug.recording.places import Place, Places
from passlens.engine.debug.storing.recipes import pass_from
from passlens.engine.ir import Cursor, Module, Rewrite
from passlens.engine.rewrite import Group, Pass

#: Only these can have been switched off in `default`. Its later members took no turn because they did not exist.
_DEFAULT_OF_VERSION_1 = (
    *("Inline", "DeadCodeElimination", "ResolveShapes", "FoldAndPrune", "MergeDuplicates", "SimplifyAlgebra"),
    *("FuseOperators", "FoldAffine", "CombineProjections", "RegroupMovement", "RemoveDuplicateConst"),
)


def from_version_1(document: dict[str, Any], start: Module, trace: Sequence[Rewrite]) -> dict[str, Any]:
    """Version 1 had a pipeline and skips by node id. It did not say which pass a `-Name` switched off."""
    rows = [row for row in document["pipeline"] if row[0] != "Off"]
    stages = [pass_from(*row) for row in rows]
    names = [row[0][0] for row in document["passes"]]
    if len(rows) < len(document["pipeline"]):
        rows += [[f"-{name}", "exact", False, None] for name in _switched_off(stages, names, document)]
    recipe: dict[str, Any] = {
        "title": document["title"],
        "path": None,
        "stages": rows,
        "dims": {},
        "shapes": {},
        "opset": None,
        "skips": _skips(document["skipped"], start, trace),
        "insertions": [],
    }
    # Its counts of nodes included the bodies of kernels.
    cursor = Cursor(start, trace)
    count_at = cache(lambda step: cursor.seek(step).call_count)
    turns = zip(document["passes"], _positions(stages, names), strict=True)
    passes = [[row, end, count_at(end), seconds, stage, None] for (row, end, _, seconds), stage in turns]
    return document | {"recipe": recipe, "passes": passes}


def _leaves(stage: Pass) -> list[Pass]:
    return list(stage.leaves()) if isinstance(stage, Group) and not stage.listed_whole else [stage]


def _switched_off(stages: Sequence[Pass], names: Sequence[str], document: dict[str, Any]) -> list[str]:
    """The passes that never took a turn. Leaving out one that was merely idle gives the same steps."""
    if document["error"]:  # the run ended before some had their turn
        return []
    members = (
        _DEFAULT_OF_VERSION_1 if stage.name == "default" else [leaf.name for leaf in _leaves(stage)] for stage in stages
    )
    return list(dict.fromkeys(name for each in members for name in each if name not in names))


def _positions(stages: Sequence[Pass], names: Sequence[str]) -> Iterator[int]:
    """For each turn, the first stage that can have taken it, given those before."""
    parts = [{name for leaf in _leaves(stage) for name in (leaf.name, *leaf.info.required)} for stage in stages]
    position, is_spent = 0, False
    for name in names:
        later = range(position + is_spent, len(stages))
        position = next((each for each in later if name in parts[each]), position)
        is_spent = position < len(stages) and stages[position].name == name
        yield position


def _skips(skipped: Sequence[tuple[str, int | None]], start: Module, trace: Sequence[Rewrite]) -> list[Place]:
    """Each root gets the last key that its id had."""
    roots = {root for _, root in skipped if root}
    keys: dict[int, str] = {}
    if roots:
        places = Places(start)
        keys = {root: places.keys[root] for root in roots if root in places.keys}
        for rewrite in trace:
            places.follow(rewrite)
            keys |= {root: places.keys[root] for root in roots.intersection(rewrite.after) if root in places.keys}
    return [Place(rule, None if root is None else keys.get(root, "")) for rule, root in skipped]
