"""Computing a cheap value again after the peak, in place of keeping it across."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from passlens.engine.ir import FunctionType, Ref, Transaction, known, require
from passlens.engine.passes.memory.fitting.meters import Price
from passlens.engine.passes.memory.fitting.schedule import ByteStep, Schedule

_LONGEST_CHAIN = 4
_MOST_MOVES = 64
#: How many of the largest values at the peak are tried.
_CANDIDATES = 6
#: A value with a smaller share of the peak is not worth an operator.
_LEAST_SHARE = 0.01


class Recomputation(NamedTuple):
    """Nodes to run a second time, operands first, and the readers that take the second result of the last."""

    chain: tuple[int, ...]
    readers: tuple[int, ...]
    price: Price
    #: The peak once this move and those before it are made.
    peak: int


def recompute_value(root: Ref, move: Recomputation | None, schedule: Schedule) -> None:
    """A cheap value is computed again for its later readers, so that it need not be kept across the peak."""
    module = root.module
    if move is None:
        during, _, last = schedule.profile
        peak = during.index(max(during))
        is_across = schedule.positions[root.id] < peak < last.get(root.id, 0)
        require(is_across, "{} [is|is not] kept across the peak, at {}", root, module[schedule.steps[peak].id])
        _require_repeatable(root, schedule)
    move = known(move, "computing {} again [lowers|does not lower] the peak at little cost", root)
    b = Transaction(module, recompute_value.__name__, root)
    copies: dict[Ref | None, Ref] = {}
    for ref in (module[id] for id in move.chain if id in module.nodes):
        copies[ref] = b.like(ref, *(copies.get(x, x) for x in ref.inputs))
    for reader in (module[id] for id in move.readers if id in module.nodes):
        b.update(reader, inputs=[copies[root] if x == root else x for x in reader.inputs])
    b.matched += [ref.id for ref in copies if ref and ref != root]
    b.commit()


def _require_repeatable(ref: Ref, schedule: Schedule) -> None:
    require(_is_repeatable(ref, schedule), "{} [is|is not] an operator that has one result, no body and no effect", ref)


def _is_repeatable(ref: Ref, schedule: Schedule) -> bool:
    op = ref.op
    if not (op.computes and op.transparent and op.outputs == 1) or ref.id in schedule.pinned:
        return False
    # A size that depends on the data is equal only to itself, so a copy would have another type.
    is_sized = schedule.meter.sizes.nbytes(ref.type) is not None
    return is_sized and not any(isinstance(x.type, FunctionType) for x in ref.operands)


def recomputations(schedule: Schedule, most_time: float) -> list[Recomputation]:
    """Moves to make one after the other. Each lowers the peak, or leaves fewer steps at it."""
    moves: list[Recomputation] = []
    schedule = schedule.with_steps(schedule.steps)
    schedule.nbytes = dict(schedule.nbytes)
    while len(moves) < _MOST_MOVES:
        tried = [each for each in _tried(schedule) if each[0].price.time <= most_time]
        better = [each for each in tried if _height(each[1]) < _height(schedule)]
        if not better:
            break
        peak, places = _height(schedule)
        move, schedule = min(better, key=lambda each: (_height(each[1]), each[0].price))
        left = _height(schedule)[1]
        if move.peak == peak and left > (places - left) * (_MOST_MOVES - len(moves)):
            break  # at this rate the moves run out before the peak falls
        most_time -= move.price.time
        moves.append(move)
    return moves


def _height(schedule: Schedule) -> tuple[int, int]:
    return (peak := schedule.profile.peak), schedule.profile.during.count(peak)


def _tried(schedule: Schedule) -> Iterator[tuple[Recomputation, Schedule]]:
    """For the values that only wait at the peak, ever longer chains that make them again."""
    module, steps, nbytes = schedule.module, schedule.steps, schedule.nbytes
    during, _, last = schedule.profile
    peak = during.index(max(during))
    makers = {step.id: step for step in steps[:peak] if step.id > 0 and _is_repeatable(module[step.id], schedule)}
    waiting = [id for id in makers if peak < last[id] < len(steps) and id not in steps[peak].reads]
    waiting = [id for id in waiting if nbytes[id] >= _LEAST_SHARE * during[peak]]
    for value in sorted(waiting, key=lambda id: -nbytes[id])[:_CANDIDATES]:
        readers = [position for position in range(peak, last[value] + 1) if value in steps[position].reads]
        if not all(_reads_directly(schedule, steps[position].id, value) for position in readers):
            continue
        chain = {value}
        for _ in range(_LONGEST_CHAIN):
            ordered = [step for step in makers.values() if step.id in chain]
            changed = _with_copies(schedule, ordered, readers)
            price = Price()
            for step in ordered:
                price = price.plus(schedule.meter.price(module[step.id]))
            ids = tuple(step.id for step in ordered), tuple(steps[position].id for position in readers)
            yield Recomputation(*ids, price, changed.profile.peak), changed
            dead = [each for step in ordered for each in step.reads if each in makers and last[each] < readers[0]]
            if not (dead := [each for each in dead if each not in chain]):
                break
            chain.add(max(dead, key=nbytes.__getitem__))


def _reads_directly(schedule: Schedule, reader: int, value: int) -> bool:
    """Whether the value is an operand of the node, and is not also in a tuple or a branch of it."""
    node = schedule.module.nodes.get(reader)
    return bool(node and all(id == value or value not in schedule.holds.get(id, ()) for id in node.inputs))


def _with_copies(schedule: Schedule, chain: list[ByteStep], readers: list[int]) -> Schedule:
    steps, nbytes = list(schedule.steps), schedule.nbytes
    lowest = min(min(nbytes), 0)
    names = {step.id: lowest - index for index, step in enumerate(chain, 1)}
    nbytes.update({name: nbytes[id] for id, name in names.items()})
    value = chain[-1].id
    for position in readers:
        reads = tuple(names[value] if each == value else each for each in steps[position].reads)
        steps[position] = steps[position]._replace(reads=reads)
    steps[readers[0] : readers[0]] = [
        ByteStep(names[id], tuple(names.get(each, each) for each in reads), (names[id],), in_place)
        for id, reads, _, in_place in chain
    ]
    return schedule.with_steps(steps)
