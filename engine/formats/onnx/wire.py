"""Swapping the data of large tensors in and out of a serialised model, without parsing or copying it.

Protobuf would copy every weight twice each way. So it sees only the model's skeleton, and this walks the encoding
(https://protobuf.dev/programming-guides/encoding/) as far as the tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import TensorProto

from passlens.engine.formats.limits import MAX_NESTING
from passlens.engine.ir.open_file import Bytes

#: Data of fewer bytes stays in its message, so no shorter message needs a look inside.
LARGE = 1024

#: Given where a tensor's data starts and ends, the encoded fields to put in the place of its field.
Swap: TypeAlias = Callable[[int, int], list[Sized]]

_VARINT = 0
_FIXED64 = 1
_DELIMITED = 2
_FIXED32 = 5
# A key and a number.
_LONGEST_HEADER = 20
_SKIPPED_AT_ONCE = 2048
# For each message, the fields that may lead to a tensor.
_PATHS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor"},
}
_DATA_TYPE = TensorProto.DATA_TYPE_FIELD_NUMBER
RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
# Packed floats are laid out just as raw data is.
_PACKED = {
    TensorProto.FLOAT: TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE: TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
_DATA_FIELDS = {RAW_DATA, *_PACKED.values()}


class TooDeep(DecodeError):  # type: ignore[misc]
    """Graphs are nested beyond the limit."""


def splice(model: Bytes, swap: Swap) -> list[Sized]:
    """The pieces of `model` after `swap` has replaced the data of each large tensor."""
    try:
        return _message(model, 0, len(model), "model", swap, 0)
    except IndexError:
        raise DecodeError("a field runs past the end") from None


def header(field: int, length: int) -> bytes:
    """What comes before `length` bytes in a field."""
    encoded = bytearray()
    for number in (field << 3 | _DELIMITED, length):
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _message(data: Bytes, start: int, end: int, kind: str, swap: Swap, depth: int) -> list[Sized]:
    if kind == "tensor":
        return _tensor(data, start, end, swap)
    if depth > MAX_NESTING + 1:
        raise TooDeep
    pieces: list[Sized] = []
    paths, position, copied = _PATHS[kind], start, start
    while (position := _past_short_fields(data, position, end)) < end:
        field, content, after = _field(data, position, end)
        if after - content >= LARGE and (inner := paths.get(field)):
            parts = _message(data, content, after, inner, swap, depth + (inner == "graph"))
            pieces += (data[copied:position], header(field, sum(map(len, parts))), *parts)
            copied = after
        position = after
    return [*pieces, data[copied:end]]


def _past_short_fields(data: Bytes, position: int, end: int) -> int:
    """Skips some of the delimited fields at `position` that are not `LARGE`, such as most nodes of a graph."""
    window, at = data[position : min(position + _SKIPPED_AT_ONCE, end)], 0
    last, limit = len(window) - 3, end - position
    while at <= last and (key := window[at]) & 0x87 == _DELIMITED and key >> 3:
        if (length := window[at + 1]) < 0x80:
            after = at + 2 + length
        elif window[at + 2] < LARGE >> 7:
            after = at + 3 + (length & 0x7F | window[at + 2] << 7)
        else:
            break
        if after > limit:
            break
        at = after
    return position + at


def _tensor(data: Bytes, start: int, end: int, swap: Swap) -> list[Sized]:
    position, data_type, found = start, 0, []
    while position < end:
        field, content, after = _field(data, position, end)
        if field == _DATA_TYPE and content < after:
            data_type = data[content:after][0]
        elif field in _DATA_FIELDS:
            found.append((field, position, content, after))
        position = after
    if len(found) == 1:
        field, position, content, after = found[0]
        if after - content >= LARGE and field in (RAW_DATA, _PACKED.get(data_type)):  # type: ignore[call-overload]
            return [data[start:position], *swap(content, after), data[after:end]]
    return [data[start:end]]


def _field(data: Bytes, position: int, end: int) -> tuple[int, int, int]:
    """The number of the field at `position`, and where its content starts and ends."""
    head = data[position : position + _LONGEST_HEADER]
    if (key := head[0]) < 0x80 and key & 7 == _DELIMITED and key >> 3 and (length := head[1]) < 0x80:  # most are
        if (after := position + 2 + length) > end:
            raise DecodeError("a field runs past the end")
        return key >> 3, position + 2, after
    key, content = _varint(head, 0)
    encoding = key & 7
    if encoding == _DELIMITED:
        length, content = _varint(head, content)
        after = content + length
    elif encoding == _VARINT:
        after = _varint(head, content)[1]
    elif encoding in (_FIXED32, _FIXED64) and key >> 3:
        after = content + (4 if encoding == _FIXED32 else 8)
    else:
        raise DecodeError("a field has no valid encoding")
    if position + after > end or not key >> 3:
        raise DecodeError("a field runs past the end")
    return key >> 3, position + content, position + after


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value &= 0x7F
    for offset in range(1, 10):
        byte = data[position + offset]
        value |= (byte & 0x7F) << 7 * offset
        if byte < 0x80:
            return value, position + offset + 1
    raise DecodeError("a number never ends")
