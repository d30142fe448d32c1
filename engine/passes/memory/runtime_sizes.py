"""Computing symbolic sizes at run time, from the shapes of values that are at hand."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from passlens.engine.ir import Builder, Dim, Ref, Refusal, Shape, TensorType, encloses, sizes


class ShapeLets:
    """Stages lets of i64 vectors. A size that an earlier let of a visible scope holds is not computed again."""

    def __init__(self, params: Sequence[Ref]) -> None:
        self._params = list(params)
        self._committed: dict[Dim | Shape, Ref] = {}

    def begin(self, b: Builder, at_hand: Sequence[Ref]) -> None:
        """Start on the lets before one call."""
        self._b, self._at_hand = b, [ref for ref in (*at_hand, *self._params) if isinstance(ref.type, TensorType)]
        self._staged: dict[Dim | Shape, Ref] = {}
        self.lets: list[tuple[Ref, Ref]] = []

    def keep(self) -> None:
        """The lets were committed, so later calls may read them."""
        self._committed |= self._staged

    def let(self, value: Ref, name: str = "") -> Ref:
        self.lets.append((self._b.var(value.type, name), value))
        return self.lets[-1][0]

    def shape(self, shape: Shape) -> Ref:
        """Refuses a shape that depends on data."""
        if all(isinstance(dim, int) for dim in shape):
            return self._b.const(list(shape))
        if len(shape) == 1:
            return self.size(shape[0])
        return self._known(shape) or self._named(shape, self._b.Concat(*map(self.size, shape), axis=0))

    def size(self, dim: Dim) -> Ref:
        """A vector of one element."""
        if not isinstance(dim, sizes.Expr):
            return self._b.const([dim])
        return self._known(dim) or self._named(dim, self._read(dim) or self._computed(dim))

    def _known(self, key: Dim | Shape) -> Ref | None:
        ref = self._staged.get(key) or self._committed.get(key)
        return ref if ref and encloses(ref.scope, self._b.scope) else None

    def _named(self, key: Dim | Shape, value: Ref) -> Ref:
        self._staged[key] = self.let(value)
        return self._staged[key]

    def _read(self, dim: Dim) -> Ref | None:
        b = self._b
        for ref in self._at_hand:
            shape, values = ref.tensor_type.shape or (), ref.tensor_type.values or ()
            if dim in shape:
                return b.Gather(self.let(b.Shape(ref)), [shape.index(dim)])
            if dim in values and ref.dtype == "int64":
                return b.Gather(self.let(b.Reshape(ref, [-1])), [values.index(dim)])
        return None

    def _computed(self, dim: sizes.Expr) -> Ref:
        if atom := dim.atom:
            if not atom.args:
                raise Refusal("the size {} [is|is not] known before the call", dim)
            return self._fold(atom.kind, atom.args)
        if len(dim.terms) > 1:
            return self._fold("+", [sizes.Expr({monomial: k}) if monomial else k for monomial, k in dim.terms.items()])
        ((monomial, k),) = dim.terms.items()
        return self._fold("*", [sizes.Expr({(atom,): 1}) for atom in monomial] + ([] if k == 1 else [k]))

    def _fold(self, kind: str, parts: Sequence[Dim]) -> Ref:
        first, *middle, last = map(self.size, parts)
        return self._apply(kind, reduce(lambda x, y: self.let(self._apply(kind, x, y)), middle, first), last)

    def _apply(self, kind: str, x: Ref, y: Ref) -> Ref:
        b = self._b
        if kind == "//":  # Div rounds towards zero
            return b.Div(self.let(b.Sub(x, self.let(b.Mod(x, y)))), y)
        if kind in ("+", "*"):
            return b.Add(x, y) if kind == "+" else b.Mul(x, y)
        # Min and Max take no integers in older opsets.
        first = b.Less(x, y) if kind == "min" else b.Greater(x, y) if kind == "max" else b.Equal(y, 1)
        return b.Where(self.let(first), x, y)
