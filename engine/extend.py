"""Adding a file format, a target or a runner."""

from passlens.engine.formats import FORMATS, Format
from passlens.engine.formats.files import writing
from passlens.engine.formats.options import LoadOptions
from passlens.engine.runners import RUNNERS, LoadError, Runner
from passlens.engine.targets import TARGETS, Target

__all__ = [
    "FORMATS", "RUNNERS", "TARGETS", "Format", "LoadError", "LoadOptions", "Runner", "Target", "writing",
]  # fmt: skip
