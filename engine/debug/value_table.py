"""Nodes, types, operators and tensors as a flat table that JSON can hold. Reading it makes nothing but these.

A row is a tag and its arguments. An argument is a JSON scalar, or `[n]` for the value of an earlier row.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from types import NoneType
from typing import Any

import numpy as np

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
    Type,
    dtypes,
    sizes,
)
from passlens.engine.ir.hints import check_attributes

ALIGNMENT = 64
#: Rows may share rows, so a short table could spell a vast or a very deep value. These bound one, written out in full.
_MAX_PARTS, _MAX_DEPTH, _MAX_SIZE_PARTS = 20_000_000, 250, 2000
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (TensorType, TupleType, FunctionType, Container, Quantisation, Node, ModelInfo, Output)
}
_FIELDS: dict[str, tuple[Any, ...]] = {
    "TensorType": (np.dtype, ([int | sizes.Expr], NoneType), tuple | None, Quantisation | None),
    "TupleType": ([Type],),
    "FunctionType": ([Type], Type),
    "Container": (str, Type),
    "Quantisation": (np.dtype, [float | int], [int], int | None),
    "Node": (Operator, [int], Type, Scope | None, str, str, str, {str: object}),
    "ModelInfo": (int, [Output], bytes),
    "Output": (str, Type),
}


class TableWriter:
    def __init__(self) -> None:
        self.rows: list[list[Any]] = []
        #: The arrays of the tensors, each once, to be stored one after another at multiples of ALIGNMENT.
        self.arrays: list[Array] = []
        self._offset = 0
        self._by_identity: dict[int, tuple[object, list[int]]] = {}
        self._by_content: dict[object, list[int]] = {}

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
        self.rows.append(row)
        return [len(self.rows) - 1]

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
        if tensor.recipe:
            return "recipe", tensor.recipe.op, tensor.recipe.operands, tensor.type
        if tensor.dtype == dtypes.STRING:
            return "strings", tensor.shape, *tensor.array.flat
        offset = self._offset
        self._offset += tensor.array.nbytes + -tensor.array.nbytes % ALIGNMENT
        self.arrays.append(tensor.array)
        return "tensor", tensor.dtype, tensor.shape, tensor.type.quant, offset


class TableReader:
    """A malformed table raises one of Python's own errors, such as ValueError."""

    def __init__(self, rows: list[list[Any]], weights: bytes) -> None:
        self._weights = weights
        self._values: list[Any] = []
        extents: list[tuple[int, int]] = []
        makers = self._makers()
        for tag, *arguments in rows:
            inner = [] if tag == "scope" else [extents[each[0]] for each in arguments if type(each) is list]
            parts, depth = 1 + sum(part for part, _ in inner), 1 + max((depth for _, depth in inner), default=0)
            if parts > (_MAX_SIZE_PARTS if tag in ("size", "atom") else _MAX_PARTS) or depth > _MAX_DEPTH:
                raise ValueError("a value is too large or too deeply nested")
            extents.append((parts, depth))
            self._values.append(makers[tag](*map(self.get, arguments)))

    def get(self, argument: Any) -> Any:
        return self._values[argument[0]] if type(argument) is list else argument

    def _makers(self) -> dict[str, Callable[..., Any]]:
        return {
            **{name: partial(_record, name) for name in _RECORDS},
            "tuple": lambda *items: items,
            "map": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
            "op": _operator,
            "dtype": dtypes.dtype_of,
            "bytes": base64.b64decode,
            "size": lambda *terms: sum(map(sizes.product, terms)),
            "atom": _atom,
            "any": lambda: ANY,
            "scope": Scope,
            "recipe": Tensor.derived,
            "strings": lambda shape, *items: Tensor(np.array(items, object).reshape(shape)),
            "tensor": self._tensor,
        }

    def _tensor(self, dtype: dtypes.DType, shape: tuple[int, ...], quant: Quantisation | None, offset: int) -> Tensor:
        _record("TensorType", dtype, shape, None, quant)
        return Tensor(np.frombuffer(self._weights, dtype, math.prod(shape), offset).reshape(shape), quant)


def _operator(name: str, attrs: dict[str, Any]) -> Operator:
    check_attributes(op := OPERATORS[name](**attrs))
    return op


def _atom(kind: str, name: str, *arguments: sizes.Dim) -> sizes.Dim:
    if arguments:
        return reduce(sizes.FUNCTIONS[kind], arguments)
    if kind == "named":
        return sizes.named(name)
    if not re.fullmatch(r"\?[0-9_]*", name):
        raise ValueError("a size is malformed")
    return sizes.unknown(name[1:])


def _record(name: str, *fields: Any) -> Any:
    kinds = _FIELDS[name]
    if len(fields) != len(kinds) or not all(map(has_form, fields, kinds)):
        raise ValueError(f"a {name} is malformed")
    return _RECORDS[name](*fields)


def has_form(value: Any, form: Any) -> bool:
    """A form is a type; `[form]` for a tuple of them; `{key: form}` for a dict; or a tuple of forms, for any one."""
    if isinstance(form, list):
        return type(value) is tuple and all(has_form(item, form[0]) for item in value)
    if isinstance(form, dict):
        ((key, inner),) = form.items()
        return type(value) is dict and all(isinstance(k, key) and has_form(v, inner) for k, v in value.items())
    return any(has_form(value, each) for each in form) if isinstance(form, tuple) else isinstance(value, form)
