"""Whether a run relied on sizes being equal because they share a name.

The pipeline runs again on a model in which the names prove nothing, up to the first rewrite that comes out otherwise.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.analysis.retyping import with_sizes_apart
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.errors import Cancelled, PassError
from passlens.engine.ir import Const, Node, Rewrite, size_names
from passlens.engine.ir.collector import PAUSE
from passlens.engine.ir.structure import Structure

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Step

_LISTED = 4


class EqualSizes(NamedTuple):
    """The first rewrite that depends on the inputs agreeing in their named sizes, or in some of them."""

    step: Step
    #: For each name that is shared, the inputs that have it.
    names: Mapping[str, list[str]]

    @property
    def assumption(self) -> str:
        groups: dict[tuple[str, ...], list[str]] = {}
        for name, inputs in self.names.items():
            groups.setdefault(tuple(inputs), []).append(name)
        equal = [f"{_some(names, ', ')} in {_some(list(inputs), ', ')}" for inputs, names in groups.items()]
        return (
            f"Rewrite #{self.step.number} is the first to assume that sizes with one name are equal "
            f"({_some(equal, '; ')})."
        )

    def __str__(self) -> str:
        return f"{self.assumption} If they can differ, give --inputs or --shape in which they do."


@PAUSE.held()
def assumed_equal(run: Recording, progress: Progress = silent) -> EqualSizes | None:
    """None if the run makes the same rewrites whether or not the sizes that share a name are equal."""
    names = size_names.shared(run.start.signature)
    made = ((step, edits) for step in run if not step.record.inferred and (edits := _edits(step.rewrite)))
    awaited, seen = next(made, None) if names else None, 0

    def compare(trial: Recording) -> None:
        nonlocal awaited, seen
        progress(seen, len(run))
        is_new, seen = len(trial) > seen, len(trial)
        if awaited and is_new and (edits := _edits(trial.trace[-1])):
            if edits != awaited[1]:
                raise Cancelled
            awaited = next(made, None)
        if not awaited:
            raise Cancelled

    if awaited:
        with suppress(Cancelled, PassError):  # a pass that fails without the names relied on them
            Recording(with_sizes_apart(run.start, names), run.recipe).execute(compare)
        progress(len(run), len(run))  # if it cancelled above, that was suppressed
    return awaited and EqualSizes(awaited[0], names)


def _edits(rewrite: Rewrite) -> dict[int, object]:
    """What a rewrite does to the nodes, apart from their types."""
    after = {id: _outline(node) for id, node in rewrite.after.items()}
    return {id: outline for id, outline in after.items() if outline != _outline(rewrite.before[id])}


def _outline(node: Node | None) -> object:
    """Each run makes scopes of its own, and a large constant follows from its operands."""
    if node is None:
        return None
    if isinstance(node.op, Const):
        return repr(node.type[:3])  # type: ignore[index]  # as text, in which NaN equals itself
    return type(node.op) if isinstance(node.op, Structure) and node.op.scopes else node.op, node.inputs


def _some(words: list[str], between: str) -> str:
    return between.join(words[:_LISTED]) + (f" and {len(words) - _LISTED:,} more" if len(words) > _LISTED else "")
