"""Handing each region to the compiler of its target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from passlens.engine.analysis.bindings import program_order
from passlens.engine.execute.numpy_source import Lowered, numpy_source
from passlens.engine.hooks import RELAY_TO_TIR
from passlens.engine.ir import Fn, Global, Module, Ref, Transaction
from passlens.engine.ir.annotations import COMPILER, LOWERED
from passlens.engine.passes.grouping.partitioning import PartitionGraph
from passlens.engine.rewrite import Pass


class RelayToTIRTargetHook(Pass):
    """Calls each target's hook to compile its functions, which the executor then runs instead of interpreting them."""

    #: Handed to each target's hook.
    config: Mapping[str, Any] | None = None
    example = PartitionGraph.example
    example_pipeline = "PartitionGraph,RelayToTIRTargetHook"

    def transform(self, module: Module) -> None:
        for target in functions_by_target(module):
            if hook := RELAY_TO_TIR.get(target):
                hook(module, self.config or {})


def functions_by_target(module: Module) -> dict[str, list[Ref]]:
    """The functions marked `compiler`, in order of first use."""
    found: dict[str, list[Ref]] = {}
    uses = (module[id] for function in module.functions.values() for id in program_order(module, function))
    for ref in dict.fromkeys(module.function(use.op.function) if isinstance(use.op, Global) else use for use in uses):
        if isinstance(ref.op, Fn) and (target := COMPILER.of(ref.node)):
            found.setdefault(str(target), []).append(ref)
    return found


def lower_functions(module: Module, target: str, lower: Callable[[Ref], str | None]) -> None:
    """For a target's hook: note what `lower` makes of each of its functions. The body stays, for export."""
    for function in functions_by_target(module).get(target, ()):
        if (text := lower(function)) is not None:
            b = Transaction(module, "lower_function", function)
            b.annotate(function, **LOWERED.set_to(Lowered(text)))
            b.commit()


@RELAY_TO_TIR.register("accel")
def write_numpy_source(module: Module, config: Mapping[str, Any]) -> None:
    lower_functions(module, "accel", lambda function: (source := numpy_source(function)) and source.text)
