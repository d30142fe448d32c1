"""Reading and writing ONNX.

In: `wire` cuts the weights out, `source` checks and orders the graphs, `reader` builds the module, and `upgrade`
brings each node to the newest spelling. Out: `lowering` flattens the module, `downgrade` spells each node for the
opset, `writer` makes the messages, and `wire` puts the weights back.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto

import passlens.engine.ops  # noqa: F401 (registers the operators)
from passlens.engine.errors import ExportError, IllTyped, ModelError
from passlens.engine.formats import limits
from passlens.engine.formats.onnx import wire
from passlens.engine.formats.onnx.reader import OnnxReader
from passlens.engine.formats.onnx.source import NOT_TEXT, TOO_DEEP
from passlens.engine.formats.onnx.weights_in import Weights, parse_skeleton
from passlens.engine.formats.onnx.writer import OnnxWriter
from passlens.engine.formats.options import LoadOptions
from passlens.engine.ir import Module, size_names
from passlens.engine.ir.faults import faults
from passlens.engine.ir.open_file import Bytes
from passlens.engine.ops.onnx import protos

__all__ = ["from_bytes", "from_proto", "from_text", "save", "to_proto", "to_text"]

_DEFAULTS = LoadOptions()
_LONGEST_MESSAGE = 400
_PRINTS_EVERY_DIGIT = (1, 23)


def from_proto(proto: ModelProto, options: LoadOptions = _DEFAULTS) -> Module:
    if not isinstance(proto, ModelProto):
        raise ModelError(f"a model is a path or an onnx.ModelProto, not {type(proto).__name__}")
    return _read(proto, options, Weights(options))


def from_bytes(data: Bytes, options: LoadOptions = _DEFAULTS) -> Module:
    """Read a serialised model. Its weights stay in `data`."""
    try:
        skeleton = parse_skeleton(data)
    except DecodeError as error:
        if isinstance(error, wire.TooDeep) or "depth" in str(error).lower():
            raise ModelError(TOO_DEEP) from error
        raise ModelError("it is cut short, damaged or not an ONNX model; copy or export it again") from error
    return _read(skeleton, options, Weights(options, data))


def from_text(text: str, options: LoadOptions = _DEFAULTS) -> Module:
    """Read ONNX's own textual syntax."""
    _check_nesting(text)
    try:
        proto = onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        lines = (line[: _LONGEST_MESSAGE // 2] for line in reason.splitlines())
        raise ModelError(f"it is not valid ONNX text: {' '.join(lines)[:_LONGEST_MESSAGE]}") from error
    return from_proto(proto, options)


def to_proto(module: Module, opset: int | None = None) -> ModelProto:
    writer = OnnxWriter(module, opset)
    return writer.weights.to_proto(writer.model)


def to_text(module: Module, opset: int | None = None) -> str:
    if tuple(map(int, onnx.__version__.split(".")[:2])) < _PRINTS_EVERY_DIGIT:
        raise ExportError(f"onnx {onnx.__version__} rounds floats in text; install 1.23 or later, or save as .onnx")
    try:
        return onnx.printer.to_text(to_proto(module, opset))
    except UnicodeDecodeError as error:
        raise ExportError("the model holds a string that is not UTF-8, which text cannot; save it as .onnx") from error


def save(module: Module, path: Path, opset: int | None = None) -> None:
    """Write a model. The weights of one over 2 GB go to a second file, named like the first with `.data` added."""
    writer = OnnxWriter(module, opset)
    writer.weights.save(writer.model, path)


def _read(proto: ModelProto, options: LoadOptions, weights: Weights) -> Module:
    if not proto.graph.output:
        raise ModelError("it has no graph with outputs: it is cut short, or not an ONNX model")
    if not proto.opset_import:
        raise ModelError("it names no opset: it is cut short, or older than any that can be read")
    try:
        return _read_despite_names(proto, options, weights)
    except UnicodeDecodeError as error:
        raise ModelError(NOT_TEXT) from error


def _read_despite_names(proto: ModelProto, options: LoadOptions, weights: Weights) -> Module:
    """Read a model, and distrust its size names if they make it ill typed.

    A model that is well typed only if sizes with one name differ, as n + 1 that meets n, overrules its names.
    """

    def with_names_apart() -> Module | None:
        if names := size_names.shared([(value.name, protos.read_type(value.type)) for value in proto.graph.input]):
            with suppress(IllTyped):
                return OnnxReader(proto, options._replace(unequal=names.keys()), weights).read()
        return None

    try:
        module = OnnxReader(proto, options, weights).read()
    except IllTyped:
        if apart := with_names_apart():
            return apart
        raise
    if (conflicts := _conflicts(module)) and (apart := with_names_apart()) and _conflicts(apart) < conflicts:
        return apart
    return module


def _conflicts(module: Module) -> int:
    return sum(not fault.is_missing_weight for fault in faults(module))


def _check_nesting(text: str) -> None:
    """Refuse a text that is nested too deeply.

    onnx's parser recurses in C++, where too deep a text would end the process.
    """
    depth = 0
    for token in re.findall(r'(?s)"(?:[^"\\]|\\.)*+"?|#[^\n]*|[{}()]', text):
        depth += (token in "{(") - (token in "})")
        if depth > 2 * limits.MAX_NESTING:
            raise ModelError(TOO_DEEP)
