"""Markers: operators that return their operand, and only tell passes and the executor something about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from passlens.engine.ir import Builder, Node, Operator, Ref, Type, dtypes
from passlens.engine.ops.reshaping import Shape, Size


class Marker(Operator, abstract=True):
    """The base class of markers, whose value is that of their operand. Export leaves them out."""

    transparent = False

    def infer(self, x: Type) -> Type:
        return x

    def result_type(self, operands: list[Any]) -> Type:
        super().result_type(operands)  # checks the operands, but forgets the values that pass through
        return operands[0]

    def run(self, x: Any) -> Any:
        return x

    def flops(self, result: Type, x: Type) -> int:
        return 0

    def lower(self, b: Builder, x: Ref) -> Ref:
        return x


class StopFusion(Marker):
    """Keeps its operand and its readers in different fused groups."""


class OnDevice(Marker):
    """Asks for its operand to be computed on a device."""

    device: str


class DeviceCopy(Marker):
    """Moves a value from one device to another."""

    source: str
    destination: str


class CompilerBegin(Marker):
    """A value enters a region that another compiler will build."""

    compiler: str


class CompilerEnd(Marker):
    """A value leaves a region that another compiler will build."""

    compiler: str


def reads_only_shape(op: Operator) -> bool:
    """Whether it can take its operand on any device, because the host knows every shape."""
    return isinstance(op, (Shape, Size))


def host_operands(node: Node, nodes: Mapping[int, Node]) -> list[int]:
    """The positions of the shapes, axes and the like that a node reads from the host, whatever its own device."""
    given = (at for at in node.op.static_operands if at < len(node.inputs) and node.inputs[at])
    return [at for at in given if getattr(nodes[node.inputs[at]].type, "dtype", None) == dtypes.INT64]
