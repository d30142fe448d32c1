"""Traps in which a difference in the last place grows: step functions, amplifiers, cancellation and underflow."""

import numpy as np

from fuzz.test_number_traps import standardised
from fuzz.traps import trap

WHOLE = np.arange(64)
COORDINATES = np.random.default_rng(0).normal([47.6062, -122.3321], 1e-3, (5, 2))
MEAN, DIFFERENCE = np.float32([47.6062, -122.3321]), np.float32([[1], [-1]])
TAIL = [-20, -17, -15, 17]


def far_from(g, x):
    for _ in range(10):
        x = g.Max(g.Abs(x), 0.0)
    return x


def sigmoid(g, x):
    return g.Div(1.0, g.Add(g.Exp(g.Neg(x)), 1.0))


def thirds(g, x):
    """x again, but for rounding, which merging the two factors changes."""
    return g.Mul(g.Div(x, 41.0), 41.0)


@trap("float32[1,1,h]", np.zeros((1, 1, 171)))
def test_a_resize_scale(g, x):
    scale = g.Mul(g.Reciprocal(g.Cast(g.Shape(x, start=2), to="float32")), 800.0)
    return g.Resize(x, None, g.Concat(np.ones(2, "float32"), scale, axis=0))


@trap("float32[n]", *(np.zeros(n) for n in range(1, 30)))
def test_a_range_bound(g, x):
    return g.Range(np.float32(0), thirds(g, g.Cast(g.Size(x), to="float32")), np.float32(1))


@trap("float32[n]", WHOLE)
def test_an_index_far_from_its_arithmetic(g, x):
    return g.Gather(np.arange(100), g.Cast(far_from(g, thirds(g, x)), to="int64"))


@trap("float32[n]", WHOLE)
def test_a_step_after_a_branch(g, x):
    return g.Floor(g.branch(g.Greater(g.Size(x), 1), lambda: thirds(g, x), lambda: x))


@trap("float32[n]", WHOLE)
def test_a_step_inside_a_loop(g, x):
    return g.loop(1, thirds(g, x), lambda turn, state: [g.Floor(state)])


@trap("float32[n]", WHOLE)
def test_a_step_in_the_next_turn(g, x):
    return g.loop(2, x, lambda turn, state: [thirds(g, g.Floor(state))])


@trap("float32[n]", *(np.zeros(n) for n in range(1, 30)))
def test_a_matrix_on_sizes_blends_nothing(g, x):
    size = g.Cast(g.Shape(x), to="float32")
    return g.Floor(far_from(g, g.MatMul(g.Div(size, 41.0), np.float32([[20.5]]))))


@trap("float32[4]", TAIL)
def test_the_logarithm_of_a_sigmoid(g, x):
    return g.Log(g.Add(far_from(g, sigmoid(g, x)), 1e-12))


@trap("float32[4]", [-20, -17, -15, -16])
def test_sigmoids_over_their_sum(g, x):
    return g.Div(s := far_from(g, sigmoid(g, x)), g.ReduceSum(s))


@trap("float32[1,4]", [TAIL])
def test_a_threshold_in_the_tail_of_a_sigmoid(g, x):
    return g.Greater(sigmoid(g, g.Concat(*[g.MatMul(x, np.eye(4, dtype="float32") * 1.01)] * 2, axis=0)), 1e-10)


@trap("float32[4]", TAIL, opset=24)
def test_the_logarithm_of_a_swish(g, x):
    return g.Log(g.Add(g.Abs(g.Div(x, g.Add(g.Exp(g.Neg(x)), 1.0))), 1e-12))


@trap("float32[3]", [-3, -2.9999998, -2.999999])
def test_the_logarithm_of_a_hard_sigmoid(g, x):
    return g.Log(g.Add(g.Div(g.Clip(g.Add(x, 3.0), 0.0, 6.0), 6.0), 1e-12))


@trap("float32[3]", [0.3, 0.30000004, 0.3000001])
def test_the_logarithm_of_a_difference(g, x):
    return g.Log(g.Add(g.Abs(g.Mul(g.Mul(g.Sub(x, 0.3), 0.7), 1.1)), 1e-12))


@trap("float32[n,2]", COORDINATES)
def test_standardising_before_a_product(g, x):
    return [g.MatMul(g.Div(g.Sub(x, MEAN), 1e-3), DIFFERENCE)]


@trap("float32[n,2]", COORDINATES)
def test_standardising_before_small_weights(g, x):
    return g.MatMul(g.Div(g.Sub(x, MEAN), 1e-3), DIFFERENCE * np.float32(1.1e-3))


@trap("float32[n,2]", COORDINATES)
def test_a_gain_after_the_product(g, x):
    return g.Mul(g.Relu(g.MatMul(g.Sub(x, MEAN), DIFFERENCE * np.float32(0.7))), 1e3)


@trap("float32[n,2,1]", COORDINATES[..., None])
def test_centring_before_a_convolution_with_large_weights(g, x):
    return g.Conv(g.Sub(x, MEAN[:, None]), np.float32([[[999], [-999]]]))


@trap("float32[n,2]", COORDINATES)
def test_centring_before_a_batch_normalisation(g, x):
    ones = np.ones(2, "float32")
    return g.BatchNormalization(g.Sub(x, MEAN), ones, ones, ones * 0, ones * np.float32(1e-6), epsilon=1e-9)


@trap("float32[n,2]", COORDINATES)
def test_standardising_after_a_product(g, x):
    return g.Div(g.Sub(g.MatMul(x, np.eye(2, dtype="float32")), MEAN), 1e-3)


@trap("float32[n,2]", COORDINATES)
def test_standardising_with_a_gain(g, x):
    return g.Div(g.Mul(g.Sub(x, MEAN), 0.7), 1e-3)


@trap("float16[1,1,16]", [[[0] + [3e4] * 15]])
def test_half_weights_that_would_flush_to_zero(g, x):
    return g.Conv(g.Mul(x, 2.0**-14), np.float16([[[1] + [4e-4] * 15]]))


@trap("float16[1,1,100]", [[[3e4] + [0] * 99]])
def test_one_half_weight_that_would_lose_its_digits(g, x):
    return g.Conv(g.Mul(x, 2.0**-12), np.float16([[[4e-4] + [1] * 99]]))


@trap("float16[1]")
def test_half_constants_that_cancel(g, x):
    large = g.const([2048], "float16")
    return g.Add(x, g.Sub(g.Add(large, 1.0), large))


@trap("float32[1,2,8,8]", np.random.default_rng(0).normal(1000, 1, (1, 2, 8, 8)).round())
def test_a_layer_normalisation_of_data_around_a_large_mean(g, x):
    return standardised(g, x, [3])
