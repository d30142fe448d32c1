"""The bases of the operators that work element by element."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, DType, Family, Fusion, Kernel, Operand, Operator, TensorType, dtypes
from passlens.engine.ops.common.broadcasting import broadcast_shapes, broadcast_values
from passlens.engine.ops.kernels.blocks import by_elements
from passlens.engine.ops.kernels.precision import is_half, narrowed, tabulated, widened


def common_dtype(first: TensorType, *others: TensorType) -> DType:
    for other in others:
        if other.dtype != first.dtype:
            raise IllTyped("the element types differ")
    return first.dtype


class Elementwise(Operator, abstract=True):
    """Operands of one element type, broadcast together. A subclass gives a `ufunc`, or a `run` of its own."""

    since: ClassVar[int | None] = 1
    fusion = Fusion.BROADCAST
    family = Family.ELEMENTWISE
    pointwise = True
    #: The whole kernel, if numpy has it.
    ufunc: ClassVar[np.ufunc]
    #: The result is boolean, whatever the operands are.
    predicate: ClassVar[bool] = False
    #: One element of an integer or boolean result, or None, from the operands' numbers or symbolic sizes.
    element: ClassVar[Callable[..., Any] | None] = None

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = common_dtype(*operands)
        return TensorType(dtypes.BOOL if self.predicate else dtype, broadcast_shapes(*[t.shape for t in operands]))

    def kernel(self, *operands: Operand | None) -> Kernel:
        return tabulated(self, operands) or self.run

    def values(self, result: TensorType, *operands: TensorType) -> tuple[Any, ...] | None:
        element = self.element
        if element is None:
            return None
        return broadcast_values(lambda *each: None if None in each else element(*each), result, *operands)


class Unary(Elementwise, abstract=True):
    """A function of one element."""

    fusion = Fusion.ELEMENTWISE

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        return TensorType(dtypes.BOOL if self.predicate else x.dtype, x.shape)

    def run(self, x: Array) -> Array:
        return np.asarray(self.ufunc(x), dtypes.BOOL if self.predicate else x.dtype)


class Formula(Unary, abstract=True):
    """An elementwise function whose kernel takes several steps. Narrow floats are rounded only at the end."""

    def formula(self, x: Array) -> Array:
        raise NotImplementedError

    def run(self, x: Array) -> Array:
        return by_elements(lambda block: narrowed(self.formula(widened(block)), x.dtype), x, x.dtype)


class Combination(Elementwise, abstract=True):
    """A function of an element of each of several operands."""

    def kernel(self, *operands: Operand | None) -> Kernel:
        if not is_half(operands[0]):
            return self.run
        dtype = dtypes.BOOL if self.predicate else dtypes.FLOAT16
        return tabulated(self, operands) or (lambda *arrays: narrowed(self.run(*map(widened, arrays)), dtype))


class Binary(Combination, abstract=True):
    """A function of two elements."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:  # type: ignore[override]
        return super().infer(a, b)

    def run(self, a: Array, b: Array) -> Array:
        return np.asarray(self.ufunc(a, b), dtypes.BOOL if self.predicate else a.dtype)


class Variadic(Combination, abstract=True):
    """A function of two elements, folded over any number of operands."""

    commutative = True

    def run(self, *operands: Array) -> Array:
        return np.asarray(reduce(self.ufunc, operands), operands[0].dtype)
