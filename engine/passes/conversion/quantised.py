"""Quantised ONNX models as integer builtins: an operator between DequantizeLinear and QuantizeLinear works on int8."""

from __future__ import annotations

import numpy as np

from passlens.engine import ops
from passlens.engine.ir import Builder, Quantisation, Ref, Tensor, dtypes, known, require
from passlens.engine.ops import Conv, ConvTranspose, DequantizeLinear, Gemm, QuantizeLinear
from passlens.engine.ops.common.staging import cast, sizes_of, swap_last_axes
from passlens.engine.ops.quantisation import dequantised, quantised
from passlens.engine.passes.conversion.lowering import lowers, require_builtin
from passlens.engine.passes.conversion.products import is_weight
from passlens.engine.passes.conversion.staging import reshaped
from passlens.engine.passes.simplify.transposes import perm_of
from passlens.engine.rewrite import ROUNDING, Rewriter, RulePass, any_call, const, either, op, optional, rest, rule

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_SIGN_SHIFT = 128
#: They give elements of their first operand, so its grid serves their result too.
_KEEP_GRID = (ops.Gather, ops.MaxPool, ops.Pad)


def _grid_of(node: Ref) -> Quantisation:
    """The grid of a QuantizeLinear or a DequantizeLinear."""
    linear, (x, scale, *zero) = node.as_a(ops.LinearQuantisation), node.operands
    require(
        not linear.block_size and scale.dtype == dtypes.FLOAT32, "{} [has|does not have] plain float32 scales", node
    )
    scales, stored = tuple(scale.array.ravel().tolist()), node if isinstance(linear, QuantizeLinear) else x
    require(scales and all(0 < each < np.inf for each in scales), "the scales of {} [are|are not] positive", node)
    zeros = tuple(map(int, zero[0].array.ravel())) if zero else (0,) * len(scales)
    return Quantisation(stored.dtype, scales, zeros, linear.axis % x.rank if len(scales) > 1 else None)


def _signed(grid: Quantisation) -> Quantisation:
    """The grid of int8 that has the same real numbers."""
    require(grid.dtype in (_INT8, _UINT8), "the integers [have|do not have] 8 bits", found=grid.dtype)
    shift = _SIGN_SHIFT if grid.dtype == _UINT8 else 0
    return grid._replace(dtype=_INT8, zero_point=tuple(each - shift for each in grid.zero_point))


def _activation_grid(node: Ref) -> Quantisation:
    grid = _signed(_grid_of(node))
    require(grid.axis is None, "{} has [one scale|a scale for each channel]", node)
    return grid


def _on_grid(b: Builder, real: Ref, grid: Quantisation) -> Ref:
    """`real` as int8. If it was just dequantised from that grid, it is the tensor that it came from."""
    if isinstance(real.op, DequantizeLinear) and real.operands[0].tensor_type.quant == grid == _grid_of(real):
        return real.operands[0]
    return quantised(b, real, grid)


def _stored(b: Builder, real: Ref) -> Ref:
    """The int8 tensor, with the grid in its type, that a DequantizeLinear stands for."""
    require(isinstance(real.op, DequantizeLinear), "{} [is|is not] dequantised", real)
    source = real.operands[0]
    if source.is_const:
        grid, array = _signed(_grid_of(real)), source.array
        signed = array if array.dtype == _INT8 else np.asarray(array ^ np.uint8(_SIGN_SHIFT)).view(_INT8)
        return b.const(Tensor(np.asarray(signed), grid))
    grid = _activation_grid(real)
    if isinstance(source.op, QuantizeLinear) and not source.tensor_type.quant and _grid_of(source) == _grid_of(real):
        return _on_grid(b, source.operands[0], grid)
    return _on_grid(b, real, grid)


def _integer_bias(b: Builder, bias: Ref, x: Ref, weight: Ref) -> Ref:
    """The bias on the grid of the products."""
    data, weights = (known(each.tensor_type.quant, "{} is quantised", each) for each in (x, weight))
    scale = np.float32(data.scale[0]) * np.array(weights.scale, np.float32)
    require(is_weight(bias), "{} [is|is not] a constant", bias)
    if isinstance(bias.op, DequantizeLinear):
        own = _grid_of(bias)
        real = (bias.operands[0].array - np.array(own.zero_point, np.float64)) * np.array(own.scale)
    else:
        real = b.fold(bias).array.astype(np.float64) if not bias.operands else bias.operands[0].array
    steps = np.rint(real / scale)
    require(np.abs(steps).max(initial=0) < 2**31, "{} [fits|does not fit] in int32 at the scale of the products", bias)
    grid = Quantisation(dtypes.INT32, tuple(scale.tolist()), (0,) * scale.size, 0 if scale.size > 1 else None)
    return b.const(Tensor(steps.astype(np.int32), grid), value_name=bias.node.value_name)


def _layer_operands(b: Builder, layer: Ref) -> list[Ref | None]:
    x, weight = (_stored(b, each) for each in layer.operands[:2])
    grid = known(weight.tensor_type.quant, "{} is quantised", weight)
    outputs = layer.op.weight_output_axis if isinstance(layer.op, ops.Convolution) else 0
    require(weight.is_const and not any(grid.zero_point), "the weights of {} [are|are not] symmetric constants", layer)
    require(grid.axis in (None, outputs), "the weights of {} [have|do not have] a scale for each output", layer)
    bias = layer.input(2)
    return [x, weight, bias and _integer_bias(b, bias, x, weight)]


def _as_before(b: Builder, root: Ref, stored: Ref) -> Ref:
    """The value of the QuantizeLinear `root`, given that as int8 with the grid in its type."""
    return (
        stored
        if root.tensor_type.quant == stored.tensor_type.quant
        else b.like(root, dequantised(b, stored), *root.inputs[1:])
    )


_QUANTISED = op.QuantizeLinear(any_call().named("call"), const(), optional(const())).any_attrs()


@rule(_QUANTISED, fidelity=ROUNDING, proves_shape=True)
def compute_on_integers(b: Rewriter, root: Ref, call: Ref) -> Ref:
    """An operator whose operands are dequantised, and whose result is quantised, becomes an integer builtin."""
    require(
        not isinstance(call.op, DequantizeLinear) and not _keeps_grid(call), "{} [computes|only moves] numbers", call
    )
    grid = _activation_grid(root)
    if isinstance(call.op, Conv | ConvTranspose | Gemm):
        operands = _layer_operands(b, call)
    else:
        is_data = [
            x and dtypes.is_float(x.dtype) and at not in call.op.static_operands for at, x in enumerate(call.inputs)
        ]
        operands = [_stored(b, x) if x and data else x for x, data in zip(call.inputs, is_data, strict=True)]
        require(
            all(x.tensor_type.quant is None or x.tensor_type.quant.axis is None for x in filter(None, operands)),
            "each operand of {} has one scale",
            call,
        )
    require(dtypes.is_float(call.operands[0].dtype), "{} [reads|does not read] floats", call)
    made = b.like(call, *operands, quant=grid)
    require_builtin(b, made)
    return _as_before(b, root, made)


def _keeps_grid(call: Ref) -> bool:
    is_nearest = isinstance(call.op, ops.Resize) and call.op.mode == "nearest"
    return (
        (call.op.rearranges or isinstance(call.op, _KEEP_GRID) or is_nearest)
        and not call.op.activation
        and not call.op.quant
    )


_MOVES = op.where(
    lambda kind: kind.rearranges or issubclass(kind, (*_KEEP_GRID, ops.Resize)), "an operator that moves elements"
)
_DEQUANTISED = op.DequantizeLinear("source", const(), optional(const())).any_attrs().shared().named("real")


@rule(_MOVES(_DEQUANTISED, rest(), layout=..., outputs=..., activation="").any_attrs(), proves_shape=True)
def move_integers(b: Rewriter, root: Ref, real: Ref, source: Ref) -> Ref | None:
    """An operator that only moves dequantised elements moves the integers, and its result is dequantised."""
    require(_keeps_grid(root) and not source.is_const, "{} [only moves|does not only move] activations", root)
    grid = _activation_grid(real)
    if isinstance(root.op, ops.Concat):
        operands: list[Ref | None] = [_stored(b, x) for x in root.operands]
        require(
            all(x and x.tensor_type.quant == grid for x in operands),
            "the operands of {} [share|do not share] a grid",
            root,
        )
    else:
        operands = [_stored(b, real), *root.inputs[1:]]
    if isinstance(root.op, ops.Pad) and (fill := root.input(2)):
        step = (
            QuantizeLinear()
            .run(fill.array, np.array(grid.scale, np.float32), np.array(grid.zero_point, _INT8))
            .reshape(())
        )
        is_on_grid = np.float32(int(step) - grid.zero_point[0]) * np.float32(grid.scale[0]) == fill.scalar
        require(is_on_grid, "{} [lies|does not lie] on the grid", fill)
        operands[2] = b.const(Tensor(step, grid)) if fill.scalar else None
    computes = not root.op.rearranges and not isinstance(root.op, ops.Gather)
    made = b.like(root, *operands, quant=grid if computes else None)
    require_builtin(b, made)
    if root.op.outputs == 1:
        return dequantised(b, made, grid)
    return b.unpacked(root, [dequantised(b, b.item(made, index), grid) for index in range(root.op.outputs)])


@rule(
    op.DequantizeLinear(
        _MOVES("x", rest(), layout=...).any_attrs().shared().named("move"), const(), optional(const())
    ).any_attrs(),
    proves_shape=True,
)
def dequantise_before_moving(b: Rewriter, root: Ref, move: Ref, x: Ref) -> Ref:
    """Plain integers are dequantised before they are moved, so that the grid reaches the operator that made them."""
    origin = x
    while _keeps_grid(origin) and not isinstance(origin.op, ops.Concat | ops.Pad):
        origin = origin.operands[0]
    require(
        _keeps_grid(move) and not isinstance(move.op, ops.Concat | ops.Pad),
        "{} [only moves|does not only move] {}",
        move,
        x,
    )
    require(
        isinstance(origin.op, QuantizeLinear) and not origin.tensor_type.quant,
        "{} [comes|does not come] from a plain QuantizeLinear",
        x,
    )
    require(_activation_grid(origin) == _activation_grid(root), "{} and {} [share|do not share] a grid", origin, root)
    return b.like(move, b.like(root, x, *root.inputs[1:]), *move.inputs[1:])


@rule(
    op.QuantizeLinear(
        _MOVES("x", rest(), layout=...).any_attrs().named("move"), const(), optional(const())
    ).any_attrs(),
    proves_shape=True,
)
def quantise_before_moving(b: Rewriter, root: Ref, move: Ref, x: Ref) -> Ref:
    """A result that is moved and then quantised is quantised first, next to the operator that makes it."""
    origin, grid = move, _activation_grid(root)
    while origin.op.rearranges and not isinstance(origin.op, ops.Concat) and origin.user_count == 1:
        origin = origin.operands[0]
    is_ready = origin.op.computes and any(isinstance(each.op, DequantizeLinear) for each in origin.operands)
    require(origin != move and is_ready and origin.user_count == 1, "{} [is|is not] computed from quantised numbers", x)
    return _as_before(b, root, b.like(move, quantised(b, x, grid), *move.inputs[1:]))


@rule(
    op.QuantizeLinear(op.Concat(rest("parts"), axis=...).named("join"), const(), optional(const())).any_attrs(),
    proves_shape=True,
)
def quantise_before_joining(b: Rewriter, root: Ref, join: Ref, parts: list[Ref]) -> Ref:
    """The operands of a quantised Concat are brought to its grid, since the builtin takes only one."""
    grid = _activation_grid(root)
    require(
        any(isinstance(part.op, DequantizeLinear) for part in parts), "{} [joins|does not join] quantised numbers", join
    )
    made = b.like(join, *(_on_grid(b, part, grid) for part in parts))
    require_builtin(b, made)
    return _as_before(b, root, made)


@rule(
    op.DequantizeLinear(
        op.QuantizeLinear("x", const(), optional(const())).any_attrs().shared().named("first"),
        const(),
        optional(const()),
    ).any_attrs(),
    proves_shape=True,
)
def keep_grid_in_type(b: Rewriter, root: Ref, first: Ref, x: Ref) -> Ref:
    """What is quantised and dequantised again becomes int8 that carries its grid, as TFLite's tensors do."""
    require(not first.tensor_type.quant, "{} [does not carry|carries] its grid yet", first)
    require(_grid_of(first) == _grid_of(root), "{} and {} [share|do not share] a grid", first, root)
    require(x.dtype == dtypes.FLOAT32, "{} [is|is not] float32", x)
    return dequantised(b, _stored(b, root))


@rule(op.QuantizeLinear(_DEQUANTISED, const(), const(), in_type=1).any_attrs(), proves_shape=True)
def remove_idle_requantisation(b: Rewriter, root: Ref, real: Ref, source: Ref) -> Ref:
    """Integers that are dequantised and put on the same grid again stay as they are."""
    is_same = source.tensor_type.quant == root.tensor_type.quant == _grid_of(real)
    require(is_same, "{} and {} [share|do not share] a grid", source, root)
    return source


@rule(
    op["Transpose", "Reshape", "Unsqueeze", "Squeeze"](
        either(
            op.Cast(const("stored")).any_attrs().shared().named("real"),
            op.DequantizeLinear(const("stored"), const(), optional(const())).any_attrs().shared().named("real"),
        ),
        rest(),
    ).any_attrs(),
    proves_shape=True,
)
def arrange_stored_weights(b: Rewriter, root: Ref, real: Ref, stored: Ref) -> Ref:
    """Weights that are stored in a narrow type are transposed or reshaped as they are stored."""
    arranged = b.fold(b.like(root, stored, *root.inputs[1:]))
    if isinstance(real.op, ops.Cast) or real.operands[1].tensor.size == 1:
        return b.like(real, arranged, *real.inputs[1:])
    linear = real.as_a(DequantizeLinear)
    require(not linear.block_size and not stored.tensor_type.quant, "{} [has no|has] blocks", real)
    axis, old, new = linear.axis % stored.rank, stored.static_shape, root.static_shape
    if isinstance(root.op, ops.Transpose):
        return b.like(real, arranged, *real.inputs[1:], axis=perm_of(root).index(axis))
    places = [at for at in range(len(new)) if new[at] == old[axis] and np.prod(new[:at]) == np.prod(old[:axis])]
    return b.like(
        real,
        arranged,
        *real.inputs[1:],
        axis=known(places or None, "the axis of the scales [stays|does not stay] whole")[0],
    )


_PRODUCT = op.MatMul("x", op.DequantizeLinear(const(), rest()).any_attrs().shared().named("weight"))


@rule(op.Add(_PRODUCT, "bias"), _PRODUCT, fidelity=ROUNDING, proves_shape=True)
def quantised_product_as_layer(b: Rewriter, root: Ref, x: Ref, weight: Ref, bias: Ref | None) -> Ref:
    """A MatMul with quantised weights becomes a fully connected layer on rows."""
    require(weight.rank == 2 and x.rank >= 2, "{} [is|is not] a matrix that multiplies rows", weight)
    depth, outputs = weight.static_shape

    def is_bias(term: Ref) -> bool:
        return is_weight(term) and term.shape == (outputs,)

    if bias:
        require(is_bias(bias), "{} [is|is not] a constant for each output", bias)
    elif root.user_count == 1 and isinstance((reader := root.users[0]).op, ops.Add):
        require(not any(map(is_bias, reader.operands)), "{} [is not|is] followed by a bias, which goes with it", root)
    rows = x if x.rank == 2 else reshaped(b, x, [-1, depth])
    layer = b.Gemm(rows, swap_last_axes(b, weight), bias, transB=1)
    return layer if x.rank == 2 else reshaped(b, layer, [*sizes_of(b, x)[:-1], outputs])


@lowers(ops.QLinearConv, ops.QLinearMatMul)
def qlinear_between_q_and_dq(b: Rewriter, root: Ref, *operands: Ref) -> Ref:
    """QLinearConv and QLinearMatMul become the float operator between DequantizeLinear and QuantizeLinear."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    require(x_scale.tensor_type.size == 1 and w_scale.rank <= 1, "the data of {} has [one scale|several scales]", root)
    data = b.DequantizeLinear(x, x_scale, x_zero)
    if isinstance(root.op, ops.QLinearMatMul):
        real = b.MatMul(data, b.DequantizeLinear(w, w_scale, w_zero, axis=w.rank - 1))
    else:
        biases = [b.DequantizeLinear(each, b.Mul(b.Reshape(x_scale, []), w_scale), axis=0) for each in bias]
        real = b.Conv(data, b.DequantizeLinear(w, w_scale, w_zero, axis=0), *biases, **root.op.attrs)
    return b.QuantizeLinear(real, y_scale, y_zero)


@rule(
    op.QuantizeLinear(op.HardSigmoid(_DEQUANTISED).any_attrs().named("gate"), const(), optional(const())).any_attrs(),
    fidelity=ROUNDING,
    proves_shape=True,
)
def hard_sigmoid_on_grids(b: Rewriter, root: Ref, gate: Ref, real: Ref) -> Ref:
    """A quantised HardSigmoid becomes a sum, which the ends of its grid clip, and a product. Both stay in integers."""
    alpha, beta, grid = gate.as_a(ops.HardSigmoid).alpha, gate.as_a(ops.HardSigmoid).beta, _activation_grid(root)
    (scale,), (zero,) = grid.scale, grid.zero_point
    is_within = zero == -_SIGN_SHIFT and 254.6 * scale < 1
    require(is_within and min(alpha, beta) > 0, "the grid of {} [ends|does not end] within 0 and 1", root)
    stretched = grid._replace(scale=(float(np.float32(scale / alpha)),))
    shifted = quantised(b, b.Add(real, _as_int8(b, beta / alpha)), stretched, in_type=False)
    return b.like(root, b.Mul(dequantised(b, shifted, stretched), _as_int8(b, alpha)), *root.inputs[1:])


def _as_int8(b: Builder, number: float) -> Ref:
    """A positive number as a dequantised int8."""
    return b.DequantizeLinear(np.int8(127), np.float32(number / 127), np.int8(0))


@lowers(ops.DynamicQuantizeLinear)
def spell_out_dynamic_quantisation(b: Rewriter, root: Ref, x: Ref) -> list[Ref]:
    """DynamicQuantizeLinear finds the range of its data with reductions, and quantises by arithmetic."""
    low, high = b.Min(b.ReduceMin(x, keepdims=0), 0.0), b.Max(b.ReduceMax(x, keepdims=0), 0.0)
    scale = b.Where(b.Greater(high, low), b.Div(b.Sub(high, low), 255.0), 1.0)
    zero = b.Clip(b.Round(b.Div(b.Neg(low), scale)), 0.0, 255.0)
    steps = b.Clip(b.Add(b.Round(b.Div(x, scale)), zero), 0.0, 255.0)
    return [cast(b, steps, _UINT8), scale, cast(b, zero, _UINT8)]


class FuseQuantisation(RulePass):
    """Turns operators between DequantizeLinear and QuantizeLinear into the integer builtins of TFLite."""

    rules = (
        arrange_stored_weights,
        remove_idle_requantisation,
        compute_on_integers.unavoidable(),
        quantise_before_joining,
        quantise_before_moving,
        dequantise_before_moving,
        keep_grid_in_type,
        move_integers,
    )
    example = """
    fn main(%x: f32[1, 4]) {
      %real = DequantizeLinear(QuantizeLinear(%x, f32(0.05), i8(3)), f32(0.05), i8(3))
      %weight = DequantizeLinear(i8[[1, -2, 3, 4], [5, 6, -7, 8]], f32(0.125))
      DequantizeLinear(QuantizeLinear(Gemm(%real, %weight, transB=1), f32(0.25), i8(0)), f32(0.25), i8(0))
    }
    """
