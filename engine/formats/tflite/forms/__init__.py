"""Which nodes are one builtin. Each file holds the inverses of the translations in the reader's file of that name."""

from passlens.engine.formats.tflite.forms import computed, layers, maths, movement, windows  # noqa: F401
from passlens.engine.formats.tflite.forms.table import FORMS

__all__ = ["FORMS"]
