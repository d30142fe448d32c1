"""Reading and writing models. A file's ending, in any letter case, picks its format."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats import files, recognition
from passlens.engine.formats.files import AnyPath
from passlens.engine.formats.options import Dims, LoadOptions, MissingWeights, Shapes
from passlens.engine.ir import Module
from passlens.engine.ir.collector import PAUSE

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["READERS", "WRITERS", "MissingWeights", "as_exported", "load", "save"]


@PAUSE.held()
def load(
    source: AnyPath | ModelProto | Module,
    dims: Dims | None = None,
    shapes: Shapes | None = None,
    *,
    opset: int | None = None,
    weights_folder: AnyPath | None = None,
    without_weights: bool = False,
) -> Module:
    """Read a model. `dims` fixes sizes by their names, and `shapes` the whole shapes of inputs.

    `opset` becomes the one that passes aim at and that `save` writes, in place of the model's own.

    External weights are looked for beside the model, or in `weights_folder`. If they are not there this raises
    `MissingWeights`, or with `without_weights` gives constants that have a type but refuse to be read.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    folder = None if weights_folder is None else Path(weights_folder)
    options = LoadOptions(path, dims or {}, shapes or {}, folder, without_weights)
    module = _read(source, options)
    if opset is not None:
        from passlens.engine.formats.onnx.envelope import checked_opset

        module = module.copy() if module is source else module
        module.info = module.info._replace(opset=checked_opset(opset))
    return module


def _read(source: AnyPath | ModelProto | Module, options: LoadOptions) -> Module:
    if isinstance(source, Module):
        return options.fix_sizes_in(source)
    if (path := options.path) is None:
        from passlens.engine.formats import onnx

        return onnx.from_proto(source, options)  # type: ignore[arg-type]
    data = files.read_buffer(path)
    reader = READERS.get(path.suffix.lower(), _read_onnx)
    try:
        return reader(data, options)
    except ModelError as error:
        if verdict := recognition.what_else(data, as_flatbuffer=reader is _read_flatbuffer):
            raise ModelError(f"{path} {verdict}") from error
        error.args = (f"{path}: {error}",)
        raise


def save(module: Module, path: AnyPath, opset: int | None = None) -> None:
    """Write a model, at its own opset unless another is given. A failure leaves an existing file as it was."""
    writer_for(path)(module, Path(path), opset)


def writer_for(path: AnyPath) -> Callable[[Module, Path, int | None], None]:
    writer = WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise ExportError(f"cannot tell which format to give {path}; end its name with {', '.join(WRITERS)}")
    return writer


def as_exported(module: Module) -> Module:
    """What is read from the ONNX file that `save` writes. It goes through a file, since it may be over 2 GB."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        save(module, path := Path(folder, "exported.onnx"))
        return load(path)


def _read_onnx(data: memoryview, options: LoadOptions) -> Module:
    from passlens.engine.formats import onnx

    return onnx.from_bytes(data, options)


def _read_onnx_text(data: memoryview, options: LoadOptions) -> Module:
    from passlens.engine.formats import onnx

    return onnx.from_text(_decoded(data), options)


def _read_flatbuffer(data: memoryview, options: LoadOptions) -> Module:
    from passlens.engine.formats import tflite

    return tflite.from_bytes(data, options)


def _read_ir(data: memoryview, options: LoadOptions) -> Module:
    from passlens.engine.formats import text

    return options.fix_sizes_in(text.parse(_decoded(data)))


def _write_onnx(module: Module, path: Path, opset: int | None) -> None:
    from passlens.engine.formats import onnx

    onnx.save(module, path, opset)


def _write_onnx_text(module: Module, path: Path, opset: int | None) -> None:
    from passlens.engine.formats import onnx

    with files.writing(path) as file:
        file.write(onnx.to_text(module, opset).encode())


def _write_ir(module: Module, path: Path, opset: int | None) -> None:
    from passlens.engine.formats import text

    with files.writing(path) as file:
        file.write(text.to_text(module, whole=True).encode())


def _decoded(data: memoryview) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ModelError("it is not UTF-8 text; save it as UTF-8, or name it .onnx if it is binary") from error


#: By ending. A file with any other ending is read as binary ONNX.
READERS: dict[str, Callable[[memoryview, LoadOptions], Module]] = {
    ".onnx": _read_onnx,
    ".onnxtxt": _read_onnx_text,
    ".ir": _read_ir,
    ".tflite": _read_flatbuffer,
    ".circle": _read_flatbuffer,
}
WRITERS: dict[str, Callable[[Module, Path, int | None], None]] = {
    ".onnx": _write_onnx,
    ".onnxtxt": _write_onnx_text,
    ".ir": _write_ir,
}
