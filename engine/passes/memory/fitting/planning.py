"""Weighing the moves against each other, and making the best."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.analysis.memory import Memory
from passlens.engine.driver import Decide, attempt, recorded_attempts
from passlens.engine.ir import Module, Ref, Refusal, Transaction, require
from passlens.engine.ir.conditions import checklist
from passlens.engine.passes.memory.fitting.covering import Covering, Effort, StageSplit
from passlens.engine.passes.memory.fitting.meters import Meter, Price
from passlens.engine.passes.memory.fitting.ordering import Reordering, reorder_region, reordered, reorderings
from passlens.engine.passes.memory.fitting.recomputing import recomputations, recompute_value
from passlens.engine.passes.memory.fitting.schedule import Schedule

#: Without a budget, the share by which the estimated time may grow.
MOST_SLOWDOWN = 0.25
#: Without a budget, 1% more time must save this many percent of memory.
_EXCHANGE = 1.5
#: The limit falls by this factor from one try to the next.
_DESCENT = 0.92
#: Without a budget, moves that save a smaller share are not worth reading.
_LEAST_GAIN = 0.005
_ROUNDS = 4
#: The `Effort` for a model, and for each of its operators if that is less.
_EFFORT, _EFFORT_EACH = 500_000, 5_000
#: How many of the best estimates are carried out on a copy and measured.
_TRIALS = 8


class FitMove(NamedTuple):
    """One rewrite: the decision that makes it, the id of its root, and the decision's other arguments."""

    decide: Decide
    root: int
    arguments: tuple[object, ...]


class FitPlan(NamedTuple):
    """Moves, with the memory that is needed after them and what they add to the price."""

    moves: Sequence[FitMove]
    nbytes: int
    price: Price

    def apply(self, module: Module) -> None:
        for decide, root, arguments in self.moves:
            if root in module.nodes:  # a move before it may have been skipped
                attempt(decide, module[root], *arguments)


def split_stage(root: Ref, split: StageSplit | None, covering: Covering) -> None:
    """A run of operators is computed in strips, one after the other, so that its inner values are never whole."""
    if split is None:
        raise _why_unsplit(root, covering)
    stage, style, module = covering.stage(split), split.style, root.module
    if any(each.step.id not in module.nodes for each in stage.members):
        raise Refusal("the stage [is still|is no longer] as it was planned")
    start, high = module[stage.members[0].step.id], max(covering.schedule.profile.during[split.first : split.last + 1])
    require(True, "each operator from {} to {} can be computed in strips", start, root)
    require(True, "whole, they need {}", format_bytes(high))
    require(True, "in {} strips along axis {} they need {}", style.strips, split.axis, format_bytes(split.peak))
    if stage.has_overlap:
        require(True, "the rows that two strips share are {}", "kept" if style.keeps_overlap else "computed twice")
    b = Transaction(module, split_stage.__name__, root)
    with checklist():  # those conditions were met when the stage was planned
        stage.commit(b, style)


def _why_unsplit(root: Ref, covering: Covering) -> Refusal:
    schedule = covering.schedule
    steps, (during, _, last), position = schedule.steps, schedule.profile, schedule.positions[root.id]
    end = max((last[value] for value in steps[position].results), default=position)
    here, peak = max(during[position : end + 1]), schedule.profile.peak
    found = f"at most {format_bytes(here)} of {format_bytes(peak)}"
    require(here > _DESCENT * peak, "the memory while {} is alive [is|is not] near the peak", root, found=found)
    readers = (at for at in range(position + 1, min(end + 1, len(steps))) if root.id in steps[at].reads)
    with checklist():
        for at in (position, *readers):
            covering.members.require_an_axis(at)
    require(True, "it and its readers can be computed in strips")
    if not covering.can_lower(int(_DESCENT * peak)):
        return Refusal("[each|not each] node near the peak lies in a stage whose strips need less than it does whole")
    return Refusal("a split around {} [saves|does not save] enough memory for what it adds in time and operators", root)


class Fitter:
    """Lowers the memory of a module, to `budget` if there is one."""

    def __init__(self, module: Module, meter: Meter, budget: int | None) -> None:
        self._module, self.meter, self._budget = module, meter, budget
        self.memory = Memory(module, meter.sizes)
        self.nbytes = meter.nbytes(self.memory)
        operators = (meter.price(module[id]) for id, node in module.nodes.items() if node.op.computes)
        self._time = sum(price.time for price in operators) or 1
        self._spare_time = MOST_SLOWDOWN * self._time if budget is None else math.inf
        self._effort = Effort(min(_EFFORT, _EFFORT_EACH * module.call_count))
        self._roots: set[int] = set()

    @property
    def fits(self) -> bool:
        return self._budget is not None and self.nbytes <= self._budget

    def run(self) -> None:
        for _ in range(_ROUNDS):
            if self.fits or not (plan := self._best_plan()):
                break
            plan.apply(self._module)
            self._roots.update(move.root for move in plan.moves)
            before, self.memory = self.nbytes, Memory(self._module, self.meter.sizes)
            self.nbytes = self.meter.nbytes(self.memory)
            self._spare_time -= plan.price.time
            if self.nbytes >= before:  # its moves were skipped
                break

    def explain(self) -> None:
        """Give the reasons why the nodes that are no move's root were left as they are."""
        schedule = self._schedule()
        covering = Covering(schedule, self._weigh, Effort(_EFFORT // 8))
        alive = {each.node for each in self.memory.alive(self.memory.peak_node)}
        for ref in (self._module[step.id] for step in schedule.steps if step.id not in self._roots):
            attempt(split_stage, ref, None, covering)
            if ref.id in alive:
                attempt(recompute_value, ref, None, schedule)
                attempt(reorder_region, ref, None, schedule)

    def _schedule(self) -> Schedule:
        return Schedule(self._module, self._module.nodes[self.memory.peak_node].scope, self.meter)

    def _weigh(self, price: Price) -> float:
        """A price as a share of the memory."""
        return _EXCHANGE * price.time / self._time + price.records / max(self.nbytes, 1)

    def _rank(self, plan: FitPlan) -> tuple[float, float]:
        if self._budget is None:
            slowdown = _EXCHANGE * math.log1p(plan.price.time / self._time)
            return math.log(max(plan.nbytes, 1)) + slowdown + _LEAST_GAIN * bool(plan.moves), 0
        return max(plan.nbytes, self._budget), self._weigh(plan.price)

    def _best_plan(self) -> FitPlan | None:
        """The estimates leave out fragmentation and the other scopes, so the best few are measured."""
        best = FitPlan((), self.nbytes, Price())
        for plan in sorted(self._plans(), key=self._rank)[:_TRIALS]:
            if self._rank(plan) >= self._rank(best):
                break
            trial = self._module.copy()
            with recorded_attempts(), suppress(Refusal):  # the attempts on the copy are dropped
                plan.apply(trial)
                measured = plan._replace(nbytes=self.meter.nbytes(Memory(trial, self.meter.sizes)))
                best = min(best, measured, key=self._rank)
        return best if best.moves else None

    def _plans(self) -> Iterator[FitPlan]:
        schedule = self._schedule()
        if not schedule.steps:
            return
        #: What the steps do not tell of: records, gaps, and the values of other scopes.
        rest = self.nbytes - schedule.profile.peak
        orders = reorderings(schedule)
        ordered = reordered(schedule, orders)
        wanted = 0 if self._budget is None else self._budget - rest
        if (peak := ordered.profile.peak) < schedule.profile.peak:
            yield FitPlan(_reorderings(schedule, orders, max(peak, wanted), []), rest + peak, Price())
        if peak <= wanted and not self.meter.shares:
            return
        moves, price = [], Price()
        for move in recomputations(schedule, self._spare_time):
            moves.append(FitMove(recompute_value, move.chain[-1], (move, schedule)))
            price = price.plus(move.price)
            yield FitPlan(tuple(moves), rest + move.peak + price.records, price)
        yield from self._splitting_plans(ordered, orders, rest, wanted)

    def _splitting_plans(
        self, schedule: Schedule, orders: list[Reordering], rest: int, wanted: int
    ) -> Iterator[FitPlan]:
        """Plans for ever lower limits, until one is out of reach or the budget is well met."""
        covering, during = Covering(schedule, self._weigh, self._effort), schedule.profile.during
        most = self._weigh(Price(self._spare_time)) + self.meter.shares
        peak, descent, records = schedule.profile.peak, _DESCENT, 0
        spare_plans = _TRIALS // 2 if self.meter.shares else 1
        while spare_plans and descent < 0.995:
            limit = max(int(peak * descent), min(wanted - records, peak - 1))
            if not (splits := covering.within(limit, most)):
                descent = math.sqrt(math.sqrt(descent))
                if limit > int(peak * descent):
                    return
                continue
            price = reduce(Price.plus, (split.price for split in splits))
            if price.time > self._spare_time:
                return
            heights = list(during)
            for split in splits:
                heights[split.first : split.last + 1] = [split.peak] * (split.last + 1 - split.first)
            peak, records = max(heights), price.records
            moves = [FitMove(split_stage, schedule.steps[each.last].id, (each, covering)) for each in splits]
            yield FitPlan([*_reorderings(schedule, orders, peak, splits), *moves], rest + peak + records, price)
            spare_plans -= peak + records <= wanted


def _reorderings(schedule: Schedule, orders: list[Reordering], peak: int, splits: list[StageSplit]) -> list[FitMove]:
    """Those of the changes of order that it takes to reach a peak."""
    return [
        FitMove(reorder_region, order.steps[0].id, (order, schedule))
        for order in orders
        if order.before > peak or any(each.first < order.end and order.start <= each.last for each in splits)
    ]
