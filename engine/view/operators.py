"""What an operator's own definition calls its operands and its results, and what it says of itself."""

from __future__ import annotations

from functools import cache
from inspect import CO_VARARGS
from typing import Any, NamedTuple

from passlens.engine.ir import Operator
from passlens.engine.ops.foreign import Foreign


class Formals(NamedTuple):
    """The names of an operator's operands or results. If it `repeats`, the last stands for any number of them."""

    names: tuple[str, ...] = ()
    repeats: bool = False

    def name(self, position: int) -> str:
        last = len(self.names) - 1
        if self.repeats and position >= last:
            return f"{self.names[last]}[{position - last}]"
        return self.names[position] if position <= last else ""


def schema_of(op: Operator) -> Any:
    """ONNX's definition of the operator, or None. Importing onnx takes a tenth of a second."""
    if isinstance(op, Foreign):
        return _schema(op.op_type, getattr(op, "version", 0), op.domain) if op.since else None
    return _schema(op.name, 0, "") if op.since else None


def operand_name(op: Operator, position: int) -> str:
    """By ONNX's schema, or for an operator that ONNX lacks, by its kernel."""
    schema = schema_of(op)
    named = _formals(schema, "inputs").name(position) if schema else ""
    return named or _kernel_formals(op).name(position) or f"input {position}"


def short_operand_name(op: Operator, position: int) -> str:
    """The kernel's name where it has one, so that drawing a TFLite model does not wait for onnx to be imported."""
    return _kernel_formals(op).name(position) or operand_name(op, position)


def result_name(op: Operator, position: int) -> str:
    schema = schema_of(op)
    named = _formals(schema, "outputs").name(position) if schema else ""
    return named or (f"result {position}" if position or op.outputs > 1 else "result")


def item_name(source: Operator, position: int) -> str:
    """One field of what a node gives: a result of an operator, or else an item of a tuple."""
    return result_name(source, position) if source.computes else f"item {position}"


@cache
def _schema(op_type: str, opset: int, domain: str) -> Any:
    from passlens.engine.ops.onnx.reference import find_schema

    return find_schema(op_type, opset, domain)


@cache
def _formals(schema: Any, side: str) -> Formals:
    formals = getattr(schema, side)
    return Formals(tuple(each.name for each in formals), bool(formals) and formals[-1].option.name == "Variadic")


def _kernel_formals(op: Operator) -> Formals:
    code = getattr(getattr(op, "run", None), "__code__", None)
    if code is None:
        return Formals()
    repeated = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:1] if code.co_flags & CO_VARARGS else ()
    return Formals(code.co_varnames[1 : code.co_argcount] + repeated, bool(repeated))
