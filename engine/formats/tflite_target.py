"""The targets of TFLite and Circle files: the nodes that are builtins, in the element types that have kernels."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.engine.errors import ExportError
from passlens.engine.ir import DType, Module, Operator
from passlens.engine.targets import TARGETS, Target, aiming_at, target_of

#: The conversion is made of passes, which are a layer above the formats.
_CONVERTER = "passlens.engine.passes.conversion.pipeline:converted"


@dataclass(frozen=True)
class TFLiteTarget(Target):
    """The target of TFLite or Circle files. It imports the table of builtins only when it is asked."""

    is_circle: bool = False
    #: Whether it keeps to the builtins of the runtime that it is named after.
    is_runtime: bool = False

    def narrows(self, other: Target) -> bool:
        return self.is_runtime and other in (TFLITE, CIRCLE)

    def has(self, op: Operator | type[Operator], dtype: DType | None = None) -> bool:
        from passlens.engine.formats.tflite.selection import may_be_builtin

        return may_be_builtin(op, dtype, self)

    def prepared(self, module: Module) -> Module:
        from pkgutil import resolve_name

        with aiming_at(self.name):
            converted: Module = resolve_name(_CONVERTER)(module)
        return converted

    def obstacles(self, module: Module) -> list[str]:
        from passlens.engine.formats.tflite.writing.model import obstacles

        try:
            with aiming_at(self.name):
                return obstacles(self.prepared(module), self.is_circle)
        except ExportError as error:
            return [str(error)]


def keeping_builtins(module: Module) -> TFLiteTarget | None:
    """The target that rules aim at, if it is one of these and the module was read from such a file."""
    if not isinstance(target := target_of(module), TFLiteTarget):
        return None
    from passlens.engine.formats.tflite.marks import SUBGRAPH

    return None if SUBGRAPH.of(module.main.node) is None else target


TFLITE = TARGETS.add(TFLiteTarget("tflite"))
MICRO = TARGETS.add(TFLiteTarget("tflite_micro", is_runtime=True))
CIRCLE = TARGETS.add(TFLiteTarget("circle", is_circle=True))
ONERT = TARGETS.add(TFLiteTarget("onert", is_circle=True, is_runtime=True))
