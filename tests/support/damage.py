"""Seeded ways to damage each kind of input. Each function takes a `random.Random` and returns a damaged copy."""

import io
import json
import re
import zipfile

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

from passlens.engine.ir import OPERATORS

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 8, 16, 64, 65, -100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-45, 3e38, float("inf"), float("nan")]
STRINGS = ["", "x", "main", "\x1b[2J", "<b>&\"'\\", "a\nb", "\0", "→", "../x", "{0}", "%s", "n" * 3000, "BAD_UTF8"]
LITERALS = [*INTEGERS, 0.5, 1e300, "", "x", "NHWC", "cpu", "Relu", "0,0", "w", True, None, [], [0], [[]], [""], {}]
LITERALS += [{"": ""}, {"Conv": []}, {"Conv": ["", "Q"]}, {"Conv": ["NCHW0c", "default"]}, {"a": ["Add"]}, {"Add": "?"}]
_ATTRIBUTES = [0.5, '"x"', "true", "[]", "[0]", "[-1, 9]", "[1, 0]", "[2, 2, 0, 0]", "[[1]]", "[0.5]", "f32", "f32(1)"]
_TOKEN = re.compile(r'"[^"\n]*"|[%@]?\w+(?:\.\d+)?|\s+|.')


def flip_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at = draw.randrange(len(data) or 1)
        data[at : at + draw.choice([0, 1, 1, 1, 1, 9])] = draw.choice([draw.randbytes(1), b"\0", b"\1", b"\xff", b""])
    return bytes(data[: draw.randrange(len(data) + 1)] if draw.random() < 0.05 else data)


def change_fields(draw, data):
    """A ModelProto that still parses, with some of its fields set to extremes, copied or dropped."""
    model = onnx.load_from_string(data)
    for _ in range(draw.choice([1, 1, 2, 3])):
        messages = list(_messages(model))
        attributes = [message for message in messages if isinstance(message, onnx.AttributeProto)]
        message = draw.choice(attributes if attributes and draw.random() < 0.3 else messages)
        present = [field for field, _ in message.ListFields()]
        field = draw.choice(present if present and draw.random() < 0.8 else message.DESCRIPTOR.fields)
        peers = [getattr(other, field.name) for other in messages if type(other) is type(message)]
        try:
            _change_field(draw, message, field, draw.choice(peers))
        except (ValueError, TypeError):  # protobuf's own check of a range
            continue
    return model.SerializeToString().replace(b"BAD_UTF8", b"\xff\xfe\xc0bytes")


def _messages(root):
    stack = [root]
    while stack:
        yield (message := stack.pop())
        for field, value in message.ListFields():
            if field.message_type:
                stack += value if field.is_repeated else [value]


def _change_field(draw, message, field, of_peer):
    own = getattr(message, field.name)
    if draw.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type and not field.is_repeated:
        own.MergeFromString(of_peer.SerializeToString())
    elif not field.is_repeated:
        setattr(message, field.name, of_peer if draw.random() < 0.3 else _scalar(draw, field))
    elif own and draw.random() < 0.3:
        del own[draw.randrange(len(own))]
    elif field.message_type:
        own.add().MergeFromString(draw.choice(of_peer).SerializeToString() if of_peer else b"")
    else:
        value = draw.choice(of_peer) if of_peer and draw.random() < 0.5 else _scalar(draw, field)
        if own and draw.random() < 0.7:
            own[draw.randrange(len(own))] = value
        else:
            own.append(value)


def _scalar(draw, field):
    if field.name == "op_type":
        return draw.choice(sorted({schema.name for schema in onnx.defs.get_all_schemas()}))
    if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
        return draw.choice(STRINGS) if field.type == FieldDescriptor.TYPE_STRING else draw.choice(STRINGS).encode()
    if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE):
        return draw.choice(FLOATS)
    return draw.randrange(28) if field.enum_type or field.name.endswith(("type", "version")) else draw.choice(INTEGERS)


def change_tokens(draw, data):
    """Mostly a token for another of its kind, so that the text gets past the grammar."""
    tokens = _TOKEN.findall(data.decode())
    places = [at for at, token in enumerate(tokens) if re.match(r'["%@\w]', token)]
    places += [at for at in places if tokens[at] in OPERATORS] * 5
    for _ in range(draw.choice([1, 1, 2, 3])):
        at = draw.choice(places)
        old, others = tokens[at], [token for token in tokens if _kind(token) == _kind(tokens[at])]
        if draw.random() < 0.15:
            tokens[at] = draw.choice(["", "[]", "()", "_", '"x"', "0.5", "true", f"[{old}]", f"{old}, {old}", "n"])
        elif old in OPERATORS and tokens[at + 1 : at + 2] == ["("] and draw.random() < 0.7:
            value = draw.choice(INTEGERS + _ATTRIBUTES)
            tokens[at + 1] = f"({draw.choice(list(OPERATORS[old].defaults))}={value}, "
        elif old[:1].isdigit():
            tokens[at] = str(draw.choice(INTEGERS + FLOATS))
        elif old[:1] == '"':
            tokens[at] = json.dumps(draw.choice(STRINGS))
        elif old[:1].isupper() and draw.random() < 0.5:
            tokens[at] = draw.choice(sorted({schema.name for schema in onnx.defs.get_all_schemas()}))
        elif old in ("f32", "i64"):
            tokens[at] = draw.choice(["f16", "bf16", "i64", "u8", "i4", "bool", "string", "c64", "f64"])
        else:
            tokens[at] = draw.choice(others)
    return "".join(tokens).encode()


def _kind(token):
    return token[:1] if not token[:1].isalpha() else token[0].isupper()


def change_member(draw, data):
    """A zip archive whose checksums are right, though one member is damaged."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = "run.json" if "run.json" in members else draw.choice(list(members))
    change = draw.choice([_change_json, *[_change_table] * 4]) if name == "run.json" else _change_header
    members[name] = change(draw, members[name])
    with zipfile.ZipFile(damaged := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return damaged.getvalue()


def _change_header(draw, data):
    header = draw.choice([change_tokens, flip_bytes])(draw, data[10:128].rstrip())
    return data[:8] + len(header).to_bytes(2, "little") + header + data[128:]


def _change_json(draw, data):
    document = json.loads(data)
    places, stack = [], [document]
    while stack:
        holder = stack.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            stack += [holder[key]] * isinstance(holder[key], list | dict)
    (holder, key), (other, other_key) = draw.sample(places, 2)
    if type(holder[key]) is int and draw.random() < 0.7:
        holder[key] = draw.randrange(abs(holder[key]) + 3)
    else:
        holder[key] = json.loads(json.dumps(draw.choice([other[other_key], draw.choice(LITERALS)])))
    return json.dumps(document).encode()


def _change_table(draw, data):
    """Mostly a part of a row for another of its kind, so that each row is well formed though the whole is not."""
    document = json.loads(data)
    rows = document["table"]

    def kind(row):
        return (*row[:1], *(rows[part[0]][0] if type(part) is list else type(part) for part in row[1:3]))

    kinds = list(map(kind, rows))
    for _ in range(draw.choice([1, 1, 2])):
        wanted = draw.choice([*kinds, *sorted(set(kinds), key=str) * 5])
        number = draw.choice([number for number, each in enumerate(kinds) if each == wanted])
        row = rows[number]
        if len(row) < 2:
            continue
        at, width = draw.randrange(1, len(row)), 1 + (row[0] == "map")
        if row[0] in ("map", "tuple") and draw.random() < 0.3:
            at -= (at - 1) % width
            row[at : at + width] *= draw.choice([0, 2])
        elif type(row[at]) is int:
            row[at] = draw.choice(
                [draw.choice(INTEGERS), row[at] + 1, *draw.choices(range(abs(row[at]) % 99 + 9), k=3)]
            )
        elif type(row[at]) is list and draw.random() < 0.9:
            row[at] = [draw.choice([n for n in range(number) if rows[n][0] == rows[row[at][0]][0]] or [0])]
        elif row[0] == "op" and at == 1:
            row[at] = draw.choice(sorted(OPERATORS))
        else:
            scalars = [each for each in (*LITERALS, *FLOATS, *STRINGS) if not isinstance(each, list | dict)]
            row[at] = draw.choice([draw.choice(scalars), [draw.randrange(number + 1)]])
    return json.dumps(document).encode()


def with_arguments(draw, kind):
    """The spelling of a pass with odd values for some of its parameters."""
    names = draw.sample(list(kind.defaults), draw.choice([1, 1, len(kind.defaults)]))
    return f"{kind.name}({', '.join(f'{name}={draw.choice(LITERALS)!r}' for name in names)})"


def change_words(draw, data):
    """A flatbuffer with some of its small numbers changed, which are its sizes, indices and offsets."""
    words = np.frombuffer(data[: len(data) // 4 * 4], "<i4").copy()
    for at in draw.choices(np.flatnonzero(np.abs(words) < 1 << 12), k=draw.choice([1, 1, 2])):
        words[at] = np.int64(draw.choice([*INTEGERS, *(int(words[at]) + by for by in (1, -1, 4))])).astype(np.int32)
    return words.tobytes()
