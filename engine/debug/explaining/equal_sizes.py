"""Whether a run may have relied on sizes being equal because they share a name.

What is known of a node's sizes comes from the inputs above it. So a rewrite can lean on a shared name only if two
axes of that name lie above the nodes that it takes in. That is cheap to find, and errs on the side of reporting.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.analysis.nonzero_sizes import sizes_not_empty
from passlens.engine.errors import first_few
from passlens.engine.ir import ABSENT, Const, Module, Rewrite, Var, size_names
from passlens.engine.ops import Reshape

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording, Step

_LISTED = 4


class EqualSizes(NamedTuple):
    """The first rewrite that may depend on the inputs agreeing in some named sizes. No earlier one does."""

    step: Step
    #: For each shared name that some rewrite may depend on, the inputs that have it.
    names: Mapping[str, list[str]]

    @property
    def assumption(self) -> str:
        groups: dict[tuple[str, ...], list[str]] = {}
        for name, inputs in self.names.items():
            groups.setdefault(tuple(inputs), []).append(name)
        equal = [f"{first_few(names, _LISTED)} in {_inputs(inputs)}" for inputs, names in groups.items()]
        return (
            f"Rewrites from #{self.step.number} on may assume that sizes with one name are equal "
            f"({first_few(equal, _LISTED, '; ')})."
        )

    def __str__(self) -> str:
        return f"{self.assumption} If they can differ, give --inputs or --shape in which they do."


def _inputs(names: tuple[str, ...]) -> str:
    """A decoder has two for each layer, whose names would fill a screen."""
    return ", ".join(names) if len(names) < _LISTED else f"{len(names):,} inputs"


def assumed_equal(run: Recording) -> EqualSizes | None:
    """None if no rewrite of the run can have relied on a shared name."""
    if not run.trace or not (names := size_names.shared(run.start.signature)):
        return None
    axes = [(ref.id, name) for ref in run.start.inputs for name in size_names.names_in(ref.type) if name in names]
    of_input, of_name = defaultdict[int, int](int), defaultdict[str, int](int)
    for position, (id, name) in enumerate(axes):  # a set of axes is an integer with a bit for each
        of_input[id] |= 1 << position
        of_name[name] |= 1 << position
    above = _axes_above(run.start, of_input)
    first: dict[str, Step] = {}
    for step in run:
        rewrite = step.rewrite
        seen = _union(above, _involved(rewrite))
        if not step.record.inferred:
            first = {name: step for name, mask in of_name.items() if (seen & mask).bit_count() > 1} | first
        if len(first) == len(of_name):
            break
        above.update(dict.fromkeys(rewrite.added, seen))
    if not first:
        return None
    earliest = min(first.values(), key=lambda step: step.number)
    return EqualSizes(earliest, {name: inputs for name, inputs in names.items() if name in first})


def _axes_above(module: Module, of_input: Mapping[int, int]) -> dict[int, int]:
    """For each node, the axes with shared names that its type may draw on."""
    nodes, order, every = module.nodes, module.post_order(), _union(of_input, of_input)
    inputs = {ref.id for ref in module.inputs}
    # Any other variable is bound to a value that could come from anywhere.
    own = {id: of_input.get(id, 0) if id in inputs else every for id in order if isinstance(nodes[id].op, Var)}

    def spread() -> dict[int, int]:
        above = dict.fromkeys((ABSENT, *order), 0) | own
        for id in order:
            for source in nodes[id].inputs:
                above[id] |= above[source]
        return above

    # One Reshape can prove a size not to be 0, which then types another whose target is computed.
    above, reshapes = spread(), [module[id] for id in order if isinstance(nodes[id].op, Reshape)]
    computed = [ref.id for ref in reshapes if not isinstance(ref.operands[-1].op, Const) and above[ref.id]]
    proving = 0
    for ref in reshapes if computed else ():
        if above[ref.id] & ~proving and sizes_not_empty(ref):
            proving |= above[ref.id]
    own.update(dict.fromkeys(computed, proving))
    return spread() if proving else above


def _involved(rewrite: Rewrite) -> set[int]:
    """The nodes that a rewrite takes in, replaces or reads. Readers that are only rewired or retyped do not count."""
    ids = {*rewrite.matched, *rewrite.stands_for, *rewrite.stands_for.values()}
    for id, new in rewrite.after.items():
        old = rewrite.before[id]
        if old is None or new is None or old.op is not new.op or not rewrite.stands_for:
            ids.update((id, *(new.inputs if new else ())))
    return ids


def _union(sets: Mapping[int, int], ids: Iterable[int]) -> int:
    return reduce(or_, [sets.get(id, 0) for id in ids], 0)
