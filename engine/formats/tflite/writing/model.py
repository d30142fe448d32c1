"""A whole model: a subgraph for each signature, with its inputs, outputs and variables, and the metadata."""

from __future__ import annotations

import re
from collections.abc import Sequence

from passlens.engine.errors import ExportError
from passlens.engine.formats.first_order import first_order
from passlens.engine.formats.signatures import signatures_of
from passlens.engine.formats.tflite import marks
from passlens.engine.formats.tflite.calls import BuiltinCall, Constant, HashTable
from passlens.engine.formats.tflite.keeping import PLAN_METADATA
from passlens.engine.formats.tflite.runtimes import kernels_for
from passlens.engine.formats.tflite.writing.planning import BuiltinPlanner, SubgraphPlan
from passlens.engine.formats.tflite.writing.records import (
    WrittenModel,
    WrittenSignature,
    WrittenSubgraph,
    WrittenTensor,
)
from passlens.engine.formats.tflite.writing.subgraphs import SubgraphWriter, flat
from passlens.engine.ir import ANY, MAIN, Dim, Module, Ref, Refusal, TensorType, Var, dtypes, types
from passlens.engine.ir.annotations import OFFLINE_PLAN, SIGNATURE_RESULTS
from passlens.engine.ir.names import Namespace, numbered_outputs
from passlens.engine.targets import target_of

#: Metadata that refers to tensors or operators by their indices, which writing changes.
_INDEXED = {
    PLAN_METADATA, "ONE_execution_plan_table", "ONE_op_table", "ONE_source_table", "debug_metadata",
    "model_control_dependencies",
}  # fmt: skip
_WAYS_OUT = "Extract cuts a model before or after such a node, and a rule of your own can replace it"
_DEFAULT_SIGNATURE = "serving_default"


def written_model(module: Module, is_circle: bool) -> WrittenModel:
    module = first_order(module)
    model, planner, keys = WrittenModel(is_circle), BuiltinPlanner(module, is_circle), signatures_of(module)
    functions = {name: module.function(name) for name in (MAIN, *keys)}
    plans = {name: planner.plan(function) for name, function in functions.items()}
    if planner.refused:
        raise ExportError(_complaint(planner))
    entries = [_Entry(model, module, name, plan) for name, plan in plans.items()]
    initialiser = _initialiser(model, planner, entries)
    for name, entry in zip(functions, entries, strict=True):
        entry.write(initialiser)
        if name in keys or not entry.was_subgraph:
            model.signatures.append(entry.signature(keys.get(name, _DEFAULT_SIGNATURE)))
    for graph in model.subgraphs:
        _name_the_rest(graph)
    _refuse_what_the_runtime_lacks(model, module)
    model.description = "passlens"
    for node in (function.node for function in functions.values()):
        model.description = marks.DESCRIPTION.of(node) or model.description
        model.attached = marks.ATTACHED.of(node) or model.attached
        model.metadata += [each for each in marks.FILE_METADATA.of(node) or () if each[0] not in _INDEXED]
    # Some releases of Micro would give the tensors of every subgraph the offsets of the first.
    if OFFLINE_PLAN.of(module.main.node) and len(model.subgraphs) == 1:
        from passlens.engine.formats.tflite.writing.offline_plan import offline_plan

        model.metadata.append((PLAN_METADATA, offline_plan(module, model)))
    return model


def _refuse_what_the_runtime_lacks(model: WrittenModel, module: Module) -> None:
    """The forms have checked each node. This is for the rest: inputs, outputs, and builtins that a file had."""
    runtime = kernels_for(target_of(module))
    for graph in model.subgraphs:
        calls = (each.call for each in graph.operators if each.call.custom is None)
        if lacking := sorted({call.name for call in calls if not runtime.has(call.name)}):
            raise ExportError(f"{runtime.title} has no {', '.join(lacking)}. {_WAYS_OUT}")
        for index, tensor in enumerate(graph.tensors) if runtime.title else ():
            if tensor.data is None and (fault := _unplannable(tensor, graph) or runtime.objection(graph, index)):
                raise ExportError(f"{runtime.title} cannot plan the tensor {tensor.name}, which {fault}")


def _unplannable(tensor: WrittenTensor, graph: WrittenSubgraph) -> str:
    if tensor.signature:
        options = " ".join(f"--dim {name}={size}" for name, size in graph.first_sizes.items())
        return f"has an open size; fix the sizes, as with {options}" if options else "has an open size"
    if tensor.shape is None:
        return "has no fixed rank"
    return "is empty" if 0 in tensor.shape else ""


def obstacles(module: Module, is_circle: bool) -> list[str]:
    """Why the module cannot be written, as a sentence for each kind of node."""
    planner = BuiltinPlanner(module := first_order(module), is_circle)
    for name in (MAIN, *signatures_of(module)):
        planner.plan(module.function(name))
    return _reasons(planner)


def _reasons(planner: BuiltinPlanner) -> list[str]:
    kinds: dict[tuple[str, str], list[tuple[Ref, Refusal]]] = {}
    for id in sorted(planner.refused, key=planner.places.__getitem__):
        ref, refusal = planner.module[id], planner.refused[id]
        kinds.setdefault((ref.op.label, refusal.condition.template), []).append((ref, refusal))
    return [
        f"{ref}{f' and {len(others)} more like it' if others else ''}: {refusal}{_advice(ref, refusal)}"
        for (ref, refusal), *others in kinds.values()
    ]


def _advice(ref: Ref, refusal: Refusal) -> str:
    tensors = [each for x in (ref, *ref.operands) for each in types.tensors_in(x.type)]
    if any(each.dtype == dtypes.FLOAT64 for each in tensors):
        return ". The pass ComputeInFloat32(doubles=true) gives up float64"
    is_open = any(getattr(x.type, "static_shape", ()) is None for x in ref.module.inputs)
    could_help = is_open and any(each.static_shape is None for each in tensors) and "may help" not in str(refusal)
    return ". Fixing the sizes of the inputs may help" if could_help else ""


def _complaint(planner: BuiltinPlanner) -> str:
    lines = "".join(f"\n  {reason}" for reason in _reasons(planner))
    format_ = "Circle" if planner.is_circle else "TFLite"
    if runtime := kernels_for(target_of(planner.module)).title:
        format_ += f" for {runtime}"
    return f"the model cannot be written as {format_}. No builtin gives:{lines}\n{_WAYS_OUT}"


class _Entry:
    """The subgraph of `main` or of another signature."""

    def __init__(self, model: WrittenModel, module: Module, name: str, plan: SubgraphPlan) -> None:
        self._function, self._plan = (function := module.function(name)), plan
        self._params = {ref.node.value_name: ref for ref in function.operands[:-1]}
        self.was_subgraph = (title := marks.SUBGRAPH.of(function.node)) is not None
        results = [each.name for each in module.info.outputs] if name == MAIN else SIGNATURE_RESULTS.of(function.node)
        count = len(list(types.tensors_in(function.operands[-1].type)))
        self._results = list(results or numbered_outputs(count or 1))
        #: The container and the name of each variable, and the input and the output that stand for it.
        self.variables = [
            ((container, shared), self._params[before], after)
            for container, shared, before, after in marks.VARIABLES.of(function.node) or ()
            if before in self._params and after in self._results
        ]
        self._writer = SubgraphWriter(model, module, name if title is None else title, sizes := self._first_sizes())
        self._writer.graph.first_sizes = sizes
        self._writer.graph.function = function.id

    def _first_sizes(self) -> dict[str, int]:
        """What each open size is until an input is resized: what the file had, or else 1."""
        shapes, bound = dict(marks.FIRST_SHAPES.of(self._function.node) or ()), dict[str, Dim]()
        for name, ref in self._params.items():
            if isinstance(type_ := ref.type, TensorType) and type_.shape:
                default = ref.as_a(Var).default
                first = shapes.get(name) or (default.shape if default else [1] * len(type_.shape))
                if len(first) == len(type_.shape):
                    bound = types.bind_sizes(type_, type_.with_shape(first)) | bound
        return {name: size for name, size in bound.items() if isinstance(size, int)}

    def write(self, initialiser: int | None) -> None:
        writer, graph = self._writer, self._writer.graph
        states = {ref.id for _, ref, _ in self.variables}
        for ref in self._function.operands[:-1]:
            if (default := ref.as_a(Var).default) and not self.was_subgraph:  # ONNX's weights that may be overridden
                writer.values[ref.id] = writer.constant(default, ref.node.value_name)
            elif ref.id not in states:
                writer.take([ref.id])
        if initialiser is not None:
            writer.emit(BuiltinCall("CALL_ONCE", (), {"init_subgraph_index": initialiser}))
        handles = [writer.operand(_handle(key)) for key, _, _ in self.variables]
        for handle, (_, ref, _) in zip(handles, self.variables, strict=True):
            if ref.user_count > 1:
                writer.values[ref.id] = writer.tensors_for(ref)
                (read,) = writer.emit(BuiltinCall("READ_VARIABLE", ()), flat(writer.values[ref.id]), [handle])
                if (tensor := graph.tensors[read]).signature:  # LiteRT resizes the result only if it has no shape
                    tensor.shape = tensor.signature = None
        values = flat(writer.run(self._plan)[0])
        if len(values) != len(self._results):
            self._results = numbered_outputs(len(values))
        outputs = dict(zip(self._results, values, strict=True))
        for handle, (_, ref, after) in zip(handles, self.variables, strict=True):
            if (index := outputs.pop(after)) != writer.values.get(ref.id):
                writer.emit(BuiltinCall("ASSIGN_VARIABLE", ()), [], [handle, index])
        for name, index in outputs.items():
            graph.outputs.append(self._output(name, index))
        count, needing = marks.STATEFUL.of(self._function.node) or (0, ())
        kept = sum(operator.call.name in marks.HIDE_STATE for operator in graph.operators)
        if kept < count and set(needing) <= set(self._results):
            raise ExportError(
                "a pass has changed an RNN or an SVDF, which would lose the state that it keeps from call to call; "
                "run the pipeline with the target tflite or circle, for which the presets leave these whole"
            )

    def _output(self, name: str, index: int) -> int:
        """The tensor of an output. A value that already has another name that counts is copied."""
        graph = self._writer.graph
        tensor = graph.tensors[index]
        if index in graph.inputs or index in graph.outputs or (tensor.data and not self.was_subgraph):
            # The reader numbers an output that the file lists twice.
            is_repeat = self.was_subgraph and re.fullmatch(rf"{re.escape(tensor.name)}_\d+", name)
            if not tensor.data and (tensor.name == name or (is_repeat and index in graph.outputs)):
                return index
            index = self._writer.copy(index, self._function.operands[-1])
        graph.tensors[index].name = name
        return index

    def signature(self, key: str) -> WrittenSignature:
        graph, node = self._writer.graph, self._function.node

        def named(indices: list[int], aliases: Sequence[tuple[str, str]] | None) -> list[tuple[str, int]]:
            by_name = {graph.tensors[index].name: index for index in indices}
            kept = [(alias, by_name[name]) for alias, name in aliases or () if name in by_name]
            names, listed = Namespace(alias for alias, _ in kept), {index for _, index in kept}
            return kept + [(names.claim(name), index) for name, index in by_name.items() if index not in listed]

        inputs, outputs = marks.INPUT_ALIASES.of(node), marks.OUTPUT_ALIASES.of(node)
        return WrittenSignature(key, self._writer.index, named(graph.inputs, inputs), named(graph.outputs, outputs))


def _handle(key: tuple[str, str]) -> BuiltinCall:
    return BuiltinCall("VAR_HANDLE", (), {"container": key[0], "shared_name": key[1]}, (ANY,))


def _initialiser(model: WrittenModel, planner: BuiltinPlanner, entries: Sequence[_Entry]) -> int | None:
    """The subgraph that gives the variables their first values and fills the hash tables, if there are any."""
    first = {key: value for entry in entries for key, ref, _ in entry.variables if (value := ref.as_a(Var).default)}
    operands = (each for step in planner.originals.values() if step.call for each in step.call.operands)
    tables = dict.fromkeys(each for each in operands if isinstance(each, HashTable))
    if not first and not tables:
        return None
    writer = SubgraphWriter(model, planner.module, "initialise", {})
    for table in tables:
        writer.emit(BuiltinCall("HASHTABLE_IMPORT", (table, *map(Constant, table))))
    for key, value in first.items():
        writer.emit(BuiltinCall("ASSIGN_VARIABLE", (_handle(key), Constant(value))))
    return writer.index


def _name_the_rest(graph: WrittenSubgraph) -> None:
    """Make the tensors' names unique. Those of inputs and outputs stay as they are."""
    fixed = {*graph.inputs, *graph.outputs} if graph.function else set()
    names = Namespace(graph.tensors[index].name for index in fixed)
    makers = {index: operator.call.name.lower() for operator in graph.operators for index in operator.outputs}
    others = [(index, tensor) for index, tensor in enumerate(graph.tensors) if index not in fixed]
    for index, tensor in sorted(others, key=lambda pair: not pair[1].name):
        tensor.name = names.claim(tensor.name) if tensor.name else names.numbered(makers.get(index, "constant"))
