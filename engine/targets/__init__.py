"""Targets: whose operators and element types a model may use."""

from __future__ import annotations

from dataclasses import dataclass, replace

from passlens.engine.registry import Registry

__all__ = ["ONNX", "TARGETS", "Target"]


@dataclass(frozen=True)
class Target:
    """The operators and element types that the readers of a file accept."""

    name: str
    #: The ONNX opset. None stands for the model's own.
    opset: int | None = None

    def at(self, opset: int | None) -> Target:
        """This target at another opset, or unchanged for None."""
        return self if opset is None else replace(self, opset=opset)


TARGETS: Registry[Target] = Registry("target")
ONNX = TARGETS.add(Target("onnx"))
