"""The stand-in for an operator that a saved run names and this program does not define."""

from __future__ import annotations

from typing import Any

from passlens.engine.errors import ExportError, NoKernel
from passlens.engine.ir import ANY, Operator, Type
from passlens.engine.ir.operator import Kernel, Operand


class AbsentOperator(Operator, abstract=True):
    """An operator from a rule file, whose code a saved run does not hold. It can be seen, but not run or exported."""

    transparent = False

    #: The name of its class, and its attributes.
    kind: str
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def label(self) -> str:
        return self.kind

    def infer(self, *operands: Type | None) -> Type:
        return ANY

    def kernel(self, *operands: Operand | None) -> Kernel:
        raise NoKernel(self._complaint)

    def lower(self, *_: Any) -> Any:
        raise ExportError(f"the model cannot be exported, since {self._complaint}")

    @property
    def _complaint(self) -> str:
        return f"a saved run does not hold the code of the operator {self.kind}; give its rule file with --rules"
