"""Executing a model to learn the sizes that depend on its data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from passlens.engine.analysis.amounts import Observed, Sizes
from passlens.engine.debug.verifying.feeds.inputs import Inputs, sizes_of, typical_feed
from passlens.engine.execute import Program, bounded_turns
from passlens.engine.execute.feeds import SEED, Feed
from passlens.engine.execute.values import arrays_in
from passlens.engine.ir import Module, TensorType, TupleType, Type, dtypes, types


def observe_sizes(start: Module, inputs: Inputs = None, later: Iterable[Module] = ()) -> Observed:
    """The sizes of a model on the first of `inputs`, or on a seeded feed. It runs only if its types leave some open.

    `later` are steps of the same run, whose new nodes are then measured too.
    """
    feed = typical_feed(start, inputs)
    observed = Observed(sizes_of(start, feed), is_seeded=inputs is None)
    given = dict(start.signature)
    for module in start, *later:
        taken = dict(module.signature)  # an edit may have changed them
        if [*taken] == [*given] and not any(map(types.conflict, given.values(), taken.values())):
            _execute(module, feed, observed)
    return observed


def _execute(module: Module, feed: Feed, observed: Observed) -> None:
    counted, nodes = Sizes(module, observed), module.nodes
    unknown = {id for id, node in nodes.items() if counted.nbytes(counted.type_of(id, node.type)) is None}
    if not (unknown := unknown - observed.skipped):
        return
    most: dict[int, int] = {}

    def note(id: int, value: Any) -> None:
        if id in unknown and (size := counted.nbytes(seen := _type_of(value))) is not None and size > most.get(id, -1):
            most[id], observed.types[id] = size, seen

    with bounded_turns(*(() if observed.is_seeded else (None,))):
        Program(module).run(feed, note, seed=SEED)
    observed.skipped |= unknown - most.keys()
    for id in most:
        for name, size in types.bind_sizes(nodes[id].type, observed.types[id]).items():
            if isinstance(size, int) and name not in observed:
                observed.inner[name] = max(size, observed.inner.get(name, 0))


def _type_of(value: Any) -> Type:
    """Text, and a sequence of tensors, count as their bytes."""
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of, value)))
    if isinstance(value, np.ndarray) and value.dtype != dtypes.STRING:
        return TensorType(value.dtype, value.shape)
    return TensorType(np.dtype(np.uint8), (sum(map(_bytes_of, arrays_in(value))),))


def _bytes_of(array: np.ndarray) -> int:
    return sum(len(str(text).encode()) for text in array.flat) if array.dtype == dtypes.STRING else array.nbytes
