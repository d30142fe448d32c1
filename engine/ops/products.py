"""Matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Dim,
    DType,
    Family,
    Fusion,
    Kernel,
    Operand,
    Operator,
    Scaling,
    Shape,
    TensorType,
    dtypes,
    sizes,
)
from passlens.engine.ops.common.broadcasting import broadcast_shapes
from passlens.engine.ops.common.elementwise import common_dtype
from passlens.engine.ops.common.integer_operators import OnIntegers
from passlens.engine.ops.kernels.broadcasts import along
from passlens.engine.ops.kernels.integers import centred, requantised, sums_exactly
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.stored_products import scales_after_sums, stored_kernel
from passlens.engine.ops.kernels.weights import with_wide_weights


class Product(Operator, abstract=True):
    """A product of matrices, stacked and broadcast as numpy's `matmul` does."""

    fusion = Fusion.ANCHOR
    family = Family.LINEAR
    sums_products = True
    #: The position of the right-hand matrix among the operands.
    weight_position: ClassVar[int] = 1

    def flops(self, result: TensorType, a: TensorType, *rest: TensorType) -> Dim | None:
        return None if result.size is None or not a.shape else 2 * result.size * a.shape[-1]

    def kernel(self, *operands: Operand | None) -> Kernel:
        return with_wide_weights(self.run, operands)


class MatMul(Product):
    """The matrix product."""

    since = 1
    takes_activation = True
    scaling = Scaling.EITHER

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return _product_type(a.shape, b.shape, common_dtype(a, b))

    def run(self, a: Array, b: Array) -> Array:
        return narrowed(multiply(widened(a), widened(b)), a.dtype)

    def takes_stored(self, *operands: TensorType | None) -> bool:
        a, b = operands
        return bool(b and b.rank and b.rank > 1 and scales_after_sums(a, b, b.rank - 1))

    def kernel(self, *operands: Operand | None) -> Kernel:
        if self.quant is None:
            return super().kernel(*operands)
        return stored_kernel(operands, _IntegerWeights, lambda a, b: b.times(a), lambda sums, scale, _: sums * scale)


class Gemm(Product):
    """alpha * A @ B + beta * C, where A and B may be transposed first."""

    since = 1
    takes_activation = True
    alpha: float = 1.0
    beta: float = 1.0
    transA: int = 0
    transB: int = 0

    def infer(self, a: TensorType, b: TensorType, c: TensorType | None = None) -> TensorType:
        if not {a.rank, b.rank} <= {2, None}:
            raise IllTyped("both factors must be matrices")
        left, right = a.shape or (UNSIZED, UNSIZED), b.shape or (UNSIZED, UNSIZED)
        return _product_type(left[:: -1 if self.transA else 1], right[:: -1 if self.transB else 1], common_dtype(a, b))

    def flops(self, result: TensorType, a: TensorType, *rest: TensorType) -> Dim | None:
        return super().flops(result, a.with_shape(a.shape[::-1]) if self.transA and a.shape else a)

    def run(self, a: Array, b: Array, c: Array | None = None) -> Array:
        result = multiply(widened(a.T if self.transA else a), widened(b.T if self.transB else b))
        return narrowed(self._finished(result, c), a.dtype)

    def takes_stored(self, *operands: TensorType | None) -> bool:
        return scales_after_sums(operands[0], operands[1], 0 if self.transB else 1)

    def kernel(self, *operands: Operand | None) -> Kernel:
        if self.quant is None:
            return super().kernel(*operands)
        return stored_kernel(
            operands,
            lambda b: _IntegerWeights(b.T if self.transB else b),
            lambda a, b: b.times(a.T if self.transA else a),
            lambda sums, scale, c: self._finished(sums * scale, c),
        )

    def _finished(self, result: Array, c: Array | None) -> Array:
        if self.alpha != 1:
            result = result * self.alpha
        if c is not None and self.beta:
            np.add(result, widened(c) if self.beta == 1 else widened(c) * self.beta, out=result, casting="unsafe")
        return result


class IntegerProduct(OnIntegers, Product, abstract=True):
    """A product of matrices of 8-bit integers."""

    def pack(self, weights: Array, zero_point: Array | None = None) -> _IntegerWeights:
        return _IntegerWeights(centred(weights, zero_point, -1))


class MatMulInteger(IntegerProduct):
    """The product of 8-bit integers less their zero points."""

    def infer(self, a: TensorType, b: TensorType, *zero_points: TensorType | None) -> TensorType:
        return _product_type(a.shape, b.shape, dtypes.INT32)

    def compute(self, packed: _IntegerWeights, *operands: Any) -> Array:
        a, _, a_zero, *_ = *operands, None
        return packed.times(centred(a, a_zero, -2))


class QLinearMatMul(IntegerProduct):
    """The product of quantised matrices, with a quantised result."""

    weight_position = 3
    weight_zero_position = 5

    def infer(self, *operands: TensorType) -> TensorType:
        return _product_type(operands[0].shape, operands[3].shape, operands[7].dtype)

    def compute(self, packed: _IntegerWeights, *operands: Any) -> Array:
        a, a_scale, a_zero, b, b_scale, _, y_scale, y_zero = operands
        scale = widened(along(a_scale, -2, a.ndim)) * widened(along(b_scale, -1, b.ndim)) / widened(y_scale).reshape(())
        return requantised(packed.times(centred(a, a_zero, -2)), scale, y_zero)


class _IntegerWeights:
    """A matrix of integers as float32, cut into bands of rows whose products are all exact."""

    def __init__(self, real: Array) -> None:
        self._axis = -min(2, real.ndim)
        self._bands = [real]
        while not all(sums_exactly(band, self._axis) for band in self._bands):
            self._bands = np.array_split(real, 2 * len(self._bands), self._axis)

    def times(self, a: Array) -> Array:
        parts = np.array_split(a, len(self._bands), -1) if len(self._bands) > 1 else [a]
        return reduce(np.add, (product.astype(np.int32) for product in map(multiply, parts, self._bands)))


class Einsum(Operator):
    """Sums of products, written in Einstein's notation."""

    since = 12
    fusion = Fusion.ANCHOR
    family = Family.LINEAR
    sums_products = True
    equation: str

    def labels(self, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
        """The label of each axis of each operand, and of the result. An ellipsis is numbered from its end."""
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if len(terms) != len(ranks):
            raise IllTyped(f"{self.equation!r} takes {len(terms)} operands")
        spare = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
        inputs = list(map(_spelt_out, terms, spare))
        if list(map(len, inputs)) != list(ranks):
            raise IllTyped(f"their ranks do not fit {self.equation!r}")
        if not arrow:
            right = "..." + "".join(sorted(c for c, count in Counter(left).items() if count == 1 and c.isalpha()))
        return inputs, _spelt_out(right, max(spare))

    def _extents(self, operands: Sequence[TensorType]) -> tuple[dict[str, Dim], list[str]] | None:
        shapes = [operand.shape for operand in operands if operand.shape is not None]
        if len(shapes) < len(operands):
            return None
        inputs, output = self.labels([len(shape) for shape in shapes])
        extents: dict[str, Dim] = {}
        for labels, shape in zip(inputs, shapes, strict=True):
            for label, dim in zip(labels, shape, strict=True):
                extents[label] = sizes.broadcast(extents.get(label, 1), dim)
        if not extents.keys() >= set(output):
            raise IllTyped(f"the result of {self.equation!r} has a label that no operand has")
        return extents, output

    def infer(self, *operands: TensorType) -> TensorType:
        found = self._extents(operands)
        return TensorType(common_dtype(*operands), found and tuple(map(found[0].__getitem__, found[1])))

    def flops(self, result: TensorType, *operands: TensorType) -> Dim | None:
        found = self._extents(operands)
        return found and len(operands) * sizes.product(found[0].values())

    def run(self, *operands: Array) -> Array:
        result = np.einsum(self.equation.replace(" ", ""), *map(widened, operands), optimize=len(operands) > 1)
        return narrowed(result, operands[0].dtype)


def multiply(a: Array, b: Array) -> Array:
    """`a @ b`, as one product where a stack of matrices meets a single one."""
    if a.ndim > 2 and b.ndim == 2 and a.size:
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def _product_type(a: Shape | None, b: Shape | None, dtype: DType) -> TensorType:
    if a is None or b is None:
        return TensorType(dtype, None)
    if not a or not b:
        raise IllTyped("a scalar is no matrix")
    if sizes.differ(a[-1], inner := b[-min(2, len(b))]):
        raise IllTyped(f"{a[-1]} columns meet {inner} rows")
    return TensorType(dtype, (*(broadcast_shapes(a[:-2], b[:-2]) or ()), *a[-2:-1], *b[1:][-1:]))


def _spelt_out(term: str, spare: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(str(axis) for axis in range(spare if ellipsis else 0, 0, -1)), *after]
