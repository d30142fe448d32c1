"""Staging a function that stands in for another function, or for an operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

from passlens.engine.errors import PassError
from passlens.engine.ir import ANY, Builder, Call, FunctionType, OperatorValue, Ref, Type


def wrapper(b: Builder, params: Sequence[Type], body: Callable[..., Ref], **annotations: object) -> Ref:
    """Stage a `fn`. `body` stages its result from its parameters."""
    with b.nested() as scope:
        variables = [b.var(type_, f"p{index}") for index, type_ in enumerate(params)]
        return b.fn(scope, variables, body(*variables), **annotations)


def parameter_types(user: Ref, position: int, function: Ref) -> Sequence[Type]:
    """What `function`, an input of `user`, takes. An operator's use tells that, or else its definition."""
    expected = function.type
    if not isinstance(expected, FunctionType) and isinstance(user.op, Call):
        callee, *arguments = user.operands
        if position == 0:
            return [argument.type for argument in arguments]
        expected = callee.type.params[position - 1] if isinstance(callee.type, FunctionType) else ANY
    if isinstance(expected, FunctionType):
        return expected.params
    operands = inspect.signature(function.as_a(OperatorValue).operator.infer).parameters.values()
    if any(operand.kind is operand.VAR_POSITIONAL for operand in operands):
        raise PassError(
            f"{function.as_a(OperatorValue).operator.label} takes any number of operands, so it cannot be wrapped here"
        )
    return [ANY for operand in operands if operand.default is operand.empty]
