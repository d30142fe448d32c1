"""Ten rules, each wrong in its own way, and all of them tempting."""

import numpy as np

from passlens.engine.rewrite import ROUNDING, const, op, require, rule


@rule(op.Mul(op.Relu("x"), const("gain")))
def gain_through_relu(b, x, gain):
    return b.Relu(b.Mul(x, gain))


@rule(op.Sqrt(op.Mul("x", "x")))
def root_of_square(x):
    return x


@rule(op.Transpose("x", perm=...))
def square_transpose_is_nothing(root, x):
    require(x.shape == root.shape, "the shape stays")
    return x


@rule(op.Softmax("x", axis=1))
def softmax_on_the_last_axis(b, x):
    return b.Softmax(x)


@rule(op.LeakyRelu("x", alpha=...))
def small_leak_is_none(b, x):
    return b.Relu(x)


@rule(op.MatMul(op.Sub("x", const("shift")), const("w")), fidelity=ROUNDING)
def shift_after_product(b, x, shift, w):
    return b.Sub(b.MatMul(x, w), shift)


@rule(op.Div(op.Erf("x"), const("divisor")), fidelity=ROUNDING)
def roughly_the_reciprocal(b, x, divisor):
    return b.Mul(b.Erf(x), np.round(1 / divisor.array, 2))


@rule(op.Cast(op.Cast("x", to=...), to=...), proves_shape=True)
def round_trip_is_nothing(x):
    return x


@rule(op.Log(op.Add(op.Abs("x"), const("epsilon"))), fidelity=ROUNDING)
def drop_the_one(b, x, epsilon):
    return b.Log(x)


@rule(op.Concat("first", "second", axis=2), proves_shape=True)
def concat_on_the_other_side(b, first, second):
    return b.Concat(second, first, axis=-1)
