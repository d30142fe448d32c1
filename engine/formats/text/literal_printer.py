"""Printing the parts of IR text that need no context: names, types, attribute values and tensors."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.errors import ExportError
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Container,
    Dim,
    FunctionType,
    Node,
    Operator,
    Quantisation,
    Tensor,
    TensorType,
    TupleType,
    Type,
    dtypes,
    sizes,
)

#: The kinds of node that are written like operators, under these words.
KEYWORDS = {"NewRef": "ref", "Read": "read", "Write": "write"}
#: A constant with more elements is elided for display.
MAX_SHOWN = 16
#: Puts a large constant into a file, and gives the words that say where.
Outside: TypeAlias = Callable[[Tensor], str]


def quoted(text: str) -> str:
    """A JSON string in which nothing can pass for a line break or a terminal's control code."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def name_text(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else quoted(name)


class LiteralPrinter:
    """Prints the literals of one text. Unless it is `whole`, large constants and private annotations are left out."""

    def __init__(self, whole: bool, renumber: bool, outside: Outside | None = None) -> None:
        self._outside = outside
        self.whole = whole
        self._renumber = renumber
        self._unknowns: dict[str, Dim] = {"?": UNSIZED}

    def size(self, dim: Dim) -> str:
        if not self._renumber or not isinstance(dim, sizes.Expr):
            return str(dim)
        for symbol in sorted(sizes.unknowns(dim), key=lambda symbol: (sizes.maker(symbol), symbol)):
            if symbol.name not in self._unknowns:
                self._unknowns[symbol.name] = sizes.unknown(str(len(self._unknowns)))
        return str(sizes.substitute(dim, self._unknowns))

    def type(self, type_: Type) -> str:
        match type_:
            case TensorType(dtype, shape, _, quant):
                dims = "..." if shape is None else ", ".join(map(self.size, shape))
                return f"{dtypes.short_name(dtype)}[{dims}]{self._stored_as(quant)}"
            case TupleType(fields):
                return tuple_text([self.type(field) for field in fields])
            case FunctionType(params, result):
                return f"fn({', '.join(map(self.type, params))}) -> {self.type(result)}"
            case Container(kind, element):
                return f"{kind}<{self.type(element)}>"
        return "any"

    def value(self, value: Any) -> str:
        match value:
            case None | bool():
                return str(value).lower()
            case str():
                return quoted(value)
            case np.generic():
                return self.value(value.item())
            case int() | float():
                return repr(value)
            case bytes():
                return f'b"{base64.b64encode(value).decode()}"'
            case np.dtype():
                return dtypes.short_name(value)
            case Tensor():
                return self.tensor(value)
            case Quantisation():
                return self._quantisation(value, dtype=value.dtype)
            case Operator():
                return f"op {self.call(value, [])}".removesuffix("()")
            case sizes.Expr():
                return f"size({self.size(value)})"
            case _ if isinstance(value, Type):
                return f"type {self.type(value)}"
            case tuple() | list():
                return f"[{', '.join(map(self.value, value))}]"
        raise ExportError(f"IR text cannot spell {value!r}")

    def attributes(self, attrs: Mapping[str, Any]) -> list[str]:
        return [f"{name_text(key)}={self.value(value)}" for key, value in attrs.items()]

    def call(self, op: Operator, operands: Iterable[str], callee: str = "") -> str:
        return f"{callee or KEYWORDS.get(op.name, op.name)}({', '.join([*operands, *self.attributes(op.attrs)])})"

    def notes(self, node: Node) -> str:
        if not (node.name or node.span or node.annotations):
            return ""
        parts = [f"{key}={quoted(text)}" for key, text in (("name", node.name), ("span", node.span)) if text]
        for key, value in node.annotations.items():
            if self.whole or not key.startswith("_"):
                parts.append(f"{quoted(key) if key in ('name', 'span') else name_text(key)}={self.value(value)}")
        return f" <{', '.join(parts)}>" if parts else ""

    def tensor(self, tensor: Tensor) -> str:
        large = tensor.size > MAX_SHOWN
        if tensor.derivation and (self.whole or tensor.storage or not large):
            operands = [self.tensor(operand) if operand else "_" for operand in tensor.derivation.operands]
            return f"derived {self.type(tensor.type)} {self.call(tensor.derivation.op, operands)}"
        if large and not self.whole:
            return f"elided {self.type(tensor.type)}"
        if not tensor.size and len(tensor.shape) > 1 and tensor.dtype != dtypes.STRING:
            return f"zeros {self.type(tensor.type)}"
        if self._outside and large and tensor.dtype != dtypes.STRING:
            return f"{self._outside(tensor)} {self.type(tensor.type)}"
        if tensor.dtype.kind == "c" or (large and tensor.dtype != dtypes.STRING):
            return f'data {self.type(tensor.type)} "{base64.b64encode(tensor.array.tobytes()).decode()}"'
        elements = self._elements(tensor.array)
        body = elements if tensor.shape else f"({elements})"
        return f"{dtypes.short_name(tensor.dtype)}{body}{self._stored_as(tensor.type.quant)}"

    def _elements(self, array: Array) -> str:
        if array.ndim:
            return f"[{', '.join(self._elements(array[index, ...]) for index in range(len(array)))}]"
        if dtypes.is_float(array.dtype):
            # numpy prints the fewest digits that tell a value from its neighbours in its own type.
            text = str(array[()] if array.dtype.kind == "f" else float(array))
            return text if text == "-0.0" else text.removesuffix(".0")
        element = array.item()
        return self.value(element.decode(errors="surrogateescape") if isinstance(element, bytes) else element)

    def _stored_as(self, quant: Quantisation | None) -> str:
        return "" if quant is None else f" {self._quantisation(quant)}"

    def _quantisation(self, quant: Quantisation, **more: Any) -> str:
        if not self.whole and len(quant.scale) <= MAX_SHOWN:  # kernels use float32, which needs fewer digits
            quant = quant._replace(scale=tuple(float(str(np.float32(scale))) for scale in quant.scale))
        if quant.axis is None:
            fields = {"scale": quant.scale[0], "zero_point": quant.zero_point[0], **more}
        elif len(quant.scale) > MAX_SHOWN and not self.whole:
            fields = {"scale": "elided", "axis": quant.axis, **more}
        else:
            fields = {"scale": quant.scale, "zero_point": quant.zero_point, "axis": quant.axis, **more}
        return f"quant({', '.join(self.attributes(fields))})"


def tuple_text(fields: list[str]) -> str:
    return f"({', '.join(fields)}{',' if len(fields) == 1 else ''})"
