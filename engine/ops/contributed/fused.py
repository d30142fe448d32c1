"""Standard operators on floats, fused with their neighbours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import ANY, OPERATORS, Array, TensorType, Type, dtypes
from passlens.engine.ops.activations import Clip, Gelu, Swish
from passlens.engine.ops.contributed.definition import defines, like_first, plus
from passlens.engine.ops.convolutions import Conv
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.normalisation import LayerNormalization, RMSNormalization
from passlens.engine.ops.products import Gemm, MatMul

_SKIP_EPSILON = 1e-12


@defines("Gelu", like_first)
@defines("BiasGelu", like_first)
def gelu(x: Array, bias: Array | None = None) -> Array:
    return narrowed(Gelu().run(plus(x, bias)), x.dtype)


@defines("FastGelu", like_first)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return narrowed(Gelu(approximate="tanh").run(plus(x, bias)), x.dtype)


@defines("QuickGelu", like_first)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return Swish(alpha=alpha).run(x)


def _unfused(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith("activation")}


def _activated(x: Array, activation: str, parameters: Sequence[float]) -> Array:
    if activation == "Clip":
        return Clip().run(x, *np.array(parameters, x.dtype))
    if not activation:
        return x
    attributes: dict[str, Any] = dict(zip(("alpha", "beta", "gamma"), parameters, strict=False))
    result: Array = OPERATORS[activation](**attributes).run(x)
    return result


@defines("FusedConv", lambda x, w, *_, **attributes: Conv(**_unfused(attributes)).infer(x, w))
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    addend: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Array:
    sums = plus(Conv(**attributes).run(x, w, bias), addend)
    return narrowed(_activated(sums, activation, activation_params), x.dtype)


@defines("FusedGemm", lambda *operands, **attributes: Gemm(**_unfused(attributes)).infer(*operands))
def fused_gemm(*operands: Any, activation: str = "", **attributes: Any) -> Array:
    parameters = [attributes[name] for name in sorted(attributes) if name.startswith("activation_")]
    return _activated(Gemm(**_unfused(attributes)).run(*operands), activation, parameters)


def _turned(rank: int, factor: str, transposes: Mapping[str, Any]) -> list[int]:
    """The order in which FusedMatMul takes the axes of its factor "A" or "B"."""
    axes = [*range(1, rank - 1), 0, rank - 1] if transposes.get(f"transBatch{factor}") else list(range(rank))
    return axes[:-2] + axes[-2:][::-1] if transposes.get(f"trans{factor}") else axes


def _fused_matmul_type(*factors: Any, **attributes: Any) -> TensorType:
    pairs = zip(factors, "AB", strict=True)
    return MatMul().infer(*(x.with_shape([x.shape[at] for at in _turned(x.rank, f, attributes)]) for x, f in pairs))


@defines("FusedMatMul", _fused_matmul_type)
def fused_matmul(a: Array, b: Array, *, alpha: float = 1.0, **transposes: int) -> Array:
    left, right = a.transpose(_turned(a.ndim, "A", transposes)), b.transpose(_turned(b.ndim, "B", transposes))
    return narrowed(MatMul().run(widened(left), right) * alpha, a.dtype)


def _like_scale(x: TensorType, scale: TensorType, *_: Type | None, **attributes: Any) -> TensorType:
    return x.with_dtype(scale.dtype)


# ONNX Runtime puts these two in ONNX's domain, the first of them only before opset 17.
@defines("LayerNormalization", _like_scale, domain="")
def layer_norm(*operands: Any, **attributes: Any) -> Any:
    return LayerNormalization(outputs=3, **attributes).run(*operands)


@defines("SimplifiedLayerNormalization", _like_scale, domain="")
def simplified_norm(x: Array, scale: Array, **attributes: Any) -> Array:
    return RMSNormalization(**attributes).run(x, scale)


def _skip_types(x: TensorType, *_: Type | None, **attributes: Any) -> tuple[Type, ...]:
    """The norm of a sum, two statistics that only training fills in, and the sum."""
    return like_first(x), ANY, ANY, like_first(x)


@defines("SkipLayerNormalization", _skip_types)
def skip_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> tuple[Array | None, ...]:
    total = plus(x, skip, bias)
    normal = LayerNormalization(epsilon=epsilon).run(total, scale, shift)
    return narrowed(normal, x.dtype), None, None, narrowed(total, x.dtype)


@defines("SkipSimplifiedLayerNormalization", _skip_types)
def simplified_skip_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = _SKIP_EPSILON
) -> tuple[Array | None, ...]:
    total = plus(x, skip, bias)
    return RMSNormalization(epsilon=epsilon).run(total, scale), None, None, narrowed(total, x.dtype)


def embedded_types(ids: Any, segments: Type | None, words: Any, *_: Type | None, **attributes: Any) -> tuple[Type, ...]:
    """The norm of the summed embeddings, the length of each row of the mask, and the sum."""
    embedded = TensorType(words.dtype, (*ids.shape, words.shape[1]))
    return embedded, TensorType(dtypes.INT32, ids.shape[:1]), embedded


@defines("EmbedLayerNormalization", embedded_types)
def embedded_norm(
    ids: Array,
    segments: Array | None,
    words: Array,
    places: Array,
    kinds: Any,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    positions: Array | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
    mask_index_type: int = 0,
) -> tuple[Array, Array, Array]:
    placed = places[: ids.shape[1]] if positions is None else places[positions]
    total = plus(words[ids], placed, None if segments is None else kinds[segments])
    lengths = np.zeros(len(ids), np.int32) if mask is None else (mask == 1).sum(1, np.int32)
    normal = LayerNormalization(epsilon=epsilon).run(total, scale, shift)
    return narrowed(normal, words.dtype), lengths, narrowed(total, words.dtype)
