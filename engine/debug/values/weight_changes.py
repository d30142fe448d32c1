"""Which elements of the weights differ between two modules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.values.elements import Index, difference, exact_text, index_text, stored
from passlens.engine.debug.values.statistics import statistics_of
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Ref, Tensor


class ChangedElement(NamedTuple):
    at: Index
    before: str
    after: str

    def __str__(self) -> str:
        return f"{index_text(self.at)} {self.before} → {self.after}"


class ChangedElements(NamedTuple):
    """How two tensors of one shape differ in what they store."""

    differing: int
    size: int
    worst: ChangedElement
    #: The first few that differ, in row-major order.
    first: tuple[ChangedElement, ...]

    def __str__(self) -> str:
        return f"{self.differing:,} of {self.size:,} elements differ{'s' if self.differing == 1 else ''}"


class ChangedWeight(NamedTuple):
    """The constant at one position of a node's operands, in both modules."""

    reader: Ref
    position: int
    before: Ref
    after: Ref


def changed_weights(diff: Diff) -> Iterator[ChangedWeight]:
    """The constants that a surviving node reads in place of others. No element is read."""
    for was, now in sorted(diff.changed.items()):
        reader = diff.after[now]
        for position, (old, new) in enumerate(zip(diff.before[was].inputs, reader.inputs, strict=False)):
            if old and new and old.is_const and new.is_const and old.tensor != new.tensor:
                yield ChangedWeight(reader, position, old, new)


def changed_elements(before: Tensor, after: Tensor) -> ChangedElements | None:
    """None if the shapes differ, if no element does, or if the data is missing."""
    if before.shape != after.shape:
        return None
    try:
        old, new = stored(before.array), stored(after.array)
    except PasslensError:
        return None
    found = statistics_of(difference(old, new))
    if found.worst is None or not found.nonzero:
        return None

    def element(index: Index) -> ChangedElement:
        return ChangedElement(index, exact_text(old.at(index)), exact_text(new.at(index)))

    return ChangedElements(found.nonzero, found.size, element(found.worst), tuple(map(element, found.first_nonzero)))
