"""The tuned path: plans that are specialised to the shapes that earlier runs have seen.

An exported model spends most of its nodes on arithmetic over shapes, and on the masks and tables that follow from
them. A tuned plan computes all that once, with the same kernels, and takes the branches that it settles. Each Shape
node stays behind as a guard. If one meets another shape, the run starts again on the plain plan, and from then on
that node is computed like any other.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from passlens.engine.analysis.effects import has_effect
from passlens.engine.execute.buffer_reuse import reuse_buffers
from passlens.engine.execute.kernel_cache import KernelCache, is_built_in
from passlens.engine.execute.machine import ExecutionStopped
from passlens.engine.execute.plan import Instruction, Planner, ScopePlan, identity
from passlens.engine.execute.values import arrays_in, map_arrays, read_only, scalars_as_arrays
from passlens.engine.ir import ABSENT, Const, If, Item, Kernel, Module, Node, Operand, Scope, Tensor, Tuple
from passlens.engine.ops import Reshaping, Shape, Size

# A result is kept if it is this small, or at most this many times the size of its operands.
_SMALL_BYTES = 4 << 20
_GROWTH = 8


class ShapeChanged(ExecutionStopped):
    """A tuned plan has met a shape that it was not made for."""


class ShapeRecorder:
    """An observer that records which nodes ran, and the shape of each value if that was always the same."""

    def __init__(self) -> None:
        self.shapes: dict[int, tuple[int, ...] | None] = {}

    def __call__(self, id: int, value: Any) -> None:
        shape = getattr(value, "shape", None)
        if self.shapes.setdefault(id, shape) != shape:
            self.shapes[id] = None


class Tuner(Planner):
    """A planner that leaves out the work which the recorded shapes make unnecessary."""

    def __init__(self, module: Module, kernels: KernelCache, survey: ShapeRecorder) -> None:
        super().__init__(module, kernels)
        self._shapes = survey.shapes

    def add(self, id: int, node: Node) -> None:
        op, source = node.op, node.inputs[0] if node.inputs else ABSENT
        if isinstance(op, If) and source in self.constants and self.constants[source].size == 1:
            self._take_branch(id, node, op)
        elif id in self._shapes and self._fold(id, node):  # what has never run may be too large to compute
            return
        elif isinstance(op, (Shape, Size)) and (shape := self._shapes.get(source)) is not None:
            self.constants[id] = read_only(op.run(np.broadcast_to(0, shape)))
            self.append(Instruction(-id, node, node.inputs, _guard(shape)))
        else:
            super().add(id, node)

    def block(
        self, scope: Scope | None, params: tuple[int, ...], results: tuple[int, ...], own_name: int = ABSENT
    ) -> ScopePlan:
        block = super().block(scope, params, results, own_name)
        reuse_buffers(block, self.module, self._shapes)
        return block

    def kernel_instruction(self, id: int, node: Node) -> Instruction | None:
        instruction: Any = self._bound_to_constants(id, node)
        is_reshaping = isinstance(node.op, Reshaping) and is_built_in(node)
        if is_reshaping and all(source in self.constants for source in node.inputs[1:]):
            before, after = self._shapes.get(node.inputs[0]), self._shapes.get(id)
            if before is not None and after is not None:
                instruction.kernel = _reshaping(before, after, instruction.kernel)
        return instruction

    def _bound_to_constants(self, id: int, node: Node) -> Instruction | None:
        nodes = self.module.nodes
        found = [
            s
            for s in node.inputs
            if isinstance(self.constants.get(s), np.ndarray) and not isinstance(nodes[s].op, Const)
        ]
        if not (found and node.op.computes):
            return super().kernel_instruction(id, node)
        operands = [
            Operand(nodes[source].type, Tensor(self.constants[source])) if source in found else operand
            for source, operand in zip(node.inputs, self.kernels.operands(node), strict=True)
        ]
        return Instruction(id, node, node.inputs, self.kernels.bind(node, operands))

    def _take_branch(self, id: int, node: Node, op: If) -> None:
        taken = 0 if self.constants[node.inputs[0]] else 1
        self.instructions.setdefault(node.scope, []).extend(self.instructions.pop(op.scopes[taken], []))
        if (result := node.inputs[1 + taken]) in self.constants:
            self.constants[id] = self.constants[result]
        else:
            self.append(Instruction(id, node, (result,), identity))

    def _fold(self, id: int, node: Node) -> bool:
        op, constants = node.op, self.constants
        if not all(source in constants for source in node.inputs) or not _is_pure(node, self.module):
            return False
        reads, kernel = self.reads_and_kernel(id, node)
        operands = [constants[source] for source in reads]
        with suppress(Exception):  # it fails again in the run, where the error names the node
            value = scalars_as_arrays(kernel and kernel(*operands))
            if not op.computes or _bytes(value) <= max(_SMALL_BYTES, _GROWTH * _bytes(operands)):
                constants[id] = map_arrays(value, read_only)
        return id in constants


def _is_pure(node: Node, module: Module) -> bool:
    op = node.op
    if not op.computes:
        return isinstance(op, (Tuple, Item))
    return op.transparent and not has_effect(module, node)


def _guard(shape: tuple[int, ...]) -> Kernel:
    def guard(x: Any) -> Any:
        if x.shape != shape:
            raise ShapeChanged
        return x

    return guard


def _reshaping(before: tuple[int, ...], after: tuple[int, ...], general: Kernel) -> Kernel:
    return lambda x, *rest: x.reshape(after) if x.shape == before else general(x, *rest)


def _bytes(value: Any) -> int:
    return sum(array.nbytes for array in arrays_in(value))
