"""Running the whole model at steps of a run, on one feed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from passlens.engine.debug.verifying.comparison import MODEL_TOLERANCE, Status, Verdict, compare, not_checked
from passlens.engine.debug.verifying.feeds.inputs import Feed, Inputs, as_feeds
from passlens.engine.debug.verifying.feeds.overruling import overruled_names
from passlens.engine.errors import ExecutionError, NoKernel
from passlens.engine.execute import Observer, Program, checked_feed
from passlens.engine.ir import Family, Module
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.rewrite import LOSSY

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording

#: Random operators draw the same numbers on both sides of a comparison.
SEED = 0
#: The relative noise with which a model's sensitivity is measured: some ten roundings of a float32.
_NOISE, _GAIN = 6e-7, 20
_MARGIN = 4
_KEPT_RESULTS = 3


class Programs:
    """The steps of a run, ready to execute. Only the last is kept, because each holds a copy of the weights."""

    def __init__(self, run: Recording) -> None:
        self.run, self._cursor = run, run.cursor()
        self._program: Program | None = None

    def at(self, step: int) -> Program:
        """It is good until another is asked for."""
        if self._program is None or step != self._cursor.step:
            self._program = Program(self._cursor.seek(step))
        return self._program

    def release(self) -> None:
        self._program = None


class Trial:
    """A feed that does not fit the model is refused at once, with an ExecutionError."""

    def __init__(self, programs: Programs, feed: Feed) -> None:
        checked_feed(programs.run.start, feed)
        self.programs, self.run, self.feed = programs, programs.run, feed
        self._results: dict[int, Mapping[str, Any] | ExecutionError] = {}
        self._sensitivity: dict[int, float] = {}

    def execute(self, step: int, observe: Observer | None = None) -> Mapping[str, Any] | ExecutionError:
        """The outputs of a step, or what stopped them."""
        return _outcome(self.programs.at(step), self.feed, observe)

    def judge_export(self, written: Program) -> Verdict:
        """Whether the run's result gives the same as ONNX, in which each field of a tuple is an input or an output."""
        step = len(self.run)
        expected, found = self.outputs(step), _outcome(written, dict(_fields(self.feed.items())))
        if isinstance(expected, dict) and isinstance(found, dict) and tuple in map(type, expected.values()):
            fields = iter(found.values())
            found = {name: _regrouped(value, fields) for name, value in expected.items()}
        return self._judge(step, found)

    def outputs(self, step: int) -> Mapping[str, Any] | ExecutionError:
        if step not in self._results:
            for stale in [each for each in self._results if each][:-_KEPT_RESULTS]:
                del self._results[stale]
            self._results[step] = self.execute(step)
        return self._results[step]

    def between(self, first: int, last: int) -> Verdict:
        """Whether the outputs of two steps agree."""
        lossy = [record.name for record in self.run.passes_between(first, last) if record.fidelity is LOSSY]
        if lossy and _inputs(self.run.module_at(first)) != _inputs(self.run.module_at(last)):
            return not_checked(f"{lossy[0]} changes the model's inputs")
        verdict = self._judge(first, self.outputs(last))
        if verdict.differs and (names := overruled_names(self.run.start, self.feed)):
            return verdict.noting(
                f"the run took all sizes called {min(names)} to be equal, and in these inputs they are not; "
                "run it again with them as --inputs, or inputs= in Python"
            )
        return verdict.noting(f"{lossy[0]} is lossy") if verdict.differs and lossy else verdict

    def _judge(self, step: int, found: Mapping[str, Any] | ExecutionError) -> Verdict:
        """Whether `found` is what `step` gives, as closely as the model's sensitivity to rounding lets one expect."""
        expected = self.outputs(step)
        if isinstance(expected, ExecutionError):
            return not_checked(f"the model does not run: {expected}")
        if isinstance(found, ExecutionError):
            return failure(found)
        verdict = compare("", expected, found, MODEL_TOLERANCE)
        if verdict.differs and verdict.error <= self.rounding(step) > MODEL_TOLERANCE:
            moved = self.sensitivity(step)
            reason = f"the model amplifies rounding, which alone moves its outputs by {moved:.1e}"
            return Verdict(Status.WITHIN_TOLERANCE if moved < 1 else Status.NOT_CHECKED, verdict.worst, reason)
        return verdict

    def rounding(self, step: int) -> float:
        """The largest error in the outputs that rounding could explain."""
        return _MARGIN * max(self.sensitivity(step), 5 * _NOISE)

    def sensitivity(self, step: int) -> float:
        """How far the outputs move under rounding alone."""
        if step not in self._sensitivity:
            slight, strong = (self._shaken(step, _NOISE * gain) for gain in (1, _GAIN))
            # In a quantised model one flipped rounding is a whole step. Slight noise may happen to flip none, but
            # stronger noise then moves the outputs out of all proportion.
            self._sensitivity[step] = strong if strong > _GAIN**2 * max(slight, _NOISE) else slight
        return self._sensitivity[step]

    def _shaken(self, step: int, spread: float) -> float:
        expected = self.outputs(step)
        found = self.execute(step, _noise(self.programs.at(step).module, spread))
        return 0 if isinstance(found, ExecutionError) else compare("", expected, found, MODEL_TOLERANCE).error


def trials_of(run: Recording, inputs: Inputs) -> list[Trial]:
    """A trial of each feed. One that had to be run to be seeded keeps its outputs."""
    refuse_broken(run.start, run.result)
    programs, tried = Programs(run), dict[int, Trial]()

    def attempt(feed: Feed) -> Mapping[str, Any]:
        trial = Trial(programs, feed)
        if isinstance(outputs := trial.outputs(0), ExecutionError):
            raise outputs
        tried[id(feed)] = trial
        return outputs

    return [tried.get(id(feed)) or Trial(programs, feed) for feed in as_feeds(run.start, inputs, attempt)]


def failure(error: ExecutionError) -> Verdict:
    """The verdict on something that ran before a change and does not after it."""
    if isinstance(error.__cause__, NoKernel):
        return not_checked(error)
    return Verdict(Status.DIFFERS, reason=f"it no longer runs: {error}")


def _outcome(program: Program, feed: Feed, observe: Observer | None = None) -> Mapping[str, Any] | ExecutionError:
    names = {ref.node.value_name for ref in program.module.inputs}  # a pass may have dropped one
    try:
        return program.run({name: value for name, value in feed.items() if name in names}, observe, SEED)
    except ExecutionError as error:
        return error


def _fields(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, value in named:
        if type(value) is tuple:
            yield from _fields((f"{name}.{index}", field) for index, field in enumerate(value))
        else:
            yield name, value


def _regrouped(like: Any, fields: Iterator[Any]) -> Any:
    return tuple(_regrouped(each, fields) for each in like) if type(like) is tuple else next(fields, None)


def _noise(module: Module, spread: float) -> Observer:
    """Disturbs the floats that arithmetic makes. Whole numbers stay, since they may be sizes, masks or indices."""
    random = np.random.default_rng(SEED)

    def disturb(id: int, value: Any) -> Any:
        op = module.nodes[id].op
        rounds = op.computes and op.family not in (Family.MOVEMENT, Family.OTHER)
        if not rounds or not isinstance(value, np.ndarray) or value.dtype.kind != "f" or not value.ndim:
            return None
        factors = 1 + max(spread, float(np.finfo(value.dtype).eps)) * (2 * random.random(value.shape, np.float32) - 1)
        return np.where(value == np.rint(value), value, (value * factors).astype(value.dtype, copy=False))

    return disturb


def _inputs(module: Module) -> object:
    return [(ref.node.value_name, ref.type) for ref in module.inputs]
