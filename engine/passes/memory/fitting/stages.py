"""Splitting a stage, which is a run of steps, into strips that go through all of it one after the other.

Only the stage's inputs and outputs are ever whole. Where windows overlap, neighbouring strips both compute the rows
between them. Each element is computed as before, so integer results are the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Ref, Refusal, Transaction, require
from passlens.engine.ir.annotations import OUTPUT_NAMES
from passlens.engine.ir.conditions import checklist
from passlens.engine.ir.running_order import reorder
from passlens.engine.ops import DequantizeLinear, QuantizeLinear
from passlens.engine.ops.kernels.windows import SlidingWindow
from passlens.engine.passes.memory.fitting.meters import Price
from passlens.engine.passes.memory.fitting.strips import Access, Rows, access_of, shape_of
from passlens.engine.passes.memory.fitting.timeline import Step, Timeline, counted_in_order, profile

LONGEST = 64
#: In place of an axis: the value is needed whole.
_WHOLE = -1
T = TypeVar("T")


class Source(NamedTuple):
    """A value that is read or made in strips, with the axis, its length, and the bytes of one row."""

    id: int
    axis: int
    length: int
    row: int
    #: Whether its strips are contiguous in memory.
    is_outermost: bool
    is_const: bool


class Member(NamedTuple):
    """A step that is computed in strips."""

    step: Step
    access: Access
    results: list[Source]
    #: By position, the operands that are read in strips.
    operands: dict[int, Source]
    #: The values that each strip reads whole.
    whole: tuple[int, ...]
    #: The price of each strip, whatever its length, and the time for each row.
    fixed: Price
    row_time: float


class Members:
    """The ways to split the steps of a timeline."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._members: dict[tuple[int, int], Member | None] = {}
        self._sweeps: dict[tuple[int, int], dict[int, Member]] = {}

    def axes(self, position: int) -> list[int]:
        """The axes along which a step can be split."""
        shape = self._shape(position)
        return [axis for axis, length in enumerate(shape) if length > 1 and self._member(position, axis)]

    def ending_at(self, last: int, axis: int) -> dict[int, Member]:
        """By position, the steps that can be split along with that at `last`. The others would run before them."""
        if (last, axis) not in self._sweeps:
            self._sweeps[last, axis] = self._sweep(last, axis)
        return self._sweeps[last, axis]

    def _sweep(self, last: int, seed: int) -> dict[int, Member]:
        steps, found = self.timeline.steps, {}
        wanted: dict[int, int] = {}
        for position in range(last, max(last - LONGEST, -1), -1):
            step = steps[position]
            axes = {wanted[value] for value in step.results if value in wanted}
            if not axes and self._is_like(position, last):  # another output of the stage
                axes = {seed}
            member = self._member(position, min(axes)) if len(axes) == 1 and _WHOLE not in axes else None
            if member:
                found[position] = member
            for source in member.operands.values() if member else ():
                if wanted.setdefault(source.id, source.axis) != source.axis:
                    wanted[source.id] = _WHOLE
            wanted.update(dict.fromkeys(member.whole if member else step.reads, _WHOLE))
        return found

    def _shape(self, position: int) -> tuple[int, ...]:
        results, timeline = self.timeline.steps[position].results, self.timeline
        named = [value for value in results if value > 0]
        return (named and timeline.meter.sizes.shape(timeline.module.nodes[named[0]].type)) or ()

    def _is_like(self, position: int, other: int) -> bool:
        ours, theirs = self._shape(position), self._shape(other)
        return len(ours) == len(theirs) and 16 * math.prod(ours) >= math.prod(theirs)

    def _member(self, position: int, axis: int) -> Member | None:
        if (position, axis) not in self._members:
            try:
                with checklist():
                    self._members[position, axis] = self.member(self.timeline.steps[position], axis)
            except (Refusal, IllTyped):
                self._members[position, axis] = None
        return self._members[position, axis]

    def member(self, step: Step, axis: int) -> Member:
        """A step, split along an axis of its results. Refuses if it cannot be."""
        timeline, meter = self.timeline, self.timeline.meter
        ref = timeline.module[step.id]
        require(step.id not in timeline.pinned, "{} [is not|is] held in its place by a let or an effect", ref)
        access = access_of(ref, axis, meter.pads_freely)
        require(min(step.results) > 0, "[each|not each] result of {} is read", ref)
        inputs = ref.node.inputs
        operands = {at: self._source(inputs[at], along) for at, along in access.axes.items()}
        others = [id for at, id in enumerate(inputs) if id and at not in operands]
        whole = tuple(dict.fromkeys(value for id in others for value in timeline.holds.get(id, ())))
        price = meter.price(ref)
        read_again = sum(meter.sizes.nbytes(timeline.module.nodes[id].type) or 0 for id in others)
        if ref.op.moves_data:  # a Gather does not read its whole table
            price, read_again = price._replace(time=price.time - read_again * meter.byte_time), 0
        fixed = Price(meter.call_time + read_again * meter.byte_time, price.records)
        results = [self._source(value, axis) for value in step.results]
        return Member(step, access, results, operands, whole, fixed, (price.time - fixed.time) / results[0].length)

    def _source(self, id: int, axis: int) -> Source:
        timeline = self.timeline
        ref = timeline.module[id]
        require(timeline.holds.get(id, (id,)) == (id,), "{} [is|is not] read directly", ref)
        shape, nbytes = timeline.meter.sizes.shape(ref.type), timeline.meter.sizes.nbytes(ref.type)
        require(shape and nbytes, "the size of {} [is known|is unknown, or 0]", ref, found=ref.type)
        assert shape and nbytes
        return Source(id, axis, shape[axis], nbytes // shape[axis], math.prod(shape[:axis]) == 1, ref.is_const)


class Emitter(Protocol[T]):
    """What a stage is unrolled into: nodes, or an estimate of them."""

    def value(self, source: Source) -> T: ...
    def slices(self, whole: T, source: Source, ranges: Sequence[Rows]) -> list[T]: ...
    def compute(self, member: Member, operands: dict[int, T], length: int, window: SlidingWindow) -> list[T]: ...
    def join(self, source: Source, strips: list[T]) -> None: ...


class _Strip(NamedTuple, Generic[T]):
    value: T
    rows: Rows


class Stage:
    """The steps from `first` to `last`, of which the `members` are split. The others run before those."""

    def __init__(self, timeline: Timeline, first: int, last: int, members: dict[int, Member]) -> None:
        self.timeline, self.first, self.last = timeline, first, last
        positions, last_read = range(first, last + 1), timeline.profile.last
        self.members = [members[at] for at in positions if at in members]
        self.before = [timeline.steps[at] for at in positions if at not in members]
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
        module = self.timeline.module
        if any(module[source.id].is_a(DequantizeLinear) for source in (*self.inputs, *self.outputs)):
            return True
        readers = (user for source in (*self.inputs, *self.outputs) for user in module[source.id].users)
        return any(user.is_a(QuantizeLinear) and user.operands[0].op.computes for user in readers)

    def unroll(self, out: Emitter[T], count: int, slices_first: bool) -> None:
        """Emit `count` strips. With `slices_first`, dying inputs are sliced at the start, and freed strip by strip."""
        demands = [self._demands(index, count) for index in range(count)]
        ready: list[dict[Source, _Strip[T]]] = [{} for _ in demands]
        for source in self.dying if slices_first else ():
            ranges = [demand[source] for demand in demands]
            for strips, value, rows in zip(ready, out.slices(out.value(source), source, ranges), ranges, strict=True):
                strips[source] = _Strip(value, rows)
        finished: dict[Source, list[T]] = {source: [] for source in self.outputs}
        for index, (demand, strips) in enumerate(zip(demands, ready, strict=True)):
            taken: dict[tuple[Source, Rows], T] = {}
            for member in self.members:
                rows, (low, high) = demand[member.results[0]], member.access.reach(demand[member.results[0]])
                operands, window = {}, member.access.window
                for at, source in member.operands.items():
                    operands[at] = _take(out, strips, taken, source, (max(low, 0), min(high, source.length)))
                if window.before or window.after:
                    beyond = min(max(high - member.operands[0].length, 0), window.after)
                    window = window._replace(before=max(-low, 0), after=beyond)
                values = out.compute(member, operands, rows[1] - rows[0], window)
                for source, value in zip(member.results, values, strict=True):
                    strips[source] = _Strip(value, rows)
                    if source in finished:
                        finished[source].append(_take(out, strips, taken, source, _share(source, index, count)))
        for source, parts in finished.items():
            out.join(source, parts)

    def _demands(self, index: int, count: int) -> dict[Source, Rows]:
        """The rows of each value that one strip computes or reads."""
        demand = {source: _share(source, index, count) for source in self.outputs}
        for member in reversed(self.members):
            wanted = [demand[source] for source in member.results if source in demand]
            rows = member.access.computed((min(wanted)[0], max([high for _, high in wanted])))
            demand.update(dict.fromkeys(member.results, rows))
            start, end = member.access.reach(rows)
            for source in member.operands.values():
                low, high = max(start, 0), min(end, source.length)
                if low >= high or rows[0] >= rows[1]:
                    raise Refusal("[no|a] strip is empty, or lies wholly in the padding")
                known = demand.get(source, (low, high))
                demand[source] = min(low, known[0]), max(high, known[1])
        return demand

    def estimate(self, count: int, slices_first: bool) -> tuple[int, Price]:
        """The peak among these steps once they are split, and what that adds to their price."""
        timeline, out = self.timeline, _Estimate(self.timeline, self.before)
        self.unroll(out, count, slices_first)
        _, between, last_read = timeline.profile
        touched = (value for step in timeline.steps[self.first : self.last + 1] for value in step.reads + step.results)
        found = profile(out.steps, out.nbytes, {value for value in touched if last_read[value] > self.last})
        time = sum(each.fixed.time + each.row_time * each.results[0].length for each in self.members)
        price = Price(out.time - time, out.records - sum(each.fixed.records for each in self.members))
        return found.peak + between[self.first] - found.between[0], price

    def stage(self, b: Transaction, count: int, slices_first: bool) -> None:
        """Stage the strips in place of the members, and the order in which they run."""
        out = _Nodes(b)
        self.unroll(out, count, slices_first)
        b.matched = list(dict.fromkeys([b.root, *(member.step.id for member in self.members)]))
        own = {step.id for step in self.timeline.steps[self.first : self.last + 1]}
        order = counted_in_order(b.module, b.scope)
        end = max(position for position, id in enumerate(order) if id in own) + 1
        staged = [id for id, node in b.staged.items() if node.op.computes]
        reorder(b, [*(id for id in order[:end] if id not in b.matched), *staged, *order[end:]])


def _share(source: Source, index: int, count: int) -> Rows:
    return source.length * index // count, source.length * (index + 1) // count


def _take(
    out: Emitter[T], strips: dict[Source, _Strip[T]], taken: dict[tuple[Source, Rows], T], source: Source, rows: Rows
) -> T:
    """Some rows of a value, cut from its strip if it has one."""
    value, held = strips.get(source) or (out.value(source), (0, source.length))
    if held == rows:
        return value
    if (source, rows) not in taken:
        (taken[source, rows],) = out.slices(value, source, [(rows[0] - held[0], rows[1] - held[0])])
    return taken[source, rows]


class _Estimate:
    """Unrolls a stage into steps. A value that the timeline leaves out has no bytes."""

    def __init__(self, timeline: Timeline, before: list[Step]) -> None:
        self._meter = timeline.meter
        self.steps = list(before)
        self.nbytes = _Bytes(timeline.nbytes)
        self.time, self.records = 0.0, 0
        self._next = -(1 << 32)

    def _step(self, reads: tuple[int, ...], sizes: list[int], in_place: bool, price: Price) -> list[int]:
        self._next -= len(sizes)
        results = range(self._next, self._next + len(sizes))
        self.nbytes.update(zip(results, sizes, strict=True))
        self.steps.append(Step(0, reads, tuple(results), in_place))
        self._pay(price)
        return list(results)

    def _pay(self, price: Price) -> None:
        self.time += price.time
        self.records += price.records

    def value(self, source: Source) -> int:
        return source.id

    def slices(self, whole: int, source: Source, ranges: Sequence[Rows]) -> list[int]:
        sizes = [source.row * (high - low) for low, high in ranges]
        for size in () if source.is_const else sizes:
            self._pay(self._meter.copy(size))
        is_view = self._meter.shares and source.is_outermost
        if source.is_const or (is_view and len(ranges) == 1):
            return [whole] * len(ranges)
        return self._step((whole,), sizes, is_view, Price())

    def compute(self, member: Member, operands: dict[int, int], length: int, window: SlidingWindow) -> list[int]:
        reads = (*operands.values(), *member.whole)
        if member.access.is_padded_apart:
            size = member.operands[0].row * ((length - 1) * window.stride + window.span) * 9 // 8
            reads = (*self._step(reads[:1], [size], False, self._meter.copy(size)), *reads[1:])
        price = Price(member.fixed.time + member.row_time * length, member.fixed.records)
        return self._step(reads, [source.row * length for source in member.results], member.step.in_place, price)

    def join(self, source: Source, strips: list[int]) -> None:
        self.steps.append(Step(0, tuple(strips), (source.id,), self._meter.shares and source.is_outermost))
        self._pay(self._meter.copy(source.row * source.length))


class _Bytes(dict[int, int]):
    """The bytes of new values, over those of a timeline."""

    def __init__(self, known: dict[int, int]) -> None:
        super().__init__()
        self._known = known

    def __missing__(self, value: int) -> int:
        return self._known.get(value, 0)


class _Nodes:
    """Unrolls a stage into staged nodes."""

    def __init__(self, b: Transaction) -> None:
        self._b = b
        self._counts: dict[int, int] = {}

    def value(self, source: Source) -> Ref:
        return self._b[source.id]

    def slices(self, whole: Ref, source: Source, ranges: Sequence[Rows]) -> list[Ref]:
        b = self._b
        slices = [b.Slice(whole, [low], [high], [source.axis]) for low, high in ranges]
        for each in slices if source.is_const else ():
            b.fold_in_place(each)
        return [b[each.id] for each in slices]

    def compute(self, member: Member, operands: dict[int, Ref], length: int, window: SlidingWindow) -> list[Ref]:
        b, ref = self._b, self._b[member.step.id]
        inputs = [operands.get(at, x) for at, x in enumerate(ref.inputs)]
        made = member.access.rebuild(b, inputs, length, window) if member.access.rebuild else b.like(ref, *inputs)
        shape, axis = shape_of(ref), member.results[0].axis
        if shape_of(made) != (*shape[:axis], length, *shape[axis + 1 :]):
            raise Refusal("a strip of {} [has|does not have] the shape that was planned", ref, found=made.type)
        index = self._counts[ref.id] = self._counts.get(ref.id, -1) + 1
        b.relabel(made, name=ref.node.name and f"{ref.node.name}/strip{index}", annotations=_unnamed(ref))
        return [b[made.id]] if ref.op.outputs == 1 else [b.item(made, at) for at in range(ref.op.outputs)]

    def join(self, source: Source, strips: list[Ref]) -> None:
        self._b.replace(self._b[source.id], self._b.Concat(*strips, axis=source.axis))


def _unnamed(ref: Ref) -> dict[str, object]:
    return {key: value for key, value in ref.node.annotations.items() if key != OUTPUT_NAMES.key}
