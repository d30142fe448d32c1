"""A model's metadata: opsets, properties and the declared signature. IR text calls this the envelope."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, OperatorSetIdProto, TensorShapeProto, ValueInfoProto

from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats.limits import OLDEST_OPSET
from passlens.engine.ir import UNSIZED, ModelInfo, TensorType, Type, sizes, types
from passlens.engine.ops.onnx import protos
from passlens.engine.ops.onnx.reference import NEWEST_OPSET

#: The doc string of a node that is written only because ONNX wants each result made by a node of its own.
#: Reading such a node gives the value that it copies, so a saved module comes back as it was.
RESULT_COPY = "only names a result"


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}
    if opsets.get("", 0) > NEWEST_OPSET:
        raise ModelError(f"its opset is {opsets['']}, and the installed onnx knows only up to {NEWEST_OPSET}")
    if not all(type(domain) is str and 0 <= version < 2**31 for domain, version in opsets.items()):
        raise ModelError("it is damaged: an opset has no valid name or version")
    return opsets


def opened(info: ModelInfo) -> ModelProto:
    try:
        return ModelProto.FromString(info.envelope)
    except DecodeError as error:
        raise ModelError("the model's envelope is damaged; in IR text, its line can be left out") from error


@lru_cache(1)
def opset_of_file(info: ModelInfo) -> int:
    """The opset that the model was written in, whichever it aims at now."""
    return read_opsets(opened(info).opset_import).get("", info.opset)


@lru_cache(2)
def declared_types(info: ModelInfo) -> dict[str, Type]:
    """The types that the file states for its outputs and for the results of unknown operators, by name."""
    graph = opened(info).graph
    return {value.name: protos.read_type(value.type) for value in (*graph.value_info, *graph.output)}


def checked_opset(opset: int) -> int:
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise ExportError(f"opset {opset} cannot be written; choose one from {OLDEST_OPSET} to {NEWEST_OPSET}")
    return opset


def serialised(model: ModelProto, inputs: Sequence[str], hints: Iterable[ValueInfoProto]) -> bytes:
    """Serialise a model's metadata.

    `hints` are the declared result types of unknown operators, which cannot be inferred.
    """
    graph, kept = model.graph, set(inputs)
    sealed = _without(model, "graph", "functions")
    sealed.graph.CopyFrom(_without(graph, "node", "initializer", "sparse_initializer", "input", "value_info"))
    sealed.graph.input.extend(value for value in graph.input if value.name in kept)
    sealed.graph.value_info.extend(hints)
    sealed.graph.value_info.extend(value for value in graph.value_info if value.doc_string or value.metadata_props)
    for function in model.functions:
        sealed.functions.append(_without(function, "node", "value_info", "attribute_proto", "attribute"))
    return sealed.SerializeToString()


def with_transposed(info: ModelInfo, side: str, names: Container[str], perm: Sequence[int]) -> ModelInfo:
    """`info`, in which these values of the "input" or the "output" side are declared with their axes permuted."""
    model = opened(info)
    for value in getattr(model.graph, side):
        shape = value.type.tensor_type.shape
        if value.name in names and len(shape.dim) == len(perm):
            shape.CopyFrom(TensorShapeProto(dim=[shape.dim[axis] for axis in perm]))
    return info._replace(envelope=model.SerializeToString())


def _without(message: Any, *left_out: str) -> Any:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name not in left_out})


class Declarations:
    """The types that a file declares for its values, to be merged with what is known of them now."""

    def __init__(self, graph: GraphProto, inputs: Iterable[Type] = ()) -> None:
        copy = GraphProto(input=graph.input, output=graph.output, value_info=graph.value_info)
        self._values = {value.name: value for value in (*copy.value_info, *copy.output, *copy.input)}
        self._signature = {value.name for value in (*copy.input, *copy.output)}
        self._encoded: dict[Any, Any] = {}
        given = (*inputs, *(protos.read_type(value.type) for value in self._values.values()))
        self._size_names = {symbol.name for type_ in given for symbol in types.symbols_in(type_)}

    def are_resized(self, inputs: Iterable[tuple[str, Type]]) -> bool:
        """Whether an input has a fixed size where the file left it open."""
        for name, type_ in inputs:
            if name in self._values and isinstance(type_, TensorType) and type_.shape:
                stated = getattr(protos.read_type(self._values[name].type), "shape", None) or [None] * len(type_.shape)
                if any(isinstance(new, int) and new != old for old, new in zip(stated, type_.shape, strict=False)):
                    return True
        return False

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def write(self, values: Any, name: str, type_: Type, resized: bool = False) -> None:
        """Add a value to a list of them. Declared names of sizes stay, unless the inputs were `resized`."""
        key = type_[:2] if type(type_) is TensorType else type_
        if key not in self._encoded:
            self._encoded[key] = protos.type_proto(types.map_sizes(type_, self._unless_taken))
        inferred, declared = self._encoded[key], self._values.get(name)
        if declared is None:
            values.add(name=name, type=inferred)
            return
        target = values.add()
        target.CopyFrom(declared)
        stated = protos.read_type(declared.type)
        if not isinstance(type_, TensorType):
            if inferred and not declared.type.WhichOneof("value"):
                target.type.CopyFrom(inferred)
        elif (
            not isinstance(stated, TensorType)
            or stated.dtype != type_.dtype
            or (type_.shape is not None and (stated.rank != type_.rank or name not in self._signature))
        ):
            target.type.CopyFrom(inferred)
        else:
            for dim, size in zip(target.type.tensor_type.shape.dim, type_.shape or (), strict=False):
                _merge_size(dim, size, resized)

    def _unless_taken(self, size: sizes.Expr) -> sizes.Dim:
        """The text of a size expression, unless it is taken.

        An expression is not written if the file calls some size by its very text, which would make them equal.
        """
        return UNSIZED if size.text in self._size_names and not (size.atom and size.atom.name) else size


def _merge_size(declared: TensorShapeProto.Dimension, size: sizes.Dim, resized: bool) -> None:
    if isinstance(size, int) and (resized or (declared.HasField("dim_value") and declared.dim_value >= 0)):
        protos.write_size(declared, size)
