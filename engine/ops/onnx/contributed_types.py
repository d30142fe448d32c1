"""The types of ONNX Runtime's own operators. Without them no size would be known after the first of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import ANY, TensorType, Type
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.ops.convolutions import Conv
from passlens.engine.ops.products import Gemm, MatMul


def _unfused(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith("activation")}


def _like_first(x: TensorType, *_: Type | None, **attributes: Any) -> TensorType:
    return x.with_shape(x.shape)


def _broadcast(a: TensorType, scale: Type, zero_point: Type | None, b: TensorType, *_: Type | None) -> TensorType:
    return a.with_shape(broadcast_shapes(a.shape, b.shape))


def _fused_matmul(a: TensorType, b: TensorType, **attributes: Any) -> TensorType:
    def turned(x: TensorType, name: str) -> TensorType:
        shape = x.shape
        if shape and attributes.get(f"transBatch{name}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return x.with_shape((*shape[:-2], *shape[-2:][::-1]) if shape and attributes.get(f"trans{name}") else shape)

    return MatMul().infer(turned(a, "A"), turned(b, "B"))


def _with_columns(a: TensorType, *_: Type | None, N: int, **attributes: Any) -> TensorType:
    return a.with_shape(a.shape and (*a.shape[:-1], N))


def _product(dtype_position: int) -> Callable[..., TensorType]:
    def rule(*operands: TensorType) -> TensorType:
        return MatMul().infer(*(x.with_dtype(operands[dtype_position].dtype) for x in operands[:2]))

    return rule


def _attention(x: TensorType, weights: Any, *_: Type | None, **attributes: Any) -> TensorType:
    return _with_columns(x, N=attributes.get("qkv_hidden_sizes", (weights.shape[1] // 3,))[-1])


def _embedded(ids: Any, segments: Type | None, words: Any, *_: Type | None, **attributes: Any) -> TensorType:
    return TensorType(words.dtype, (*ids.shape, words.shape[1]))


_KEEP_TYPE = (
    *("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
    *("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"),
)
_MICROSOFT: dict[str, Callable[..., TensorType]] = {
    **dict.fromkeys(_KEEP_TYPE, _like_first),
    "Attention": _attention,
    "DynamicQuantizeMatMul": _product(0),
    "EmbedLayerNormalization": _embedded,
    "FusedConv": lambda x, w, *_, **attributes: Conv(**_unfused(attributes)).infer(x, w),
    "FusedGemm": lambda *operands, **attributes: Gemm(**_unfused(attributes)).infer(*operands),
    "FusedMatMul": _fused_matmul,
    "MatMulIntegerToFloat": _product(2),
    "MatMulNBits": _with_columns,
    "QLinearAdd": _broadcast,
    "QLinearMul": _broadcast,
}
_RULES: dict[tuple[str, str], Callable[..., TensorType]] = {
    **{("com.microsoft", name): rule for name, rule in _MICROSOFT.items()},
    **{
        ("", name): lambda x, scale, *_, **attributes: x.with_dtype(scale.dtype)
        for name in ("LayerNormalization", "SimplifiedLayerNormalization")
    },
}


def result_types(
    domain: str, op_type: str, attributes: Mapping[str, Any], operands: Sequence[Type | None], count: int
) -> tuple[Type, ...]:
    """ANY where there is no rule, or the node does not fit it: no schema of ours says that such a node is wrong."""
    rule = _RULES.get((domain, op_type))
    try:
        first = rule(*operands, **attributes) if rule else ANY
    except (IllTyped, AttributeError, TypeError, IndexError, ValueError):
        first = ANY
    alike = (0, 3) if op_type.startswith("Skip") else (0,)  # the fourth result is the sum that was normalised
    return tuple(first if index in alike else ANY for index in range(count))
