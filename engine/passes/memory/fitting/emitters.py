"""What the strips of a stage are unrolled into: nodes, or steps that estimate them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, TypeVar

from passlens.engine.ir import Ref, Refusal, Transaction
from passlens.engine.ir.annotations import OUTPUT_NAMES
from passlens.engine.ops.kernels.windows import SlidingWindow
from passlens.engine.passes.memory.fitting.members import Member, SlicedValue
from passlens.engine.passes.memory.fitting.meters import Price
from passlens.engine.passes.memory.fitting.schedule import ByteStep, Schedule
from passlens.engine.passes.memory.fitting.strips import Rows, shape_of

T = TypeVar("T")


class Emitter(Protocol[T]):
    """Takes the operators of a split stage in the order in which they run. A `T` stands for a value."""

    def whole(self, source: SlicedValue) -> T:
        """A value from before the stage."""

    def slice(self, value: T, source: SlicedValue, rows: Rows, outlives: bool = False) -> T:
        """Some rows of a value, for the next operator unless they are to outlive the value."""

    def divide(self, source: SlicedValue, ranges: Sequence[Rows]) -> list[T]:
        """Slices of a value from before the stage, which nothing else reads."""

    def compute(self, member: Member, operands: dict[int, T], length: int, window: SlidingWindow) -> list[T]:
        """A strip of each result."""

    def join(self, source: SlicedValue, strips: list[T], length: int) -> T:
        """Strips that follow one another, as one."""

    def finish(self, source: SlicedValue, value: T) -> None:
        """This is an output of the stage."""


class Estimate:
    """Emits steps, and adds up their price. A value that the schedule leaves out has no bytes."""

    def __init__(self, schedule: Schedule, before: list[ByteStep]) -> None:
        self._meter = schedule.meter
        self.steps = list(before)
        self.nbytes = _Bytes(schedule.nbytes)
        self.time, self.records = 0.0, 0
        #: The values that took the place of the outputs.
        self.outputs: list[int] = []
        self._next = -(1 << 32)

    def _step(self, reads: tuple[int, ...], sizes: list[int], in_place: bool) -> list[int]:
        self._next -= len(sizes)
        results = range(self._next, self._next + len(sizes))
        self.nbytes.update(zip(results, sizes, strict=True))
        self.steps.append(ByteStep(0, reads, tuple(results), in_place))
        return list(results)

    def _pay(self, price: Price) -> None:
        self.time += price.time
        self.records += price.records

    def _copied(self, nbytes: int) -> int:
        self._pay(self._meter.copy(nbytes))
        return nbytes

    def _has_views(self, source: SlicedValue) -> bool:
        return self._meter.shares and source.is_outermost

    def whole(self, source: SlicedValue) -> int:
        return source.id

    def slice(self, value: int, source: SlicedValue, rows: Rows, outlives: bool = False) -> int:
        if source.is_const:
            return value
        size = self._copied(source.row * (rows[1] - rows[0]))
        return value if self._has_views(source) and not outlives else self._step((value,), [size], False)[0]

    def divide(self, source: SlicedValue, ranges: Sequence[Rows]) -> list[int]:
        sizes = [self._copied(source.row * (high - low)) for low, high in ranges]
        if self._has_views(source):  # rows that two views share are freed with the later
            ends = [low for low, _ in ranges[1:]] + [source.length]
            sizes = [source.row * (end - low) for (low, _), end in zip(ranges, ends, strict=True)]
        return self._step((source.id,), sizes, self._has_views(source))

    def compute(self, member: Member, operands: dict[int, int], length: int, window: SlidingWindow) -> list[int]:
        reads = (*operands.values(), *member.whole)
        if member.access.is_padded_apart:
            rows = (length - 1) * window.stride + window.span
            size = self._copied(int(member.operands[0].row * rows * member.access.widening))
            reads = (*self._step(reads[:1], [size], False), *reads[1:])
        if member.access.spare_rows:
            self._copied(member.results[0].row * length)
            length += member.access.spare_rows
        self._pay(Price(member.fixed.time + member.row_time * length, member.fixed.records))
        return self._step(reads, [source.row * length for source in member.results], member.step.in_place)

    def join(self, source: SlicedValue, strips: list[int], length: int) -> int:
        return self._step(tuple(strips), [self._copied(source.row * length)], self._has_views(source))[0]

    def finish(self, source: SlicedValue, value: int) -> None:
        self.outputs.append(value)


class _Bytes(dict[int, int]):
    """The bytes of new values, over those of a schedule."""

    def __init__(self, known: dict[int, int]) -> None:
        super().__init__()
        self._known = known

    def __missing__(self, value: int) -> int:
        return self._known.get(value, 0)


class Nodes:
    """Emits staged nodes."""

    def __init__(self, b: Transaction) -> None:
        self._b = b
        self._counts = Counter[tuple[int, str]]()

    def _named(self, id: int, role: str) -> str:
        """The name of the next node that does this for an old one, such as `conv1/strip2`."""
        node = self._b[id].node
        self._counts[id, role] += 1
        return (name := node.name or node.value_name) and f"{name}/{role}{self._counts[id, role]}"

    def whole(self, source: SlicedValue) -> Ref:
        return self._b[source.id]

    def slice(self, value: Ref, source: SlicedValue, rows: Rows, outlives: bool = False) -> Ref:
        made = self._b.Slice(value, [rows[0]], [rows[1]], [source.axis])
        self._b.relabel(made, name=self._named(source.id, "slice"))
        if source.is_const:
            self._b.fold_in_place(made)
        return self._b[made.id]

    def divide(self, source: SlicedValue, ranges: Sequence[Rows]) -> list[Ref]:
        return [self.slice(self.whole(source), source, rows) for rows in ranges]

    def compute(self, member: Member, operands: dict[int, Ref], length: int, window: SlidingWindow) -> list[Ref]:
        b, ref = self._b, self._b[member.step.id]
        first = b.next_id
        inputs = [operands.get(at, x) for at, x in enumerate(ref.inputs)]
        made = member.access.rebuild(b, inputs, length, window) if member.access.rebuild else b.like(ref, *inputs)
        shape, axis = shape_of(ref), member.results[0].axis
        if shape_of(made) != (*shape[:axis], length, *shape[axis + 1 :]):
            raise Refusal("a strip of {} [has|does not have] the shape that was planned", ref, found=made.type)
        name = self._named(ref.id, "strip")
        for id in range(first, b.next_id):
            if type(b[id].op) is type(ref.op):
                b.relabel(b[id], name=name, annotations=_unnamed(ref))
        return b.results(b[made.id])

    def join(self, source: SlicedValue, strips: list[Ref], length: int) -> Ref:
        return self._b.relabel(self._b.Concat(*strips, axis=source.axis), name=self._named(source.id, "join"))

    def finish(self, source: SlicedValue, value: Ref) -> None:
        self._b.replace(self.whole(source), value)


def _unnamed(ref: Ref) -> dict[str, object]:
    return {key: value for key, value in ref.node.annotations.items() if key != OUTPUT_NAMES.key}
