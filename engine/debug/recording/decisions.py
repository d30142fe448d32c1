"""The attempts of a pass that is not made of rules, found by running it again on the module that it was given."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from passlens.engine.debug.recording.recorder import PassRecord
from passlens.engine.driver import Outcome, recorded_attempts
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Module, Rewrite
from passlens.engine.rewrite import PassContext


class _Replay:
    """Lets through only the rewrites that the run made, so that its skips and its end hold again."""

    def __init__(self, rewrites: Sequence[Rewrite]) -> None:
        self.awaited, self.is_same = [*reversed(rewrites)], True

    def allows(self, rule: str, root: int) -> bool:
        return bool(self.awaited) and (self.awaited[-1].rule, self.awaited[-1].root) == (rule, root)

    def record(self, rewrite: Rewrite) -> None:
        self.is_same &= self.awaited.pop().after.keys() == rewrite.after.keys()


def replayed_outcomes(record: PassRecord, module: Module, rewrites: Sequence[Rewrite]) -> dict[int, list[Outcome]]:
    """The last outcome of each decision at each place, by the id of each node that it is about.

    There are none unless the pass makes the same `rewrites` again, which another version or another hook may not.
    """
    module.recorder = replay = _Replay(rewrites)
    context = (record.context or PassContext()).changed(instruments=())
    with context, recorded_attempts() as outcomes, suppress(PasslensError):  # a pass that failed has reasons too
        record.pass_.transform(module)
    by_node: dict[int, list[Outcome]] = {}
    last = {(each.decide.__name__, each.nodes): each for each in outcomes}
    for outcome in last.values() if replay.is_same and not replay.awaited else ():
        for ref in outcome.nodes:
            by_node.setdefault(ref.id, []).append(outcome)
    return by_node
