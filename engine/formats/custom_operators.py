"""A user's operator of another domain, and the opaque node that files hold for it."""

from __future__ import annotations

from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import OPERATORS, Operator, dtypes
from passlens.engine.ir.operator import CUSTOM_OPERATORS
from passlens.engine.ir.type_hints import attribute_types, describe, fits
from passlens.engine.ops import Unknown, Unsupported

_NOT_ATTRIBUTES = {*Operator.defaults, "domain", "domain_version", "op_type"}


def as_opaque(op: Operator) -> Unknown:
    """The node that holds a custom operator. It states every attribute, since no schema has their defaults."""
    assert op.custom is not None
    hints = attribute_types(type(op))
    own = ((name, getattr(op, name)) for name in sorted(op.defaults) if name not in _NOT_ATTRIBUTES)
    return Unknown(
        op_type=op.custom.op_type,
        domain=op.custom.domain,
        version=op.custom.version,
        attributes=tuple((name, _stored(value, hints[name])) for name, value in own if value is not None),
        **{name: getattr(op, name) for name in Operator.defaults},
    )


def as_custom(node: Unknown) -> Operator | None:
    """The operator that an opaque node holds, if its class is defined. Raises `IllTyped` if the node does not fit."""
    kind = CUSTOM_OPERATORS.get((node.domain, node.op_type))
    if kind is None or OPERATORS.get(kind.name) is not kind or node.graphs or node.overload:
        return None
    if isinstance(node, Unsupported):  # one of TFLite's, whatever it is called
        return None
    hints, attrs = attribute_types(kind), {name: getattr(node, name) for name in Operator.defaults}
    for name, value in node.attributes:
        if name not in hints or name in attrs:
            raise IllTyped(f"the class {kind.name} has no attribute {name!r}")
        attrs[name] = _restored(value, hints[name])
        if not fits(attrs[name], hints[name]):
            raise IllTyped(f"its attribute {name} must be {describe(hints[name])}")
    return kind(**attrs)


def _stored(value: Any, hint: Any) -> Any:
    """An attribute in ONNX's terms. Its annotation decides whether a whole number is written as a float."""
    hint = _required(hint)
    if isinstance(value, tuple):
        element = next(iter(get_args(hint)), Any)
        return tuple(_stored(each, element) for each in value) or _empty_list(element)
    if isinstance(value, np.dtype):
        return dtypes.onnx_code(value)
    value = value.item() if isinstance(value, np.generic) else value
    return float(value) if hint is float else int(value) if isinstance(value, bool) else value


def _empty_list(element: Any) -> bytes:
    from onnx import AttributeProto

    kind = {float: AttributeProto.FLOATS, str: AttributeProto.STRINGS}.get(element, AttributeProto.INTS)
    return AttributeProto(type=kind).SerializeToString()


def _restored(value: Any, hint: Any) -> Any:
    from passlens.engine.ops.onnx import protos

    hint = _required(hint)
    if protos.is_empty_list(value):
        return ()
    if type(value) is tuple:
        return tuple(_restored(each, next(iter(get_args(hint)), Any)) for each in value)
    if type(value) is int and (get_origin(hint) or hint) is np.dtype:
        return protos.read_dtype(value)
    return bool(value) if hint is bool and value in (0, 1) else value


def _required(hint: Any) -> Any:
    """`T` for `T | None`."""
    others = [each for each in get_args(hint) if each is not NoneType]
    return others[0] if get_origin(hint) in (Union, UnionType) and len(others) == 1 else hint
