"""The peak of memory after each step, and the steps that moved it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.analysis.amending.figures import Figures, figures_of
from passlens.engine.analysis.amounts import Amount, Sizes
from passlens.engine.analysis.input_sizes import input_symbols
from passlens.engine.analysis.memory import Buffer, MemoryFigures, Order
from passlens.engine.debug.progress import Progress, silent

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording


class PeakChange(NamedTuple):
    """A step that changed the peak of memory."""

    step: int
    before: Amount
    after: Amount

    @property
    def delta(self) -> int:
        return self.after.known - self.before.known


class Peaks:
    """The peak of memory after each step. `peaks[step]` is cached. It is not thread-safe."""

    def __init__(self, run: Recording, dims: Mapping[str, int] | None = None, order: Order = "file") -> None:
        self.run = run
        self.sizes = Sizes(run.start, dims)
        self._dims = dims
        self._order = order
        self._symbols = input_symbols(run.start)
        #: The peaks that have been computed, by step.
        self.known: dict[int, Amount] = {}
        self._cursor = run.cursor()
        self._latest: Figures | None = None

    def __getitem__(self, step: int) -> Amount:
        if step not in self.known:
            self.known[step] = self._memory(step).peak
        return self.known[step]

    def moves(self, progress: Progress = silent, thorough: bool = False) -> list[PeakChange]:
        """The steps that moved the peak, the greatest move first.

        It measures the end of each pass, and then halves every stretch whose ends differ. That misses a move which
        the same pass takes back, unless it is `thorough` and measures every step; a small run always is.
        """
        run = self.run
        thorough = thorough or len(run) * len(run.start.nodes) < 300_000
        stretches = deque(pairwise(sorted({0, *(record.end for record in run.passes)})))
        moves, done = [], 0
        while stretches:
            progress(done, len(run))
            first, last = stretches.popleft()
            before, after = self[first], self[last]
            if last - first > 1 and (thorough or before.known != after.known):
                middle = (first + last) // 2
                stretches += (first, middle), (middle, last)
                continue
            done += last - first
            if before.known != after.known:
                moves.append(PeakChange(last, before, after))
        return sorted(moves, key=lambda move: (-abs(move.delta), move.step))

    def changed_lifetimes(self, step: int) -> tuple[list[Buffer], list[Buffer]]:
        """The `peak_difference` of one step."""
        return peak_difference(*map(self._memory, (step - 1, step)))

    def _memory(self, step: int) -> MemoryFigures:
        touched = {id for each in self.run.trace[slice(*sorted((self._cursor.step, step)))] for id in each.after}
        module = self._cursor.seek(step).copy()
        earlier, self._latest = self._latest, None  # they no longer go with the cursor, should this be interrupted
        # An edit may have opened a size that the model as loaded did not have.
        sizes = self.sizes if input_symbols(module) == self._symbols else Sizes(module, self._dims)
        self._latest = figures_of(module, sizes, self._order, earlier, touched)
        return self._latest.memory


def peak_difference(first: MemoryFigures, second: MemoryFigures) -> tuple[list[Buffer], list[Buffer]]:
    """The tensors that make one peak differ from the other: those alive only at the first, and only at the second."""
    before, after = (memory.alive(memory.peak_node) for memory in (first, second))
    was, now = ({(buffer.node, buffer.nbytes) for buffer in side} for side in (before, after))
    gone = [buffer for buffer in before if (buffer.node, buffer.nbytes) not in now]
    return gone, [buffer for buffer in after if (buffer.node, buffer.nbytes) not in was]
