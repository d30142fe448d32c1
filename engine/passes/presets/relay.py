"""Relay's standard pipeline, at its two usual levels."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.passes.algebra.atrous import FlattenAtrousConv
from passlens.engine.passes.algebra.canonical import CanonicalizeCast, CanonicalizeOps
from passlens.engine.passes.algebra.expressions import SimplifyExpr, SimplifyExprPostAlterOp
from passlens.engine.passes.algebra.fast_math import FastMath
from passlens.engine.passes.algebra.legalising import Legalize
from passlens.engine.passes.algebra.normalisations import SimplifyInference
from passlens.engine.passes.algebra.parallel import (
    CombineParallelBatchMatmul,
    CombineParallelConv2D,
    CombineParallelDense,
)
from passlens.engine.passes.algebra.scales import FoldScaleAxis
from passlens.engine.passes.functional.global_functions import RemoveUnusedFunctions
from passlens.engine.passes.functional.normal_forms import ToBasicBlockNormalForm
from passlens.engine.passes.grouping.fuse_ops import FuseOps
from passlens.engine.passes.layout.converting import AlterOpLayout
from passlens.engine.passes.simplify.duplicates import EliminateCommonSubexpr
from passlens.engine.passes.simplify.folding import FoldConstant
from passlens.engine.rewrite import Pass, Preset


class RelayO2(Preset):
    """Relay's pipeline at level 2: expands normalisations, folds, simplifies and fuses."""

    name = "relay-O2"
    level = 2

    def members(self) -> Sequence[Pass]:
        return [
            RemoveUnusedFunctions(),
            ToBasicBlockNormalForm(),
            Legalize(),
            SimplifyInference(),
            EliminateCommonSubexpr(),
            CombineParallelConv2D(),
            CombineParallelDense(),
            CombineParallelBatchMatmul(),
            FoldConstant(),
            FoldScaleAxis(),
            SimplifyExpr(),
            CanonicalizeCast(),
            CanonicalizeOps(),
            FlattenAtrousConv(),
            AlterOpLayout(),
            SimplifyExprPostAlterOp(),
            FastMath(),
            FoldConstant(),
            FuseOps(),
        ]


class RelayO3(RelayO2):
    """Relay's pipeline at level 3, which also merges duplicates, folds scales into weights and blocks channels."""

    name = "relay-O3"
    level = 3
