"""Motifs that compute: elementwise work, reductions, products, windows and norms."""

import math

import numpy as np

from fuzz.growth import motif

UNARY = (
    "Relu", "Relu", "Neg", "Neg", "Abs", "Identity", "Sigmoid", "Tanh", "Erf", "Floor", "Ceil", "Round", "Sign",
    "LeakyRelu", "HardSigmoid", "Softplus", "Dropout", "Elu", "Exp", "Sqrt", "Reciprocal",
)  # fmt: skip
BINARY = ("Add", "Add", "Add", "Mul", "Mul", "Mul", "Sub", "Sub", "Div", "Min", "Max")
COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
REDUCTIONS = ("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
_TYPES = ("float32", "float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool")


@motif(5)
def unary(g, x):
    return g.node(g.one(*UNARY if x.dtype.kind == "f" else ("Neg", "Abs", "Identity", "Sign")), x)


@motif(8)
def binary(g, x):
    operands = [x, g.partner(x)][:: g.one(1, 1, -1)]
    return g.node(g.one(*BINARY), *operands)


@motif()
def other_arithmetic(g, x):
    return g.one(
        lambda: g.Pow(x, g.one(1.0, 2.0, 2, 3.0)),
        lambda: g.Mod(x, g.one(2.0, -3.0), fmod=g.one(0, 1) or int(x.dtype.kind == "f")),
        lambda: g.node(g.one("Sum", "Mean", "Max"), x, *(g.partner(x) for _ in range(g.one(0, 1, 2)))),
        lambda: g.PRelu(x, g.constant_beside(x)),
        lambda: g.Mul(g.partner(x), g.Div(1.0, x)),
        lambda: g.Add(g.Add(g.Mul(g.Mul(x, x), 2.0), g.Mul(x, 3.0)), 1.0),
        lambda: g.CumSum(x, g.axis(x.rank), reverse=g.one(0, 1), exclusive=g.one(0, 1)),
        lambda: g.Trilu(x, upper=g.one(0, 1)),
    )()


@motif(2)
def clip(g, x):
    low, high = g.one(None, 0.0, 0.0, -1.0, 2.0), g.one(None, 6.0, 1.0, 1.0, -0.5)
    return g.Clip(x, low, high)


@motif(2)
def cast(g, x):
    to = g.one(*_TYPES)
    if x.dtype.kind == "f" and "int" in to:  # beyond the range of the integer, the result is undefined
        x = g.Clip(x, 0.0, 100.0)
    made = g.Cast(x, to=to) if g.chance(0.9) else g.CastLike(x, np.zeros(1, to))
    return g.Cast(made, to=x.dtype) if g.chance(0.4) else made


@motif(2)
def choose(g, x):
    condition = g.node(g.one(*COMPARISONS), x, g.partner(x))
    if g.chance(0.25):
        condition = g.const(np.full(g.beside(x), g.chance(0.5)))
    for _ in range(g.one(0, 1, 2)):
        other = g.one(condition, np.array(g.chance(0.5)))
        condition = g.Not(condition) if g.chance(0.6) else g.node(g.one("And", "Or", "Xor"), condition, other)
    return g.Where(condition, *g.rng.sample([x, g.partner(x)], 2))


@motif(3)
def reduce(g, x):
    axes, keeps = g.axes(x.rank), g.one(0, 1)
    if g.chance(0.1):
        return g.node(g.one("ArgMax", "ArgMin"), x, axis=axes[0], keepdims=keeps)
    if g.chance(0.15):
        attrs = {"noop_with_empty_axes": g.one(0, 1)} if g.opset >= 18 else {}
        return g.node(g.one(*REDUCTIONS), x, *g.one((), ([],)), keepdims=keeps, **attrs)
    reduced = g.node(g.one(*REDUCTIONS), x, axes, keepdims=keeps)
    return (g.Squeeze if keeps else g.Unsqueeze)(reduced, axes) if g.chance(0.3) else reduced


@motif()
def softmax(g, x):
    axis = g.axis(x.rank)
    if g.chance(0.6):
        return g.node(g.one("Softmax", "LogSoftmax"), x, axis=axis)
    shifted = g.Sub(x, g.ReduceMax(x, [axis]))
    powers = g.Exp(shifted)
    total = g.ReduceSum(powers, [axis])
    return g.Div(powers, total) if g.chance(0.5) else g.Sub(shifted, g.Log(total))


@motif(4)
def product(g, x):
    depth, width = x.shape[-1], g.one(1, 2, 4, x.shape[-1])
    if x.rank == 2 and g.chance(0.5):
        flags = {"transA": g.one(0, 0, 1), "transB": g.one(0, 1)}
        shape = (x.shape[1 - flags["transA"]], width)[:: -1 if flags["transB"] else 1]
        bias = [g.weights(x, *g.one((width,), (1, width), (), (1,)))] * (g.opset < 11 or g.chance(0.7))
        return g.Gemm(
            x, g.weights(x, *shape), *bias, alpha=g.one(1.0, 1.0, 0.5), beta=g.one(1.0, 1.0, 2.0, 0.0), **flags
        )
    return g.one(
        *[lambda: g.MatMul(x, g.weights(x, depth, width))] * 4,
        lambda: g.MatMul(x, g.weights(x, *g.one((depth,), (1, depth, width)))),
        lambda: g.MatMul(g.weights(x, width, x.shape[-2]), x),
        lambda: g.MatMul(x, g.Transpose(g.partner(x), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])),
    )()


@motif()
def large_layers(g, x):
    """Constants of this size are folded on demand."""
    square = g.one(g.Transpose, g.Neg, g.Identity)(g.const(g.numbers.normal(0, 0.1, (130, 130)), x.dtype))
    wide = g.MatMul(g.Relu(g.MatMul(x, g.weights(x, x.shape[-1], 130))), square)
    return g.Slice(g.Mul(wide, g.constant_beside(wide)), [0], [4], [x.rank - 1])


@motif()
def projections(g, x):
    made = [product(g, x) for _ in range(g.one(2, 3, 3))]
    made = [g.Add(each, g.weights(x, each.shape[-1])) if g.chance(0.6) else each for each in made]
    return g.Add(*made[:2]) if g.chance(0.25) else made


def _window(g, rank, dilates=True):
    kernel = [g.one(1, 2, 2, 3) for _ in range(rank)]
    attrs = {"kernel_shape": kernel, "strides": [g.one(1, 1, 2) for _ in kernel]}
    if g.chance(0.2):
        return attrs | {"auto_pad": g.one("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilates and g.chance(0.15):
        attrs["dilations"] = [g.one(1, 2) for _ in kernel]
    return attrs | {"pads": [g.rng.randrange(size) for size in kernel * 2]} if g.chance(0.5) else attrs


def _perhaps_padded(g, x):
    if g.chance(0.7):
        return x
    pads = [g.one(0, 1, 1, 2) * (axis > 1) for axis in [*range(x.rank)] * 2]
    return g.Pad(x, pads, *g.one((), (), (0.0,), (-math.inf,)))


@motif(4)
def convolve(g, x):
    attrs, channels = _window(g, x.rank - 2), x.shape[1]
    group, each = g.one(1, 1, channels, 2 - channels % 2) or 1, g.one(1, 2)
    bias = [g.weights(x, group * each)] * g.one(0, 1)
    if g.chance(0.3):
        return g.ConvTranspose(x, g.weights(x, channels, each, *attrs["kernel_shape"]), *bias, group=group, **attrs)
    weight = g.weights(x, group * each, channels // group, *attrs["kernel_shape"])
    return g.Conv(_perhaps_padded(g, x), weight, *bias, group=group, **attrs)


@motif(2)
def pool(g, x):
    if g.chance(0.2):
        return g.node(g.one("GlobalAveragePool", "GlobalMaxPool"), x)
    attrs = _window(g, x.rank - 2, dilates=False) | ({"ceil_mode": 1} if g.chance(0.15) else {})
    x = _perhaps_padded(g, x)
    return g.MaxPool(x, **attrs) if g.chance(0.5) else g.AveragePool(x, count_include_pad=g.one(0, 1), **attrs)


@motif(3)
def normalise(g, x):
    def vectors(count, *shape):
        return [g.weights(x, *shape) for _ in range(count)]

    channels, axis = x.shape[1], g.axis(x.rank)
    variance = g.numbers.uniform(0.5, 2, channels).astype(x.dtype)
    return g.one(
        *[lambda: g.BatchNormalization(x, *vectors(3, channels), variance, epsilon=g.one(1e-5, 0.1))] * 3,
        lambda: g.InstanceNormalization(x, *vectors(2, channels), epsilon=0.01),
        lambda: g.LayerNormalization(x, *vectors(g.one(1, 2), *x.shape[axis:]), axis=axis, epsilon=0.01),
    )()


@motif()
def spelled_norm(g, x):
    if g.chance(0.15):
        wide = g.Cast(g.Cast(x, to="float16"), to="float32")
        return g.Cast(g.LayerNormalization(wide, np.ones(x.shape[-1], "float32"), epsilon=0.01), to="float16")
    axes = g.one([x.rank - 1], list(range(2, x.rank)), g.axes(x.rank))
    centred = g.Sub(x, g.ReduceMean(x, axes)) if g.chance(0.7) else x
    squares = g.Mul(centred, centred) if g.chance(0.5) else g.Pow(centred, 2.0)
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(squares, axes), 0.01)))


@motif(2)
def spelled_activation(g, x):
    return g.one(
        lambda: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5),
        lambda: g.Mul(x, g.Sigmoid(g.one(x, g.Mul(x, 1.702)))),
        lambda: g.Mul(x, g.Tanh(g.Softplus(x))),
        lambda: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
        lambda: g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0)),
        lambda: g.Max(x, g.Mul(x, g.constant_beside(x))),
        lambda: g.Where(g.Greater(x, 0.0), x, g.Mul(x, g.constant_beside(x))),
        lambda: g.Add(g.Relu(x), g.Mul(g.Min(x, 0.0), g.constant_beside(x))),
    )()


@motif()
def quantise(g, x):
    scale, zero = np.float32(g.one(0.0235, 0.1, 0.5)), g.one(np.uint8(0), np.uint8(128), np.int8(0), np.int8(-128))
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


@motif()
def again(g, x):
    """The same nodes twice."""
    state, step = g.rng.getstate(), g.one(unary, binary, reduce, cast, clip)
    first = step(g, x)
    g.rng.setstate(state)
    return [first, step(g, x)]
