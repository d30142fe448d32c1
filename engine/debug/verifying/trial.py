"""One feed, run through the steps of a run by one judge."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance, compare, tensors_in
from passlens.engine.debug.verifying.feeds.contradicted_sizes import overruled_names
from passlens.engine.debug.verifying.feeds.pairing import paired
from passlens.engine.debug.verifying.judges import INPUT, Judge, ModuleJudge, Outputs, fields
from passlens.engine.debug.verifying.rounding import MeasuredRounding, WithApproximations
from passlens.engine.debug.verifying.verdict import Status, Verdict, not_checked, over_feeds
from passlens.engine.errors import ExecutionError, NoKernel
from passlens.engine.execute import Observer, Program, TooManyIterations, bounded_turns
from passlens.engine.execute.feeds import Feed, output_types
from passlens.engine.execute.machine import SEEDED_TURNS
from passlens.engine.ir import ANY, TensorType, Type
from passlens.engine.ir.operator import CUSTOM_OPERATORS
from passlens.engine.rewrite import LOSSY
from passlens.engine.runners import EXECUTOR, LoadError, Runtime, RuntimeTimeout, time_limit

_KEPT_RESULTS = 3
#: A user's feed may need a long loop, but a wrong rewrite must not hang the check.
_GIVEN_TURNS = 2_000_000
#: A runtime gets this many seconds for a step, and this many times what it took for the input.
_PATIENCE = 30
#: Runtimes requantise in different ways, so their quantised outputs may be this many steps apart.
STEPS_ACROSS_RUNTIMES = 2


class Trial:
    """The outputs that one judge computes on one feed, and the verdicts on them."""

    def __init__(
        self, modules: ModuleJudge, judge: Judge, feed: Feed, seeded: bool, tolerance: Tolerance = DEFAULT
    ) -> None:
        self.modules, self.judge, self.run = modules, judge, modules.run
        self.feed, self.seeded, self.tolerance = feed, seeded, tolerance
        self._results: dict[int, Outputs | ExecutionError] = {}
        self._rounding: tuple[int, MeasuredRounding] | None = None
        self._seconds = 1.0 if seeded else None

    def by(self, judge: Judge) -> Trial:
        """The same feed under another judge."""
        return self if judge is self.judge else Trial(self.modules, judge, self.feed, self.seeded, self.tolerance)

    @contextmanager
    def bounded(self) -> Iterator[None]:
        """In this block, a loop that does not end raises an ExecutionError."""
        seconds = self._seconds and _PATIENCE * max(self._seconds, 1)
        turns = SEEDED_TURNS if self.seeded else _GIVEN_TURNS
        may_not_end = any(map(self.modules.may_not_end, (0, len(self.run))))
        with bounded_turns(turns if may_not_end else None), time_limit(seconds if may_not_end else None):
            yield

    def observe(self, step: int, observer: Observer | None) -> Outputs | ExecutionError:
        """Run a step in the executor, whoever the judge is."""
        try:
            with self.bounded():
                return self.modules.outputs(step, self.feed, observer)
        except ExecutionError as error:
            return error

    def outputs(self, step: int) -> Outputs | ExecutionError:
        """The outputs of a step, or what stopped them."""
        step = INPUT if step == 0 and self.judge is self.modules else step
        if step not in self._results:
            for stale in [each for each in self._results if each != INPUT][:-_KEPT_RESULTS]:
                del self._results[stale]
            began = time.monotonic()
            try:
                self._refuse_endless_loop(step)
                with self.bounded():
                    self._results[step] = self.judge.outputs(step, self.feed)
            except ExecutionError as error:
                self._results[step] = error
            if step == INPUT:
                self._seconds = time.monotonic() - began
        return self._results[step]

    def _refuse_endless_loop(self, step: int) -> None:
        """The executor notices one by counting. On the user's feed, a runtime has no time limit for the input."""
        is_in_doubt = (self.seeded or step == INPUT) and self.judge.runners[1] is not EXECUTOR
        if (
            is_in_doubt
            and self.modules.may_not_end(step)
            and isinstance(outcome := self.observe(step, None), TooManyIterations)
        ):
            raise outcome

    def between(self, first: int, last: int) -> Verdict:
        """Whether the outputs of two steps agree."""
        run, start = self.run, max(first, 0)
        lossy = [record.name for record in run.passes_between(start, last) if record.fidelity is LOSSY]
        if lossy and run.module_at(start).signature != run.module_at(last).signature:
            return not_checked(f"{lossy[0]} changes the model's inputs")
        verdict = self._compared(first, last)
        if verdict.differs and self.judge.runners[1] is EXECUTOR and (reason := self.unmatched_operator(start, last)):
            return not_checked(reason)
        if verdict.differs and (names := overruled_names(run.start, self.feed)):
            return verdict.noting(
                f"the run took all sizes called {min(names)} to be equal, and in these inputs they are not; "
                "run it again with them as --inputs, or inputs= in Python"
            )
        return verdict.noting(f"{lossy[0]} is lossy") if verdict.differs and lossy else verdict

    def unmatched_operator(self, first: int, last: int) -> str:
        """Why stand-ins keep the executor from comparing two steps, if they do."""
        before, after = map(self.modules.unknown_operators, (first, last))
        lone = [(before | after)[key] for key in before.keys() ^ after.keys()]
        return f"the unknown operator {min(lone)} was added, removed or given other attributes" if lone else ""

    def lacking_kernel(self, step: int) -> str:
        """The reason, if a runtime refuses a step because it has no kernel for a user's operator."""
        runner = self.judge.runners[step != INPUT]
        if not (CUSTOM_OPERATORS and isinstance(runner, Runtime)):
            return ""
        names = {node.op.custom for node in self.run.module_at(max(step, 0)).nodes.values() if node.op.custom}
        if not names or not isinstance(refusal := self.outputs(step), LoadError):
            return ""
        named = [f"{name.domain}.{name.op_type}" for name in sorted(names) if name.op_type in str(refusal)]
        return f"{runner.title} has no kernel for your operator {named[0]}" if named else ""

    def rounding(self, step: int) -> MeasuredRounding:
        """How far rounding moves the outputs of a step."""
        step = INPUT if step == 0 and self.judge is self.modules else step
        if self._rounding is None or self._rounding[0] != step:
            compute = partial(self._computed, step)
            plain = self._flat_outputs(step) if self.judge is self.modules else None
            measured = MeasuredRounding(lambda: self.modules.program(step), compute, plain, self._is_across(step))
            self._rounding = step, measured
        return self._rounding[1]

    def _computed(self, step: int, program: Program) -> Outputs:
        """What a program gives on the feed, under the names of the outputs of `step`."""
        if self.judge.runners[1] is not EXECUTOR and self.modules.unknown_operators(step):
            raise ExecutionError("a stand-in does not round as the runtime's own kernel does")
        with self.bounded():  # an observer makes a fused function run node by node
            outputs = self.modules.outputs_of(program, self.feed, lambda id, value: None)
        return _aligned(self._flat_outputs(step), outputs)

    def sensitivity(self, step: int) -> float:
        """The largest relative change of an output under rounding alone."""
        rounding = self.rounding(step)
        while not rounding.is_telling and rounding.measure_again():
            pass
        numbers = ((name, array) for name, array in tensors_in(self._flat_outputs(step)) if array.dtype.kind in "fiu")
        sizes = {name: np.nan_to_num(np.abs(array.ravel().astype(float)), posinf=0) for name, array in numbers}
        return max(
            (
                float((moved / (size + (size.mean() or 1))).max())
                for name, size in sizes.items()
                if size.size and (moved := rounding.of(name)) is not None and moved.shape == size.shape
            ),
            default=0,
        )

    def _flat_outputs(self, step: int) -> Outputs:
        outputs = self.outputs(step)
        return {} if isinstance(outputs, ExecutionError) else dict(fields(outputs.items()))

    def _is_across(self, step: int) -> bool:
        return step == INPUT and self.judge.runners[0] is not self.judge.runners[1]

    def _compared(self, step: int, other: int) -> Verdict:
        if isinstance(expected := self.outputs(step), ExecutionError):
            advice = (
                "; give inputs on which it ends" if isinstance(expected, TooManyIterations | RuntimeTimeout) else ""
            )
            return not_checked(f"the model does not run: {expected}{advice}")
        if isinstance(found := self.outputs(other), ExecutionError):
            return not_checked(reason) if (reason := self.lacking_kernel(other)) else failure(found)
        has_tuples, expected = tuple in map(type, expected.values()), self._flat_outputs(step)
        if has_tuples:  # a file numbers their fields anew
            found = dict(zip(expected, (value for _, value in fields(found.items())), strict=False))
        steps = dict.fromkeys(self._quantised_outputs(expected), STEPS_ACROSS_RUNTIMES) if self._is_across(step) else {}
        within = partial(compare, expected, _aligned(expected, found), self.tolerance, steps=steps)
        verdict = within(self.rounding(step))
        if verdict.differs and self.judge is not self.modules and self._approximates(other):
            program = partial(self.modules.program, other)
            return within(WithApproximations(self.rounding(step), program, partial(self._computed, step)))
        return verdict

    def _approximates(self, step: int) -> bool:
        return any(node.op.absolute_error for node in self.run.module_at(max(step, 0)).nodes.values())

    def _quantised_outputs(self, expected: Outputs) -> Iterator[str]:
        result_types = output_types(self.run.start).values()
        return (name for name, type_ in zip(expected, result_types, strict=False) if getattr(type_, "quant", None))


def over_trials(trials: Sequence[Trial], outcomes: Sequence[Verdict]) -> Verdict:
    """The verdict on all feeds. A seeded feed that could not be checked is passed over, but none of the user's is."""
    verdict = over_feeds(outcomes)
    for number, (trial, own) in enumerate(zip(trials, outcomes, strict=True), 1):
        if verdict.holds and own.status is Status.NOT_CHECKED and not trial.seeded:
            return not_checked(f"on your feed {number}, {own.reason}")
    return verdict


def failure(error: ExecutionError) -> Verdict:
    """The verdict on something that ran before a change and does not after it."""
    if isinstance(error.__cause__, NoKernel):
        return not_checked(error)
    return Verdict(Status.DIFFERS, reason=str(error) if isinstance(error, LoadError) else f"it no longer runs: {error}")


def output_pairs(expected: Outputs, found: Outputs) -> dict[str, str]:
    """For each expected output, its name among those found. Renamed ones pair by their types, and then by order."""
    pairs = paired(*([(name, _type_of(value)) for name, value in side.items()] for side in (expected, found)))
    unpaired = [name for name in found if name not in set(pairs.values())] if len(pairs) < len(expected) else []
    return pairs | dict(zip([name for name in expected if name not in pairs], unpaired, strict=False))


def _aligned(expected: Outputs, found: Outputs) -> Outputs:
    """`found`, with its tuples spread out, under the names of `expected`."""
    flat = dict(fields(found.items()))
    return {name: flat[other] for name, other in output_pairs(expected, flat).items()}


def _type_of(value: Any) -> Type:
    return TensorType(value.dtype, value.shape) if isinstance(value, np.ndarray) else ANY
