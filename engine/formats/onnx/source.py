"""A file's graphs as plain Python objects, checked and sorted topologically."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from passlens.engine.errors import ModelError
from passlens.engine.formats.limits import MAX_NESTING, MAX_NODES
from passlens.engine.formats.onnx.weights_in import Weights
from passlens.engine.ir import ANY, Tensor, Type
from passlens.engine.ir.annotations import DOC_STRING, METADATA
from passlens.engine.ir.node import NO_ANNOTATIONS
from passlens.engine.ops.onnx import protos

NOT_TEXT = "it is damaged: a name is not UTF-8 text"
TOO_DEEP = f"its graphs are nested more than {MAX_NESTING} deep"
TOO_MANY = f"it has more than {MAX_NODES:,} nodes, counting a function's for each call"


class AttributeReference(NamedTuple):
    """An attribute in a local function that takes its value from the call."""

    name: str


class SourceNode(NamedTuple):
    """One node of a file."""

    op_type: str
    domain: str
    overload: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    #: The inputs, and whatever the node's graphs read from outside.
    reads: list[str]
    annotations: Any

    def __str__(self) -> str:
        return f"{self.op_type} {self.name or next(filter(None, self.outputs), '')}".strip()


class SourceGraph:
    """One graph of a file, or the body of a local function."""

    def __init__(self, proto: GraphProto | FunctionProto, weights: Weights, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise ModelError(TOO_DEEP)
        if len(proto.node) > MAX_NODES:
            raise ModelError(TOO_MANY)
        self.name = _text(proto.name)
        self.constants: dict[str, Tensor] = {}
        self.constant_annotations: dict[str, Any] = {}
        self._proto, self._weights, self._depth = proto, weights, depth
        self._declared: dict[str, ValueInfoProto] | None = None
        if isinstance(proto, GraphProto):
            self.inputs, self.outputs = ([value.name for value in values] for values in (proto.input, proto.output))
            for tensor in proto.initializer:
                self.constants[tensor.name] = weights.read(tensor)
                self.constant_annotations[tensor.name] = _annotations(tensor)
            self.constants |= {sparse.values.name: weights.read_sparse(sparse) for sparse in proto.sparse_initializer}
        else:
            self.inputs, self.outputs = list(proto.input), list(proto.output)
        nodes = [self._node(node) for node in proto.node]
        makers = _makers(nodes, [*self.inputs, *self.constants.keys() - self.inputs])
        self.nodes = _in_order(nodes, makers)
        #: Every name that a node or an output reads.
        self.read = {name for node in nodes for name in node.reads}.union(self.outputs) - {""}
        self.captures = sorted(self.read - makers.keys(), key=str)
        if not all(type(name) is str for name in (*makers, *self.captures)):
            raise ModelError(NOT_TEXT)

    def declaration(self, name: str) -> ValueInfoProto | None:
        if self._declared is None:
            proto = self._proto
            signature = (*proto.output, *proto.input) if isinstance(proto, GraphProto) else ()
            self._declared = {value.name: value for value in (*proto.value_info, *signature)}
        return self._declared.get(name)

    def declared_type(self, name: str) -> Type:
        declaration = self.declaration(name)
        return ANY if declaration is None else protos.read_type(declaration.type)

    def attribute(self, proto: AttributeProto, owner: str = "") -> Any:
        if proto.ref_attr_name:
            return AttributeReference(proto.ref_attr_name)
        if proto.type == AttributeProto.GRAPH:
            return SourceGraph(proto.g, self._weights, self._depth + 1)
        if proto.type == AttributeProto.SPARSE_TENSOR and proto.name == "sparse_value":
            return self._weights.read_sparse(proto.sparse_tensor, owner)
        if proto.type in (AttributeProto.GRAPHS, AttributeProto.UNDEFINED):
            raise ModelError(f"the attribute {proto.name} of {owner} has no type, or is a list of graphs")
        return protos.read_attribute(proto, lambda tensor: self._weights.read(tensor, owner))

    def _node(self, proto: NodeProto) -> SourceNode:
        inputs, outputs, attrs = proto.input[:], proto.output[:], {}
        reads = inputs
        for attribute in proto.attribute:
            attrs[attribute.name] = value = self.attribute(attribute, outputs[0] if outputs else proto.name)
            if type(value) is SourceGraph:
                reads = reads + value.captures
        op_type, domain, name = proto.op_type, "" if proto.domain == "ai.onnx" else proto.domain, proto.name
        if not type(op_type) is type(domain) is type(name) is str or bytes in map(type, attrs):
            raise ModelError(NOT_TEXT)
        return SourceNode(
            op_type, domain, _text(proto.overload), name, inputs, outputs, attrs, reads, _annotations(proto)
        )


def _annotations(proto: NodeProto | TensorProto) -> Any:
    if not proto.doc_string and not proto.metadata_props:
        return NO_ANNOTATIONS
    metadata = tuple([(_text(entry.key), _text(entry.value)) for entry in proto.metadata_props])
    return {key: value for key, value in ((DOC_STRING.key, _text(proto.doc_string)), (METADATA.key, metadata)) if value}


def _text(field: str | bytes) -> str:
    """Decode a string leniently.

    Protobuf gives bytes for a string that is not UTF-8. A mere remark is no reason to refuse a model.
    """
    return field if isinstance(field, str) else field.decode(errors="replace")


def _makers(nodes: Sequence[SourceNode], given: Sequence[str]) -> dict[str, int]:
    """The position of the node that makes each value; -1 for inputs and initializers."""
    makers: dict[str, int] = {}
    for position, names in enumerate([given, *(node.outputs for node in nodes)], -1):
        for name in names:
            if name in makers:
                raise ModelError(f"the value {name} is defined twice")
            if name:
                makers[name] = position
    return makers


def _in_order(nodes: list[SourceNode], makers: dict[str, int]) -> list[SourceNode]:
    """The file's order, but for nodes that have to come earlier because another reads them."""
    if all(makers.get(name, -1) < position for position, node in enumerate(nodes) for name in node.reads):
        return nodes
    ordered: dict[int, SourceNode] = {}
    entered: set[int] = set()
    stack = [(position, False) for position in reversed(range(len(nodes)))]
    while stack:
        position, ready = stack.pop()
        if ready:
            ordered[position] = nodes[position]
        elif position >= 0 and position not in ordered:
            if position in entered:
                raise ModelError(f"the graph has a cycle: {nodes[position]} depends on its own result")
            entered.add(position)
            stack += [(position, True), *((makers.get(name, -1), False) for name in reversed(nodes[position].reads))]
    return list(ordered.values())
