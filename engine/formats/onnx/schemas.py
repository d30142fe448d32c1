"""What onnx's schemas say of each operator, and how each version's spelling differs from the newest."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, TensorProto, defs

from passlens.engine.formats.onnx.weights_in import Weights
from passlens.engine.formats.options import LoadOptions
from passlens.engine.ir import Ref, dtypes
from passlens.engine.ops.onnx import protos
from passlens.engine.ops.onnx.reference import find_schema, kind_of

#: Later than any opset, for an operator that needs help in all of them.
EVERY_OPSET = 1 << 30
# Attributes that changed their name on becoming inputs.
_INPUT_NAMES = {"value": "constant_value", "k": "K"}


class Spelling:
    """A node as one opset spells it, during conversion between opsets."""

    __slots__ = ("attrs", "inputs", "op_type", "outputs")

    def __init__(self, op_type: str, attrs: dict[str, Any], inputs: list[Ref | None], outputs: int) -> None:
        self.op_type = op_type
        self.attrs = attrs
        self.inputs = inputs
        self.outputs = outputs

    def input(self, position: int) -> Ref | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def set_input(self, position: int, value: Ref | None) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = value


class Parameter(NamedTuple):
    """An input or an output of a schema."""

    name: str
    #: The name of its type parameter, such as T.
    constraint: str
    types: Collection[str]
    #: False for a variadic one whose values may differ in type.
    is_homogeneous: bool


class Schema:
    """One version of an operator's schema. It is cached, because onnx's own schema objects are slow to read."""

    def __init__(self, schema: defs.OpSchema) -> None:
        attributes = schema.attributes
        self.name: str = schema.name
        self.version: int = schema.since_version
        self.deprecated: bool = schema.deprecated
        self.min_inputs: int = schema.min_input
        self.max_inputs: int = schema.max_input
        self.min_outputs: int = schema.min_output
        self.max_outputs: int = schema.max_output
        self.variadic_outputs = schema.outputs[-1].option == defs.OpSchema.FormalParameterOption.Variadic
        self.input_names = [parameter.name for parameter in schema.inputs]
        self.kinds = {name: kind_of(attribute) for name, attribute in attributes.items()}
        self.required = sorted(name for name, attribute in attributes.items() if attribute.required)
        defaults = {name: attribute.default_value for name, attribute in attributes.items()}
        self.defaults = {
            name: protos.read_attribute(d, Weights(LoadOptions()).read) for name, d in defaults.items() if d.type
        }
        # A parameter's own `types` cannot be read in onnx 1.20.
        allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

        def parameter(formal: Any) -> Parameter:
            types = set(allowed.get(formal.type_str, [formal.type_str]))
            return Parameter(formal.name, formal.type_str, types, formal.is_homogeneous)

        self.inputs, self.outputs = ([parameter(each) for each in side] for side in (schema.inputs, schema.outputs))


@cache
def schema_of(op_type: str, opset: int = 0, domain: str = "") -> Schema | None:
    """The version of an operator that an opset has, by default the newest."""
    found = find_schema(op_type, opset, domain)
    return None if found is None else _schema_since(op_type, found.since_version, domain)


@cache
def _schema_since(op_type: str, version: int, domain: str) -> Schema:
    """One object for each version, however it is asked for, so that versions compare by identity."""
    return Schema(defs.get_schema(op_type, version, domain))


@cache
def moved_attributes(old: Schema, new: Schema) -> dict[str, int]:
    """The attributes of `old` that are inputs of `new`, with their positions."""
    inputs = {name: _INPUT_NAMES.get(name, name) for name in sorted(old.kinds) if name not in new.kinds}
    return {name: new.input_names.index(input) for name, input in inputs.items() if input in new.input_names}


def is_list(kind: int) -> bool:
    return kind in (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)


@cache
def type_name(kind: tuple[Any, ...]) -> str:
    """An element type inside its containers, as schemas spell it: seq(tensor(float))."""
    *containers, dtype = kind
    names = {code: name.lower() for name, code in TensorProto.DataType.items()}  # an older onnx lacks some
    name = f"tensor({names.get(dtypes.onnx_code(dtype), dtype.name)})"
    for container in reversed(containers):
        name = f"{'seq' if container == 'sequence' else container}({name})"
    return name
