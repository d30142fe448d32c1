"""Reading TFLite and Circle. Circle is TFLite's schema with a few more operators and types, so one reader serves both.

`tables` reads the flatbuffer within its bounds, `tensors` gives types and constants, and `reader` builds the module.
Each builtin is a function of an `Operation`, in the file of its family.
"""

from __future__ import annotations

import struct

import passlens.engine.ops  # noqa: F401 (registers the operators)
from passlens.engine.errors import ModelError
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.tflite import (  # noqa: F401
    attention,
    control_flow,
    customs,
    layers,
    lookups,
    maths,
    movement,
    non_max_suppression,
    recurrence,
    variables,
    windows,
)
from passlens.engine.formats.tflite.operation import BUILTINS
from passlens.engine.formats.tflite.reader import TFLiteReader
from passlens.engine.formats.tflite.tables import DamagedFile, File
from passlens.engine.ir import Module
from passlens.engine.ir.open_file import Bytes

__all__ = ["BUILTINS", "from_bytes"]

_DEFAULTS = LoadOptions()


def from_bytes(data: Bytes, options: LoadOptions = _DEFAULTS) -> Module:
    """Read a model of either format. Its weights stay in `data`."""
    if bytes(data[4:8]) not in (b"TFL3", b"CIR0"):
        raise ModelError("it is not a TFLite or Circle model: it lacks the identifier TFL3 or CIR0")
    try:
        return TFLiteReader(File(data), options).read()
    except struct.error as error:
        raise DamagedFile("an offset points outside the file") from error
