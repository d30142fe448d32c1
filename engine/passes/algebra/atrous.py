"""Dilated convolutions that were spelled with space-to-batch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from passlens.engine.ir import Ref, Refusal, require
from passlens.engine.ops import BatchToSpaceND, Conv, LaidOut, Slice, SpaceToBatchND
from passlens.engine.ops.movement import pad_widths
from passlens.engine.passes.common.slices import margins_of
from passlens.engine.rewrite import ROUNDING, Pattern, Rewriter, RulePass, either, number, op, optional, rest, rule

Margins = Sequence[tuple[int, int]]


def _convolution_of(data: Pattern) -> Pattern:
    return op.Conv(data, rest(), layout=..., weight_layout=..., activation=...).any_attrs().named("conv")


def _dilated(b: Rewriter, conv: Ref, x: Ref, block: tuple[int, ...], padding: Margins, crops: Margins) -> Ref:
    attrs = conv.as_a(Conv)
    require({*attrs.strides, *attrs.dilations} <= {1}, "{} [has|does not have] stride 1 and dilation 1", conv)
    require(not any(attrs.pads) and not attrs.pads_to_same, "{} has [no pads|pads]", conv)
    pads = tuple(added[end] - cut[end] for end in (0, 1) for added, cut in zip(padding, crops, strict=True))
    require(min(pads) >= 0, "[no|a] crop exceeds its padding")
    return b.like(conv, x, *conv.inputs[1:], dilations=block, pads=pads, auto_pad="NOTSET")


@rule(
    op.BatchToSpaceND(
        _convolution_of(op.SpaceToBatchND("x", layout=...).any_attrs().named("spread")), layout=...
    ).any_attrs(),
    fidelity=ROUNDING,
    proves_shape=True,
)
def flatten_atrous_conv(b: Rewriter, root: Ref, conv: Ref, spread: Ref, x: Ref) -> Ref:
    """SpaceToBatchND, Conv, BatchToSpaceND become one dilated Conv."""
    first, last = spread.as_a(SpaceToBatchND), root.as_a(BatchToSpaceND)
    require(
        first.block == last.block,
        "both ends have [one block|different blocks]",
        found=f"{first.block} and {last.block}",
    )
    require(first.layout == conv.as_a(LaidOut).layout == last.layout, "all three [have|do not have] one layout")
    rank = len(first.block) + 2
    return _dilated(b, conv, x, first.block, first.margins(first.pads, rank), last.margins(last.crops, rank))


_SOURCE = either(op.Pad("x", "pads", optional(number(0)), optional("axes")).named("pad"), "x")
_SPREAD = op.Transpose(op.Reshape(_SOURCE, "_").any_attrs().named("split"), perm=(3, 5, 0, 1, 2, 4))
_CONVOLVED = _convolution_of(op.Reshape(_SPREAD, "_").any_attrs().named("batched"))
_GATHERED = op.Transpose(op.Reshape(_CONVOLVED, "_").any_attrs().named("unbatched"), perm=(2, 3, 4, 0, 5, 1))


@rule(op.Reshape(_GATHERED, "_").any_attrs(), fidelity=ROUNDING)
def flatten_spelled_atrous_conv(
    b: Rewriter, root: Ref, unbatched: Ref, conv: Ref, batched: Ref, split: Ref, pad: Ref | None, x: Ref
) -> Ref | None:
    """The same, where Pad, Reshape, Transpose and Slice spell the two ends."""
    n, c, rows, p, columns, q = split.static_shape
    require(not conv.as_a(LaidOut).layout, "{} [is|is not] in NCHW", conv)
    for ref, shape in [(split.operands[0], (n, c, rows * p, columns * q)), (batched, (p * q * n, c, rows, columns))]:
        require(ref.shape == shape, "{} [has|does not have] the shape {}", ref, list(shape), found=ref.type)
    _, o, h, w = conv.static_shape
    for ref, whole in [(unbatched, (p, q, n, o, h, w)), (root, (n, o, h * p, w * q))]:
        require(ref.shape == whole, "{} [has|does not have] the shape {}", ref, list(whole), found=ref.type)
    none = [(0, 0)] * 4
    padding = pad_widths(pad) if pad else none
    require(padding[:2] == none[:2], "[only the spatial axes are|the batch or the channels are] padded")
    require(all(isinstance(amount, int) for width in padding for amount in width), "the padding [is|is not] known")
    if root.user_count == 1 and isinstance((crop := root.users[0]).op, Slice) and crop.scope is root.scope:
        with suppress(Refusal):  # any other Slice stays where it is
            b.replace(crop, _dilated(b, conv, x, (p, q), padding[2:], _crops(crop)))
            b.matched.append(crop.id)
            return None
    return _dilated(b, conv, x, (p, q), padding[2:], none[2:])


def _crops(crop: Ref) -> Margins:
    margins = margins_of(crop)
    batch, channels, *spatial = (margins.get(axis, (0, 0)) for axis in range(4))
    require(batch == channels == (0, 0), "{} crops [only spatial axes|the batch or the channels]", crop)
    return spatial


class FlattenAtrousConv(RulePass):
    """Turns space-to-batch, convolution, batch-to-space into one dilated convolution."""

    rules = (flatten_atrous_conv, flatten_spelled_atrous_conv)
    example = """
    fn main(%x: f32[1, 2, 7, 7]) {
      %spread = SpaceToBatchND(%x, block=[2, 3], pads=[2, 1, 3, 4])
      BatchToSpaceND(Conv(%spread, random f32[3, 2, 3, 3]), block=[2, 3], crops=[0, 0, 1, 2])
    }
    """
