"""Replacing an operator by a plainer one that more runtimes have."""

from __future__ import annotations

from passlens.engine.ir import Refusal
from passlens.engine.ops import Clip, Pool, Relu, Squeeze, Transpose, Unsqueeze
from passlens.engine.ops.movement import pad_widths
from passlens.engine.passes.common.slices import cuts_of
from passlens.engine.passes.simplify.reshapes import constant_target, keeps_order, rearranging
from passlens.engine.passes.simplify.transposes import perm_of
from passlens.engine.rewrite import (
    ROUNDING,
    Ref,
    Rewriter,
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


def _reshape(b: Rewriter, x: Ref, model: Ref) -> Ref:
    target = constant_target((), model.shape)
    return b.Reshape(x, known(target, "at most one size of {} is unknown, and none is 0", model, found=model.type))


@rule(rearranging("x", rest()).any_attrs())
def substitute_reshape(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """An operator that keeps the elements in their order becomes a Reshape."""
    require(keeps_order(root), "{} moves [only axes of size 1|an axis whose size is not 1]", root)
    return _reshape(b, x, root)


@rule(op.Concat(op.Unsqueeze("x", "_"), axis=...))
def substitute_reshape_for_stack(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A stack of one tensor becomes a Reshape."""
    return _reshape(b, x, root)


@rule(op.Squeeze(op.Slice("x", rest()).named("whole"), optional("_")))
def substitute_reshape_for_slice(b: Rewriter, root: Ref, whole: Ref, x: Ref) -> Ref:
    """A strided slice that only drops axes of size 1 becomes a Reshape."""
    require(not cuts_of(whole), "{} [keeps|does not keep] every element in order", whole)
    return _reshape(b, x, root)


@rule(op.Split("x", "lengths", axis=..., outputs=...))
def drop_equal_split_sizes(b: Rewriter, root: Ref, x: Ref, lengths: Ref) -> Ref:
    """A Split into equal parts loses its list of sizes."""
    require(len(set(lengths.ints)) == 1, "the sizes in {} [are|are not] equal", lengths, found=list(lengths.ints))
    return b.like(root, x)


_PAD = op.Pad("x", "pads", const("fill"), optional("axes")).named("pad")


# Only as a function of real numbers: a runtime may pass over NaN, and then the fill is the greatest.
@rule(
    op.MaxPool(either(_PAD, op.Transpose(_PAD, perm=...).named("turn")), layout=..., activation=...).any_attrs(),
    fidelity=ROUNDING,
)
def pad_with_zeros(
    b: Rewriter, root: Ref, pad: Ref, x: Ref, pads: Ref, fill: Ref, axes: Ref | None, turn: Ref | None
) -> Ref:
    """Between a Relu and a MaxPool, a Pad with a negative fill becomes a Pad with zeros."""
    require(fill.scalar <= 0, "the fill {} [is not|is] positive", fill, found=fill.scalar)
    _require_not_negative(x)
    require(pads.ints and (axes is None or axes.ints), "the pads [are|are not] known")
    widths = pad_widths(pad)
    order = perm_of(turn) if turn else range(x.rank)
    pool = root.as_a(Pool)
    batch, channels, *spatial = (widths[axis] for axis in pool.plain_shape(0, tuple(order)))
    require(batch == channels == (0, 0), "{} pads [neither the batch nor|the batch or] the channels", pad)
    require(not pool.ceil_mode, "{} [does not round|rounds] its size up", root)
    lengths = [n for n in pool.plain_shape(0, root.operands[0].shape)[2:] if isinstance(n, int)]
    require(not pool.pads_to_same or len(lengths) == len(spatial), "the padding of {} [is|is not] known", root)
    for window, (before, after) in zip(pool.windows(lengths, pool.kernel_shape), spatial, strict=True):
        require(window.dilation == 1, "{} [is not|is] dilated", root)
        reach = max(before + window.before, after + window.after)
        require(
            reach < window.size,
            "[every|not every] window of {} holds a real element",
            root,
            found=f"a border of {reach}",
        )
    padded = b.like(pad, x, pads, None, axes) if axes else b.like(pad, x, pads)
    return b.like(root, b.like(turn, padded) if turn else padded)


def _require_not_negative(x: Ref) -> None:
    while isinstance(x.op, Transpose):
        x = x.operands[0]
    bounds = [bound.scalar for bound in x.operands[1:]] if isinstance(x.op, Clip) and x.input(1) else [-1]
    if not (isinstance(x.op, Relu) or x.op.activation in ("Relu", "Relu6") or min(bounds) >= 0):
        raise Refusal("{} [is never|may be] negative", x)


class SubstituteExpandDimsToReshape(RulePass):
    """Turns Unsqueeze into Reshape."""

    rules = (substitute_reshape.at(Unsqueeze),)
    example = "fn main(%x: f32[n, 3]) { Unsqueeze(%x, [1]) }"


class SubstituteSqueezeToReshape(RulePass):
    """Turns Squeeze into Reshape."""

    rules = (substitute_reshape.at(Squeeze),)
    example = "fn main(%x: f32[1, n, 1, 3]) { Squeeze(%x, [2]) }"


class SubstitutePackToReshape(RulePass):
    """Turns a stack of one tensor into a Reshape."""

    rules = (substitute_reshape_for_stack,)
    example = "fn main(%x: f32[2, 3]) { Concat(Unsqueeze(%x, [1]), axis=1) }"


class SubstituteStridedSliceToReshape(RulePass):
    """Turns a strided slice that only drops axes of size 1 into a Reshape."""

    rules = (substitute_reshape_for_slice,)
    example = "fn main(%x: f32[1, 2, 3]) { Squeeze(Slice(%x, [0, 0, 0], [1, 2, 10]), [0]) }"


class SubstituteTransposeToReshape(RulePass):
    """Turns a Transpose that moves only axes of size 1 into a Reshape."""

    rules = (substitute_reshape.at(Transpose),)
    example = "fn main(%x: f32[2, 1, 1, 3]) { Transpose(%x, perm=[0, 3, 1, 2]) }"


class SubstituteSplitVToSplit(RulePass):
    """Drops the sizes of a Split into equal parts."""

    aliases = ("substitute_splitv_to_split",)
    rules = (drop_equal_split_sizes,)
    example = "fn main(%x: f32[2, 6]) { %a, %b = Split(%x, [3, 3], axis=1)  Sub(%a, %b) }"


class SubstitutePadV2ToPad(RulePass):
    """Pads with zeros, not a negative fill, between a Relu and a MaxPool."""

    aliases = ("substitute_padv2_to_pad",)
    rules = (pad_with_zeros,)
    example = """
    fn main(%x: f32[1, 2, 4, 4]) {
      %padded = Pad(Relu(%x), [0, 0, 1, 1, 0, 0, 1, 1], -3.4e38)
      MaxPool(%padded, kernel_shape=[3, 3], strides=[2, 2])
    }
    """
