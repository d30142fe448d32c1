"""ONNX Runtime's graph optimisers, one at a time.

The runtime cannot list them or run one alone, but it can switch them off by name, and it ignores a name that it lacks.
So one runs alone when all the others that are listed here are off.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from onnx import ModelProto


class Level(NamedTuple):
    """One of the runtime's levels of optimisation."""

    constant: str
    #: The optimisers that it adds to the level before it, in the order in which they run.
    optimisers: tuple[str, ...]


#: The name of what a level does with every listed optimiser off.
OTHERS = "others"
LEVELS = {
    "ort-basic": Level("ORT_ENABLE_BASIC", (
        "EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination",
        "CastElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion", "FuseReluClip",
        "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion",
        "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion", "DoubleQDQPairsRemover",
        "ConstantSharing", "CommonSubexpressionElimination", "ConstantFolding", "MatMulAddFusion", "ReshapeFusion",
        "SliceConcatToSpaceToDepthFusion", "GeluFusionL1", "LayerNormFusionL1", "QDQPropagationTransformer",
        "WeightBiasQuantization", "WhereDummyDq", "TransposeOptimizer",
    )),
    "ort-extended": Level("ORT_ENABLE_EXTENDED", (
        "ClipQuantRewrite", "ReluQuantRewrite", "TransposeOptimizer_CPUExecutionProvider", "QDQS8ToU8Transformer",
        "QDQSelectorActionTransformer", "GemmActivationFusion", "MatMulIntegerToFloatFusion",
        "DynamicQuantizeMatMulFusion", "ConvActivationFusion", "GeluFusionL2", "LayerNormFusionL2",
        "SimplifiedLayerNormFusion", "AttentionFusion", "EmbedLayerNormFusion", "GatherSliceToSplitFusion",
        "GatherToSliceFusion", "MatmulTransposeFusion", "BiasGeluFusion", "GroupQueryAttentionFusion",
        "SkipLayerNormFusion", "BiasSkipLayerNormFusion", "FastGeluFusion", "QuickGeluFusion", "SwiGluFusion",
        "BiasSoftmaxFusion", "BiasDropoutFusion", "MatMulScaleFusion", "MatMulActivationFusion", "MatMulNBitsFusion",
        "GroupQueryAttentionPreNormFusion", "QDQFinalCleanupTransformer",
    )),
    "ort-all": Level("ORT_ENABLE_ALL", ("NchwcTransformer", "NhwcTransformer", "ConvAddActivationFusion")),
}  # fmt: skip


def optimisers_up_to(last: str) -> list[str]:
    levels = list(LEVELS)[: list(LEVELS).index(last) + 1]
    return [name for level in levels for name in LEVELS[level].optimisers]


def optimised(runtime: Any, level: str, only: str, proto: ModelProto) -> ModelProto:
    """What the runtime makes of a model at a level: with all its optimisers, or with `only` one."""
    import onnx

    disabled = [name for name in optimisers_up_to(level) if only and name != only]
    with tempfile.TemporaryDirectory() as folder:
        options = runtime.SessionOptions()
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, LEVELS[level].constant)
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "optimised.onnx")), 3
        options.add_session_config_entry("session.disable_prepacking", "1")  # the session never runs
        runtime.InferenceSession(
            proto.SerializeToString(), options, providers=["CPUExecutionProvider"], disabled_optimizers=disabled
        )
        result = onnx.load(options.optimized_model_filepath)
    return proto if only and _contents(result) == _contents(proto) else result


def _contents(proto: ModelProto) -> object:
    """The runtime saves every model with its own order, types and opsets. That is no optimiser's work."""
    graph = proto.graph
    return {tuple(node.output): node for node in graph.node}, {tensor.name: tensor for tensor in graph.initializer}
