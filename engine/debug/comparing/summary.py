"""What a whole run came to."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from passlens.engine.ir import OPERATORS, Module
from passlens.engine.ir.module import is_counted
from passlens.engine.passes.fusion.default_passes import FuseOperators


class Gain(NamedTuple):
    """What raising the opset would bring: the node count after it, and the operators that it would make."""

    opset: int
    nodes: int
    operators: list[str]


def operator_changes(before: Module, after: Module) -> list[tuple[str, int, int]]:
    """Each operator whose count changed, with both counts, the greatest saving first."""
    old, new = (Counter(node.op.label for node in m.nodes.values() if is_counted(node)) for m in (before, after))
    rows = [(name, old[name], new[name]) for name in old | new if old[name] != new[name]]
    return sorted(rows, key=lambda row: (row[2] - row[1], row[0]))


def gain_from_opset(module: Module) -> Gain | None:
    """The lowest opset that allows every further fusion, if there is any, found by trying them on a copy."""
    trial = module.copy()
    trial.info = trial.info._replace(opset=max(kind.since or 0 for kind in OPERATORS.values()))
    if not FuseOperators().apply(trial):
        return None
    made = {
        name: OPERATORS[name].since or 0 for name, before, after in operator_changes(module, trial) if after > before
    }
    lacking = sorted(name for name, since in made.items() if since > module.info.opset)
    return Gain(max(made.values()), trial.call_count, lacking) if lacking else None
