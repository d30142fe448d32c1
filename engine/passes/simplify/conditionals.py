"""Removing an `if` whose outcome is known."""

from __future__ import annotations

import heapq

from passlens.engine.errors import IllTyped
from passlens.engine.ir import If, Structure, TensorType, Type, types
from passlens.engine.ir.inference import infer
from passlens.engine.ir.regions import hoist, region
from passlens.engine.ops import Concat, Expand, Gemm, MatMul, Rare, Reshape, Squeeze, Transpose
from passlens.engine.passes.simplify.guards import are_same, require_outside_primitives
from passlens.engine.rewrite import Ref, Rewriter, known, op, require, rule

# How many nodes after an `if` are searched for one that rules out a branch.
_LOOKAHEAD = 200
_STRICT = (Expand, Gemm, MatMul, Reshape, Squeeze, Transpose)
_IF = op.If("condition", "then", "otherwise").any_attrs()


@rule(_IF, proves_shape=True)
def take_known_branch(b: Rewriter, root: Ref, condition: Ref) -> None:
    """An `if` whose condition is known becomes the branch that it takes."""
    (holds, *_) = known(
        getattr(condition.type, "ints", None) or None, "{} [is|is not] known before the model runs", condition
    )
    require_outside_primitives(b, root)
    _take(b, root, 0 if holds else 1)


@rule(_IF, proves_shape=True)
def take_only_possible_branch(b: Rewriter, root: Ref, then: Ref, otherwise: Ref) -> None:
    """An `if` becomes one branch if the rank of the other's result would make a later node fail."""
    ranks = [[tensor.rank for tensor in types.tensors_in(branch.type)] for branch in (then, otherwise)]
    require(ranks[0] != ranks[1], "the branches of {} [differ|do not differ] in rank", root)
    fails = [_leads_to_failure(b, root, branch.type) for branch in (then, otherwise)]
    require(fails[0] != fails[1], "later nodes can take the result of only one branch of {}", root)
    _take(b, root, fails.index(False))


@rule(_IF, proves_shape=True)
def drop_failing_branch(b: Rewriter, root: Ref, then: Ref, otherwise: Ref) -> None:
    """An `if` becomes one branch if the other must fail, on its shapes or on an integer division by 0."""
    pairs = zip((then, otherwise), root.as_a(Structure).scopes, strict=True)
    fails = [any(ref.scope is scope and _cannot_run(ref) for ref in region(result, scope)) for result, scope in pairs]
    require(fails[0] != fails[1], "just one branch of {} holds a node that cannot run", root)
    _take(b, root, fails.index(False))


def _cannot_run(ref: Ref) -> bool:
    """Types are inferred anew only for nodes that have no rank, and for operators that no runtime is lenient with."""
    # ONNX Runtime passes over an empty part of a Concat, whatever its other sizes.
    full = isinstance(ref.op, Concat) and all(
        all(getattr(each, "static_shape", None) or [0]) for each in ref.input_types
    )
    suspect = (ref.op.pointwise or isinstance(ref.op, _STRICT) or full) and getattr(ref.type, "rank", None) is None
    return (suspect or ref.op.divides) and ref.misfits


@rule(_IF, proves_shape=True)
def merge_equal_branches(root: Ref, then: Ref, otherwise: Ref) -> Ref:
    """An `if` whose branches give the same outer value becomes that value."""
    require(are_same(then, otherwise), "the branches of {} give [the same value|different values]", root)
    return then


@rule(op.If(op.Not("condition").shared(), "then", "otherwise").any_attrs())
def swap_negated_branches(b: Rewriter, root: Ref, condition: Ref, then: Ref, otherwise: Ref) -> None:
    """`if not c` becomes `if c` with the branches swapped."""
    swapped = If(then_scope=root.as_a(If).else_scope, else_scope=root.as_a(If).then_scope)
    b.update(root, op=swapped, inputs=[condition, otherwise, then])


def _take(b: Rewriter, root: Ref, branch: int) -> None:
    result = root.operands[1 + branch]
    hoist(b, result, root.as_a(Structure).scopes[branch])
    b.replace(root, result)


def _leads_to_failure(b: Rewriter, root: Ref, assumed: Type) -> bool:
    """Whether, if `root` had this type, a node that always runs after it could not take its operands."""
    nodes, supposed = b.module.nodes, {root.id: assumed}
    queue = sorted(b.users[root.id])
    for _ in range(_LOOKAHEAD):
        if not queue:
            break
        id = heapq.heappop(queue)
        node = nodes[id]
        operands = [supposed.get(source) or nodes[source].type if source else None for source in node.inputs]
        try:
            inferred = infer(id, node.op, operands)
        except IllTyped:
            # The type rules of rare operators are onnx's, which refuse some operands that runtimes take.
            trusted = node.op.computes and not isinstance(node.op, Rare)
            if trusted and node.scope is root.scope and all(isinstance(t, TensorType | None) for t in operands):
                return True
            continue
        if (better := types.refine(node.type, inferred)) != supposed.get(id, node.type):
            supposed[id] = better
            for user in b.users[id]:
                heapq.heappush(queue, user)
    return False
