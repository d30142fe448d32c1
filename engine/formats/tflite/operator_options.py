"""The options of operators: tables of the schema for builtins, and FlexBuffers for custom ones."""

from __future__ import annotations

import struct
from typing import Any

from passlens.engine.formats.tflite.tables import Table, enumeration, generated

_MOST_FLEXBUFFER_BYTES = 1 << 16
_WORK_PER_VALUE = 128


def builtin_options(operator: Table) -> Any:
    """The schema package's view of the options, or None."""
    for field, union in (("builtin_options", "BuiltinOptions"), ("builtin_options_2", "BuiltinOptions2")):
        code, position = operator.number(f"{field}_type", "B"), operator.target(field)
        if code and position and (name := enumeration(union).get(code)):
            options = generated(name)()
            options.Init(operator.file.data, position)
            return options
    return None


def custom_bytes(operator: Table) -> bytes:
    data = operator.bytes_at("custom_options", "large_custom_options_offset", "large_custom_options_size")
    operator.file.spend(data.size)
    return data.tobytes()


def custom_options(operator: Table) -> tuple[tuple[str, Any], ...]:
    """A map of numbers, strings and lists of them, by key. Options in any other form stay bytes."""
    from flatbuffers import flexbuffers

    def plain(value: Any, in_list: bool = False) -> Any:
        operator.file.spend(_WORK_PER_VALUE)
        if not in_list and not value.IsMap and (value.IsVector or value.IsTypedVector or value.IsFixedTypedVector):
            items = value.AsVector if value.IsVector else value.AsTypedVector if value.IsTypedVector else None
            return tuple(plain(item, True) for item in (value.AsFixedTypedVector if items is None else items))
        if value.IsString or value.IsKey:
            operator.file.spend(len(data))
            return value.AsString
        if not (value.IsNumeric or value.IsBool):
            raise ValueError(value)
        return value.AsFloat if value.IsFloat else value.AsInt

    if not (data := custom_bytes(operator)):
        return ()
    try:
        if len(data) <= _MOST_FLEXBUFFER_BYTES:
            entries = flexbuffers.GetRoot(data).AsMap
            return tuple(sorted(dict(zip(map(plain, entries.Keys), map(plain, entries.Values), strict=True)).items()))
    except (ValueError, TypeError, LookupError, AssertionError, OverflowError, struct.error):
        pass
    return (("custom_options", data),)
