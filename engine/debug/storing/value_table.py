"""Nodes, types, operators and tensors as a flat table that JSON can hold. Reading it makes nothing but these.

A row is a tag and its arguments. An argument is a JSON scalar, or `[n]` for the value of an earlier row.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, get_type_hints

import numpy as np

from passlens.engine.debug.storing.absent_operator import AbsentOperator
from passlens.engine.errors import IllTyped
from passlens.engine.formats import wellformed
from passlens.engine.formats.custom_operators import as_custom, as_opaque
from passlens.engine.ir import (
    ANY,
    OPERATORS,
    Array,
    Container,
    FunctionType,
    ModelInfo,
    Node,
    Operator,
    Output,
    Quantisation,
    Scope,
    Tensor,
    TensorType,
    TupleType,
    dtypes,
    sizes,
)
from passlens.engine.ir.inference import MAX_TYPE_DEPTH, MAX_TYPE_PARTS
from passlens.engine.ir.open_file import Bytes
from passlens.engine.ir.type_hints import fits, predicate
from passlens.engine.ops import Unknown

ALIGNMENT = 64
#: Limits on a value written out in full. Rows may share rows, so a short table could describe a huge or very deep one.
_MAX_PARTS = 20_000_000
_MAX_DEPTH = 2 * MAX_TYPE_DEPTH + 50
_MAX_PARTS_OF = {"size": 2000, "atom": 2000, "recipe": 1_000_000, "map": math.inf}  # a map may be a whole module
_MAX_PARTS_OF |= dict.fromkeys(("TupleType", "FunctionType"), 16 * MAX_TYPE_PARTS)
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (TensorType, TupleType, FunctionType, Container, Quantisation, Node, ModelInfo, Output)
}
_CHECKS: dict[type, Callable[[Any], object]] = {
    TensorType: wellformed.tensor_type,
    Quantisation: wellformed.quantisation,
    Node: lambda node: node.annotations and wellformed.notes(node.annotations),
}
_ROWS_AT_ONCE = 2000


class TableWriter:
    """Writes values into the table, each once."""

    def __init__(self) -> None:
        self._rows: list[list[Any]] = []
        self._tensors: list[Tensor] = []
        self._offset = 0
        self._by_identity: dict[int, tuple[object, list[int]]] = {}
        self._by_content: dict[object, list[int]] = {}

    @property
    def arrays(self) -> Iterator[Array]:
        """The arrays of the tensors, each once, to be stored one after another at multiples of ALIGNMENT."""
        return (tensor.array for tensor in self._tensors)

    def finished_rows(self) -> Iterator[list[list[Any]]]:
        """The rows, a few at a time. It lets go of them likewise, so that other threads never have long to wait."""
        for known in self._by_identity, self._by_content:
            while known:
                known.popitem()
        while self._rows:
            yield self._rows[:_ROWS_AT_ONCE]
            del self._rows[:_ROWS_AT_ONCE]

    def add(self, value: Any) -> Any:
        """The argument that stands for `value`."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return value.item()
        if known := self._by_identity.get(id(value)):
            return known[1]
        if isinstance(value, Scope):
            return self._scope(value)
        key: object = value if isinstance(value, Tensor) else None
        if key not in self._by_content:
            tag, *arguments = self._parts(value)
            row = [tag, *map(self.add, arguments)]
            key = repr(row) if key is None else key
            if key not in self._by_content:
                self._by_content[key] = self._append(row)
        self._by_identity[id(value)] = value, self._by_content[key]
        return self._by_content[key]

    def _append(self, row: list[Any]) -> list[int]:
        self._rows.append(row)
        return [len(self._rows) - 1]

    def _scope(self, innermost: Scope) -> list[int]:
        chain, scope = [], innermost
        while True:
            chain.append(scope)
            if scope.parent is None or id(scope.parent) in self._by_identity:
                break
            scope = scope.parent
        for scope in reversed(chain):
            self._by_identity[id(scope)] = scope, self._append(["scope", self.add(scope.parent)])
        return self._by_identity[id(innermost)][1]

    def _parts(self, value: Any) -> tuple[Any, ...]:
        kind = type(value).__name__
        match value:
            case tuple() | list():
                return (kind if kind in _RECORDS else "tuple"), *value
            case TupleType() | FunctionType() | Container():
                return kind, *(getattr(value, field) for field in value.__match_args__)
            case AbsentOperator():
                return "op", value.kind, dict(value.settings)
            case Operator() if value.custom:  # so that the run can be opened and exported without the class
                return self._parts(as_opaque(value))
            case Operator():
                return "op", value.name, value.attrs
            case Mapping():
                return "map", *(part for item in value.items() for part in item)
            case np.dtype():
                return "dtype", dtypes.short_name(value)
            case bytes():
                return "bytes", base64.b64encode(value).decode()
            case sizes.Expr():
                return "size", *((factor, *monomial) for monomial, factor in value.terms.items())
            case sizes.Atom():
                return "atom", value.kind, value.name, *value.args
            case Tensor():
                return self._tensor_parts(value)
            case _ if value == ANY:
                return ("any",)
        raise TypeError(f"a saved run cannot hold a {kind}")

    def _tensor_parts(self, tensor: Tensor) -> tuple[Any, ...]:
        if tensor.derivation:
            return "recipe", tensor.derivation.op, tensor.derivation.operands, tensor.type
        if tensor.dtype == dtypes.STRING:
            return "strings", tensor.shape, *tensor.array.flat
        offset, length = self._offset, tensor.size * tensor.dtype.itemsize
        self._offset += length + -length % ALIGNMENT
        self._tensors.append(tensor)
        return "tensor", tensor.dtype, tensor.shape, tensor.type.quant, offset


class TableReader:
    """Reads values from the table. A malformed table raises one of Python's own errors, such as ValueError."""

    def __init__(self, rows: list[list[Any]], file: Bytes, weights: range) -> None:
        self._file, self._weights = file, weights
        self._values: list[Any] = []
        #: How many parts each value has, and how deep they lie.
        self._extents: list[tuple[int, int]] = []
        makers = self._makers()
        for tag, *arguments in rows:
            self._read(tag, arguments)
            self._values.append(makers[tag](*arguments))

    def get(self, argument: Any, hint: Any) -> Any:
        value = self._values[argument[0]] if type(argument) is list else argument
        if not fits(value, hint):
            raise ValueError("a step is malformed")
        return value

    def _read(self, tag: str, arguments: list[Any]) -> None:
        """Put the values of a row's arguments in their places."""
        parts = depth = 0
        for position, argument in enumerate(arguments):
            if type(argument) is list:
                (row,) = argument
                arguments[position] = self._values[row]
                inner_parts, inner_depth = self._extents[row]
                parts, depth = parts + inner_parts, depth if depth > inner_depth else inner_depth
            elif type(argument) is str:
                argument.encode()  # raises for a lone surrogate, which JSON allows
            elif type(argument) is dict or (type(argument) is int and not -(2**127) < argument < 2**127):
                raise ValueError("a value is malformed")
        if parts > _MAX_PARTS_OF.get(tag, _MAX_PARTS) or depth > _MAX_DEPTH:
            raise ValueError("a value is too large or too deeply nested")
        self._extents.append((1, 1) if tag == "scope" else (parts + 1, depth + 1))

    def _makers(self) -> dict[str, Callable[..., Any]]:
        return {
            **{name: _maker(kind) for name, kind in _RECORDS.items()},
            "tuple": lambda *items: items,
            "map": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
            "op": _operator,
            "dtype": dtypes.dtype_of,
            "bytes": base64.b64decode,
            "size": lambda *terms: sum(map(_term, terms)),
            "atom": _atom,
            "any": lambda: ANY,
            "scope": Scope,
            "recipe": wellformed.derived,
            "strings": _strings,
            "tensor": self._tensor,
        }

    def _tensor(self, dtype: dtypes.DType, shape: tuple[int, ...], quant: Quantisation | None, offset: int) -> Tensor:
        if not fits((dtype, shape, quant), tuple[dtypes.DType, tuple[int, ...], Quantisation | None]):
            raise ValueError("a tensor is malformed")
        wellformed.given_type(TensorType(dtype, shape, None, quant))
        start = self._weights.start + offset
        end = start + math.prod(shape) * dtype.itemsize
        if not self._weights.start <= start <= end <= self._weights.stop:
            raise ValueError("a tensor lies outside the weights")
        if dtypes.bits(dtype) < 8:  # here each element has a byte of its own
            return Tensor(np.frombuffer(self._file[start:end], dtype).reshape(shape), quant)
        return Tensor.at(self._file, start, TensorType(dtype, shape, None, quant))


def _operator(name: str, attrs: dict[str, Any]) -> Operator:
    if name in OPERATORS:
        op = wellformed.operator(OPERATORS[name], attrs)
        with suppress(IllTyped):  # the class has changed since, and the node stays opaque
            return (as_custom(op) if isinstance(op, Unknown) else None) or op
        return op
    if not fits((name, attrs), tuple[str, dict[str, Any]]) or not name.isidentifier():
        raise ValueError("an operator is malformed")
    shared = {key: value for key, value in attrs.items() if key in Operator.defaults}
    return wellformed.operator(AbsentOperator, {"kind": name, "settings": tuple(attrs.items()), **shared})


def _strings(shape: tuple[int, ...], *items: str | bytes) -> Tensor:
    if not fits(items, tuple[str | bytes, ...]):
        raise ValueError("a string is malformed")
    return Tensor(np.array(items, object).reshape(shape))


def _term(factors: tuple[sizes.Dim, ...]) -> sizes.Dim:
    if not fits(factors, tuple[int | sizes.Expr, ...]):
        raise ValueError("a size is malformed")
    return sizes.product(factors)


def _atom(kind: str, name: str, *arguments: sizes.Dim) -> sizes.Dim:
    if arguments:
        return reduce(sizes.FUNCTIONS[kind], (_term((argument,)) for argument in arguments))
    if kind == "named":
        return sizes.named(name)
    if not re.fullmatch(r"\?[0-9_]*", name):
        raise ValueError("a size is malformed")
    return sizes.unknown(name[1:])


def _maker(kind: Any) -> Callable[..., Any]:
    """Makes a record, if its fields have the types that its class declares."""
    hint = tuple[*get_type_hints(kind, localns={"Expr": sizes.Expr}).values()]  # type: ignore[misc, valid-type]
    is_fit, check = predicate(hint), _CHECKS.get(kind)

    def make(*fields: Any) -> Any:
        if kind is Node and len(fields) == Node._fields.index("turn"):  # format 1 has no turns
            fields += (0,)
        if not is_fit(fields):
            raise ValueError(f"a {kind.__name__} is malformed")
        record = kind(*fields)
        if check:
            check(record)
        return record

    return make
