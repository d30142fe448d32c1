"""Letting an elementwise instruction write its result over an operand that dies there.

Only an array that nothing else can see is overwritten: one that a kernel has just allocated, and that is read by
nothing but such kernels in its own scope. So it has no views, and is no input, weight or result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine.execute.plan import ScopePlan
from passlens.engine.hooks import COMPUTE
from passlens.engine.ir import Array, Kernel, Module, Node, dtypes
from passlens.engine.ops import Add, BatchNormalization, Clip, Convolution, Div, Formula, Mul, Product, Relu, Sub

# A smaller array is as quickly made anew.
_LEAST_ELEMENTS = 1 << 16

#: The kernels, for float32, that take an array to write to.
_OVERWRITING: dict[type, Kernel] = {
    Add: np.add,
    Sub: np.subtract,
    Mul: np.multiply,
    Div: np.divide,
    Relu: lambda x, out: x.clip(0, np.inf, out=out),
    Clip: Clip().run,
}
_ALLOCATING = (*_OVERWRITING, BatchNormalization, Convolution, Formula, Product)


def reuse_buffers(block: ScopePlan, module: Module, shapes: Mapping[int, tuple[int, ...] | None]) -> None:
    """Have results written over dead operands. `shapes`, from earlier runs, only tell where that pays."""
    for instruction in block.instructions:
        op, shape = instruction.node.op, shapes.get(instruction.id)
        if (
            type(op) not in _OVERWRITING
            or op.activation
            or not _allocates(instruction.node)
            or instruction.kernel is None
        ):
            continue
        if shape and math.prod(shape) >= _LEAST_ELEMENTS:
            for position, source in enumerate(instruction.reads):
                if source in instruction.frees and shapes.get(source) == shape and _is_private(source, module):
                    instruction.kernel = _overwriting(_OVERWRITING[type(op)], position, instruction.kernel)
                    break


def _allocates(node: Node) -> bool:
    op, is_float = node.op, getattr(node.type, "dtype", None) is dtypes.FLOAT32
    return is_float and isinstance(op, _ALLOCATING) and op.quant is None and COMPUTE.get(op) is None


def _is_private(id: int, module: Module) -> bool:
    node = module.nodes[id]
    readers = map(module.nodes.__getitem__, module.users[id])
    return _allocates(node) and all(reader.scope is node.scope and _allocates(reader) for reader in readers)


def _overwriting(write: Kernel, position: int, allocate: Kernel) -> Kernel:
    def kernel(*arrays: Array) -> Any:
        try:
            return write(*arrays, out=arrays[position])
        except ValueError:  # this time the operand is broadcast, so the result does not fit in it
            return allocate(*arrays)

    return kernel
