"""Comparisons, boolean and bitwise logic, and selection."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Dim, Ref, TensorType, dtypes, sizes
from passlens.engine.ops.common.broadcasting import broadcast_shapes, broadcast_values
from passlens.engine.ops.common.elementwise import Binary, Elementwise, Unary, common_dtype


def _at_most(a: Dim | float, b: Dim | float, strictly: bool = False) -> bool | None:
    """a <= b, or a < b, if either it or its opposite is proved."""
    if isinstance(a, float) or isinstance(b, float) or not (sizes.symbols(a) or sizes.symbols(b)):
        return a < b if strictly else a <= b  # type: ignore[operator]
    low = a + 1 if strictly else a
    return True if sizes.at_most(low, b) else False if sizes.at_most(b + 1, low) else None


class Comparison(Binary, abstract=True):
    """A relation between two elements."""

    predicate = True
    #: The name of the comparison that holds of two integers exactly when this one does not, if there is one.
    opposite: ClassVar[str] = ""


class Equal(Comparison):
    """a == b."""

    ufunc = np.equal
    commutative = True

    def element(self, a: Dim, b: Dim) -> bool | None:
        if a == b or not (sizes.symbols(a) or sizes.symbols(b)):
            return a == b
        return False if sizes.differ(a, b) else None


class Less(Comparison):
    """a < b."""

    ufunc = np.less
    opposite = "GreaterOrEqual"

    def element(self, a: Dim, b: Dim) -> bool | None:
        return _at_most(a, b, strictly=True)


class Greater(Comparison):
    """a > b."""

    ufunc = np.greater
    opposite = "LessOrEqual"

    def element(self, a: Dim, b: Dim) -> bool | None:
        return _at_most(b, a, strictly=True)


class LessOrEqual(Comparison):
    """a <= b."""

    since = 12
    ufunc = np.less_equal
    opposite = "Greater"

    def element(self, a: Dim, b: Dim) -> bool | None:
        return _at_most(a, b)

    def lower(self, b: Builder, left: Ref, right: Ref) -> Ref:
        return b.Or(b.Less(left, right), b.Equal(left, right))


class GreaterOrEqual(Comparison):
    """a >= b."""

    since = 12
    ufunc = np.greater_equal
    opposite = "Less"

    def element(self, a: Dim, b: Dim) -> bool | None:
        return _at_most(b, a)

    def lower(self, b: Builder, left: Ref, right: Ref) -> Ref:
        return b.LessOrEqual(right, left)


class IsNaN(Unary):
    """Whether x is not a number."""

    since = 9
    ufunc = np.isnan
    predicate = True

    def lower(self, b: Builder, x: Ref) -> Ref:
        return b.Not(b.Or(b.Less(x, 1.0), b.Greater(x, 0.0)))


class IsInf(Unary):
    """Whether x is an infinity of a sign that is to be detected."""

    since = 10
    predicate = True
    detect_negative: int = 1
    detect_positive: int = 1

    def run(self, x: Array) -> Array:
        return np.asarray(np.isinf(x) & np.where(np.signbit(x), bool(self.detect_negative), bool(self.detect_positive)))


class Not(Unary):
    """The opposite of x."""

    ufunc = np.logical_not

    def element(self, x: bool) -> bool:
        return not x


class Connective(Binary, abstract=True):
    """And or Or, where one operand may settle the result alone."""

    commutative = True
    decisive: ClassVar[bool]

    def values(self, result: TensorType, *operands: TensorType) -> tuple[Any, ...] | None:
        def element(*each: bool | None) -> bool | None:
            return self.decisive if self.decisive in each else None if None in each else not self.decisive

        return broadcast_values(element, result, *operands)


class And(Connective):
    """Whether both hold."""

    ufunc = np.logical_and
    decisive = False


class Or(Connective):
    """Whether either holds."""

    ufunc = np.logical_or
    decisive = True


class Xor(Binary):
    """Whether exactly one holds."""

    ufunc = np.logical_xor
    commutative = True

    def element(self, a: bool, b: bool) -> bool:
        return a != b


class BitwiseNot(Unary):
    """Each bit flipped."""

    since = 18
    ufunc = np.invert


class BitwiseAnd(Binary):
    """The bits that both have."""

    since = 18
    ufunc = np.bitwise_and
    commutative = True


class BitwiseOr(Binary):
    """The bits that either has."""

    since = 18
    ufunc = np.bitwise_or
    commutative = True


class BitwiseXor(Binary):
    """The bits that exactly one has."""

    since = 18
    ufunc = np.bitwise_xor
    commutative = True


class BitShift(Binary):
    """The bits of a, moved b places to the LEFT or RIGHT."""

    since = 11
    direction: str

    def run(self, a: Array, b: Array) -> Array:
        return np.asarray(a << b if self.direction == "LEFT" else a >> b)


class Where(Elementwise):
    """a where the condition holds, and b elsewhere."""

    since = 9
    keeps_zero = True
    keeps_magnitude = True

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:  # type: ignore[override]
        if condition.dtype != dtypes.BOOL:
            raise IllTyped("the condition must be boolean")
        return TensorType(common_dtype(a, b), broadcast_shapes(condition.shape, a.shape, b.shape))

    def run(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    def values(self, result: TensorType, *operands: TensorType) -> tuple[Any, ...] | None:
        def element(condition: bool | None, a: Dim | None, b: Dim | None) -> Dim | None:
            return a if condition or a == b else None if condition is None else b

        return broadcast_values(element, result, *operands)
