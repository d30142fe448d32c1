"""onnx's own type rules and kernels, applied to one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, defs

from passlens.engine.errors import IllTyped
from passlens.engine.ir import ANY, UNSIZED, Container, Kernel, TensorType, TupleType, Type, sizes, types
from passlens.engine.ops.onnx import protos, tensors

if TYPE_CHECKING:
    from passlens.engine.ops.foreign import Rare

NEWEST_OPSET: int = defs.onnx_opset_version()


@cache
def find_schema(op_type: str, opset: int = 0, domain: str = "") -> defs.OpSchema | None:
    """The definition of an operator in an opset, by default in the newest."""
    try:
        return defs.get_schema(op_type, opset, domain) if opset else defs.get_schema(op_type, domain)
    except defs.SchemaError:
        return None


def kind_of(attribute: Any) -> int:
    """The AttributeProto type that a schema asks of an attribute."""
    return int(attribute.type)


def infer(op: Rare, operands: Sequence[Type | None]) -> Type:
    signal: Any = operands[0] if operands else None
    if _lacks_signal_axis(op, signal):
        operands = [signal.with_shape((*signal.shape, 1)), *operands[1:]]
    results = (ANY,) * op.outputs if op.graphs else _infer(op, tuple(operands))
    if _has_numeric_mask(op):
        results = (results[0],) * op.outputs
    return results[0] if op.outputs == 1 else TupleType(results)


def _lacks_signal_axis(op: Rare, signal: Any) -> bool:
    """PyTorch leaves out the last axis of a real signal for STFT, and ONNX Runtime allows that."""
    return op.op_type == "STFT" and len(getattr(signal, "shape", None) or ()) == 2


def _has_numeric_mask(op: Rare) -> bool:
    """Before opset 10, Dropout's mask has the type of its data. onnx leaves it untyped, and computes booleans."""
    return op.op_type == "Dropout" and 0 < op.version < 10


@lru_cache(1024)
def _infer(op: Rare, operands: tuple[Type | None, ...]) -> tuple[Type, ...]:
    symbols: dict[sizes.Expr, sizes.Expr] = {}

    def stand_in(dim: sizes.Expr) -> sizes.Dim:
        return dim if dim == UNSIZED else symbols.setdefault(dim, sizes.named(f"size{len(symbols)}"))

    schema, node = _schema(op), _node(op, operands)
    given, data = {}, {}
    for name, operand in zip(node.input, operands, strict=True):
        if operand is None:
            continue
        if (proto := protos.type_proto(types.map_sizes(operand, stand_in))) is None:
            return (ANY,) * op.outputs
        given[name] = proto
        if isinstance(operand, TensorType) and (known := _known_array(operand)) is not None:
            data[name] = tensors.to_proto(known, name)
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, given, data, opset_imports=_opsets(op))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise IllTyped(str(error).strip().splitlines()[0][:300]) from error
    meaning = {name: dim for dim, name in symbols.items()}
    read = (protos.read_type(found.get(name, TypeProto())) for name in node.output)
    return tuple(types.map_sizes(result, lambda name: meaning.get(name, UNSIZED)) for result in read)


def _known_array(type_: TensorType) -> Any:
    if type_.values is None or not all(isinstance(value, int | float) for value in type_.values):
        return None
    return np.array(type_.values, type_.dtype).reshape(type_.static_shape or ())


def kernel(op: Rare) -> Kernel:
    def run(*values: Any) -> Any:
        if values and _lacks_signal_axis(op, values[0]):
            values = (values[0][..., None], *values[1:])
        evaluator = _evaluator(op, tuple(map(_type_of, values)))
        results = evaluator.run(None, {f"x{i}": value for i, value in enumerate(values) if value is not None})
        results = [_canonical(result) for result in results]
        if _has_numeric_mask(op):
            results = [result.astype(values[0].dtype, copy=False) for result in results]
        return results[0] if op.outputs == 1 else tuple(results)

    return run


@lru_cache(256)
def _evaluator(op: Rare, operands: tuple[Type | None, ...]) -> Any:
    """An operator that is defined by a function picks its body by the operands' types."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(_as_model(op, operands))


def _as_model(op: Rare, operands: Sequence[Type | None]) -> onnx.ModelProto:
    node = _node(op, operands)
    named = zip(node.input, operands, strict=True)
    inputs = [onnx.ValueInfoProto(name=name, type=protos.type_proto(type_)) for name, type_ in named if type_]
    graph = onnx.helper.make_graph([node], op.op_type, inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    return onnx.helper.make_model(graph, opset_imports=_opsets(op))


def definition_as_model(op: Rare, operands: Sequence[Type | None]) -> onnx.ModelProto | None:
    """A model that calls the function by which ONNX defines the operator, on these operands. None if there is none."""
    schema: Any = _schema(op)
    model = _as_model(op, operands)
    (node,) = model.graph.node
    if schema.has_context_dependent_function:
        given = [((protos.type_proto(each) if each else None) or TypeProto()).SerializeToString() for each in operands]
        body = onnx.FunctionProto.FromString(schema.get_context_dependent_function(node.SerializeToString(), given))
    elif schema.has_function:
        body = schema.function_body
    else:
        return None
    if not body.node:
        return None
    stated = {each.name for each in node.attribute}
    defaults = (each.default_value for name, each in schema.attributes.items() if name not in stated)
    node.attribute.extend(each for each in defaults if each.name)
    node.domain = body.domain = "definition"
    model.functions.append(body)
    del model.opset_import[:]
    model.opset_import.extend([*body.opset_import, onnx.helper.make_opsetid(node.domain, 1)])
    return model


def _type_of(value: Any) -> Type | None:
    if isinstance(value, np.ndarray | np.generic):
        return TensorType(_canonical(value).dtype, value.shape)
    return None if value is None else Container("sequence", ANY)


def _canonical(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, object if value.dtype.kind in "US" else None)
    return value


def _schema(op: Rare) -> defs.OpSchema:
    schema = find_schema(op.op_type, op.version, op.domain)
    if schema is None:
        raise IllTyped(f"ONNX has no operator {op.op_type}")
    return schema


def _opsets(op: Rare) -> list[onnx.OperatorSetIdProto]:
    versions = {"": NEWEST_OPSET, op.domain: op.version or (_schema(op).since_version if op.domain else NEWEST_OPSET)}
    return [onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()]


def _node(op: Rare, operands: Sequence[Type | None]) -> NodeProto:
    inputs = [f"x{i}" if operand else "" for i, operand in enumerate(operands)]
    node = NodeProto(op_type=op.op_type, domain=op.domain, input=inputs, output=[f"y{i}" for i in range(op.outputs)])
    declared = _schema(op).attributes
    for name, value in op.attributes:
        protos.write_attribute(node.attribute.add(), name, value, kind_of(declared[name]) if name in declared else 0)
    return node
