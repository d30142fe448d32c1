"""Loading, optimising, verifying, inspecting and saving models.

from passlens import engine

run = engine.run("model.onnx")
print(run[17].diff)
engine.save(run.result, "smaller.onnx")
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlens.engine.analysis.arena.plan import Arena
    from passlens.engine.analysis.cost import costs
    from passlens.engine.analysis.growth import peak_over
    from passlens.engine.analysis.memory import Memory
    from passlens.engine.api import (
        compare,
        compute,
        crosscheck,
        explain_precision,
        find_nan,
        load,
        run,
        save,
        to_graphviz,
        to_networkx,
        to_onnx,
        to_text,
    )
    from passlens.engine.backend import NumpyBackend
    from passlens.engine.debug.breakpoints import on_mismatch, on_node, on_pass, on_rising_peak, on_rule
    from passlens.engine.debug.explaining.observed_sizes import observe_sizes
    from passlens.engine.debug.recording.recipe import Recipe
    from passlens.engine.debug.recording.recording import Step
    from passlens.engine.debug.rule_template import rule_source
    from passlens.engine.debug.run import Run
    from passlens.engine.debug.storing.region_files import save_regions
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.debug.verifying.verdict import Verdict
    from passlens.engine.debug.why import preview
    from passlens.engine.errors import ExecutionError, ExportError, ModelError, PassError, PasslensError
    from passlens.engine.execute import evaluate, prepare
    from passlens.engine.formats.options import MissingWeights
    from passlens.engine.formats.text import parse
    from passlens.engine.ir.faults import faults
    from passlens.engine.ir.module import Module
    from passlens.engine.passes import all_passes, all_presets, find_pass, parse_pipeline

__all__ = [
    "Arena",
    "ExecutionError",
    "ExportError",
    "Finding",
    "Memory",
    "MissingWeights",
    "ModelError",
    "Module",
    "NumpyBackend",
    "PassError",
    "PasslensError",
    "Recipe",
    "Run",
    "Step",
    "Verdict",
    "all_passes",
    "all_presets",
    "compare",
    "compute",
    "costs",
    "crosscheck",
    "evaluate",
    "explain_precision",
    "faults",
    "find_nan",
    "find_pass",
    "load",
    "observe_sizes",
    "on_mismatch",
    "on_node",
    "on_pass",
    "on_rising_peak",
    "on_rule",
    "parse",
    "parse_pipeline",
    "peak_over",
    "prepare",
    "preview",
    "rule_source",
    "run",
    "save", "save_regions",
    "to_graphviz",
    "to_networkx",
    "to_onnx",
    "to_text",
]  # fmt: skip

#: The modules that define those names, the cheapest first. A name is loaded when first used, so that start-up is quick.
_SOURCES = (
    "errors", "api", "formats.options", "formats.text", "ir.faults", "passes", "execute", "analysis.cost",
    "analysis.memory", "debug.breakpoints", "debug.why", "debug.rule_template", "debug.verifying.verdict",
    "debug.verifying.finding", "backend", "analysis.arena.plan", "analysis.growth", "debug.explaining.observed_sizes",
    "debug.storing.region_files",
)  # fmt: skip


def __getattr__(name: str) -> object:
    for source in _SOURCES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{source}"), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
