"""Kernels for ONNX Runtime's own operators, which its optimiser and its quantiser leave in the models that they save.

Each takes the operands, and then the attributes by ONNX Runtime's names. One that has several results gives them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import NoKernel
from passlens.engine.ir import OPERATORS, Array, Kernel, dtypes
from passlens.engine.ops.activations import Clip, Gelu, sigmoid
from passlens.engine.ops.convolutions import Conv
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.normalisation import EPSILON, LayerNormalization, RMSNormalization
from passlens.engine.ops.products import Gemm, MatMul, MatMulInteger
from passlens.engine.ops.quantisation import DequantizeLinear, DynamicQuantizeLinear, QuantizeLinear
from passlens.engine.ops.recurrent import LSTM, Cell, Function
from passlens.engine.ops.softmax import Softmax

_SKIP_EPSILON = 1e-12


def _plus(x: Array, *terms: Array | None) -> Array:
    return sum((widened(term) for term in terms if term is not None), widened(x))


def _activated(x: Array, activation: str, parameters: Sequence[float]) -> Array:
    if activation == "Clip":
        return Clip().run(x, *np.array(parameters, x.dtype))
    if not activation:
        return x
    attributes: dict[str, Any] = dict(zip(("alpha", "beta", "gamma"), parameters, strict=False))
    result: Array = OPERATORS[activation](**attributes).run(x)
    return result


def _gelu(approximate: str) -> Kernel:
    return lambda x, bias=None: narrowed(Gelu(approximate=approximate).run(_plus(x, bias)), x.dtype)


def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    real = widened(x)
    return np.asarray(real * sigmoid(real * alpha), x.dtype)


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
    sums = _plus(Conv(**attributes).run(x, w, bias), addend)
    return narrowed(_activated(sums, activation, activation_params), x.dtype)


def fused_gemm(*operands: Any, activation: str = "", **attributes: Any) -> Array:
    parameters = [attributes.pop(name) for name in sorted(attributes) if name.startswith("activation_")]
    return _activated(Gemm(**attributes).run(*operands), activation, parameters)


def fused_matmul(a: Array, b: Array, *, alpha: float = 1.0, **transposes: int) -> Array:
    def turned(x: Array, name: str) -> Array:
        x = np.moveaxis(x, 0, -2) if transposes.get(f"transBatch{name}") else x
        return x.mT if transposes.get(f"trans{name}") and x.ndim > 1 else x

    return np.asarray(MatMul().run(widened(turned(a, "A")), turned(b, "B")) * alpha, a.dtype)


def simplified_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1) -> Array:
    return RMSNormalization(axis=axis, epsilon=epsilon, stash_type=stash_type).run(x, scale)


def _after_skip(norm: type[LayerNormalization | RMSNormalization], weight_count: int) -> Kernel:
    """The results are the norm of a sum, two statistics that only training fills in, and the sum."""

    def kernel(x: Array, skip: Array, *rest: Any, epsilon: float = _SKIP_EPSILON) -> tuple[Array | None, ...]:
        total = _plus(x, skip, *rest[weight_count:])
        normal = norm(epsilon=epsilon).run(total, *rest[:weight_count])
        return narrowed(normal, x.dtype), None, None, narrowed(total, x.dtype)

    return kernel


def _real(stored: Array, scale: Array, zero_point: Array | None = None) -> Array:
    return DequantizeLinear().run(stored, scale, zero_point)


def _stored(real: Array, scale: Array, zero_point: Array | None, like: Array) -> Array:
    return QuantizeLinear(output_dtype=like.dtype).run(real, scale, zero_point)


def _on_reals(name: str, count: int) -> Kernel:
    """A standard operator on `count` quantised operands. Each has a scale and a zero point, and so has the result."""

    def kernel(*operands: Any, channels_last: int = 0, **attributes: Any) -> Array:
        reals = [_real(*operands[3 * index : 3 * index + 3]) for index in range(count)]
        scale, zero_point, *_ = *operands[3 * count :], None
        run = OPERATORS[name](**attributes).run
        real = np.moveaxis(run(np.moveaxis(reals[0], -1, 1)), 1, -1) if channels_last else run(*reals)
        return _stored(real, scale, zero_point, operands[0])

    return kernel


def quantised_softmax(x: Array, *grids: Any, opset: int, axis: int = -1) -> Array:
    rows = x if opset >= 13 else x.reshape(*x.shape[:axis], -1)
    result: Array = _on_reals("Softmax", 1)(rows, *grids, axis=axis if opset >= 13 else -1)
    return result.reshape(x.shape)


def quantised_concat(scale: Array, zero_point: Array, *operands: Any, axis: int) -> Array:
    result: Array = _on_reals("Concat", len(operands) // 3)(*operands, scale, zero_point, axis=axis)
    return result


def quantised_where(condition: Array, *operands: Any) -> Array:
    return _stored(
        np.where(condition, _real(*operands[:3]), _real(*operands[3:6])), operands[6], operands[7], operands[0]
    )


def quantised_gemm(*operands: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero_point, *_ = *operands, None, None, None
    sums = MatMulInteger().run(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    real: Array = _plus(sums, bias).astype(np.float32) * (alpha * a_scale * b_scale)
    return real if scale is None else _stored(real, scale, zero_point, a)


def integer_matmul_to_float(a: Array, b: Array, a_scale: Array, b_scale: Array, *optional: Array | None) -> Array:
    a_zero, b_zero, bias, *_ = *optional, None, None, None
    real = MatMulInteger().run(a, b, a_zero, b_zero).astype(np.float32) * (widened(a_scale) * widened(b_scale))
    return narrowed(_plus(real, bias), a_scale.dtype)


def dynamic_matmul(a: Array, b: Array, b_scale: Array, *optional: Array | None) -> Array:
    stored, scale, zero_point = DynamicQuantizeLinear().run(a)
    return integer_matmul_to_float(stored, b, scale, b_scale, zero_point, *optional)


def packed_matmul(
    a: Array, b: Array, scales: Array, *optional: Array | None, K: int, N: int, block_size: int, bits: int = 4, **_: int
) -> Array:
    """The product with N columns of K weights, which are quantised block by block and packed into bytes."""
    zero_points, groups, bias, *_rest = *optional, None, None, None
    if groups is not None or 8 % bits:
        raise NoKernel("there is no kernel for MatMulNBits with reordered blocks, or with numbers that straddle bytes")

    def unpacked(packed: Array) -> Array:
        return np.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1).reshape(N, -1)

    weights = unpacked(b).reshape(N, -1, block_size).astype(np.float32)
    if zero_points is None:
        weights -= 1 << bits - 1
    else:
        zeros = zero_points.reshape(N, -1) if dtypes.is_float(zero_points.dtype) else unpacked(zero_points)
        weights -= zeros[:, : weights.shape[1], None]
    weights *= widened(scales).reshape(N, -1, 1)
    return narrowed(_plus(MatMul().run(widened(a), weights.reshape(N, -1)[:, :K].T), bias), a.dtype)


def _coarsened(x: Array) -> Array:
    return _real(*DynamicQuantizeLinear().run(x))


class _QuantisingLSTM(LSTM, abstract=True):
    def cell(self, r: Array, bias: Array, functions: Sequence[Function], *extra: Array | None) -> Cell:
        step = super().cell(r, bias, functions, *extra)
        return lambda x, h, c: step(x, _coarsened(h), c)


def dynamic_lstm(x: Array, w: Array, r: Array, *rest: Any, **attributes: Any) -> Any:
    """The weights are transposed, and have a grid for each direction or for each column of each."""

    def real(stored: Array, *grid: Array) -> Array:
        scale, zero_point = (each.reshape(len(stored), -1, 1) for each in grid)
        weights: Array = (stored.mT.astype(np.float32) - zero_point) * scale
        return weights

    layer = _QuantisingLSTM(outputs=3, **attributes)
    return layer.run(_coarsened(x), real(w, *rest[5:7]), real(r, *rest[7:9]), *rest[:5])


def embedded_norm(
    ids: Array,
    segments: Array | None,
    words: Array,
    places: Array,
    *rest: Any,
    epsilon: float = _SKIP_EPSILON,
    **_: int,
) -> tuple[Array, Array, Array]:
    """The norm of the summed embeddings, the length of each row of the mask, and the sum."""
    kinds, scale, bias, mask, positions, *_rest = *rest, None, None
    placed = places[: ids.shape[1]] if positions is None else places[positions]
    total = _plus(words[ids], placed, None if segments is None else kinds[segments])
    lengths = np.zeros(len(ids), np.int32) if mask is None else (mask == 1).sum(1, np.int32)
    normal = LayerNormalization(epsilon=epsilon).run(total, scale, bias)
    return narrowed(normal, words.dtype), lengths, narrowed(total, words.dtype)


def attention(
    x: Array,
    weights: Array,
    *optional: Array | None,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10_000.0,
    **options: int,
) -> Array:
    """Self-attention with its three projections. The mask is one of ones and zeros, or the length of each row."""
    bias, mask, past, score_bias, *_ = *optional, None, None, None, None
    if past is not None or any(options.values()) or (mask is not None and (mask.ndim > 3 or len(mask) != len(x))):
        raise NoKernel("there is a kernel only for the Attention of an encoder, without a cache or rotary positions")
    projected = _plus(MatMul().run(widened(x), weights), bias)
    parts = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, -1)
    q, k, v = (part.reshape(*x.shape[:2], num_heads, -1).swapaxes(1, 2) for part in parts)
    scores = _plus(q @ k.mT * (scale or q.shape[-1] ** -0.5), score_bias)
    if mask is not None:
        seen = np.arange(x.shape[1]) < mask[:, None] if mask.ndim == 1 else mask > 0
        scores += np.where(seen, 0, mask_filter_value).astype(scores.dtype).reshape(len(x), 1, -1, x.shape[1])
    return np.asarray((Softmax().run(scores) @ v).swapaxes(1, 2).reshape(*x.shape[:2], -1), x.dtype)


_MICROSOFT: dict[str, Kernel] = {
    "Attention": attention,
    "BiasGelu": _gelu("none"),
    "DequantizeLinear": lambda *operands, **attributes: DequantizeLinear(**attributes).run(*operands),
    "DynamicQuantizeLSTM": dynamic_lstm,
    "DynamicQuantizeMatMul": dynamic_matmul,
    "EmbedLayerNormalization": embedded_norm,
    "FastGelu": _gelu("tanh"),
    "FusedConv": fused_conv,
    "FusedGemm": fused_gemm,
    "FusedMatMul": fused_matmul,
    "Gelu": _gelu("none"),
    "MatMulIntegerToFloat": integer_matmul_to_float,
    "MatMulNBits": packed_matmul,
    "QGemm": quantised_gemm,
    "QLinearConcat": quantised_concat,
    "QLinearSoftmax": quantised_softmax,
    "QLinearWhere": quantised_where,
    "QuantizeLinear": lambda *operands, **attributes: QuantizeLinear(**attributes).run(*operands),
    "QuickGelu": quick_gelu,
    "SkipLayerNormalization": _after_skip(LayerNormalization, 2),
    "SkipSimplifiedLayerNormalization": _after_skip(RMSNormalization, 1),
    **{f"QLinear{name}": _on_reals(name, 2) for name in ("Add", "Mul")},
    **{f"QLinear{name}": _on_reals(name, 1) for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")},
}
#: By domain and name. ONNX Runtime puts two of its own in ONNX's domain, one of them only before opset 17.
KERNELS: dict[tuple[str, str], Kernel] = {
    **{("com.microsoft", name): kernel for name, kernel in _MICROSOFT.items()},
    ("", "LayerNormalization"): lambda *operands, **attributes: LayerNormalization(outputs=3, **attributes).run(
        *operands
    ),
    ("", "SimplifiedLayerNormalization"): simplified_norm,
}
