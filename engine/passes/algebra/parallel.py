"""Combining convolutions or products that read one value."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from passlens.engine.errors import PassError
from passlens.engine.ir import Ref, require
from passlens.engine.ops import Conv, Convolution, Gemm, LaidOut, Layout, MatMul
from passlens.engine.ops.common.staging import reshape_to, size_of
from passlens.engine.passes.algebra.parallel_branches import Branches, joined_along, side_by_side
from passlens.engine.passes.common.gemm import as_gemm, output_axis, times
from passlens.engine.rewrite import ROUNDING, Rewriter, Rule, RulePass, op, rest, rule

_PRODUCT = op["Gemm", "MatMul"]("x", rest(), activation=...).any_attrs()


def _width(anchor: Ref, axis: int) -> int:
    width = anchor.operands[1].shape[axis]
    require(isinstance(width, int) and width, "{} [has|does not have] a static number of outputs", anchor, found=width)
    return width  # type: ignore[return-value]


def _biases(b: Rewriter, anchors: Sequence[Ref], widths: Sequence[int]) -> list[Ref]:
    """Each anchor's bias, with zeros for a missing one; none at all if every one is missing."""
    if not any(anchor.input(2) for anchor in anchors):
        return []
    return [a.input(2) or b.const(np.zeros(width, a.dtype)) for a, width in zip(anchors, widths, strict=True)]


def _convolution_key(anchor: Ref) -> Hashable:
    conv = anchor.as_a(Conv)
    require(conv.group == 1, "{} has [one group|several groups]", anchor, found=conv.group)
    require(
        not any(Layout.parse(each).blocks for each in (conv.layout, conv.weight_layout) if each),
        "[no|an] axis is blocked",
    )
    _width(anchor, conv.weight_output_axis)
    _, channels, *extents = conv.plain_shape(1, anchor.operands[1].shape)
    padding = conv.auto_pad if conv.pads_to_same else ""
    return channels, *conv.declared_windows(extents), padding, conv.layout, conv.weight_layout, conv.activation


@rule(op.Conv("x", rest(), layout=..., weight_layout=..., activation=...).any_attrs(), fidelity=ROUNDING)
def combine_parallel_convolutions(b: Rewriter, root: Ref, x: Ref, min_num_branches: int = 3) -> None:
    """Convolutions of one input become one, with their filters side by side, and a Slice for each."""
    branches, along = Branches(b, root, _convolution_key, min_num_branches), root.as_a(Convolution).weight_output_axis
    anchors = branches.anchors
    widths = [_width(anchor, along) for anchor in anchors]
    weight, biases = b.Concat(*(anchor.operands[1] for anchor in anchors), axis=along), _biases(b, anchors, widths)
    combined = b.like(root, x, weight, b.Concat(*biases, axis=0) if biases else None)
    side_by_side(branches, combined, root.as_a(LaidOut).channel_axis - combined.rank, widths)


def _product_key(anchor: Ref) -> Hashable:
    require(isinstance(anchor.op, (Gemm, MatMul)), "{} is [a Gemm or|neither a Gemm nor] a MatMul", anchor)
    require(anchor.operands[1].rank > 1, "the right operand of {} is [no|a] vector", anchor)
    _width(anchor, output_axis(anchor))
    shape, bias = list(anchor.operands[1].shape), anchor.input(2)
    del shape[output_axis(anchor)]
    return anchor.op, *shape, bias.shape[0] if bias and bias.rank == 2 else 1


def dense_key(anchor: Ref) -> Hashable:
    key, weight = _product_key(anchor), anchor.operands[1]
    require(weight.rank == 2, "{} [is|is not] a matrix", weight, found=weight.type)
    return key


def _stackable_key(anchor: Ref) -> Hashable:
    return dense_key(anchor), anchor.operands[1].static_shape


def _batch_key(anchor: Ref) -> Hashable:
    key = _product_key(anchor)
    require(
        anchor.operands[0].rank == anchor.operands[1].rank == 3, "[both|not both] operands of {} have rank 3", anchor
    )
    return key


def side_by_side_product(b: Rewriter, root: Ref, x: Ref, branches: Branches) -> tuple[Ref, list[int]]:
    """One product with the weights of all branches, and the width of each."""
    anchors, along = branches.anchors, output_axis(root)
    widths = [_width(anchor, along) for anchor in anchors]
    weight, biases = b.Concat(*(anchor.operands[1] for anchor in anchors), axis=along), _biases(b, anchors, widths)
    return b.like(root, x, weight, joined_along(b, biases, -1, widths) if biases else None), widths


def _widen_product(b: Rewriter, root: Ref, x: Ref, branches: Branches) -> None:
    combined, widths = side_by_side_product(b, root, x, branches)
    side_by_side(branches, combined, -1, widths)


@rule(_PRODUCT, fidelity=ROUNDING)
def combine_parallel_products(b: Rewriter, root: Ref, x: Ref, min_num_branches: int = 3) -> None:
    """Products of one input with matrices become one, with the matrices side by side, and a Slice for each."""
    _widen_product(b, root, x, Branches(b, root, dense_key, min_num_branches))


@rule(op.MatMul("x", "_", activation=...), fidelity=ROUNDING)
def combine_parallel_batch_products(b: Rewriter, root: Ref, x: Ref, min_num_branches: int = 3) -> None:
    """Batched products of one left operand become one, with the right operands side by side, and a Slice for each."""
    _widen_product(b, root, x, Branches(b, root, _batch_key, min_num_branches))


@rule(_PRODUCT, fidelity=ROUNDING, proves_shape=True)
def stack_parallel_products(b: Rewriter, root: Ref, x: Ref, min_num_branches: int = 3) -> None:
    """Products of one input with matrices of one shape become one product with the stack of them."""
    branches = Branches(b, root, _stackable_key, min_num_branches)
    anchors, gemm = branches.anchors, as_gemm(root)
    ones = [1] * len(anchors)

    def stacked(operands: Sequence[Ref]) -> Ref:
        if x.rank != 2:  # the rows of the data are flattened, so nothing may vary along them
            require(all(set(each.shape[:-1]) <= {1} for each in operands), "the operands vary only by column")
            operands = [b.Reshape(each, [-1]) if each.rank > 1 else each for each in operands]
        return joined_along(b, operands, -3, ones)

    weights = joined_along(b, [anchor.operands[1] for anchor in anchors], -3, ones)
    weights = b.Transpose(weights, perm=(0, 2, 1)) if gemm.transB else weights
    _, depth, width = weights.static_shape
    require(depth, "the weights [are not|are] empty")
    rows = b.Transpose(x, perm=(1, 0)) if gemm.transA else x if x.rank == 2 else b.Reshape(x, [-1, depth])
    y = b.MatMul(rows, weights)
    y = times(b, y, gemm.alpha)
    if gemm.beta and (biases := _biases(b, anchors, [width] * len(anchors))):
        bias = stacked([each if each.shape[-1:] == (width,) else b.Expand(each, [width]) for each in biases])
        y = b.Add(y, times(b, bias, gemm.beta))
    y = b.update(y, op=y.op.replace(activation=root.op.activation))
    shape = [*(size_of(b, x, axis) for axis in range(x.rank - 1)), width]

    def restore(whole: Ref, index: int) -> Ref:
        part = b.Slice(whole, [index], [index + 1], [0])
        return b.Squeeze(part, [0]) if x.rank == 2 else reshape_to(b, part, shape)

    branches.finish(y, stacked, restore)


class Combining(RulePass):
    """The base class of the passes that combine parallel branches."""

    opt_level = 4
    once = True
    #: The fewest branches that are worth combining.
    min_num_branches: int = 3

    def check(self) -> None:
        if self.min_num_branches < 2:
            raise PassError(f"min_num_branches of {self.name} must be at least 2")


class CombineParallelConv2D(Combining):
    """Combines convolutions of one input into one with more filters."""

    rules = (combine_parallel_convolutions,)
    example = """
    fn main(%x: f32[1, 2, 6, 6]) {
      %a = Relu(Conv(%x, random f32[2, 2, 3, 3], random f32[2]))
      %b = Relu(Conv(%x, random f32[3, 2, 3, 3]))
      %c = Relu(Conv(%x, random f32[1, 2, 3, 3], random f32[1]))
      (%a, %b, %c)
    }
    """


class CombineParallelDense(Combining):
    """Combines products of one input with several matrices into one product."""

    rules = (stack_parallel_products, combine_parallel_products)
    example = """
    fn main(%x: f32[n, 4]) {
      %query = Add(MatMul(%x, random f32[4, 3]), random f32[3])
      %key = Add(MatMul(%x, random f32[4, 3]), random f32[3])
      %value = Add(MatMul(%x, random f32[4, 3]), random f32[3])
      Sub(Mul(%query, %key), %value)
    }
    """
    #: Stack the matrices, which must have one shape. Otherwise they go side by side.
    to_batch_matmul: bool = True

    def select(self) -> Sequence[Rule]:
        stacking, widening = super().select()
        return [stacking if self.to_batch_matmul else widening]


class CombineParallelBatchMatmul(Combining):
    """Combines batched products of one left operand into one."""

    rules = (combine_parallel_batch_products,)
    example = """
    fn main(%x: f32[2, 3, 4], %y: f32[2, 4, 2]) {
      (MatMul(%x, %y), MatMul(%x, random f32[2, 4, 3]), MatMul(%x, random f32[2, 4, 1]))
    }
    """
