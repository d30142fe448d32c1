"""Builtins that work element by element, reduce, or convert."""

from __future__ import annotations

from functools import reduce

import numpy as np

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.ir import Ref, Tuple, dtypes, known, require
from passlens.engine.ops import Rare
from passlens.engine.ops.common.staging import as_int64
from passlens.engine.ops.quantisation import quantised

SAME_OPERANDS = {
    "ABS": "Abs", "ADD": "Add", "ATAN2": "Atan2",
    "BITWISE_XOR": "BitwiseXor", "CEIL": "Ceil", "COS": "Cos", "DIV": "Div", "ELU": "Elu",
    "EQUAL": "Equal", "EXP": "Exp", "FLOOR": "Floor", "GREATER": "Greater", "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish", "LESS": "Less", "LESS_EQUAL": "LessOrEqual", "LOG": "Log", "LOG_SOFTMAX": "LogSoftmax",
    "LOGICAL_AND": "And", "LOGICAL_NOT": "Not", "LOGICAL_OR": "Or", "LOGISTIC": "Sigmoid", "MAXIMUM": "Max",
    "MINIMUM": "Min", "MUL": "Mul", "NEG": "Neg", "POW": "Pow", "PRELU": "PRelu", "RELU": "Relu", "ROUND": "Round",
    "RSQRT": "Rsqrt", "SELECT_V2": "Where", "SIGN": "Sign", "SIN": "Sin", "SQRT": "Sqrt", "SUB": "Sub", "TANH": "Tanh",
}  # fmt: skip
CLIPS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
REDUCTIONS = {
    "MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_PROD": "ReduceProd", "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin", "REDUCE_ANY": "ReduceMax", "REDUCE_ALL": "ReduceMin",
}  # fmt: skip


@builtin(*SAME_OPERANDS)
def _same_operands(n: Operation) -> Ref:
    return getattr(n.b, SAME_OPERANDS[n.name])(*n.reals, activation=n.activation)


@builtin(*CLIPS)
def _clip(n: Operation) -> Ref:
    return n.b.Clip(n.real(0), *CLIPS[n.name])


@builtin("LEAKY_RELU")
def _leaky_relu(n: Operation) -> Ref:
    return n.b.LeakyRelu(n.real(0), alpha=n.option("Alpha", 0.0))


@builtin("GELU")
def _gelu(n: Operation) -> Ref:
    return n.b.Gelu(n.real(0), approximate="tanh" if n.option("Approximate") else "none")


@builtin("SQUARE", "SQUARED_DIFFERENCE")
def _square(n: Operation) -> Ref:
    x = n.real(0) if n.name == "SQUARE" else n.b.Sub(*n.reals)
    return n.b.Mul(x, x)


@builtin("NOT_EQUAL")
def _not_equal(n: Operation) -> Ref:
    return n.b.Not(n.b.Equal(*n.reals))


@builtin("ADD_N")
def _add_n(n: Operation) -> Ref:
    terms = n.reals
    return n.b.Sum(*terms) if dtypes.is_float(terms[0].dtype) else reduce(n.b.Add, terms)


@builtin("FLOOR_DIV")
def _floor_div(n: Operation) -> Ref:
    b, (x, y) = n.b, n.reals
    return b.Floor(b.Div(x, y)) if dtypes.is_float(x.dtype) else b.Div(b.Sub(x, b.Mod(x, y)), y)


@builtin("FLOOR_MOD")
def _floor_mod(n: Operation) -> Ref:
    b, (x, y) = n.b, n.reals
    if not dtypes.is_float(x.dtype):
        return b.Mod(x, y)
    rest = b.Mod(x, y, fmod=1)
    return b.Where(b.Less(b.Mul(rest, b.Sign(y)), 0.0), b.Add(rest, y), rest)


@builtin("RIGHT_SHIFT")
def _right_shift(n: Operation) -> Ref:
    """A division that rounds down, since ONNX shifts only unsigned integers. The count is clipped to the width."""
    b, x, width = n.b, as_int64(n.b, n[0]), dtypes.bits(n[0].dtype)
    require(width <= 32, "its integers have at most 32 bits")
    divisor = b.Gather(2 ** np.arange(width), b.Min(b.Max(as_int64(b, n[1]), 0), width - 1))
    divisor = b.fold(divisor) if n[1].is_const else divisor
    return b.Div(b.Sub(x, b.Mod(x, divisor)), divisor)


@builtin("SELECT")
def _select(n: Operation) -> Ref:
    """A vector of conditions chooses along the first axis."""
    condition, x, y = n.reals
    if condition.rank == 1 and x.rank > 1:
        condition = n.b.Unsqueeze(condition, list(range(1, x.rank)))
    return n.b.Where(condition, x, y)


@builtin(*REDUCTIONS)
def _reduce(n: Operation) -> Ref:
    x, axes = n.real(0), n.sizes(1)
    if x.tensor_type.rank == 0:  # a scalar is its own reduction, whichever axes are named
        axes = n.b.const([])
    if (named := axes.tensor_type.ints) and (rank := x.tensor_type.rank):
        distinct = {axis % rank: axis for axis in named}
        axes = axes if len(distinct) == len(named) else n.b.const(list(distinct.values()))
    reduction = getattr(n.b, REDUCTIONS[n.name])
    return reduction(x, axes, keepdims=int(n.option("KeepDims")), noop_with_empty_axes=int(not named))


@builtin("ARG_MAX", "ARG_MIN")
def _arg_extreme(n: Operation) -> Ref:
    return (n.b.ArgMax if n.name == "ARG_MAX" else n.b.ArgMin)(n[0], axis=n.axis(1), keepdims=0)


@builtin("TOPK_V2")
def _top_k(n: Operation) -> Ref:
    return n.b.TopK(n[0], n.sizes(1), outputs=2)


@builtin("CUMSUM")
def _cumulative_sum(n: Operation) -> Ref:
    return n.b.CumSum(n.real(0), n[1], exclusive=int(n.option("Exclusive")), reverse=int(n.option("Reverse")))


@builtin("CAST")
def _cast(n: Operation) -> Ref:
    return n.b.Cast(n[0], to=known(n.result.dtype, "the element type of its result is known"))


@builtin("BITCAST")
def _bitcast(n: Operation) -> Ref:
    return n.b.Reinterpret(n[0], to=known(n.result.dtype, "the element type of its result is known"))


@builtin("DEQUANTIZE")
def _dequantise(n: Operation) -> Ref:
    return n.real(0) if n[0].tensor_type.quant else n.b.Cast(n[0], to=dtypes.FLOAT32)


@builtin("QUANTIZE")
def _quantise(n: Operation) -> Ref:
    b, grid = n.b, known(n.result.grid, "its result has a scale")
    if dtypes.INT32 not in (n[0].dtype, grid.dtype):
        return quantised(b, n.real(0), grid)
    # Neither QuantizeLinear nor float32 has room for 32 bits.
    source = known(n.declared(0).grid, "its operand has a scale")
    require(source.axis is None and grid.axis is None, "an int32 tensor has one scale")
    steps = b.Sub(b.Cast(n[0], to=np.dtype(np.float64)), source.zero_point[0])
    steps = b.Add(b.Floor(b.Add(b.Mul(steps, source.scale[0] / grid.scale[0]), 0.5)), grid.zero_point[0])
    return b.Cast(b.Clip(steps, *map(float, dtypes.integer_range(grid.dtype))), to=grid.dtype)


@builtin("FAKE_QUANT")
def _fake_quant(n: Operation) -> Ref:
    low, high, bits, narrow = map(n.option, ("Min", "Max", "NumBits", "NarrowRange"))
    return n.b.FakeQuant(n.real(0), min=low, max=high, num_bits=bits, narrow_range=int(narrow))


@builtin("DENSIFY")
def _densify(n: Operation) -> Ref:
    return n.b.Densify(n[0])


def _seed(n: Operation) -> float | None:
    """ONNX's one seed is a float32. Two zeros mean that there is none."""
    seeds = n.option("Seed"), n.option("Seed2")
    return float(hash(seeds) % 2**24) if any(seeds) else None


@builtin("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _random(n: Operation) -> Ref:
    draw = n.b.RandomUniformLike if n.name == "RANDOM_UNIFORM" else n.b.RandomNormalLike
    return draw(n.b.ConstantOfShape(n.sizes(0)), seed=_seed(n))


@builtin("MULTINOMIAL")
def _multinomial(n: Operation) -> Ref:
    """The class whose logit is greatest under Gumbel noise, if the number of samples is not fixed."""
    b, logits, count = n.b, n.real(0), n.sizes(1)
    if (fixed := count.tensor_type.ints) and fixed[0]:
        return b.Multinomial(logits, sample_size=fixed[0], dtype=n.result.dtype, seed=_seed(n))
    repeated = b.Expand(b.Unsqueeze(logits, [1]), b.Concat([1], count, [1], axis=0))
    noise = b.Log(b.Neg(b.Log(b.RandomUniformLike(repeated, seed=_seed(n)))))
    return b.ArgMax(b.Sub(repeated, noise), axis=2, keepdims=0)


@builtin("RFFT2D")
def _fourier_transform(n: Operation) -> list[Ref]:
    """ONNX does not compute on complex numbers, so the result is a pair of real and imaginary parts."""
    require(n.outputs[0] not in n.graph.outputs, "its complex result is no output")
    b, (height, width) = n.b, n[1].ints
    onesided = Rare(op_type="DFT", attributes=(("onesided", 1),))
    spectrum = b.add(onesided, b.Unsqueeze(n[0], [-1]), np.int64(width), np.int64(-2))
    if height != 1 or n[0].shape[-2] != 1:
        spectrum = b.add(Rare(op_type="DFT"), spectrum, np.int64(height), np.int64(-3))
    return [b.tuple_(b.Gather(spectrum, np.int64(part), axis=-1) for part in (0, 1))]


@builtin("REAL", "IMAG", "COMPLEX_ABS")
def _of_complex(n: Operation) -> Ref:
    require(isinstance(n[0].op, Tuple), "its operand comes from RFFT2D")
    b, (real, imaginary) = n.b, n.fields(n[0], 2)
    if n.name == "COMPLEX_ABS":
        return b.Sqrt(b.Add(b.Mul(real, real), b.Mul(imaginary, imaginary)))
    return real if n.name == "REAL" else imaginary
