"""Folding an affine step into the weights of the nodes that read it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from passlens.engine.ir import Node, Operator, Scaling, sizes
from passlens.engine.ops import (
    Add,
    BatchNormalization,
    Div,
    Gemm,
    GlobalAveragePool,
    GlobalPool,
    MatMul,
    Mul,
    Pool,
    ReduceMean,
    Reshaping,
    Sub,
    Transpose,
)
from passlens.engine.passes.fusion.affine import (
    Affine,
    affine_step,
    channel_axis,
    checked_constant,
    data_operand,
    is_small_shift,
    on_axis,
    step_on,
)
from passlens.engine.passes.fusion.linear import CONVOLUTIONS, FullyConnected, Linear
from passlens.engine.passes.fusion.means import mean_axes
from passlens.engine.rewrite import ROUNDING, Pattern, Ref, Refusal, Rewriter, RulePass, const, op, require, rule
from passlens.engine.rewrite.patterns import InputKinds, Match, MatchState

_MEANS = (ReduceMean, GlobalAveragePool)
_TAKERS = (*CONVOLUTIONS, Gemm, MatMul, BatchNormalization)
_FARTHEST = 32


class _before_linear_nodes(Pattern):
    """A pattern for a root whose readers are linear nodes, or nodes that an affine step can pass."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    def admits(self, kind: type[Operator]) -> bool:
        return self.pattern.admits(kind)

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        return self.pattern.fits(kind, inputs)

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        return self.pattern.may_match(nodes, node)

    def names(self) -> set[str]:
        return self.pattern.names()

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        for user in search.module.users[id] if search.misses is None else ():
            if not isinstance(reader := search.nodes[user].op, _TAKERS) and not _is_passed(reader):
                return []  # someone who asks why gets the reason from `paths_to_linear_nodes`
        return self.pattern.match(search, id, so_far)


def _is_passed(operator: Operator) -> bool:
    return operator.scaling is Scaling.POSITIVE or isinstance(operator, (*_MEANS, Transpose, Reshaping))


@rule(_before_linear_nodes(affine_step("_", activation="")), fidelity=ROUNDING)
def fold_affine_into_readers(b: Rewriter, root: Ref, conservative: bool = False) -> None:
    """op(s * x + t, W, b) becomes op(x, W * s, b + t @ W), in every reader."""
    paths, x, step = paths_to_linear_nodes(root), data_operand(root), Affine.of(root)
    # In (x - mean) / deviation, the scale is all that tells how nearly the shift cancels x. So it stays.
    for source in x.operands[:2]:
        if earlier := step_on(source, x):
            small = is_small_shift(earlier.shift * step.scale, x.dtype) or (np.abs(step.scale) <= 1).all()
            require(small, "the shift of {} [stays small|becomes large] once it is scaled", x)
    fold_along_paths(b, paths, x, step, conservative)


@rule(_before_linear_nodes(op.Add(op.Mul("x", const()).named("scaled"), const(), activation="")), fidelity=ROUNDING)
def fold_scale_past_shift(b: Rewriter, root: Ref, x: Ref, scaled: Ref, conservative: bool = False) -> None:
    """op(s * x + t, W) becomes op(x + t / s, W * s), for readers whose padding keeps them from taking the shift."""
    paths = paths_to_linear_nodes(root)
    scale, shift = Affine.of(scaled).then(Affine.of(root))
    require(scale.all(), "[no|a] scale is 0")
    require(is_small_shift(shift / scale, x.dtype), "the shift [stays small|becomes large] beside the data")
    fold_along_paths(
        b, paths, b.like(root, x, checked_constant(b, shift / scale, x.dtype)), Affine(scale), conservative
    )


def paths_to_linear_nodes(value: Ref) -> list[tuple[Ref, Ref]]:
    """Each step (source, reader) on the ways from `value` to linear nodes. Refuses if a way ends anywhere else."""
    steps: list[tuple[Ref, Ref]] = []
    sources = [value]
    while sources:
        source = sources.pop()
        require(len(steps) + source.user_count <= _FARTHEST, "{} has [few|too many] readers", value)
        for reader in source.users:
            passes = _is_passed(reader.op)
            if not passes and not isinstance(reader.op, _TAKERS):
                found = f"it is read by {reader}" if reader.op.computes else "it is an output"
                raise Refusal(
                    "[only linear operators read {}|{} has a reader that is not a linear operator]", source, found=found
                )
            inputs = reader.node.inputs
            require(
                inputs[0] == source.id and source.id not in inputs[1:], "{} [is|is not] the data of {}", source, reader
            )
            require(reader.scope is value.scope, "{} [is|is not] in the scope of {}", reader, value)
            if passes:
                plain = reader.op.outputs == 1 and not reader.op.activation and not reader.op.quant
                require(plain, "{} [has|does not have] one plain result", reader)
                sources.append(reader)
            else:
                require(reader.operands[1].is_const, "{} [is|is not] a constant", reader.operands[1])
            steps.append((source, reader))
    return steps


def fold_along_paths(
    b: Rewriter, paths: list[tuple[Ref, Ref]], x: Ref, step: Affine, conservative: bool = False
) -> None:
    """Rebuild `paths`, which start from `step` of `x`, so that they start from `x` and their ends take in the step."""
    rebuilt = {paths[0][0]: (x, step)}
    for source, reader in paths:
        x, step = rebuilt[source]
        b.matched.append(reader.id)
        if not isinstance(reader.op, _TAKERS):
            rebuilt[reader] = b.like(reader, x, *reader.inputs[1:]), _carried(step, source, reader)
            continue
        linear = Linear.of(_with_bias(reader) if step.shifts else reader)
        if conservative and step.scales:
            linear.require_own_weight()
        if conservative and step.shifts and isinstance(linear, FullyConnected):
            require(linear.takes_bias, "{} has [a|no] bias to take the shift", reader)
        b.replace(linear.node, linear.preceded_by(b, x, step))


def _with_bias(node: Ref) -> Ref:
    """The Add that gives a MatMul its bias, or else the node itself."""
    if not isinstance(node.op, MatMul) or node.op.activation or node.user_count != 1:
        return node
    (user,) = node.users
    is_bias = isinstance(user.op, Add) and any(operand.is_const for operand in user.operands) and user.type == node.type
    return user if is_bias and user.scope is node.scope else node


def _carried(step: Affine, source: Ref, reader: Ref) -> Affine:
    """The step that does after `reader` what `step` does before it."""
    if reader.op.scaling is Scaling.POSITIVE:
        require(
            not step.shifts and (step.scale > 0).all(),
            "[the scale is positive, so it passes|the scale is not positive, so it cannot pass] {}",
            reader,
        )
    if step.is_uniform:
        return Affine(*(values.reshape(()) for values in step))
    if reader.op.pointwise:
        return step
    (axis, *others), rank = step.varying_axes, source.rank
    require(not others, "the constant varies along [one axis|several axes]")
    vectors = step.along(axis, max(values.size for values in step))
    if isinstance(reader.op, Transpose):
        axis = reader.op.order(rank).index(rank + axis) - rank
    elif isinstance(reader.op, _MEANS):
        reduced = mean_axes(reader)
        require(rank + axis not in reduced, "{} [keeps|does not keep] the channels apart", reader)
        if reader.rank < rank:
            axis += sum(other > rank + axis for other in reduced)
    elif isinstance(reader.op, Reshaping):
        axis = _reshaped_axis(axis, source, reader)
    else:
        is_pool = isinstance(reader.op, (Pool, GlobalPool))
        require(is_pool and axis == channel_axis(reader, rank), "{} [keeps|does not keep] the channels apart", reader)
    return Affine(*(on_axis(values, axis) for values in vectors))


def _reshaped_axis(axis: int, source: Ref, reshaped: Ref) -> int:
    old, new = source.shape, reshaped.shape
    for candidate in range(-len(new), 0):
        if new[candidate] == old[axis] and sizes.product(new[candidate:]) == sizes.product(old[axis:]):
            return candidate
    raise Refusal("{} [keeps|does not keep] the channels on one axis", reshaped)


def _into_fully_connected(root: Ref) -> None:
    for _, reader in paths_to_linear_nodes(root):
        require(isinstance(reader.op, (Gemm, MatMul)), "{} [is|is not] a Gemm or MatMul", reader)


class FuseAddToFullyConnectedBias(RulePass):
    """Moves a constant that is added before a fully connected layer into its bias."""

    rules = (fold_affine_into_readers.at(Add, Sub).only(_into_fully_connected),)
    example = "fn main(%x: f32[n, 3]) { Gemm(Add(%x, random f32[3]), random f32[4, 3], random f32[4], transB=1) }"


class FuseMulToFullyConnectedWeights(RulePass):
    """Moves a scale before a fully connected layer into its weights."""

    rules = (fold_affine_into_readers.at(Mul, Div).only(_into_fully_connected),)
    example = "fn main(%x: f32[n, 3]) { Gemm(Mul(%x, random f32[3]), random f32[4, 3], random f32[4], transB=1) }"
