"""The first node that goes wrong in a model whose relation to the original nobody recorded.

A node is right if the original computes its value anywhere. Others need not be wrong: an optimiser makes new values on
the way to old ones. So the search keeps to the nodes that lead to a wrong output through no right node, and among the
earliest of those it prefers one that leads to nothing right at all.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from passlens.engine.analysis.calls import callees_first
from passlens.engine.debug.comparison import MODEL_TOLERANCE, compare, tolerance_for
from passlens.engine.debug.fingerprints import Fingerprint, FingerprintIndex, fingerprint
from passlens.engine.debug.trial import Trial
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import output_names
from passlens.engine.ir import Fn, Global, Item, Let, Module, Ref, TensorType, Tuple, Var
from passlens.engine.ir.module import is_counted

if TYPE_CHECKING:
    from passlens.engine.debug.run import Step

_TOLERANCE = 3e-4
#: An error this many times that of a node's operands began at the node. Less may be theirs, amplified.
_JUMP = 30
_ROUNDING = 2e-6
_SEARCHES_FOR_KIN = 200


def first_wrong_node(trial: Trial, step: Step) -> Ref | None:
    """A node of `step.after`. None if no node is to blame, as when an output is missing."""
    before, after = step.before, step.after
    (expected, theirs, _), (found, ours, ran) = (_observed(trial, module) for module in (before, after))
    if isinstance(found, ExecutionError):
        return next(
            (ref for ref in after if is_counted(ref.node) and ref.id not in ran and ref.scope is after.main.op.scope),
            None,
        )
    assert not isinstance(expected, ExecutionError)
    names, result = output_names(after), after.result
    wrong = [
        name
        for name in names
        if name in expected and compare(name, expected[name], found[name], MODEL_TOLERANCE).differs
    ]
    ends = [
        result.node.inputs[names.index(name)] if len(names) > 1 and result.is_a(Tuple) else result.id for name in wrong
    ]
    tolerance = max(
        _TOLERANCE,
        min(trial.sensitivity(step.number - 1) / 4, 0.05) if trial.sensitivity(step.number - 1) > 0.01 else 0,
    )
    search = _Search(step, FingerprintIndex(theirs.values()), ours, ran, tolerance)
    culprit = search.culprit(ends) if ends else None
    while culprit and culprit.is_a(Item) and not culprit.operands[0].is_a(Var):
        culprit = culprit.operands[0]
    return culprit


def _observed(
    trial: Trial, module: Module
) -> tuple[Mapping[str, Any] | ExecutionError, dict[int, Fingerprint], set[int]]:
    """A node that runs often is taken on its first turn, before a fault has come round to its operands."""
    prints, ran = {}, set()

    def note(id: int, value: Any) -> None:
        if id not in ran:
            ran.add(id)
            if found := fingerprint(value):
                prints[id] = found

    return trial.execute(module, note), prints, ran


class _Search:
    def __init__(
        self, step: Step, original: FingerprintIndex, prints: dict[int, Fingerprint], ran: set[int], tolerance: float
    ) -> None:
        self._module, self._original, self._prints, self._tolerance = step.after, original, prints, tolerance
        self._diff = step.diff
        self._sources = _data_flow(step.after, ran)
        self._error = cache(lambda id: original.distance(prints[id]))
        self._searches = 0

    def culprit(self, ends: list[int]) -> Ref:
        cone = self._upstream(ends)
        healed = self._healed()
        edited = {*self._diff.changed.values()}
        fed = self._fed_by_inputs()
        tainted: set[int] = set()  # wrong beyond doubt, or downstream of such a node
        akin, firsts = set(), []
        for id in cone:
            if not tainted.isdisjoint(self._sources[id]):
                tainted.add(id)
            elif self._is_computed(id):
                if self._is_akin(id):
                    akin.add(id)
                    continue
                firsts.append(id)
                if id not in healed and id in fed and (self._prints[id].is_float or id in edited):
                    tainted.add(id)
        if not firsts:
            return self._module[self._origin(ends[0], set(cone), edited)]
        first = min(firsts, key=lambda id: (id not in tainted, id in healed, self._has_no_edit(id, akin, edited)))
        return self._module[self._origin(first, set(cone) - healed, edited)]

    def _has_no_edit(self, id: int, akin: set[int], edited: set[int]) -> bool:
        return id not in edited and akin.isdisjoint(self._sources[id])

    def _origin(self, id: int, doubtful: set[int], edited: set[int]) -> int:
        """Walk back from a wrong node, for as long as an operand accounts for its error."""
        found = id
        while True:
            sources = [source for source in self._sources[id] if source in doubtful]
            if sources:
                # Such an operand holds right numbers in another order or scale. It is at fault only if it was edited.
                id = max(sources, key=lambda source: source in edited)
                found = id if id in edited and found not in edited else found
                continue
            near = [source for source in self._sources[found] if self._is_computed(source) and self._is_right(source)]
            worst = max(near, key=self._error, default=None)
            if (
                worst is None
                or found not in self._prints
                or self._error(worst) < max(_ROUNDING, min(self._error(found), 1) / _JUMP)
            ):
                return found
            found = id = worst

    def _is_computed(self, id: int) -> bool:
        return id in self._prints and (self._module.nodes[id].op.computes or type(self._module.nodes[id].op) is Item)

    def _is_right(self, id: int) -> bool:
        type_ = self._module.nodes[id].type
        allowed = tolerance_for(type_.dtype, self._tolerance) if isinstance(type_, TensorType) else self._tolerance
        return id in self._prints and self._error(id) <= allowed

    def _is_akin(self, id: int) -> bool:
        self._searches += 1
        return self._searches < _SEARCHES_FOR_KIN and self._original.has_akin(self._prints[id], self._tolerance)

    def _upstream(self, ends: list[int]) -> list[int]:
        """The nodes from which the ends are reached through no right node, in the order in which they run."""
        seen, stack = set(ends), list(ends)
        while stack:
            for source in self._sources.get(stack.pop(), ()):
                if source not in seen and not self._is_right(source):
                    seen.add(source)
                    stack.append(source)
        return [id for id in self._sources if id in seen]

    def _healed(self) -> set[int]:
        """The nodes whose numbers go into a right tensor of floats."""
        healed: set[int] = set()
        for id in reversed(self._sources):
            witness = self._prints.get(id)
            if witness and not witness.is_float and self._is_right(id):
                continue
            if id in healed or (witness and witness.norm and self._is_computed(id) and self._is_right(id)):
                healed.update(self._sources[id])
        return healed

    def _fed_by_inputs(self) -> set[int]:
        fed = {ref.id for ref in self._module.inputs}
        for id, sources in self._sources.items():
            if not fed.isdisjoint(sources) or type(self._module.nodes[id].op) is Var:
                fed.add(id)
        return fed


def _data_flow(module: Module, ran: set[int]) -> dict[int, list[int]]:
    """For each node that ran, callees first, the nodes whose values it takes."""
    order = [id for function in callees_first(module) for id in module.post_order([function])]
    nodes = module.nodes
    flow = {id: list(nodes[id].inputs) for id in order if id in ran or type(nodes[id].op) is Fn}
    for id in flow:
        op, inputs = nodes[id][:2]
        if type(op) is Let:
            flow[id], flow[inputs[1]] = [inputs[2]], [inputs[0]]
        elif type(op) is Global:
            flow[id] = [module.functions[op.function]]
    return {id: [source for source in sources if source in flow] for id, sources in flow.items()}
