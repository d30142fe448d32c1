"""The conversion into builtins, as passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.engine.driver import Strategy
from passlens.engine.formats.first_order import first_order
from passlens.engine.ir import Module, Ref, dtypes
from passlens.engine.ops import LinearQuantisation, MaxPool, QuantizeLinear, Squeeze, Unsqueeze
from passlens.engine.passes.conversion import (
    element_types,
    formulas,
    general,
    indexing,
    loops,
    movement,
    products,
    quantised,
    ranks,
    rare,
    recurrent,
    reductions,
    resizing,
    speed,
    windows,
)
from passlens.engine.passes.conversion.channels_last import MoveChannelsLast, absorb_transpose
from passlens.engine.passes.conversion.lowering import comes_from_flatbuffer, why_not_builtin
from passlens.engine.passes.functional.dead_code import DeadCodeElimination
from passlens.engine.passes.functional.inlining import Inline
from passlens.engine.passes.fusion import clipping, scaling
from passlens.engine.passes.fusion.into_producers import fold_affine_into_producer
from passlens.engine.passes.fusion.into_readers import fold_affine_into_readers, fold_scale_past_shift
from passlens.engine.passes.simplify import casts, folding, identities, reshapes, slices, substitutions, transposes
from passlens.engine.passes.simplify.default_passes import (
    FoldAndPrune,
    MergeDuplicates,
    RegroupMovement,
    ResolveShapes,
    SimplifyAlgebra,
)
from passlens.engine.rewrite import Pass, Preset, RulePass, require
from passlens.engine.rewrite.passes import run_member, run_members

_FOLDING = (
    folding.fold_constants.only(folding.not_quantised).only(folding.require_small_file),
    folding.fold_known_values.only(folding.not_quantised),
    folding.select_field,
)


class ExpandComposites(RulePass):
    """Spells out the operators that stand for whole layers and are no builtins, so that layouts can pass through."""

    rules = (
        *_FOLDING,
        general.fix_input_at_default,
        loops.fail_instead_of_branch,
        quantised.qlinear_between_q_and_dq,
        quantised.spell_out_dynamic_quantisation,
        quantised.hard_sigmoid_on_grids.unavoidable(),
        windows.integer_convolution_in_floats,
        products.integer_product_in_floats,
        products.einsum_as_products,
        rare.spell_out_rare_operator,
        rare.inline_onnx_definition,
        *recurrent.RULES,
    )
    example = 'fn main(%x: f32[2, 3], %y: f32[4, 3]) { Einsum(%x, %y, equation="ij,kj->ik") }'


_LOWERINGS = (
    movement.fold_empty_tensor,
    movement.drop_empty_parts,
    general.EXPAND_FIRST,
    *windows.RULES,
    *resizing.RULES,
    *products.RULES,
    *reductions.RULES,
    *formulas.RULES,
    *movement.RULES,
    *indexing.RULES,
    *loops.RULES,
    *ranks.RULES,
    *element_types.RULES,
    *movement.LAST_RESORTS,
    general.decompose,
    general.EXPAND,
)


class LowerToBuiltins(RulePass):
    """Replaces each node that is no builtin of TFLite by nodes that are."""

    rules = (*ExpandComposites.rules, *_LOWERINGS, movement.copy_output_that_may_be_empty, loops.copy_fixed_result)
    example = "fn main(%x: f32[n, 4]) { ArgMax(Softsign(%x), axis=1) }"


def _require_no_quantisation(root: Ref) -> None:
    require(not isinstance(root.op, LinearQuantisation), "{} [is no|is a] quantisation", root)
    gives_bytes = getattr(root.type, "dtype", dtypes.BOOL).name in ("int8", "uint8")
    moves_bytes = gives_bytes and (root.op.moves_data or isinstance(root.op, MaxPool))
    require(not moves_bytes, "{} [moves no|moves] integers that may be quantised", root)


class ShapeForBuiltins(RulePass):
    """Brings the layers of a model to the forms of TFLite's builtins. Q/DQ pairs stay, for FuseQuantisation."""

    rules = (
        quantised.arrange_stored_weights,
        quantised.quantised_product_as_layer.unavoidable(),
        *ExpandComposites.rules,
        *(rule.only(_require_no_quantisation) for rule in _LOWERINGS),
    )
    example = "fn main(%x: f32[n, 4]) { Gemm(%x, random f32[4, 3]) }"


class FuseForBuiltins(RulePass):
    """Merges scales, shifts, activations and Transposes into the layers, and picks the spellings that XNNPACK runs."""

    rules = (
        quantised.arrange_stored_weights,
        *speed.RULES,
        *(
            rule.given(conservative=True)
            for rule in (
                fold_affine_into_producer,
                scaling.merge_affine_steps,
                fold_affine_into_readers,
                fold_scale_past_shift,
                clipping.merge_clips,
            )
        ),
        clipping.fuse_activation,
        absorb_transpose,
    )
    example = "fn main(%x: f32[1, 4]) { Relu(Gemm(Mul(Pow(%x, 2.0), 3.0), random f32[3, 4], transB=1)) }"


class SpellForXNNPACK(RulePass):
    """Spells picks, splits and squeezes as XNNPACK takes them, and merges the Reshapes, Transposes and Casts."""

    rules = (
        speed.pick_by_slicing,
        slices.join_slices_into_split,
        substitutions.drop_equal_split_sizes,
        substitutions.substitute_reshape.at(Squeeze, Unsqueeze),
        reshapes.remove_idle_reshape,
        reshapes.merge_reshapes,
        transposes.merge_transposes,
        casts.remove_idle_cast,
        identities.remove_lone_operand,
    )
    example = "fn main(%x: f32[2, 3]) { Squeeze(Unsqueeze(Relu(%x), [0]), [0]) }"


class ConvertToBuiltins(Preset):
    """Converts a model into the builtins of TFLite or Circle. A run for those targets ends with it."""

    name = "to-builtins"

    def members(self) -> Sequence[Pass]:
        return [
            Inline(),
            element_types.ComputeInFloat32(),
            ExpandComposites(),
            MoveChannelsLast(),
            ShapeForBuiltins(),
            *self._tidying(),
            quantised.FuseQuantisation(),
            LowerToBuiltins(),
        ]

    @staticmethod
    def _tidying() -> list[Pass]:
        return [
            DeadCodeElimination(),
            ResolveShapes(),
            FoldAndPrune(),
            MergeDuplicates(),
            SimplifyAlgebra(),
            substitutions.SubstituteTransposeToReshape(),
            RegroupMovement(),
            FuseForBuiltins(),
        ]

    def transform(self, module: Module) -> None:
        # Tidying would change the builtins of a TFLite file, or the order that was chosen to save memory.
        is_native = comes_from_flatbuffer(module) and not any(map(_is_plain_quantisation, module))
        is_settled = is_native or any(node.turn for node in module.nodes.values())
        for member in (Inline(), element_types.ComputeInFloat32(), ExpandComposites(), MoveChannelsLast()):
            run_member(member, module)
        if not is_settled:
            run_member(ShapeForBuiltins(), module)
            run_members(self._tidying(), module, Strategy.CYCLE)
            run_member(ShapeForBuiltins(), module)
        if not is_native:
            run_member(quantised.FuseQuantisation(), module)
        if not is_settled:
            run_member(SpellForXNNPACK(), module)
            run_member(MergeDuplicates(), module)
        run_member(LowerToBuiltins(), module)

    @staticmethod
    def has_work(module: Module) -> bool:
        return any(_lacking(module))


def _lacking(module: Module) -> Iterator[Ref]:
    """The nodes that the writer would refuse, or would write with another meaning."""
    calls = (ref for ref in module if ref.op.computes)
    is_foreign = not comes_from_flatbuffer(module)
    return (ref for ref in calls if why_not_builtin(ref) or (is_foreign and _is_risky(ref)))


def _is_plain_quantisation(ref: Ref) -> bool:
    """Whether it is the start of a Q/DQ pair, which QuantizeInt8 makes and no TFLite file has."""
    return isinstance(ref.op, QuantizeLinear) and not ref.op.in_type and not ref.operands[0].is_const


def _is_risky(ref: Ref) -> bool:
    is_empty = movement.touches_empty_tensor(ref.module.nodes, ref.node)
    return is_empty or indexing.differs_from_builtin(ref) or loops.is_fixed_result(ref)


def converted(module: Module) -> Module:
    """`module`, or a converted copy, for the target that rules aim at. The writer names what is still no builtin."""
    module = first_order(module)
    return ConvertToBuiltins()(module) if ConvertToBuiltins.has_work(module) else module
