"""Operators on weights that are stored in tiles, or several to a byte."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Dim, DType, Family, Fusion, Operator, Ref, TensorType, dtypes, sizes
from passlens.engine.ops.common.layouts import Layout, Relayout
from passlens.engine.ops.common.staging import reshape_to, sizes_of
from passlens.engine.ops.kernels.precision import widened

_BYTE = np.dtype(np.uint8)


class MatMulPacked(Operator):
    """The product of data and a [K, N] weight that is stored in tiles: as [N/n, K, n], or as [N/n, K/k, k, n]."""

    fusion = Fusion.ANCHOR
    family = Family.LINEAR
    takes_activation = True
    sums_products = True

    @staticmethod
    def tiling(n: int, k: int | None = None) -> Relayout:
        """The way from the plain weight to tiles of n columns, and of k rows or else of all."""
        return Relayout(Layout.parse("KN"), Layout.parse(f"NK{k}k{n}n" if k else f"NK{n}n"))

    def untiling(self, weight: TensorType) -> Relayout:
        tiles = weight.static_shape
        if tiles is None or len(tiles) not in (3, 4):
            raise IllTyped("the weight must be static, and have rank 3 or 4")
        return self.tiling(*tiles[:1:-1]).inverse

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        depth, width = self.untiling(weight).shape(weight.shape or ())
        if x.dtype != weight.dtype or (x.shape is not None and sizes.differ(x.shape[-1], depth)):
            raise IllTyped(f"the weight takes rows of {depth} in its own element type")
        return TensorType(x.dtype, x.shape and (*x.shape[:-1], width))

    def flops(self, result: TensorType, x: TensorType, weight: TensorType) -> Dim | None:
        return None if result.size is None or not x.shape else 2 * result.size * x.shape[-1]

    def run(self, x: Array, weight: Array) -> Array:
        count, width = len(weight), weight.shape[-1]
        rows = widened(x).reshape(int(np.prod(x.shape[:-1])), x.shape[-1])
        # The tiles of one block of columns lie one under another, so each block is one product.
        blocks = np.matmul(rows, widened(weight).reshape(count, x.shape[-1], width))
        return blocks.transpose(1, 0, 2).reshape(*x.shape[:-1], count * width).astype(x.dtype, copy=False)

    def lower(self, b: Builder, x: Ref, weight: Ref) -> Ref:
        plain = self.untiling(weight.tensor_type).stage(b, weight)
        return b.MatMul(x, b.fold(plain) if weight.is_const else plain)


class Lanes(Operator, abstract=True):
    """The base class of operators on integers of `bits` bits, packed along the last axis from the lowest bits up."""

    fusion = Fusion.INJECTIVE
    family = Family.CONVERSION
    bits: int

    @property
    def lanes(self) -> int:
        if self.bits not in (1, 2, 4, 8):
            raise IllTyped(f"bits is {self.bits}, which does not divide 8")
        return 8 // self.bits

    @property
    def place_values(self) -> Array:
        return (1 << self.bits * np.arange(self.lanes)).astype(np.int32)


class BitPack(Lanes):
    """Stores the low bits of several integers in each byte."""

    def infer(self, x: TensorType) -> TensorType:
        if not dtypes.is_integer(x.dtype) or (x.shape is not None and sizes.differ(x.shape[-1] % self.lanes, 0)):
            raise IllTyped(f"it takes integers, a multiple of {self.lanes} along the last axis")
        return TensorType(_BYTE, x.shape and (*x.shape[:-1], x.shape[-1] // self.lanes))

    def run(self, x: Array) -> Array:
        lanes = x.astype(np.int32).reshape(*x.shape[:-1], x.shape[-1] // self.lanes, self.lanes)
        return np.asarray(lanes % (1 << self.bits) @ self.place_values, _BYTE)

    def lower(self, b: Builder, x: Ref) -> Ref:
        *outer, last = sizes_of(b, x)
        lanes = reshape_to(b, b.Cast(x, to=dtypes.INT32), [*outer, last // self.lanes, self.lanes])
        shifted = b.Mul(b.Mod(lanes, 1 << self.bits), self.place_values)
        return b.Cast(b.ReduceSum(shifted, [x.rank], keepdims=0), to=_BYTE)


class BitUnpack(Lanes):
    """The integers that BitPack stored, with their sign if `to` has one."""

    decodes_storage = True
    to: DType

    @property
    def lowest(self) -> int:
        return 0 if self.to.name.startswith("u") else -(1 << self.bits - 1)

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != _BYTE:
            raise IllTyped("it takes bytes")
        return TensorType(self.to, x.shape and (*x.shape[:-1], x.shape[-1] * self.lanes))

    def run(self, x: Array) -> Array:
        lanes: Any = (x[..., None] // self.place_values - self.lowest) % (1 << self.bits) + self.lowest
        return np.asarray(lanes.reshape(*x.shape[:-1], x.shape[-1] * self.lanes), self.to)

    def lower(self, b: Builder, x: Ref) -> Ref:
        *outer, last = sizes_of(b, x)
        shifted = b.Div(b.Unsqueeze(b.Cast(x, to=dtypes.INT32), [x.rank]), self.place_values)
        lanes = b.Add(b.Mod(b.Sub(shifted, self.lowest), 1 << self.bits), self.lowest)
        return b.Cast(reshape_to(b, lanes, [*outer, last * self.lanes]), to=self.to)
