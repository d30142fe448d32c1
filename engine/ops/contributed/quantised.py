"""Operators on quantised data or weights. A grid is a scale and a zero point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import OPERATORS, Array, Kernel, TensorType, Type, dtypes
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.ops.contributed.fused import embedded_norm, embedded_types
from passlens.engine.ops.definitions import defines, like_first, plus, refuse, with_columns
from passlens.engine.ops.indexing import Gather
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.products import MatMul, MatMulInteger
from passlens.engine.ops.quantisation import DequantizeLinear, DynamicQuantizeLinear, QuantizeLinear
from passlens.engine.ops.recurrent import LSTM, Cell, Function


@defines("DequantizeLinear", lambda *operands, axis=1: DequantizeLinear().infer(*operands))
def dequantise(stored: Array, scale: Array, zero_point: Array | None = None, *, axis: int = 1) -> Array:
    return DequantizeLinear(axis=axis).run(stored, scale, zero_point)


@defines("QuantizeLinear", lambda *operands, axis=1: QuantizeLinear().infer(*operands))
def quantise(real: Array, scale: Array, zero_point: Array | None = None, *, axis: int = 1) -> Array:
    return QuantizeLinear(axis=axis).run(real, scale, zero_point)


def _stored_like(like: Array, real: Array, scale: Array, zero_point: Array | None = None) -> Array:
    return QuantizeLinear(output_dtype=like.dtype).run(real, scale, zero_point)


def _on_reals(name: str, count: int) -> Kernel:
    """A standard operator on `count` quantised operands. Each is followed by its grid, and the result's comes last."""

    def kernel(*operands: Any, channels_last: int = 0, **attributes: Any) -> Array:
        reals = [dequantise(*operands[3 * index : 3 * index + 3]) for index in range(count)]
        run = OPERATORS[name](**attributes).run
        real = np.moveaxis(run(np.moveaxis(reals[0], -1, 1)), 1, -1) if channels_last else run(*reals)
        return _stored_like(operands[0], real, *operands[3 * count :])

    return kernel


def _broadcast_type(a: TensorType, scale: Type, zero_point: Type | None, b: TensorType, *_: Type | None) -> TensorType:
    return a.with_shape(broadcast_shapes(a.shape, b.shape))


def _stored_type(like: TensorType, *_: Type | None, **__: Any) -> TensorType:
    """A result of that element type, whose shape is left open."""
    return like.with_shape(None)


defines("QLinearAdd", _broadcast_type)(_on_reals("Add", 2))
defines("QLinearMul", _broadcast_type)(_on_reals("Mul", 2))
defines("QLinearLeakyRelu", like_first)(_on_reals("LeakyRelu", 1))
defines("QLinearSigmoid", like_first)(_on_reals("Sigmoid", 1))
defines("QLinearAveragePool", _stored_type)(_on_reals("AveragePool", 1))
defines("QLinearGlobalAveragePool", _stored_type)(_on_reals("GlobalAveragePool", 1))


@defines("QLinearSoftmax", like_first)
def quantised_softmax(x: Array, *grids: Any, opset: int, axis: int = -1) -> Array:
    rows = x if opset >= 13 else x.reshape(*x.shape[:axis], -1)
    result: Array = _on_reals("Softmax", 1)(rows, *grids, axis=axis if opset >= 13 else -1)
    return result.reshape(x.shape)


@defines("QLinearConcat", lambda scale, zero_point, *_, **__: _stored_type(zero_point))
def quantised_concat(scale: Array, zero_point: Array, *operands: Any, axis: int) -> Array:
    result: Array = _on_reals("Concat", len(operands) // 3)(*operands, scale, zero_point, axis=axis)
    return result


@defines("QLinearWhere", lambda condition, x, *_: _stored_type(x))
def quantised_where(condition: Array, *operands: Any) -> Array:
    chosen = np.where(condition, dequantise(*operands[:3]), dequantise(*operands[3:6]))
    return _stored_like(operands[0], chosen, *operands[6:])


def _gemm_type(a: TensorType, *rest: Type | None, **_: Any) -> TensorType:
    """Without a grid for its result, that is real."""
    return _stored_type(a if any(rest[6:]) else a.with_dtype(dtypes.FLOAT32))


@defines("QGemm", _gemm_type)
def quantised_gemm(*operands: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, *rest = operands
    sums = MatMulInteger().run(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    real: Array = plus(sums, *rest[:1]).astype(np.float32) * (alpha * a_scale * b_scale)
    return _stored_like(a, real, *rest[1:]) if rest[1:] else real


def _product_type(a: TensorType, b: TensorType, scale: TensorType, *_: Type | None) -> TensorType:
    return MatMul().infer(a.with_dtype(scale.dtype), b.with_dtype(scale.dtype))


@defines("MatMulIntegerToFloat", _product_type)
def integer_matmul_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    real = MatMulInteger().run(a, b, a_zero, b_zero).astype(np.float32) * (widened(a_scale) * widened(b_scale))
    return narrowed(plus(real, bias), a_scale.dtype)


@defines("DynamicQuantizeMatMul", _product_type)
def dynamic_matmul(a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None) -> Array:
    stored, scale, zero_point = DynamicQuantizeLinear().run(a)
    return integer_matmul_to_float(stored, b, scale, b_scale, zero_point, b_zero, bias)


def _unpacked(packed: Array, bits: int) -> Array:
    """The numbers in the bytes of the last axis, the lowest first, as floats."""
    refuse(bits=8 % bits)
    numbers = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return numbers.astype(np.float32).take(packed, 0).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _unpacked_zeros(zero_points: Array | None, scales: Array, bits: int) -> Array:
    """One for each scale. Without any, zero is the middle of the range."""
    if zero_points is None:
        return np.full(scales.shape, 1 << bits - 1, np.float32)
    rows = zero_points.reshape(*scales.shape[:-1], -1)
    return widened(rows) if dtypes.is_float(rows.dtype) else _unpacked(rows, bits)[..., : scales.shape[-1]]


@defines("MatMulNBits", lambda a, *_, N, **attributes: with_columns(a, N))
def packed_matmul(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    """The product with N columns of K weights, which are quantised block by block and packed into bytes.

    `accuracy_level` only allows a runtime to be less accurate than this.
    """
    refuse(g_idx=g_idx, weight_prepacked=weight_prepacked)
    weights, scales = _unpacked(b, bits).reshape(N, -1, block_size), widened(scales).reshape(N, -1)
    weights -= _unpacked_zeros(zero_points, scales, bits)[..., None]
    weights *= scales[..., None]
    return narrowed(plus(MatMul().run(widened(a), weights.reshape(N, -1)[:, :K].T), bias), a.dtype)


def _gathered_type(
    table: Any, indices: Any, scales: TensorType, *_: Type | None, gather_axis: int = 0, bits: int = 4, **__: int
) -> TensorType:
    table = with_columns(table, table.shape[-1] * 8 // bits) if table.dtype == np.uint8 else table
    return Gather(axis=gather_axis).infer(table.with_dtype(scales.dtype), indices)


@defines("GatherBlockQuantized", _gathered_type)
def packed_gather(
    table: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Array:
    """Rows of a table, each of which is quantised block by block. Bytes hold several numbers; 4-bit types, one."""
    refuse(gather_axis=gather_axis % table.ndim, quantize_axis=(quantize_axis + 1) % table.ndim)
    rows, scales, zeros = table[indices], scales[indices], None if zero_points is None else zero_points[indices]
    if table.dtype == np.uint8:
        rows, zeros = _unpacked(rows, bits), _unpacked_zeros(zeros, scales, bits)
    return DequantizeLinear(axis=-1, block_size=block_size or rows.shape[-1]).run(rows, scales, zeros)


def _quantised_embedded_types(ids: Type, segments: Type | None, words: Any, *_: Type | None, **__: Any) -> Any:
    return embedded_types(ids, segments, words.with_dtype(dtypes.FLOAT32))


@defines("QEmbedLayerNormalization", _quantised_embedded_types)
def quantised_embedded_norm(ids: Array, segments: Array | None, *rest: Any, **attributes: Any) -> Any:
    """After five tables and the mask come the scale of each table, and then the zero point of each."""
    used, ids = np.unique(ids, return_inverse=True)  # only these words are worth dequantising
    tables = (rest[0][used], *rest[1:5])
    mask = rest[5]
    scales = rest[6:11]
    zero_points = rest[11:]
    parts = zip(tables, scales, zero_points, strict=True)
    operands: list[Any] = [*(None if table is None else dequantise(table, *grid) for table, *grid in parts), mask]
    return embedded_norm(ids, segments, *operands, **attributes)[:2]


def _coarsened(x: Array) -> Array:
    return dequantise(*DynamicQuantizeLinear().run(x))


class _QuantisingLSTM(LSTM, abstract=True):
    """An LSTM that quantises its hidden state at every step."""

    def cell(self, r: Array, bias: Array, functions: Sequence[Function], *extra: Array | None) -> Cell:
        step = super().cell(r, bias, functions, *extra)
        return lambda x, h, c: step(x, _coarsened(h), c)


@defines("DynamicQuantizeLSTM")
def dynamic_lstm(x: Array, w: Array, r: Array, *rest: Any, **attributes: Any) -> Any:
    """The weights are transposed, and have a grid for each direction or for each column of each."""

    def real(stored: Array, *grid: Array) -> Array:
        scale, zero_point = (each.reshape(len(stored), -1, 1) for each in grid)
        weights: Array = (stored.mT.astype(np.float32) - zero_point) * scale
        return weights

    layer = _QuantisingLSTM(outputs=3, **attributes)
    return layer.run(_coarsened(x), real(w, *rest[5:7]), real(r, *rest[7:9]), *rest[:5])
