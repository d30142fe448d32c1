"""Merging affine steps with each other, and carrying a scale back to where it costs nothing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

import numpy as np

from passlens.engine.ir import Array, Const, Node, Scaling, dtypes, post_order
from passlens.engine.ops import Div, Mul
from passlens.engine.passes.fusion.affine import (
    Affine,
    affine_step,
    as_float64,
    checked_constant,
    data_operand,
    is_small_shift,
    require_no_cancellation,
    rounding_error,
)
from passlens.engine.passes.fusion.linear import LINEAR, Linear
from passlens.engine.passes.simplify.guards import require_smooth_readers
from passlens.engine.rewrite import (
    ROUNDING,
    CallPattern,
    PatternLike,
    Ref,
    Refusal,
    Rewriter,
    RulePass,
    const,
    either,
    op,
    require,
    rest,
    rule,
)
from passlens.engine.rewrite.patterns import screened

_LOST_SHARE = 1e-5
_FARTHEST = 24
_SAFE_SCALES = 1e-6, 1e6


def _scaling(x: PatternLike) -> CallPattern:
    return op["Mul", "Div"](x, const())


_TAKES_A_SCALE = either(LINEAR, _scaling("_"))


def require_accurate_near_zero(b: Rewriter, shift: Array, root: Ref) -> None:
    """Refuse if distributing a scale would lose accuracy near zero.

    (x + t) * s is accurate even where x is nearly -t, which x * s + `shift` is not.
    """
    require_no_cancellation(shift, root)
    b.require_no_amplifier(root)


def merged_steps(b: Rewriter, inner: Affine, outer: Affine, root: Ref) -> Affine:
    """One step for two. Refuses if it would be much less accurate."""
    both = inner.then(outer)
    require(is_small_shift(inner.shift, root.dtype), "the first shift is [too small|large enough] to round the data")
    if inner.shifts and outer.shifts:  # where the data cancels the first shift, the second is all that is left
        lost = rounding_error(np.asarray(both.shift), root.dtype) * (outer.shift != 0)
        require((lost <= _LOST_SHARE * np.abs(outer.shift)).all(), "the second shift [is not|would be] rounded away")
    if inner.shifts:
        require_accurate_near_zero(b, inner.shift * outer.scale, root)
    return both


@rule(affine_step(affine_step(affine_step("_"))), affine_step(affine_step("_")), fidelity=ROUNDING)
def merge_affine_steps(b: Rewriter, root: Ref) -> Ref:
    """Consecutive steps x * s + t become one Mul and one Add at most."""
    steps = [root, *(b[id] for id in b.matched[1:])]
    x, affines = data_operand(steps[-1]), [Affine.of(step) for step in reversed(steps)]
    require(not x.is_const, "{} is [computed|a constant, which is left to constant folding]", x)
    merged = reduce(Affine.then, affines)
    require(merged.scales + merged.shifts < len(steps), "the merged steps [are|would not be] fewer")
    reduce(lambda inner, outer: merged_steps(b, inner, outer, root), affines)
    largest = max((operand.tensor.size for step in steps for operand in step.operands if operand.is_const), default=1)
    require(max(merged.scale.size, merged.shift.size) <= largest, "the merged constants [are no|would be] larger")
    require_smooth_readers(root)
    return merged.stage(b, x)


@rule(
    op.Div(op.Mul("x", const("a")), const("c")),
    op.Div(const("c"), op.Mul("x", const("a")).named("divisor")),
    fidelity=ROUNDING,
)
def merge_mul_with_div(b: Rewriter, root: Ref, x: Ref, a: Ref, c: Ref, divisor: Ref | None) -> Ref:
    """(x * a) / c becomes x * (a / c), and c / (x * a) becomes (c / a) / x."""
    require(a.scalar and c.scalar, "neither {} nor {} is 0", a, c)
    require_smooth_readers(root)
    ratio = checked_constant(
        b, as_float64(c) / as_float64(a) if divisor else as_float64(a) / as_float64(c), x.dtype, is_factor=True
    )
    return b.Div(ratio, x) if divisor else b.Mul(x, ratio)


@rule(op["MatMul", "Mul"](_scaling("x").named("left"), _scaling("y").named("right")), fidelity=ROUNDING)
def merge_scales_of_factors(b: Rewriter, root: Ref, x: Ref, left: Ref, y: Ref, right: Ref) -> Ref:
    """(x * s) @ (y * t) becomes (x * (s * t)) @ y."""
    both = Affine(np.asarray(_movable_scale(left) * _movable_scale(right)))
    return b.like(root, both.stage(b, x), y)


_PASSED = op.where(lambda kind: kind.rearranges or kind.scaling is not Scaling.NONE, "linear in an operand")


def _reads_one_number(nodes: Mapping[int, Node], node: Node) -> bool:
    return any(isinstance(constant := nodes[id].op, Const) and constant.tensor.size == 1 for id in node.inputs)


@rule(screened(_scaling(_PASSED(rest(), layout=...).any_attrs().named("x")), _reads_one_number), fidelity=ROUNDING)
def fold_scale_upstream(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A scale by one number moves back through linear nodes, into an earlier weight or scale."""
    step = Affine(np.asarray(_movable_scale(root)))
    try:
        region = _region(b, root, step, side=0)
    except Refusal:
        region = _region(b, root, step, side=1)
    require_smooth_readers(root)
    rebuilt: dict[Ref | None, Ref] = {}
    for node, positions in region:
        if positions:
            inputs = [rebuilt[each] if at in positions else each for at, each in enumerate(node.inputs)]
            rebuilt[node] = b.like(node, *inputs)
        elif isinstance(node.op, (Mul, Div)):
            rebuilt[node] = Affine.of(node).then(step).stage(b, data_operand(node))
        else:
            linear = Linear.of(node)
            linear.require_own_weight()
            b.absorb(*{linear.core} - {node})
            rebuilt[node] = linear.followed_by(b, step)
    b.absorb(*(node for node, _ in region))
    return rebuilt[x]


def _movable_scale(step: Ref) -> float:
    """The one number by which `step` scales, if it is safe to apply it earlier or later."""
    require(
        dtypes.bits(step.dtype) >= 32, "{} has [enough|too little] range for its scale to move", step, found=step.type
    )
    require(
        any(each.is_const and each.tensor.size == 1 for each in step.operands),
        "{} [scales|does not scale] by one number",
        step,
    )
    scale: float = Affine.of(step).scale.item()
    require(
        _SAFE_SCALES[0] <= abs(scale) <= _SAFE_SCALES[1],
        "the scale of {} is [moderate|too large or too small to move safely]",
        step,
        found=scale,
    )
    return scale


def _region(b: Rewriter, root: Ref, step: Affine, side: int) -> list[tuple[Ref, range]]:
    """The nodes that scale with the operand of `root`, inputs first, each with the operands that carry the scale.

    A node with none takes the scale in. At a product, the way goes on through the factor on `side`.
    """
    carriers: dict[int, range] = {}
    pending = [data_operand(root)]
    while pending:
        node = pending.pop()
        if node.id not in carriers:
            require(len(carriers) < _FARTHEST, "[a|no] weight or scale is near {}", root)
            carriers[node.id] = positions = _carriers(b, node, step, side)
            pending += [node.operands[at] for at in positions]
    for id in carriers:
        require(b[id].user_count <= len(carriers), "[every|not every] reader of {} scales with it", b[id])
        for reader in b[id].users:
            uses = [at for at, source in enumerate(reader.node.inputs) if source == id]
            scales_too = reader == root or set(uses) <= set(carriers.get(reader.id, ()))
            require(scales_too, "[every|not every] reader of {} scales with it", b[id], found=reader)
    inside = {id: b.module.nodes[id] for id in carriers}
    return [(b[id], carriers[id]) for id in post_order(inside, [data_operand(root).id])]


def _carriers(b: Rewriter, node: Ref, step: Affine, side: int) -> range:
    operator, scaling = node.op, node.op.scaling
    if operator.activation or operator.quant or operator.outputs > 1:
        raise Refusal("{} [has|does not have] one plain result", node)
    if b.matches(node, _TAKES_A_SCALE):
        return range(0)
    if scaling is Scaling.ALL:
        return range(len(node.operands))
    if scaling is Scaling.EITHER:
        return range(side, side + 1)
    passes = operator.rearranges or scaling is Scaling.FIRST or (scaling is Scaling.POSITIVE and step.scale > 0)
    require(passes, "a scale [passes|cannot pass] through {}", node)
    return range(1)


class FuseMulWithDiv(RulePass):
    """Merges a multiplication and a division by constants into one of them."""

    rules = (merge_mul_with_div,)
    example = "fn main(%x: f32[n, 3]) { Div(Mul(%x, 3.0), 2.0) }"
