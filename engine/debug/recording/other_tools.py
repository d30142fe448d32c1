"""Work that passlens did not do, as a step of a run: another optimiser's, or whatever made a second file."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from passlens.engine.debug.comparing.matching import Matching
from passlens.engine.errors import PassError
from passlens.engine.ir import Const, Module, Transaction, TupleType, sizes, types
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.rewrite import ROUNDING, Pass

if TYPE_CHECKING:
    from onnx import ModelProto

Optimiser: TypeAlias = Callable[["ModelProto"], Any]

_ORT_LEVELS = {"ort-basic": "ORT_ENABLE_BASIC", "ort-extended": "ORT_ENABLE_EXTENDED", "ort-all": "ORT_ENABLE_ALL"}


class Replacement(Pass):
    """A pass that replaces the module with another, in one step whose lineage is inferred."""

    fidelity = ROUNDING
    inferred = True

    def __init__(self, make: Callable[[Module], Module], name: str) -> None:
        vars(self).update(make=make, name=name)

    def transform(self, module: Module) -> None:
        adopt(module, other := vars(self)["make"](module), self.name)
        module.file = other.file

    def __str__(self) -> str:
        return self.name


class OtherTool(Replacement):
    """Another optimiser as a pass: a function from ModelProto to ModelProto.

    If it returns None, it changed its argument.
    """

    def __init__(self, optimise: Optimiser, name: str = "") -> None:
        super().__init__(partial(_through_onnx, optimise), name or getattr(optimise, "__name__", "function"))


class _NamedTool(OtherTool):
    """Another optimiser that a pipeline can name, such as onnxsim."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _NamedTool) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


def _through_onnx(optimise: Optimiser, module: Module) -> Module:
    from onnx import ModelProto

    from passlens.engine.formats.onnx import from_proto, to_proto

    proto = to_proto(module)
    result = optimise(proto)
    if result is not None and not isinstance(result, ModelProto):
        raise PassError(f"it returned a {type(result).__name__}, not a ModelProto")
    return from_proto(proto if result is None else result)


@PAUSE.held()
def adopt(module: Module, other: Module, rule: str) -> None:
    """Make `module` the program that `other` is, in one transaction that says which node seems to be which."""
    matching = Matching(module, other)
    if matching.is_identity and _signature(module) == _signature(other):
        return
    b, offset = Transaction(module, rule), module.next_id
    # Unknown sizes are named for ids, which shift. Those of the inputs keep the names that the run knows them by.
    unknowns = {s for node in other.nodes.values() for s in types.symbols_in(node.type) if s.kind == "unknown"}
    renamed: dict[str, sizes.Dim] = {
        s.name: sizes.unknown(f"{sizes.maker(s) + offset}_{s.name.partition('_')[2]}") for s in unknowns if s != "?"
    }
    shared = [(ref.type, module[matching.pairs[ref.id]].type) for ref in other.inputs if ref.id in matching.pairs]
    known = types.bind_sizes(*(TupleType(tuple(pair[side] for pair in shared)) for side in (0, 1)))
    renamed |= {name: size for name, size in known.items() if name in renamed and sizes.unknowns(size) - {"?"}}
    shifted = {
        id + offset: node._replace(
            op=Const(tensor=matching.constants[id]) if id in matching.constants else node.op,
            inputs=tuple(source and source + offset for source in node.inputs),
            type=types.map_sizes(node.type, lambda dim: sizes.substitute(dim, renamed)),
        )
        for id, node in other.nodes.items()
    }
    b.graft(shifted)
    b.next_id, b.info = other.next_id + offset, other.info
    b.derived_from = {new + offset: old for new, old in matching.pairs.items()}
    for name in {**module.functions, **other.functions}:
        b.define(name, b[other.functions[name] + offset] if name in other.functions else None)
    b.commit()


def _signature(module: Module) -> object:
    inputs = [(ref.node.value_name, types.map_sizes(ref.type, lambda _: types.UNSIZED)) for ref in module.inputs]
    return inputs, [output.name for output in module.info.outputs], module.info.opset


def find_optimiser(name: str) -> OtherTool:
    """Another tool by the name that it has in a pipeline. It is imported when it runs."""
    tool, _, option = name.lower().replace(".", ":").partition(":")
    tool = tool.replace("_", "-")
    tools: dict[str, Optimiser] = {
        "onnxsim": lambda proto: _imported("onnxsim").simplify(proto)[0],
        "onnxslim": lambda proto: _imported("onnxslim").slim(proto),
        "onnxscript": lambda proto: _imported("onnxscript.optimizer").optimize(proto),
        "onnxoptimizer": partial(_onnxoptimizer, option),
        **{spelling: partial(_onnxruntime, level) for spelling, level in _ORT_LEVELS.items()},
    }
    if tool not in tools or (option and tool != "onnxoptimizer"):
        raise PassError(
            f"there is no optimiser called {name[:80]}; there are {', '.join(tools)} and onnxoptimizer:PASS"
        )
    return _NamedTool(tools[tool], f"{tool}:{option}" if option else tool)


def _imported(name: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import, and the other tools import that
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise PassError(f"{package} is not installed; `pip install {package}` adds it") from error


def _onnxoptimizer(only: str, proto: ModelProto) -> ModelProto:
    tool = _imported("onnxoptimizer")
    if only and only not in tool.get_available_passes():
        raise PassError(f"there is no such pass; it has {', '.join(tool.get_available_passes())}")
    return tool.optimize(proto, [only] if only else None)


def _onnxruntime(level: str, proto: ModelProto) -> ModelProto:
    import onnx

    runtime = _imported("onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        options = runtime.SessionOptions()
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "optimised.onnx")), 3
        runtime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
