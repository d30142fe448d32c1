"""Other ways to compute a node whose attributes or element types a target lacks.

An operator that a target may lack altogether defines `lower` instead. Each function here refuses unless it makes
the node plainer, so that lowering its result in turn comes to an end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.ir import Builder, Container, Operator, Ref, TensorType, dtypes, known, require, sizes
from passlens.engine.ops import Clip, DequantizeLinear, Pad, QuantizeLinear, Relu, Reshape, Shape, Split
from passlens.engine.ops.activations import PRelu
from passlens.engine.ops.arithmetic import Max, Min, Mod, Pow, Sum
from passlens.engine.ops.common.staging import cast, reshape_to, size_of, sizes_of
from passlens.engine.ops.indexing import NonZero
from passlens.engine.ops.movement import DepthToSpace, SpaceToDepth
from passlens.engine.ops.pools import GlobalLpPool
from passlens.engine.ops.reshaping import Identity

#: Takes the builder, the node and its operands.
Decomposition: TypeAlias = Callable[..., Ref]
DECOMPOSITIONS: dict[type[Operator], Decomposition] = {}


def _decomposes(*kinds: type[Operator]) -> Callable[[Decomposition], Decomposition]:
    def add(function: Decomposition) -> Decomposition:
        DECOMPOSITIONS.update(dict.fromkeys(kinds, function))
        return function

    return add


@_decomposes(Reshape)
def _reshape_without_allowzero(b: Builder, ref: Ref, x: Ref, shape: Ref) -> Ref:
    require(ref.as_a(Reshape).allowzero, "it has allowzero")
    size, target = x.tensor_type.size, shape.tensor_type.values
    own = x.tensor_type.shape or ()
    is_harmless = target is not None and (
        -1 in target
        or all(n is not None and (sizes.differ(n, 0) or own[at : at + 1] == (n,)) for at, n in enumerate(target))
    )
    if not is_harmless and (size is None or not sizes.differ(size, 0)):
        # A 0 will copy a size of the operand. So if that is empty, it first gets the size 0 on every axis.
        (rank,) = shape.static_shape
        column = b.Reshape(x, [-1] + [1] * (rank - 1))
        one_or_none = cast(b, cast(b, b.Size(x), dtypes.BOOL), dtypes.INT64)
        x = b.Expand(column, b.Mul(one_or_none, [1] * rank))
    return b.like(ref, x, shape, allowzero=0)


@_decomposes(Shape)
def _slice_of_shape(b: Builder, ref: Ref, x: Ref) -> Ref:
    op = ref.as_a(Shape)
    require(op.start or op.end is not None, "it has a start or an end")
    return b.Slice(b.Shape(x), [op.start], [sizes.MAX_SIZE if op.end is None else op.end])


@_decomposes(Identity)
def _copy_of_sequence(b: Builder, ref: Ref, x: Ref) -> Ref:
    element = x.type.element if isinstance(x.type, Container) and x.type.kind == "sequence" else None
    tensor = known(element if isinstance(element, TensorType) else None, "{} is a sequence of tensors", x)
    return b.SequenceErase(b.SequenceInsert(x, np.empty(0, tensor.dtype)))


@_decomposes(Mod)
def _mod_from_fmod(b: Builder, ref: Ref, x: Ref, divisor: Ref) -> Ref:
    require(not ref.as_a(Mod).fmod and dtypes.is_float(x.dtype), "it is the modulo of floats")
    rest = b.like(ref, x, divisor, fmod=1)
    has_other_sign = b.Less(b.Mul(b.Sign(rest), divisor), 0.0)
    return b.Where(has_other_sign, b.Add(rest, divisor), rest)


@_decomposes(Pow)
def _power_of_one_type(b: Builder, ref: Ref, x: Ref, exponent: Ref) -> Ref:
    require(dtypes.is_float(x.dtype) and exponent.dtype != x.dtype, "it raises a float to another type")
    wide = x.dtype if dtypes.is_integer(exponent.dtype) and x.dtype.itemsize > 2 else dtypes.FLOAT64
    return cast(b, b.like(ref, cast(b, x, wide), cast(b, exponent, wide)), x.dtype)


@_decomposes(PRelu)
def _prelu_as_choice(b: Builder, ref: Ref, x: Ref, slope: Ref) -> Ref:
    return b.Where(b.Less(x, 0), b.Mul(x, slope), x)


@_decomposes(Relu)
def _relu_as_max(b: Builder, ref: Ref, x: Ref) -> Ref:
    return b.Max(x, 0)


@_decomposes(Clip)
def _clip_as_max_and_min(b: Builder, ref: Ref, x: Ref, low: Ref | None = None, high: Ref | None = None) -> Ref:
    raised = b.Max(x, low) if low else x
    return b.Min(raised, high) if high else raised


@_decomposes(Max, Min)
def _extreme_as_choices(b: Builder, ref: Ref, *operands: Ref) -> Ref:
    require(dtypes.is_integer(ref.dtype), "{} holds integers", ref, found=ref.type)  # a choice would drop NaN
    beats = b.Greater if isinstance(ref.op, Max) else b.Less
    return reduce(lambda best, x: b.Where(beats(x, best), x, best), operands)


@_decomposes(NonZero)
def _nonzero_of_truths(b: Builder, ref: Ref, x: Ref) -> Ref:
    require(x.dtype not in (dtypes.BOOL, dtypes.STRING), "{} holds numbers", x, found=x.type)
    return b.like(ref, b.Cast(x, to=dtypes.BOOL))


@_decomposes(Sum)
def _sum_as_adds(b: Builder, ref: Ref, *operands: Ref) -> Ref:
    return reduce(b.Add, operands)


@_decomposes(GlobalLpPool)
def _lp_pool_as_sum(b: Builder, ref: Ref, x: Ref) -> Ref:
    axes, p = list(range(2, x.rank)), ref.as_a(GlobalLpPool).p
    if p in (1, 2):
        return (b.ReduceL1 if p == 1 else b.ReduceL2)(x, axes)
    return b.Pow(b.ReduceSum(b.Pow(b.Abs(x), float(p)), axes), 1 / p)


@_decomposes(SpaceToDepth)
def _space_to_depth_as_transpose(b: Builder, ref: Ref, x: Ref) -> Ref:
    (n, c, h, w), k = sizes_of(b, x), ref.as_a(SpaceToDepth).blocksize
    order = (0, 3, 5, 1, 2, 4) if ref.as_a(SpaceToDepth).mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = b.Transpose(reshape_to(b, x, [n, c, h // k, k, w // k, k]), perm=order)
    return reshape_to(b, blocks, [n, c * (k * k), h // k, w // k])


@_decomposes(DepthToSpace)
def _depth_to_space_as_transpose(b: Builder, ref: Ref, x: Ref) -> Ref:
    (n, c, h, w), k = sizes_of(b, x), ref.as_a(DepthToSpace).blocksize
    c //= k * k
    channels, order = (
        ([k, k, c], (0, 3, 4, 1, 5, 2)) if ref.as_a(DepthToSpace).mode == "DCR" else ([c, k, k], (0, 1, 4, 2, 5, 3))
    )
    return reshape_to(b, b.Transpose(reshape_to(b, x, [n, *channels, h, w]), perm=order), [n, c, h * k, w * k])


@_decomposes(Split)
def _split_by_sizes(b: Builder, ref: Ref, x: Ref, given: Ref | None = None) -> Ref:
    require(given is None, "it has no sizes")
    parts, length = ref.op.outputs, b.Gather(b.Shape(x), [ref.as_a(Split).axis])
    part = b.Div(b.Add(length, parts - 1), parts)
    return b.like(ref, x, b.Concat(*[part] * (parts - 1), b.Sub(length, b.Mul(part, parts - 1)), axis=0))


@_decomposes(Pad)
def _wrap_as_gathers(b: Builder, ref: Ref, x: Ref, pads: Ref, value: Ref | None = None, axes: Ref | None = None) -> Ref:
    require(ref.as_a(Pad).mode == "wrap", "it wraps around")
    for axis, (before, after) in enumerate(Pad.widths(x.rank, pads.tensor_type, axes.tensor_type if axes else None)):
        require(all(isinstance(n, int) and n >= 0 for n in (before, after)), "its pads are constants, and crop nothing")
        if before or after:
            length = b.Gather(b.Shape(x), axis)
            x = b.Gather(x, b.Mod(b.Range(-before, b.Add(length, after), 1), length), axis=axis)
    return x


@_decomposes(QuantizeLinear)
def _quantise_plainly(b: Builder, ref: Ref, x: Ref, scale: Ref, zero_point: Ref | None = None) -> Ref:
    op, stored = ref.as_a(QuantizeLinear), ref.dtype
    if op.output_dtype is not None:
        return b.like(ref, x, scale, zero_point or np.zeros(scale.static_shape, stored), output_dtype=None)
    require(dtypes.is_integer(stored) and dtypes.bits(stored) <= 16, "it gives integers of at most 16 bits")
    real = scale.dtype if op.precision is None else op.precision
    steps = b.Round(cast(b, b.Div(cast(b, x, real), cast(b, _spread(b, op, scale, x), real)), dtypes.FLOAT32))
    if zero_point:
        steps = b.Add(steps, _spread(b, op, _as_floats(b, zero_point), x))
    return b.Cast(b.Clip(steps, *dtypes.integer_range(stored)), to=stored)


@_decomposes(DequantizeLinear)
def _dequantise_plainly(b: Builder, ref: Ref, x: Ref, scale: Ref, zero_point: Ref | None = None) -> Ref:
    real = _as_floats(b, x) if dtypes.bits(x.dtype) < 8 else cast(b, x, dtypes.FLOAT32)
    if zero_point and not (zero_point.is_const and not zero_point.array.any()):
        real = b.Sub(real, _spread(b, ref.op, _as_floats(b, zero_point), x))
    return cast(b, b.Mul(real, _spread(b, ref.op, _as_floats(b, scale), x)), ref.dtype)


def _as_floats(b: Builder, x: Ref) -> Ref:
    if x.is_const and x.dtype != dtypes.FLOAT32:
        if dtypes.is_integer(x.dtype) and dtypes.bits(x.dtype) < 8:  # weights, which are kept small
            return b.Cast(b.const(x.array.astype(np.int8)), to=dtypes.FLOAT32)
        return b.const(x.array.astype(np.float32))
    return cast(b, x, dtypes.FLOAT32)


def _spread(b: Builder, op: Any, parameter: Ref, x: Ref) -> Ref:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.tensor_type.size == 1:
        return b.Reshape(parameter, []) if parameter.rank else parameter
    if not op.block_size:
        return b.Reshape(parameter, [-1] + [1] * (x.rank - op.axis % x.rank - 1))
    length = size_of(b, x, op.axis)
    indices = b.const(np.arange(length)) if isinstance(length, int) else b.Range(0, b.Gather(b.Shape(x), op.axis), 1)
    return b.Gather(parameter, b.Div(indices, op.block_size), axis=op.axis)
