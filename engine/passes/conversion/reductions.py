"""Reductions, rankings and other operators that work along an axis."""

from __future__ import annotations

from collections.abc import Callable

from passlens.engine import ops
from passlens.engine.formats.tflite_target import ONERT
from passlens.engine.ir import Builder, Operator, Ref, dtypes, require
from passlens.engine.ops.common.staging import cast, size_of, sizes_of
from passlens.engine.ops.slicing import OPEN_END
from passlens.engine.passes.conversion.lowering import lowers, require_builtin
from passlens.engine.passes.conversion.staging import as_float, as_scalar, length_of, moved, reshaped, sliced
from passlens.engine.rewrite import Rewriter


def _axes(root: Ref) -> list[int]:
    given = root.input(1)
    return list(root.as_a(ops.Reduction).reduced_axes(root.operands[0].rank, given.ints if given else ()))


def _log_sum_exp(b: Builder, x: Ref, over: Callable[..., Ref]) -> Ref:
    limit = float(dtypes.greatest_float(x.dtype))
    peak = b.Clip(over(b.ReduceMax, x, keepdims=1), -limit, limit)
    return b.Add(b.Log(over(b.ReduceSum, b.Exp(b.Sub(x, peak)))), over(b.ReduceMax, peak))


_FROM_SUMS: dict[type[Operator], Callable[..., Ref]] = {
    ops.ReduceL1: lambda b, x, over: over(b.ReduceSum, b.Abs(x)),
    ops.ReduceL2: lambda b, x, over: b.Sqrt(over(b.ReduceSum, b.Mul(x, x))),
    ops.ReduceLogSum: lambda b, x, over: b.Log(over(b.ReduceSum, x)),
    ops.ReduceLogSumExp: _log_sum_exp,
    ops.ReduceSumSquare: lambda b, x, over: over(b.ReduceSum, b.Mul(x, x)),
}


@lowers(*_FROM_SUMS)
def reduction_from_sum(b: Rewriter, root: Ref, x: Ref, axes: Ref | None = None) -> Ref:
    """A norm or the logarithm of a sum becomes elementwise work around a plain sum."""

    def over(reduction: Callable[..., Ref], data: Ref, **attrs: int) -> Ref:
        return reduction(data, axes, **{**root.op.attrs, **attrs})

    stays_whole = dtypes.is_float(x.dtype) or isinstance(root.op, ops.ReduceL1 | ops.ReduceSumSquare)
    return cast(b, _FROM_SUMS[type(root.op)](b, x if stays_whole else as_float(b, x), over), root.dtype)


@lowers(ops.Reduction)
def name_reduced_axes(b: Rewriter, root: Ref, x: Ref, given: Ref | None = None) -> Ref:
    """A reduction over all axes names them, and one over none is removed."""
    require(not (given and given.ints), "{} [names no|names its] axes", root)
    if axes := _axes(root):
        return b.like(root, x, axes, noop_with_empty_axes=0)
    require(type(root.op) not in _FROM_SUMS, "{} [leaves|does not leave] single elements as they are", root)
    return x


@lowers(ops.Reduction)
def squeeze_reduced_axes(b: Rewriter, root: Ref, x: Ref, given: Ref | None = None) -> Ref:
    """For onert, a reduction keeps its axes, and a Squeeze drops them."""
    is_dropping = b.target.name == ONERT.name and not root.as_a(ops.Reduction).keepdims
    require(is_dropping and root.rank, "{} [drops|does not drop] axes that its builtin must keep", root)
    kept = b.like(root, x, given, keepdims=1)
    require_builtin(b, kept)
    return b.Squeeze(kept, _axes(root))


@lowers(ops.ArgExtreme)
def search_from_the_end(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """The last extreme element is found as the first one of the reversed axis."""
    op = root.as_a(ops.ArgExtreme)
    require(op.select_last_index, "{} [selects|does not select] the last index", root)
    first = b.like(root, sliced(b, x, op.axis, -1, -OPEN_END, -1), select_last_index=0)
    return b.Sub(b.Sub(length_of(b, x, op.axis), 1), first)


@lowers(ops.ArgExtreme)
def restore_searched_axis(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """An ArgMax or ArgMin drops its axis, and an Unsqueeze puts it back."""
    op = root.as_a(ops.ArgExtreme)
    require(op.keepdims, "{} [keeps|drops] its axis", root)
    return b.Unsqueeze(b.like(root, x, keepdims=0), [op.axis])


@lowers(ops.Softmax, ops.LogSoftmax, ops.TopK)
def work_along_last_axis(b: Rewriter, root: Ref, x: Ref, *others: Ref) -> Ref | list[Ref]:
    """An operator whose builtin works along the last axis stands between Transposes."""
    axis = getattr(root.op, "axis", -1)
    require(axis % x.rank != x.rank - 1, "{} works along [another|the last] axis", root)
    made = b.like(root, moved(b, x, axis, -1), *others, axis=-1)
    if root.op.outputs == 1:
        return moved(b, made, -1, axis)
    return [moved(b, b.item(made, index), -1, axis) for index in range(root.op.outputs)]


@lowers(ops.TopK)
def least_as_greatest(b: Rewriter, root: Ref, x: Ref, count: Ref) -> list[Ref]:
    """The least elements are the greatest of the negated tensor."""
    require(not root.as_a(ops.TopK).largest, "{} picks the [least|greatest] elements", root)

    def flipped(values: Ref) -> Ref:  # unlike Neg, this maps the range of integers onto itself
        if dtypes.is_float(x.dtype):
            return b.Neg(values)
        return b.Sub(b.const(sum(dtypes.integer_range(x.dtype)), x.dtype), values)

    found = b.like(root, flipped(x), count, largest=1, sorted=1)
    return [flipped(b.item(found, 0)), b.item(found, 1)]


@lowers(ops.TopK)
def top_k_with_int32_indices(b: Rewriter, root: Ref, x: Ref, count: Ref) -> list[Ref]:
    """A TopK becomes the builtin, whose indices are int32, and a Cast."""
    op = root.as_a(ops.TopK)
    require(
        op.largest and op.axis % x.rank == x.rank - 1, "{} [picks|does not pick] the greatest of the last axis", root
    )
    data = cast(b, x, dtypes.INT32) if x.dtype.kind in "iu" and x.dtype.itemsize < 4 else x
    found = b.TopKV2(data, as_scalar(b, count))
    require_builtin(b, found)
    return [cast(b, b.item(found, 0), x.dtype), b.Cast(b.item(found, 1), to=dtypes.INT64)]


@lowers(ops.CumSum)
def name_summed_axis(b: Rewriter, root: Ref, x: Ref, axis: Ref) -> Ref:
    """The axis of a running sum becomes a scalar."""
    require(axis.rank, "{} [is not|is] a scalar", axis)
    return b.like(root, x, as_scalar(b, axis))


@lowers(ops.GroupNormalization)
def normalise_groups_channels_last(b: Rewriter, root: Ref, x: Ref, scale: Ref, bias: Ref) -> Ref:
    """A group normalisation with its channels last takes its means in that layout."""
    op = root.as_a(ops.GroupNormalization)
    require(op.layout.endswith("C") and op.layout.isupper(), "{} [has|does not have] its channels last", root)
    groups = reshaped(b, x, [size_of(b, x, 0), -1, op.num_groups, x.static_shape[-1] // op.num_groups])
    centred = b.Sub(groups, b.ReduceMean(groups, [1, 3]))
    variance = b.ReduceMean(b.Mul(centred, centred), [1, 3])
    standard = b.Mul(centred, b.Rsqrt(b.Add(variance, float(op.epsilon))))
    return b.Add(b.Mul(reshaped(b, standard, sizes_of(b, x)), scale), bias)


RULES = (
    reduction_from_sum,
    name_reduced_axes,
    squeeze_reduced_axes,
    search_from_the_end,
    restore_searched_axis,
    work_along_last_axis,
    least_as_greatest,
    top_k_with_int32_indices,
    name_summed_axis,
    normalise_groups_channels_last,
)
