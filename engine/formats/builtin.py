"""The formats that passlens comes with. Each imports its reader or writer only when a file needs it."""

from __future__ import annotations

import io
from functools import partial
from pathlib import Path

from passlens.engine.errors import ModelError
from passlens.engine.formats import files
from passlens.engine.formats.format import FORMATS, Format
from passlens.engine.formats.onnx_target import ONNX
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.tflite_target import CIRCLE, TFLITE
from passlens.engine.ir import Module
from passlens.engine.ir.open_file import Bytes
from passlens.engine.targets import Target, aiming_at


def _read_onnx(data: Bytes, options: LoadOptions) -> Module:
    from passlens.engine.formats import onnx

    return onnx.from_bytes(data, options)


def _read_onnx_text(data: memoryview, options: LoadOptions) -> Module:
    from passlens.engine.formats import onnx

    return onnx.from_text(_decoded(data), options)


def _read_flatbuffer(data: Bytes, options: LoadOptions) -> Module:
    from passlens.engine.formats import tflite

    return tflite.from_bytes(data, options)


def _read_ir(data: memoryview, options: LoadOptions) -> Module:
    from passlens.engine.formats import text

    return options.fix_sizes_in(text.parse(_decoded(data), options=options))


def _write_onnx(module: Module, path: Path, target: Target) -> None:
    from passlens.engine.formats import onnx

    onnx.save(module, path, target.opset)


def _write_onnx_text(module: Module, path: Path, target: Target) -> None:
    from passlens.engine.formats import onnx

    with files.writing(path) as file:
        file.write(onnx.to_text(module, target.opset).encode())


def _write_tflite(module: Module, path: Path, target: Target, is_circle: bool = False) -> None:
    from passlens.engine.formats.tflite import writing

    with aiming_at(target.name):
        writing.save(module, path, is_circle)


def _write_ir(module: Module, path: Path, target: Target) -> None:
    from passlens.engine.formats.text import weight_file

    weight_file.save(module, path)


def _decoded(data: memoryview) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ModelError("it is not UTF-8 text; save it as UTF-8, or name it .onnx if it is binary") from error


FORMATS.add(
    Format("ONNX", (".onnx",), _read_onnx, _write_onnx, target=ONNX, runtime="onnxruntime", read_open=_read_onnx)
)
FORMATS.add(Format("ONNX text", (".onnxtxt",), _read_onnx_text, _write_onnx_text, target=ONNX, runtime="onnxruntime"))
FORMATS.add(
    Format(
        "TFLite",
        (".tflite",),
        _read_flatbuffer,
        _write_tflite,
        recognise=lambda head: head[4:8] == b"TFL3",
        target=TFLITE,
        runtime="litert",
        read_open=_read_flatbuffer,
    )
)
FORMATS.add(
    Format(
        "Circle",
        (".circle",),
        _read_flatbuffer,
        partial(_write_tflite, is_circle=True),
        recognise=lambda head: head[4:8] == b"CIR0",
        target=CIRCLE,
        read_open=_read_flatbuffer,
    )
)
FORMATS.add(Format("IR text", (".ir",), _read_ir, _write_ir))
