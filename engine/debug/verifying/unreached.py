"""Checking a rewrite that no feed reaches, such as one in a branch that is never taken, on values made for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from passlens.engine.debug.verifying.feeds.inputs import seeded_values, sizes_of
from passlens.engine.debug.verifying.judges import renamed
from passlens.engine.debug.verifying.region import RewriteRegion
from passlens.engine.debug.verifying.region_check import RegionCheck, says_nothing
from passlens.engine.debug.verifying.trial import Trial
from passlens.engine.debug.verifying.verdict import EXACT, Verdict, not_checked, over_feeds
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.feeds import inputs_by_id
from passlens.engine.ir import Const, Fn, Global, Let, Module, Ref, Structure, TensorType, Var
from passlens.engine.ir.module import reachable

_DRAWS = 4
#: A branch may be untaken because it is too large to run.
_MAX_ELEMENTS = 1 << 27


class UnreachedRewrites:
    """Checks the rewrites that no feed reaches.

    The region of each is run as if its branch were taken, on each feed. Failing that, its operands are seeded.

    Steps must be checked in order.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._trials, self._run = trials, trials[0].run
        self._before, self._after = self._run.cursor(), self._run.cursor()
        #: For each feed, the values that were computed for earlier steps, by id.
        self._known: list[dict[int, Any]] = [{} for _ in trials]

    def check(self, step: int) -> tuple[Verdict, Mapping[int, Any]]:
        """The verdict, and if it differs, the values on which it does."""
        for passed in self._run.trace[self._before.step : step - 1]:
            for known in self._known:
                for id in known.keys() & passed.after.keys():
                    del known[id]
        rewrite, before, after = self._run.trace[step - 1], self._before.seek(step - 1), self._after.seek(step)
        region = RewriteRegion.of(rewrite, before, after) or RewriteRegion.of_values(rewrite, before, after)
        if not region.results:
            return not_checked("no feed reaches it, and it has no value of its own to compare"), {}
        check = RegionCheck(rewrite, region, before, after, self._trials[0].tolerance)
        verdicts, is_proven = list[Verdict](), False
        for attempts in self._as_if_taken(check), self._seeded(check):
            for known in attempts:
                with self._trials[0].bounded():
                    verdict, expected = check.afresh(known)
                if verdict.differs:
                    return verdict, dict(known)
                verdicts.append(verdict)
                is_proven = is_proven or (verdict.holds and not says_nothing(expected))
            if is_proven:
                break
        if not any(verdict.holds for verdict in verdicts) and _can_never_run(before, region):
            return EXACT.noting("this code cannot run on any input"), {}
        verdict = over_feeds(verdicts or [not_checked("no values can be made for it")])
        return verdict if verdict.holds else not_checked(f"no feed reaches it, and {verdict.reason}"), {}

    def _as_if_taken(self, check: RegionCheck) -> Iterator[dict[int, Any]]:
        """What the model would compute for the region. Only the parameters of loop bodies and functions are seeded."""
        before = check.before
        for number, (trial, known) in enumerate(zip(self._trials, self._known, strict=True)):
            with suppress(ExecutionError):
                known.update(inputs_by_id(before, renamed(trial.feed, self._run.start, before)))
                needed = _upstream(before, check, known)
                if all(_is_moderate(ref) for ref in needed):
                    opened = {scope for ref in needed if isinstance(ref.op, Structure) for scope in ref.op.scopes}
                    free = [ref for ref in needed if _is_parameter(ref) and ref.scope not in opened]
                    known.update(seeded_values(free, number, sizes_of(self._run.start, trial.feed)))
                    yield known

    def _seeded(self, check: RegionCheck) -> Iterator[dict[int, Any]]:
        inside = _with_bodies(check.before, check.inside)
        if all(_is_moderate(check.before[id]) for id in inside):
            reads = {id for each in inside for id in check.before.nodes[each].inputs if id}
            reads |= {id for each in check.region.changed for id in check.after.nodes[each].inputs if id}
            reads |= {id for id in check.region.results.values() if id not in check.region.changed}
            edge = (check.before[id] for id in sorted((reads - inside) & check.before.nodes.keys()))
            operands = [ref for ref in edge if not isinstance(ref.op, (Const, Global))]
            for number in range(_DRAWS):
                with suppress(ExecutionError):
                    yield seeded_values(operands, number)


def _upstream(module: Module, check: RegionCheck, known: Mapping[int, Any]) -> list[Ref]:
    """The nodes that must run for the region, given the `known` values."""

    def must_run(id: int) -> bool:
        return bool(id) and (id not in known or id in check.inside)

    def sources(id: int) -> Iterator[int]:
        bound = (let.node.inputs[0] for let in _binders(module[id]))
        return filter(must_run, (*module.nodes[id].inputs, *bound))

    return [module[id] for id in sorted(reachable(filter(must_run, [*check.region.results, *check.inside]), sources))]


def _with_bodies(module: Module, ids: set[int]) -> set[int]:
    """These nodes, and those in the branches and bodies that they open."""
    found, opened, pending = set(ids), set[object](), list(ids)
    while pending:
        node = module.nodes[pending.pop()]
        opened.update(node.op.scopes if isinstance(node.op, Structure) else ())
        for id in node.inputs:
            if id and id not in found and (module.nodes[id].scope in opened or isinstance(module[id].op, Fn)):
                found.add(id)
                pending.append(id)
    return found


def _binders(variable: Ref) -> list[Ref]:
    return [user for user in variable.users if isinstance(user.op, Let) and user.node.inputs[1] == variable.id]


def _is_parameter(ref: Ref) -> bool:
    return isinstance(ref.op, Var) and not _binders(ref)


def _is_moderate(ref: Ref) -> bool:
    size = ref.type.size if isinstance(ref.type, TensorType) else None
    return not isinstance(size, int) or size <= _MAX_ELEMENTS or (ref.is_const and ref.tensor.derivation is None)


def _can_never_run(module: Module, region: RewriteRegion) -> bool:
    """Whether the types prove that the region, or something that it waits for, fails."""
    return any(module[id].misfits for id in module.post_order(region.results))
