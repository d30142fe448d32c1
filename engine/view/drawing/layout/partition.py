"""Cutting an order of boxes into small blocks, where few edges cross."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, chain, count, pairwise
from typing import TypeAlias, TypeVar

from passlens.engine.view.drawing.layout.amended import Amended

Key: TypeAlias = int | str
Edge: TypeAlias = tuple[Key, Key]
K = TypeVar("K", bound=Key)

_SMALLEST_BLOCK, LARGEST_BLOCK = 16, 56
#: An edge that passes more positions than this is not drawn.
REACH = 100


class Partition(Collection[Key]):
    """Boxes in order. Each has a position, which it keeps while others come and go: newcomers get fractions."""

    def __init__(self, position: Mapping[Key, float], cuts: Sequence[int], blocks: Sequence[Sequence[Key]]) -> None:
        self.position = position
        self.blocks = blocks
        #: Block n holds the positions from cuts[n] up to cuts[n + 1].
        self.cuts = cuts

    def __contains__(self, key: object) -> bool:
        return key in self.position

    def __iter__(self) -> Iterator[Key]:
        return chain.from_iterable(self.blocks)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def block_at(self, position: float) -> int:
        return min(max(bisect_right(self.cuts, position) - 1, 0), len(self.blocks) - 1)

    def block_of(self, key: Key) -> int:
        return self.block_at(self.position[key])

    def between(self, start: float, end: float = math.inf) -> Iterator[Key]:
        """The boxes from one position up to another."""
        first, last = self.block_at(start), self.block_at(end)
        for number in range(first, last + 1):
            keys = self.blocks[number]
            yield from keys if first < number < last else (key for key in keys if start <= self.position[key] < end)

    def changed(self, leaving: Collection[Key], wishes: Mapping[Key, float]) -> Partition:
        """A copy without some boxes and with others. Each gets the position that it asks for, or a free one near it."""
        changes: dict[Key, float | None] = dict.fromkeys(leaving)
        numbers = {*map(self.block_of, leaving), *map(self.block_at, wishes.values())}
        held = {self.position[key]: key for number in numbers for key in self.blocks[number] if key not in leaving}
        for key, wish in wishes.items():
            near = (int(wish) + 1 - 1 / nth for nth in count(2))
            changes[key] = position = next(each for each in chain([wish], near) if each not in held)
            held[position] = key
        blocks = list(self.blocks)
        for number in numbers:
            blocks[number] = [held[position] for position in sorted(held) if self.block_at(position) == number]
        return Partition(Amended(self.position, changes), self.cuts, blocks)


def in_order(keys: Collection[K], sources: Callable[[K], Iterable[K]]) -> list[K]:
    """Each key after those of its sources that are among `keys`, and otherwise as they come."""
    order: list[K] = []
    seen: set[K] = set()
    stack = [(key, False) for key in keys][::-1]
    while stack:
        key, is_ready = stack.pop()
        if is_ready:
            order.append(key)
        elif key in keys and key not in seen:
            seen.add(key)
            stack += [(key, True), *[(source, False) for source in sources(key)][::-1]]
    return order


def crossings(order: Sequence[Key], sources: Callable[[Key], Iterable[Key]]) -> list[int]:
    """For each position, how many values from before it are read there or later, over an edge that is drawn."""
    position = dict(zip(order, count()))
    last_read = {
        start: end
        for end, key in enumerate(order)
        for source in sources(key)
        if end - REACH <= (start := position.get(source, end)) < end
    }
    changes = [0] * (len(order) + 1)
    for start, end in last_read.items():
        changes[start + 1] += 1
        changes[end + 1] -= 1
    return list(accumulate(changes))


def cut(order: Sequence[Key], sources: Callable[[Key], Iterable[Key]], breaks: Iterable[int] = ()) -> Partition:
    """`order` is topological. A block starts at each of `breaks`."""
    crossing = cache(partial(crossings, order, sources))  # short layers need none

    def cost(at: int) -> tuple[int, int]:
        # Ties go by the node and not by the distance, so that an edit leaves the later cuts where they were.
        key = order[at]
        return crossing()[at], key * 2654435761 % 2**32 if isinstance(key, int) else 2**32

    cuts = [0]
    for end in sorted({*breaks, len(order)} - {0}):
        while end - cuts[-1] > LARGEST_BLOCK:
            last = min(cuts[-1] + LARGEST_BLOCK, end - _SMALLEST_BLOCK)
            cuts.append(min(range(cuts[-1] + _SMALLEST_BLOCK, last), key=cost))
        cuts.append(end)
    return Partition(dict(zip(order, count())), cuts, [order[start:end] for start, end in pairwise(cuts)])
