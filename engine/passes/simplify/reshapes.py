"""The algebra of Reshape, Flatten, Squeeze and Unsqueeze."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passlens.engine.analysis.nonzero_sizes import NonzeroSizes, is_unsettled, sizes_not_empty
from passlens.engine.ir import Const, Node, Shape, sizes
from passlens.engine.ops import Gather, Reshape, Reshaping, Transpose
from passlens.engine.ops import Shape as ShapeOf
from passlens.engine.ops.common.axes import listed
from passlens.engine.rewrite import Ref, Rewriter, RulePass, known, op, require, rest, rule
from passlens.engine.rewrite.patterns import screened

_FLATTENS_ANY_TYPE = 9
reshaping = op.where(lambda kind: issubclass(kind, Reshaping), "a Reshape, Flatten, Squeeze or Unsqueeze")
rearranging = op.where(lambda kind: issubclass(kind, Reshaping | Transpose), "a reshaping or a Transpose")


def keeps_order(ref: Ref) -> bool:
    """Whether a reshaping or a Transpose leaves the elements in their row-major order."""
    if not isinstance(ref.op, Transpose):
        return True
    shape = ref.operands[0].shape
    moved = [axis for axis in ref.op.order(len(shape)) if shape[axis] != 1]
    return moved == sorted(moved)


def constant_target(source: Shape, shape: Shape, not_empty: frozenset[sizes.Dim] = frozenset()) -> list[int] | None:
    """The constant that reshapes `source` to `shape`, in which 0 copies a size and -1 stands for the rest.

    -1 fails if another axis is empty, so those must be static or among the sizes known to be `not_empty`.
    """
    copied = [size == 0 or not isinstance(size, int) for size in shape]
    missing = [axis for axis, size in enumerate(shape) if copied[axis] and source[axis : axis + 1] != (size,)]
    target: list[Any] = [0 if copies else size for copies, size in zip(copied, shape, strict=True)]
    if not missing:
        return target
    others = shape[: missing[0]] + shape[missing[0] + 1 :]
    if len(missing) > 1 or not all(size in not_empty or sizes.differ(size, 0) for size in others):
        return None
    target[missing[0]] = -1
    return target


def reshaped(b: Rewriter, x: Ref, shape: Shape, not_empty: frozenset[sizes.Dim] = frozenset()) -> Ref:
    """`x` in `shape`, by at most one node that reads nothing else but a constant."""
    if x.shape == shape:
        return x
    if (added := _inserted_ones(x.shape, shape)) is not None:
        return b.Unsqueeze(x, added)
    if (dropped := _inserted_ones(shape, x.shape)) is not None:
        return b.Squeeze(x, dropped)
    target = constant_target(x.shape, shape, not_empty)
    if target is None and len(shape) == 2 and (b.info.opset >= _FLATTENS_ANY_TYPE or x.dtype.kind == "f"):
        for axis in range(1, x.rank):
            if shape == (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])):
                return b.Flatten(x, axis=axis)
    return b.Reshape(x, known(target, "[a|no] constant reshapes {} to {}, whatever is empty", x, list(shape)))


def reshaped_like(b: Rewriter, x: Ref, model: Ref, not_empty: frozenset[sizes.Dim] = frozenset()) -> Ref:
    """`x` in the shape of the reshaping `model`, through its target if that means the same for `x`."""
    if not isinstance(model.op, Reshape):
        return reshaped(b, x, model.shape, not_empty)
    old, target = model.operands
    if x.tensor_type.shape is not None and x.tensor_type.shape == model.tensor_type.shape:
        return x
    values = listed(target.tensor_type)
    if model.op.allowzero or (values is not None and all(_copies_the_same(v, i, old, x) for i, v in enumerate(values))):
        return b.like(model, x, target)
    if values == model.shape and not target.is_const and b.info.opset >= 14:
        return b.like(model, x, target, allowzero=1)
    not_empty |= sizes_not_empty(model)
    constant = constant_target(x.tensor_type.shape or (), model.shape, not_empty)
    return reshaped(b, x, model.shape, not_empty) if constant is None else b.like(model, x, constant)


def _copies_the_same(value: Any, axis: int, old: Ref, new: Ref) -> bool:
    if value is not None and sizes.differ(value, 0):
        return True
    shapes = old.tensor_type.shape, new.tensor_type.shape
    if shapes[0] is None or shapes[1] is None:
        return False
    if axis >= len(shapes[0]):  # a 0 here made the old node fail
        return True
    was, now = shapes[0][axis], shapes[1][axis : axis + 1]
    if not now or (was,) == now:
        return bool(now)
    return value is not None and all(sizes.empties(value, size) for size in (was, *now))


def _inserted_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that make `long` of `short`, if nothing else differs."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        if short[axis - len(axes) : axis - len(axes) + 1] != (size,):
            if size != 1:
                return None
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else None


def _may_keep_shape(nodes: Mapping[int, Node], node: Node) -> bool:
    shapes = [getattr(type_, "shape", None) for type_ in (node.type, nodes[node.inputs[0]].type)]
    return shapes[0] is None or shapes[1] is None or len(shapes[0]) == len(shapes[1])


def _has_computed_target(nodes: Mapping[int, Node], node: Node) -> bool:
    return not isinstance(nodes[node.inputs[-1]].op, Const)


@rule(screened(reshaping("x", rest()).any_attrs(), _may_keep_shape), proves_shape=True)
def remove_idle_reshape(root: Ref, x: Ref) -> Ref:
    """A reshape to the shape that its input has is removed."""
    same = root.shape == x.shape or (root.rank == x.rank and _differ_only_in_spelling(root.shape, x.shape))
    is_told_so = isinstance(root.op, Reshape) and root.operands[1].tensor_type.values == x.shape
    require(same or is_told_so, "{} [has|does not have] the shape of {}", root, x, found=f"{root.type} and {x.type}")
    return x


def _differ_only_in_spelling(a: Shape, b: Shape) -> bool:
    """Of two shapes with as many elements, one size follows from the others if those are not 0."""
    agreed = [size for size, other in zip(a, b, strict=True) if size == other]
    return len(agreed) == len(a) - 1 and all(sizes.differ(size, 0) for size in agreed)


@rule(rearranging(rearranging("x", rest()).any_attrs().shared().named("inner"), rest()).any_attrs(), proves_shape=True)
def merge_reshapes(b: Rewriter, root: Ref, inner: Ref, x: Ref) -> Ref:
    """Two reshapes in a row become one. A Transpose that moves only axes of size 1 counts as a reshape."""
    for each in (inner, root):
        require(keeps_order(each), "{} [keeps|does not keep] the order of the elements", each)
    return reshaped_like(b, x, root, sizes_not_empty(inner))


@rule(screened(op.Reshape("x", "target", allowzero=...), _has_computed_target), proves_shape=True)
def make_target_constant(b: Rewriter, root: Ref, x: Ref, target: Ref) -> Ref:
    """A computed target shape becomes a constant, in which 0 copies a size and -1 stands for the rest."""
    require(not target.is_const, "{} is [computed|already a constant]", target)
    constant = constant_target(x.tensor_type.shape or (), root.shape, sizes_not_empty(root))
    if constant is None:
        return reshaped(b, x, root.shape)
    return b.like(root, x, constant, allowzero=0)


@rule(screened(op.Reshape("_", "_"), _has_computed_target))
def settle_shape(b: Rewriter, root: Ref) -> None:
    """A computed size in a target shape is taken literally if another Reshape proves that it is not 0."""
    require(is_unsettled(root), "the shape of {} [depends|does not depend] on whether a size is 0", root)
    if (never_empty := b.sweep_memo.get(NonzeroSizes)) is None:
        never_empty = b.sweep_memo[NonzeroSizes] = NonzeroSizes()
        for id, node in b.module.nodes.items():
            if isinstance(node.op, Reshape):
                never_empty.note(b.module[id])
    settled = never_empty.settled_type(root)
    require(settled != root.type, "the model [fails|may still run] if a size in the target of {} is 0", root)
    b.update(root, type=settled)


@rule(op.Reshape("x", op.Concat(rest("parts"), axis=...).shared()), proves_shape=True)
def copy_own_sizes(b: Rewriter, root: Ref, x: Ref, parts: list[Ref]) -> Ref:
    """A target shape that reads the sizes of x for their own axes gets 0 there, even if the rank is unknown."""
    require(getattr(x.type, "shape", None) is None, "the rank of {} is [unknown|already known]", x)
    target: list[int] = []
    for part in parts:
        own = part.tensor_type.ints is None and _axis_read_by(part, x) == len(target)
        target += (0,) if own else part.ints
    return b.like(root, x, target)


def _axis_read_by(part: Ref, x: Ref) -> int | None:
    """The axis of `x` whose size alone is in `part`."""
    while isinstance(part.op, Reshaping):
        part = part.operands[0]
    if not isinstance(part.op, Gather) or part.operands[0].op != ShapeOf() or part.operands[0].operands != [x]:
        return None
    return part.operands[1].scalar


def _reshapes_only(root: Ref, inner: Ref) -> None:
    require(
        isinstance(root.op, Reshape) and isinstance(inner.op, Reshape),
        "{} and {} [are|are not] both a Reshape",
        inner,
        root,
    )


merge_two_reshapes = merge_reshapes.at(Reshape).only(_reshapes_only)


class RemoveRedundantReshape(RulePass):
    """Merges a Reshape of a Reshape."""

    rules = (merge_two_reshapes,)
    example = "fn main(%x: f32[n, 6]) { Reshape(Reshape(%x, [0, 3, 2]), [0, 2, 3]) }"
