"""Writing lowered graphs as ONNX messages: names, constants, types and local functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from passlens.engine.errors import ExportError
from passlens.engine.formats.onnx import metadata, wire
from passlens.engine.formats.onnx.lowering import LoweredGraph, LoweredNode, Lowering
from passlens.engine.formats.onnx.schemas import schema_of
from passlens.engine.formats.onnx.versions import set_versions
from passlens.engine.formats.onnx.weights_out import WeightStream
from passlens.engine.formats.onnx.wrong_inference import is_inferred_wrongly
from passlens.engine.ir import ANY, Const, Module, Ref, TensorType, Type
from passlens.engine.ir.annotations import DOC_STRING, METADATA, OUTPUT_NAMES
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.ir.module import reachable
from passlens.engine.ir.names import Namespace, numbered_outputs
from passlens.engine.ops import Unknown
from passlens.engine.ops.common.layout_operators import has_layout
from passlens.engine.ops.onnx import protos

# The first opset whose Constant takes every element type.
_ANY_CONSTANT = 9


class OnnxWriter:
    """Writes one module. `model` is the result, and `weights` holds the data of its large tensors."""

    def __init__(self, module: Module, opset: int | None) -> None:
        refuse_broken(module)
        self.opset = metadata.checked_opset(module.info.opset if opset is None else opset)
        if any(has_layout(node.op) for node in module.nodes.values()):
            from passlens.engine.layout import in_onnx_order

            module = in_onnx_order(module)
        self.lowering = Lowering(module, self.opset)
        self.weights = WeightStream()
        self.model = model = metadata.opened(module.info)
        self.domains: dict[str, int] = {}
        self._headers = {(f.domain, f.name): f for f in ModelProto(functions=model.functions).functions}
        self._function_names = Namespace()
        self._written: dict[LoweredGraph, FunctionProto] = {}
        self._variants: dict[tuple[str, str], dict[bytes, FunctionProto]] = {}
        declarations = metadata.Declarations(model.graph, [value.type for value in self.lowering.main.inputs])
        self.states_shapes = not any(is_inferred_wrongly(step, self.opset) for step in self.lowering.steps)
        del model.functions[:], model.graph.input[:], model.graph.output[:], model.graph.value_info[:]
        if not module.info.envelope:
            model.producer_name = "passlens"
        main, outputs = self.lowering.main, [output.name for output in module.info.outputs]
        if len(outputs) != len(main.results):
            outputs = numbered_outputs(len(main.results))
        _Root(self, declarations).write_main(main, model.graph, outputs)
        set_versions(model, self.lowering, self.domains)
        for function in model.functions:
            function.opset_import.extend(model.opset_import)

    @cached_property
    def read_by_branches(self) -> set[int]:
        """The values from which a node in a branch or a loop body is computed."""
        outer = set(map(id, self.lowering.main.steps))
        sources = {value.id: step.node.inputs for step in self.lowering.steps for value in step.outputs}
        read = [value for step in self.lowering.steps if id(step) not in outer for value in step.node.inputs]
        return reachable((x.id for x in read if x), lambda id: (x.id for x in sources.get(id, ()) if x))

    def function(self, step: LoweredNode, graph: LoweredGraph) -> FunctionProto:
        """The local function that a step calls. Specialisations that came out the same are one function again."""
        if graph not in self._written:
            key = step.domain, step.node.op_type
            function = FunctionProto(domain=step.domain, name=step.node.op_type, attribute=sorted(step.node.attrs))
            if original := self._headers.get(key):
                function.MergeFrom(FunctionProto(doc_string=original.doc_string or None))
                function.metadata_props.extend(original.metadata_props)
            _Root(self, metadata.Declarations(GraphProto())).write_function(graph, function)
            variants = self._variants.setdefault(key, {})
            self._written[graph] = variants.setdefault(function.SerializeToString(), function)
            if self._written[graph] is function:
                # Not an overload, which ONNX Runtime ignores on a call inside a function.
                function.name = self._function_names.claim(f"{step.domain}.{function.name}")[len(step.domain) + 1 :]
                self.model.functions.append(function)
        return self._written[graph]


class _Root:
    """The main graph or a function, with the graphs inside it. They share their constants and their names."""

    def __init__(self, writer: OnnxWriter, declarations: metadata.Declarations) -> None:
        self._writer, self._declarations = writer, declarations
        self._name_of = writer.lowering.name_of
        self._space = Namespace()
        self._names: dict[int, str] = {}
        self._read: set[int] = set()

    def write_main(self, graph: LoweredGraph, target: GraphProto, outputs: Sequence[str]) -> None:
        names, declarations = self._names, self._declarations
        for value in graph.inputs:
            names[value.id] = self._space.claim(self._name_of(value) or "input")
        named: dict[tuple[int, str], str] = {(value.id, names[value.id]): names[value.id] for value in graph.inputs}
        for value, wanted in zip(graph.results, outputs, strict=True):
            if (value.id, wanted) not in named:
                named[value.id, wanted] = self._space.claim(wanted)
                if not self._could_mislead(value):
                    names.setdefault(value.id, named[value.id, wanted])
        constants = self._constants(graph, graph.results)
        self._name_all([*self._outputs(graph), *constants])
        resized = declarations.are_resized((names[value.id], value.type) for value in graph.inputs)
        for value in graph.inputs:
            declarations.write(target.input, names[value.id], value.type, resized)
            if default := getattr(value.op, "default", None):
                self._tensor(target.initializer.add(), default, names[value.id])
        for value in constants:
            self._tensor(target.initializer.add(), value.tensor, names[value.id], value.node.annotations)
        self._steps(graph, target, set(named.values()))
        for (id, _), name in named.items():
            if names[id] != name:
                target.node.add(op_type="Identity", input=[names[id]], output=[name], doc_string=metadata.RESULT_COPY)
        for value, wanted in zip(graph.results, outputs, strict=True):
            name = named[value.id, wanted]
            type_ = self._stated(value) if name in declarations and not resized else value.type
            declarations.write(target.output, name, type_, resized)
        target.name = target.name or graph.name

    def _could_mislead(self, result: Ref) -> bool:
        """Whether an output needs a copy to bear its declared rank, which nothing proves.

        Runtimes infer the nodes that read it from that rank, and refuse the model if one in a branch needs another.
        """
        if type(result.type) is not TensorType or result.type.shape is not None:
            return False
        return result.id in self._writer.read_by_branches

    def write_function(self, graph: LoweredGraph, target: FunctionProto) -> None:
        constants = self._constants(graph, graph.results)
        self._name_all([*graph.inputs, *self._outputs(graph), *constants])
        target.input.extend(self._names[value.id] for value in graph.inputs)
        for value in constants:
            self._constant_node(target, value, self._names[value.id])
        target.output.extend(self._result_names(graph, constants))
        self._steps(graph, target, None)
        self._copy_results(graph, target.output, target)

    def _write_inner(self, graph: LoweredGraph, target: GraphProto) -> None:
        own = [value for value in (*graph.inputs, *self._outputs(graph)) if value.id not in self._names]
        self._name_all(own)
        target.name = graph.name or "graph"
        for value in graph.inputs:
            # Runtimes need the ranks of a Loop's counter and condition.
            type_ = value.type if graph.loop and value in graph.inputs[:2] else self._stated(value)
            self._declarations.write(target.input, self._names[value.id], type_)
        results = self._result_names(graph)
        self._steps(graph, target, set(results))
        self._copy_results(graph, results, target)
        stated = list(map(self._stated, graph.results))
        for type_, name in zip(graph.loop.as_stated(stated) if graph.loop else stated, results, strict=True):
            self._declarations.write(target.output, name, type_)
        # A graph beside this one may use the same names.
        self._space.taken -= {self._names[value.id] for value in own}.union(results)

    def _stated(self, value: Ref) -> Type:
        """The type that is written for an inner value."""
        type_ = value.node.type
        return type_ if self._writer.states_shapes or type(type_) is not TensorType else type_.with_shape(None)

    def _result_names(self, graph: LoweredGraph, also_made: Iterable[Ref] = ()) -> list[str]:
        """The names of a graph's results.

        Each result must come from a node of its own in that very graph, so some need a new name and a copy.
        """
        unused = {value.id for value in also_made} | {value.id for step in graph.steps for value in step.outputs}
        names = []
        for value in graph.results:
            made_here = value.id in unused
            names.append(self._names[value.id] if made_here else self._space.claim(self._name_of(value) or "result"))
            unused.discard(value.id)
        return names

    def _copy_results(self, graph: LoweredGraph, names: Sequence[str], target: GraphProto | FunctionProto) -> None:
        for value, name in zip(graph.results, names, strict=True):
            if name == self._names.get(value.id):
                continue
            if self._is_written_in_place(value):
                self._constant_node(target, value, name)
            else:
                target.node.add(op_type="Identity", input=[self._names[value.id]], output=[name])
            target.node[-1].doc_string = metadata.RESULT_COPY

    def _is_written_in_place(self, result: Ref) -> bool:
        return result.is_const and result.tensor.nbytes < wire.LARGE and self._writer.opset >= _ANY_CONSTANT

    def _constants(self, graph: LoweredGraph, results: Iterable[Ref]) -> list[Ref]:
        """The constants that are read in and under a graph. This also notes every value that is read."""
        read: list[Ref | None] = []
        graphs = [graph]
        for current in graphs:
            for step in current.steps:
                read += step.node.inputs
                graphs += [value for value in step.node.attrs.values() if type(value) is LoweredGraph]
            read += [value for value in current.results if not self._is_written_in_place(value)]
        found = {value.id: value for value in (*read, *results) if value}
        self._read = set(found)
        return [value for value in found.values() if isinstance(value.node.op, Const)]

    def _outputs(self, graph: LoweredGraph) -> Iterator[Ref]:
        """The values that steps make, but for optional ones that the file left out and that nothing reads."""
        for step in graph.steps:
            written = OUTPUT_NAMES.of(step.origin.node) or ()
            for index, value in enumerate(step.outputs):
                if index >= len(written) or written[index] or value.id in self._read:
                    yield value

    def _name_all(self, values: Sequence[Ref]) -> None:
        """Name the values that have a name first, so that no made-up name takes theirs."""
        names, space, later = self._names, self._space, []
        for value in values:
            if value.id not in names:
                if (wanted := self._name_of(value)) in space.taken:
                    later.append((value.id, wanted or value.node.op.label.lower()))
                else:
                    names[value.id] = space.claim(wanted)
        names.update((id, space.claim(wanted)) for id, wanted in later)

    def _steps(self, graph: LoweredGraph, target: Any, described: set[str] | None) -> None:
        """Write the nodes and, unless `described` is None, the types of the values that are not in it."""
        names, node_names, declarations = self._names, Namespace(), self._declarations
        for step in graph.steps:
            origin = step.origin.node
            inputs = [names[value.id] if value else "" for value in step.node.inputs]
            fewest = 2 if step.node.op_type == "Loop" else 0  # its count and condition are spelled, even if omitted
            while len(inputs) > fewest and not inputs[-1]:
                inputs.pop()
            outputs = [names.get(value.id, "") for value in step.outputs]
            node = target.node.add(op_type=step.node.op_type, input=inputs, output=outputs)
            if origin.name:
                node.name = node_names.claim(origin.name)
            if step.domain or step.callee:
                self._set_domain(node, step)
            if step.node.attrs:
                self._attributes(node, step)
            if origin.annotations:
                _annotate(node, origin.annotations)
            for value, name in zip(step.outputs, outputs, strict=True) if described is not None else ():
                if name and name not in described and (value.node.type is not ANY or name in declarations):  # type: ignore[operator]
                    declarations.write(target.value_info, name, self._stated(value))

    def _set_domain(self, node: NodeProto, step: LoweredNode) -> None:
        op = step.origin.op
        node.domain = step.domain
        if step.callee:
            node.op_type = self._writer.function(step, step.callee).name
        elif isinstance(op, Unknown) and op.overload:
            node.overload = op.overload
        if step.domain:
            domains = self._writer.domains
            domains[step.domain] = max(domains.get(step.domain, 1), getattr(op.custom or op, "version", 1))

    def _attributes(self, node: NodeProto, step: LoweredNode) -> None:
        foreign = step.callee or isinstance(step.origin.op, Unknown) or step.origin.op.custom
        schema = (
            None if foreign else schema_of(step.node.op_type, 0 if step.domain else self._writer.opset, step.domain)
        )
        for name, value in sorted(step.node.attrs.items()):
            if type(value) is LoweredGraph:
                self._write_inner(value, node.attribute.add(name=name, type=AttributeProto.GRAPH).g)
                continue
            kind = schema.kinds.get(name, 0) if schema else 0
            try:
                protos.write_attribute(node.attribute.add(), name, value, kind, self._writer.weights.write_tensor)
            except (ValueError, TypeError, KeyError, OverflowError, DecodeError) as error:
                raise ExportError(f"ONNX cannot hold the attribute {name} of {step.origin}") from error

    def _constant_node(self, target: GraphProto | FunctionProto, value: Ref, name: str) -> None:
        node = target.node.add(op_type="Constant", output=[name])
        self._tensor(node.attribute.add(name="value", type=AttributeProto.TENSOR).t, value.tensor, "")

    def _tensor(
        self, target: TensorProto, tensor: Any, name: str, annotations: Mapping[str, Any] | None = None
    ) -> None:
        self._writer.weights.write_tensor(target, tensor)
        if name:
            target.name = name
        if annotations:
            _annotate(target, annotations)


def _annotate(target: NodeProto | TensorProto, annotations: Mapping[str, Any]) -> None:
    if DOC_STRING.key in annotations:
        target.doc_string = annotations[DOC_STRING.key]
    for key, value in annotations.get(METADATA.key, ()):
        target.metadata_props.add(key=key, value=value)
