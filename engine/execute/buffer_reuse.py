"""Letting an elementwise instruction write its result over an operand that dies there.

Only an array that nothing else can see is overwritten: one that a kernel has just allocated, and that is read by
nothing but such kernels in its own scope, or by a single Reshape. So it is no input, weight or result, and no other
view of it is in use.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine import ops
from passlens.engine.execute.kernel_cache import is_built_in
from passlens.engine.execute.plan import Instruction, ScopePlan
from passlens.engine.ir import Array, Kernel, Module, Node, dtypes

# A smaller array is as quickly made anew.
_LEAST_ELEMENTS = 1 << 14

#: The kernels, for float32, that take an array to write to.
_OVERWRITING: dict[type, Kernel] = {
    ops.Add: np.add,
    ops.Sub: np.subtract,
    ops.Mul: np.multiply,
    ops.Div: np.divide,
    ops.Neg: np.negative,
    ops.Exp: np.exp,
    ops.Tanh: np.tanh,
    ops.Relu: lambda x, out: x.clip(0, np.inf, out=out),
    ops.Clip: ops.Clip().run,
}
_ALLOCATING = (
    *_OVERWRITING,
    *(ops.BatchNormalization, ops.LayerNormalization, ops.Softmax, ops.ReduceMean),
    *(ops.Convolution, ops.Product, ops.Formula, ops.Pow, ops.Concat, ops.DequantizeLinear),
)


def reuse_buffers(block: ScopePlan, module: Module, shapes: Mapping[int, tuple[int, ...] | None]) -> None:
    """Have results written over dead operands. `shapes`, from earlier runs, only tell where that pays."""
    for instruction in block.instructions:
        shape = shapes.get(instruction.id)
        if not (shape and math.prod(shape) >= _LEAST_ELEMENTS and instruction.kernel):
            continue
        if write := _writing_kernel(instruction, module):
            for position, source in enumerate(instruction.reads):
                if source in instruction.frees and shapes.get(source) == shape and _is_private(source, module):
                    instruction.kernel = _overwriting(write, position, instruction.kernel)
                    break


def _writing_kernel(instruction: Instruction, module: Module) -> Kernel | None:
    op = instruction.node.op
    if not _allocates(instruction.node, module) or op.activation:
        return None
    if isinstance(op, ops.BatchNormalization):
        return None if op.training_mode or op.layout else instruction.kernel
    return _OVERWRITING.get(type(op))


def _allocates(node: Node, module: Module) -> bool:
    if getattr(node.type, "dtype", None) is not dtypes.FLOAT32:
        return False
    if isinstance(node.op, ops.Cast):  # one that changes nothing gives its operand
        source = getattr(module.nodes[node.inputs[0]].type, "dtype", None)
        return source is not None and source != dtypes.FLOAT32 and is_built_in(node)
    return isinstance(node.op, _ALLOCATING) and is_built_in(node)


def _is_private(id: int, module: Module) -> bool:
    node = module.nodes[id]
    if not all(reader.scope is node.scope and _allocates(reader, module) for reader in _data_readers(id, module)):
        return False
    while isinstance(node.op, ops.Reshape) and is_built_in(node):
        source = module.nodes[node.inputs[0]]
        if source.scope is not node.scope or len(_data_readers(node.inputs[0], module)) > 1:
            return False
        node = source
    return _allocates(node, module)


def _data_readers(id: int, module: Module) -> list[Node]:
    readers = map(module.nodes.__getitem__, module.users[id])
    return [reader for reader in readers if not (isinstance(reader.op, ops.Shape) and is_built_in(reader))]


def _overwriting(write: Kernel, position: int, allocate: Kernel) -> Kernel:
    def kernel(*arrays: Array) -> Any:
        try:
            return write(*arrays, out=arrays[position])
        except ValueError:  # this time the operand is broadcast, so the result does not fit in it
            return allocate(*arrays)

    return kernel
