"""The arrays of constants and the kernels of nodes, each made once."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from passlens.engine.execute.values import Cell, read_only
from passlens.engine.hooks import COMPUTE
from passlens.engine.ir import (
    ANY,
    Array,
    Call,
    Const,
    Item,
    Kernel,
    Module,
    NewRef,
    Node,
    Operand,
    Operator,
    OperatorValue,
    Read,
    Tensor,
    TensorType,
    Tuple,
    Write,
)
from passlens.engine.ir.kernels import bind_kernel

#: For each kind of structure, its kernel given its operator. None is control flow, which is the machine's.
STRUCTURE_KERNELS: dict[type[Operator], Callable[[Any], Kernel | None]] = {
    Tuple: lambda op: lambda *fields: fields,
    Item: lambda op: itemgetter(op.index),
    NewRef: lambda op: Cell,
    Read: lambda op: Cell.read,
    Write: lambda op: Cell.write,
    OperatorValue: lambda op: lambda: _as_function(op.operator),
    Call: lambda op: None,
}


class KernelCache:
    """The kernels and the aligned constants that all the plans of one module share."""

    def __init__(self, module: Module) -> None:
        self._nodes = module.nodes
        self._constants: dict[int, Array] = {}
        self._kernels: dict[int, Kernel | None] = {}

    def constant(self, id: int, tensor: Tensor) -> Array:
        if id not in self._constants:
            self._constants[id] = read_only(tensor.array)
        return self._constants[id]

    def kernel(self, id: int, node: Node) -> Kernel | None:
        if id not in self._kernels:
            self._kernels[id] = self.bind(node, self.operands(node))
        return self._kernels[id]

    def operands(self, node: Node) -> list[Operand | None]:
        sources = map(self._nodes.get, node.inputs)
        return [s and Operand(s.type, s.op.tensor if isinstance(s.op, Const) else None) for s in sources]

    def bind(self, node: Node, operands: list[Operand | None]) -> Kernel | None:
        if structure := STRUCTURE_KERNELS.get(type(node.op)):
            return structure(node.op)
        try:
            return bind_kernel(node.op, operands)
        except Exception as error:  # it matters only if the node is ever reached
            return _raising(error)


def is_built_in(node: Node) -> bool:
    """Whether the node runs on its operator's own kernel, with no quantisation around it."""
    return node.op.quant is None and COMPUTE.get(node.op) is None


def _raising(error: Exception) -> Kernel:
    def kernel(*arrays: Any) -> Any:
        raise error

    return kernel


def _as_function(op: Operator) -> Kernel:
    def function(*arguments: Any) -> Any:
        operands = [Operand(TensorType.of(a) if isinstance(a, np.ndarray) else ANY) for a in arguments]
        return bind_kernel(op, operands)(*arguments)

    return function
