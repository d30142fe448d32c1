"""Convolutions and pools, brought to two spatial axes and to the paddings SAME and VALID."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from passlens.engine import ops
from passlens.engine.analysis.ranges import range_of
from passlens.engine.formats.tflite_target import ONERT
from passlens.engine.ir import Ref, dtypes, require
from passlens.engine.ops import AveragePool, Conv, ConvTranspose, MaxPool, Pool, Windowed
from passlens.engine.ops.common.staging import cast, sizes_of
from passlens.engine.ops.common.windows import pads_of
from passlens.engine.ops.kernels.windows import SlidingWindow
from passlens.engine.ops.slicing import OPEN_END
from passlens.engine.passes.conversion.lowering import is_builtin, lowers
from passlens.engine.passes.conversion.products import EXACT_TERMS, centred
from passlens.engine.passes.conversion.staging import joined, padded, parts_of, reshaped, sliced
from passlens.engine.rewrite import Rewriter

_UNPADDED: dict[str, Any] = {"pads": (), "auto_pad": "NOTSET"}


def spatial_letters(rank: int) -> str:
    require(3 <= rank <= 5, "there [are|are not] one to three spatial axes", found=rank - 2)
    return "DHW"[5 - rank :]


def weight_layout_for(op: ops.Convolution, weight: Ref) -> str:
    """The order in which the builtin for this convolution takes its weight."""
    axes = spatial_letters(weight.rank)
    if isinstance(op, ConvTranspose):
        return f"O{axes}I"
    if len(axes) == 3:
        return "DHWIO"
    return f"I{axes}O" if op.group > 1 and op.plain_shape(1, weight.shape)[1] == 1 else f"O{axes}I"


def _extents(root: Ref) -> tuple[int, ...]:
    op = root.as_a(Windowed)
    require(op.layout.endswith("C"), "{} [has|does not have] its channels last", root)
    return op.kernel_shape or op.plain_shape(1, root.operands[1].static_shape)[2:]


def _windows(root: Ref) -> list[SlidingWindow]:
    """The windows, with all the padding that they reach spelled out."""
    op, extents, x = root.as_a(Windowed), _extents(root), root.operands[0]
    lengths: Any = x.shape[1:-1]
    if op.pads_to_same and set(op.strides) - {1}:
        lengths = x.static_shape[1:-1]
    windows = op.windows([1] * len(extents) if op.pads_to_same and set(op.strides) <= {1} else lengths, extents)
    if isinstance(op, Pool):
        require(not op.pads_to_same or set(op.dilations) <= {1}, "runtimes [agree|disagree] on the padding of {}", root)
        windows = list(map(op.overhanging, windows, lengths))
    return list(map(_without_unreached_padding, windows, lengths))


def _without_unreached_padding(window: SlidingWindow, length: Any) -> SlidingWindow:
    if not isinstance(length, int):
        return window
    reached = (window.positions(length) - 1) * window.stride + window.span - window.before - length
    return window._replace(after=min(window.after, max(reached, 0)))


def _widths(windows: list[SlidingWindow]) -> dict[int, tuple[int, int]]:
    return {axis: (window.before, window.after) for axis, window in enumerate(windows, 1)}


@lowers(Conv, ConvTranspose, MaxPool, AveragePool)
def add_height_axis(b: Rewriter, root: Ref, x: Ref, weight: Ref | None = None, bias: Ref | None = None) -> Ref:
    """A convolution or a pool along one axis works on an image whose height is 1."""
    op = root.as_a(Windowed)
    require(op.layout == "NWC" and op.outputs == 1, "{} [has|does not have] one spatial axis and one result", root)
    firsts = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}
    attrs: dict[str, Any] = {name: (first, *old) for name, first in firsts.items() if (old := getattr(op, name, ()))}
    if op.pads:
        attrs["pads"] = (0, op.pads[0], 0, op.pads[1])
    if isinstance(op, ConvTranspose) and op.output_shape:
        attrs["output_shape"] = (1, op.output_shape[-1])
    if weight and isinstance(op, ops.Weighted):
        weight = b.Unsqueeze(weight, [op.weight_layout.index("W")])
        attrs["weight_layout"] = op.weight_layout.replace("W", "HW")
    return b.Squeeze(b.like(root, b.Unsqueeze(x, [1]), weight, bias, layout="NHWC", **attrs), [1])


@lowers(Conv, MaxPool)
def pad_before_window(b: Rewriter, root: Ref, x: Ref, *others: Ref | None) -> Ref:
    """Padding that is neither SAME nor VALID becomes a Pad."""
    op, windows = root.as_a(Windowed), _windows(root)
    require(op.outputs == 1, "{} [does not give|gives] indices", root)
    plain = _UNPADDED | ({"ceil_mode": 0} if isinstance(op, Pool) else {})
    is_padded = any(window.before or window.after for window in windows)
    require(is_padded or op.replace(**plain) != op, "{} [has|has no] padding", root)
    if is_padded and is_builtin(b, same := b.like(root, x, *others, **plain | {"pads": pads_of(windows)})):
        return same
    least = 0 if isinstance(op, Conv) else range_of(x)[0]
    fill = None if least >= 0 else b.const(least, x.dtype)  # XNNPACK pads only with zeros
    return b.like(root, padded(b, x, _widths(windows), fill), *others, **plain)


@lowers(AveragePool)
def pad_before_average(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """An average over padded windows becomes a Pad and a pool, and a factor for the padding that must not count."""
    op, windows = root.as_a(AveragePool), _windows(root)
    plain = op.replace(**_UNPADDED, ceil_mode=0, count_include_pad=0)
    is_padded = any(window.before or window.after for window in windows)
    require(is_padded or plain != op, "{} [has|has no] padding", root)
    if not is_padded:
        return b.add(plain, x)

    def pooled(data: Ref) -> Ref:
        if is_builtin(b, same := b.add(plain.replace(pads=pads_of(windows)), data)):
            return same
        return b.add(plain, padded(b, data, _widths(windows)))

    if all(isinstance(length, int) for length in x.shape[1:-1]):
        ones = b.const(np.ones((1, *x.shape[1:-1], 1), x.dtype))
        factor = b.fold(b.add(op, ones)).array / b.fold(pooled(ones)).array
        return pooled(x) if np.allclose(factor, 1, rtol=1e-6, atol=0) else b.Mul(pooled(x), factor)
    counts_padding = op.count_include_pad and not op.ceil_mode
    require(counts_padding or not op.count_include_pad, "the sizes of {} [are|are not] known", x, found=x.type)
    whole = b.add(plain, padded(b, x, _widths(windows)))
    if counts_padding:
        return whole
    ones = b.Expand(b.const(1, x.dtype), b.Shape(sliced(b, x, -1, 0, 1)))
    return b.Div(whole, b.add(plain, padded(b, ones, _widths(windows))))


@lowers(MaxPool, AveragePool)
def pool_from_slices(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A pool that is dilated or has three axes combines, axis by axis, a slice for each place in its window."""
    windows, is_max = _windows(root), isinstance(root.op, MaxPool)
    require(root.op.outputs == 1, "{} [does not give|gives] indices", root)
    require(not any(window.before or window.after for window in windows), "{} [has no|has] padding", root)
    is_unusual = len(windows) > 2 or any(window.dilation > 1 for window in windows)
    require(is_unusual, "{} [is|is neither] dilated [or|nor] over three axes", root)
    for axis, window in enumerate(windows, 1):
        starts = range(0, window.span, window.dilation)
        taps = [sliced(b, x, axis, start, start + 1 - window.span or OPEN_END, window.stride) for start in starts]
        x = reduce(b.Max if is_max else b.Add, taps)
    return x if is_max else b.Div(x, float(np.prod([window.size for window in windows])))


@lowers(ops.LpPool)
def lp_pool_from_average(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """The p-norm of each window becomes the root of a scaled average of powers."""
    op, windows = root.as_a(ops.LpPool), _windows(root)
    powers = padded(b, b.Pow(b.Abs(x), float(op.p)), _widths(windows))
    kept = {name: getattr(op, name) for name in ("kernel_shape", "strides", "dilations", "layout")}
    return b.Pow(b.Mul(b.AveragePool(powers, **kept), float(np.prod(op.kernel_shape))), 1 / op.p)


@lowers(ops.GlobalPool)
def global_pool_as_reduction(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A global pool becomes a reduction over the spatial axes."""
    op = root.as_a(ops.GlobalPool)
    require(not op.layout or op.layout.isupper(), "{} [has no|has a] blocked axis", root)
    axes = [axis for axis in range(1, x.rank) if axis != op.channel_axis]
    if isinstance(op, ops.GlobalLpPool):
        return b.Pow(b.ReduceSum(b.Pow(b.Abs(x), float(op.p)), axes, noop_with_empty_axes=1), 1 / op.p)
    return (b.ReduceMax if isinstance(op, ops.GlobalMaxPool) else b.ReduceMean)(x, axes) if axes else x


@lowers(Conv)
def convolve_each_group(b: Rewriter, root: Ref, x: Ref, weight: Ref, bias: Ref | None = None) -> Ref:
    """A grouped convolution over three axes, or for onert, becomes one convolution for each group."""
    op = root.as_a(Conv)
    lacks_groups = op.layout == "NDHWC" or (b.target.name == ONERT.name and op.weight_layout == "OHWI")
    require(op.group > 1 and lacks_groups, "{} [has|does not have] groups that its builtin lacks", root)
    biases = parts_of(b, bias, 0, op.group) if bias else [None] * op.group
    groups = parts_of(b, x, -1, op.group), parts_of(b, weight, op.weight_output_axis, op.group), biases
    return joined(b, [b.like(root, *operands, group=1) for operands in zip(*groups, strict=True)], -1)


def _crops(root: Ref) -> list[tuple[int, int]]:
    """What a transposed convolution takes off the ends of each axis. At the far end it may add instead."""
    op, extents, x = root.as_a(ConvTranspose), _extents(root), root.operands[0]
    if not op.output_shape and not op.pads_to_same:
        extras = op.output_padding or (0,) * len(extents)
        return [(w.before, w.after - extra) for w, extra in zip(op.declared_windows(extents), extras, strict=True)]
    lengths, results = x.static_shape[1:-1], root.static_shape[1:-1]
    axes = zip(op.windows(lengths, extents), lengths, results, strict=True)
    return [(w.before, (length - 1) * w.stride + w.span - w.before - result) for w, length, result in axes]


@lowers(ConvTranspose)
def transposed_convolution_as_plain(b: Rewriter, root: Ref, x: Ref, weight: Ref, bias: Ref | None = None) -> Ref:
    """A transposed convolution that the builtin cannot be becomes a convolution of data with zeros in between."""
    op, crops = root.as_a(ConvTranspose), _crops(root)
    is_unusual = op.group > 1 or set(op.dilations) - {1} or x.rank > 4 or not b.target.has(ConvTranspose)
    require(is_unusual, "{} [has|has no] groups, dilations or three spatial axes, or lacks a builtin", root)
    windows, widths = op.declared_windows(_extents(root)), {}
    for axis, (window, (before, after)) in enumerate(zip(windows, crops, strict=True), 1):
        if window.stride > 1:
            shape = sizes_of(b, x)
            shape[axis] *= window.stride
            x = reshaped(b, padded(b, b.Unsqueeze(x, [axis + 1]), {axis + 1: (0, window.stride - 1)}), shape)
        widths[axis] = (window.span - 1 - before, window.span - window.stride - after)
    weight = op.operand_ways()[1].spell(b, weight)
    (taken, given, *extents), spatial = weight.static_shape, list(range(2, weight.rank))
    swapped = b.Transpose(b.Reshape(weight, [op.group, taken // op.group, given, -1]), perm=(0, 2, 1, 3))
    weight = b.Reshape(swapped, [op.group * given, taken // op.group, *extents])
    weight = b.Slice(weight, [-1] * len(spatial), [-OPEN_END] * len(spatial), spatial, [-1] * len(spatial))
    plain = Conv(group=op.group, dilations=op.dilations, layout=op.layout)
    plain = plain.replace(weight_layout=weight_layout_for(plain, weight))
    return b.add(plain, padded(b, x, widths), plain.operand_ways()[1].inverse.spell(b, weight), bias)


@lowers(ConvTranspose)
def crop_after_transposed_convolution(b: Rewriter, root: Ref, x: Ref, weight: Ref, bias: Ref | None = None) -> Ref:
    """A transposed convolution gives its whole result, which is then cropped."""
    op, crops = root.as_a(ConvTranspose), _crops(root)
    whole = op.replace(**_UNPADDED, output_padding=(), output_shape=())
    require(whole != op, "{} [crops|does not crop] its result", root)
    grows = any(after < 0 for _, after in crops)
    widths = {axis: (-before, -after) for axis, (before, after) in enumerate(crops, 1)}
    cropped = padded(b, b.add(whole, x, weight, None if grows else bias), widths)
    return b.Add(cropped, bias) if grows and bias else cropped


@lowers(ops.LRN)
def response_from_sums(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A local response normalisation of an even size, or of no image, sums shifted slices."""
    op = root.as_a(ops.LRN)
    require(op.size % 2 == 0 or x.rank != 4, "{} [is|is not] of an even size or of no image", root)
    axis, last = op.channel_axis, op.size - 1
    squares = padded(b, b.Mul(x, x), {axis: (last // 2, last - last // 2)})
    total = reduce(b.Add, [sliced(b, squares, axis, start, start - last or OPEN_END) for start in range(op.size)])
    return b.Div(x, b.Pow(b.Add(b.Mul(total, op.alpha / op.size), float(op.bias)), float(op.beta)))


@lowers(ops.ConvInteger)
def integer_convolution_in_floats(
    b: Rewriter, root: Ref, x: Ref, weight: Ref, x_zero: Ref | None = None, weight_zero: Ref | None = None
) -> Ref:
    """A convolution of integers runs on floats, on few enough channels at a time that every sum is exact."""
    op = root.as_a(ops.ConvInteger)
    require(not op.operand_ways(), "{} [is|is not] in ONNX's order", root)
    _, depth, *extents = weight.static_shape
    band = EXACT_TERMS // int(np.prod(extents))
    require(depth <= band or (band and op.group == 1), "the sums of {} [can|cannot] be exact in float32", root)
    data, weights = centred(b, x, x_zero, 1), centred(b, weight, weight_zero, 0)
    bands = [[sliced(b, each, 1, at, at + band) for each in (data, weights)] for at in range(0, depth, band)]
    sums = (b.Conv(*operands, **op.attrs) for operands in (bands if depth > band else [[data, weights]]))
    return reduce(b.Add, [cast(b, b.Round(each), dtypes.INT32) for each in sums])


RULES = (
    add_height_axis,
    pad_before_window,
    pad_before_average,
    pool_from_slices,
    lp_pool_from_average,
    global_pool_as_reduction,
    convolve_each_group,
    transposed_convolution_as_plain,
    crop_after_transposed_convolution,
    response_from_sums,
)
