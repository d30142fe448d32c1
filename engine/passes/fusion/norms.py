"""Recognising normalisations that are spelled out."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import reduce

import numpy as np

from passlens.engine.ir import dtypes, sizes
from passlens.engine.ops import Add, InstanceNormalization, Mul
from passlens.engine.passes.fusion.affine import Affine, as_float64
from passlens.engine.passes.fusion.factors import coefficient, product
from passlens.engine.passes.fusion.into_producers import fold_affine_into_producer, producer_is
from passlens.engine.passes.fusion.linear import Linear
from passlens.engine.passes.fusion.means import mean_axes
from passlens.engine.passes.fusion.runtime_support import require_runnable
from passlens.engine.rewrite import (
    ROUNDING,
    Pattern,
    PatternLike,
    Ref,
    Refusal,
    Rewriter,
    RulePass,
    const,
    either,
    number,
    op,
    optional,
    require,
    rule,
)

_CHANNELS_LAST = {3: "NWC", 4: "NHWC", 5: "NDHWC"}
_SOFTMAX_ON_ANY_AXIS = 13


def _mean(x: PatternLike, name: str) -> Pattern:
    reduction = op.ReduceMean(x, optional("_"), noop_with_empty_axes=...)
    return either(reduction.named(name), op.GlobalAveragePool(x, layout=...).named(name))


def _over_deviation(*spellings: PatternLike) -> tuple[Pattern, float]:
    # A Mul of two operands that match alike is a square too: exporters repeat a subexpression.
    square = either(product((either(*spellings), 2)), *(op.Mul(x, x) for x in spellings))
    return op.Add(_mean(square, "spread"), const("epsilon")), -0.5


_CENTRED = op.Sub("x", _mean("x", "mean"))
_CENTRED_AGAIN = op.Sub("x", _mean("x", "mean_again"))
_NEGATED_AGAIN = op.Sub(_mean("x", "mean_again"), "x")
_OVER_DEVIATION = _over_deviation(_CENTRED_AGAIN, _NEGATED_AGAIN)
_STANDARDISED = product(_OVER_DEVIATION, _CENTRED, times=None, name="gain", others="gains")
# TensorFlow's spelling: x * k + (beta - mean * k), with k = gamma / deviation.
_GAIN = product(_OVER_DEVIATION, times=None, name="gain", others="gains")
_AS_SCALE_AND_SHIFT = either(
    op.Add(op.Sub(const("beta"), op.Mul(_mean("x", "mean"), "gain")), op.Mul(_GAIN, "x")),
    op.Sub(op.Add(op.Mul(_GAIN, "x"), const("beta")), op.Mul(_mean("x", "mean"), "gain")),
    op.Add(op.Mul(op.Neg(_mean("x", "mean")), "gain"), op.Mul(_GAIN, "x")),
    op.Sub(op.Mul(_GAIN, "x"), op.Mul(_mean("x", "mean"), "gain")),
)
_OVER_RMS = product(_over_deviation("x"), "x", times=None, name="gain", others="gains")
#: A layer normalisation ends in the same nodes as an RMS normalisation.
NORMALISED = either(_OVER_RMS, _AS_SCALE_AND_SHIFT)


def _common_axes(x: Ref, *means: Ref) -> tuple[int, ...]:
    axes = mean_axes(means[0])
    for mean in means:
        require(
            mean.rank == x.rank and mean_axes(mean) == axes, "{} and {} cover [the same|different] axes", means[0], mean
        )
    return axes


def _first_of_last(x: Ref, axes: tuple[int, ...]) -> int:
    """The first of `axes`, counted from the end, given that they run to the end."""
    require(
        axes and axes == tuple(range(axes[0], x.rank)),
        "the mean [covers|does not cover] the last axes",
        found=list(axes),
    )
    return -len(axes)


def _ones(b: Rewriter, x: Ref, axis: int, conservative: bool) -> Ref:
    require(0 not in x.shape[axis:], "the normalised axes of {} [are not|are] empty", x)
    static = all(isinstance(size, int) for size in x.shape[axis:])
    require(static or not conservative, "the normalised sizes of {} [are|are not] static", x, found=x.type)
    return b.const(np.ones([size if isinstance(size, int) else 1 for size in x.shape[axis:]], x.dtype))


def _finished(b: Rewriter, norm: Ref, gain: Ref, gains: list[Ref], beta: Ref | None = None) -> Ref:
    """`norm` times the `gains` and the coefficient of `gain`, plus `beta`: in its weights, if they fit there."""
    factor = coefficient(gain, b.module)
    if factor == 1 and not gains and not beta:
        return norm
    with suppress(Refusal):
        scale = math.prod(map(as_float64, gains), start=np.asarray(factor))
        return Linear.of(norm).followed_by(b, Affine(scale, as_float64(beta) if beta else np.zeros(())))
    scaled = reduce(b.Mul, gains, norm if factor == 1 else b.Mul(norm, factor))
    return b.Add(scaled, beta) if beta else scaled


@rule(_STANDARDISED, _AS_SCALE_AND_SHIFT, fidelity=ROUNDING)
def fuse_instance_norm(
    b: Rewriter, x: Ref, mean: Ref, mean_again: Ref, spread: Ref, epsilon: Ref, gain: Ref, gains: list[Ref],
    beta: Ref | None, conservative: bool = False,
) -> Ref:  # fmt: skip
    """(x - mean) / √(variance + ε) over the spatial axes becomes InstanceNormalization."""
    require_runnable(b, "InstanceNormalization", x, conservative)
    axes, rank = _common_axes(x, mean, mean_again, spread), x.rank
    # In a sequence model, the last of three axes is no spatial one.
    require(rank >= 3 + conservative, "{} has [spatial|no spatial] axes", x, found=x.type)
    last = axes == tuple(range(1, rank - 1)) and rank in _CHANNELS_LAST and not conservative
    require(
        last or axes == tuple(range(2, rank)),
        "the means [cover|do not cover] exactly the spatial axes",
        found=list(axes),
    )
    channels = x.shape[-1 if last else 1]
    if not isinstance(channels, int) or 0 in x.shape[1:]:
        raise Refusal("the number of channels is static, and no image is empty", found=x.type)
    filled = all(sizes.differ(x.shape[axis], 0) for axis in axes)  # ONNX Runtime crashes on an empty image
    require(filled or not conservative, "[no|an] image in {} can be empty", x, found=x.type)
    ones, layout = np.ones(channels, x.dtype), _CHANNELS_LAST[rank] if last else ""
    norm = b.InstanceNormalization(x, ones, np.zeros_like(ones), epsilon=float(epsilon.scalar), layout=layout)
    return _finished(b, norm, gain, gains, beta)


@rule(_STANDARDISED, _AS_SCALE_AND_SHIFT, fidelity=ROUNDING)
def fuse_layer_norm(
    b: Rewriter, x: Ref, mean: Ref, mean_again: Ref, spread: Ref, epsilon: Ref, gain: Ref, gains: list[Ref],
    beta: Ref | None,
) -> Ref:  # fmt: skip
    """(x - mean) / √(variance + ε) over the last axes becomes LayerNormalization."""
    require_runnable(b, "LayerNormalization", x)
    axis = _first_of_last(x, _common_axes(x, mean, mean_again, spread))
    norm = b.LayerNormalization(x, _ones(b, x, axis, True), axis=axis, epsilon=float(epsilon.scalar))
    return _finished(b, norm, gain, gains, beta)


@rule(_OVER_RMS, fidelity=ROUNDING)
def fuse_rms_norm(
    b: Rewriter, x: Ref, spread: Ref, epsilon: Ref, gain: Ref, gains: list[Ref], conservative: bool = False
) -> Ref:
    """x / √(mean(x²) + ε) over the last axes becomes RMSNormalization."""
    require_runnable(b, "RMSNormalization", x, conservative)
    axis = _first_of_last(x, _common_axes(x, spread))
    stash = dtypes.onnx_code(x.dtype if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32)
    scale = _ones(b, x, axis, conservative)
    norm = b.RMSNormalization(x, scale, axis=axis, epsilon=float(epsilon.scalar), stash_type=stash)
    return _finished(b, norm, gain, gains)


_WIDENED = op.Cast("x", to=dtypes.FLOAT32)
_WIDE_NORM = op["LayerNormalization", "RMSNormalization"](_WIDENED, number(1, "ones"), stash_type=1).any_attrs()


@rule(op.Cast(_WIDE_NORM.named("norm"), to=dtypes.FLOAT16), fidelity=ROUNDING)
def absorb_casts_into_norm(b: Rewriter, norm: Ref, x: Ref, ones: Ref) -> Ref:
    """The Casts around a normalisation of float16 are removed, since it works in float32 anyway."""
    require(x.dtype == dtypes.FLOAT16, "{} [is|is not] float16", x, found=x.type)
    return b.like(norm, x, np.ones(ones.static_shape, x.dtype))


def _along_one_axis(b: Rewriter, name: str, x: Ref, peak: Ref, total: Ref) -> Ref:
    axes = _common_axes(x, peak, total)
    require(len(axes) == 1, "{} [covers|does not cover] one axis", total, found=list(axes))
    anywhere = b.info.opset >= _SOFTMAX_ON_ANY_AXIS
    require(
        anywhere or axes[0] == x.rank - 1,
        "[opset {} has {} along axis {}|{1} along axis {2} needs opset 13, and this model has {0}. Raise the opset]",
        b.info.opset,
        name,
        axes[0],
    )
    require_runnable(b, name, x)
    return getattr(b, name)(x, axis=axes[0] - x.rank)


_SHIFTED = op.Sub("x", op.ReduceMax("x", optional("_")).named("peak")).named("shifted")


@rule(op.Div(op.Exp(_SHIFTED).named("e"), op.ReduceSum("e", optional("_")).named("total")), fidelity=ROUNDING)
def fuse_softmax(b: Rewriter, x: Ref, peak: Ref, total: Ref) -> Ref:
    """e / sum(e), with e = exp(x - max(x)), becomes Softmax."""
    return _along_one_axis(b, "Softmax", x, peak, total)


@rule(op.Sub(_SHIFTED, op.Log(op.ReduceSum(op.Exp("shifted"), optional("_")).named("total"))), fidelity=ROUNDING)
def fuse_log_softmax(b: Rewriter, x: Ref, peak: Ref, total: Ref) -> Ref:
    """d - log(sum(exp(d))), with d = x - max(x), becomes LogSoftmax."""
    return _along_one_axis(b, "LogSoftmax", x, peak, total)


class FuseInstanceNorm(RulePass):
    """Replaces a normalisation by the mean and the variance over the spatial axes by InstanceNormalization."""

    aliases = ("fuse_instnorm",)
    rules = (fuse_instance_norm, fold_affine_into_producer.at(Mul, Add).only(producer_is(InstanceNormalization)))
    example = """
        fn main(%x: f32[n, 3, 4, 4]) {
          %centred = Sub(%x, ReduceMean(%x, [2, 3]))
          %deviation = Sqrt(Add(ReduceMean(Mul(%centred, %centred), [2, 3]), 0.001))
          Add(Mul(Div(%centred, %deviation), random f32[3, 1, 1]), random f32[3, 1, 1])
        }"""


class FuseRmsNorm(RulePass):
    """Replaces x / √(mean(x²) + ε) by RMSNormalization."""

    rules = (fuse_rms_norm,)
    example = "opset 23 fn main(%x: f32[n, 4]) { Div(%x, Sqrt(Add(ReduceMean(Pow(%x, 2.0), [-1]), 0.001))) }"
