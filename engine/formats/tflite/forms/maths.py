"""Nodes that are a builtin which works element by element, reduces, or converts."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from passlens.engine import ops
from passlens.engine.formats.tflite.calls import Argument, BuiltinCall, Constant
from passlens.engine.formats.tflite.forms.table import at_most_axes, axes_of, call, form, fused, int32, listed
from passlens.engine.formats.tflite.kernels import WITH_ACTIVATION
from passlens.engine.formats.tflite.maths import CLIPS, REDUCTIONS, SAME_OPERANDS
from passlens.engine.formats.tflite.tensors import element_code
from passlens.engine.ir import OPERATORS, Quantisation, Ref, dtypes, known, require

#: The most axes over which a kernel broadcasts, where that is not 4.
_BROADCAST_AXES = {"ADD": 6, "SUB": 6, "MUL": 6, "DIV": 5, "MAXIMUM": 5, "MINIMUM": 5, "SELECT_V2": 5}


def _broadcasts(name: str, ref: Ref, operands: list[Ref]) -> None:
    if len({x.tensor_type.shape for x in operands}) > 1:
        at_most_axes(_BROADCAST_AXES.get(name, 4), ref)


def _same_operands(name: str, ref: Ref) -> BuiltinCall:
    op, operands = ref.op, ref.operands
    if name in ("MAXIMUM", "MINIMUM"):
        require(len(operands) == 2, "{} has two operands", ref)
    if isinstance(op, ops.Elu):
        require(op.alpha == 1, "the alpha of {} is 1", ref, found=op.alpha)
    if isinstance(op, ops.LogSoftmax):
        along_last_axis(ref, op.axis)
    if name == "ATAN2":
        require(operands[0].shape == operands[1].shape, "the operands of {} have one shape", ref)
    data = operands[name == "SELECT_V2" :]
    require(len({x.dtype for x in data}) == 1, "the operands of {} have one element type", ref)
    _broadcasts(name, ref, operands)
    options = fused(ref) if name in WITH_ACTIVATION else {}
    return call(name, *operands, **options, **({"pot_scale_int16": False} if _is_int16_sum(name, ref) else {}))


def _is_int16_sum(name: str, ref: Ref) -> bool:
    return name in ("ADD", "SUB") and ref.dtype == np.int16


def along_last_axis(ref: Ref, axis: int) -> None:
    require(axis == -1 or axis == ref.rank - 1, "{} works along the last axis", ref, found=axis)


for _name, _operator in SAME_OPERANDS.items():
    form(OPERATORS[_operator], _name)(partial(_same_operands, _name))


@form(ops.Mul, "SQUARE", first=True)
def _square(ref: Ref) -> BuiltinCall:
    x, y = ref.operands
    require(x == y, "{} multiplies a value by itself", ref)
    return call("SQUARE", x)


@form(ops.Clip, *CLIPS, "RELU")
def _clip(ref: Ref) -> BuiltinCall:
    low, high = ref.input(1), ref.input(2)
    bounds = low.scalar if low else -math.inf, high.scalar if high else math.inf
    names = {limits: name for name, limits in CLIPS.items()} | {(0.0, math.inf): "RELU"}
    return call(known(names.get(bounds), "{} clips to 0..6, -1..1, 0..1 or 0..inf", ref), ref.operands[0])


@form(ops.LeakyRelu, "LEAKY_RELU")
def _leaky_relu(ref: Ref) -> BuiltinCall:
    return call("LEAKY_RELU", *ref.operands, alpha=ref.as_a(ops.LeakyRelu).alpha)


@form(ops.Gelu, "GELU")
def _gelu(ref: Ref) -> BuiltinCall:
    return call("GELU", *ref.operands, approximate=ref.as_a(ops.Gelu).approximate == "tanh")


@form(ops.Sum, "ADD_N")
def _sum(ref: Ref) -> BuiltinCall:
    terms = ref.operands
    require(len(terms) > 1 and len({x.shape for x in terms}) == 1, "{} adds several values of one shape", ref)
    return call("ADD_N", *terms)


@form(ops.Mod, "FLOOR_MOD")
def _floor_mod(ref: Ref) -> BuiltinCall:
    require(not ref.as_a(ops.Mod).fmod, "the result of {} has the sign of the divisor", ref)
    _broadcasts("FLOOR_MOD", ref, ref.operands)
    return call("FLOOR_MOD", *ref.operands)


def _reduce(operator: str, ref: Ref) -> BuiltinCall:
    x, axes, attrs = ref.operands[0], ref.input(1), {**ref.op.defaults, **ref.op.attrs}
    names = [name for name, each in REDUCTIONS.items() if each == operator]
    everything = not attrs["noop_with_empty_axes"] and (axes is None or axes.static_shape == (0,))
    along = listed(range(x.rank)) if everything else int32(axes) if axes else listed([])
    return call(names[-1 if x.dtype == dtypes.BOOL else 0], x, along, keep_dims=bool(attrs["keepdims"]))


for _operator in dict.fromkeys(REDUCTIONS.values()):
    _names = [name for name, each in REDUCTIONS.items() if each == _operator]
    form(OPERATORS[_operator], *_names)(partial(_reduce, _operator))


@form(ops.ArgMax, "ARG_MAX")
@form(ops.ArgMin, "ARG_MIN")
def _arg_extreme(ref: Ref) -> BuiltinCall:
    (x,), attrs = ref.operands, {**ref.op.defaults, **ref.op.attrs}
    require(not attrs["keepdims"], "{} drops its axis", ref)
    require(not attrs["select_last_index"], "{} picks the first of equal elements", ref)
    name = "ARG_MAX" if isinstance(ref.op, ops.ArgMax) else "ARG_MIN"
    return call(name, x, listed(axes_of([attrs["axis"]], x)), output_type=element_code(ref.dtype))


@form(ops.CumSum, "CUMSUM")
def _cumulative_sum(ref: Ref) -> BuiltinCall:
    op, (x, axis) = ref.as_a(ops.CumSum), ref.operands
    return call("CUMSUM", x, int32(axis), exclusive=bool(op.exclusive), reverse=bool(op.reverse))


@form(ops.Cast, "CAST", "DEQUANTIZE")
def _cast(ref: Ref) -> BuiltinCall:
    (x,) = ref.operands
    if x.dtype == np.float16 and ref.dtype == dtypes.FLOAT32:  # which delegates take for float16 weights
        return call("DEQUANTIZE", x)
    return call("CAST", x)


@form(ops.Reinterpret, "BITCAST")
def _bitcast(ref: Ref) -> BuiltinCall:
    return call("BITCAST", *ref.operands)


def grid_of(ref: Ref) -> Quantisation:
    """The grid that a QuantizeLinear or a DequantizeLinear is given."""
    op, scale, zero_point = ref.as_a(ops.LinearQuantisation), ref.operands[1].array, ref.input(2)
    stored = ref if isinstance(op, ops.QuantizeLinear) else ref.operands[0]
    require(not op.block_size and scale.dtype == np.float32, "{} has float32 scales, and no blocks", ref)
    require(dtypes.is_integer(stored.dtype), "{} holds integers", stored, found=stored.type)
    zeros = zero_point.array.astype(np.int64).ravel().tolist() if zero_point else [0] * scale.size
    axis = op.axis % stored.rank if scale.size > 1 else None
    return Quantisation(stored.dtype, tuple(scale.ravel().tolist()), tuple(zeros), axis)


def stored_operand(ref: Ref) -> Argument:
    """What a DequantizeLinear reads, with the grid in its type."""
    stored, grid = ref.operands[0], grid_of(ref)
    if stored.tensor_type.quant == grid:
        return stored
    require(stored.is_const, "the type of {} has the grid that {} uses", stored, ref)
    return Constant(stored.tensor.with_quant(grid), stored.node.value_name)


@form(ops.DequantizeLinear, "DEQUANTIZE")
def _dequantise(ref: Ref) -> BuiltinCall:
    require(ref.dtype == dtypes.FLOAT32, "{} gives float32", ref)
    return call("DEQUANTIZE", stored_operand(ref))


@form(ops.QuantizeLinear, "QUANTIZE")
def _quantise(ref: Ref) -> BuiltinCall:
    require(ref.tensor_type.quant == grid_of(ref), "the type of {} has its grid", ref)
    real = ref.operands[0]
    if isinstance(real.op, ops.DequantizeLinear) and not (stored := real.operands[0]).is_const:
        grid = stored.tensor_type.quant
        if stored.dtype == ref.dtype == np.int8 and grid and grid.axis is None and grid == grid_of(real):
            return call("QUANTIZE", stored)  # from grid to grid, with no floats in between
    return call("QUANTIZE", real)


@form(ops.FakeQuant, "FAKE_QUANT")
def _fake_quant(ref: Ref) -> BuiltinCall:
    op = ref.as_a(ops.FakeQuant)
    require(not op.narrow_range, "{} uses its whole range", ref)
    return call("FAKE_QUANT", *ref.operands, min=op.min, max=op.max, num_bits=op.num_bits)


@form(ops.Densify, "DENSIFY")
def _densify(ref: Ref) -> BuiltinCall:
    (x,) = ref.operands
    storage = x.tensor.storage
    require(storage is not None and isinstance(storage.op, ops.SparseLevels), "{} is stored sparse", x)
    return call("DENSIFY", x)
