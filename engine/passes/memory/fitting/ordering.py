"""The order of least peak.

Finding it is NP-hard. The steps are divided where every order must pass, and each region is searched over the sets of
steps that have run. A small region is searched whole, so its order is the best there is. In a larger one the search
keeps only the most promising sets, and goes along in overlapping windows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from passlens.engine.ir import Ref, Transaction, require
from passlens.engine.passes.memory.fitting.schedule import ByteStep, Schedule, profile

#: Up to this many steps, no set is left out of the search.
_EXACT = 14
_WINDOW = 48
#: How many sets are kept after each step, in a region of one window and in a larger one.
_WIDE, _NARROW = 64, 8
#: The steps that have run, the last first.
_Trail: TypeAlias = "tuple[int, _Trail] | None"


class Reordering(NamedTuple):
    """Another order for the steps from position `start`, with the peak among them before and after."""

    start: int
    steps: list[ByteStep]
    before: int
    after: int

    @property
    def end(self) -> int:
        return self.start + len(self.steps)


def reorder_region(root: Ref, move: Reordering | None, schedule: Schedule) -> None:
    """The nodes of a region run in the order that has the least peak."""
    require(move, "[an|no] order of the nodes around {} was found that lowers the peak", root)
    assert move
    module, ids = root.module, [step.id for step in move.steps if step.id in root.module.nodes]
    moved, replacements = set(ids), iter(ids)
    b = Transaction(module, reorder_region.__name__, root)
    b.matched = list(dict.fromkeys([root.id, *ids]))
    schedule.order.commit(b, moved, lambda now: [next(replacements) if id in moved else id for id in now])


def reorderings(schedule: Schedule) -> list[Reordering]:
    """The changes that give the best order found. They do not overlap, and each lowers the peak of its own steps."""
    steps, needs, last = list(schedule.steps), _needs(schedule), dict(schedule.profile.last)

    def kept(low: int, high: int) -> set[int]:
        return {value for step in steps[low:high] for value in (*step.reads, *step.results) if last[value] >= high}

    def put(low: int, order: list[ByteStep]) -> None:
        later = kept(low, low + len(order))
        steps[low : low + len(order)] = order
        for position, step in enumerate(order, low):
            last.update((value, position) for value in (*step.reads, *step.results) if value not in later)

    for start, end in _regions(steps, needs):
        if end - start > _WINDOW:
            orders, later = (steps[start:end], _as_late_as_possible(steps[start:end], needs)), kept(start, end)
            peaks = [profile(order, schedule.nbytes, later).peak for order in orders]
            put(start, orders[peaks[1] < peaks[0]])
        width = None if end - start <= _EXACT else _WIDE if end - start <= _WINDOW else _NARROW
        for low in range(start, max(end - _WINDOW // 2, start + 1), _WINDOW // 2):
            high = min(low + _WINDOW, end)
            put(low, _searched(schedule, steps[low:high], kept(low, high), needs, width))
    before, after = schedule.profile.during, schedule.with_steps(steps).profile.during
    found = (Reordering(a, steps[a:b], max(before[a:b]), max(after[a:b])) for a, b in _differing(schedule.steps, steps))
    return [move for move in found if move.after < move.before]


def reordered(schedule: Schedule, moves: Sequence[Reordering]) -> Schedule:
    steps = list(schedule.steps)
    for move in moves:
        steps[move.start : move.end] = move.steps
    return schedule.with_steps(steps)


def _needs(schedule: Schedule) -> dict[int, list[int]]:
    """For each step, the steps that must run before it."""
    maker = {value: step.id for step in schedule.steps for value in step.results}
    needs = {step.id: [maker[value] for value in step.reads if value in maker] for step in schedule.steps}
    for earlier, later in pairwise(step.id for step in schedule.steps if step.id in schedule.pinned):
        needs[later].append(earlier)
    return needs


def _regions(steps: Sequence[ByteStep], needs: dict[int, list[int]]) -> Iterator[tuple[int, int]]:
    """The runs between the steps that have the same place in every order."""
    place = {step.id: position for position, step in enumerate(steps)}
    latest_need = [max((place[id] for id in needs[step.id]), default=-1) for step in steps]
    first_reader = [len(steps)] * len(steps)
    for position in reversed(range(len(steps))):
        for id in needs[steps[position].id]:
            first_reader[place[id]] = position
    # All earlier steps lead to a step if none has its first reader beyond it, and likewise for the later ones.
    is_fixed, reach = [], 0
    for position in range(len(steps)):
        is_fixed.append(reach <= position)
        reach = max(reach, first_reader[position])
    for position in reversed(range(reach := len(steps))):
        is_fixed[position] &= reach >= position
        reach = min(reach, latest_need[position])
    fixed = [-1, *(position for position, holds in enumerate(is_fixed) if holds), len(steps)]
    return ((low + 1, high) for low, high in pairwise(fixed) if high - low > 2)


def _as_late_as_possible(steps: Sequence[ByteStep], needs: dict[int, list[int]]) -> list[ByteStep]:
    """Each step just before the first that needs it, which a window is too short to bring about."""
    waiting, order = {step.id: step for step in steps}, []
    needed = {id for step in steps for id in needs[step.id]}
    place = {step.id: position for position, step in enumerate(steps)}
    stack: list[int | ByteStep] = [step.id for step in reversed(steps) if step.id not in needed]
    while stack:
        if isinstance(top := stack.pop(), ByteStep):
            order.append(top)
        elif top in waiting:
            stack += [waiting.pop(top), *sorted((id for id in needs[top] if id in waiting), key=place.__getitem__)]
    return order


def _searched(
    schedule: Schedule, steps: list[ByteStep], kept: set[int], needs: dict[int, list[int]], width: int | None
) -> list[ByteStep]:
    """The best order that is found, or `steps` if none is better. Sets of steps are bit masks."""
    nbytes, bit = schedule.nbytes, {step.id: 1 << index for index, step in enumerate(steps)}
    readers: dict[int, int] = {}
    for step in steps:
        for value in (*step.reads, *step.results):
            readers[value] = readers.get(value, 0) | bit[step.id]
    facts = [
        (
            bit[step.id],
            sum({bit.get(id, 0) for id in needs[step.id]}),
            sum(nbytes[value] for value in step.results),
            [(readers[value], nbytes[value]) for value in (*step.reads, *step.results) if value not in kept],
            step.in_place,
        )
        for step in steps
    ]
    given = profile(steps, nbytes, kept)
    bound = given.peak
    states: dict[int, tuple[int, int, _Trail]] = {0: (0, given.between[0], None)}
    for _ in steps:
        following: dict[int, tuple[int, int, _Trail]] = {}
        for done, (peak, live, trail) in states.items():
            choices = []
            for index, (own, needed, made, touched, in_place) in enumerate(facts):
                if done & own or needed & ~done:
                    continue
                freed = sum([size for mask, size in touched if not mask & ~(done | own)])
                height = live + (max(made - freed, 0) if in_place else made)
                choice = done | own, (max(peak, height), live + made - freed, (index, trail))
                if height <= peak and made <= freed:  # it can only help to run this now
                    choices = [choice]
                    break
                if height < bound:
                    choices.append(choice)
            for key, state in choices:
                if key not in following or state[0] < following[key][0]:
                    following[key] = state
        is_crowded = width is not None and len(following) > width
        states = dict(sorted(following.items(), key=lambda each: each[1][:2])[:width]) if is_crowded else following
        if not states:
            return steps
    ((_, _, trail),), order = states.values(), []
    while trail:
        order.append(steps[trail[0]])
        trail = trail[1]
    return order[::-1]


def _differing(old: Sequence[ByteStep], new: Sequence[ByteStep]) -> Iterator[tuple[int, int]]:
    """The shortest runs that hold the same steps in two orders, but not in the same order."""
    place = {step.id: position for position, step in enumerate(old)}
    start = reach = 0
    for position, step in enumerate(new):
        reach = max(reach, place[step.id])
        if reach == position:
            if position > start:
                yield start, position + 1
            start = position + 1
