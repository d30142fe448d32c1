"""How much each pass changes the size of the weights."""

from __future__ import annotations

from passlens.engine.analysis.memory import weight_bytes
from passlens.engine.debug.run import Run
from passlens.engine.ir import Const, Cursor, Rewrite


def weights_around_passes(run: Run) -> dict[int, int]:
    """The bytes of the weights at the steps where a pass starts or ends."""
    cursor, weights = Cursor(run.start, run.trace), {0: weight_bytes(run.start)}
    for record in (each for each in run.passes if each.steps):
        is_touched = any(map(_touches_a_constant, run.trace[record.start : record.end]))
        weights[record.end] = weight_bytes(cursor.seek(record.end)) if is_touched else weights[record.start]
    return weights


def _touches_a_constant(rewrite: Rewrite) -> bool:
    return any(
        node and isinstance(node.op, Const) for side in (rewrite.before, rewrite.after) for node in side.values()
    )
