"""Operators that give their operand back, and only tell passes and the executor something about it."""

from __future__ import annotations

from typing import Any

from passlens.engine.ir import Builder, Operator, Ref, Type


class Marker(Operator, abstract=True):
    """Its value is its operand's. Export leaves it out."""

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
