"""Staging sizes from the model's inputs, so that no tensor is computed only to be measured."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from passlens.engine.ir import Dim, Ref, Refusal, TensorType, encloses, known, sizes
from passlens.engine.ops import Shape
from passlens.engine.rewrite import Rewriter


def _from_inputs(b: Rewriter, size: Dim) -> Any:
    """A size as a vector of one element. Refuses unless it is a polynomial in the sizes of the inputs."""
    if isinstance(size, int):
        return [size]
    inputs = [x for x in b.module.main.operands[:-1] if isinstance(x.type, TensorType) and encloses(x.scope, b.scope)]
    places = {
        dim.atom: (x, axis)
        for x in inputs[::-1]
        for axis, dim in enumerate(x.tensor_type.shape or ())
        if isinstance(dim, sizes.Expr)
    }
    terms = []
    for monomial, count in size.terms.items():
        found = [known(places.get(atom), "{} [is|is not] a size of an input", atom) for atom in monomial]
        factors = [b.Gather(b.Shape(x), [axis]) for x, axis in found]
        terms.append(reduce(b.Mul, factors if factors and count == 1 else [*factors, b.const([count])]))
    return reduce(b.Add, terms)


def size_along(b: Rewriter, x: Ref, axis: int) -> Any:
    """One size of `x`, as a part for `shape_from`."""
    try:
        return _from_inputs(b, x.shape[axis])
    except Refusal:
        return b.Gather(b.Shape(x), [axis % x.rank])


def shape_from(b: Rewriter, parts: Sequence[Any]) -> Ref:
    """A shape from numbers and from what `size_along` gives."""
    parts = [[part] if isinstance(part, int) else part for part in parts]
    if all(isinstance(part, list) for part in parts):
        return b.const([size for part in parts for size in part])
    return b.Concat(*parts, axis=0)


def measure_inputs_instead(b: Rewriter, values: Iterable[Ref]) -> set[int]:
    """Replace each Shape of these values by the same sizes from the inputs, where they follow. Returns their ids."""
    replaced = set()
    for value in values:
        for reader in value.users:
            if isinstance(reader.op, Shape) and reader.scope is b.scope:
                with suppress(Refusal):
                    held = value.shape[reader.op.start : reader.op.end]
                    b.replace(reader, shape_from(b, [_from_inputs(b, size) for size in held]))
                    replaced.add(reader.id)
    return replaced
