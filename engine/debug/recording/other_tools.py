"""Work that passlens did not do, as a step of a run: another optimiser's, or whatever made a second file."""

from __future__ import annotations

import copy
import importlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from passlens.engine.debug.comparing.matching import Matching
from passlens.engine.debug.recording.local_changes import LocalChanges, refuse_skip
from passlens.engine.debug.recording.ort_optimisers import LEVELS, OTHERS, optimised, optimisers_up_to
from passlens.engine.debug.recording.source import REQUESTED
from passlens.engine.debug.recording.tool_files import proto_of, read_result, temporary_file
from passlens.engine.errors import ModelError, PassError, PasslensError, ToolCrash
from passlens.engine.ir import ABSENT, Const, Module, Transaction, TupleType, sizes, types
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.rewrite import ROUNDING, Pass, Sequential

if TYPE_CHECKING:
    from onnx import ModelProto

Optimiser: TypeAlias = Callable[["ModelProto"], Any]

_EACH = "each"
_FOLDING = "fold_constants"


class Replacement(Pass):
    """A pass that replaces the module with another, in steps whose lineage is inferred."""

    fidelity = ROUNDING
    inferred = True

    def __init__(self, make: Callable[[Module], Module | None], name: str, is_a_tools_pass: bool = False) -> None:
        """`make` gives None to leave the module.

        A tool's pass makes a step for each local change, and one even if the two modules read alike.
        """
        vars(self).update(make=make, name=name, is_a_tools_pass=is_a_tools_pass)

    def transform(self, module: Module) -> None:
        other, is_split = vars(self)["make"](module), vars(self)["is_a_tools_pass"]
        if other is None or (module.recorder and not module.recorder.allows(self.name, ABSENT)):
            return
        with PAUSE.held():
            matching = Matching(module, other)
        rule, matched = self.name, list[int]()
        if not is_split and matching.is_identity and _signature(module) == _signature(other):
            module.file = other.file
            return
        if is_split:
            with PAUSE.held():
                changes = LocalChanges(matching)
                if last := changes.commit_all_but_last():
                    rule, matched = last.rule, last.matched
                matching.pairs = changes.lineage()
            refuse_skip(module, rule, ABSENT)
        commits = module.commits
        try:
            _adopt(module, other, matching, rule, matched)
        finally:  # the run may stop at this step
            if module.commits != commits:
                module.file = other.file

    def __str__(self) -> str:
        return self.name


class OtherTool(Replacement):
    """Another optimiser as a pass: a function from ModelProto to ModelProto.

    If it returns None, it changed its argument.
    """

    def __init__(self, optimise: Optimiser, name: str = "", doc: str | None = None) -> None:
        """`doc` is the docstring of the tool's own pass or function."""
        name = name or getattr(optimise, "__name__", "function")
        super().__init__(partial(_through_onnx, optimise), name, is_a_tools_pass=True)
        vars(self).update(summary=(doc or "").strip().partition("\n")[0] or "A pass of another tool.")


class ToolPipeline(Sequential):
    """Several passes of other tools under one name. Each makes steps of its own."""

    fidelity = ROUNDING
    inferred = True
    #: The Python file that they came from.
    path: ClassVar[Path | None]

    def __init__(self, passes: Sequence[Pass], name: str, path: Path | None = None) -> None:
        super().__init__(passes, name)
        vars(self).update(path=path)

    def __str__(self) -> str:
        return self.name


class NamedTool(OtherTool):
    """A pass of an installed optimiser, such as onnxsim."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedTool) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


def _through_onnx(optimise: Optimiser, module: Module) -> Module | None:
    given = proto_of(module, REQUESTED.get().weights_folder)
    if (result := _result(optimise, given)) == given:
        return None
    try:
        return read_result(temporary_file(result))
    except ModelError as error:
        raise ToolCrash(f"its result is not a valid model: {error}") from error


def _result(optimise: Optimiser, given: ModelProto) -> ModelProto:
    from onnx import ModelProto

    proto = copy.deepcopy(given)
    try:
        result = optimise(proto)
    except (PasslensError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise ToolCrash(f"it raised {type(error).__name__}: {error}") from error
    if result is not None and not isinstance(result, ModelProto):
        raise PassError(f"it returned a {type(result).__name__}, not a ModelProto")
    return proto if result is None else result


@PAUSE.held()
def _adopt(module: Module, other: Module, matching: Matching, rule: str, matched: list[int]) -> None:
    """Make `module` the program that `other` is, in one transaction that says which node seems to be which."""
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
    b.next_id, b.info, b.matched = other.next_id + offset, other.info, matched
    b.derived_from = {new + offset: old for new, old in matching.pairs.items()}
    for name in {**module.functions, **other.functions}:
        b.define(name, b[other.functions[name] + offset] if name in other.functions else None)
    b.commit()


def _signature(module: Module) -> object:
    inputs = [(ref.node.value_name, types.map_sizes(ref.type, lambda _: types.UNSIZED)) for ref in module.inputs]
    return inputs, [output.name for output in module.info.outputs], module.info.opset


def find_optimiser(name: str) -> Pass:
    """Another tool by the name that it has in a pipeline. It is imported when it runs."""
    tool, _, option = name.lower().replace(".", ":").partition(":")
    tool = tool.replace("_", "-")
    tools: dict[str, Optimiser] = {
        "onnxsim": lambda proto: _imported("onnxsim").simplify(proto)[0],
        "onnxslim": lambda proto: _imported("onnxslim").slim(proto),
        "onnxscript": lambda proto: _imported("onnxscript.optimizer").optimize(proto),
        "onnxoptimizer": partial(_onnxoptimizer, option),
        **{spelling: partial(_onnxruntime, spelling, "") for spelling in LEVELS},
    }
    if option == _EACH and tool in _OPENED:
        return ToolPipeline(_OPENED[tool](), f"{tool}:{_EACH}")
    if tool in LEVELS and option:
        only = _ort_optimiser(tool, option)
        return NamedTool(partial(_onnxruntime, tool, only), f"{tool}:{only}")
    if tool == "onnxsim" and option:
        return NamedTool(partial(_onnxsim, option), f"{tool}:{option}")
    if tool not in tools or (option and tool != "onnxoptimizer"):
        known = f"{', '.join(tools)}; all but onnxslim and onnxscript take :PASS or :each"
        raise PassError(f"there is no optimiser called {name[:80]}; there are {known}")
    return NamedTool(tools[tool], f"{tool}:{option}" if option else tool)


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


def _onnxoptimizer_passes() -> list[Pass]:
    names = _imported("onnxoptimizer").get_fuse_and_elimination_passes()
    return [find_optimiser(f"onnxoptimizer:{name}") for name in names]


def _onnxsim(only: str, proto: ModelProto) -> ModelProto:
    """One of onnxsim's optimisers, or its constant folding."""
    tool, names = _imported("onnxsim"), _onnxsim_optimisers()
    if only == _FOLDING:
        return tool.simplify(proto, perform_optimization=False)[0]
    if only not in names:
        raise PassError(f"there is no such pass; it has {', '.join([_FOLDING, *names])}")
    others = [name for name in names if name != only]
    result = tool.simplify(proto, skipped_optimizers=others, skip_constant_folding=True)[0]
    return proto if result.graph == proto.graph else result  # it notes its options in the metadata of every result


def _onnxsim_optimisers() -> list[str]:
    return _imported("onnxsim.onnx_simplifier").C._list_optimizers()  # as its --list-default-optimizers does


def _onnxsim_passes() -> list[Pass]:
    return [find_optimiser(f"onnxsim:{name}") for name in (_FOLDING, *_onnxsim_optimisers(), _FOLDING)]


def _onnxruntime(level: str, only: str, proto: ModelProto) -> ModelProto:
    return optimised(_imported("onnxruntime"), level, only, proto)


def _ort_optimiser(level: str, spelled: str) -> str:
    names = [OTHERS, *optimisers_up_to(level)]
    if found := next((name for name in names if name.lower() == spelled), None):
        return found
    raise PassError(f"{level} has no optimiser called {spelled[:80]}; it has {', '.join(names)}")


def _ort_passes(last: str) -> list[Pass]:
    """Each level begins with what it does unasked, so that this is not put down to a named optimiser."""
    levels = list(LEVELS)[: list(LEVELS).index(last) + 1]
    return [find_optimiser(f"{level}:{name}") for level in levels for name in (OTHERS, *LEVELS[level].optimisers)]


#: The tools that `TOOL:each` opens into their own passes.
_OPENED: dict[str, Callable[[], list[Pass]]] = {
    "onnxoptimizer": _onnxoptimizer_passes,
    "onnxsim": _onnxsim_passes,
    **{level: partial(_ort_passes, level) for level in LEVELS},
}
