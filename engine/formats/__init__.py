"""Reading and writing models. A file's ending, in any letter case, picks its format."""

from __future__ import annotations

import os
from collections.abc import Set
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine.errors import ModelError
from passlens.engine.formats import builtin, files, recognition  # noqa: F401 (builtin registers the formats)
from passlens.engine.formats.files import AnyPath
from passlens.engine.formats.format import (
    FORMATS,
    Format,
    format_of,
    format_to_write,
    listed,
    readable_endings,
    writable_endings,
)
from passlens.engine.formats.options import Dims, LoadOptions, MissingWeights, Shapes
from passlens.engine.formats.signatures import with_signature
from passlens.engine.ir import Module
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.ir.open_file import OpenFile
from passlens.engine.targets import TARGETS, Target

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = [
    "FORMATS",
    "Format",
    "MissingWeights",
    "format_of",
    "format_to_write",
    "listed",
    "load",
    "readable_endings",
    "runtime_for",
    "save",
    "target_for",
    "writable_endings",
]


@PAUSE.held()
def load(
    source: AnyPath | ModelProto | Module,
    dims: Dims | None = None,
    shapes: Shapes | None = None,
    *,
    opset: int | None = None,
    weights_folder: AnyPath | None = None,
    without_weights: bool = False,
    keep_faults: bool = False,
    unequal: Set[str] = frozenset(),
    signature: str | None = None,
) -> Module:
    """Read a model. `dims` fixes sizes by their names, and `shapes` the whole shapes of inputs.

    `opset` becomes the one that passes aim at and that `save` writes, in place of the model's own.
    Axes that share one of the `unequal` names are not taken to be equal.
    `signature` names the entry point of a TFLite or Circle model that becomes `main`.

    External weights are looked for beside the model, or in `weights_folder`. If they are not there this raises
    `MissingWeights`, or with `without_weights` gives constants that have a type but refuse to be read.

    With `keep_faults`, an ONNX model with invalid nodes or missing weights is read to be shown, with those marked.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    folder = None if weights_folder is None else Path(weights_folder)
    options = LoadOptions(path, dims or {}, shapes or {}, folder, without_weights, keep_faults, unequal)
    if signature is None:
        file = files.source_file(path) if path else getattr(source, "file", None)
        with files.noting_weights() as weights:
            module = _read(source, options)
        module.file = file and file._replace(weights=(*file.weights, *weights))
    else:  # the sizes are those of its inputs
        whole = _read(source, options._replace(dims={}, shapes={}))
        module = options.fix_sizes_in(with_signature(whole, signature))
    if opset is not None:
        from passlens.engine.formats.onnx.metadata import checked_opset

        module = module.copy() if module is source else module
        module.info = module.info._replace(opset=checked_opset(opset))
    return module


def _read(source: AnyPath | ModelProto | Module, options: LoadOptions) -> Module:
    if isinstance(source, Module):
        return options.fix_sizes_in(source)
    if (path := options.path) is None:
        from passlens.engine.formats import onnx

        return onnx.from_proto(source, options)  # type: ignore[arg-type]
    found = format_of(path)
    data = files.open_bytes(path) if found.read_open else files.read_buffer(path)
    try:
        if isinstance(data, OpenFile):
            assert found.read_open
            return found.read_open(data, options)
        return found.read(data, options)
    except ModelError as error:
        if verdict := recognition.what_else(data[:1024], found):
            raise ModelError(f"{path} {verdict}") from error
        error.args = (f"{path}: {error}",)
        raise


def save(module: Module, path: AnyPath, opset: int | None = None, *, target: Target | None = None) -> Module:
    """Write a model for `target`, by default that of the format. A failure leaves an existing file as it was.

    The opset is the model's own, unless `opset` or the target gives another.
    Returns the module that was written, which is a converted copy if the format needs one.
    """
    found = format_to_write(path)
    assert found.write is not None
    refuse_broken(module)
    target = target or found.target
    module = target.prepared(module)
    with files.saving_model(path):
        found.write(module, Path(path), target.at(opset))
    return module


def target_for(path: AnyPath, aim: str | None) -> Target:
    """The target that a file is written for, in a run that aims at the target called `aim`."""
    own = format_of(path).target
    return named if (named := TARGETS.get(aim or "")) and named.narrows(own) else own


def runtime_for(path: AnyPath, aim: str | None) -> str | None:
    """The runner that such a file is meant for. A target that narrows the format's has one of its own name."""
    found, target = format_of(path), target_for(path, aim)
    return found.runtime if target == found.target else target.name
