"""Motifs in which a small error becomes a large one: steps after arithmetic, large offsets, tails and tiny weights."""

import math

import numpy as np

from fuzz.growth import motif
from fuzz.movement import size_of


def _regroupable(g, x):
    """Arithmetic that a rule would regroup, and that takes whole numbers to whole numbers or nearly so."""
    k = g.one(3.0, 7.0, 10.0, 41.0, 49.0, 255.0)
    return g.one(
        lambda: g.Div(g.Mul(x, k * g.one(1, 2)), k),
        lambda: g.Mul(g.Div(x, k), k * g.one(1, 2)),
        lambda: g.Mul(g.Mul(x, 1 / k), k),
        lambda: g.Mul(g.Reciprocal(g.Div(k, g.Max(x, 1.0))), k),
        lambda: g.Mul(g.Mul(x, k), g.Reciprocal(g.Max(x, 1.0))),
        lambda: g.Mul(g.Sub(g.Div(g.Add(x, 1.0), k), 1 / k), k),
    )()


def _carried_far(g, x):
    for _ in range(g.one(0, 1, 8)):
        x = g.one(g.Abs, g.Relu, lambda x: g.Max(x, 0.0))(x)
    return x


@motif(3)
def arithmetic_on_a_size(g, x):
    axis = x.rank - 1
    size = g.Cast(size_of(g, x, axis), to="float32")
    if g.chance(0.3) and x.rank > 2:
        g.knows_shapes, wanted = False, g.one(3, 7, 10, 12)
        scale = _carried_far(g, g.Mul(g.Reciprocal(size), float(wanted)))
        scales = g.Concat(np.ones(axis, "float32"), scale, axis=0)
        return g.Resize(x, np.float32([]), scales, shape=[*x.shape[:-1], wanted])
    count = _carried_far(g, _regroupable(g, size))
    if g.chance(0.3):
        return g.Shape(g.Range(np.float32(0), g.Squeeze(count, [0]), np.float32(1), shape=[1]))
    return g.Cast(g.one(g.Floor, g.Ceil, g.Identity)(count), to="int64")


@motif(2)
def step_on_whole_numbers(g, x):
    whole = g.Round(g.Clip(g.Cast(x, to="float32"), -50.0, 50.0))
    y = _carried_far(g, _regroupable(g, whole))
    return g.one(g.Floor, g.Ceil, lambda y: g.Less(y, whole), lambda y: g.Cast(y, to="int32"))(y)


@motif(3)
def standardise(g, x):
    """Data that lies close around a large mean. Max keeps the Add that makes it from cancelling the Sub."""
    mean, deviation = g.one(3.0, 47.6062, -122.3321, 2000.0), g.one(1.0, 0.1, 1e-3)
    data = g.Max(g.Add(g.Mul(g.Tanh(x), deviation), mean), mean - deviation / 2)
    centred, weights = g.Sub(data, mean), g.weights(x, x.shape[-1], 2)
    return g.one(
        lambda: g.MatMul(g.Div(centred, deviation), weights),
        lambda: g.Mul(g.Relu(g.MatMul(centred, weights)), 1 / deviation),
        lambda: g.Add(g.Div(centred, deviation), 0.5),
    )()


@motif()
def logarithm_of_a_tail(g, x):
    s = g.Div(1.0, g.Add(g.Exp(g.Neg(g.Sub(g.Clip(x, -3.0, 3.0), 18.0))), 1.0))
    return g.one(g.Log, g.Reciprocal)(g.Add(_carried_far(g, s), 1e-12))


@motif()
def tiny_half_weights(g, x):
    depth, scale = x.shape[-1], g.one(2.0**-14, 2.0**-10, 1 / 255)
    data = g.Cast(g.Mul(g.Abs(g.Tanh(g.Cast(x, to="float32"))), min(2 / scale, 3e4)), to="float16")
    weights = np.exp(g.numbers.uniform(math.log(1e-4), 0, (depth, 2))).astype("float16")
    return g.MatMul(g.Mul(data, scale), weights)
