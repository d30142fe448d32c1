"""The optimiser of Samsung ONE: a set of enabled passes, and the phases in which they run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

from passlens.engine.driver import Strategy
from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.passes.presets.vetting import require_whole_builtins
from passlens.engine.passes.registry import find_pass
from passlens.engine.rewrite import Pass, Preset, Sequential
from passlens.engine.rewrite.phases import Phase, ProgressReporter
from passlens.engine.rewrite.rule import Vet

#: Every pass that can be enabled, in the order of ONE's enumeration.
ALGORITHMS = (
    "FuseAddToFullyConnectedBias", "FuseAddWithConv", "FuseAddWithFullyConnected", "FuseAddWithTConv",
    "FuseBatchNormWithConv", "FuseBatchNormWithDwConv", "FuseBatchNormWithTConv", "FuseMulToFullyConnectedWeights",
    "FuseSliceWithTConv", "FuseBCQ", "FuseHorizontalFullyConnected", "FuseInstanceNorm", "FuseMeanWithMean",
    "FuseMulWithConv", "FuseMulWithDiv", "FuseMulWithFullyConnected", "FuseMulWithRmsNorm", "FuseTransposeWithMean",
    "ResolveCustomOpAdd", "ResolveCustomOpBatchMatMul", "ResolveCustomOpMatMul", "ResolveCustomOpMaxPoolWithArgmax",
    "ResolveCustomOpSplitV", "ResolveFormerCustomOp", "FoldAddV2", "FoldCast", "FoldDensify", "FoldDepthwiseConv2D",
    "FoldFullyConnected", "FoldDequantize", "FoldGather", "FoldMul", "FoldReshape", "FoldShape", "FoldSparseToDense",
    "FoldSqueeze", "ForwardReshapeToUnaryOp", "ForwardTransposeOp", "SparsifyTensorPass", "FusePreActivationBatchNorm",
    "MakeBatchNormGammaPositive", "FuseActivationFunction", "FusePRelu", "FuseGelu", "FuseRsqrt", "FuseRmsNorm",
    "FuseRoPE", "ShuffleWeightTo16x1Float32", "RemoveRedundantTranspose", "ReplaceMulAddWithDepthwiseConv",
    "ReplaceNonConstFCWithBatchMatMul", "ReplaceSubWithAdd", "ReplaceWithFCGeluFC", "SubstituteExpandDimsToReshape",
    "SubstitutePackToReshape", "SubstitutePadV2ToPad", "SubstituteSplitVToSplit", "SubstituteSqueezeToReshape",
    "ExpandBroadcastConst", "ConvertNCHWToNHWC", "CommonSubExpressionElimination", "RemoveUnnecessaryAdd",
    "RemoveUnnecessaryCast", "RemoveUnnecessaryDiv", "RemoveUnnecessaryMul", "RemoveUnnecessarySlice",
    "RemoveUnnecessaryStridedSlice", "RemoveUnnecessarySplit", "RemoveUnnecessaryReshape", "RemoveUnnecessaryTranspose",
    "TransformMinMaxToRelu6Pass", "TransformMinReluToRelu6Pass", "TransformSqrtDivToRsqrtMul", "DecomposeHardSwishPass",
    "DecomposeSoftmaxPass", "SubstituteStridedSliceToReshape", "SubstituteTransposeToReshape",
    "RemoveRedundantQuantize", "RemoveRedundantReshape", "RemoveFakeQuant", "RemoveQDQForMixedPrecisionOp",
    "RemoveQuantDequantSeq", "RemoveDuplicateConst", "UnrollUnidirSeqLSTM", "XpSepActFromTransposeConv",
    "RemoveGatherGuard",
)  # fmt: skip

O1 = (
    "FoldCast", "FoldDequantize", "FoldDepthwiseConv2D", "FoldFullyConnected", "FoldGather", "FoldSparseToDense",
    "FuseAddWithTConv", "FuseAddWithFullyConnected", "FuseBatchNormWithConv", "FuseBatchNormWithDwConv",
    "FuseBatchNormWithTConv", "FuseActivationFunction", "FuseInstanceNorm", "FusePRelu", "FuseGelu", "FuseMeanWithMean",
    "FuseTransposeWithMean", "FuseSliceWithTConv", "FuseHorizontalFullyConnected", "RemoveRedundantReshape",
    "RemoveRedundantTranspose", "RemoveUnnecessaryAdd", "RemoveUnnecessaryReshape", "RemoveUnnecessarySlice",
    "RemoveUnnecessaryStridedSlice", "RemoveUnnecessarySplit", "CommonSubExpressionElimination",
    "TransformMinMaxToRelu6Pass", "TransformMinReluToRelu6Pass", "SubstitutePackToReshape",
    "SubstituteSqueezeToReshape", "SubstituteStridedSliceToReshape", "SubstituteTransposeToReshape",
    "SubstitutePadV2ToPad", "SubstituteSplitVToSplit", "ForwardReshapeToUnaryOp", "ForwardTransposeOp",
    "ReplaceNonConstFCWithBatchMatMul", "ReplaceWithFCGeluFC", "FoldAddV2", "FoldDensify", "ResolveCustomOpAdd",
    "ResolveCustomOpBatchMatMul", "ResolveCustomOpMatMul", "ResolveCustomOpMaxPoolWithArgmax", "ResolveCustomOpSplitV",
)  # fmt: skip

#: They run before the conversion to NHWC whether enabled or not, since it cannot convert a custom operator.
_RESOLVERS = tuple(name for name in ALGORITHMS if name.startswith("Resolve"))
#: They run before it if enabled, since its Transposes would break their patterns.
_BEFORE_CONVERSION = ("FuseAddWithFullyConnected", "FuseGelu")
#: The two Forward passes would move what these remove.
_FIRST = (
    "SubstituteExpandDimsToReshape", "SubstitutePackToReshape", "SubstituteSqueezeToReshape",
    "SubstituteStridedSliceToReshape", "SubstituteTransposeToReshape", "RemoveRedundantReshape",
    "RemoveRedundantTranspose",
)  # fmt: skip
_LAST = ("RemoveUnnecessaryReshape",)
_BCQ = "FuseBCQ"
_CONVERSION = "ConvertNCHWToNHWC"
_SPARSIFY = "SparsifyTensorPass"
_MIDDLE = tuple(name for name in ALGORITHMS if name not in (*_FIRST, *_LAST, _BCQ, _CONVERSION, _SPARSIFY))

#: For each of ONE's parameters, the pass that reads it and the keyword that it has there.
PARAMETERS = {
    "NCHW_to_NHWC_input_shape": (_CONVERSION, "nchw_to_nhwc_input_shape"),
    "NCHW_to_NHWC_output_shape": (_CONVERSION, "nchw_to_nhwc_output_shape"),
    "Sparsify_tensor_name": (_SPARSIFY, "sparsify_tensor"),
    "Sparsify_block_size": (_SPARSIFY, "sparsify_block_size"),
    "Sparsify_block_map": (_SPARSIFY, "sparsify_block_map"),
    "Sparsify_traversal_order": (_SPARSIFY, "sparsify_traversal_order"),
    "Sparsify_format": (_SPARSIFY, "sparsify_format"),
}
_TRUTH = {"true": True, "false": False}


class Options:
    """Which passes are enabled, and their parameters. The order of enabling does not matter."""

    def __init__(self, enabled: Iterable[str] = ()) -> None:
        self._enabled = set(map(algorithm_named, enabled))
        self._parameters: dict[str, str] = {}

    def enable(self, algorithm: str) -> None:
        """Enable a pass, under any of its spellings."""
        self._enabled.add(algorithm_named(algorithm))

    def query(self, algorithm: str) -> bool:
        return algorithm_named(algorithm) in self._enabled

    def param(self, name: str, value: str | None = None) -> str:
        """Set a parameter if `value` is given, and return it. One that was never set is empty."""
        name = _parameter(name)
        if value is not None:
            if PARAMETERS[name][0] == _CONVERSION and value not in ("", *_TRUTH):
                raise PassError(f"{name} must be true or false, not {value!r}")
            self._parameters[name] = value
        return self._parameters.get(name, "")

    def pipeline(self, strategy: Strategy = Strategy.RESTART, reporter: ProgressReporter | None = None) -> Sequential:
        """The enabled passes, in their phases."""
        steps = self._passes([_BCQ])
        if _CONVERSION in self._enabled:
            resolvers = [find_pass(name)() for name in _RESOLVERS]
            members = [*resolvers, *self._passes([*_BEFORE_CONVERSION, _CONVERSION])]
            steps.append(Phase(members, strategy, reporter, once=[_CONVERSION]))
        steps.append(Phase(self._passes([*_FIRST, *_MIDDLE, *_LAST]), strategy, reporter))
        return Sequential([*steps, *self._passes([_SPARSIFY])], "luci")

    def _passes(self, names: Iterable[str]) -> list[Pass]:
        return [find_pass(name)(**self._arguments(name)) for name in names if name in self._enabled]

    def _arguments(self, algorithm: str) -> dict[str, Any]:
        given = ((*PARAMETERS[name], value) for name, value in self._parameters.items() if value)
        convert = _TRUTH.get if algorithm == _CONVERSION else str
        return {keyword: convert(value) for reader, keyword, value in given if reader == algorithm}


def algorithm_named(spelling: str) -> str:
    name = spelling if spelling in ALGORITHMS else find_pass(spelling).name
    if name not in ALGORITHMS:
        raise PassError(f"{name} is not one of luci's passes, so it cannot be enabled; name it in the pipeline")
    return name


def _parameter(spelling: str) -> str:
    for name, (_, keyword) in PARAMETERS.items():
        if spelling.lower().lstrip("-") in (name.lower(), keyword):
            return name
    raise PassError(f"there is no parameter {spelling[:80]}; the parameters are {', '.join(PARAMETERS)}")


class LuciO1(Preset):
    """The passes of ONE's luci that keep a model's results, in its phases."""

    name = "luci-O1"
    #: Further passes to run in their phases, and passes to leave out.
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    params: Mapping[str, str] = MappingProxyType({})
    strategy: Literal["restart", "saturate"] = "restart"

    def check(self) -> None:
        if self.attrs:
            self.members()

    def vetted_rules(self, module: Module) -> dict[str, Vet]:
        """A pass that resolves a custom operator, or that the user has added, is meant to take an operator apart."""
        tidying = (leaf for leaf in self.leaves() if leaf.name in O1 and leaf.name not in _RESOLVERS)
        return {rule.name: require_whole_builtins for leaf in tidying for rule in leaf.select()}

    def members(self) -> Sequence[Pass]:
        options = Options({*O1, *self.enable} - set(map(algorithm_named, self.disable)))
        for name, value in self.params.items():
            options.param(name, value)
        return options.pipeline(Strategy(self.strategy)).members()
