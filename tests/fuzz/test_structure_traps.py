"""Traps in scopes, loops, names, signatures and old opsets."""

import numpy as np
from onnx import helper, numpy_helper

from fuzz.traps import trap

YES = np.array(True)


@trap("float32[2]")
def test_a_loop_state_that_grows(g, x):
    return g.loop(3, x, lambda turn, state: [g.Concat(state, x, axis=0), g.Shape(state)])


@trap("float32[1]")
def test_a_loop_state_that_broadcasts_after_one_turn(g, x):
    return g.loop(3, x, lambda turn, state: [g.Add(state, [0.0, 0.0, 0.0]), g.Size(state)])


@trap("float32[2,3]")
def test_a_loop_state_that_is_transposed_each_turn(g, x):
    last, shapes = g.loop(3, x, lambda turn, state: [g.Transpose(state), g.Shape(state)])
    return [g.Shape(last), shapes]


@trap("float32[2]")
def test_a_loop_state_that_gains_an_axis(g, x):
    (last,) = g.loop(2, x, lambda turn, state: [g.Unsqueeze(state, [0])])
    return g.Shape(last)


@trap("float32[n]")
def test_a_loop_state_that_starts_as_a_size(g, x):
    return [g.Shape(x), *g.loop(3, g.Shape(x), lambda turn, state: [g.Add(state, [1]), g.Mul(state, [2])])]


@trap("float32[2] int64[]", ([1, 2], 0), ([1, 2], 2))
def test_a_loop_that_may_not_run(g, x, trips):
    (last,) = g.loop(trips, x, lambda turn, state: [g.const([7, 8, 9], "float32")])
    return [last, g.Shape(last)]


@trap("float32[4]")
def test_sizes_of_two_turns_differ(g, x):
    def step(turn, state):
        head = g.Slice(x, [0], g.Unsqueeze(turn, [0]))
        return [head, g.Sub(g.Shape(head), g.Shape(state))]

    return g.loop(3, x, step)


@trap("float32[2]")
def test_a_loop_that_stops_before_its_count(g, x):
    def body(turn, going, state):
        return [g.Less(turn, 1), g.Neg(state), state]

    graph = g.subgraph(body, g.const(0), g.const(True), x)
    for parameter in graph.input[:2]:
        parameter.type.tensor_type.shape.SetInParent()
    last, stacked = g.Loop(5, YES, x, body=graph, outputs=2)
    return [last, g.Shape(stacked)]


@trap("float32[2]")
def test_loops_that_differ_only_in_their_bodies(g, x):
    return [g.loop(2, x, lambda turn, state, k=k: [g.Mul(state, k)])[0] for k in (2.0, 3.0)]


@trap("float32[2,3]")
def test_a_loop_reads_a_value_that_would_be_fused(g, x):
    product = g.MatMul(x, np.ones((3, 3), "f"))
    return g.loop(2, g.Mul(product, 2.0), lambda turn, state: [g.Add(state, product)])


@trap("float32[3,2]", opset=16)
def test_a_scan_backwards_along_another_axis(g, x):
    row = g.const(np.zeros(3, "f"))
    body = g.subgraph(lambda total, each: [g.Add(total, each), g.Mul(total, 1.0)], row, row)
    attrs = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    last, stacked = g.Scan(row, x, body=body, num_scan_inputs=1, outputs=2, **attrs)
    return [last, stacked, g.Shape(stacked)]


@trap("float32[4] bool[]", ([1, 2, 3, 4], True), ([1, 2, 3, 4], False))
def test_branches_of_different_lengths(g, x, flag):
    chosen = g.branch(flag, lambda: x, lambda: g.Slice(x, [0], [2]))
    return [g.Shape(chosen), g.Reshape(chosen, [-1, 2])]


@trap("float32[3] bool[]", ([1, 2, 3], True), ([1, 2, 3], False))
def test_branches_of_different_ranks(g, x, flag):
    chosen = g.branch(flag, lambda: x, lambda: g.Unsqueeze(x, [0]))
    return [g.Shape(chosen), g.Flatten(g.MatMul(chosen, np.ones((3, 2), "f")), axis=0)]


@trap("float32[3] bool[]", ([1, 2, 3], True), ([1, 2, 3], False))
def test_a_rank_that_only_a_later_branch_needs(g, x, flag):
    chosen = g.branch(flag, lambda: g.Unsqueeze(x, [0]), lambda: g.Neg(x))
    return g.branch(flag, lambda: g.ReduceSum(chosen, [1], keepdims=0), lambda: g.Abs(chosen))


@trap("float32[n]", [], [1, 2])
def test_a_branch_guards_an_index(g, x):
    return g.branch(g.Greater(g.Size(x), 0), lambda: g.Gather(x, 0), lambda: g.const(0, "float32"))


@trap("float32[n4]", [1, 2, 3], [1, 2, 3, 4])
def test_what_a_branch_requires_holds_only_there(g, x):
    chosen = g.branch(g.Equal(g.Size(x), 4), lambda: g.Add(x, [1.0, 2.0, 3.0, 4.0]), lambda: g.Neg(x))
    return [chosen, g.Shape(x), g.Shape(chosen)]


@trap("int64[2] bool[]", ([1, 2], False))
def test_a_branch_that_divides_by_0(g, x, flag):
    return g.branch(flag, lambda: g.Add(x, g.Div([1], g.Sub([1], [1]))), lambda: x)


@trap("float32[6] bool[]", (np.arange(6), False))
def test_a_branch_whose_sizes_never_fit(g, x, flag):
    return g.branch(flag, lambda: g.Add(g.Reshape(x, g.Div(g.Shape(x), [2])), x), lambda: x)


@trap("float32[2,3] bool[]", (np.ones((2, 3)), False))
def test_a_branch_whose_parts_never_join(g, x, flag):
    return g.branch(flag, lambda: g.Concat(g.Reshape(x, g.Gather(g.Shape(x), [1, 0])), x, axis=0), lambda: x)


@trap("float32[2,3]")
def test_a_branch_that_is_chosen_by_rank(g, x):
    rank = g.Size(g.Shape(x))
    return g.branch(g.Equal(rank, 3), lambda: g.Squeeze(x, g.Sub(g.Shape(g.Shape(x)), [0])), lambda: g.Neg(x))


@trap("float32[2] bool[]", ([1, 2], True), ([1, 2], False))
def test_both_branches_compute_the_same_node(g, x, flag):
    return [
        g.branch(flag, lambda: g.Exp(x), lambda: g.Neg(g.Exp(x))),
        g.branch(g.Not(flag), lambda: x, lambda: g.Exp(x)),
    ]


@trap("float32[2] bool[]", ([1, 2], True), ([1, 2], False))
def test_branches_that_give_zeros_of_either_sign(g, x, flag):
    return g.Div(x, g.branch(flag, lambda: g.const(0.0, "f"), lambda: g.const(-0.0, "f")))


@trap("float32[2] bool[]")
def test_branches_that_fold_to_equal_constants(g, x, flag):
    return g.Add(x, g.branch(flag, lambda: g.Neg([1.0, 2.0]), lambda: g.Neg([1.0, 2.0])))


@trap("float32[2] bool[1]")
def test_a_taken_branch_gives_an_input_and_a_constant(g, x, flag):
    return [
        g.branch(g.Or(flag, YES), lambda: x, lambda: g.Neg(x)),
        g.branch(YES, lambda: g.const([1.0], "f"), lambda: x),
    ]


@trap("float32[2]")
def test_outputs_that_are_the_input_or_a_constant(g, x):
    constant = g.const([1, 2], "float32")
    return [x, g.Identity(x), g.Mul(x, 1.0), constant, g.Identity(constant), g.Neg(g.Neg(x))]


@trap("float32[2]")
def test_constants_with_equal_bytes(g, x):
    same = np.zeros(2, "f"), np.zeros(2, "int32"), np.zeros((1, 2), "f"), np.zeros(1, "int64")
    return [g.Concat(each, g.Cast(g.Expand(x, [1] * each.ndim), to=each.dtype), axis=0) for each in same]


@trap("float32[2]")
def test_fills_that_differ_only_in_value(g, x):
    fills = (numpy_helper.from_array(np.float32([value])) for value in (0.0, -0.0, 1.0))
    return [g.Div(1.0, g.ConstantOfShape(g.Cast(g.Abs(g.Sign(x)), to="int64"), value=fill)) for fill in fills]


@trap("float32[3]")
def test_operands_that_do_not_commute(g, x):
    y = g.Abs(x)
    return [g.node(name, *pair) for name in ("Sub", "Less", "PRelu") for pair in ((x, y), (y, x))]


@trap("float32[3]")
def test_absent_operands_in_other_places(g, x):
    return [g.Clip(x, 1.0), g.Clip(x, None, 1.0), g.Sub(0.0, x), g.Div(1.0, x), g.Pow(1.0, x)]


@trap("float32[3]")
def test_the_mask_of_a_dropout_is_read(g, x):
    return g.Dropout(x, 0.5, outputs=2)


@trap("float32[3]", opset=10)
def test_the_mask_of_an_old_dropout_is_read(g, x):
    return g.Dropout(x, outputs=2)


@trap("float32[3]")
def test_a_sparse_constant(g, x):
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (np.float32([5]), np.int64([1]))), [3])
    return g.Add(
        x, g.Add(g.Constant(value_floats=[1.0, 2.0, 3.0]), g.Constant(sparse_value=sparse)._replace(dtype=None))
    )


@trap("float32[2] float32[3]")
def test_tensors_of_a_sequence_differ_in_length(g, x, y):
    listed = g.SequenceErase(g.SequenceInsert(g.SequenceConstruct(x, y), g.Neg(y), -2), 1)
    return [g.Shape(g.SequenceAt(listed, 0)), g.SequenceAt(listed, -1), g.SequenceLength(listed)]


@trap("float32[5,2]")
def test_splits_into_a_sequence(g, x):
    ways = g.SplitToSequence(x, 2), g.SplitToSequence(x, keepdims=0), g.SplitToSequence(x, [1, 4])
    return [g.SequenceAt(way, -1) for way in ways] + [
        g.ConcatFromSequence(g.SequenceConstruct(x, x), axis=-1, new_axis=1)
    ]


@trap("float32[2,3]", opset=9)
def test_opset_9_has_no_steps_and_no_gemm_without_a_bias(g, x):
    return [g.MatMul(g.Transpose(x), x), g.Slice(g.Slice(x, [1], [9], [1]), [0], [1], [0])]


@trap("float32[n,3]", opset=7)
def test_opset_7_has_no_expand_and_no_integer_constant_nodes(g, x):
    return [g.Shape(g.ReduceSum(x, [0])), g.Max(g.Relu(x), g.Neg(x)), g.Min(g.Max(x, x), x)]


@trap("float32[1,3,1]", opset=9)
def test_onnx_misreads_old_axes_that_descend_and_a_slope_that_enlarges(g, x):
    return [g.ReduceSum(g.Neg(y), keepdims=0) for y in (g.Squeeze(x, [2, 0]), g.PRelu(x, [1.0, 2.0]))]


@trap("int64[n,2,3]", opset=8)
def test_opset_8_flattens_only_floats(g, x):
    rows = g.Mul(g.Gather(g.Shape(x), [0]), [2])
    return g.Reshape(x, g.Concat(rows, [3], axis=0))


@trap("int64[n,m,k]", opset=8)
def test_opset_8_flattens_only_floats_of_open_sizes(g, x):
    n, m, k = (g.Gather(g.Shape(x), [axis]) for axis in range(3))
    return g.Reshape(x, g.Concat(n, g.Mul(m, k), axis=0))


@trap("float32[2,3,4]", opset=11)
def test_an_old_softmax_covers_all_later_axes(g, x):
    return [g.Softmax(x), g.LogSoftmax(g.Unsqueeze(x, [0]), axis=1), g.Hardmax(x, axis=0)]


@trap("float32[1,2,4]", opset=10)
def test_old_attributes_of_pads_and_clips(g, x):
    return [g.Clip(g.Relu(x), None, 1.0), g.Pad(g.Pad(x, [0, 0, 1] * 2, 1.5), [0, 1, 0] * 2, 1.5), g.Relu(g.Clip(x))]


@trap("float16[1,2,4]", opset=10)
def test_the_absent_bounds_of_an_old_clip_overflow_float16(g, x):
    return g.Relu(g.Clip(x, None, 1.0))


@trap("float32[1,1,2,2]", opset=9)
def test_an_old_upsample(g, x):
    return g.Upsample(x, g.Concat([1.0, 1.0], [2.0, 1.5], axis=0), mode="linear")


@trap("int16[4]")
def test_types_for_which_few_operators_have_kernels(g, x):
    return [g.Squeeze(g.Slice(x, [1], [2]), [0]), g.Slice(x, [0], [2]), g.Slice(x, [2], [4]), g.Add(x, g.Neg(x))]


@trap("bool[2,2]")
def test_booleans_as_data(g, x):
    return [g.Slice(x, [0], [1]), g.Slice(x, [1], [2]), g.Xor(x, YES), g.And(x, np.ones((3, 1, 1), bool)), g.Xor(x, x)]


@trap("int8[3] int8[3]", opset=14)
def test_small_integers_and_their_kernels(g, x, y):
    return [g.Add(x, g.Neg(y)), g.Min(g.Relu(x), np.int8(2))]
