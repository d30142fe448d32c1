"""What a whole run came to."""

from __future__ import annotations

from collections import Counter

from passlens.engine.ir import Module
from passlens.engine.ir.module import is_counted


def operator_changes(before: Module, after: Module) -> list[tuple[str, int, int]]:
    """Each operator whose count changed, with both counts, the greatest saving first."""
    old, new = (Counter(node.op.label for node in m.nodes.values() if is_counted(node)) for m in (before, after))
    rows = [(name, old[name], new[name]) for name in old | new if old[name] != new[name]]
    return sorted(rows, key=lambda row: (row[2] - row[1], row[0]))
