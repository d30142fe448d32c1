"""Comparing the values of a region before and after its rewrite."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from passlens.engine.analysis.effects import has_effect
from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance, compare, tensors_in
from passlens.engine.debug.verifying.region import RewriteRegion
from passlens.engine.debug.verifying.rounding import MeasuredRounding
from passlens.engine.debug.verifying.trial import failure
from passlens.engine.debug.verifying.verdict import Verdict, not_checked
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import Program
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED
from passlens.engine.execute.stand_ins import lacks_kernel
from passlens.engine.ir import Let, Module, Operator, Ref, Rewrite, Var, dtypes
from passlens.engine.ops import LinearQuantisation, Sigmoid


class RegionCheck:
    """Runs the region of a rewrite before and after it, from the same operands."""

    def __init__(
        self, rewrite: Rewrite, region: RewriteRegion, before: Module, after: Module, tolerance: Tolerance
    ) -> None:
        self.region = region
        self.before = before
        self.after = after
        self._tolerance = tolerance
        #: The nodes before the rewrite that are computed again, although their values may be known.
        self.inside = region.upstream(rewrite) & before.nodes.keys()
        self._sources = {id for id in self.inside if _is_source(before, id)}
        # A let that is run again binds its variable again, perhaps to another value.
        self._sources -= (bound := {before.nodes[id].inputs[1] for id in self.inside if isinstance(before[id].op, Let)})
        self.inside = (self.inside | bound) - self._sources

    def afresh(self, known: dict[int, Any]) -> tuple[Verdict, dict[int, Any]]:
        """The verdict, and the values before the rewrite. `known` gains the operands that had to be computed."""
        verdict, expected = self._from_operands(known, set())
        if verdict.differs:
            # One side may read a value that the other reads a copy of, and the two may be kept from different steps.
            wider = self._from_operands(known, self._operands_nearby())
            return wider if wider[0].holds else (verdict, expected)
        return verdict, expected

    def _operands_nearby(self) -> set[int]:
        """The nodes that only move or quantise data on the way into the region, on either side."""
        sides = (self.before, self.inside), (self.after, self.region.changed | {*self.region.results.values()})
        pending = [source for module, ids in sides for id in ids for source in module.nodes[id].inputs]
        found = set[int]()
        while pending:
            node = self.before.nodes.get(id := pending.pop())
            if node and id not in found and _copies(node.op):
                found.add(id)
                pending += node.inputs
        return found

    def _from_operands(self, known: dict[int, Any], recomputed: set[int]) -> tuple[Verdict, dict[int, Any]]:
        hidden = recomputed | self.inside | self.region.changed - self._sources
        results, operands = self.region.results, _MaskedValues(known, hidden)

        def keep(id: int, value: Any) -> None:
            if id not in self.inside and not holds_function(value):
                known.setdefault(id, value)

        try:
            expected = CheckingProgram(self.before).evaluate(results, operands, keep, SEED)
        except ExecutionError as error:
            return not_checked(error), {}
        try:
            found = CheckingProgram(self.after).evaluate(results.values(), operands, seed=SEED)
        except ExecutionError as error:
            return self._unless_unknown(failure(error)), expected
        return self.compare(expected, found, operands), expected

    def compare(self, expected: Mapping[int, Any], found: Mapping[int, Any], operands: Mapping[int, Any]) -> Verdict:
        """Compare the values before and after the rewrite.

        A tolerance that the user states is for the outputs. It can only excuse a rewrite, never accuse one.
        """
        names = {old: f"{self.before[old]}" for old in self.region.results}
        if len(set(names.values())) < len(names):
            names = {old: f"{name} (%{old})" for old, name in names.items()}

        def compute(program: Program) -> dict[str, Any]:
            values = program.evaluate(names, operands, lambda id, value: None, SEED)
            return {names[id]: value for id, value in values.items()}

        old = {names[id]: expected[id] for id in names}
        new = {names[id]: _overflowing_alike(expected[id], found[self.region.results[id]]) for id in names}
        keeps_sigmoid = any(isinstance(ref.op, Sigmoid) for ref in self._made())
        rounding = MeasuredRounding(
            lambda: CheckingProgram(self.before), compute, old, given=operands, exact_sigmoid=keeps_sigmoid
        )
        verdict = compare(old, new, DEFAULT, rounding)
        if verdict.differs and self._tolerance != DEFAULT and (stated := compare(old, new, self._tolerance)).holds:
            return stated
        return self._unless_unknown(verdict._replace(warnings=()))

    def _made(self) -> Iterator[Ref]:
        """The nodes of the region after the rewrite."""
        return (self.after[id] for id in self.inside | self.region.changed if id in self.after.nodes)

    def _unless_unknown(self, verdict: Verdict) -> Verdict:
        """A stand-in does not compute what its operator does, so it cannot judge a rewrite of that operator."""
        if not verdict.differs:
            return verdict
        old = {ref.op for ref in map(self.before.__getitem__, self.inside) if lacks_kernel(ref)}
        lone = old ^ {ref.op for ref in self._made() if lacks_kernel(ref)}
        return not_checked(f"it rewrites {min(op.label for op in lone)}, an unknown operator") if lone else verdict


class _MaskedValues(Mapping[int, Any]):
    """A view of some values that hides those of some ids."""

    def __init__(self, values: Mapping[int, Any], hidden: set[int]) -> None:
        self._values, self._hidden = values, hidden

    def __getitem__(self, id: int) -> Any:
        if id in self._hidden:
            raise KeyError(id)
        return self._values[id]

    def __iter__(self) -> Iterator[int]:
        return (id for id in self._values if id not in self._hidden)

    def __len__(self) -> int:
        return len(self._values) - len(self._hidden & self._values.keys())

    def __bool__(self) -> bool:
        return True


def _overflowing_alike(expected: Any, found: Any) -> Any:
    """float16 overflows on the way to ordinary results, and a rewrite may avoid that. Those elements pass."""
    are_alike = type(expected) is np.ndarray is type(found) and expected.shape == found.shape
    if not (are_alike and expected.dtype == found.dtype == dtypes.FLOAT16):
        return found
    return np.where(np.isfinite(expected), found, expected)


def says_nothing(values: Mapping[Any, Any]) -> bool:
    """Whether there are tensors, and each is empty or all NaN. A wrong rule would give the same."""
    tensors = [array for _, array in tensors_in(values)]
    return bool(tensors) and all(
        not array.size or (dtypes.is_float(array.dtype) and np.isnan(array.flat[0]) and np.isnan(array).all())
        for array in tensors
    )


def holds_function(value: Any) -> bool:
    return type(value) is not np.ndarray and (
        any(map(holds_function, value)) if type(value) is tuple else callable(value)
    )


def _copies(op: Operator) -> bool:
    return op.rearranges or op.moves_data or isinstance(op, LinearQuantisation)


def _is_source(module: Module, id: int) -> bool:
    """Whether a node's value cannot be had again from its operands."""
    node = module.nodes[id]
    return isinstance(node.op, Var) or has_effect(module, node)
