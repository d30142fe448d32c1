"""Updating a model's metadata to the signature that its IR text shows, which a user may have edited."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TypeProto, ValueInfoProto

from passlens.engine.formats.onnx import metadata
from passlens.engine.ir import UNSIZED, Dim, ModelInfo, TensorType, Type, size_names, sizes, types
from passlens.engine.ops.onnx import protos


def as_shown(info: ModelInfo, inputs: size_names.Signature, results: Sequence[Type]) -> ModelInfo:
    """`info`, with metadata that agrees with the `inputs`, with its outputs and with the types of their `results`."""
    model = metadata.opened(info)
    graph, sealed = model.graph, model.SerializeToString()
    old_names = {s.name for value in graph.input for s in types.symbols_in(protos.read_type(value.type))}
    old_inputs = {value.name: _spelled(protos.read_type(value.type)) for value in graph.input}
    is_edited = old_inputs != {name: _spelled(type_) for name, type_ in inputs}
    inferred = dict(zip((output.name for output in info.outputs), results, strict=False))
    _keep_only(graph.input, dict(inputs))
    _keep_only(graph.output, inferred)
    declared = {value.name: value for value in graph.input}
    for name, type_ in inputs:
        _restate(declared[name] if name in declared else graph.input.add(name=name), type_)
    declared = {value.name: value for value in graph.output}
    for name, type_ in info.outputs:
        value = declared[name] if name in declared else graph.output.add(name=name)
        if is_edited and _spelled(type_) == _spelled(protos.read_type(value.type)):
            type_ = _after_new_inputs(type_, inferred.get(name), old_names)
        _restate(value, type_)
    for value in graph.value_info if is_edited else ():
        if value.type.HasField("tensor_type"):  # a hint that held for the old inputs
            value.type.tensor_type.ClearField("shape")
    return info if (now := model.SerializeToString()) == sealed else info._replace(envelope=now)


def with_renamed(info: ModelInfo, old: str, new: str) -> ModelInfo:
    """`info`, in which all that is declared of one value stands under another name."""
    model = metadata.opened(info)
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        if value.name == old:
            value.name = new
    return info._replace(envelope=model.SerializeToString())


def _keep_only(values: Any, names: dict[str, Type]) -> None:
    for position in reversed(range(len(values))):
        if values[position].name not in names:
            del values[position]


def _restate(value: ValueInfoProto, type_: Type) -> None:
    """Update one declaration.

    A declaration that says the same stays as it is, since it may say it in its own way, such as -1 for unknown.
    """
    if _spelled(protos.read_type(value.type)) != (spelled := _spelled(type_)):
        value.type.CopyFrom(spelled)
        if not spelled.ByteSize():
            value.ClearField("type")


def _spelled(type_: Type) -> TypeProto:
    """A type as a file would state it: sizes that were told apart on reading have their one name again."""

    def respelled(size: sizes.Expr) -> Dim:
        name = size_names.name_of(size)
        return sizes.named(size_names.spelling(name)) if name else size

    return protos.type_proto(types.map_sizes(type_, respelled)) or TypeProto()


def _after_new_inputs(declared: Type, inferred: Type | None, old_names: set[str]) -> Type:
    """An output's type without the sizes that followed from the old inputs. Names of its own stay."""
    if not (isinstance(declared, TensorType) and isinstance(inferred, TensorType) and declared.shape is not None):
        return inferred or declared
    shape = (UNSIZED,) * len(declared.shape) if inferred.shape is None else inferred.shape
    if len(shape) != len(declared.shape):
        return inferred

    def is_own(old: Dim, new: Dim) -> bool:
        name = size_names.name_of(old)
        return bool(name) and name not in old_names and isinstance(new, sizes.Expr)

    return inferred.with_shape(old if is_own(old, new) else new for old, new in zip(declared.shape, shape, strict=True))
