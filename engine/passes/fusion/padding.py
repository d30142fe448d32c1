"""Merging padding and cropping into the windowed operator beside them."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.ir import sizes
from passlens.engine.ops import AveragePool, Convolution, ConvTranspose, LaidOut, Windowed
from passlens.engine.ops.common.windows import pads_of
from passlens.engine.ops.kernels.windows import SlidingWindow
from passlens.engine.ops.movement import pad_widths
from passlens.engine.passes.common.slices import margins_of
from passlens.engine.passes.fusion.affine import channel_axis
from passlens.engine.passes.fusion.linear import LinearConvolution
from passlens.engine.rewrite import ROUNDING, Ref, Refusal, Rewriter, RulePass, const, op, optional, require, rest, rule

_PAD = op.Pad("x", "_", optional(const("fill")), optional("_")).shared().named("pad")


def _spatial_axes(node: Ref) -> list[int]:
    rank = node.operands[0].rank
    layout = node.as_a(LaidOut).layout
    channels = rank + channel_axis(node, rank)
    if layout:
        return [layout.index(letter) for letter in sorted(set(layout) - set("NC"))]
    return list(range(channels + 1, rank))


def _padded_windows(root: Ref, x: Ref, pad: Ref, extents: Sequence[int]) -> list[SlidingWindow]:
    """The windows of `root`, with the amounts of a Pad before it added to their own."""
    require(0 not in x.shape[1:], "{} [is not|is] empty", x)
    windowed = root.as_a(Windowed)
    require(not windowed.pads_to_same, "{} [has|does not have] explicit pads", root, found=windowed.auto_pad)
    widths = pad_widths(pad)
    require(all(type(n) is int and n >= 0 for pair in widths for n in pair), "the pads are known and not negative")
    spatial = _spatial_axes(root)
    only_spatial = all(pair == (0, 0) for axis, pair in enumerate(widths) if axis not in spatial)
    require(only_spatial, "[only spatial axes are|the batch or the channels are] padded")
    pairs = zip(windowed.declared_windows(extents), spatial, strict=True)
    return [w._replace(before=w.before + widths[axis][0], after=w.after + widths[axis][1]) for w, axis in pairs]


def _require_filled(x: Ref, pad: Ref) -> None:
    filled = all(old == new or sizes.differ(old, 0) for old, new in zip(x.shape, pad.shape, strict=True))
    require(filled, "[no|a] padded axis of {} can be empty, which a runtime would refuse", x, found=x.type)


@rule(op.Conv(_PAD, rest("weights"), layout=..., weight_layout=...).any_attrs())
def fuse_pad_into_conv(b: Rewriter, root: Ref, x: Ref, pad: Ref, fill: Ref | None, weights: list[Ref | None]) -> Ref:
    """A Pad with zeros becomes the padding of the convolution that reads it."""
    require(not fill or fill.scalar == 0, "the fill [is|is not] 0", found=fill and fill.scalar)
    windows = _padded_windows(root, x, pad, [1] * (x.rank - 2))
    if len(windows) > 3:  # for these, ONNX Runtime has a kernel that crashes on an empty image
        _require_filled(x, pad)
    return b.like(root, x, *weights, auto_pad="NOTSET", pads=pads_of(windows))


# Not MaxPool: what runtimes make of NaN and -inf in a window depends on where its padding is.
@rule(op.AveragePool(_PAD, ceil_mode=0, layout=...).any_attrs(), fidelity=ROUNDING)
def fuse_pad_into_pool(b: Rewriter, root: Ref, x: Ref, pad: Ref, fill: Ref | None) -> Ref:
    """A Pad with zeros becomes the padding of an average that counts its padding."""
    require(not fill or fill.scalar == 0, "the fill [is|is not] 0", found=fill and fill.scalar)
    windows = _padded_windows(root, x, pad, root.as_a(Windowed).kernel_shape)
    narrow = all(max(w.before, w.after) < w.size and w.dilation == 1 for w in windows)
    require(narrow, "[every|not every] window of {} holds a real element", root)
    require(
        root.as_a(AveragePool).count_include_pad or not any(root.as_a(Windowed).pads),
        "{} [counts|does not count] its own padding",
        root,
    )
    _require_filled(x, pad)
    return b.like(root, x, count_include_pad=1, auto_pad="NOTSET", pads=pads_of(windows))


_TRANSPOSED = op.ConvTranspose("_", const(), optional(const()), layout=..., weight_layout=...).any_attrs()


@rule(op.Slice(_TRANSPOSED.named("node"), rest()), fidelity=ROUNDING, proves_shape=True)
def fuse_crop_into_conv_transpose(b: Rewriter, root: Ref, node: Ref) -> Ref:
    """A crop of a transposed convolution adds to its pads, and a crop of its channels cuts its weights."""
    conv = LinearConvolution(node, node, node.input(2))
    spatial, channels = _spatial_axes(node), node.rank + conv.channel_axis
    margins = margins_of(root)
    whole = all(pair == (0, 0) for axis, pair in margins.items() if axis not in (*spatial, channels))
    require(whole, "{} [keeps|does not keep] the whole batch", root)
    weight, bias = conv.weight, conv.bias
    if any(cut := margins.get(channels, (0, 0))):
        require(
            node.as_a(Convolution).group == 1,
            "{} has [one group|several groups]",
            node,
            found=node.as_a(Convolution).group,
        )
        kept = [cut[0]], [conv.outputs - cut[1]]
        weight, bias = b.fold(b.Slice(weight, *kept, [conv.order[1]])), bias and b.fold(b.Slice(bias, *kept))
    windows = [
        w._replace(before=w.before + margins.get(axis, (0, 0))[0], after=w.after + margins.get(axis, (0, 0))[1])
        for w, axis in zip(_resolved_windows(conv, spatial), spatial, strict=True)
    ]
    return b.like(node, conv.x, weight, bias, auto_pad="NOTSET", output_shape=(), pads=pads_of(windows))


def _resolved_windows(conv: LinearConvolution, spatial: list[int]) -> list[SlidingWindow]:
    operator, extents = conv.node.as_a(ConvTranspose), conv.shape[2:]
    if not operator.pads_to_same and not operator.output_shape:
        return operator.declared_windows(extents)
    lengths = [conv.x.shape[axis] for axis in spatial]
    if operator.output_shape and not all(isinstance(length, int) for length in lengths):
        raise Refusal("the spatial sizes of {} [are|are not] static", conv.x, found=conv.x.type)
    windows: list[SlidingWindow] = operator.windows(lengths, extents)
    explicit = operator.replace(auto_pad="NOTSET", output_shape=(), pads=pads_of(windows))
    same = explicit.output_lengths(lengths, extents) == operator.output_lengths(lengths, extents)
    require(same, "pads alone [can|cannot] give the shape of {}", conv.node)
    return windows


class FuseSliceWithTConv(RulePass):
    """Moves a crop into the pads and the weights of the transposed convolution before it."""

    rules = (fuse_crop_into_conv_transpose,)
    example = """
        fn main(%x: f32[n, 2, 4, 4]) {
          Slice(ConvTranspose(%x, random f32[2, 3, 3, 3], strides=[2, 2]), [1, 1], [8, 8], [2, 3])
        }"""
