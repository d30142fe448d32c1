"""What TensorFlow Lite Micro would take for the activations of a module."""

from __future__ import annotations

from passlens.engine import formats
from passlens.engine.errors import ExportError
from passlens.engine.formats.files import current_file
from passlens.engine.formats.tflite import marks
from passlens.engine.formats.tflite.writing.micro import MicroArena, micro_arena, outline
from passlens.engine.formats.tflite.writing.model import written_model
from passlens.engine.formats.tflite_target import MICRO, TFLITE, TFLiteTarget
from passlens.engine.ir import Module


def arena_on_micro(module: Module, target: str | None) -> MicroArena | None:
    """The figure for the TFLite file that a module is, or that it would be written as.

    None if the model has nothing to do with TFLite, or is not made of builtins yet.
    """
    file = current_file(module)
    is_file = file is not None and isinstance(formats.format_of(file).target, TFLiteTarget)
    if target not in (TFLITE.name, MICRO.name) and marks.SUBGRAPH.of(module.main.node) is None:
        return None
    try:
        return micro_arena(outline(file) if file and is_file else written_model(module, is_circle=False))
    except ExportError:
        return None
