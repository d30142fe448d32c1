"""Joining the tensors that share bytes into blocks, which are then placed as one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import accumulate
from typing import NamedTuple, TypeAlias


class Need(NamedTuple):
    """Bytes that are needed from the operator at position `first` to the one at `last`, both included."""

    nbytes: int
    first: int
    last: int


class Sharing(Enum):
    """How an operator's result can lie in the same bytes as an operand."""

    #: The result is the operand, or a contiguous piece of it.
    VIEW = "a view of its operand"
    #: The result is written over the operand, element by element.
    IN_PLACE = "written over its operand"
    #: The operand is a contiguous piece of the result, and is made where it belongs.
    PIECE = "its operands were made inside it"


class Alias(NamedTuple):
    """A result that may share an operand's bytes. Both are indices of needs."""

    sharing: Sharing
    operand: int
    result: int
    #: Where the smaller of the two starts in the larger.
    offset: int = 0


#: Needs that keep their distances: for the index of each, its offset in the block.
Block: TypeAlias = dict[int, int]


class Blocks:
    """The needs in blocks. An alias is taken only if no tensor is overwritten while it is still needed.

    Two tensors of a block that meet in both time and address hold the same data there, or one is written in place
    of the other. Aliases must come in the order in which their operators run.
    """

    def __init__(self, needs: Sequence[Need], aliases: Iterable[Alias] = (), alignment: int = 1) -> None:
        self.needs = needs
        self.alignment = alignment
        #: The aliases that were taken.
        self.aliases: list[Alias] = []
        self._block_of = [{index: 0} for index in range(len(needs))]
        #: The members of a block that may still be alive, by the block's `id`.
        self._alive = {id(block): [*block] for block in self._block_of}
        #: The results that are views, or are written in place. Each has its one operand.
        self._bound: set[int] = set()
        for alias in aliases:
            if alias.offset % alignment == 0 and self._is_safe(alias):
                self._join(alias)

    def __iter__(self) -> Iterator[Block]:
        return iter({id(block): block for block in self._block_of}.values())

    def live(self) -> list[int]:
        """The bytes in use at each position, where shared ones count once."""
        changes = [0] * (max((need.last for need in self.needs), default=-1) + 2)
        for block in self:
            for position, change in self._changes(block):
                changes[position] += change
        return list(accumulate(changes[:-1]))

    def _changes(self, block: Block) -> Iterator[tuple[int, int]]:
        needs, spans, covered = self.needs, {}, 0
        events = [(needs[index].first, True, index) for index in block]
        events += [(needs[index].last + 1, False, index) for index in block]
        for position, begins, index in sorted(events):
            if begins:
                spans[index] = block[index], block[index] + needs[index].nbytes
            else:
                del spans[index]
            before, covered = covered, _covered(spans.values())
            yield position, covered - before

    def _is_safe(self, alias: Alias) -> bool:
        needs, operand, block = self.needs, alias.operand, self._block_of[alias.operand]
        if alias.result in self._bound or block is self._block_of[alias.result]:
            return False
        low, high = block[operand], block[operand] + needs[operand].nbytes
        if alias.sharing is Sharing.VIEW:
            return True
        if alias.sharing is Sharing.PIECE:
            return all(low <= at and at + needs[index].nbytes <= high for index, at in block.items())
        now = needs[alias.result].first
        alive = self._alive[id(block)] = [index for index in self._alive[id(block)] if needs[index].last >= now]
        in_the_way = [index for index in alive if block[index] < high and low < block[index] + needs[index].nbytes]
        return in_the_way == [operand] and needs[operand].last == now

    def _join(self, alias: Alias) -> None:
        kept, joining = self._block_of[alias.operand], self._block_of[alias.result]
        distance = -alias.offset if alias.sharing is Sharing.PIECE else alias.offset
        shift = kept[alias.operand] + distance - joining[alias.result]
        if len(kept) < len(joining):
            kept, joining, shift = joining, kept, -shift
        self._alive[id(kept)] += self._alive.pop(id(joining))
        for index, at in joining.items():
            kept[index] = at + shift
            self._block_of[index] = kept
        if alias.sharing is not Sharing.PIECE:
            self._bound.add(alias.result)
        self.aliases.append(alias)


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    total, reached = 0, None
    for low, high in sorted(spans):
        low = low if reached is None else max(low, reached)
        if high > low:
            total, reached = total + high - low, high
    return total
