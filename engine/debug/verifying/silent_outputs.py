"""Outputs that prove nothing, because they are empty, NaN or one constant on every feed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from passlens.engine.debug.verifying.comparison import tensors_in
from passlens.engine.debug.verifying.judges import INPUT
from passlens.engine.debug.verifying.trial import Trial, output_pairs
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.feeds import output_nodes
from passlens.engine.ir import Array, Ref, TensorType, dtypes

_MOST_WARNINGS = 3


class SilentOutput(NamedTuple):
    """An output that proves nothing, and why."""

    name: str
    #: The id of the node that gives it.
    node: int
    #: What it always is.
    state: str

    def __str__(self) -> str:
        return f"the output {self.name} is {self.state} on every feed"


def silent_outputs(trials: Sequence[Trial], step: int) -> list[SilentOutput]:
    """The outputs of a step whose counterparts in the original model say nothing."""
    ends, values = output_nodes(trials[0].run.module_at(step)), dict[str, list[Array]]()
    for trial in trials:
        expected, found = trial.outputs(INPUT), trial.outputs(step)
        if not isinstance(expected, ExecutionError) and not isinstance(found, ExecutionError):
            for old, new in output_pairs(expected, found).items():
                values.setdefault(new, []).extend(array for _, array in tensors_in({old: expected.get(old)}))
    states = ((name, _state(arrays)) for name, arrays in values.items() if name in ends and not _is_known(ends[name]))
    return [SilentOutput(name, ends[name].id, state) for name, state in states if state]


def silent_warnings(trials: Sequence[Trial], step: int) -> list[str]:
    return [f"{output}, so it proves nothing" for output in silent_outputs(trials, step)[:_MOST_WARNINGS]]


def _is_known(ref: Ref) -> bool:
    """Whether the output cannot be anything else."""
    type_ = ref.type
    return isinstance(type_, TensorType) and (type_.size == 0 or (type_.values is not None and not ref.is_const))


def _state(arrays: Sequence[Array]) -> str:
    filled = [array for array in arrays if array.size]
    if not filled:
        return "empty"
    numbers = [array[~np.isnan(array)] if dtypes.is_float(array.dtype) else array.ravel() for array in filled]
    numbers = [array for array in numbers if array.size]
    if not numbers:
        return "NaN"
    first = numbers[0][0]
    is_constant = sum(array.size for array in numbers) > 1 and all((array == first).all() for array in numbers)
    return f"all {first}" if is_constant else ""
