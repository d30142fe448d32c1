"""Merging the operators that hold a value within bounds, with each other and into the node before them."""

from __future__ import annotations

import math
from typing import NamedTuple

from passlens.engine.ir import ACTIVATIONS, Operator, dtypes
from passlens.engine.ops import (
    BCQFullyConnected,
    Clip,
    ConvTranspose,
    GlobalLpPool,
    MatMulPacked,
    Max,
    Min,
    Normalisation,
    Relu,
)
from passlens.engine.passes.fusion.affine import data_operand
from passlens.engine.passes.simplify.patterns import fill_of
from passlens.engine.rewrite import (
    Pattern,
    PatternLike,
    Ref,
    Rewriter,
    Rule,
    RulePass,
    const,
    either,
    known,
    op,
    optional,
    require,
    rest,
    rule,
)

# These can carry an activation too, but FuseActivationFunction leaves them alone.
_NEVER_FUSED_INTO = (BCQFullyConnected, ConvTranspose, GlobalLpPool, MatMulPacked, Normalisation)


class Bounds(NamedTuple):
    """min(max(x, low), high)."""

    low: float = -math.inf
    high: float = math.inf

    @staticmethod
    def of(node: Ref) -> Bounds:
        """What a node that matches `clipping` does."""
        if isinstance(node.op, Relu):
            return Bounds(0, dtypes.integer_range(node.dtype)[1] if dtypes.is_integer(node.dtype) else math.inf)
        operands = node.inputs
        operands.remove(data_operand(node))
        given = zip(("high",) if isinstance(node.op, Min) else Bounds._fields, operands, strict=False)
        absent = (
            Bounds(*Clip.widest(node.dtype)) if isinstance(node.op, Clip) or dtypes.is_integer(node.dtype) else Bounds()
        )
        found = absent._replace(**{side: _level(bound) for side, bound in given if bound})
        require(not any(map(math.isnan, found)), "the bounds of {} [are|are not] numbers", node)
        return Bounds(min(found), found.high)

    def then(self, outer: Bounds) -> Bounds:
        return Bounds(*(min(max(edge, outer.low), outer.high) for edge in self))


def _level(bound: Ref) -> float:
    level: float = bound.scalar if bound.tensor.size == 1 else known(fill_of(bound), "{} [is|is not] one number", bound)
    return level


def clipping(x: PatternLike) -> Pattern:
    return either(op.Relu(x), op.Clip(x, optional(const()), optional(const())), op["Min", "Max"](x, const()))


@rule(clipping(clipping("x")))
def merge_clips(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Two of Relu, Clip, Min and Max with constant bounds become one."""
    inner = data_operand(root)
    low, high = Bounds.of(inner).then(Bounds.of(root))
    if isinstance(root.op, (Min, Max)) or isinstance(inner.op, (Min, Max)):
        require(root.shape == x.shape, "the bounds [keep|change] the shape of {}", x, found=root.type)
    for node in (inner, root):
        if Bounds.of(node) == (low, high):
            return b.like(node, *(x if each == data_operand(node) else each for each in node.inputs))
    require(b.supports("Clip", x.dtype), "the target {} [can|cannot] clip {}", b.target, x.type)
    edges = zip((low, high), Clip.widest(x.dtype), strict=True)
    return b.Clip(x, *(None if edge == end else b.const(edge, x.dtype) for edge, end in edges))


_producer = op.where(
    lambda kind: kind.takes_activation and not issubclass(kind, _NEVER_FUSED_INTO),
    "a Conv or another layer that this pass fuses into",
)
_PRODUCER = _producer(rest(), activation=..., layout=..., weight_layout=...).any_attrs().named("producer")


@rule(op.Relu(_PRODUCER), op.Clip(_PRODUCER, const(), const()))
def fuse_activation(b: Rewriter, root: Ref, producer: Ref) -> Ref:
    """A Relu, a Relu6 or a Clip to between -1 and 1 becomes the `activation` of the node before it."""
    require(dtypes.is_float(root.dtype), "{} [is|is not] a float tensor", root, found=root.type)
    names = {Bounds(*bounds): name for name, bounds in ACTIVATIONS.items()}
    bounds = Bounds.of(root)
    name = known(
        names.get(bounds), "{} [is|is not] Relu, Relu6 or a Clip to between -1 and 1", root, found=tuple(bounds)
    )
    if present := producer.op.activation:
        merged = names.get(Bounds(*ACTIVATIONS[present]).then(bounds))
        name = known(merged, "{} and the fused {} [make|do not make] one activation", name, present)
    return b.like(producer, *producer.inputs, activation=name)


_QUANTISED_PRODUCER = _producer(rest(), quant=..., layout=..., weight_layout=...).any_attrs().named("producer")


@rule(op.Relu(_QUANTISED_PRODUCER, quant=...), op.Clip(_QUANTISED_PRODUCER, const(), const(), quant=...))
def fuse_quantised_activation(b: Rewriter, root: Ref, producer: Ref) -> Ref:
    """A quantised Relu, Relu6 or Clip to between -1 and 1 becomes the `activation` of a node with the same grid."""
    require(
        root.op.quant and root.op.quant == producer.op.quant, "{} and {} [have|do not have] one grid", root, producer
    )
    bounds = tuple(bound.scalar for bound in root.operands[1:]) or ACTIVATIONS["Relu"]
    names = {bounds: name for name, bounds in ACTIVATIONS.items()}
    name = known(names.get(bounds), "{} [is|is not] Relu, Relu6 or a Clip to between -1 and 1", root, found=bounds)
    return b.like(producer, *producer.inputs, activation=name)


def _into_relu6(*kinds: type[Operator]) -> Rule:
    def guard(root: Ref) -> None:
        inner = data_operand(root)
        both = all(isinstance(inner.op, kind) or isinstance(root.op, kind) for kind in kinds)
        require(both, "{} and {} [are|are not] a {} and a {}", inner, root, *(kind.name for kind in kinds))
        require(Bounds.of(inner).then(Bounds.of(root)) == (0, 6), "the bounds [are|are not] 0 and 6")

    return merge_clips.only(guard)


class TransformMinMaxToRelu6Pass(RulePass):
    """Replaces Max(Min(x, 6), 0) by Relu6, which is Clip(x, 0, 6)."""

    rules = (_into_relu6(Min, Max),)
    example = "fn main(%x: f32[n, 3]) { Max(Min(%x, 6.0), 0.0) }"


class TransformMinReluToRelu6Pass(RulePass):
    """Replaces Relu(Min(x, 6)) by Relu6, which is Clip(x, 0, 6)."""

    rules = (_into_relu6(Min, Relu),)
    example = "fn main(%x: f32[n, 3]) { Relu(Min(%x, 6.0)) }"


class FuseActivationFunction(RulePass):
    """Makes a Relu, a Relu6 or a Clip to between -1 and 1 an attribute of the node before it."""

    rules = (fuse_activation, fuse_quantised_activation)
    example = "fn main(%x: f32[n, 3, 8, 8]) { Relu(Conv(%x, random f32[4, 3, 3, 3])) }"
