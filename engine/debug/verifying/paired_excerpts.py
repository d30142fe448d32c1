"""The same few nodes cut out of two models, where no pass is at hand to be run again, as for two dumps."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.verifying.excerpt import ExcerptNodes, cut_out, is_plain
from passlens.engine.debug.verifying.fingerprints import Fingerprint, FingerprintIndex, fingerprint
from passlens.engine.debug.verifying.judges import renamed
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED, Feed
from passlens.engine.ir import Fn, Module, Ref
from passlens.engine.ir.module import reachable

#: How near two fingerprints are if their values are the same but for rounding.
_SAME = 1e-5
_MOST_EXCERPTS = 3


def paired_excerpts(step: Step, wrong: Ref, feed: Feed) -> Iterator[tuple[Module, Module, Feed]]:
    """Each ends at a value after the `wrong` node that both models use alike, and begins at values that both have."""
    before, after = step.before, step.after
    try:
        old, new = (_values(module, renamed(feed, step.run.start, module)) for module in (before, after))
    except ExecutionError:
        return
    index, twins = FingerprintIndex(_fingerprints(old)), dict[int, int]()
    for id, found in _fingerprints(new).items():
        distance, twin = index.nearest(found)
        if distance <= _SAME and (old[twin].shape, old[twin].dtype) == (new[id].shape, new[id].dtype):
            twins[id] = twin
    for old_end, new_end in islice(_counterparts_after(step.diff, wrong.id), _MOST_EXCERPTS):
        ours = _upstream(after, new_end, twins.keys() - {wrong.id})
        theirs = _upstream(before, old_end, set(twins.values()))
        selections = [ExcerptNodes(before, theirs, [old_end]), ExcerptNodes(after, ours, [new_end])]
        if cut := cut_out(selections, {**old, **new}, twins):
            (first, second), inputs = cut
            yield first, second, inputs


def _values(module: Module, feed: Feed) -> Mapping[int, Any]:
    main = module.main.as_a(Fn).scope
    wanted = [ref.id for ref in module if ref.scope is main and is_plain(ref)]
    return CheckingProgram(module).values(feed, [*wanted, *(ref.id for ref in module.inputs)], SEED)


def _fingerprints(values: Mapping[int, Any]) -> dict[int, Fingerprint]:
    arrays = ((id, value) for id, value in values.items() if isinstance(value, np.ndarray))
    return {id: found for id, value in arrays if (found := fingerprint(value))}


def _counterparts_after(diff: Diff, wrong: int) -> Iterator[tuple[int, int]]:
    """The values from `wrong` on, each after the one that the same reader had there in the original."""
    origins, tainted = {new: old for old, new in diff.survivors.items()}, {wrong}
    origins[diff.after.main.id] = diff.before.main.id
    for ref in diff.after:
        if tainted.isdisjoint(ref.node.inputs):
            continue
        tainted.add(ref.id)
        if ref.id in origins and len(was := diff.before.nodes[origins[ref.id]].inputs) == len(ref.node.inputs):
            yield from ((old, new) for old, new in zip(was, ref.node.inputs, strict=True) if old and new in tainted)


def _upstream(module: Module, end: int, shared: Collection[int]) -> set[int]:
    """`end`, and the nodes before it as far as the `shared` values."""
    return reachable([end], lambda id: (x.id for x in module[id].operands if is_plain(x) and x.id not in shared))
