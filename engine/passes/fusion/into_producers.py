"""Folding an affine step into the weights of the node before it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from passlens.engine.ir import Const, Node, Operator
from passlens.engine.ops import (
    Add,
    BatchNormalization,
    Conv,
    ConvTranspose,
    Div,
    Gemm,
    MatMul,
    Mul,
    RMSNormalization,
    Sub,
)
from passlens.engine.passes.fusion.affine import Affine, affine_step, data_operand
from passlens.engine.passes.fusion.linear import LINEAR, Linear, LinearConvolution
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, Rule, RulePass, const, op, require, rule
from passlens.engine.rewrite.patterns import screened


def _is_no_batched_bias(nodes: Mapping[int, Node], node: Node) -> bool:
    """False for the bias of a MatMul that cannot be a Gemm. A transformer has several in each layer."""
    if not isinstance(node.op, Add) or getattr(node.type, "rank", None) == 2:
        return True
    operators = [nodes[id].op for id in node.inputs]
    if not any(isinstance(each, MatMul) for each in operators):
        return True
    return any(each.tensor.all(lambda part: part == 0) for each in operators if isinstance(each, Const))


@rule(screened(affine_step(LINEAR), _is_no_batched_bias), fidelity=ROUNDING)
def fold_affine_into_producer(b: Rewriter, root: Ref, conservative: bool = False) -> Ref:
    """s * op(x, W, b) + t becomes op(x, s * W, s * b + t)."""
    linear, step = Linear.of(data_operand(root)), Affine.of(root)
    if conservative and step.scales:
        linear.require_own_weight()
    return linear.followed_by(b, step)


@rule(op.Add(op.Mul(LINEAR, const()).named("scaled"), const()), fidelity=ROUNDING)
def fold_scale_and_shift_into_producer(b: Rewriter, root: Ref, scaled: Ref) -> Ref:
    """A batch normalisation that is spelled as Mul and Add moves into the weights and the bias before it."""
    return Linear.of(data_operand(scaled)).followed_by(b, Affine.of(scaled).then(Affine.of(root)))


def producer_is(*kinds: type[Operator], depthwise: bool = False) -> Callable[..., None]:
    """The guard that the node which takes in the step is of one of these operators."""

    def guard(root: Ref, scaled: Ref | None) -> None:
        linear = Linear.of(data_operand(scaled or root))
        require(
            isinstance(linear.core.op, kinds),
            "{} [is|is not] a {}",
            linear.core,
            " or ".join(kind.name for kind in kinds),
        )
        if depthwise:
            require(
                isinstance(linear, LinearConvolution) and linear.is_depthwise, "{} [is|is not] depthwise", linear.core
            )

    return guard


def _batch_norm(guard: Callable[..., None]) -> tuple[Rule, ...]:
    return fold_affine_into_producer.at(BatchNormalization).only(guard), fold_scale_and_shift_into_producer.only(guard)


_fold_shift = fold_affine_into_producer.at(Add, Sub)
_fold_scale = fold_affine_into_producer.at(Mul, Div)
_CONV = "Conv(%x, random f32[4, 3, 3, 3], random f32[4])"
_DEPTHWISE = "Conv(%x, random f32[3, 1, 3, 3], group=3)"
_TRANSPOSED = "ConvTranspose(%x, random f32[3, 4, 2, 2], strides=[2, 2])"
_GEMM = "Gemm(%x, random f32[4, 3], random f32[4], transB=1)"


def _on_image(body: str) -> str:
    return f"fn main(%x: f32[n, 3, 8, 8]) {{ {body} }}"


def _normalised(body: str, channels: int) -> str:
    vector = f"random(low=0.5, high=2) f32[{channels}]"
    return _on_image(f"BatchNormalization({body}, {vector}, {vector}, {vector}, {vector})")


class FuseAddWithConv(RulePass):
    """Moves a constant that is added to each channel into the bias of the convolution before it."""

    rules = (_fold_shift.only(producer_is(Conv)),)
    example = _on_image(f"Add({_CONV}, random f32[4, 1, 1])")


class FuseMulWithConv(RulePass):
    """Moves a scale for each channel into the weights of the convolution before it."""

    rules = (_fold_scale.only(producer_is(Conv)),)
    example = _on_image(f"Mul({_CONV}, random f32[4, 1, 1])")


class FuseBatchNormWithConv(RulePass):
    """Moves a batch normalisation into the weights and the bias of the convolution before it."""

    rules = _batch_norm(producer_is(Conv))
    example = _normalised(_CONV, 4)


class FuseBatchNormWithDwConv(RulePass):
    """Moves a batch normalisation into the weights and the bias of the depthwise convolution before it."""

    rules = _batch_norm(producer_is(Conv, depthwise=True))
    example = _normalised(_DEPTHWISE, 3)


class FuseAddWithTConv(RulePass):
    """Moves a constant that is added to each channel into the bias of the transposed convolution before it."""

    rules = (_fold_shift.only(producer_is(ConvTranspose)),)
    example = _on_image(f"Add({_TRANSPOSED}, random f32[4, 1, 1])")


class FuseBatchNormWithTConv(RulePass):
    """Moves a batch normalisation into the weights and the bias of the transposed convolution before it."""

    rules = _batch_norm(producer_is(ConvTranspose))
    example = _normalised(_TRANSPOSED, 4)


class FuseAddWithFullyConnected(RulePass):
    """Moves an added constant into the bias of the fully connected layer before it."""

    rules = (_fold_shift.only(producer_is(Gemm, MatMul)),)
    example = f"fn main(%x: f32[n, 3]) {{ Add({_GEMM}, random f32[4]) }}"


class FuseMulWithFullyConnected(RulePass):
    """Moves a scale into the weights of the fully connected layer before it."""

    rules = (_fold_scale.only(producer_is(Gemm, MatMul)),)
    example = f"fn main(%x: f32[n, 3]) {{ Mul({_GEMM}, random f32[4]) }}"


class FuseMulWithRmsNorm(RulePass):
    """Moves a scale into that of the RMS normalisation before it."""

    rules = (_fold_scale.only(producer_is(RMSNormalization)),)
    example = "opset 23 fn main(%x: f32[n, 4]) { Mul(RMSNormalization(%x, ones f32[4]), random f32[4]) }"
