"""Traps in sizes, shapes and the movement of elements."""

import numpy as np
from onnx import numpy_helper

from fuzz.traps import END, trap
from passlens.engine.formats.text import parse


def size(g, x, axis):
    return g.Gather(g.Shape(x), [axis])


def ramp(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


def ramps(*sizes):
    return map(ramp, sizes)


@trap("float32[n]", ramp(300))
def test_a_size_wraps_in_a_narrow_type(g, x):
    return [g.Cast(g.Cast(g.Shape(x), to=to), to="int64") for to in ("int8", "uint8", "bool")] + [g.Shape(x)]


@trap("float32[n] float32[m]", (ramp(70_000), ramp(70_000)))
def test_a_product_of_sizes_wraps_in_int32(g, x, y):
    count = g.Mul(g.Shape(x), g.Shape(y))
    return [count, g.Cast(g.Cast(count, to="int32"), to="int64")]


@trap("float32[n]", ramp(2049))
def test_a_size_rounds_in_float16(g, x):
    return [g.Shape(x), g.Cast(g.Cast(g.Shape(x), to="float16"), to="int64")]


@trap("float32[n]", *ramps(0, 1, 2, 7))
def test_division_of_a_negative_size_truncates(g, x):
    less = g.Sub(g.Shape(x), [3])
    return [g.Div(less, [2]), g.Mod(less, [2]), g.Mod(less, [-2]), g.Mul(g.Div(g.Shape(x), [2]), [2]), g.Shape(x)]


@trap("float32[n]", *ramps(0, 1, 2))
def test_a_size_may_be_0_or_1(g, x):
    n = g.Shape(x)
    return [g.Equal(n, [0]), g.Greater(n, [0]), g.Greater(n, [1]), g.Max(n, [1]), g.Min(n, [1]), g.Sign(n), n]


@trap("float32[n] float32[m]", (ramp(0), ramp(1)), (ramp(1), ramp(4)), (ramp(4), ramp(1)))
def test_a_broadcast_size_is_not_the_greater(g, x, y):
    return [g.Max(g.Shape(x), g.Shape(y)), g.Shape(g.Add(x, y)), g.Expand(x, g.Shape(g.Add(x, y)))]


@trap("float32[n,m,k]", ramp(2, 3, 0), ramp(0, 0, 0))
def test_a_computed_0_copies_a_size(g, x):
    turned = g.Reshape(x, g.Gather(g.Shape(x), [1, 0, 2]))
    return [turned, g.Shape(turned)]


@trap("float32[n,m] float32[k]", (ramp(2, 3), ramp(0)), (ramp(2, 3), ramp(3)))
def test_a_size_of_another_tensor_may_be_the_0_that_copies(g, x, y):
    made = g.Reshape(x, g.Concat(g.Shape(y), [-1], axis=0))
    return [made, g.Shape(made)]


@trap("float32[n,6]", ramp(0, 6))
def test_allowzero_does_not_survive_merging(g, x):
    inner = g.Reshape(x, g.Concat([3], size(g, x, 0), [2], axis=0), allowzero=1)
    return [g.Reshape(inner, [0, -1]), g.Flatten(inner, axis=2)]


@trap("float32[0,4]")
def test_a_literal_0_needs_allowzero(g, x):
    return [g.Reshape(g.Reshape(x, [4, 0], allowzero=1), [2, 0, 2]), g.Squeeze(g.Unsqueeze(g.Transpose(x), [0]), [0])]


@trap("float32[n,m]", ramp(0, 3), ramp(3, 0), opset=11)
def test_two_open_sizes_change_places(g, x):
    return g.Squeeze(g.Unsqueeze(g.Unsqueeze(x, [0]), [2]), [2])


@trap("float32[n,m,2]", ramp(0, 3, 2), ramp(3, 0, 2))
def test_flatten_takes_an_empty_batch_and_minus_one_does_not(g, x):
    return [g.Unsqueeze(g.Flatten(x, axis=1), [2]), g.Flatten(g.Unsqueeze(x, [0]), axis=3)]


@trap("float32[n,1,3]", ramp(1, 1, 3), ramp(2, 1, 3))
def test_squeeze_without_axes_drops_an_open_size_too(g, x):
    return [g.Shape(g.Squeeze(x)), g.Flatten(g.Unsqueeze(g.Squeeze(x), [0]), axis=2)]


@trap("float32[2,3]")
def test_unsqueeze_axes_count_in_the_result_in_any_order(g, x):
    return g.Squeeze(g.Unsqueeze(g.Unsqueeze(x, [-1, 0]), [3, -5]), [-1, 0])


@trap("float32[n]", *ramps(0, 1, 2, 3, 9))
def test_slices_clamp_one_after_the_other(g, x):
    pairs = [((2, END), (-3, END)), ((0, -1), (0, 5)), ((-4, END), (1, 3)), ((1, -1), (1, -1)), ((3, 2), (0, END))]
    return [g.Slice(g.Slice(x, [a], [b]), [c], [d]) for (a, b), (c, d) in pairs]


@trap("float32[5]")
def test_backward_slices_clamp_otherwise(g, x):
    back = g.Slice(x, [-1], [-END], [0], [-1])
    return [
        g.Slice(back, [9], [-9], [0], [-2]),
        g.Slice(back, [-9], [-END], [0], [-1]),
        g.Slice(x, [4], [-1], [0], [-1]),
    ]


@trap("float32[n]", *ramps(0, 1, 2, 3))
def test_a_computed_bound_wraps_when_negative(g, x):
    bounds = [g.Sub(g.Shape(x), [less]) for less in (1, 2, 3)]
    return [g.Slice(x, *pair) for bound in bounds for pair in ((bound, [END]), ([0], bound))]


@trap("float32[n] float32[m]", (ramp(4), ramp(0)), (ramp(2), ramp(5)))
def test_the_last_0_elements_are_all_of_them(g, x, y):
    tail = g.Slice(g.Concat(x, y, axis=0), g.Neg(g.Shape(y)), [END])
    return [tail, g.Shape(tail), g.Slice(g.Concat(x, y, axis=0), [0], g.Neg(g.Shape(y)))]


@trap("float32[n]", ramp(2000))
def test_a_large_end_is_not_the_end(g, x):
    return [g.Slice(x, [0], [1024]), g.Shape(g.Slice(x, [0], [512]))]


@trap("float32[6]")
def test_huge_steps_do_not_overflow(g, x):
    return g.Slice(g.Slice(x, [1], [END], [0], [2**40]), [0], [END], [0], [2**40])


@trap("float32[4,6]")
def test_bounds_in_int32_meet_bounds_in_int64(g, x):
    narrow = [np.int32([value]) for value in (1, 2**31 - 1, -1)]
    return g.Slice(g.Slice(x, *narrow), [1], [END], [0])


@trap("float32[6]")
def test_slices_that_overlap_or_leave_a_gap_are_no_split(g, x):
    return [g.Slice(x, [a], [b]) for a, b in ((0, 3), (2, 6), (4, 6), (0, 2), (3, 3))]


@trap("float32[n,2]", ramp(5, 2), ramp(4, 2))
def test_the_last_part_of_an_uneven_split_is_shorter(g, x):
    first, second = g.Split(x, num_outputs=2, outputs=2)
    return [g.Shape(first), g.Shape(second), g.Concat(second, first, axis=0)]


@trap("float32[2,3] float32[4,3]")
def test_a_split_that_does_not_undo_its_concat(g, x, y):
    return g.Split(g.Concat(x, y, axis=0), num_outputs=2, outputs=2) + g.Split(
        g.Concat(x, y, axis=0), [4, 2], outputs=2
    )


@trap("float32[n] float32[1]", (ramp(0), [7]), (ramp(1), [7]))
def test_an_open_part_of_a_concat_may_be_empty(g, x, y):
    joined = g.Concat(x, y, axis=0)
    return [g.Gather(joined, 0), g.Gather(joined, -1), g.Slice(joined, [0], [1]), g.Slice(joined, [0], [-1])]


@trap("float32[2,0] float32[3,0]")
def test_parts_that_are_empty_along_another_axis_stay(g, x, y):
    return g.Concat(x, y, axis=0)


@trap("float32[3,2]")
def test_gathers_of_every_index_that_reorder_or_add_an_axis(g, x):
    return [g.Gather(x, indices) for indices in ([0, 2, 1], [[0, 1, 2]], [-3, -2, -1], [0, 1, 1])]


@trap("float32[n,2]", ramp(4, 2))
def test_a_gather_of_the_first_rows_of_an_open_axis(g, x):
    return g.Gather(x, [0, 1, 2])


@trap("float32[3,2] float32[3,2]")
def test_a_scatter_of_every_row_out_of_order(g, x, y):
    return [g.ScatterND(x, [[2], [0], [1]], y), g.ScatterND(x, [[0], [1], [2]], y, reduction="max")]


@trap("float32[n,1]", ramp(1, 1))
def test_expand_and_tile_by_ones_may_add_axes(g, x):
    return [g.Expand(x, [1, 1, 1]), g.Expand(x, [1, 0]), g.Tile(x, [1, 0]), g.Expand(g.Expand(x, [1, 4]), [1, 1])]


@trap("float32[n] float32[m]", (ramp(1), ramp(4)), (ramp(4), ramp(1)))
def test_an_expand_that_the_other_operand_may_not_cover(g, x, y):
    zeros = g.ConstantOfShape(g.Shape(y))
    return [g.Add(x, zeros), g.Mul(x, g.Expand(np.float32(2), g.Shape(y))), g.Where(g.Equal(zeros, 0.0), x, 1.0)]


@trap("float32[n]", ramp(0), ramp(2))
def test_a_fill_may_be_empty(g, x):
    ones = g.ConstantOfShape(g.Shape(x), value=numpy_helper.from_array(np.float32([1])))
    return [g.ReduceSum(ones), g.ReduceMax(ones), g.Mul(np.float32([5]), ones)]


@trap("float32[4]")
def test_padding_and_cropping_do_not_cancel(g, x):
    return [g.Pad(g.Pad(x, [-1, 0]), [1, 0]), g.Pad(x, [1, -1]), g.Pad(g.Pad(x, [1, 1], 2.0), [1, 1])]


@trap("float32[4]", opset=19)
def test_reflections_do_not_add_up(g, x):
    return [g.Pad(g.Pad(x, [1, 1], mode=mode), [2, 2], mode=mode) for mode in ("reflect", "wrap", "edge")]


@trap("float32[2,3]")
def test_pads_with_axes(g, x):
    return g.Pad(g.Pad(x, [1, 0], None, [-1]), [0, 1, 2, 0], None, [1, 0])


@trap("float32[2,3,4]")
def test_axes_follow_a_transpose(g, x):
    turned = g.Transpose(x, perm=[2, 0, 1])
    steps = [
        g.Pad(turned, [1, 0, 0, 0, 2, 0]), g.Slice(turned, [1], [3]), g.ReduceSum(turned, [-1]), g.CumSum(turned, 0),
        g.Softmax(turned), g.Trilu(turned), g.ArgMax(turned), g.PRelu(turned, [1.0, 2.0, 3.0]), g.Hardmax(turned),
        g.Add(turned, [1.0, 2.0, 3.0]), g.LpNormalization(turned), g.Tile(turned, [2, 1, 1]),
    ]  # fmt: skip
    return [g.Transpose(step, perm=[1, 2, 0]) for step in steps]


@trap("float32[n,m]", ramp(1, 3), ramp(2, 3))
def test_a_transpose_of_open_sizes_is_no_reshape(g, x):
    return [g.Reshape(g.Transpose(x), [-1]), g.Reshape(g.Transpose(x), g.Shape(x))]


@trap("float32[3,3]")
def test_a_vector_broadcasts_otherwise_between_reshapes(g, x):
    return g.Reshape(g.Add(g.Reshape(x, [3, 3, 1]), np.float32([[1], [2], [3]])), [3, 3])


@trap("float32[1,8,2,2]")
def test_depth_to_space_modes_differ(g, x):
    return [g.SpaceToDepth(g.DepthToSpace(x, blocksize=2, mode=mode), blocksize=2) for mode in ("CRD", "DCR")]


@trap("float32[1,1,3,3]")
def test_a_resize_that_keeps_the_shape_may_move_the_data(g, x):
    return g.Resize(x, None, [1.0, 1.0, 1.2, 1.3], mode="linear")


@trap("float32[1,1,n]", ramp(1, 1, 10), ramp(1, 1, 3))
def test_sizes_after_a_fractional_resize(g, x):
    return [g.Shape(g.Resize(x, None, [1.0, 1.0, scale])) for scale in (0.7, 1.1, 0.5, 2.0)]


@trap("float32[1,1,10]")
def test_static_sizes_after_a_fractional_resize(g, x):
    return [g.Shape(g.Resize(x, None, [1.0, 1.0, scale])) for scale in (0.7, 0.9, 1.3, 2.1)]


@trap("float32[1,1,n]", ramp(1, 1, 4), ramp(1, 1, 5), ramp(1, 1, 1))
def test_sizes_after_a_pool_that_rounds_up(g, x):
    pooled = g.MaxPool(x, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    return [g.Shape(pooled), g.Shape(g.MaxPool(x, kernel_shape=[1], strides=[2], ceil_mode=1))]


@trap("float32[1,1,5]")
def test_onnx_and_its_runtime_disagree_on_a_pool_that_rounds_up(g, x):
    pooled = g.MaxPool(x, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    return g.ReduceSum(g.Relu(pooled))


@trap("float32[1,1,1]")
def test_sizes_under_a_window_that_is_too_large_or_too_small(g, x):
    pooled = g.MaxPool(x, kernel_shape=[2], strides=[2])
    spread = g.ConvTranspose(x, np.ones((1, 1, 1), "f"), strides=[2], auto_pad="SAME_UPPER")
    return [pooled, spread, g.Shape(pooled), g.Shape(spread)]


@trap("float32[3]")
def test_onnx_and_its_runtime_disagree_on_a_backward_slice_to_the_end(g, x):
    return g.ReduceSum(g.Relu(g.Slice(x, [1], [END], [0], [-1])))


@trap("float32[n]", [0, 1, 0, 2], [0, 0], [3, 3, 3])
def test_sizes_that_depend_on_the_data(g, x):
    return [
        g.Shape(each) for each in (g.NonZero(x), g.NonZero(g.Sub(x, 3.0)), g.Unique(x), g.Compress(x, g.Less(x, 1.0)))
    ]


@trap("float32[n]", *ramps(0, 1, 4))
def test_a_range_may_be_empty(g, x):
    n = g.Squeeze(g.Shape(x))
    return [g.Shape(g.Range(*bounds)) for bounds in ((2, n, 1), (n, 0, -3), (0, n, 2), (n, 2, 1))]


@trap("float32[2,3,4]")
def test_the_bounds_of_shape_clamp(g, x):
    return [
        g.Shape(x, start=-9, end=9),
        g.Shape(x, start=2, end=1),
        g.Gather(g.Shape(x, start=-2), -2),
        g.Shape(x, end=0),
    ]


@trap("float32[2]")
def test_a_known_scalar_is_tiled_by_no_repeats(g, x):
    return g.Add(g.Tile(g.Size(x), []), g.Size(x))


@trap("int32[2]")
def test_the_mean_of_no_constant_integers(g, x):
    return g.Add(x, g.ReduceMean(np.int32([])))


@trap("float32[]")
def test_a_scalar_is_no_vector(g, x):
    return [g.Reshape(g.Reshape(x, [1]), []), g.Add(x, [0.0]), g.Flatten(x, axis=0), g.Shape(x), g.Expand(x, [])]


@trap("float32[n,1]", ramp(0, 1), ramp(1, 1))
def test_reductions_over_one_element_that_still_compute(g, x):
    return [g.node(f"Reduce{name}", g.Sub(x, 5.0), [1]) for name in ("L1", "L2", "SumSquare", "LogSumExp", "Sum")]


@trap("float32[2,3]")
def test_reductions_over_no_axes_that_still_compute(g, x):
    return [g.node(f"Reduce{name}", x, [], noop_with_empty_axes=1) for name in ("L1", "SumSquare", "Mean")]


@trap("float32[2,3,4]")
def test_means_count_axes_in_what_is_left(g, x):
    return [g.ReduceMean(g.ReduceMean(x, [0], keepdims=0), [-2], keepdims=keeps) for keeps in (0, 1)]


@trap("float32[2,3,4]")
def test_unsqueeze_at_other_axes_is_not_keepdims(g, x):
    return [g.Unsqueeze(g.ReduceSum(x, [1], keepdims=0), [2]), g.Unsqueeze(g.ReduceMax(x, [0, 2], keepdims=0), [-1, 0])]


@trap("float32[n,4]", ramp(0, 4))
def test_products_of_empty_factors(g, x):
    return [g.Add(g.MatMul(g.Transpose(x), x), [1.0, 2.0, 3.0, 4.0]), g.Add(g.MatMul(x, ramp(4, 2).astype("f")), 1.0)]


@trap("float32[n,2,4]", ramp(0, 2, 4))
def test_parallel_products_of_an_empty_batch(g, x):
    return [g.Reshape(g.MatMul(x, ramp(4, 4).astype("f") + k), [0, 2, 2, 2]) for k in range(3)]


@trap("float32[4]")
def test_products_with_vectors_drop_an_axis(g, x):
    matrix = ramp(4, 4).astype("f")
    return [
        g.Add(g.MatMul(x, matrix), x),
        g.Mul(g.MatMul(matrix, x), [1.0, 2.0, 3.0, 4.0]),
        g.MatMul(g.Transpose(x), x),
    ]


@trap("float32[n4,3] float32[m4,3]", (ramp(1, 3), ramp(4, 3)))
def test_an_open_bias_may_widen_a_product(g, x, y):
    return g.Add(g.MatMul(x, ramp(3, 3).astype("f")), y)


def test_an_axis_that_is_a_product_still_fits_int32():
    text = "fn main(%x: f32[n, m]) { Cast(Shape(Reshape(%x, [-1])), to=i32) }"
    assert str(parse(text).result.type.values) == "(m*n,)"
