"""Finding the first wrong node in a model that another tool made, for which no lineage was recorded.

A node is right if the original computes its value anywhere. Others need not be wrong: an optimiser makes new values on
the way to old ones. So the search keeps to the nodes that lead to a wrong output through no right node, and among the
earliest of those it prefers one that leads to nothing right at all. From there it walks back for as long as an operand
accounts for the error.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from passlens.engine.analysis.calls import callees_first
from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.verifying.comparison import compare, rtol_for
from passlens.engine.debug.verifying.fingerprints import Fingerprint, FingerprintIndex, fingerprint
from passlens.engine.debug.verifying.spill_store import SpillStore
from passlens.engine.debug.verifying.trial import Trial, output_pairs
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.feeds import output_nodes
from passlens.engine.ir import Array, Fn, Global, Item, Let, Module, Ref, TensorType, Var
from passlens.engine.ir.module import is_counted, reachable
from passlens.engine.ops import CastLike, EyeLike, RandomNormalLike, RandomUniformLike

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Step

#: These may take no more than a shape or an element type from an operand.
_READ_A_TYPE = (CastLike, EyeLike, RandomNormalLike, RandomUniformLike)
#: Distances between fingerprints: one that rounding explains, and how near a right value is, unguided and guided.
_ROUNDING = 2e-6
_TOLERANCE = 3e-4
_GUIDED_TOLERANCE = 0.01
#: A model is chaotic if rounding alone moves an output by this much.
_CHAOTIC = 0.05
#: A value this much smaller than its operands is what is left of them after they cancel.
_CANCELLED = 1e-5
#: An error this many times that of a node's operands began at the node. Less may be theirs, amplified.
_JUMP = 30
#: A right tensor vouches for one up to this many times its size, as a part does for what it was split from.
_VOUCHED = 8
_SEARCHES_FOR_KIN = 200


class Observation:
    """The values of one model on one feed.

    A run of one model. A node that runs often is taken on its first turn, before a fault has come round again.

    Its values are put in the `store`, if there is one. With a `guide`, whose values lie there already, each value that
    is near one of those is replaced by it, so that no rounding adds up.
    """

    def __init__(
        self, trial: Trial, step: int, store: SpillStore | None = None, guide: Observation | None = None
    ) -> None:
        self.prints: dict[int, Fingerprint] = {}
        self.ran: set[int] = set()
        self._store, self._guide = store, guide
        self.outputs = trial.observe(step, self._note)

    @cached_property
    def index(self) -> FingerprintIndex:
        return FingerprintIndex(self.prints)

    def _note(self, id: int, value: Any) -> Array | None:
        found = None if id in self.ran else fingerprint(value)
        self.ran.add(id)
        if found is None:
            return None
        self.prints[id] = found
        if self._store is None:
            return None
        if self._guide is None:
            self._store[id] = value
            return None
        distance, nearest = self._guide.index.nearest(found)
        twin = self._store[nearest] if distance <= _GUIDED_TOLERANCE else None
        return twin.reshape(value.shape) if twin is not None and twin.dtype == value.dtype else None


def first_wrong_node(trial: Trial, step: Step) -> Ref | None:
    """Find the first node that goes wrong.

    A node of `step.after`. None if no node is to blame, as when an output is missing.

    If rounding could explain the outputs, as in a quantised model, a node is named only if it is plainly wrong while
    its operands are right.
    """
    after, is_chaotic = step.after, trial.sensitivity(step.previous) > _CHAOTIC
    with SpillStore() if is_chaotic else nullcontext() as store:
        theirs = Observation(trial, step.previous, store)
        ours = Observation(trial, step.number, store, guide=theirs)
    expected, found = theirs.outputs, ours.outputs
    if isinstance(expected, ExecutionError) or isinstance(found, ExecutionError):
        unreached = (ref for ref in after if is_counted(ref.node) and ref.id not in ours.ran)
        return next((ref for ref in unreached if ref.scope is after.main.as_a(Fn).scope), None) if ours.ran else None
    nodes, rounding = output_nodes(after), None if is_chaotic else trial.rounding(step.previous)
    ends = [
        nodes[new].id
        for old, new in output_pairs(expected, found).items()
        if compare({old: expected[old]}, {old: found[new]}, trial.tolerance, rounding).differs
    ]
    search = _WrongNodeSearch(step.diff, theirs, ours, is_chaotic)
    if not ends and is_chaotic and trial.between(step.previous, step.number).differs:
        ends = search.plain_faults()[:1]  # the guide has healed the fault on its way to the outputs
    if not ends:
        return None
    culprit = after[search.culprit(ends)]
    if not search.is_plainly_wrong(culprit.id) and not trial.between(step.previous, step.number).differs:
        return None
    while isinstance(culprit.op, Item) and not isinstance(culprit.operands[0].op, Var):
        culprit = culprit.operands[0]
    return culprit


class _WrongNodeSearch:
    """The search for the first wrong node."""

    def __init__(self, diff: Diff, theirs: Observation, ours: Observation, is_guided: bool) -> None:
        self._diff, self._nodes, self._is_guided = diff, diff.after.nodes, is_guided
        self._tolerance = _GUIDED_TOLERANCE if is_guided else _TOLERANCE
        self._their_prints, self._prints = theirs.prints, ours.prints
        self._original = theirs.index
        self._counterparts = {new: old for old, new in diff.survivors.items()}
        self._edited = set(diff.changed.values())
        self._sources = _data_flow(diff.after, ours.ran)
        self._error = cache(lambda id: self._original.nearest(self._prints[id])[0])
        self._searches = 0

    def culprit(self, ends: list[int]) -> int:
        # A guide heals whatever comes near, so under one, healing excuses nothing.
        healed = set() if self._is_guided else self._healed()
        cone, fed = self._upstream(ends), self._fed_by_inputs()
        tainted: set[int] = set()  # wrong beyond doubt, or downstream of such a node
        akin, firsts = set(), []
        for id in cone:
            if not tainted.isdisjoint(self._sources[id]):
                tainted.add(id)
            elif self._is_computed(id) and self._is_akin(id):
                akin.add(id)
            elif self._is_computed(id):
                firsts.append(id)
                if id not in healed and id in fed and (self._prints[id].is_float or id in self._edited):
                    tainted.add(id)

        def innocence(id: int) -> tuple[bool, ...]:
            return id not in tainted, id in healed, id not in self._edited and akin.isdisjoint(self._sources[id])

        found = self._edited_kin(min(firsts, key=innocence, default=ends[0]), set(cone) - healed)
        while (source := self._faulty_operand(found)) is not None:
            found = source
        return found

    def plain_faults(self) -> list[int]:
        return [id for id in self._sources if self.is_plainly_wrong(id) and not self._is_akin(id)]

    def is_plainly_wrong(self, id: int) -> bool:
        sources = list(filter(self._is_computed, self._sources.get(id, ())))
        return (
            id in self._edited
            and self._is_computed(id)
            and not self._is_right(id)
            and all(map(self._is_right, sources))
            and not self._has_cancelled(id)
        )

    def _has_cancelled(self, id: int) -> bool:
        """Whether next to nothing is left of the operands, here and in some value of the original."""
        operands = (self._prints[each] for each in self._sources[id] if each in self._prints)
        floor, own = _CANCELLED * max((each.norm for each in operands), default=0), self._prints[id]
        return own.norm < floor and any(
            each.size == own.size and each.norm < floor for each in self._their_prints.values()
        )

    def _edited_kin(self, id: int, doubtful: set[int]) -> int:
        """An operand may hold right numbers in another order or scale. That is a fault only if it was edited so."""
        pending = [id]
        for each in pending:
            if each in self._edited or (each == id and id in self._diff.added):
                return each
            more = doubtful.intersection(self._sources.get(each, ()))
            pending += sorted(more)
            doubtful -= more
        return id

    def _faulty_operand(self, id: int) -> int | None:
        sources = [source for source in self._sources.get(id, ()) if self._is_computed(source)]
        if self._is_unchanged(id):  # then an operand must differ from the one that the original has there
            return max((source for source in sources if self._gap(source) > 0), key=self._gap, default=None)
        worst = max(filter(self._is_right, sources), key=self._error, default=None)
        if worst is None or id not in self._prints:
            return None
        return worst if self._error(worst) > max(_ROUNDING, min(self._error(id), 1) / _JUMP) else None

    def _is_unchanged(self, id: int) -> bool:
        """Whether it does what its counterpart does, to the counterparts of that one's operands."""
        old, node = self._counterparts.get(id), self._nodes[id]
        if old is None or id in self._edited or not (node.op.computes or isinstance(node.op, Item)):
            return False
        pairs = zip(self._diff.before[old].inputs, node.inputs, strict=False)
        return all(was is None or was.is_const or self._counterparts.get(now) == was.id for was, now in pairs)

    def _gap(self, id: int) -> float:
        """How far a value is from that of its counterpart."""
        theirs, ours = self._their_prints.get(self._counterparts.get(id, 0)), self._prints[id]
        return 0 if theirs is None else ours.distance(theirs) if theirs.size == ours.size else float("inf")

    def _is_computed(self, id: int) -> bool:
        return id in self._prints and (self._nodes[id].op.computes or isinstance(self._nodes[id].op, Item))

    def _is_right(self, id: int) -> bool:
        type_, allowed = self._nodes[id].type, self._tolerance
        allowed = rtol_for(type_.dtype, allowed) if isinstance(type_, TensorType) else allowed
        return id in self._prints and self._error(id) <= allowed

    def _is_akin(self, id: int) -> bool:
        self._searches += 1
        return self._searches < _SEARCHES_FOR_KIN and self._original.has_akin(self._prints[id], self._tolerance)

    def _upstream(self, ends: list[int]) -> list[int]:
        """The nodes from which the ends are reached through no right node, in the order in which they run."""
        seen = reachable(ends, lambda id: (each for each in self._sources.get(id, ()) if not self._is_right(each)))
        return [id for id in self._sources if id in seen]

    def _healed(self) -> set[int]:
        """The nodes whose numbers soon go into a right tensor that is large and varied enough to vouch for them."""
        witnesses: dict[int, int] = {}  # the size of the largest
        for id in reversed(self._sources):
            op, found = self._nodes[id].op, self._prints.get(id)
            if (found and not found.is_float) or isinstance(op, _READ_A_TYPE):
                continue
            # A difference that has passed through a product, and is still there, does not heal further on.
            size = 0 if op.sums_products else witnesses.get(id, 0)
            if found and not found.is_uniform and self._is_computed(id) and self._is_right(id):
                size = max(size, found.size)
            witnesses.update({source: max(size, witnesses.get(source, 0)) for source in self._sources[id]})
        return {id for id, found in self._prints.items() if found.size < _VOUCHED * witnesses.get(id, 0)}

    def _fed_by_inputs(self) -> set[int]:
        fed: set[int] = set()
        for id, sources in self._sources.items():
            if isinstance(self._nodes[id].op, Var) or not fed.isdisjoint(sources):
                fed.add(id)
        return fed


def _data_flow(module: Module, ran: set[int]) -> dict[int, list[int]]:
    """For each node that ran, callees first, the nodes whose values it takes."""
    order = [id for function in callees_first(module) for id in module.post_order([function])]
    nodes = module.nodes
    flow = {id: list(nodes[id].inputs) for id in order if id in ran or isinstance(nodes[id].op, (Fn, Global))}
    for id in list(flow):
        op, inputs = nodes[id][:2]
        if isinstance(op, Let):
            flow[id], flow[inputs[1]] = [inputs[2]], [inputs[0]]
        elif isinstance(op, Global):
            flow[id] = [module.functions[op.function]]
    return {id: [source for source in sources if source in flow] for id, sources in flow.items()}
