"""The passes of onnx-ir, the rules of onnxscript and the functions of graphsurgeon, as passes of a run.

No library is imported to recognise its objects: whoever made one has imported it.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from passlens.engine.debug.recording.other_tools import OtherTool, ToolPipeline
from passlens.engine.ir import Module
from passlens.engine.rewrite import Pass

if TYPE_CHECKING:
    from onnx import ModelProto

_IR, _SURGEON, _REWRITER = "onnx_ir", "onnx_graphsurgeon", "onnxscript.rewriter"


def as_tool(member: Any, name: str = "") -> Pass | None:
    """Another library's pass, rule or function as a pass. None if it is none of those."""
    if inspect.isclass(member) and issubclass(member, _class(f"{_IR}.passes", "PassBase")):
        member = member()
    if _is_ir_pass(member):
        return _ir_pass(member, name, [])
    if _is_rule(member):
        rules = member if isinstance(member, _class(_REWRITER, "RewriteRuleSet")) else [member]
        rewrite = partial(import_module(_REWRITER).rewrite, pattern_rewrite_rules=rules)
        return OtherTool(partial(_through_ir, rewrite), getattr(member, "name", None) or name or type(member).__name__)
    if not callable(member):
        return None
    through = {_IR: _through_ir, _SURGEON: _through_surgeon}.get(_library_of(member), _through_proto)
    doc = member.__doc__ if inspect.isfunction(member) else None
    return OtherTool(partial(through, member), name or getattr(member, "__name__", "function"), doc)


def expect_graphs_in(names: Mapping[str, Any]) -> None:
    """A file whose functions take a `graph` need not name graphsurgeon, so it is imported here."""
    own = (each for each in names.values() if inspect.isfunction(each) and each.__module__ == names["__name__"])
    if any(each.__code__.co_varnames[: each.__code__.co_argcount][:1] == ("graph",) for each in own):
        with suppress(ImportError):
            import_module(_SURGEON)


def tools_in(names: Mapping[str, Any]) -> list[Pass]:
    """What a Python file holds: its passes and rules, or else the classes of passes, or else the functions, it defines.

    A pass or a rule that is part of another is left to that one.
    """
    public = {name: each for name, each in names.items() if not name.startswith("_")}
    objects = {name: each for name, each in public.items() if _is_ir_pass(each) or _is_rule(each)}
    inner = {id(part) for each in objects.values() for part in _parts(each)}
    own = {name: each for name, each in public.items() if getattr(each, "__module__", "") == names["__name__"]}
    base = _class(f"{_IR}.passes", "PassBase")
    found = (
        {name: each for name, each in objects.items() if id(each) not in inner}
        or {name: each for name, each in own.items() if inspect.isclass(each) and issubclass(each, base)}
        or {name: each for name, each in own.items() if inspect.isfunction(each) and _library_of(each)}
    )
    return [tool for name, each in found.items() if (tool := as_tool(each, name))]


def as_proto(model: Any) -> Any:
    """A model of onnx-ir or a graph of graphsurgeon as a ModelProto. Anything else stays as it is."""
    if isinstance(model, _class(f"{_IR}.passes", "PassResult")):
        model = model.model
    if isinstance(model, _class(_IR, "Model")):
        ir = import_module(_IR)
        weights = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
        is_external = any(isinstance(tensor, ir.ExternalTensor) for tensor in weights)
        return ir.to_proto(ir.external_data.load_to_model(model.clone()) if is_external else model)
    return import_module(_SURGEON).export_onnx(model) if isinstance(model, _class(_SURGEON, "Graph")) else model


class _PassManager(ToolPipeline):
    """A PassManager of onnx-ir, opened: it repeats its passes for as long as they report a change."""

    def __init__(self, manager: Any, name: str, reports: list[bool]) -> None:
        super().__init__([_ir_pass(each, "", reports) for each in manager.passes], name)
        vars(self).update(rounds=getattr(manager, "steps", 1), stops_early=getattr(manager, "early_stop", False))
        vars(self).update(reports=lambda: reports)

    def transform(self, module: Module) -> None:
        own = vars(self)
        for _ in range(own["rounds"]):
            known = len(own["reports"]())
            super().transform(module)
            if own["stops_early"] and not any(own["reports"]()[known:]):
                return


def _ir_pass(pass_: Any, name: str, reports: list[bool]) -> Pass:
    """`reports` gets, from each pass that runs, whether it says that it changed the model."""
    passes = import_module(f"{_IR}.passes")
    if type(pass_).call in (passes.Sequential.call, passes.PassManager.call):
        return _PassManager(pass_, name or type(pass_).__name__, reports)

    def call(model: Any) -> Any:
        result = pass_(model)
        reports.append(bool(result.modified))
        return result

    return OtherTool(partial(_through_ir, call), type(pass_).__name__, type(pass_).__doc__)


def _through_proto(function: Callable[[Any], Any], proto: ModelProto) -> Any:
    return as_proto(function(proto))


def _through_ir(function: Callable[[Any], Any], proto: ModelProto) -> Any:
    return _through(import_module(_IR).from_proto, function, proto)


def _through_surgeon(function: Callable[[Any], Any], proto: ModelProto) -> Any:
    return _through(import_module(_SURGEON).import_onnx, function, proto)


def _through(read: Callable[[ModelProto], Any], function: Callable[[Any], Any], proto: ModelProto) -> Any:
    """What the library's own reading and writing change is no work of the function's, and makes no step alone."""
    model = read(proto)
    untouched = as_proto(model)
    result = function(model)
    made = as_proto(model if result is None else result)
    return proto if made == untouched else made


def _library_of(function: Callable[..., Any]) -> str:
    """The library whose model a function takes, by the annotation or the name of its one parameter, or else ""."""
    try:
        first, *others = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    if any(each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in others):
        return ""
    kind = first.annotation
    with suppress(Exception):  # an annotation may name what only a type checker imports
        kind = inspect.signature(function, eval_str=True).parameters[first.name].annotation
    for library, name in (_IR, "Model"), (_SURGEON, "Graph"), ("onnx", "ModelProto"):
        if kind is _class(library, name):
            return library
    converts = "import_onnx" in getattr(getattr(function, "__code__", None), "co_names", ())
    if first.name == "graph" and _SURGEON in sys.modules and not converts:
        return _SURGEON
    return "onnx" if first.name in ("model", "proto") else ""


def _parts(whole: Any) -> list[Any]:
    """The passes and rules inside a pass or a set of rules, at any depth."""
    parts = getattr(whole, "passes", None) or getattr(whole, "rules", [])
    parts = [parts] if _is_rule(parts) else parts if isinstance(parts, list | tuple) else []
    return [each for part in parts for each in (part, *_parts(part))]


def _is_ir_pass(member: Any) -> bool:
    return isinstance(member, _class(f"{_IR}.passes", "PassBase"))


def _is_rule(member: Any) -> bool:
    return isinstance(member, (_class(_REWRITER, "RewriteRule"), _class(_REWRITER, "RewriteRuleSet")))


def _class(module: str, name: str) -> Any:
    """A class of a library that is imported. Otherwise the empty tuple, of which nothing is an instance."""
    return getattr(sys.modules.get(module), name, ())
