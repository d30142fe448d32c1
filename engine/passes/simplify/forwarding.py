"""Moving a Reshape or a Transpose below the elementwise work that follows it."""

from __future__ import annotations

from passlens.engine.analysis.nonzero_sizes import sizes_not_empty
from passlens.engine.ir import Fusion, Operator, post_order
from passlens.engine.ops import Reshape, Reshaping, Transpose
from passlens.engine.ops.common.axes import with_size
from passlens.engine.passes.simplify.guards import require_fewer_nodes, sole_sources
from passlens.engine.passes.simplify.patterns import elementwise, is_elementwise
from passlens.engine.passes.simplify.reshapes import (
    constant_target,
    remove_idle_reshape,
    reshaped_like,
    reshaping,
)
from passlens.engine.passes.simplify.transposes import inverse, perm_of, permuted, transposed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, RulePass, const, known, op, require, rest, rule


def _is_unary(kind: type[Operator]) -> bool:
    return is_elementwise(kind) and kind.fusion is Fusion.ELEMENTWISE


_unary = op.where(_is_unary, "a unary elementwise operator")
_RESHAPE = op.Reshape("x", const("target"), allowzero=...).named("moved")
_TRANSPOSE = op.Transpose("x", perm=...).named("moved")


def _beside(b: Rewriter, root: Ref, moved: Ref, x: Ref) -> Ref:
    """`root` on `x` in the place of `moved`. Its other operands hold one number each."""
    others = {
        other: other if other.rank == 0 else b.fold(b.Squeeze(other)) for other in root.operands if other != moved
    }
    return b.like(root, *[source and others.get(source, x) for source in root.inputs])


@rule(
    _unary(_RESHAPE, rest()).any_attrs(),
    op["Mul", "Div"](_RESHAPE, const("number"), activation=...),
    op.Div(const("number"), _RESHAPE, activation=...),
)
def forward_reshape(b: Rewriter, root: Ref, moved: Ref, x: Ref, number: Ref | None) -> Ref:
    """f(Reshape(x)) becomes Reshape(f(x))."""
    if number:
        require(
            number.tensor.size == 1 and number.rank <= moved.rank, "{} [is|is not] one number that adds no axis", number
        )
    if (
        isinstance(x.op, Reshape) and x.user_count == 1
    ):  # or else each would be moved past every later operator separately
        return reshaped_like(b, _beside(b, root, moved, x.operands[0]), moved, sizes_not_empty(x))
    return b.like(moved, _beside(b, root, moved, x), moved.operands[1])


@rule(op.ReduceMean(_RESHAPE, "axes"), fidelity=ROUNDING)
def forward_reshape_past_mean(b: Rewriter, root: Ref, moved: Ref, x: Ref, axes: Ref) -> Ref:
    """A mean along an axis that a Reshape leaves alone is taken before the Reshape."""
    require(len(axes.ints) == 1, "{} [reduces|does not reduce] one axis", root)
    axis = axes.ints[0] % moved.rank
    kept = x.rank == moved.rank and x.shape[: axis + 1] == moved.shape[: axis + 1]
    require(kept, "{} [keeps|does not keep] the rank, and the sizes up to axis {}", moved, axis)
    target = constant_target(with_size(x.shape, axis, 1), root.shape, sizes_not_empty(moved))
    return b.Reshape(b.like(root, x, axes), known(target, "[a|no] constant reshapes the mean to {}", root.type))


@rule(
    _unary(_TRANSPOSE, rest(), activation=..., quant=...).any_attrs(),
    op["Add", "Mul"](_TRANSPOSE, const("other"), activation=..., quant=...),
    op["Add", "Mul"](_TRANSPOSE, op.Transpose("_", perm=...).named("other"), activation=..., quant=...),
)
def forward_transpose(b: Rewriter, root: Ref, moved: Ref, x: Ref, other: Ref | None) -> Ref:
    """f(Transpose(x)) becomes Transpose(f(x)). A constant operand is transposed back."""
    perm = perm_of(moved)
    require(root.op.quant is None or root.op.quant.axis is None, "{} has [one scale|several scales]", root)
    if other and isinstance(other.op, Transpose):
        require(
            perm_of(other) == perm, "both Transposes have [the same perm|different perms]", found=list(perm_of(other))
        )
    elif other:
        require(other.rank <= len(perm), "{} adds [no|an] axis", other, found=other.type)
    elif (
        isinstance(x.op, Transpose) and x.user_count == 1
    ):  # or else each would be moved past every later operator separately
        perm, x = tuple(perm_of(x)[axis] for axis in perm), x.operands[0]
    sources = {moved: x} | ({other: permuted(b, other, inverse(perm))} if other else {})
    return transposed(b, b.like(root, *[source and sources.get(source, source) for source in root.inputs]), perm)


@rule(reshaping(elementwise(rest(), activation=...).any_attrs().named("top"), rest()).any_attrs(), proves_shape=True)
def cancel_reshapes_around(b: Rewriter, root: Ref, top: Ref) -> Ref:
    """Elementwise work between reshapings is done in the shape that its operands had."""
    tree = sole_sources(root, top, lambda ref: is_elementwise(type(ref.op)) and ref.op.quant is None)
    leaves = {x: None for ref in tree.values() for x in ref.operands if x.id not in tree}
    reshapes = [x for x in leaves if isinstance(x.op, Reshaping) and x.shape == top.shape]
    require(reshapes, "{} [works|does not work] on reshaped operands", top)
    shape, copies = reshapes[0].operands[0].shape, {}
    for x in leaves:
        if x in reshapes:
            copies[x.id] = x.operands[0]
            require(
                copies[x.id].shape == shape,
                "[every|not every] operand had the shape {}",
                list(shape),
                found=copies[x.id].type,
            )
        else:
            # A vector along a last axis that stays as it is broadcasts the same in both shapes.
            along_last = x.rank == 1 and shape[-1:] == top.shape[-1:] != ()
            one_number = x.tensor_type.size == 1 and x.rank <= len(shape)
            require(one_number or along_last, "{} is reshaped too, or broadcasts the same in both shapes", x)
            copies[x.id] = x
    for id in post_order({id: ref.node for id, ref in tree.items()}, [top.id]):
        copies[id] = b.like(tree[id], *[source and copies[source.id] for source in tree[id].inputs])
    b.matched += [*tree, *(x.id for x in reshapes)]
    result = reshaped_like(b, copies[top.id], root, sizes_not_empty(*reshapes))
    require_fewer_nodes(b, root, result)
    return result


class ForwardReshapeToUnaryOp(RulePass):
    """Moves each Reshape below the unary operators that follow it."""

    aliases = ("forward_reshape_to_unaryop",)
    rules = (forward_reshape, forward_reshape_past_mean)
    example = "fn main(%x: f32[2, 6]) { Sigmoid(Mul(Reshape(%x, [3, 4]), 0.5)) }"


class ForwardTransposeOp(RulePass):
    """Moves each Transpose below the elementwise operators that follow it."""

    rules = (forward_transpose,)
    example = """
    fn main(%x: f32[2, 3, 4], %y: f32[2, 3, 4]) {
      Abs(Add(Mul(Transpose(%x, perm=[2, 0, 1]), f32[1, 2, 3]), Transpose(%y, perm=[2, 0, 1])))
    }
    """


class RemoveUnnecessaryReshape(RulePass):
    """Removes Reshapes that keep the shape, and those that undo each other around elementwise work."""

    rules = (remove_idle_reshape.at(Reshape), cancel_reshapes_around.at(Reshape))
    example = """
    fn main(%x: f32[2, 3], %y: f32[2, 3]) {
      Reshape(Mul(Reshape(%x, [6]), Sigmoid(Reshape(%y, [6]))), [2, 3])
    }
    """
