"""Loops, brought to the form of WHILE: states and a condition, with no count and nothing stacked."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.engine import ops
from passlens.engine.ir import (
    UNSIZED,
    Builder,
    Fn,
    If,
    Let,
    Ref,
    Refusal,
    TensorType,
    Tuple,
    dtypes,
    fields_of,
    known,
    require,
    types,
)
from passlens.engine.ir.regions import hoist, inline, region
from passlens.engine.ops.common.staging import cast
from passlens.engine.ops.slicing import OPEN_END
from passlens.engine.passes.conversion.lowering import (
    comes_from_flatbuffer,
    concluded,
    is_builtin,
    lowers,
    why_not_builtin,
)
from passlens.engine.passes.conversion.staging import as_scalar, length_of, moved, sliced
from passlens.engine.rewrite import Rewriter, any_node, op, rule
from passlens.engine.targets.widening import wider_types

HEADER = (TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL, ()))
#: LiteRT runs these on every call, whatever their operands are.
_NEVER_IN_ADVANCE = (ops.Max, ops.Or)


def results_of(b: Builder, value: Ref) -> list[Ref]:
    if isinstance(value.op, Tuple):
        return value.operands
    count = len(fields_of(value.type))
    return [value] if isinstance(value.type, TensorType) else [b.item(value, index) for index in range(count)]


def _parameters(body: Ref) -> list[Ref]:
    require(isinstance(body.op, Fn), "the body {} [is|is not] written out in place, as Inline leaves it", body)
    return body.operands[:-1]


def _called(b: Builder, body: Ref, arguments: Sequence[Ref]) -> list[Ref]:
    return results_of(b, inline(b, body, arguments)[body.node.inputs[-1]])


@lowers(ops.Scan)
def scan_as_loop(b: Rewriter, root: Ref, *operands: Ref) -> list[Ref]:
    """A Scan becomes a Loop that picks its slices."""
    op, (*values, body) = root.as_a(ops.Scan), operands
    states, scanned = values[: -op.num_scan_inputs], values[-op.num_scan_inputs :]
    state_types = [each.type for each in _parameters(body)[: len(states)]]

    def oriented(x: Ref, directions: tuple[int, ...], index: int) -> Ref:
        return sliced(b, x, 0, -1, -OPEN_END, -1) if directions[index : index + 1] == (1,) else x

    def axis(axes: tuple[int, ...], index: int) -> int:
        return axes[index] if index < len(axes) else 0

    rows = [moved(b, x, axis(op.scan_input_axes, index), 0) for index, x in enumerate(scanned)]
    rows = [oriented(x, op.scan_input_directions, index) for index, x in enumerate(rows)]
    with b.nested() as scope:
        number, going, *carried = (b.var(type_) for type_ in (*HEADER, *state_types))
        results = _called(b, body, [*carried, *(b.Gather(x, b.Max(number, 0)) for x in rows)])
        step = b.tuple_([np.True_, *results])
    function = b.fn(scope, [number, going, *carried], step)
    found = results_of(b, b.Loop(length_of(b, rows[0], 0), None, *states, function, outputs=op.outputs))
    stacked = [oriented(y, op.scan_output_directions, index) for index, y in enumerate(found[len(states) :])]
    return [*found[: len(states)], *(moved(b, y, 0, axis(op.scan_output_axes, i)) for i, y in enumerate(stacked))]


@lowers(ops.Loop)
def loop_as_while(b: Rewriter, root: Ref, limit: Ref | None, condition: Ref | None, *rest: Ref) -> list[Ref]:
    """The count of a Loop's rounds, and each value that it stacks, become further states."""
    *states, body = rest
    number, going, *params = _parameters(body)
    stacked = [
        known(t if isinstance(t, TensorType) else None, "it stacks tensors")
        for t in fields_of(root.type)[len(states) :]
    ]
    is_plain = limit is None and condition is not None and not stacked and number.user_count == 1
    require(not is_plain, "{} [counts or stacks|neither counts nor stacks]", root)
    stacks = [b.const(_empty_stack(root, type_)) for type_ in stacked]
    stack_types = [t if t.static_shape else t.with_shape((UNSIZED, *t.shape[1:])) for t in stacked]  # type: ignore[index]

    def goes_on(flag: Ref | None, count: Ref) -> Ref:
        holds = as_scalar(b, flag) if flag and flag.tensor_type.ints != (1,) else None
        below = b.Less(count, as_scalar(b, limit)) if limit else None
        return b.And(holds, below) if holds and below else holds or below or b.const(np.True_)

    with b.nested() as scope:
        header = [b.var(type_) for type_ in HEADER]
        count, *carried = (b.var(types.without_values(t)) for t in (HEADER[0], *(p.type for p in params), *stack_types))
        given = [b.Reshape(count, [1]) if number.rank else count, b.const(np.ones((1,) * going.rank, bool))]
        again, *results = _called(b, body, [*given, *carried[: len(states)]])
        require(len(results) == len(carried), "the body of {} [returns|does not return] its results", root)
        rows = zip(carried[len(states) :], results[len(states) :], strict=True)
        grown = [_appended(b, stack, row) for stack, row in rows]
        following = b.Add(count, 1)
        step = b.tuple_([goes_on(again, following), following, *results[: len(states)], *grown])
    start, function = b.const(0), b.fn(scope, [*header, count, *carried], step)
    loop = b.Loop(None, goes_on(condition, start), start, *states, *stacks, function, outputs=root.op.outputs + 1)
    found = results_of(b, loop)[1:]
    wholes = zip(found[len(states) :], stacked, strict=True)
    return [*found[: len(states)], *(y if type_.static_shape else sliced(b, y, 0, 1) for y, type_ in wholes)]


def _empty_stack(loop: Ref, type_: TensorType) -> np.ndarray:
    """What a stacked result is before the first round.

    One of a known length starts full, and is shifted. Any other has a spare row, since WHILE takes no empty state.
    """
    row = type_.with_shape(type_.shape and type_.shape[1:]).static_shape
    row = known(row, "the shape of what {} stacks [is|is not] known (fixing the inputs' sizes may help)", loop)
    require(0 not in row, "what {} stacks [is not|is] empty", loop)  # WHILE takes no empty state
    return np.zeros(type_.static_shape or (1, *row), type_.dtype)


def _appended(b: Builder, stack: Ref, row: Ref) -> Ref:
    kept = sliced(b, stack, 0, 1) if stack.tensor_type.static_shape else stack
    return b.Concat(kept, b.Reshape(row, [1, *stack.shape[1:]], allowzero=1), axis=0)


@rule(op.If("condition", "then", "otherwise").any_attrs(), proves_shape=True)
def fail_instead_of_branch(b: Rewriter, root: Ref, condition: Ref, then: Ref, otherwise: Ref) -> Ref | None:
    """An `if` with a branch that cannot run at these sizes becomes the other, and fails where that would be taken."""
    branches = list(zip((then, otherwise), root.as_a(If).scopes, strict=True))
    fails = [any(x.scope is scope and _cannot_run(x) for x in region(result, scope)) for result, scope in branches]
    require(fails[0] != fails[1], "just one branch of {} holds a node that cannot run", root)
    result, scope = branches[fails.index(False)]
    hoist(b, result, scope)
    # GATHER stops with an error at the index 1.
    index = b.Cast(as_scalar(b, condition if fails[0] else b.Not(condition)), to=dtypes.INT32)
    return concluded(b, root, [b.Gather(b.Unsqueeze(each, [0]), index) for each in results_of(b, b[result.id])])


def is_fixed_result(ref: Ref) -> bool:
    """Whether it is a result of a branch or a loop's body that follows from shapes and constants alone."""
    holders = [each for user in ref.users for each in (user.users if isinstance(user.op, Tuple) else [user])]
    is_result = any(
        isinstance(each.op, If | Let) or (isinstance(each.op, Fn) and each != ref.module.main) for each in holders
    )
    if not is_result or not ref.op.computes or not isinstance(ref.type, TensorType):
        return False
    if ref.scope is ref.module.main.as_a(Fn).scope:
        return False
    waiting, seen = [ref], {ref}
    for each in waiting:
        if not each.is_const and not isinstance(each.op, ops.Shape):
            if not each.op.computes or each.scope is not ref.scope or isinstance(each.op, _NEVER_IN_ADVANCE):
                return False
            waiting += [x for x in each.operands if x not in seen]
            seen.update(each.operands)
    return True


@rule(any_node(lambda kind: kind.computes, lambda nodes, node: True, "{} is an operator"), proves_shape=True)
def copy_fixed_result(b: Rewriter, root: Ref) -> Ref:
    """A subgraph's result that LiteRT computes in advance is copied, since LiteRT would free its memory twice."""
    require(is_fixed_result(root), "{} [is|is not] a subgraph's result that follows from shapes", root)
    require(not comes_from_flatbuffer(b.module), "the model [is no|is a] TFLite model")
    for dtype in (root.dtype, *wider_types(ops.Max(), root.dtype)):
        wide = cast(b, root, dtype)
        copy = (b.Or if dtype == dtypes.BOOL else b.Max)(wide, wide)
        if all(is_builtin(b, each) for each in {wide, copy} - {root}):
            return cast(b, copy, root.dtype)
    raise Refusal("[a|no] builtin copies {}", root.type)


def _cannot_run(ref: Ref) -> bool:
    return ref.misfits and why_not_builtin(ref) is not None


RULES = (scan_as_loop, loop_as_while)
