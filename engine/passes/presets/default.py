"""The pipeline that runs unless another is asked for."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.driver import Strategy
from passlens.engine.formats.tflite_target import keeping_builtins
from passlens.engine.ir import Module
from passlens.engine.passes.algebra.projections import CombineProjections
from passlens.engine.passes.attention.default_passes import FuseAttention
from passlens.engine.passes.functional.dead_code import DeadCodeElimination
from passlens.engine.passes.functional.inlining import Inline
from passlens.engine.passes.fusion.default_passes import FoldAffine, FuseOperators
from passlens.engine.passes.presets.vetting import require_smaller_file
from passlens.engine.passes.runtime_operators.default_passes import KeepResidualsApart, UseRuntimeOperators
from passlens.engine.passes.simplify.default_passes import (
    FoldAndPrune,
    MergeDuplicates,
    RegroupMovement,
    ResolveShapes,
    SimplifyAlgebra,
)
from passlens.engine.passes.simplify.duplicates import RemoveDuplicateConst
from passlens.engine.rewrite import Pass, Preset
from passlens.engine.rewrite.passes import run_member, run_members
from passlens.engine.rewrite.rule import Vet


class Default(Preset):
    """Makes a model smaller and keeps its results, its signature and its opset."""

    name = "default"

    def vetted_rules(self, module: Module) -> dict[str, Vet]:
        return {rule.name: require_smaller_file for rule in self.select()} if keeping_builtins(module) else {}

    def members(self) -> Sequence[Pass]:
        return [
            Inline(),
            DeadCodeElimination(),
            ResolveShapes(),
            FoldAndPrune(),
            MergeDuplicates(),
            SimplifyAlgebra(),
            FuseOperators(),
            FuseAttention(),
            FoldAffine(),
            CombineProjections(),
            RegroupMovement(),
            KeepResidualsApart(),
            UseRuntimeOperators(if_targeted=True),
            RemoveDuplicateConst(),
        ]

    def transform(self, module: Module) -> None:
        *repeated, residuals, runtime_operators, last = self.members()
        run_members(repeated, module, Strategy.CYCLE)
        # The other passes leave a runtime's own operators alone, so these come late, and are only tidied up after.
        run_member(residuals, module)
        if run_member(runtime_operators, module):
            run_members(repeated, module, Strategy.CYCLE)
        run_member(last, module)
