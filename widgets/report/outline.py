"""The pass list of a report, as a tree. Each row lists the `stops` that it holds, and leads to the first."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, TypeAlias

from passlens.engine.view.panels.pass_list import PassRow
from passlens.engine.view.scene import to_json

Branch: TypeAlias = dict[str, Any]


def outline(rows: Iterable[PassRow], drawn: Container[int]) -> list[Branch]:
    tops: list[Branch] = []
    path: list[Branch] = []
    for row in rows:
        is_drawn = row.kind in ("start", "step") and row.first in drawn
        branch = leaf(row, str(row.first)) if is_drawn else leaf(row)
        path[row.depth :] = [branch]
        if row.depth:
            path[-2]["children"].append(branch)
            for above in path[:-1]:
                above["stops"] += branch["stops"]
        elif row.kind == "idle" and row.open is None and tops[-1]["key"].startswith("idle"):
            tops[-1]["children"].append(branch)
        else:
            tops.append(branch)
    for group in (group for top in tops for group in top["children"]):
        _fold_undrawn(group)
    return tops


def leaf(row: PassRow, *stops: str) -> Branch:
    shown = row._replace(last=None, open=None, on=None, current=False, name="", turn=None, menu=())
    return {**to_json(shown), "stops": list(stops), "children": []}


def _fold_undrawn(group: Branch) -> None:
    """Move a group's undrawn rewrites to its end, under one row that opens into them."""
    if rest := [row | {"undrawn": True} for row in group["children"] if not row["stops"]]:
        more = PassRow(
            f"{group['key']}:rest", "more", f"{len(rest):,}{' more,' if group['stops'] else ''} listed only", 2
        )
        group["children"] = [*(row for row in group["children"] if row["stops"]), leaf(more) | {"children": rest}]
