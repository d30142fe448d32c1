"""What a TFLite or Circle file says of itself and of its operators, which the module does not keep."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any

from passlens.engine.formats.description import Builtin, Description, Signature
from passlens.engine.formats.tflite.operator_options import builtin_options, custom_options
from passlens.engine.formats.tflite.reader import builtin_name
from passlens.engine.formats.tflite.tables import DamagedFile, File, Table, enumeration

#: The enumeration that each of these options takes its values from.
_ENUMERATIONS = {
    "Padding": "Padding",
    "FusedActivationFunction": "ActivationFunctionType",
    "WeightsFormat": "FullyConnectedOptionsWeightsFormat",
    "Mode": "MirrorPadMode",
    **dict.fromkeys(("InDataType", "OutDataType", "OutType", "OutputType", "QuantizedBiasType"), "TensorType"),
}
_LONGEST_TEXT = 200
_LONGEST_LIST = 64


def describe(data: memoryview) -> Description:
    try:
        return _describe(File(data))
    except (struct.error, TypeError) as error:
        raise DamagedFile("an offset points outside the file") from error


def _describe(file: File) -> Description:
    model = file.root()
    subgraphs, codes = model.tables("subgraphs", "SubGraph"), model.tables("operator_codes", "OperatorCode")
    builtins: dict[str, Builtin] = {}
    counts, uses = Counter[str](), Counter[str]()
    for subgraph in subgraphs:
        tensors = subgraph.tables("tensors", "Tensor")
        for operator in subgraph.tables("operators", "Operator"):
            code = codes[operator.number("opcode_index", "I")]
            name = builtin_name(code) or code.text("custom_code")
            builtin = Builtin(name, code.number("version", "i") or 1, [*_options(operator), *custom_options(operator)])
            counts[name] += 1
            for result in (tensors[index].text("name") for index in operator.numbers("outputs")):
                builtins[result] = builtin
                uses[result] += 1
    facts = [
        ("producer", model.text("description")),
        ("schema version", str(model.number("version", "I"))),
        ("subgraphs", str(len(subgraphs))),
    ]
    buffers = model.tables("buffers", "Buffer")
    return Description(
        "Circle" if file.is_circle else "TFLite",
        [(name, value) for name, value in facts if value],
        [
            (each.text("name"), _content(buffers[each.number("buffer", "I")]))
            for each in model.tables("metadata", "Metadata")
        ],
        list(map(_signature, model.tables("signature_defs", "SignatureDef"))),
        {result: builtin for result, builtin in builtins.items() if result and uses[result] == 1},
        counts,
    )


def _signature(table: Table) -> Signature:
    inputs, outputs = (
        [each.text("name") for each in table.tables(side, "TensorMap")] for side in ("inputs", "outputs")
    )
    return Signature(table.text("signature_key"), inputs, outputs)


def _content(buffer: Table) -> str:
    """Short text as it is, and anything else by its size."""
    data = buffer.bytes_at("data", "offset", "size")
    text = data[:_LONGEST_TEXT].tobytes().rstrip(b"\0").decode("latin-1")
    return (
        text
        if text and data.size <= _LONGEST_TEXT and text.isascii() and text.isprintable()
        else f"{data.size:,} bytes"
    )


def _options(operator: Table) -> Iterator[tuple[str, Any]]:
    """Each field of the options' table, by its name in the schema."""
    options = builtin_options(operator)
    members = vars(type(options)) if options else {}
    for name, member in members.items():
        if f"{name}Length" in members:
            value = [member(options, at) for at in range(min(members[f"{name}Length"](options), _LONGEST_LIST))]
        elif name[0] != "_" and not re.search(
            "^(Init|GetRootAs.*)$|(BufferHasIdentifier|AsNumpy|Length|IsNone)$", name
        ):
            value = member(options)
        else:
            continue
        if name in _ENUMERATIONS and isinstance(value, int):
            value = enumeration(_ENUMERATIONS[name]).get(value, value)
        yield re.sub("(?<=.)([A-Z])", r"_\1", name).lower(), value
