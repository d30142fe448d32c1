"""Motifs with what is less common: quantised weights, narrow integers, further outputs, Scan and recurrent layers."""

import math

import numpy as np

from fuzz.arithmetic import BINARY, COMPARISONS
from fuzz.growth import motif
from fuzz.movement import size_of
from fuzz.sketch import Value

_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def _stored(g, kind, *shape):
    return g.numbers.integers(np.iinfo(kind).min // 2, np.iinfo(kind).max // 2, shape).astype(kind)


@motif()
def dequantised_weights(g, x):
    depth, kind, grid = x.shape[-1], g.one("int8", "uint8"), g.one((), (3,))
    scale, zero = np.float32(g.numbers.uniform(0.01, 0.05, grid)), _stored(g, kind, *grid)
    if g.chance(0.5):
        weight = g.DequantizeLinear(_stored(g, kind, depth, 3), scale, zero)
    else:
        weight = g.DequantizeLinear(g.QuantizeLinear(g.weights(x, depth, 3), scale, zero), scale, zero)
    return g.MatMul(g.Mul(x, 0.5) if g.chance(0.3) else x, weight)


@motif()
def work_between_grids(g, x):
    axis = g.axis(x.rank)
    grid, attrs = g.one(((), {}), ((x.shape[axis],), {"axis": axis}))
    scale, zero = np.float32(g.numbers.uniform(0.02, 0.2, grid)), _stored(g, g.one("int8", "uint8"), *grid)
    stored = g.QuantizeLinear(g.one(g.Relu, g.Identity, lambda y: g.Clip(y, 0.0, 6.0))(x), scale, zero, **attrs)
    return g.DequantizeLinear(g.inside(stored, 1) if g.chance(0.3) else stored, scale, zero, **attrs)


@motif()
def integer_product(g, x):
    stored, scale, zero = g.DynamicQuantizeLinear(g.Round(x), outputs=3)
    sums = g.MatMulInteger(stored, _stored(g, "int8", x.shape[-1], 2) // 2, zero, np.int8(g.one(0, 1)))
    return g.Mul(g.Cast(sums, to="float32"), g.Mul(scale, 0.02))


@motif(3)
def wrapping_arithmetic(g, x):
    """With constants at the ends of a type's range, on data or on sizes."""
    kind = np.dtype(g.one(*_INTEGERS))
    source = size_of(g, x, g.rng.randrange(x.rank)) if x.dtype.kind == "f" or g.chance(0.3) else x
    y, (least, greatest) = g.Cast(source, to=kind), (np.iinfo(kind).min, np.iinfo(kind).max)
    for _ in range(g.one(1, 2, 3)):
        k = np.array(g.one(1, 2, 3, 100, least + 1, greatest, greatest // 2 + 1), kind)
        name = g.one(*BINARY, "Mod", "Neg", "Abs", *["BitwiseAnd"] * (g.opset >= 18))
        y = g.node(name, y) if name in ("Neg", "Abs") else g.node(name, y, k)
    if g.chance(0.3):
        return g.Where(g.Not(g.node(g.one(*COMPARISONS), y, k)), [1], [2])
    return g.Cast(y, to=g.one(*_INTEGERS, "int64", "int64", "bool"))


@motif()
def further_outputs(g, x):
    ones = np.ones(x.shape[-1], x.dtype)
    return g.one(
        lambda: g.LayerNormalization(x, ones, epsilon=0.01, outputs=g.one(2, 3)),
        lambda: g.MaxPool(x, kernel_shape=[g.one(1, 2)] * (x.rank - 2), outputs=2),
        lambda: g.Dropout(x, outputs=2)[: 1 + (g.opset >= 12)],
        lambda: g.BatchNormalization(x, *[np.ones(x.shape[1], x.dtype)] * 4, training_mode=1, outputs=3)[0],
    )()


@motif()
def newer_spellings(g, x):
    axis = g.axis(x.rank)
    return g.one(
        lambda: g.Pad(
            x,
            [g.one(0, 1), g.one(0, 1, -1)],
            None,
            [axis],
            mode=g.one("constant", "edge", "wrap" if g.opset >= 19 else "edge"),
        ),
        lambda: g.Shape(x, start=g.one(-9, -2, -1, 1), end=g.one(-1, 0, 2, 9)),
        lambda: g.Slice(x, *(np.int32([each]) for each in (g.one(0, 1, -1), g.one(-1, 2**31 - 1), axis))),
        lambda: g.Reshape(x, g.rng.sample([*x.shape, 1], x.rank + 1), allowzero=1),
        lambda: g.node(g.one("Gelu", "HardSwish", "Mish", "Selu", "Celu", "Softsign"), x),
    )()


@motif()
def scan(g, x):
    row, axis = Value("", x.dtype, x.shape[1:]), g.one(0, 0, -1)

    def step(state, row):
        return [g.Add(state, row), g.inside(g.one(row, state), g.one(1, 2))]

    body = g.subgraph(step, row, row)
    attrs = {"scan_input_directions": [g.one(0, 1)], "scan_output_axes": [axis]}
    last, stacked = g.Scan(g.ReduceSum(x, [0], keepdims=0), x, body=body, num_scan_inputs=1, outputs=2, **attrs)
    stacked = Value.of(stacked.name, body.output[1].type)
    return [g.Flatten(stacked, axis=0, shape=(1, 1)), row._replace(name=last.name)]


@motif()
def recurrent(g, x):
    name, gates = g.one(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    steps = x if x.rank == 3 else g.Reshape(x, [-1, 1, x.shape[-1]])
    weights = (g.weights(x, 1, 2 * gates, width) for width in (x.shape[-1], 2))
    return g.node(name, steps, *weights, hidden_size=2, direction=g.one("forward", "reverse"), outputs=2)


@motif(2)
def rows_and_back(g, x):
    """The leading axes are flattened and restored by their sizes, which may be 0 and then copy others."""
    rows = g.Reshape(x, [-1, x.shape[-1]]) if g.chance(0.7) else g.Flatten(x, axis=x.rank - 1)
    rows = g.one(g.Relu, lambda y: g.MatMul(y, g.weights(y, x.shape[-1], x.shape[-1])))(rows)
    order = g.one(range(x.rank - 1), g.rng.sample(range(x.rank - 1), x.rank - 1))
    target = g.Concat(*(size_of(g, x, axis) for axis in order), [x.shape[-1]], axis=0)
    restored = g.Reshape(rows, target, shape=[*(x.shape[axis] for axis in order), x.shape[-1]])
    if g.chance(0.5):
        return restored
    proof = g.Concat(size_of(g, x, g.rng.randrange(x.rank)), [-1], axis=0)
    return [restored, g.Size(g.Reshape(x, proof, shape=(1, math.prod(x.shape))))]
