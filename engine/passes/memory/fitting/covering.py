"""Choosing the stages to split, so that no step needs more than a limit and the price is least.

Stages do not overlap, and splitting one changes nothing outside it. So the choice is a shortest path along the steps.
Stages that look alike, as the layers of a transformer do, are estimated once.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from passlens.engine.ir import Refusal, TensorType, Type
from passlens.engine.passes.memory.fitting.members import LONGEST, Members
from passlens.engine.passes.memory.fitting.meters import Price
from passlens.engine.passes.memory.fitting.schedule import Schedule
from passlens.engine.passes.memory.fitting.stages import StripStage, StripStyle


class StageSplit(NamedTuple):
    """A way to split the steps from `first` to `last`."""

    first: int
    last: int
    #: Of the result of the last step.
    axis: int
    style: StripStyle
    #: The peak among these steps afterwards.
    peak: int
    price: Price


@dataclass
class Effort:
    """How many more strips of operators may be estimated. It bounds the search, and unlike a clock is repeatable."""

    left: int


class _Estimate(NamedTuple):
    peak: int
    price: Price
    style: StripStyle


class _Estimates:
    """The estimates of one stage, made on demand. Bytes are counted from those alive at its start."""

    def __init__(self, stage: StripStage, axis: int) -> None:
        self._stage, self.axis = stage, axis
        schedule = stage.schedule
        during, between, _ = schedule.profile
        self._base = between[stage.first]
        whole = {step.id for step in stage.before}
        unsplit = [during[at] for at in range(stage.first, stage.last + 1) if schedule.steps[at].id in whole]
        joined = 0 if schedule.meter.shares else max(source.row * source.length for source in stage.outputs)
        #: No split is expected to need less.
        self.floor = max([*unsplit, between[stage.last + 1] + joined]) - self._base
        self._found: dict[int, list[_Estimate]] = {}

    def fitting(self, room: int, weigh: Callable[[Price], float], most: float, effort: Effort) -> _Estimate | None:
        """The lightest style with the fewest strips that needs no more than `room`, if it weighs less than `most`."""
        previous = math.inf
        for count in self._stage.schedule.meter.strip_counts if self.floor <= room else ():
            if not (found := [each for each in self._of(count, effort) if weigh(each.price) < most]):
                return None
            if enough := [each for each in found if each.peak <= room]:
                return min(enough, key=lambda each: weigh(each.price))
            # What more strips can still save shrinks as 1 / count.
            if (least := min(found).peak) - (previous - least) * 3 > room:
                return None
            previous = least
        return None

    def _of(self, count: int, effort: Effort) -> list[_Estimate]:
        if count not in self._found:
            self._found[count] = found = []
            for style in self._stage.styles(count) if effort.left > 0 else ():
                effort.left -= count * len(self._stage.members)
                with suppress(Refusal):
                    peak, price = self._stage.estimate(style)
                    found.append(_Estimate(peak - self._base, price, style))
        return self._found[count]


class Covering:
    """Finds splits for one schedule. `weigh` turns a price into one number."""

    def __init__(self, schedule: Schedule, weigh: Callable[[Price], float], effort: Effort) -> None:
        self.schedule, self.members = schedule, Members(schedule)
        self._weigh, self._effort = weigh, effort
        self._estimates: dict[tuple[int, ...], list[_Estimates]] = {}
        self._reachable: dict[int, bool] = {}

    def stage(self, split: StageSplit) -> StripStage:
        return StripStage(self.schedule, split.first, split.last, self.members.ending_at(split.last, split.axis))

    def within(self, limit: int, most: float = math.inf) -> list[StageSplit] | None:
        """The lightest splits that bring every step within `limit`. None if there are none lighter than `most`."""
        during, between, _ = self.schedule.profile
        hot = [position for position, height in enumerate(during) if height > limit]
        starts, ends = self._bounds(hot, limit)
        #: By the number of hot steps that are covered: for each first free position, the weight and the splits.
        paths: list[dict[int, tuple[float, tuple[StageSplit, ...]]]] = [{} for _ in range(len(hot) + 1)]
        paths[0][0] = 0, ()
        for first in starts:
            covered = bisect_left(hot, first)
            arrived = [path for free, path in paths[covered].items() if free <= first]
            if not arrived:
                continue
            weight, splits = min(arrived, key=lambda path: path[0])
            for last in ends[bisect_left(ends, hot[covered]) : bisect_left(ends, first + LONGEST)]:
                following = paths[bisect_left(hot, last + 1)]
                for estimates in self._stages(first, last):
                    rival = min([path[0] for free, path in following.items() if free <= last + 1], default=most)
                    if found := estimates.fitting(limit - between[first], self._weigh, rival - weight, self._effort):
                        peak, price, style = found
                        split = StageSplit(first, last, estimates.axis, style, peak + between[first], price)
                        following[last + 1] = weight + self._weigh(price), (*splits, split)
        return list(min(paths[-1].values(), key=lambda path: path[0])[1]) if paths[-1] else None

    def can_lower(self, limit: int) -> bool:
        """Whether splits at any price bring every step within `limit`."""
        if limit not in self._reachable:
            self._reachable[limit] = self.within(limit) is not None
        return self._reachable[limit]

    def _bounds(self, hot: list[int], limit: int) -> tuple[list[int], list[int]]:
        """Where stages may start and end: at a hot step, or where less is alive than anywhere nearer to it."""
        between, length = self.schedule.profile.between, len(self.schedule.steps)

        def lows(positions: range, offset: int) -> Iterator[int]:
            least = limit + 1
            for position in positions[:LONGEST]:
                if between[position + offset] < least:
                    least = between[position + offset]
                    yield position

        starts = (at for low, high in zip([-1, *hot], hot, strict=False) for at in lows(range(high, low, -1), 0))
        ends = (at for low, high in zip(hot, [*hot[1:], length], strict=False) for at in lows(range(low, high), 1))
        return sorted(starts), list(ends)

    def _stages(self, first: int, last: int) -> list[_Estimates]:
        key = self._looks[first : last + 1]
        if key not in self._estimates:
            sweeps = ((axis, self.members.ending_at(last, axis)) for axis in self.members.axes(last))
            stages = ((axis, StripStage(self.schedule, first, last, found)) for axis, found in sweeps if first in found)
            self._estimates[key] = [
                _Estimates(stage, axis)
                for axis, stage in stages
                if len(stage.members) > 1 and stage.outputs and not stage.parts_quantised_operators
            ]
        return self._estimates[key]

    @cached_property
    def _looks(self) -> tuple[int, ...]:
        """For each step, a number that it shares with the steps that do the same, and are wired the same nearby."""
        schedule, numbers = self.schedule, dict[object, int]()
        nodes, last = schedule.module.nodes, schedule.profile.last
        born = {value: position for position, step in enumerate(schedule.steps) for value in step.results}

        def span(value: int, position: int) -> object:
            if value not in last:
                return None
            return min(position - born.get(value, -LONGEST), LONGEST), min(last[value] - position, LONGEST)

        def look(position: int) -> object:
            step = schedule.steps[position]
            node = nodes[step.id]
            operands = tuple((nodes[id].type, span(id, position)) if id else None for id in node.inputs)
            shapes = tuple(each and (_layout(each[0]), each[1]) for each in operands)
            lives = tuple(span(value, position) for value in (*step.reads, *step.results))
            return node.op, _layout(node.type), shapes, lives, step.id in schedule.pinned

        return tuple(numbers.setdefault(look(position), len(numbers)) for position in range(len(schedule.steps)))


def _layout(type_: Type) -> object:
    """A type without its floats, which differ from layer to layer and say nothing of sizes."""
    return (type_.dtype, type_.shape, type_.ints) if isinstance(type_, TensorType) else type_
