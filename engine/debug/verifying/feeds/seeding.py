"""Choosing the few seeded feeds on which two models are likeliest to differ if one is wrong.

Each feed is tried on the first model, and one that it cannot run, or on which it overflows, gives way to a tamer one.
How many there are follows from an estimate of their cost and never from a clock, so they are the same everywhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passlens.engine.analysis.cost import costs
from passlens.engine.debug.verifying.feeds.decisions import Decisions, Outcome
from passlens.engine.debug.verifying.feeds.generation import (
    EDGES,
    LARGE,
    PLAIN,
    SHORT,
    FeedStyle,
    ValueGenerator,
    ValueRange,
    edge_values,
    is_flag,
)
from passlens.engine.debug.verifying.feeds.input_uses import MAX_THRESHOLD, InputUse, compared_constants, input_uses
from passlens.engine.debug.verifying.feeds.open_sizes import Bound, OpenSizes, SizeThreshold
from passlens.engine.debug.verifying.feeds.pairing import paired_inputs
from passlens.engine.errors import ExecutionError, NoKernel
from passlens.engine.execute import Program, TooManyIterations, bounded_turns
from passlens.engine.execute.feeds import SEED, Feed
from passlens.engine.execute.machine import SEEDED_TURNS
from passlens.engine.ir import Call, Fn, If, Module, Ref, Tensor, TensorType, Var, dtypes, known, types
from passlens.engine.ops import Loop

#: Runs the model on a feed and gives its outputs, or raises an ExecutionError.
Attempt: TypeAlias = Callable[[Feed], Mapping[str, Any]]

# Costs are in the seconds that the executor would take on one core of an ordinary machine.
_FLOPS = 50e9
_BYTES = 5e9
_NODES = 50e3
#: For one run of all feeds; for one feed beyond a limit that only one model has; for the search for branches.
_BUDGET = 2.0
_DISPUTE_BUDGET = 10.0
_SEARCH_BUDGET = 0.5
_MAX_FEEDS = 8
#: Disputed limits and untaken branches may each add this many feeds beyond `_MAX_FEEDS`.
_MAX_EXTRA_FEEDS = 4
_MAX_SEARCHED = 64
_MIN_SEARCHED = 12
_MIN_TURNS = 300
#: Exporters write a while loop as one with a huge count.
_ENDLESS_COUNT = 1 << 17
_MAX_VARIED_DEFAULT = 1 << 16


class _TriedFeed(NamedTuple):
    """A feed, and what the first model made of it."""

    feed: Feed
    style: FeedStyle
    bound: Bound
    error: ExecutionError | MemoryError | None = None
    #: The names of the outputs with no element, with some NaN or infinity, and with nothing else.
    empty: frozenset[str] = frozenset()
    overflowed: frozenset[str] = frozenset()
    ruined: frozenset[str] = frozenset()


class Seeder:
    """Collects feeds for `module`, by its input names, that also fit the `other` model."""

    def __init__(self, module: Module, attempt: Attempt | None, other: Module | None = None, seed: int = 0) -> None:
        self._module = module
        self._other = other
        self._seed = seed
        self._attempt = attempt
        self._names = paired_inputs(module, other) if other else {}
        self._sizes = OpenSizes(module, other)
        uses, theirs = input_uses(module), input_uses(other) if other else {}
        uses |= {name: uses[name].joined(theirs[paired]) for name, paired in self._names.items()}
        inputs = [(ref, uses[ref.node.value_name]) for ref in module.inputs]
        self._required = [(ref, use) for ref, use in inputs if not ref.has_default]
        # A default that the other model has made a constant is no longer an input of both.
        self._variable = [(ref, use) for ref, use in inputs if ref.node.value_name in self._names and _varies(ref, use)]
        self._kept: list[_TriedFeed] = []
        self._estimates: dict[frozenset[tuple[str, int]], float] = {}
        self._remarks: dict[object, str] = dict(enumerate(self._sizes.remarks))
        self._loops_need_whole_numbers = False

    @property
    def feeds(self) -> list[Feed]:
        """One that the model refuses is given only if it refuses all, so that the verdict can say why."""
        valid = [each for each in self._kept if each.error is None or _lacks_kernel(each.error)]
        return [each.feed for each in valid or self._kept]

    @property
    def remarks(self) -> tuple[str, ...]:
        return tuple(self._remarks.values())

    def add_all(self) -> None:
        """The feeds of a verification."""
        self.add(PLAIN)
        first = self._kept[0]
        if not (self._required or self._variable) or isinstance(first.error, TooManyIterations):
            return
        self.add(EDGES)
        self._add_limits()
        flags = sum(is_flag(ref.type, use) for ref, use in self._required)
        for style in self._further_styles(flags):
            is_needed = flags > 1 and len(self._kept) < 4
            for each in dict.fromkeys([style, style._replace(batch=1)]):
                if is_needed or self._can_afford(self._likely_sizes(each)):
                    self.add(each)
                    break
        self._add_varied_defaults()
        self._add_empty_cache()
        if any(each.error is None for each in self._kept):
            self._add_untaken_branches()

    def add(self, style: FeedStyle) -> None:
        """Adds a feed of this style, or as near to it as the model runs on. If it runs on none, the first tried."""
        attempts = self._search(style)
        tried = [next(attempts)]
        while not self._is_good(tried[-1]) and (another := next(attempts, None)):
            tried.append(another)
        best = min(tried, key=lambda each: (each.error is not None, not self._is_good(each), len(each.ruined)))
        if isinstance(best.error, TooManyIterations):
            self._remarks["turns"] = "a loop does not end on seeded inputs; give inputs on which it does"
        self._note_refused_sizes(next(each for each in tried if each.style == best.style), best)
        if not self._kept or self._is_good(best) or (_lacks_kernel(best.error) and self._kept[0].error):
            self._kept.append(best)

    def draw(self, style: FeedStyle, bound: Bound | None = None, seed: int | None = None) -> dict[str, Any]:
        """The next feed, untried."""
        bound = next(self._sizes.candidates(style)) if bound is None else bound
        drawing = ValueGenerator(style, len(self._kept), bound, self._seed if seed is None else seed)
        names = (ref.node.value_name for ref, _ in self._required)
        return dict(zip(names, drawing.values(self._required), strict=True))

    @property
    def surely_runs(self) -> bool:
        """Whether nothing is to be learnt by trying a feed, because no size, index or loop can be wrong."""
        kinds = [ref.type for ref, _ in self._required]
        plain = all(isinstance(t, TensorType) and not types.symbols_in(t) and dtypes.is_float(t.dtype) for t in kinds)
        return plain and not self._may_not_end

    def _search(self, style: FeedStyle) -> Iterator[_TriedFeed]:
        """Tries other sizes while the model fails or gives nothing, and tamer values while it overflows or hangs."""
        runs = [each for each in self._kept if each.error is None]
        known, spent = runs[-1].bound if runs else None, 0.0
        working: Bound | None = None
        for number, tamed in enumerate(self._tamer_styles(style)):
            candidates = self._sizes.candidates(tamed, known)
            if working is not None or (known is not None and number):
                candidates = iter([working or known or {}])
            for index, bound in enumerate(candidates):
                if index and known is not None and self._cost(bound) > max(_BUDGET, self._cost(known)):
                    continue
                yield (tried := self._try(self.draw(tamed, bound), tamed, bound))
                if _lacks_kernel(tried.error):  # other feeds would only take longer to get there
                    return
                if isinstance(tried.error, TooManyIterations):
                    self._loops_need_whole_numbers = True
                    break
                if tried.error is None:
                    working, spent = working or bound, spent + self._cost(bound)
                    if spent > _BUDGET:
                        return
                    if not tried.empty:
                        working = bound
                        break

    def _tamer_styles(self, style: FeedStyle) -> Iterator[FeedStyle]:
        if not (self._loops_need_whole_numbers and self._kept and self._kept[0].style.values is ValueRange.WHOLE):
            yield style
            if style.values is ValueRange.ANY and any(
                math.isfinite(min(-use.low, use.high)) for _, use in self._required
            ):
                yield (style := style._replace(values=ValueRange.VALID))
            if style.spread > 8:
                yield style._replace(spread=math.sqrt(style.spread) * 2)
                return
            if style.edges is not None or style.spread > 1:
                yield style._replace(edges=None, spread=1, values=ValueRange.VALID)
            yield style._replace(values=ValueRange.SMALL_POSITIVE)
        if self._loops_need_whole_numbers:
            yield style._replace(values=ValueRange.WHOLE)

    def _try(self, feed: Feed, style: FeedStyle, bound: Bound) -> _TriedFeed:
        try:
            with bounded_turns(self._max_turns):
                if self._attempt and self._may_not_end:  # the attempt may be made in a runtime that cannot be stopped
                    self._refuse_endless(feed)
                outputs = (self._attempt or self._program.run)(feed)
        except (ExecutionError, MemoryError) as error:
            return _TriedFeed(feed, style, bound, error.with_traceback(None))
        arrays = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}
        finite = {name: np.isfinite(x) for name, x in arrays.items() if x.size and dtypes.is_float(x.dtype)}
        return _TriedFeed(
            feed,
            style,
            bound,
            empty=frozenset(name for name, array in arrays.items() if not array.size),
            overflowed=frozenset(name for name, each in finite.items() if not each.all()),
            ruined=frozenset(name for name, each in finite.items() if not each.any()),
        )

    def _refuse_endless(self, feed: Feed) -> None:
        try:
            self._program.run(feed, seed=SEED)
        except TooManyIterations:
            raise
        except ExecutionError:
            pass  # the attempt says whether the model runs

    def _is_good(self, tried: _TriedFeed) -> bool:
        """A later feed may be as empty as the first, and overflow where the first does."""
        if tried.error is not None:
            return False
        if not self._kept or (first := self._kept[0]).error:
            return not (tried.empty or tried.ruined)
        is_blank = bool(tried.empty - first.empty) and not tried.style.shuffled and not self._may_branch
        return tried.overflowed <= first.overflowed and tried.ruined <= first.ruined and not is_blank

    def _note_refused_sizes(self, wished: _TriedFeed, found: _TriedFeed) -> None:
        if wished.error is None or found.error is not None or isinstance(wished.error, TooManyIterations):
            return
        refused = {name: size for name, size in wished.bound.items() if found.bound[name] != size}
        if not all(map(self._sizes.is_batch, refused)):
            if found.style.length == 1:  # that this is too short for a convolution is no news
                return
            # It may be only together that the lengths do not run.
            refused = {
                name: size for name, size in wished.bound.items() if name in refused or not self._sizes.is_batch(name)
            }
        if refused and not any(isinstance(names, frozenset) and names & refused.keys() for names in self._remarks):
            which = "that size" if len(refused) == 1 else "those sizes"
            self._remarks[frozenset(refused)] = (
                f"the model does not run at {self._sizes.worded(refused)}, although its signature leaves {which} open"
            )

    def _further_styles(self, flags: int) -> Iterator[FeedStyle]:
        """Those after the first two, as far as this model has a use for them."""
        if any(_takes_large_values(ref, use) for ref, use in self._required):
            yield LARGE._replace(spread=self._large_spread)
        yield SHORT
        shares = max((_shares_of_edges(ref, use, self._kept[-1].feed) for ref, use in self._required), default=1)
        for share in range(1, _MAX_FEEDS):
            if share < shares or len(self._kept) < 2**flags:
                yield EDGES._replace(edges=share)

    def _add_empty_cache(self) -> None:
        """The first feed as a decoder's first call. Not every decoder takes one."""
        first = self._kept[0]
        if first.error is None and (bound := self._sizes.first_call(first.bound)) != first.bound:
            self._keep_if_good(self.draw(first.style, bound), first.style, bound)

    def _add_limits(self) -> None:
        """Feeds whose sizes lie beyond and at the constants that a model slices to or compares a size with."""
        if (base := self._kept[-1]).error:
            return
        limits = self._sizes.limits(base.bound)
        most = len(self._kept) + _MAX_EXTRA_FEEDS
        # The largest first: a feed beyond it is beyond the others too.
        for limit in sorted(limits, key=lambda limit: (not limits[limit], -limit.size)):
            for wanted in _sizes_around(limit):
                if len(self._kept) < most and not any(each.bound[limit.symbol] in wanted for each in self._kept):
                    self._add_at(limit, wanted, base, is_disputed=limits[limit])

    def _add_at(self, limit: SizeThreshold, wanted: range, base: _TriedFeed, is_disputed: bool) -> None:
        name, style = limit.symbol, base.style._replace(edges=None, values=self._kept[0].style.values)
        step = base.bound[name]  # if the model is particular about a size, a multiple of one that runs is the best bet
        preferred = [wanted[min(2, len(wanted) - 1)], wanted[0] + -wanted[0] % 32, wanted[0] + -wanted[0] % step]
        alike = [each for each, size in base.bound.items() if size == step and not self._sizes.is_batch(each)]
        for size in (size for size in dict.fromkeys(preferred) if size in wanted):
            for names in dict.fromkeys([(name,), tuple(sorted({name, *alike}))]):
                bound = self._sizes.fitted(base.bound | dict.fromkeys(names, size))
                is_affordable = self._cost(bound) <= _DISPUTE_BUDGET if is_disputed else self._can_afford(bound)
                if not (is_affordable and self._sizes.is_modest(bound)):
                    if is_disputed:
                        at = self._sizes.worded({name: limit.size})
                        self._remarks[name] = f"only one model has a limit at {at}, which is too large to seed"
                    return
                if self._keep_if_good(self.draw(style, bound), style, bound):
                    return

    def _add_varied_defaults(self) -> None:
        """One feed overrides them all. If the model cannot take that, it may take other floats and flags."""
        base = self._kept[0]
        safest = [(ref, use) for ref, use in self._variable if not dtypes.is_integer(_default(ref).dtype)]
        for inputs in filter(None, [self._variable, safest if len(safest) < len(self._variable) else []]):
            drawing = ValueGenerator(base.style, len(self._kept), base.bound, self._seed)
            varied = {ref.node.value_name: drawing.near(_default(ref).array, use) for ref, use in inputs}
            if self._keep_if_good({**base.feed, **varied}, base.style, base.bound):
                return

    def _add_untaken_branches(self) -> None:
        """Draws many feeds for a cheap model, and keeps the few on which a decision goes a way that it has not yet."""
        count = min(_MAX_SEARCHED, int(_SEARCH_BUDGET / 2 / self._cost(self._kept[0].bound)))
        if count < _MIN_SEARCHED:
            return
        own = {ref.node.value_name: ref.node.value_name for ref in self._module.inputs}
        models = [(self._module, own), *([(self._other, self._names)] if self._other else [])]
        most = len(self._kept) + _MAX_EXTRA_FEEDS
        for decisions in (Decisions(*model) for model in models):
            for kept in self._kept:
                decisions.missing -= self._new_outcomes(decisions, kept.feed)
            found = []
            for seed, (style, bound) in enumerate(islice(self._random_styles(), count if decisions.missing else 0)):
                feed = self.draw(style, bound, self._seed + 1 + seed)
                if outcomes := self._new_outcomes(decisions, feed):
                    found.append((outcomes, feed, style, bound))
                    if outcomes == decisions.missing:
                        break
            for _ in range(2 * _MAX_EXTRA_FEEDS):
                found.sort(key=lambda each: -decisions.weight(each[0] & decisions.missing))
                if len(self._kept) >= most or not found or not found[0][0] & decisions.missing:
                    break
                outcomes, feed, style, bound = found.pop(0)
                if self._keep_if_good(feed, style, bound):
                    decisions.missing -= outcomes

    def _new_outcomes(self, decisions: Decisions, feed: Feed) -> set[Outcome]:
        with suppress(ExecutionError, MemoryError), bounded_turns(_MIN_TURNS):
            return decisions.new_outcomes(feed) if decisions.missing else set()
        return set()

    def _random_styles(self) -> Iterator[tuple[FeedStyle, Bound]]:
        """They move whole tensors, for a branch often asks about a sum, a mean or a maximum."""
        random, base = np.random.default_rng(self._seed), self._kept[0]
        means = [0, 0, 3, -3, *(each * factor for each in self._constants[-4:] for factor in (1.13, -1.13, 0.87))]
        ran = [each.bound for each in self._kept if self._cost(each.bound) <= 4 * self._cost(base.bound)]
        while True:
            mean = float(random.choice(means))
            spread = float(random.choice([1, 1, 1e-3, 1e-3 if mean else 0]))
            edges = int(random.integers(8)) if random.random() < 0.25 else None
            style = FeedStyle(spread=spread, mean=mean, edges=edges, values=base.style.values, shuffled=True)
            bound = ran[random.integers(len(ran))]
            if random.random() < 0.3:
                bound = self._sizes.fitted(
                    {name: int(random.choice([1, 2, 4, 8, 16, size])) for name, size in bound.items()}
                )
            yield style, bound

    def _keep_if_good(self, feed: Feed, style: FeedStyle, bound: Bound) -> bool:
        if is_good := self._is_good(tried := self._try(feed, style, bound)):
            self._kept.append(tried)
        return is_good

    def _likely_sizes(self, style: FeedStyle) -> Bound:
        """If the first feed did not get the sizes that it wished for, a later one will hardly get smaller ones."""
        wished, first = next(self._sizes.candidates(style)), self._kept[0]
        if first.bound == next(self._sizes.candidates(first.style)):
            return wished
        return {name: size if self._sizes.is_batch(name) else first.bound[name] for name, size in wished.items()}

    def _can_afford(self, bound: Bound) -> bool:
        bounds = [bound, *(each.bound for each in self._kept)]
        return len(bounds) <= _MAX_FEEDS and sum(map(self._cost, bounds)) <= _BUDGET

    def _cost(self, bound: Bound) -> float:
        if (key := frozenset(bound.items())) not in self._estimates:
            flops, moved = costs(self._module, bound)[self._module.main.id]
            self._estimates[key] = flops.known / _FLOPS + moved.known / _BYTES + len(self._module.nodes) / _NODES
        return self._estimates[key]

    @cached_property
    def _program(self) -> Program:
        return Program(self._module)

    @cached_property
    def _max_turns(self) -> int | None:
        """Fewer for a dear model, so that giving up on a loop takes seconds."""
        if not self._may_not_end:
            return None
        return max(_MIN_TURNS, min(SEEDED_TURNS, int(2 * _BUDGET / self._cost(next(self._sizes.candidates(PLAIN))))))

    @cached_property
    def _may_not_end(self) -> bool:
        return may_not_end(self._module)

    @cached_property
    def _may_branch(self) -> bool:
        return any(isinstance(node.op, If) for node in self._module.nodes.values())

    @cached_property
    def _constants(self) -> list[float]:
        """Those that any float of either model is compared with or clamped to, by rising magnitude."""
        found = (number for ref in self._refs() for number in compared_constants(ref) if isinstance(number, float))
        return sorted({number for number in found if 0 < abs(number) <= MAX_THRESHOLD}, key=lambda x: (abs(x), x))

    @cached_property
    def _large_spread(self) -> float:
        """Large enough to reach each clamp. A model that computes in 16 bits would overflow inside, unseen."""
        kinds = {tensor.dtype for ref in self._refs() for tensor in types.tensors_in(ref.type)}
        if any(dtypes.is_float(dtype) and dtypes.bits(dtype) < 32 for dtype in kinds):
            return 8
        return max([LARGE.spread, *(2 * abs(number) for number in self._constants)])

    def _refs(self) -> Iterable[Ref]:
        return chain(self._module, self._other or ())


def may_not_end(module: Module) -> bool:
    """Whether it has a loop that only its condition ends, or a function that may call itself."""
    for ref in map(module.__getitem__, module.nodes):
        if isinstance(ref.op, Loop):
            count = ref.input(0)
            if count is None or max(getattr(count.type, "ints", None) or (0,)) > _ENDLESS_COUNT:
                return True
        elif isinstance(ref.op, Call) and not ref.as_a(Call).op_type and not isinstance(ref.operands[0].op, Fn):
            return True
    return False


def _lacks_kernel(error: Exception | None) -> bool:
    return error is not None and (isinstance(error, NoKernel) or isinstance(error.__cause__, NoKernel))


def _varies(ref: Ref, use: InputUse) -> bool:
    """Whether an input has a default that another value can safely replace."""
    if not ref.has_default or use.is_setting or use.sets_sizes or use.is_length:
        return False
    return _default(ref).dtype != dtypes.STRING and _default(ref).size <= _MAX_VARIED_DEFAULT


def _default(ref: Ref) -> Tensor:
    return known(ref.as_a(Var).default, "{} has a default", ref)


def _takes_large_values(ref: Ref, use: InputUse) -> bool:
    is_confined = use.tables or use.is_mask or use.is_setting or use.is_length or use.sets_sizes
    kinds = (tensor.dtype for tensor in types.tensors_in(ref.type))
    return not is_confined and any(
        dtypes.is_float(each) or (dtypes.is_integer(each) and each.itemsize > 1) for each in kinds
    )


def _shares_of_edges(ref: Ref, use: InputUse, feed: Feed) -> int:
    """How many feeds it takes for an input to hold all of its edge values."""
    value = feed[ref.node.value_name]
    if not isinstance(value, np.ndarray) or not value.size or use.is_mask or use.is_setting:
        return 1
    return math.ceil((len(use.words or edge_values(value.dtype, use)) + (2 if use.tables else 0)) / value.size)


def _sizes_around(limit: SizeThreshold) -> Iterator[range]:
    """Some feed should have a size in each of these ranges."""
    yield range(limit.size + 1, 1 << 31)
    if limit.is_tested:
        yield range(limit.size, limit.size + 1)
        if limit.size > 1:
            yield range(limit.size - 1, 0, -1)
