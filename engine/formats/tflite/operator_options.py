"""The options of operators: tables of the schema for builtins, and FlexBuffers for custom ones."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.tables import DamagedFile, Table, enumeration, generated, generated_module

_MOST_FLEXBUFFER_BYTES = 1 << 16
_WORK_PER_VALUE = 128
#: The two fields of an operator that may hold its options, with their unions.
UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options_2": "BuiltinOptions2"}
#: The builtins whose table of options is not named after them.
_SHARED_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), "POOL_2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"), "REDUCER"),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "MAXIMUM_MINIMUM"),
    **dict.fromkeys(("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"), "RANDOM"),
    "L2_NORMALIZATION": "L2_NORM",
    "CONV_3D_TRANSPOSE": "CONV_3D",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SEQUENCE_RNN",
}


def builtin_options(operator: Table) -> Any:
    """The schema package's view of the options, or None."""
    for field, union in UNIONS.items():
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


def options_by_name(operator: Table) -> tuple[str, dict[str, Any]]:
    """The name of the options' table, and each of its fields by the schema's name. Lists that are absent are None."""
    options = builtin_options(operator)
    if options is None:
        return "", {}
    table = type(options).__name__
    try:
        fields = vars(options_class(table).InitFromObj(options))
    except (TypeError, ValueError) as error:
        raise DamagedFile("the options of an operator point outside the file") from error
    operator.file.spend(sum(getattr(value, "nbytes", 0) for value in fields.values()))
    return table, {
        re.sub("([A-Z])", r"_\1", name).lower(): value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in fields.items()
    }


def options_class(table: str) -> Any:
    """The schema package's plain record of these options, which has their defaults and can pack itself."""
    return getattr(generated_module(table), f"{table}T")


def options_record(table: str, options: Mapping[str, Any]) -> Any:
    record = options_class(table)()
    for name, value in options.items():
        field = re.sub("_(.)", lambda match: match[1].upper(), name)
        getattr(record, field)  # a misspelt option must not go unnoticed
        setattr(record, field, value)
    return record


@cache
def usual_table(builtin: str) -> str:
    """The table that holds a builtin's options. Empty if it has none."""
    tables = {table.upper(): table for union in UNIONS.values() for table in enumeration(union).values()}
    stem = _SHARED_TABLES.get(builtin, builtin).replace("_", "")
    return tables.get(f"{stem}OPTIONS", "")
