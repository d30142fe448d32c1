"""The arena of a module."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from passlens.engine.analysis.amounts import Amount
from passlens.engine.analysis.arena.aliases import offers
from passlens.engine.analysis.arena.blocks import Alias, Need, Sharing
from passlens.engine.analysis.arena.placement import tightest
from passlens.engine.analysis.memory import Buffer, Memory
from passlens.engine.ir.garbage_collection import PAUSE

#: That of TensorFlow Lite Micro, and enough for any vector of 128 bits.
ALIGNMENT = 16


class Slot(NamedTuple):
    """A tensor's place in an arena."""

    buffer: Buffer
    offset: int
    #: How it shares the bytes of an operand, if it does.
    sharing: Sharing | None = None


class Arena:
    """A plan that gives each activation of a module an offset in one block of memory.

    A pointwise operator writes over an operand that dies there. A Reshape is a view, and so are contiguous pieces of
    a Slice, a Split or a Concat. With `most`, only that many of the largest tensors are placed.
    """

    @PAUSE.held()
    def __init__(self, memory: Memory, alignment: int = ALIGNMENT, most: int | None = None) -> None:
        self.memory = memory
        sized = [buffer for buffer in memory.lifetimes if buffer.nbytes]
        largest = set(sorted(sized, key=lambda buffer: -(buffer.nbytes or 0))[:most])
        self._buffers = [buffer for buffer in sized if buffer in largest]
        #: How many tensors have no slot, since their size is unknown or they are not among the `most`.
        self.left_out = memory.peak.unknown + len(sized) - len(largest)
        # An output outlives the last operator, which therefore may not write over it.
        needs = [Need(each.nbytes or 0, each.first, each.last + each.is_kept) for each in self._buffers]
        self._placement = tightest(needs, list(self._aliases()), alignment)

    @property
    def size(self) -> Amount:
        """The bytes of the arena."""
        return Amount(self._placement.size, self.left_out)

    @cached_property
    def slots(self) -> list[Slot]:
        """The tensors in the order in which they are made."""
        sharing = {alias.result: alias.sharing for alias in self._placement.blocks.aliases}
        placed = zip(self._buffers, self._placement.offsets, strict=True)
        return [Slot(buffer, offset, sharing.get(index)) for index, (buffer, offset) in enumerate(placed)]

    @cached_property
    def in_use(self) -> list[int]:
        """The bytes in use at each node of the memory's curve, where shared ones count once."""
        length = len(self.memory.curve.nodes)
        return (self._placement.blocks.live() + [0] * length)[:length]

    @property
    def gap(self) -> int:
        """The bytes that are free even when most are in use. Alignment and fragmentation cost them."""
        return self._placement.size - max(self.in_use)

    def __str__(self) -> str:
        return f"arena {self.size.as_bytes()}, with a gap of {Amount(self.gap).as_bytes()}"

    def _aliases(self) -> Iterator[Alias]:
        memory = self.memory
        index = {buffer: index for index, buffer in enumerate(self._buffers)}
        for id in memory.curve.nodes:
            if not (ref := memory.module[id]).op.computes:
                continue
            results = memory.buffers(id)
            for offer in offers(ref, memory.sizes) if not index.keys().isdisjoint(results) else ():
                source, result = ref.node.inputs[offer.operand], results[offer.result]
                for operand in memory.buffers(source):
                    is_whole = operand.amount == memory.output(source)  # and not the storage of a View
                    if is_whole and operand in index and result in index and result.node == id:
                        yield Alias(offer.sharing, index[operand], index[result], offer.offset)
