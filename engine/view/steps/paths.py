"""The part of the graph that a refused decision is about."""

from __future__ import annotations

from itertools import pairwise

from passlens.engine.debug.why import Attempt
from passlens.engine.ir import Ref
from passlens.engine.ir.conditions import Fact
from passlens.engine.view.steps.wiring import Wiring

_LONGEST_PATH = 200  # boxes


def path_of(wiring: Wiring, attempt: Attempt) -> list[int]:
    """The boxes from the node of a decision to the other node that it is about, if all paths meet there."""
    if attempt.has_pattern or len(attempt.matched) < 2:
        return []
    start, end = (wiring.host(ref.id) for ref in attempt.matched[:2])
    path, seen = [start], {start, end}
    for box in path if start and end and start != end else ():
        readers = wiring.readers(box)
        if not readers or len(path) > _LONGEST_PATH:
            return []
        path += [reader for reader in readers if reader not in seen]
        seen.update(readers)
    return [*path, end] if start and end else []


def stopping_edge(wiring: Wiring, attempt: Attempt) -> tuple[int, int] | None:
    """The edge that a refusal names, or else one from the node of the decision to a node in its way."""
    if attempt.has_pattern or attempt.failed is None:
        return None
    found = attempt.failed.found
    named = [each.id for each in found.subjects if isinstance(each, Ref)] if isinstance(found, Fact) else []
    pairs = [*pairwise(named), *((attempt.root.id, id) for id in attempt.obstacles)]
    edges = ((wiring.host(source), wiring.host(reader)) for source, reader in pairs)
    return next((edge for edge in edges if all(edge) and edge[1] in wiring.readers(edge[0])), None)
