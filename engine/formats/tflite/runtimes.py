"""The runtimes that take only some builtins. A target of the same name keeps to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.formats.tflite.micro_kernels import check_micro_kernel, micro_has
from passlens.engine.formats.tflite.onert_kernels import check_onert_kernel, onert_has, onert_objection
from passlens.engine.ir import Type
from passlens.engine.targets import Target

if TYPE_CHECKING:
    from passlens.engine.formats.tflite.writing.records import WrittenSubgraph


class RuntimeKernels(NamedTuple):
    """What a runtime has of LiteRT's kernels."""

    title: str = ""
    has: Callable[[str], bool] = lambda name: True
    #: Takes a call and the type of its result, and refuses unless the runtime runs it.
    check_one: Callable[[BuiltinCall, Type], None] = lambda call, result: None
    #: Why it cannot hold the tensor of this index, which is no constant. It is empty if it can.
    objection: Callable[[WrittenSubgraph, int], str] = lambda graph, index: ""

    def check(self, call: BuiltinCall, result: Type) -> None:
        """Refuse unless the runtime runs a call, and the calls that give its operands."""
        for each in call.operands:
            if isinstance(each, BuiltinCall):
                self.check(each, each.type)
        self.check_one(call, result)


_ALL = RuntimeKernels()
_BY_TARGET = {
    "tflite_micro": RuntimeKernels("TensorFlow Lite Micro", micro_has, check_micro_kernel),
    "onert": RuntimeKernels("onert", onert_has, check_onert_kernel, onert_objection),
}


def kernels_for(target: Target) -> RuntimeKernels:
    return _BY_TARGET.get(target.name, _ALL)
