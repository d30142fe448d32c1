"""The simplifications of `default`. None adds a node, and none makes a file much larger."""

from __future__ import annotations

from passlens.engine.passes.simplify import (
    arithmetic,
    broadcasts,
    casts,
    concats,
    conditionals,
    duplicates,
    float16_folds,
    folding,
    forwarding,
    identities,
    loops,
    products,
    reshapes,
    sequences,
    shuffles,
    size_arithmetic,
    slices,
    splits,
    transposed_regions,
    transposes,
)
from passlens.engine.rewrite import RulePass


class ResolveShapes(RulePass):
    """Simplifies shape arithmetic. Symbolic sizes stay symbolic."""

    backward = True
    rules = (
        folding.fold_known_values.only(folding.not_quantised),
        reshapes.make_target_constant,
        reshapes.settle_shape,
        reshapes.copy_own_sizes,
        broadcasts.make_expansion_constant,
        slices.make_bounds_constant,
        loops.narrow_parameters,
        size_arithmetic.reuse_sizes,
        size_arithmetic.rebuild_sizes,
    )
    example = """
    fn main(%x: f32[batch, length, 8]) {
      %shape = Shape(%x)
      %target = Concat(Unsqueeze(Gather(%shape, 0), [0]), Unsqueeze(Gather(%shape, 1), [0]), [2, 4], axis=0)
      Reshape(%x, %target)
    }
    """


class FoldAndPrune(RulePass):
    """Folds constants, takes known branches and removes the nodes that change nothing."""

    rules = (
        identities.remove_identity,
        casts.remove_idle_cast,
        folding.fold_constants.only(folding.not_quantised)
        .only(folding.require_small_file)
        .only(float16_folds.require_harmless_rounding),
        folding.fold_known_values.only(folding.not_quantised),
        folding.select_field,
        folding.substitute_constant,
        conditionals.take_known_branch,
        conditionals.take_only_possible_branch,
        conditionals.drop_failing_branch,
        conditionals.merge_equal_branches,
        conditionals.swap_negated_branches,
        identities.remove_lone_operand,
        identities.remove_lone_split,
        identities.remove_neutral_operand.only(identities.require_no_later_division),
        identities.remove_whole_slice,
        identities.remove_empty_pad,
        identities.remove_idle_repeat,
        identities.remove_dropout,
        identities.remove_decided_where,
        identities.remove_wide_clip,
        identities.remove_idle_pool,
        identities.remove_clip_before_quantising,
        sequences.pick_from_sequence,
        sequences.count_sequence,
        sequences.concat_directly,
        sequences.split_directly,
        casts.cast_like_to_cast,
        reshapes.remove_idle_reshape,
        transposes.remove_idle_transpose,
    )
    example = """
    fn main(%x: f32[n, 3]) {
      %weight = Transpose(random f32[2, 3], perm=[1, 0])
      if Equal(Gather(Shape(%x), 1), 3) { MatMul(Identity(Mul(%x, 1.0)), %weight) } else { Slice(%x, [0], [2], [1]) }
    }
    """


class MergeDuplicates(RulePass):
    """Merges duplicate nodes, so that each value is computed once."""

    rules = (duplicates.merge_commuted_calls,)
    example = "fn main(%x: f32[n], %y: f32[n]) { Mul(Tanh(Add(%x, %y)), Tanh(Add(%y, %x))) }"


class SimplifyAlgebra(RulePass):
    """Merges and cancels reshapes, Transposes, slices, casts and negations."""

    rules = (
        transposes.merge_transposes,
        reshapes.merge_reshapes,
        products.multiply_in_place,
        forwarding.cancel_reshapes_around,
        transposed_regions.cancel_transposes_around,
        casts.merge_casts,
        slices.merge_slices,
        concats.slice_part_of_concat,
        concats.gather_part_of_concat,
        concats.cancel_split_of_concat,
        concats.cancel_concat_of_split,
        concats.flatten_concat,
        slices.remove_whole_gather,
        slices.remove_whole_scatter,
        slices.reshape_indices,
        slices.gather_single_index,
        slices.merge_pads,
        broadcasts.drop_needless_expand,
        broadcasts.merge_expands,
        broadcasts.fold_into_fill,
        arithmetic.cancel_negations,
        arithmetic.remove_repeat,
        arithmetic.remove_self_choice,
        arithmetic.absorb_negation,
        arithmetic.negate_factor,
        arithmetic.divide_directly,
        arithmetic.swap_negated_choice,
        arithmetic.negate_comparison,
        arithmetic.remove_idle_reduction,
        arithmetic.choose_keepdims,
    )
    example = """
    fn main(%x: f32[n, 4, 6]) {
      %turned = Relu(Transpose(%x, perm=[0, 2, 1]))
      Flatten(Unsqueeze(Transpose(%turned, perm=[0, 2, 1]), [1]))
    }
    """


class RegroupMovement(RulePass):
    """Joins Slices into a Split, moves work common to its parts before it, and shortens reshape chains."""

    rules = (
        slices.join_slices_into_split,
        splits.reshape_before_split,
        splits.transpose_before_split,
        shuffles.shorten_shuffle,
    )
    example = """
    fn main(%x: f32[n, 8]) {
      Mul(Reshape(Slice(%x, [0], [4], [1]), [0, 2, 2]), Reshape(Slice(%x, [4], [8], [1]), [0, 2, 2]))
    }
    """
