"""Carrying a scale for each channel, across Relus and sums, into the weights of a convolution or a product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlens.engine.ir import Array, Module, Ref, Scaling, require
from passlens.engine.ops import Conv, Gemm, MatMul
from passlens.engine.passes.fusion.affine import Affine, as_float64, checked_constant
from passlens.engine.passes.fusion.linear import Linear
from passlens.engine.passes.simplify.folding import FoldConstant
from passlens.engine.rewrite import ROUNDING, Group, Pass, PassContext, Rewriter, RulePass, const, op, rule

_ANCHORS = Conv, Gemm, MatMul
# Scale after scale may cross one long chain; this keeps the whole pass linear.
_CROSSINGS_PER_NODE = 16


def _scale_of(root: Ref, x: Ref, scale: Ref) -> Array:
    require(not x.is_const, "{} [is not|is] a constant", x)
    require(not scale.rank or root.shape == x.shape, "{} [does not enlarge|enlarges] {}", scale, x, found=root.type)
    values = as_float64(scale)
    require(np.isfinite(values).all(), "{} [is|is not] finite", scale)
    return values


def _require_crossing(b: Rewriter, node: Ref, scale: Array) -> None:
    """Refuse unless scaling the operands of `node` scales its result."""
    positive_only = node.op.scaling is Scaling.POSITIVE and len(node.operands) == 1
    passes = node.op.pointwise and (positive_only or node.op.scaling is Scaling.ALL)
    require(
        passes or isinstance(node.op, _ANCHORS),
        "{} [absorbs a scale or|neither absorbs a scale nor] lets it through",
        node,
    )
    require(
        node.op.activation in ("", "Relu") and not node.op.quant,
        "{} has [no activation but|an activation other than] Relu",
        node,
    )
    if positive_only or node.op.activation:
        require((scale > 0).all(), "[every|not every] scale that crosses {} is positive", node)
    b.memo["crossed"] = crossed = b.memo.get("crossed", 0) + 1
    limit = b.memo.setdefault("crossings allowed", _CROSSINGS_PER_NODE * len(b.module.nodes))
    require(crossed <= limit, "scales cross each node at most {} times on average", _CROSSINGS_PER_NODE)


def _rescaled(b: Rewriter, offset: Ref, factor: Array) -> Ref:
    shape = np.broadcast_shapes(offset.static_shape, factor.shape)
    require(
        sum(size != 1 for size in shape) <= 1, "{} [is|is not] one number for each channel", offset, found=offset.type
    )
    return checked_constant(b, as_float64(offset) * factor, offset.dtype)


@rule(op.Mul("x", const("scale"), activation=""), fidelity=ROUNDING)
def fold_scale_forward(b: Rewriter, root: Ref, x: Ref, scale: Ref) -> None:
    """A scale moves down into the weights of every convolution or product that it reaches."""
    values = _scale_of(root, x, scale)
    waiting = [(root, x)]  # a scaled value, and the same value without its scale
    for scaled, bare in waiting:
        for reader in scaled.users:
            if isinstance(reader.op, _ANCHORS):
                require(scaled not in reader.operands[1:], "{} is only the data of {}", scaled, reader)
                with b.inside(reader.scope):
                    b.replace(reader, Linear.of(reader).preceded_by(b, bare, Affine(values)))
                b.matched.append(reader.id)
                continue
            _require_crossing(b, reader, values)
            if reader.op.scaling is Scaling.ALL:
                require(any(each.is_const for each in reader.operands), "{} [adds|does not add] a constant", reader)
                require(reader.shape == scaled.shape, "{} [keeps|does not keep] the shape of {}", reader, scaled)
                require(values.all(), "[no|a] scale that crosses {} is zero", reader)
            operands = [bare if each == scaled else _rescaled(b, each, 1 / values) for each in reader.operands]
            b.absorb(reader)
            waiting.append((reader, b.like(reader, *operands)))


@rule(op.Mul("x", const("scale")), fidelity=ROUNDING)
def fold_scale_backward(b: Rewriter, root: Ref, x: Ref, scale: Ref) -> Ref:
    """A scale moves up into the weights and biases of the convolutions or products that it comes from."""
    values = _scale_of(root, x, scale)
    crossed = [x]
    for node in crossed:
        _require_crossing(b, node, values)
        require(
            node.user_count == 1, "[nothing else reads {}|{} has another reader, which still needs its value]", node
        )
        if not isinstance(node.op, _ANCHORS):
            crossed += [operand for operand in dict.fromkeys(node.operands) if not operand.is_const]
    require(
        any(isinstance(node.op, _ANCHORS) for node in crossed),
        "the scale [reaches|does not reach] a convolution or a product",
    )
    b.absorb(*crossed)
    scaled: dict[Ref, Ref] = {}
    for node in reversed(crossed):
        if isinstance(node.op, _ANCHORS):
            scaled[node] = Linear.of(node).followed_by(b, Affine(values))
        else:
            scaled[node] = b.like(node, *(scaled.get(each) or _rescaled(b, each, values) for each in node.operands))
    return scaled[x]


class ForwardFoldScaleAxis(RulePass):
    """Moves a scale for each channel into the weights of the convolutions or products after it."""

    opt_level = 3
    once = True
    rules = (fold_scale_forward,)
    example = """
    fn main(%x: f32[1, 2, 4, 4]) {
      %shifted = Add(Mul(%x, f32[[[2]], [[0.5]]]), random f32[2, 1, 1])
      Conv(Relu(%shifted), random f32[3, 2, 3, 3])
    }
    """


class BackwardFoldScaleAxis(RulePass):
    """Moves a scale for each channel into the weights of the convolutions or products before it."""

    opt_level = 3
    once = True
    rules = (fold_scale_backward,)
    example = """
    fn main(%x: f32[1, 2, 4, 4]) {
      %sum = Add(Conv(%x, random f32[2, 2, 1, 1], random f32[2]), Conv(%x, random f32[2, 2, 3, 3], pads=[1, 1, 1, 1]))
      Mul(Relu(%sum), f32[[[2]], [[0.5]]])
    }
    """


class FoldScaleAxis(Group):
    """Moves scales into the weights before them, or else into those after them, and folds constants."""

    fidelity = ROUNDING
    opt_level = 3
    listed_whole = True
    example = """
    fn main(%x: f32[1, 2, 4, 4]) {
      Mul(Conv(Mul(%x, f32[[[2]], [[-0.5]]]), random f32[3, 2, 3, 3], random f32[3]), random f32[3, 1, 1])
    }
    """

    def members(self) -> Sequence[Pass]:
        return [BackwardFoldScaleAxis(), ForwardFoldScaleAxis(), FoldConstant()]

    def transform(self, module: Module) -> None:
        context = PassContext.current()
        with context.changed(required=context.required | {member.name for member in self.members()}):
            super().transform(module)
