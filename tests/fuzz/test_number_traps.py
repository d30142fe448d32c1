"""Traps in arithmetic: rounding, overflow, NaN, integers, and kernels that ONNX Runtime lacks."""

import math
from math import inf, nan

import numpy as np

from fuzz.traps import trap

ODD = [nan, inf, -inf, -2.0]


def weights(*shape, dtype="float32"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def standardised(g, x, axes, epsilon=1e-5):
    centred = g.Sub(x, g.ReduceMean(x, axes))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes), epsilon)))


def gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


@trap("int64[3]", [2**40 + 5, -1, 2**24 + 1])
def test_casts_through_a_narrower_type(g, x):
    return [g.Cast(g.Cast(x, to=to), to="int64") for to in ("int32", "uint8", "float32", "bool", "uint32")]


@trap("int8[3]", [-1, -128, 127])
def test_casts_through_the_other_signedness(g, x):
    return [
        g.Cast(g.Cast(x, to=via), to=to)
        for via in ("uint8", "uint32", "int32")
        for to in ("int64", "float32", "uint16")
    ]


@trap("float32[4]", [0.5, -0.5, 256.0, nan])
def test_a_cast_to_bool_after_one_that_truncates(g, x):
    return [g.Cast(g.Cast(g.Clip(x, -1e3, 1e3), to="float16"), to="bool"), g.Cast(g.Cast(x, to="bool"), to="float32")]


@trap("float64[2]", [1e-60, 1e60])
def test_double_through_float(g, x):
    return [g.Cast(g.Cast(x, to="float32"), to=to) for to in ("float64", "bool")]


@trap("float32[1]")
def test_constant_casts_wrap_and_truncate(g, x):
    casts = (np.int64([300, -1]), "uint8"), (np.float32([-1.9, 2.9]), "int32"), (np.float32([1e10, nan]), "int32")
    return [g.Cast(data, to=to) for data, to in casts] + [g.Cast(np.float32([-1, 300]), to="uint8"), x]


@trap("int32[1]")
def test_constant_integers_overflow(g, x):
    top = np.int32([2**31 - 1])
    return [g.Add(x, g.Div(g.Add(top, top), np.int32([2]))), g.Mul(np.uint8([200]), np.uint8([2])), g.Abs(-top - 1)]


@trap("int64[1]")
def test_large_constant_integers_stay_exact(g, x):
    large = 2**60 + 1
    return [g.Add(x, y) for y in (g.Div([large], [1]), g.Mod([large], [7]), g.Max([large], [2]), g.Sub([large], [2]))]


@trap("int32[2]")
def test_constant_integer_means_and_powers(g, x):
    data = np.int32([-7, 2])
    return [g.Add(x, y) for y in (g.ReduceMean(data), g.Pow(data, np.int32(-1)), g.Pow(np.abs(data), np.float32(0.5)))]


@trap("float32[4]")
def test_constant_halves_round_to_even(g, x):
    halves = np.float32([0.5, 1.5, -2.5, 2.5])
    return [g.Add(x, g.Round(halves)), g.QuantizeLinear(halves, np.float32(1), np.int8(1))]


@trap("float32[1]")
def test_constant_ties(g, x):
    data = np.float32([1, 3, 3, 1])
    return [x, g.ArgMax(data, select_last_index=1), g.ArgMin(data), g.Hardmax(data), *g.TopK(data, [3], outputs=2)]


@trap("float32[1]")
def test_constant_nan_in_reductions(g, x):
    data = np.float32([1, nan, 3, 0])
    return [x, g.ArgMax(data), g.ReduceMax(data), g.ReduceMin(data), g.Sign(data), g.Relu(data), g.Clip(data, 0.0, 2.0)]


@trap("float32[1]")
def test_constant_infinities_meet_absent_bounds(g, x):
    return [x, g.Clip(np.float32([inf, -inf]), np.float32(0)), g.Softmax(np.float32([-inf, 0]))]


@trap("float32[1]")
def test_a_constant_float_range(g, x):
    return [g.Add(x, g.Range(*map(np.float32, bounds))) for bounds in ((0, 0.3, 0.1), (1, 2, 0.1), (0, 0.6, 0.2))]


@trap("int32[3]", [7, -7, 2**30])
def test_integer_steps_do_not_regroup(g, x):
    two, three = np.int32(2), np.int32(3)
    return [g.Mul(g.Div(x, two), two), g.Div(g.Mul(x, two), two), g.Div(g.Add(x, three), two), g.Div(g.Neg(x), three)]


@trap("int32[2,2]", [[1, 2], [4, 4]])
def test_integer_means_of_means(g, x):
    return g.ReduceMean(g.ReduceMean(x, [1]), [0])


@trap("uint8[3]", [0, 200, 255])
def test_unsigned_steps_wrap(g, x):
    return [g.Max(g.Sub(x, np.uint8(1)), np.uint8(0)), g.Min(g.Max(x, np.uint8(3)), np.uint8(250))]


@trap("int64[2]", [2**53 + 1, -(2**62)])
def test_integer_bounds_beyond_a_double(g, x):
    return [g.Min(g.Max(x, -(2**53) - 1), 2**53 + 1), g.Clip(g.Clip(x, 0), None, 2**53 + 1)]


@trap("int32[3]", opset=12)
def test_integer_bounds_in_the_first_opset_that_clips_them(g, x):
    return g.Min(g.Max(x, np.int32(-1)), np.int32(1))


@trap("float64[3]", opset=11)
def test_opset_11_clips_no_doubles(g, x):
    return g.Min(g.Max(x, 0.1), 0.7)


@trap("float32[4]", ODD)
def test_nan_and_infinity_through_bounds(g, x):
    return [g.Min(g.Max(x, 0.0), 6.0), g.Max(g.Relu(x), 1.0), g.Min(g.Min(x, 3.0), 2.0), g.Relu(g.Min(x, inf))]


@trap("float32[4]", ODD)
def test_an_absent_bound_is_the_greatest_finite_number(g, x):
    return [g.Relu(g.Clip(x, -1.0)), g.Clip(g.Relu(x), -1.0), g.Max(g.Clip(x, 1.0), 2.0), g.Clip(x), g.Clip(x, 0.0)]


@trap("float32[4]", ODD)
def test_an_infinite_bound_is_not_an_absent_one(g, x):
    return [g.Clip(g.Clip(x, 1.0, inf), -inf, inf), g.Max(g.Clip(x, -inf, inf), 2.0), g.Relu(g.Clip(x, -1.0, inf))]


@trap("float32[4]", ODD)
def test_a_bound_that_is_nan(g, x):
    return [g.Min(g.Max(x, nan), 1.0), g.Relu(g.Clip(x, nan, 1.0))]


@trap("float32[4]", ODD)
def test_a_choice_by_sign_is_no_relu_for_nan(g, x):
    return [g.Where(g.Greater(x, 0.0), x, 0.0), g.Where(g.Less(x, 0.0), g.Mul(x, 0.0), x), g.Max(x, g.Mul(x, 0.0))]


@trap("float32[4]", ODD)
def test_nan_is_not_itself(g, x):
    return [g.Equal(x, x), g.LessOrEqual(x, x), g.Div(x, x), g.Where(g.Equal(x, x), x, 0.0), g.Pow(x, 0.0)]


@trap("float32[4]", [-3.0, 0.0, 1e30, 1e-30])
def test_inverse_functions_do_not_cancel(g, x):
    return [g.Sqrt(g.Mul(x, x)), g.Pow(g.Sqrt(x), 2.0), g.Exp(g.Log(x)), g.Log(g.Exp(x)), g.Pow(g.Pow(x, 2.0), 0.5)]


@trap("float32[3]", [-0.0, 0.0, 1.0])
def test_adding_0_clears_the_sign_of_0(g, x):
    return [g.Div(1.0, g.Add(x, 0.0)), g.Reciprocal(g.Sub(0.0, x))]


@trap("float32[3]", [0.3, 1.5, -2.7])
def test_adding_a_large_number_rounds(g, x):
    return g.Sub(g.Add(x, 12582912.0), 12582912.0)


@trap("float32[3]", [0.1, 0.1, 0.2])
def test_a_difference_of_0_stays_0_under_scales(g, x):
    return [g.Sqrt(g.Mul(g.Mul(g.Sub(x, 0.1), k), 7.0)) for k in (3.0, 1.1, 0.3, 9.7)]


@trap("float32[3]", [100.001, 99.999, 100.002])
def test_centring_comes_before_scaling(g, x):
    return g.Mul(g.Div(g.Sub(x, 100.0), 0.003), 1.7)


@trap("float32[2]", [1.0, 0.5])
def test_an_epsilon_between_other_steps(g, x):
    return [g.Log(g.Add(g.Add(g.Neg(x), 1.0), 1e-10)), g.Log(g.Mul(g.Add(g.Sub(x, 1.0), 1e-10), 2.0))]


@trap("float32[2]", [1e-25, 2e-25])
def test_scales_whose_product_overflows(g, x):
    return [g.Mul(g.Mul(x, 1e25), 1e25), g.Div(g.Div(x, 1e-25), 1e-25), g.Div(x, 1e-39)]


@trap("float32[2] float32[2]", ([1e-30, 0], [1e-40, 1e-40]))
def test_a_reciprocal_overflows_where_a_quotient_does_not(g, x, y):
    return g.Min(g.Mul(x, g.Reciprocal(g.Add(y, 1e-38))), 1e9)


@trap("float32[4]", [3.0, 6.0, 21.0, 49.0])
def test_scales_before_a_step_function(g, x):
    scaled = [g.Mul(g.Div(x, k), k * 3) for k in (7.0, 49.0, 0.3, 41.0)]
    return [g.Floor(g.Reshape(scaled[0], [2, 2])), g.Ceil(g.Abs(scaled[1])), *(g.Less(y, 9.0) for y in scaled[2:])]


@trap("float32[n] float32[n]", (np.arange(1, 200), np.arange(1, 200)))
def test_a_reciprocal_before_a_step_function(g, x, y):
    return g.Floor(g.Mul(x, g.Reciprocal(y)))


@trap("float16[2,4]", np.full((2, 4), 200))
def test_a_scale_keeps_a_float16_product_finite(g, x):
    return g.MatMul(g.Mul(x, 1 / 256), g.Transpose(g.Mul(x, 1 / 256)))


@trap("float16[1,2]", [[30000, 30000]])
def test_a_small_scale_would_flush_float16_weights(g, x):
    return g.MatMul(g.Mul(x, 1e-4), np.float16([[1e-4, 2e-4], [3e-4, 1e-4]]))


@trap("float32[2,3]", [[1, 1, 1], [0, 0, 0]])
def test_layer_norm_of_equal_numbers(g, x):
    return standardised(g, x, [-1], 1e-12)


@trap("float32[3,3]")
def test_a_mean_without_keepdims_broadcasts_along_the_other_axis(g, x):
    centred = g.Sub(x, g.ReduceMean(x, [-1], keepdims=0))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [-1]), 1e-5)))


@trap("float32[3,3]")
def test_a_gain_along_the_batch_stays_outside_the_norm(g, x):
    return g.Add(g.Mul(standardised(g, x, [-1]), weights(3, 1)), weights(3, 3))


@trap("float32[2,3]")
def test_an_epsilon_for_each_column(g, x):
    return standardised(g, x, [-1], [0.1, 1.0, 2.0])


@trap("float32[2,3]", opset=23)
def test_a_gain_that_is_an_input_or_a_norm_of_another_value(g, x):
    root = g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 0.1))
    return [g.Mul(g.Div(x, root), g.Abs(x)), g.Div(g.Neg(x), g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 0.2)))]


@trap("float32[2,3]")
def test_layer_norm_with_its_statistics_read(g, x):
    result, mean, inverse = g.LayerNormalization(x, weights(3), outputs=3)
    return [g.Mul(result, 2.0), mean, inverse]


@trap("float64[1,2,3,3]", opset=24)
def test_fused_operators_have_no_kernels_for_doubles(g, x):
    hard = g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0)
    leaky = g.Max(x, g.Mul(x, 0.1))
    return [hard, leaky, standardised(g, x, [2, 3]), g.Mul(x, g.Sigmoid(x)), g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0))]


@trap("float32[4]", [-200.0, 200.0, -30.0, 0.0], opset=20)
def test_activations_far_from_0(g, x):
    return [gelu(g, x), g.Mul(x, g.Tanh(g.Softplus(x))), g.Log(g.Add(g.Exp(x), 1.0))]


@trap("float32[3]", [-30.0, -20.0, -25.0])
def test_the_tail_of_a_sigmoid(g, x):
    return g.Log(g.Mul(g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1.0)), 2.0))


@trap("float32[2,2]", [[0, -200], [-inf, 0]])
def test_the_log_of_a_softmax_underflows(g, x):
    return g.Log(g.Softmax(x))


@trap("float32[2,2]", [[100, 0], [1, 2]])
def test_a_softmax_without_its_shift_overflows(g, x):
    return g.Div(g.Exp(x), g.ReduceSum(g.Exp(x), [1]))


@trap("float32[3]")
def test_a_maximum_with_a_steep_slope_is_no_leaky_relu(g, x):
    return [g.Max(x, g.Mul(x, slope)) for slope in (2.0, -0.5, [0.1, 0.2, 0.3], [[0.1]])]


@trap("float32[3]", opset=20)
def test_constants_of_an_idiom_that_add_axes(g, x):
    return [
        g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), [[1.0]])), 0.5),
        g.Reciprocal(g.Add(g.Exp(g.Neg(x)), [[1.0]])),
    ]


@trap("float32[1,2,3,3]")
def test_a_shift_before_padding(g, x):
    kernel = weights(2, 2, 2, 2)
    return [
        g.Conv(g.Add(x, 1.0), kernel, pads=[1, 0, 0, 0]), g.Conv(g.Add(x, 2.0), kernel, auto_pad="SAME_UPPER"),
        g.ConvTranspose(g.Add(x, 3.0), kernel), g.Conv(g.Pad(g.Add(x, 4.0), [0, 0, 1, 1] * 2), kernel),
    ]  # fmt: skip


@trap("float32[1,2,4,4]")
def test_a_negative_scale_and_a_maximum(g, x):
    pooled = g.MaxPool(g.Conv(x, weights(2, 2, 1, 1)), kernel_shape=[2, 2])
    return [g.Mul(pooled, -1.0), g.Conv(g.GlobalMaxPool(g.Mul(x, -2.0)), weights(2, 2, 1, 1))]


@trap("float32[2,3]")
def test_a_scale_does_not_pass_a_fill_or_a_bound(g, x):
    return [
        g.Mul(g.Pad(g.MatMul(x, weights(3, 2)), [0, 1, 0, 1], 1.0), 2.0),
        g.Mul(g.Clip(g.MatMul(x, weights(3, 3)), 0.0, 1.0), 2.0),
        g.Mul(g.Concat(g.MatMul(x, weights(3, 4)), x, axis=1), 2.0),
    ]


@trap("float32[1,2,4]")
def test_padding_of_channels_and_of_pools_that_round_up(g, x):
    return [
        g.Conv(g.Pad(x, [0, 1, 0, 0, 0, 0]), weights(2, 3, 1)),
        g.AveragePool(g.Pad(x, [0, 0, 1, 0, 0, 1]), kernel_shape=[3], strides=[2], ceil_mode=1),
        *g.MaxPool(g.Pad(x, [0, 0, 1, 0, 0, 0], -inf), kernel_shape=[2], outputs=2),
    ]


@trap("float32[1,1,4]")
def test_pools_of_one_element_that_stride_or_take_magnitudes(g, x):
    return [g.MaxPool(x, kernel_shape=[1], strides=[2]), g.LpPool(x, kernel_shape=[1])]


@trap("float32[1,1,2]")
def test_a_crop_into_the_output_padding(g, x):
    wide = g.ConvTranspose(x, weights(1, 1, 2), weights(1), strides=[3], output_padding=[2])
    return g.Slice(wide, [5], [7], [2])


@trap("float32[2,2]", [[inf, 1], [1, 2]])
def test_weights_that_cancel_or_are_0(g, x):
    return [g.MatMul(x, np.eye(2, dtype="f")), g.MatMul(g.Mul(x, [0.0, 1.0]), weights(2, 2))]


@trap("float32[2,2]")
def test_gemm_without_a_bias_has_a_beta_all_the_same(g, x):
    return [g.Add(g.Gemm(x, x, alpha=2.0, beta=0.0), x), g.Add(g.Gemm(x, weights(2, 2), weights(2), beta=0.0), 1.0)]


@trap("float32[2,3]")
def test_a_mask_in_a_bias(g, x):
    return g.Softmax(g.Mul(g.Add(g.MatMul(x, weights(3, 3)), [0.0, -3e38, -inf]), 2.0))


@trap("float32[1,2,2]")
def test_batch_norm_with_no_variance_or_no_gain(g, x):
    statistics = np.float32([[0, 1], [1, 2], [3, 4], [0, 1]])
    return [g.BatchNormalization(y, *statistics, epsilon=1e-3) for y in (g.Conv(x, weights(2, 2, 1)), g.Mul(x, 0.0))]


@trap("float32[1,2,2]", opset=15)
def test_batch_norm_with_statistics_in_another_type(g, x):
    statistics = np.float16([[2, 1], [1, 2], [3, 4], [1, 2]])
    return g.BatchNormalization(g.Conv(x, weights(2, 2, 1)), *statistics)


@trap("float32[4]", [-1.0, 5.9, 7.0, 100.0])
def test_bounds_that_quantising_does_not_imply(g, x):
    return [g.QuantizeLinear(g.Clip(x, 0.0, 6.0), np.float32(scale), np.uint8(0)) for scale in (0.1, 6 / 255, -0.1)]


@trap("uint8[3]", [0, 100, 255])
def test_requantising_on_another_grid(g, x):
    real = g.DequantizeLinear(x, np.float32(0.1), np.uint8(3))
    return [g.QuantizeLinear(real, np.float32(0.1), zero) for zero in (np.uint8(4), np.int8(3))]


@trap("float32[2,2]")
def test_scales_for_each_row_between_transposes(g, x):
    grid = np.float32([0.1, 0.5]), np.int8([0, 3])
    return g.Transpose(g.DequantizeLinear(g.QuantizeLinear(g.Transpose(x), *grid, axis=0), *grid, axis=0))


@trap("float32[n]", [-2.0], opset=20)
def test_a_vector_of_one_gives_an_axis_to_data_of_unknown_rank(g, x):
    y = g.Squeeze(x)
    return [g.Add(g.Relu(y), g.Mul(g.Min(y, 0.0), [3.0])), g.Max(y, g.Mul(y, [0.1])), g.Min(g.Max(y, [0.0]), 1.0)]


@trap("uint8[1]")
def test_constant_integers_are_interpolated(g, x):
    return g.Add(x, g.Resize(np.uint8([[0, 1, 4, 9]]), None, np.float32([1, 1.5]), mode="linear"))


@trap("float32[3]", opset=25)
def test_swish_has_no_kernel_after_its_first_opset(g, x):
    return g.Mul(x, g.Sigmoid(x))


@trap("float16[4]", ODD)
def test_an_absent_bound_is_finite_in_float16_too(g, x):
    return g.Clip(g.Relu(x), -1.0)
