"""The operators without weights that can stay in integers between static layers."""

from __future__ import annotations

import math
from collections.abc import Collection

from passlens.engine import ops
from passlens.engine.ir import Module, Ref, dtypes
from passlens.engine.passes.lossy.layers import stored, with_activation
from passlens.engine.precision.probing import can_probe
from passlens.engine.precision.ranges import ByteGrid

#: Their results lie on the grid of their first operand.
_KEEP_GRID = (ops.MaxPool, ops.Reshape, ops.Flatten, ops.Transpose, ops.Squeeze, ops.Unsqueeze)
_KEEP_GRID_ON_MOBILE = (
    *_KEEP_GRID,
    ops.AveragePool,
    ops.Resize,
    ops.Pad,
    ops.Slice,
    ops.DepthToSpace,
    ops.SpaceToDepth,
)
#: ONNX Runtime has quick integer kernels for these.
_REQUANTISE = (ops.Add, ops.Concat, ops.AveragePool, ops.GlobalAveragePool)
_REQUANTISE_ON_MOBILE = (
    *_REQUANTISE, ops.Sub, ops.Mul, ops.ReduceMean, ops.Relu, ops.Clip, ops.LeakyRelu, ops.PRelu, ops.HardSwish,
    ops.HardSigmoid, ops.Sigmoid, ops.Tanh, ops.Softmax,
)  # fmt: skip
#: TFLite's integer kernels of these operators have one grid for their results.
_FIXED_GRIDS = {ops.Sigmoid: ByteGrid(1 / 256, 0), ops.Softmax: ByteGrid(1 / 256, 0), ops.Tanh: ByteGrid(1 / 128, 128)}


def is_follower(ref: Ref, is_whole: bool) -> bool:
    """Whether it has an integer form. `is_whole` asks for all that has one, and not only for what gains speed."""
    kinds = (*_KEEP_GRID_ON_MOBILE, *_REQUANTISE_ON_MOBILE) if is_whole else (*_KEEP_GRID, *_REQUANTISE)
    if not (isinstance(ref.op, kinds) and can_probe(ref) and ref.dtype == dtypes.FLOAT32):
        return False
    if isinstance(ref.op, ops.Pad) and (fill := ref.input(2)) and not (fill.is_const and not fill.array.any()):
        return False
    return is_whole or not any(stored(each).is_const for each in data_of(ref))


def data_of(ref: Ref) -> list[Ref]:
    """The operands that are quantised with it."""
    return (
        ref.operands if isinstance(ref.op, ops.Add | ops.Sub | ops.Mul | ops.Concat | ops.PRelu) else ref.operands[:1]
    )


def keeps_grid(ref: Ref, is_whole: bool) -> bool:
    return isinstance(ref.op, _KEEP_GRID_ON_MOBILE if is_whole else _KEEP_GRID)


def fixed_grid(ref: Ref) -> ByteGrid | None:
    return _FIXED_GRIDS.get(type(ref.op))


def end_of(ref: Ref) -> Ref:
    """The node whose value an integer kernel for a follower gives."""
    return with_activation(ref) if isinstance(ref.op, ops.Add | ops.Sub | ops.Mul) else ref


def followers(module: Module, sources: Collection[int], inner: Collection[int], is_whole: bool) -> list[Ref]:
    """The followers whose data all comes from `sources`, directly or through others. `inner` nodes are in layers.

    With `is_whole`, the model's inputs are sources too, and one such operand is enough.
    """
    on_grids, found = {*sources, *(ref.id for ref in module.inputs if is_whole)}, []
    for ref in module:
        if ref.id not in on_grids and ref.id not in inner and is_follower(ref, is_whole):
            known = [each.id in on_grids for each in data_of(ref) if not stored(each).is_const]
            if known and all(known):
                found.append(ref)
                on_grids.add(end_of(ref).id)
    return found


def saturation_floor(ref: Ref) -> float:
    """The number below which all readers of a value give the same results, as a hard swish does below -3."""

    def floor(reader: Ref) -> float:
        if isinstance(reader.op, ops.HardSwish):
            return -3.0
        if isinstance(reader.op, ops.HardSigmoid) and reader.op.alpha > 0:
            return min(-reader.op.beta / reader.op.alpha, 0)
        gates = [each for each in reader.operands if isinstance(each.op, ops.HardSigmoid) and each.operands[0] == ref]
        return floor(gates[0]) if isinstance(reader.op, ops.Mul) and gates else -math.inf

    return 1.02 * min(map(floor, ref.users), default=-math.inf)  # the margin outlasts the rounding of the zero point
