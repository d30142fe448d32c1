"""Offsets for blocks, such that no two that are alive at once overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from passlens.engine.analysis.arena.blocks import Alias, Block, Blocks, Need, Sharing

#: Placed tensors are filed under stretches of this many positions, so that a search meets only their neighbours.
_STRETCH = 16
#: How many tensors may be placed in all while better orders are tried, and how many orders from each start.
_BUDGET = 40_000
_MOST_TRIES = 60
#: No further order is tried once this many neighbours were looked at, as in a long unrolled loop.
_MOST_NEIGHBOURS = 3_000_000


class Placement(NamedTuple):
    """An offset for each need."""

    offsets: list[int]
    #: The bytes of the arena.
    size: int
    blocks: Blocks


def aligned(count: int, alignment: int) -> int:
    return -(-count // alignment) * alignment


class FirstFit:
    """An arena that puts each block at the lowest offset where it fits."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._offsets = [0] * len(blocks.needs)
        self._size = 0
        self.neighbours_seen = 0
        self._placed: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)

    @property
    def placement(self) -> Placement:
        return Placement(self._offsets, self._size, self._blocks)

    def add(self, blocks: Iterable[Block]) -> FirstFit:
        for block in blocks:
            self.put(block, self._lowest(block))
        return self

    def put(self, block: Block, base: int) -> None:
        for index, at in block.items():
            nbytes, first, last = self._blocks.needs[index]
            low = self._offsets[index] = base + at
            high = low + aligned(nbytes, self._blocks.alignment)
            self._size = max(self._size, high)
            for stretch in range(first // _STRETCH, last // _STRETCH + 1):
                self._placed[stretch].append((low, high, first, last))

    def _lowest(self, block: Block) -> int:
        forbidden = set()
        for index, at in block.items():
            nbytes, first, last = self._blocks.needs[index]
            end = at + aligned(nbytes, self._blocks.alignment)
            for stretch in range(first // _STRETCH, last // _STRETCH + 1):
                self.neighbours_seen += len(self._placed[stretch])
                forbidden |= {
                    (low - end, high - at)
                    for low, high, born, dies in self._placed[stretch]
                    if born <= last and first <= dies
                }
        base = -min(block.values())
        for above, below in sorted(forbidden):
            if base <= above:
                break
            base = max(base, below)
        return base


def largest_first(needs: Sequence[Need], alignment: int, fixed: Sequence[int] = ()) -> Placement:
    """TensorFlow Lite Micro's planner. Nothing is shared, and of two tensors of one size the later is placed first.

    `fixed` has the offsets of an offline plan, with -1 for a tensor that it leaves to the planner.
    """
    arena = FirstFit(Blocks(needs, (), alignment))
    given = {index: offset for index, offset in enumerate(fixed) if offset >= 0}
    for index, offset in given.items():
        arena.put({index: 0}, offset)
    left = (index for index in range(len(needs)) if index not in given)
    order = sorted(left, key=lambda index: (-aligned(needs[index].nbytes, alignment), -index))
    return arena.add({index: 0} for index in order).placement


def tightest(needs: Sequence[Need], aliases: Sequence[Alias], alignment: int) -> Placement:
    """The least arena that a bounded search finds. It is never larger than that of `largest_first`."""
    best = largest_first(needs, alignment)
    # A block is rigid, so one of many pieces can cost more room than its sharing saves.
    whole = [
        alias
        for alias in aliases
        if alias.sharing is not Sharing.PIECE and needs[alias.operand].nbytes == needs[alias.result].nbytes
    ]
    # A result that is written over a part of a larger tensor cannot also be a piece of a Concat.
    parts = {alias.result for alias in set(aliases).difference(whole) if alias.sharing is Sharing.VIEW}
    free = [alias for alias in aliases if alias.sharing is not Sharing.IN_PLACE or alias.operand not in parts]
    for allowed in dict.fromkeys([tuple(aliases), tuple(free), tuple(whole), ()]):
        blocks = Blocks(needs, allowed, alignment)
        if (least := aligned(max(blocks.live(), default=0), alignment)) < best.size:
            best = min(best, _searched(blocks, least), key=lambda placement: placement.size)
    return best


def _searched(blocks: Blocks, least: int) -> Placement:
    """Tries the blocks by size and by time. A block that ends up above `least` moves forward in the next try."""
    needs = blocks.needs

    def extent(block: Block) -> int:
        return max(at + needs[index].nbytes for index, at in block.items()) - min(block.values())

    by_size = sorted(blocks, key=lambda block: -extent(block))
    by_time = sorted(blocks, key=lambda block: min(needs[index].first for index in block))
    best, seen = None, 0
    for order in by_size, by_time:
        for _ in range(max(min(_BUDGET // len(needs) // 2, _MOST_TRIES), 1)):
            arena = FirstFit(blocks).add(order)
            tried, seen = arena.placement, seen + arena.neighbours_seen
            best = tried if best is None or tried.size < best.size else best
            if best.size <= least:
                return best
            if seen > _MOST_NEIGHBOURS:
                break
            order = _promoted(order, tried)
    assert best
    return best


def _promoted(order: list[Block], tried: Placement) -> list[Block]:
    """The order with each block that touches the top of the arena moved halfway to the front."""
    needs, alignment = tried.blocks.needs, tried.blocks.alignment
    tops = {
        index
        for index, offset in enumerate(tried.offsets)
        if offset + aligned(needs[index].nbytes, alignment) == tried.size
    }
    ranks = [rank if tops.isdisjoint(block) else rank // 2 - 0.5 for rank, block in enumerate(order)]
    return [order[index] for index in sorted(range(len(order)), key=ranks.__getitem__)]
