"""Converting a node from its file's opset to the newest, and from that to our operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto

from passlens.engine.errors import IllTyped
from passlens.engine.formats.onnx.schemas import EVERY_OPSET, Schema, Spelling, is_list, moved_attributes, schema_of
from passlens.engine.ir import OPERATORS, Builder, Operator, Ref, Tensor, TensorType, dtypes
from passlens.engine.ops import BatchedScan, ElementNormalization, OverTrailingAxes, Rare, ResizeNearest
from passlens.engine.ops.onnx import protos

GRID_SAMPLE_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_PYTHON_TYPES: dict[int, type] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.TENSOR: Tensor,
    AttributeProto.INTS: int,
    AttributeProto.FLOATS: float,
    AttributeProto.STRINGS: str,
}


class KeepAsWritten(Exception):
    """Raised for a node that must stay as written, because the newest opset has no operator that means the same."""


def upgrade(b: Builder, node: Spelling, schema: Schema) -> Operator:
    """The operator that `node` means under `schema`. Its inputs are changed to those of that operator."""
    _check(node, schema)
    try:
        since, convert = _SPECIAL_CASES.get(node.op_type, (0, None))
        if convert and schema.version < since and (legacy := convert(b, node, schema)):
            return legacy
    except KeepAsWritten:
        return as_rare(node, version=schema.version)
    newest = schema_of(node.op_type) or schema
    if newest is not schema:
        for name, position in moved_attributes(schema, newest).items():
            if (value := node.attrs.pop(name, None)) not in (None, ()):
                node.set_input(position, _as_input(b, node, value))
    kind = OPERATORS.get(node.op_type)
    if kind and kind.since is not None and (op := _instance(kind, newest, node.outputs, *node.attrs.items())):
        return op
    return as_rare(node)


def as_rare(node: Spelling, **fields: Any) -> Rare:
    return Rare(op_type=node.op_type, attributes=tuple(sorted(node.attrs.items())), outputs=node.outputs, **fields)


def _check(node: Spelling, schema: Schema) -> None:
    if not schema.min_inputs <= len(node.inputs) <= schema.max_inputs or node.outputs > schema.max_outputs:
        raise IllTyped(f"it has {len(node.inputs)} inputs and {node.outputs} outputs, which its opset does not allow")
    for name, value in node.attrs.items():
        kind = schema.kinds.get(name)
        if type(value) is bytes and kind and is_list(kind) and not AttributeProto.FromString(value).strings:
            node.attrs[name] = ()
        elif kind and kind in _PYTHON_TYPES and type(value) is not bytes:
            element = value[0] if type(value) is tuple else value
            if type(element) is not _PYTHON_TYPES[kind] or is_list(kind) != (type(value) is tuple):
                raise IllTyped(f"its attribute {name} is not of the type {AttributeProto.AttributeType.Name(kind)}")


def _instance(kind: Any, schema: Schema, outputs: int, *given: tuple[str, Any]) -> Operator | None:
    """An instance of the operator's class with the node's attributes.

    None if the class lacks an attribute that the node uses.
    """
    if not given and outputs == 1:
        return _plain(kind, schema)
    attrs = dict(_unshared_defaults(kind, schema))
    for name, value in given:
        if name not in schema.kinds:
            raise IllTyped(f"it has an attribute {name}, which its opset does not allow")
        if name not in kind.defaults:
            if value != schema.defaults.get(name, ()):
                return None
        elif name in _dtype_attributes(kind):
            attrs[name] = protos.read_dtype(value) if value or kind.defaults[name] is not None else None
        elif schema.kinds[name] == AttributeProto.TYPE_PROTO:
            attrs[name] = protos.read_type(AttributeProto.FromString(value).tp)
        elif type(value) is bytes:
            return None
        else:
            attrs[name] = value
    return kind(outputs=outputs, **attrs)


@cache
def _plain(kind: Any, schema: Schema) -> Operator:
    return kind(**_unshared_defaults(kind, schema))


@cache
def _unshared_defaults(kind: Any, schema: Schema) -> dict[str, Any]:
    """The defaults of the schema that the class does not have too."""
    defaults = {name: value for name, value in schema.defaults.items() if name in kind.defaults}
    return {n: v for n, v in defaults.items() if n not in _dtype_attributes(kind) and v != kind.defaults[n]}


@cache
def _dtype_attributes(kind: type[Operator]) -> set[str]:
    hints = (item for base in kind.__mro__ for item in getattr(base, "__annotations__", {}).items())
    return {name for name, hint in hints if "DType" in str(hint)}


def _as_input(b: Builder, node: Spelling, value: Any) -> Ref:
    if isinstance(value, float):
        like = None if node.op_type == "Dropout" else _data(node).type
        return b.const(np.float32(value), like.dtype if isinstance(like, TensorType) else dtypes.FLOAT32)
    return b.const([value] if node.op_type == "TopK" else value, dtypes.INT64)


def _data(node: Spelling) -> Ref:
    if (data := node.input(0)) is None:
        raise IllTyped("its first input is missing")
    return data


def _softmax(b: Builder, node: Spelling, schema: Schema) -> Operator | None:
    """Before opset 13, Softmax worked on all the axes from `axis` on, as if they were one."""
    axis, shape = node.attrs.setdefault("axis", 1), getattr(_data(node).type, "shape", None)
    if axis == -1 or (shape and -len(shape) <= axis < len(shape) and all(dim == 1 for dim in shape[axis:][1:])):
        if shape and axis == len(shape) - 1:
            node.attrs["axis"] = -1
        return None
    return OverTrailingAxes(op_type=node.op_type, axis=axis)


def _resize(b: Builder, node: Spelling, schema: Schema) -> Operator | None:
    if schema.version >= 11:  # unused inputs had to be empty tensors
        node.inputs[1:3] = [None if getattr(x and x.type, "size", None) == 0 else x for x in node.inputs[1:3]]
        return None
    listed = node.attrs.pop("scales", None)
    scales = b.const(listed, dtypes.FLOAT32) if listed else node.input(1)
    mode = node.attrs["mode"] = node.attrs.get("mode", "nearest").replace("bilinear", "linear")
    if mode == "nearest":
        # It rounded down on an axis that grows, and up on one that shrinks.
        known = scales.array if scales and scales.is_const else None
        if node.op_type == "Upsample" or (known is not None and (known >= 1).all()):
            node.attrs["nearest_mode"] = "floor"
        elif known is not None and (known <= 1).all():
            node.attrs["nearest_mode"] = "ceil"
        else:
            return ResizeNearest()
    node.attrs["coordinate_transformation_mode"] = "asymmetric"
    node.op_type, node.inputs[1:] = "Resize", [None, scales]
    return None


def _batch_normalization(b: Builder, node: Spelling, schema: Schema) -> Operator | None:
    """MXNet wrote `spatial=0` beside statistics for each channel, which mean the same with either value."""
    if node.outputs > 1:
        raise KeepAsWritten
    if node.attrs.pop("spatial", 1) or all(getattr(x and x.type, "rank", None) == 1 for x in node.inputs[1:]):
        return None
    if not node.attrs.keys() <= schema.kinds.keys():
        raise IllTyped("it has an attribute that its opset does not allow")
    return ElementNormalization(spatial=0, **node.attrs)


def _dropout(b: Builder, node: Spelling, schema: Schema) -> None:
    if node.outputs > 1:  # the mask was not boolean
        raise KeepAsWritten


def _group_normalization(b: Builder, node: Spelling, schema: Schema) -> None:
    """The scale and the bias were one for each group, and are now one for each channel."""
    x, groups = _data(node), node.attrs.get("num_groups", 0)
    channels = x.type.shape[1] if isinstance(x.type, TensorType) and len(x.type.shape or ()) > 1 else None  # type: ignore[index]
    if groups < 1:
        raise IllTyped("it has no groups")
    for position, each in enumerate(node.inputs[1:], 1):
        if each and each.is_const and isinstance(channels, int):
            node.inputs[position] = b.const(each.array.repeat(channels // groups), value_name=each.node.value_name)
        else:
            per_group = b.Div(b.Shape(x, start=1, end=2), [groups])
            node.inputs[position] = b.Reshape(b.Expand(b.Unsqueeze(each, [1]), per_group), [-1])


def _split(b: Builder, node: Spelling, schema: Schema) -> None:
    if node.attrs.pop("num_outputs", node.outputs) != node.outputs:
        raise IllTyped("num_outputs is not the number of its outputs")


def _hamming_window(b: Builder, node: Spelling, schema: Schema) -> None:
    raise KeepAsWritten  # its coefficients were 25/46 and 21/46


def _gemm(b: Builder, node: Spelling, schema: Schema) -> None:
    """Ours multiplies matrices, and since opset 29 the first factor may have any rank."""
    if schema.version >= 29 and getattr(_data(node).type, "rank", None) != 2:
        raise KeepAsWritten


def _scatter(b: Builder, node: Spelling, schema: Schema) -> None:
    node.op_type = "ScatterElements"


def _grid_sample(b: Builder, node: Spelling, schema: Schema) -> None:
    if mode := node.attrs.get("mode"):
        node.attrs["mode"] = GRID_SAMPLE_MODES.get(mode, mode)


def _roi_align(b: Builder, node: Spelling, schema: Schema) -> None:
    node.attrs["coordinate_transformation_mode"] = "output_half_pixel"


def _dft(b: Builder, node: Spelling, schema: Schema) -> None:
    node.attrs.setdefault("axis", 1)


def _scan(b: Builder, node: Spelling, schema: Schema) -> Operator:
    return BatchedScan(outputs=node.outputs, **node.attrs)


#: What the schemas do not tell: for each operator, the first opset that needs no help, and the help.
_SPECIAL_CASES: dict[str, tuple[int, Callable[[Builder, Spelling, Schema], Operator | None]]] = {
    "BatchNormalization": (14, _batch_normalization),
    "DFT": (20, _dft),
    "Dropout": (10, _dropout),
    "Gemm": (EVERY_OPSET, _gemm),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _group_normalization),
    "HammingWindow": (29, _hamming_window),
    "Hardmax": (13, _softmax),
    "LogSoftmax": (13, _softmax),
    "Resize": (EVERY_OPSET, _resize),
    "RoiAlign": (16, _roi_align),
    "Scan": (9, _scan),
    "Scatter": (EVERY_OPSET, _scatter),
    "Softmax": (13, _softmax),
    "Split": (EVERY_OPSET, _split),
    "Upsample": (EVERY_OPSET, _resize),
}
