"""The targets `tflite` and `circle`: the nodes that are builtins, in the element types that LiteRT has kernels for."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.engine.errors import ExportError
from passlens.engine.ir import Builder, DType, Module, Operator, Ref
from passlens.engine.targets import TARGETS, Staged, Target


@dataclass(frozen=True)
class TFLiteTarget(Target):
    """The target of TFLite or Circle files. It imports the table of builtins only when it is asked."""

    is_circle: bool = False

    def has(self, op: Operator | type[Operator], dtype: DType | None = None) -> bool:
        from passlens.engine.formats.tflite.selection import may_be_builtin

        return may_be_builtin(op, dtype, self.is_circle)

    def lower(self, b: Builder, ref: Ref) -> Staged | None:
        from passlens.engine.formats.tflite.selection import why_not

        return None if why_not(ref, self.is_circle) is None else super().lower(b, ref)

    def obstacles(self, module: Module) -> list[str]:
        from passlens.engine.formats.tflite.writing.model import obstacles

        try:
            return obstacles(module, self.is_circle)
        except ExportError as error:
            return [str(error)]


TFLITE = TARGETS.add(TFLiteTarget("tflite"))
CIRCLE = TARGETS.add(TFLiteTarget("circle", is_circle=True))
