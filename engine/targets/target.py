"""The record that describes a target, and the registry of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Self, TypeAlias

from passlens.engine.errors import ExportError
from passlens.engine.ir import Builder, Const, DType, Module, Operator, Ref, TensorType
from passlens.engine.registry import Registry

#: Staged nodes that give the result of a node, or each of its results.
Staged: TypeAlias = Ref | Sequence[Ref]


class WillNotLoad(UserWarning):
    """A warning that a model was written which its runtime cannot load."""


@dataclass(frozen=True)
class Target:
    """The operators and element types that the readers of a file accept.

    A subclass defines `has`. The guards of rules and the lowering of what the target lacks both follow from that.
    """

    name: str
    #: The ONNX opset. None stands for the model's own.
    opset: int | None = None

    def at(self, opset: int | None) -> Self:
        """This target at another opset, or unchanged for None."""
        return self if opset is None else replace(self, opset=opset)

    def for_model(self, module: Module) -> Self:
        """This target, at the model's opset unless it has one of its own."""
        return self.at(module.info.opset) if self.opset is None else self

    def has(self, op: Operator | type[Operator], dtype: DType | None = None) -> bool:
        """Whether the target has an operator: at all, or for data of this element type."""
        return True

    def narrows(self, other: Target) -> bool:
        """Whether it is a part of `other`, to which the writer of that target's files must then keep."""
        return False

    def lower(self, b: Builder, ref: Ref) -> Staged | None:
        """Stage what takes the place of a node that the target lacks. None if the node can stay as it is.

        The staged nodes may need lowering in their turn. Raises `ExportError` if there is no way.
        """
        from passlens.engine.targets.lowering import lowered

        return lowered(b, ref, self)

    def prepared(self, module: Module) -> Module:
        """The module as the writer takes it, for a target whose writer lowers nothing. It may be a converted copy."""
        return module

    def obstacles(self, module: Module) -> list[str]:
        """What will keep the written model from loading, as a sentence for each kind of node."""
        target, b, found = self.for_model(module), Builder(module), set()
        for ref in kinds_of_calls(b):
            try:
                found.add(target.obstacle(b, ref))
            except ExportError as error:
                found.add(str(error))
        return sorted(filter(None, found))

    def obstacle(self, b: Builder, ref: Ref) -> str | None:
        """Why a node will not load although it can be written. Raises `ExportError` if it cannot be written."""
        self.lower(b, ref)
        return None

    def __str__(self) -> str:
        return self.name if self.opset is None else f"{self.name} at opset {self.opset}"


#: The targets, by name. `TARGETS.add(target)` registers one.
TARGETS: Registry[Target] = Registry("target")
#: The target of a format that can hold any module.
UNRESTRICTED = Target("unrestricted")


_aim: ContextVar[str] = ContextVar("target", default="")


@contextmanager
def aiming_at(name: str | None) -> Iterator[None]:
    """Make this target the one that rules aim at inside the block. None leaves it as it is."""
    token = _aim.set(name or _aim.get())
    try:
        yield
    finally:
        _aim.reset(token)


def has_target() -> bool:
    """Whether a target was chosen. If not, rules aim at ONNX."""
    return bool(_aim.get())


def target_of(module: Module) -> Target:
    """The target that rules aim at, at the module's opset. A saved run may name one that is not registered."""
    return _at(TARGETS.get(_aim.get() or "onnx", UNRESTRICTED), module.info.opset)


@cache
def _at(target: Target, opset: int) -> Target:
    return target.at(opset)


def kinds_of_calls(b: Builder) -> Iterator[Ref]:
    """One call for each operator with its attributes and its kinds of operands. `b` stages in the call's scope."""
    nodes, seen = b.module.nodes, set()
    operands = {
        id: (type_.dtype, type_.rank, isinstance(node.op, Const))
        if type(type_ := node.type) is TensorType
        else type(type_)
        for id, node in nodes.items()
    }
    for id, node in nodes.items():
        if node.op.computes and (kind := (node.op, *map(operands.get, node.inputs))) not in seen:
            seen.add(kind)
            b.scope = node.scope
            yield b[id]
