"""Writing TFLite and Circle.

`planning` picks the builtins of a scope, `subgraphs` numbers their tensors, `model` adds signatures, variables and
metadata, and `serialising` lays all that out as a flatbuffer, with the weights after it.
"""

from __future__ import annotations

from pathlib import Path

from passlens.engine.formats import files
from passlens.engine.formats.tflite.writing.model import written_model
from passlens.engine.formats.tflite.writing.serialising import serialise
from passlens.engine.ir import Module


def save(module: Module, path: Path, is_circle: bool) -> None:
    """Write a module whose nodes are all builtins. Raises `ExportError`, which names every node that is none."""
    model = written_model(module, is_circle)
    with files.writing(path) as file:
        serialise(model, file)
