"""A graph of any size as a stack of small blocks, each laid out when it first comes into view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from passlens.engine.view.drawing.layout.block import Block, BlockMaker, LayoutGraph
from passlens.engine.view.drawing.layout.in_place import Arrangement
from passlens.engine.view.drawing.layout.partition import LARGEST_BLOCK, Key, Partition
from passlens.engine.view.scene import Box

BLOCK_GAP = 30
_GUESSED_HEIGHT, _GUESSED_WIDTH = 105, 480


class BlockStack:
    """The positions of a whole picture's blocks. A block with an `earlier` arrangement keeps its boxes in place."""

    def __init__(self, order: Partition, subject: LayoutGraph, earlier: Mapping[int, Arrangement]) -> None:
        self.order = order
        self._maker = BlockMaker(order, subject)
        #: How each block is arranged, or was before it is laid out here.
        self.arrangements = dict(earlier)
        self.blocks: list[Block | None] = [None] * len(order.blocks)
        self._positions = np.array(order.cuts, float)
        heights = np.diff(self._positions) * _GUESSED_HEIGHT
        heights[list(earlier)] = [each.geometry.bounds.height + BLOCK_GAP for each in earlier.values()]
        self.tops = np.append(0, heights.cumsum())

    @property
    def is_long(self) -> bool:
        """Whether it is too long to show its boxes from afar."""
        return self.order.cuts[-1] > 2 * LARGEST_BLOCK

    def complete(self) -> None:
        for number in range(len(self.blocks)):
            self.block(number)

    def block_at(self, y: float) -> int:
        return min(max(int(np.searchsorted(self.tops, y, "right")) - 1, 0), len(self.blocks) - 1)

    def extent(self, number: int) -> Box:
        """Where a block lies, or is guessed to."""
        block, top = self.blocks[number], float(self.tops[number])
        if block is None:
            return Box(-_GUESSED_WIDTH / 2, top, _GUESSED_WIDTH, float(self.tops[number + 1]) - top - BLOCK_GAP)
        return block.bounds.moved(0, top)

    @property
    def bounds(self) -> Box:
        known = [number for number, block in enumerate(self.blocks) if block]
        return Box.around([self.extent(number) for number in (0, len(self.blocks) - 1, *known)])

    def position_at(self, y: float) -> float:
        return float(np.interp(y, self.tops, self._positions))

    def y_at(self, position: float) -> float:
        return float(np.interp(position, self._positions, self.tops))

    def ys_at(self, positions: Sequence[float]) -> list[float]:
        return np.interp(positions, self._positions, self.tops).tolist()

    def top_of(self, key: Key) -> float:
        """Where a box starts, or is guessed to."""
        return self.box(key).y if self.blocks[self.order.block_of(key)] else self.y_at(self.order.position[key])

    def box(self, key: Key) -> Box:
        number = self.order.block_of(key)
        return self.block(number).boxes[key].moved(0, float(self.tops[number]))

    def block(self, number: int, still: int = 0) -> Block:
        """The block, laid out. If its height was guessed wrong, the blocks on the far side from `still` move."""
        block = self.blocks[number]
        if block is None:
            block, self.arrangements[number] = self._maker.make(number, self.arrangements.get(number))
            self.blocks[number] = block
            growth = block.bounds.height + BLOCK_GAP - (self.tops[number + 1] - self.tops[number])
            if number < still:
                self.tops[: number + 1] -= growth
            else:
                self.tops[number + 1 :] += growth
        return block
