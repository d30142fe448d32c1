"""Which steps can be computed in strips together, and along which of their axes."""

from __future__ import annotations

import math
from typing import NamedTuple

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Refusal, require
from passlens.engine.ir.conditions import checklist
from passlens.engine.passes.memory.fitting.meters import Price
from passlens.engine.passes.memory.fitting.schedule import ByteStep, Schedule
from passlens.engine.passes.memory.fitting.strips import Access, access_of

#: The most steps in a stage.
LONGEST = 64
#: In place of an axis: the value is needed whole.
_WHOLE = -1


class SlicedValue(NamedTuple):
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

    step: ByteStep
    access: Access
    results: list[SlicedValue]
    #: By position, the operands that are read in strips.
    operands: dict[int, SlicedValue]
    #: The values that each strip reads whole.
    whole: tuple[int, ...]
    #: The price of each strip, whatever its length, and the time for each row.
    fixed: Price
    row_time: float


class Members:
    """The ways to split the steps of a schedule."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._members: dict[tuple[int, int], Member | None] = {}
        self._sweeps: dict[tuple[int, int], dict[int, Member]] = {}

    def axes(self, position: int) -> list[int]:
        """The axes along which a step can be split."""
        shape = self._shape(position)
        return [axis for axis, length in enumerate(shape) if length > 1 and self._member(position, axis)]

    def require_an_axis(self, position: int) -> None:
        """Refuse, for the reason that holds of its longest axis, if a step cannot be split at all."""
        step, shape = self.schedule.steps[position], self._shape(position)
        if not self.axes(position):
            ref = self.schedule.module[step.id]
            require(max(shape, default=0) > 1, "{} [has an|has no] axis of known length to split", ref, found=ref.type)
            self.member(step, shape.index(max(shape)))

    def ending_at(self, last: int, axis: int) -> dict[int, Member]:
        """By position, the steps that can be split along with that at `last`. The others would run before them."""
        if (last, axis) not in self._sweeps:
            self._sweeps[last, axis] = self._sweep(last, axis)
        return self._sweeps[last, axis]

    def _sweep(self, last: int, seed: int) -> dict[int, Member]:
        steps, found = self.schedule.steps, {}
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
        results, schedule = self.schedule.steps[position].results, self.schedule
        named = [value for value in results if value > 0]
        return (named and schedule.meter.sizes.shape(schedule.module.nodes[named[0]].type)) or ()

    def _is_like(self, position: int, other: int) -> bool:
        ours, theirs = self._shape(position), self._shape(other)
        return len(ours) == len(theirs) and 16 * math.prod(ours) >= math.prod(theirs)

    def _member(self, position: int, axis: int) -> Member | None:
        if (position, axis) not in self._members:
            try:
                with checklist():
                    self._members[position, axis] = self.member(self.schedule.steps[position], axis)
            except (Refusal, IllTyped):
                self._members[position, axis] = None
        return self._members[position, axis]

    def member(self, step: ByteStep, axis: int) -> Member:
        """A step, split along an axis of its results. Refuses if it cannot be."""
        schedule, meter = self.schedule, self.schedule.meter
        ref = schedule.module[step.id]
        require(step.id not in schedule.pinned, "{} [is not|is] held in its place by a let or an effect", ref)
        access = access_of(ref, axis, meter.pads_freely)
        require(min(step.results) > 0, "[each|not each] result of {} is read", ref)
        inputs = ref.node.inputs
        operands = {at: self._source(inputs[at], along) for at, along in access.axes.items()}
        others = [id for at, id in enumerate(inputs) if id and at not in operands]
        whole = tuple(dict.fromkeys(value for id in others for value in schedule.holds.get(id, ())))
        price = meter.price(ref)
        read_again = sum(meter.sizes.nbytes(schedule.module.nodes[id].type) or 0 for id in others)
        if ref.op.moves_data:  # a Gather does not read its whole table
            price, read_again = price._replace(time=price.time - read_again * meter.byte_time), 0
        fixed = Price(meter.call_time + read_again * meter.byte_time, price.records)
        results = [self._source(value, axis) for value in step.results]
        return Member(step, access, results, operands, whole, fixed, (price.time - fixed.time) / results[0].length)

    def _source(self, id: int, axis: int) -> SlicedValue:
        schedule = self.schedule
        ref = schedule.module[id]
        require(schedule.holds.get(id, (id,)) == (id,), "{} [is|is not] read directly", ref)
        shape, nbytes = schedule.meter.sizes.shape(ref.type), schedule.meter.sizes.nbytes(ref.type)
        require(shape and nbytes, "the size of {} [is known|is unknown, or 0]", ref, found=ref.type)
        assert shape and nbytes
        require(ref.is_const or schedule.meter.can_slice(ref.tensor_type), "the target [can|cannot] slice {}", ref.type)
        return SlicedValue(id, axis, shape[axis], nbytes // shape[axis], math.prod(shape[:axis]) == 1, ref.is_const)
