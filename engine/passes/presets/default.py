"""The pipeline that runs unless another is asked for."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.ir import Module
from passlens.engine.passes.functional.dead_code import DeadCodeElimination
from passlens.engine.passes.functional.inlining import Inline
from passlens.engine.passes.simplify import branches, casts, duplicates, folding, identities, reshapes, transposes
from passlens.engine.rewrite import Pass, Preset, RulePass
from passlens.engine.rewrite.passes import saturate


class ResolveShapes(RulePass):
    """Replaces computed shapes, axes and bounds by constants."""

    rules = (reshapes.make_target_constant, folding.make_operands_static)


class FoldAndPrune(RulePass):
    """Folds constants, takes known branches and removes nodes that change nothing."""

    rules = (
        identities.remove_identity,
        folding.fold_known_values,
        folding.fold_constants.only(folding.not_quantised).only(folding.keeps_file_small),
        folding.select_field,
        folding.substitute_constant,
        branches.take_known_branch,
        branches.take_only_possible_branch,
        branches.merge_equal_branches,
        branches.swap_negated_branches,
        identities.remove_lone_operand,
        identities.remove_lone_split,
        identities.remove_neutral_operand,
        identities.remove_whole_slice,
        identities.remove_empty_pad,
        identities.remove_idle_repeat,
        identities.remove_dropout,
        identities.remove_decided_where,
        casts.remove_idle_cast,
        casts.cast_like_to_cast,
        casts.merge_casts,
        reshapes.remove_idle_reshape,
        transposes.remove_idle_transpose,
    )


class MergeDuplicates(RulePass):
    """Keeps one of each value."""

    rules = (duplicates.merge_commuted_calls,)


class SimplifyMovement(RulePass):
    """Merges and cancels operators that only move elements."""

    rules = (transposes.merge_transposes, reshapes.merge_reshapes)


class Default(Preset):
    """Makes a model smaller and keeps its results, its signature and its opset."""

    name = "default"

    def members(self) -> Sequence[Pass]:
        return [Inline(), DeadCodeElimination(), ResolveShapes(), FoldAndPrune(), MergeDuplicates(), SimplifyMovement()]

    def transform(self, module: Module) -> None:
        saturate(self.members(), module)
