"""Splitting a stage, which is a run of steps, into strips that go through all of it one after the other.

Only the stage's inputs and outputs are ever whole. Where windows overlap, neighbouring strips need the same rows.
Either both compute them, as in MCUNetV2, or the first keeps them for the second, as in Pex. Each element is computed
as before, so integer results are the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Generic, NamedTuple

from passlens.engine.ir import Refusal, Transaction
from passlens.engine.ops import DequantizeLinear, QuantizeLinear
from passlens.engine.passes.memory.fitting.emitters import Emitter, Estimate, Nodes, T
from passlens.engine.passes.memory.fitting.members import Member, SlicedValue
from passlens.engine.passes.memory.fitting.meters import Price
from passlens.engine.passes.memory.fitting.schedule import Schedule, profile
from passlens.engine.passes.memory.fitting.strips import Rows


class StripStyle(NamedTuple):
    """How a stage is split."""

    strips: int
    #: The inputs that die in the stage are sliced at its start, and so are freed strip by strip.
    slices_first: bool = False
    #: The rows that two strips share are kept, and not computed twice.
    keeps_overlap: bool = False


class _Demand(NamedTuple):
    """What one strip does: the rows that it computes of each result, and those that it reads of each operand."""

    made: dict[SlicedValue, Rows]
    read: dict[SlicedValue, Rows]


class StripStage:
    """The steps from `first` to `last`, of which the `members` are split. The others run before those."""

    def __init__(self, schedule: Schedule, first: int, last: int, members: dict[int, Member]) -> None:
        self.schedule, self.first, self.last = schedule, first, last
        positions, last_read = range(first, last + 1), schedule.profile.last
        self.members = [members[at] for at in positions if at in members]
        self.before = [schedule.steps[at] for at in positions if at not in members]
        made = {source.id: source for member in self.members for source in member.results}
        self.outputs = [source for source in made.values() if last_read[source.id] > last]
        read = dict.fromkeys(source for member in self.members for source in member.operands.values())
        self.inputs = [source for source in read if source.id not in made]
        whole = {value for member in self.members for value in member.whole}
        #: The inputs that nothing needs once they have been sliced.
        self.dying = [each for each in self.inputs if last_read.get(each.id, last + 1) <= last and each.id not in whole]

    @property
    def parts_quantised_operators(self) -> bool:
        """Whether a Slice or a Concat would stand between an operator and its DequantizeLinear or QuantizeLinear.

        Runtimes would then no longer compute that operator on integers.
        """
        module = self.schedule.module
        if any(isinstance(module[source.id].op, DequantizeLinear) for source in (*self.inputs, *self.outputs)):
            return True
        readers = (user for source in (*self.inputs, *self.outputs) for user in module[source.id].users)
        return any(isinstance(user.op, QuantizeLinear) and user.operands[0].op.computes for user in readers)

    @property
    def has_overlap(self) -> bool:
        """Whether neighbouring strips need the same rows of an inner value."""
        return any(each.access.window.span > each.access.window.stride for each in self.members[1:])

    def styles(self, strips: int) -> Iterator[StripStyle]:
        for keeps_overlap in (False, True) if self.has_overlap else (False,):
            for slices_first in (False, True) if self.dying else (False,):
                yield StripStyle(strips, slices_first, keeps_overlap)

    def estimate(self, style: StripStyle) -> tuple[int, Price]:
        """The peak among these steps once they are split, and what that adds to their price."""
        schedule, out = self.schedule, Estimate(self.schedule, self.before)
        self._unroll(out, style)
        _, between, last_read = schedule.profile
        steps, joined = schedule.steps[self.first : self.last + 1], {source.id for source in self.outputs}
        kept = {value for step in steps for value in step.reads + step.results if last_read[value] > self.last}
        found = profile(out.steps, out.nbytes, [*kept - joined, *out.outputs])
        time = sum(each.fixed.time + each.row_time * each.results[0].length for each in self.members)
        price = Price(out.time - time, out.records - sum(each.fixed.records for each in self.members))
        return found.peak + between[self.first] - found.between[0], price

    def commit(self, b: Transaction, style: StripStyle) -> None:
        """Put the strips in place of the members. They run after the stage's other steps."""
        self._unroll(Nodes(b), style)
        split = dict.fromkeys([b.root, *(member.step.id for member in self.members)])
        own = {step.id for step in self.schedule.steps[self.first : self.last + 1]}
        staged = [id for id, node in b.staged.items() if node.op.computes]
        b.matched = list(split)
        self.schedule.order.commit(b, own.union(split), lambda ids: [*(id for id in ids if id not in split), *staged])

    def _unroll(self, out: Emitter[T], style: StripStyle) -> None:
        demands = list(self._demands(style))
        strips = [_Strip(out) for _ in demands]
        for source in self.dying if style.slices_first else ():
            readers = [
                (strip, each.read[source]) for strip, each in zip(strips, demands, strict=True) if source in each.read
            ]
            for (strip, rows), value in zip(readers, out.divide(source, [rows for _, rows in readers]), strict=True):
                strip.held[source] = value, rows
        finished: dict[SlicedValue, list[T]] = {source: [] for source in self.outputs}
        for index, (strip, demand) in enumerate(zip(strips, demands, strict=True)):
            for member in self.members:
                made = demand.made.get(member.results[0])
                for source, value in zip(member.results, strip.compute(member, made), strict=True) if made else ():
                    strip.extend(source, value, demand.made[source])
                    if source in finished:
                        own = value if style.keeps_overlap else strip.take(source, _share(source, index, style.strips))
                        finished[source].append(own)
                for source in member.results if style.keeps_overlap else ():
                    later = [each.read[source][0] for each in demands[index + 1 :] if source in each.read]
                    if later and source in strip.held:
                        strip.hand_on(source, min(later), strips[index + 1])
        for source, parts in finished.items():
            out.finish(source, out.join(source, parts, source.length) if parts[1:] else parts[0])

    def _demands(self, style: StripStyle) -> Iterator[_Demand]:
        count = style.strips
        if not style.keeps_overlap:
            yield from (self._demand({x: _share(x, index, count) for x in self.outputs}) for index in range(count))
            return
        # The early layers run ahead of the last. So the first strip gives fewer rows, and takes in as many as others.
        start = self._demand({source: _share(source, 0, count) for source in self.outputs})
        lead = max(rows[1] / source.length for source, rows in start.made.items()) - 1 / count
        done: dict[SlicedValue, int] = {}
        for index in range(1, count + 1):
            share = max(index / count - lead * (1 - index / count), 0)
            demand = self._demand({source: (0, round(share * source.length)) for source in self.outputs}, done)
            done |= {source: rows[1] for source, rows in demand.made.items()}
            yield demand

    def _demand(self, shares: dict[SlicedValue, Rows], done: dict[SlicedValue, int] | None = None) -> _Demand:
        """What it takes to give these rows of the outputs. `done` tells how far earlier strips came, if they count."""
        made: dict[SlicedValue, Rows] = {}
        read: dict[SlicedValue, Rows] = {}
        for member in reversed(self.members):
            wanted = [rows for source in member.results for rows in (shares.get(source), read.get(source)) if rows]
            if not wanted:
                continue
            rows = member.access.computed((min(wanted)[0], max([high for _, high in wanted])))
            if done is not None and (rows := (done.get(member.results[0], 0), rows[1]))[0] >= rows[1]:
                continue
            made.update(dict.fromkeys(member.results, rows))
            start, end = member.access.reach(rows)
            for source in member.operands.values():
                low, high = max(start, 0), min(end, source.length)
                if low >= high or rows[0] >= rows[1]:
                    raise Refusal("[no|a] strip is empty, or lies wholly in the padding")
                known = read.get(source, (low, high))
                read[source] = min(low, known[0]), max(high, known[1])
        return _Demand(made, read)


def _share(source: SlicedValue, index: int, count: int) -> Rows:
    return source.length * index // count, source.length * (index + 1) // count


class _Strip(Generic[T]):
    """One strip while it is emitted."""

    def __init__(self, out: Emitter[T]) -> None:
        self._out = out
        #: The part of each value that it has at hand, and which rows those are.
        self.held: dict[SlicedValue, tuple[T, Rows]] = {}
        self._taken: dict[tuple[SlicedValue, Rows], T] = {}

    def take(self, source: SlicedValue, rows: Rows, outlives: bool = False) -> T:
        value, held = self.held.get(source) or (self._out.whole(source), (0, source.length))
        if held == rows:
            return value
        if (source, rows) not in self._taken:
            self._taken[source, rows] = self._out.slice(value, source, (rows[0] - held[0], rows[1] - held[0]), outlives)
        return self._taken[source, rows]

    def compute(self, member: Member, rows: Rows) -> list[T]:
        (low, high), window = member.access.reach(rows), member.access.window
        operands = {at: self.take(x, (max(low, 0), min(high, x.length))) for at, x in member.operands.items()}
        if window.before or window.after:
            beyond = min(max(high - member.operands[0].length, 0), window.after)
            window = window._replace(before=max(-low, 0), after=beyond)
        return self._out.compute(member, operands, rows[1] - rows[0], window)

    def extend(self, source: SlicedValue, value: T, rows: Rows) -> None:
        """Add new rows to those that the strip before has kept."""
        self._taken[source, rows] = value
        if source in self.held:
            kept, (start, _) = self.held[source]
            value, rows = self._out.join(source, [kept, value], rows[1] - start), (start, rows[1])
        self.held[source] = value, rows

    def hand_on(self, source: SlicedValue, start: int, following: _Strip[T]) -> None:
        """Keep the rows from `start` for the next strip."""
        if start < (end := self.held[source][1][1]):
            following.held[source] = self.take(source, (start, end), outlives=True), (start, end)
