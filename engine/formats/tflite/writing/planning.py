"""Picking the builtins that compute the results of one scope."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from passlens.engine.formats import limits
from passlens.engine.formats.tflite.calls import BuiltinCall, Constant
from passlens.engine.formats.tflite.marks import COMPOSITE, ORIGIN
from passlens.engine.formats.tflite.origins import BuiltinOrigin, origin_of
from passlens.engine.formats.tflite.selection import by_form, is_in_format, require_while
from passlens.engine.ir import Fn, If, Item, Let, Module, Ref, Refusal, Scope, Tuple, Var, post_order, require
from passlens.engine.ir.annotations import Annotation
from passlens.engine.ir.regions import let_values
from passlens.engine.ir.running_order import running_order
from passlens.engine.ops import Loop, Reshape


class PlannedNode(NamedTuple):
    """How one node gets its value."""

    #: The nodes that it waits for.
    inputs: tuple[int, ...]
    call: BuiltinCall | None = None
    #: For a builtin that was read from a file, the node that each of its results is. 0 if nothing reads it.
    results: tuple[int, ...] = ()
    #: The branches of an `if`, the condition and the body of a loop, or the decomposition of a composite.
    inner: tuple[SubgraphPlan, ...] = ()


class BuiltinPlanner:
    """What the plans of one module share."""

    def __init__(self, module: Module, is_circle: bool) -> None:
        self.module, self.is_circle = module, is_circle
        ordered = (id for function in module.functions.values() for id in running_order(module, function))
        self.places = {id: place for place, id in enumerate(ordered)}
        #: The nodes that are no builtin, each with the reason.
        self.refused: dict[int, Refusal] = {}
        self.bound = let_values(module.nodes.values())
        #: The steps that give the builtins and the composites of the file back, by each of their results.
        self.originals, self.composites = self._restored(ORIGIN), self._restored(COMPOSITE)

    def plan(self, function: Ref) -> SubgraphPlan:
        *params, result = function.node.inputs
        return SubgraphPlan(self, function.as_a(Fn).scope, [result], set(params))

    def _restored(self, mark: Annotation[str]) -> dict[int, PlannedNode]:
        operators: dict[tuple[Scope | None, int], list[tuple[int, BuiltinOrigin]]] = {}
        for id, node in self.module.nodes.items():
            if node.annotations and (origin := origin_of(self.module[id], mark)):
                operators.setdefault((node.scope, origin.serial), []).append((id, origin))
        steps: dict[int, PlannedNode] = {}
        for results in operators.values():
            steps |= (together := self._restore(results))
            for result in () if together else results:  # a pass has copied them
                steps |= self._restore([result])
        return steps

    def _restore(self, results: list[tuple[int, BuiltinOrigin]]) -> dict[int, PlannedNode]:
        """Give one builtin for these results of it, if they agree on its operands and have them all between them."""
        found: dict[int, Ref | Constant] = {}
        by_result = {origin.result: id for id, origin in results}
        pairs = [pair for _, origin in results for pair in origin.found.items()]
        agree = all(found.setdefault(position, operand) == operand for position, operand in pairs)
        call = results[0][1].call(found) if agree and len(by_result) == len(results) else None
        if call is None or not is_in_format(call, self.is_circle):
            return {}
        ids = tuple(by_result.get(index, 0) for index in range(len(call.results)))
        step = PlannedNode(tuple(each.id for each in call.reads()), call, ids)
        return {id: step for id, _ in results}


class SubgraphPlan:
    """The steps that compute `results` in a scope from the nodes that are `given`."""

    def __init__(
        self,
        planner: BuiltinPlanner,
        scope: Scope,
        results: Sequence[int],
        given: Collection[int] = (),
        depth: int = 0,
        inside: Collection[int] = (),
    ) -> None:
        """`inside` are the results of the composite whose decomposition this is."""
        require(depth <= limits.MAX_NESTING, "branches and loops nest at most {} deep", limits.MAX_NESTING)
        self._planner, self._scope, self._depth = planner, scope, depth
        self.results, self.given, self._inside = results, given, inside
        self.steps: dict[int, PlannedNode] = {}
        #: The nodes of the scopes around it that it reads.
        self.captured: dict[int, None] = {}
        waiting = list(results)
        while waiting:
            id = waiting.pop()
            if id in self.steps or id in given or (ref := planner.module[id]).is_const:
                continue
            if ref.scope is not scope:
                self.captured[id] = None
                continue
            try:
                self.steps[id] = self._step(ref)
            except Refusal as refusal:
                planner.refused[id] = refusal
                self.steps[id] = PlannedNode(tuple(each.id for each in ref.operands if each.scope is scope))
            waiting += self.steps[id].inputs

    def order(self) -> list[int]:
        """The nodes of the steps, in their running order."""
        steps: Any = self.steps
        return post_order(steps, sorted(steps, key=self._planner.places.__getitem__))

    def _step(self, ref: Ref) -> PlannedNode:
        op, planner = ref.op, self._planner
        if (composite := planner.composites.get(ref.id)) and all(composite.results) and ref.id not in self._inside:
            results, given = composite.results, composite.inputs
            body = SubgraphPlan(planner, self._scope, results, given, self._depth + 1, inside=results)
            if not body.captured:
                return composite._replace(inner=(body,))
        if original := planner.originals.get(ref.id):
            return original
        if isinstance(op, Tuple | Item):
            return PlannedNode(ref.node.inputs)
        if isinstance(op, Let):
            return PlannedNode(ref.node.inputs[::2])
        if isinstance(op, Var) and ref.id in planner.bound:
            return PlannedNode((planner.bound[ref.id],))
        if isinstance(op, If):
            branches = [self._inner(*pair) for pair in zip(op.scopes, ref.node.inputs[1:], strict=True)]
            return PlannedNode((ref.node.inputs[0], *captured_by(branches)), inner=tuple(branches))
        if isinstance(op, Loop):
            return self._while(ref)
        call = by_form(ref, planner.is_circle)
        return PlannedNode(tuple(each.id for each in call.reads()), call)

    def _inner(self, scope: Scope, result: int, given: Collection[int] = ()) -> SubgraphPlan:
        return SubgraphPlan(self._planner, scope, [result], given, self._depth + 1)

    def _while(self, ref: Ref) -> PlannedNode:
        """A Loop that computes its condition in one way before it and in its body gets that as a subgraph."""
        require_while(ref)
        function, (_, starts, *initial, _) = ref.operands[-1], ref.node.inputs
        scope, (*params, result) = function.as_a(Fn).scope, function.node.inputs
        if (split := _without_condition(ref)) is not None:
            test, results, kept = split
            condition = SubgraphPlan(self._planner, scope, [test], results, self._depth + 1)
            if not self._planner.refused.keys() & condition.steps.keys():
                body = SubgraphPlan(self._planner, scope, [*results, *kept], params[2:], self._depth + 1)
                return PlannedNode((*initial, *captured_by([condition, body])), inner=(condition, body))
            for id in condition.steps:
                self._planner.refused.pop(id, None)
        body = self._inner(scope, result, params)
        return PlannedNode((starts, *initial, *body.captured), inner=(body,))


def captured_by(plans: Iterable[SubgraphPlan]) -> list[int]:
    return sorted({id for plan in plans for id in plan.captured})


def _without_condition(loop: Ref) -> tuple[int, list[int], list[int]] | None:
    """The condition in the body, the new states, and the values that only lets read.

    None unless the condition is the same function of the new states as the first condition is of the initial ones.
    """
    starts, function = loop.input(1), loop.operands[-1]
    counter, goes_on, *_, body = function.operands
    kept = []
    while isinstance(body.op, Let) and body.operands[1].user_count == 1:
        kept.append(body.node.inputs[0])
        body = body.operands[2]
    if starts is None or not isinstance(body.op, Tuple) or counter.user_count > 1 or goes_on.user_count > 1:
        return None
    again, *results = body.operands
    # Of two states that become one value, the condition reads the first.
    before = dict(zip(reversed(results), reversed(loop.inputs[2:-1]), strict=True))
    pairs: list[Any] = [(starts, again)]
    seen = set(pairs)
    for first, later in pairs:
        if later is None or first is None or later in before or later.scope is not again.scope:
            is_same = first == before.get(later, later) or (first and later and first.is_const and first.op == later.op)
        else:
            is_plain = later.op.computes or isinstance(later.op, Item)
            is_same = is_plain and first.op == later.op and not later.has_effect
            is_same = is_same and len(first.node.inputs) == len(later.node.inputs)
            pairs += (fresh := set(zip(first.inputs, later.inputs, strict=False)) - seen)
            seen |= fresh
        if not is_same:
            return None
    if isinstance(again.op, Reshape) and again not in before:  # WHILE takes any one element
        again = again.operands[0]
    return again.id, [each.id for each in results], kept
