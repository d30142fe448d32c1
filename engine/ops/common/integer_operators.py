"""The base of the products and convolutions of 8-bit integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from passlens.engine.ir import Array, Kernel, Operand, Operator
from passlens.engine.ops.kernels.weights import kept_if_constant


class OnIntegers(Operator, abstract=True):
    """An operator that sums, in 32 bits, products of 8-bit data and weights less their zero points."""

    since = 10
    takes_activation = False
    #: The positions of the weights and of their zero point among the operands.
    weight_position: ClassVar[int]
    weight_zero_position: ClassVar[int] = 3

    def pack(self, weights: Array, zero_point: Array | None = None) -> Any:
        """The weights in the form that `compute` takes."""
        raise NotImplementedError

    def compute(self, packed: Any, *operands: Any) -> Array:
        raise NotImplementedError

    def run(self, *operands: Array | None) -> Array:
        return self.compute(self.pack(*self._weights_among(operands)), *operands)

    def kernel(self, *operands: Operand | None) -> Kernel:
        pack = kept_if_constant(self.pack, self._weights_among(operands))
        return lambda *arrays: self.compute(pack(*self._weights_among(arrays)), *arrays)

    def _weights_among(self, operands: Sequence[Any]) -> list[Any]:
        return [operands[self.weight_position], *operands[self.weight_zero_position :][:1]]
