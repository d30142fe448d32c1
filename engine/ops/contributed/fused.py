"""Standard operators on floats, fused with their neighbours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import OPERATORS, Array, TensorType, Type, dtypes, fields_of
from passlens.engine.ops.activations import Clip, Gelu, Swish
from passlens.engine.ops.convolutions import Conv
from passlens.engine.ops.definitions import defines, like_first, plus, with_columns
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.normalisation import EPSILON, LayerNormalization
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


def _activated(x: Array, activation: str, parameters: Mapping[str, Any]) -> Array:
    """A file may spell out parameters that its activation does not have."""
    if activation == "Clip":
        return Clip().run(x, *np.array(list(parameters.values()), x.dtype))
    if not activation:
        return x
    kind = OPERATORS[activation]
    result: Array = kind(**{name: value for name, value in parameters.items() if name in kind.defaults}).run(x)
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
    parameters = dict(zip(("alpha", "beta"), activation_params, strict=False))
    return narrowed(_activated(sums, activation, parameters), x.dtype)


@defines("FusedGemm", lambda *operands, **attributes: Gemm(**_unfused(attributes)).infer(*operands))
def fused_gemm(*operands: Any, activation: str = "", **attributes: Any) -> Array:
    parameters = {name.removeprefix("activation_"): value for name, value in attributes.items() if "activation" in name}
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


def _norm_types(x: TensorType, scale: TensorType, *_: Type | None, **attributes: Any) -> tuple[Type, ...]:
    """The norm, the mean, and the inverse of the standard deviation."""
    statistic = fields_of(LayerNormalization(outputs=3, **attributes).infer(x, scale.with_dtype(x.dtype)))[-1]
    return x.with_dtype(scale.dtype), statistic, statistic


# ONNX Runtime puts these two in ONNX's domain, the first of them only before opset 17.
@defines("LayerNormalization", _norm_types, domain="")
def layer_norm(*operands: Any, **attributes: Any) -> Any:
    return LayerNormalization(outputs=3, **attributes).run(*operands)


@defines("SimplifiedLayerNormalization", _norm_types, domain="")
def simplified_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> tuple[Array, Array]:
    """The norm, and the inverse of the root mean square."""
    wide = widened(x)
    inverse = 1 / np.sqrt(np.square(wide).mean(tuple(range(x.ndim)[axis:]), keepdims=True) + epsilon)
    return narrowed(wide * inverse * widened(scale), scale.dtype), inverse.astype(dtypes.dtype_of(stash_type))


def _skip_types(x: TensorType, *_: Type | None, **attributes: Any) -> tuple[Type, ...]:
    """The norm of a sum, its mean, the inverse of its standard deviation, and the sum."""
    statistic = with_columns(x.with_dtype(dtypes.FLOAT32), 1)
    return like_first(x), statistic, statistic, like_first(x)


@defines("SkipLayerNormalization", _skip_types)
def skip_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = _SKIP_EPSILON,
) -> tuple[Array, ...]:
    total = plus(x, skip, bias)
    normal, mean, inverse = layer_norm(total, scale, shift, epsilon=epsilon)
    return narrowed(normal, x.dtype), mean, inverse, narrowed(total, x.dtype)


@defines("SkipSimplifiedLayerNormalization", _skip_types)
def simplified_skip_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = _SKIP_EPSILON
) -> tuple[Array, ...]:
    total = plus(x, skip, bias)
    normal, inverse = simplified_norm(total, scale, epsilon=epsilon)
    return normal, np.zeros_like(inverse), inverse, narrowed(total, x.dtype)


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
