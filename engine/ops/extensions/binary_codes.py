"""Binary-coded weights: each row is the sum of a few vectors of ±1, each with a scale."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Array, Builder, Dim, Family, Fusion, Operator, Ref, TensorType, dtypes
from passlens.engine.ops.common.axes import axis_in


class Codes(NamedTuple):
    """A binary-coded matrix.

    A row of `bits` and a number in `alpha` for each vector, those of one weight row together.

    `clusters` has (vectors for each row, rows) for each run of rows. The lowest bit of a word is first, and 1 is +1.
    """

    alpha: Array
    bits: Array
    clusters: Array
    width: int

    @property
    def is_consistent(self) -> bool:
        if self.clusters.ndim != 2 or self.clusters.shape[1] != 2 or self.clusters.min(initial=1) < 1:
            return False
        vectors = sum(count * rows for count, rows in self.clusters.tolist())
        return 0 < vectors == self.alpha.size and self.bits.shape == (vectors, -(-self.width // 32))

    def _counts(self) -> Array:
        if not self.is_consistent:
            raise IllTyped("the scales, the bits and the clusters of the binary codes do not fit each other")
        return self.clusters[:, 0].repeat(self.clusters[:, 1])

    def _signs(self, vectors: Array | slice) -> Array:
        words = np.ascontiguousarray(self.bits[vectors], "<i4")
        return np.unpackbits(words.view(np.uint8), 1, self.width, "little") * np.float32(2) - 1

    def times(self, x: Array) -> Array:
        """The weights times `x`, with one multiplication for each vector and column."""
        counts = self._counts()
        return np.add.reduceat(self._signs(slice(None)) @ x * self.alpha.reshape(-1, 1), counts.cumsum() - counts)

    def rows(self, wanted: Array | slice = slice(None)) -> Array:
        """Some rows of the weights. The others are not decoded."""
        counts = self._counts()
        firsts, counts = (counts.cumsum() - counts)[wanted], counts[wanted]
        rows = np.zeros((len(counts), self.width), np.float32)
        for nth in range(counts.max(initial=0)):
            vectors = firsts[counts > nth] + nth
            rows[counts > nth] += self._signs(vectors) * self.alpha.reshape(-1, 1)[vectors]
        return rows


class BinaryCoded(Operator, abstract=True):
    """An operator on binary-coded weights, whose rows have `hidden_size` elements."""

    hidden_size: int

    def row_count(self, clusters: TensorType) -> Dim:
        return sum(clusters.ints[1::2]) if clusters.ints else UNSIZED

    def decoded(self, b: Builder, alpha: Ref, bits: Ref, clusters: Ref) -> Ref:
        return b.const(Codes(alpha.array, bits.array, clusters.array, self.hidden_size).rows())


class BCQFullyConnected(BinaryCoded):
    """Binary-coded weights times data [hidden_size, batch], plus a bias for each row."""

    fusion = Fusion.ANCHOR
    family = Family.LINEAR
    takes_activation = True
    sums_products = True

    def infer(
        self, x: TensorType, alpha: TensorType, bits: TensorType, bias: TensorType | None, clusters: TensorType
    ) -> TensorType:
        _, batch = x.shape or (UNSIZED, UNSIZED)
        return x.with_shape((self.row_count(clusters), batch))

    def flops(self, result: TensorType, x: TensorType, alpha: TensorType, *_: TensorType | None) -> Dim | None:
        return None if x.size is None or alpha.size is None else x.size * alpha.size

    def run(self, x: Array, alpha: Array, bits: Array, bias: Array | None, clusters: Array) -> Array:
        product = Codes(alpha, bits, clusters, self.hidden_size).times(x)
        return product if bias is None else product + bias.reshape(-1, 1)

    def lower(self, b: Builder, x: Ref, alpha: Ref, bits: Ref, bias: Ref | None, clusters: Ref) -> Ref:
        return b.Gemm(self.decoded(b, alpha, bits, clusters), x, bias and b.Reshape(bias, [-1, 1]))


class BCQGather(BinaryCoded):
    """Rows or columns of a binary-coded matrix."""

    family = Family.MOVEMENT
    moves_data = True
    axis: int = 0

    def infer(self, alpha: TensorType, bits: TensorType, indices: TensorType, clusters: TensorType) -> TensorType:
        if indices.shape is None:
            return TensorType(dtypes.FLOAT32, None)
        of_columns = (self.row_count(clusters), *indices.shape)
        return TensorType(dtypes.FLOAT32, of_columns if axis_in(self.axis, 2) else (*indices.shape, self.hidden_size))

    def run(self, alpha: Array, bits: Array, indices: Array, clusters: Array) -> Array:
        codes = Codes(alpha, bits, clusters, self.hidden_size)
        if axis_in(self.axis, 2):
            return codes.rows().take(indices, 1)
        return codes.rows(indices.ravel()).reshape(*indices.shape, self.hidden_size)

    def lower(self, b: Builder, alpha: Ref, bits: Ref, indices: Ref, clusters: Ref) -> Ref:
        return b.Gather(self.decoded(b, alpha, bits, clusters), indices, axis=self.axis)
