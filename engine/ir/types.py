"""The types of values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.errors import IllTyped
from passlens.engine.ir import dtypes, sizes
from passlens.engine.ir.dtypes import Array, DType
from passlens.engine.ir.sizes import Dim

#: The size of each axis.
Shape: TypeAlias = tuple[Dim, ...]

# A size that a type rule does not know. The engine turns each into a fresh unknown when the node is made.
#: A size that is not known and has no name.
UNSIZED: Dim = sizes.unknown("")
# Tensors up to this many elements carry their values in their type.
MAX_VALUES = 64
#: Axes of a tensor, which is numpy's limit.
MAX_RANK = 64


class Quantisation(NamedTuple):
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index of `axis`."""

    dtype: DType
    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None


class TensorType(NamedTuple):
    """The type of a tensor. `shape` is None when even the rank is unknown.

    `values` lists the elements of a small tensor in row-major order, as far as they are known: a number,
    a symbolic size, or None for each.
    """

    dtype: DType
    shape: Shape | None
    values: tuple[Any, ...] | None = None
    quant: Quantisation | None = None

    @staticmethod
    def of(array: Array, quant: Quantisation | None = None) -> TensorType:
        small = array.size <= MAX_VALUES and array.dtype.kind in "iubf"
        return TensorType(array.dtype, array.shape, tuple(array.ravel().tolist()) if small else None, quant)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size is a number."""
        shape: Any = self.shape
        return shape if shape is not None and sizes.Expr not in map(type, shape) else None

    @property
    def size(self) -> Dim | None:
        return None if self.shape is None else sizes.product(self.shape)

    @property
    def ints(self) -> tuple[int, ...] | None:
        """The elements, if every one is a known integer."""
        values = self.values
        for value in values or ():
            if not isinstance(value, int):
                return None
        return values

    def with_shape(self, shape: Iterable[Dim] | None) -> TensorType:
        return TensorType(self.dtype, None if shape is None else tuple(shape), None, self.quant)

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        dims = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{dtypes.short_name(self.dtype)}[{dims}]"


@dataclass(frozen=True, slots=True)
class TupleType:
    """The type of a tuple, field by field."""

    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))}{',' if len(self.fields) == 1 else ''})"


@dataclass(frozen=True, slots=True)
class FunctionType:
    """The type of a function: its parameters and its result."""

    params: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"fn({', '.join(map(str, self.params))}) -> {self.result}"


@dataclass(frozen=True, slots=True)
class Container:
    """A `sequence`, an `optional` or a `ref` of `element`.

    The tensors of a sequence need not be alike, so a size in `element` holds for all of them or is UNSIZED.
    """

    kind: str
    element: Type

    def __str__(self) -> str:
        return f"{self.kind}<{self.element}>"


@dataclass(frozen=True, slots=True)
class AnyType:
    """The type of a value of which nothing is known, such as the result of an unknown operator."""

    def __str__(self) -> str:
        return "any"


#: The type of a value of which nothing is known.
ANY = AnyType()
UNIT = TupleType(())
#: The type of any node.
Type: TypeAlias = TensorType | TupleType | FunctionType | Container | AnyType


def fields_of(type_: Type) -> tuple[Type, ...]:
    """The type of each result of a node that may have one or several."""
    return type_.fields if isinstance(type_, TupleType) else (type_,)


def nbytes(type_: Type) -> Dim | None:
    """The bytes that a value takes, or None if its type does not tell. A function takes none."""
    match type_:
        case TensorType() if type_.size is not None and type_.dtype != dtypes.STRING:
            return dtypes.stored_bytes(type_.dtype, type_.size)
        case TupleType(fields):
            parts = [part for field in fields if (part := nbytes(field)) is not None]
            return sum(parts) if len(parts) == len(fields) else None
        case FunctionType():
            return 0
    return None


def tensors_in(type_: Type) -> Iterator[TensorType]:
    match type_:
        case TensorType():
            yield type_
        case TupleType(fields):
            for field in fields:
                yield from tensors_in(field)
        case FunctionType(params, result):
            yield from tensors_in(TupleType((*params, result)))
        case Container(_, element):
            yield from tensors_in(element)


def holds_code(type_: Type) -> bool:
    """Whether a value of this type is, or has among its fields, a function or a reference."""
    if isinstance(type_, TupleType):
        return any(map(holds_code, type_.fields))
    return isinstance(type_, FunctionType) or (isinstance(type_, Container) and type_.kind == "ref")


def symbols_in(type_: Type) -> set[sizes.Atom]:
    dims = (dim for tensor in tensors_in(type_) for dim in (*(tensor.shape or ()), *(tensor.values or ())))
    return {symbol for dim in dims for symbol in sizes.symbols(dim)}


def map_sizes(type_: Type, change: Callable[[sizes.Expr], Dim]) -> Type:
    """`type_` with `change` applied to each symbolic size and value. A value that becomes UNSIZED is forgotten."""

    def changed(dims: tuple[Any, ...] | None) -> Any:
        return dims and tuple(change(dim) if isinstance(dim, sizes.Expr) else dim for dim in dims)

    match type_:
        case TensorType(dtype, shape, values, quant):
            values = values and tuple(None if value == UNSIZED else value for value in changed(values))
            return TensorType(dtype, changed(shape), values, quant)
        case TupleType(fields):
            return TupleType(tuple(map_sizes(field, change) for field in fields))
        case FunctionType(params, result):
            return FunctionType(tuple(map_sizes(param, change) for param in params), map_sizes(result, change))
        case Container(kind, element):
            return Container(kind, map_sizes(element, change))
    return type_


def without_values(type_: Type) -> Type:
    """The type without the elements that are known, so that it fits every value of the same shape."""
    if isinstance(type_, TupleType):
        return TupleType(tuple(map(without_values, type_.fields)))
    return type_._replace(values=None) if isinstance(type_, TensorType) else type_


def join(a: Type, b: Type) -> Type:
    """The most precise type that covers the values of both types."""
    if a == b:
        return a
    match a, b:
        case (AnyType(), _) | (_, AnyType()):
            return ANY
        case TensorType(), TensorType() if a.dtype == b.dtype:
            if a.shape is None or b.shape is None or a.rank != b.rank:
                return a.with_shape(None)
            return a.with_shape(x if x == y else UNSIZED for x, y in zip(a.shape, b.shape, strict=True))
        case TupleType(left), TupleType(right) if len(left) == len(right):
            return TupleType(tuple(map(join, left, right)))
        case FunctionType(), FunctionType() if len(a.params) == len(b.params):
            return FunctionType(tuple(map(join, a.params, b.params)), join(a.result, b.result))
        case Container(), Container() if a.kind == b.kind:
            return Container(a.kind, join(a.element, b.element))
        case Container("optional", element), _:
            return Container("optional", join(element, b))
        case _, Container("optional"):
            return join(b, a)
    raise IllTyped(f"{a} and {b} have nothing in common")


def refine(old: Type, new: Type) -> Type:
    """The more precise of two types of one value. On a tie the old one stays, so that nothing propagates."""
    if old == new or new is ANY:
        return old
    if isinstance(old, TupleType) and isinstance(new, TupleType) and len(old.fields) == len(new.fields):
        return TupleType(tuple(map(refine, old.fields, new.fields)))
    if not isinstance(old, TensorType) or not isinstance(new, TensorType) or old.dtype != new.dtype:
        return new
    return TensorType(new.dtype, _refine_all(old.shape, new.shape), _refine_all(old.values, new.values), new.quant)


def conflict(a: Type, b: Type) -> bool:
    """Whether no value can have both types."""
    match a, b:
        case (AnyType(), _) | (_, AnyType()) | (FunctionType(), FunctionType()):
            return False
        case TensorType(), TensorType():
            if a.shape is None or b.shape is None:
                return a.dtype != b.dtype
            return a.dtype != b.dtype or a.rank != b.rank or any(map(sizes.differ, a.shape, b.shape))
        case TupleType(left), TupleType(right):
            return len(left) != len(right) or any(map(conflict, left, right))
        case Container(), Container() if a.kind == b.kind:
            return conflict(a.element, b.element)
        case (Container("optional", element), other) | (other, Container("optional", element)):
            return conflict(element, other)
    return True


def bind_sizes(pattern: Type, actual: Type) -> dict[str, Dim]:
    """The size in `actual` that each symbol of `pattern` stands for."""
    found: dict[str, Dim] = {}
    for wanted, given in zip(tensors_in(pattern), tensors_in(actual), strict=False):
        shape = given.shape if given.rank == wanted.rank else None
        for axis, dim in enumerate(wanted.shape or ()):
            if isinstance(dim, sizes.Expr) and dim != UNSIZED and (atom := dim.atom) and not atom.args:
                found.setdefault(atom.name, shape[axis] if shape else UNSIZED)
    return found


def _refine_all(old: tuple[Any, ...] | None, new: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    if new is None or old == new:
        return old
    if old is None or len(old) != len(new):
        return new
    return tuple(a if vagueness(a) < vagueness(b) else b for a, b in zip(old, new, strict=True))


def vagueness(dim: Any) -> tuple[int, int, int]:
    """A sort key for the expressions of one size, with the most precise first."""
    if isinstance(dim, sizes.Expr):
        # The oldest unknown is preferred, because other types already refer to it.
        born = max(map(sizes.maker, sizes.unknowns(dim)), default=0)
        return 1, born, len(dim.text)
    return (2, 0, 0) if dim is None else (0, 0, 0)


def carried_over(type_: Type, bound: Mapping[str, Dim], passed: set[sizes.Atom]) -> Type:
    """A type from inside a function, as seen at one call.

    Unknown sizes that were not `passed` in are fresh each time.
    """
    return map_sizes(type_, lambda d: sizes.substitute(d, bound) if sizes.unknowns(d) <= passed else UNSIZED)
