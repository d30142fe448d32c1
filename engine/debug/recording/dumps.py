"""A folder of dumps, which any compiler can write after each of its passes, as the stages of a run."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from passlens.engine import formats
from passlens.engine.debug.recording.other_tools import Replacement, ToolPipeline
from passlens.engine.debug.recording.tool_files import read_result
from passlens.engine.errors import ModelError, ToolCrash
from passlens.engine.formats.files import natural_order, source_file
from passlens.engine.ir import Module

#: The name by which a pipeline places the dumps.
DUMPS = "dumps"


def open_dumps(folder: Path) -> tuple[Path, ToolPipeline]:
    """The first model in a folder, and a pass for each of the others."""
    endings = formats.readable_endings()
    try:
        paths = [path for path in folder.iterdir() if path.suffix.lower() in endings and path.name[0] != "."]
    except OSError as error:
        raise ModelError(f"cannot read {folder}: {error.strerror}") from error
    if not paths:
        raise ModelError(f"{folder} is a folder with no model in it; a dump's name ends with {formats.listed(endings)}")
    first, *later = sorted(paths, key=natural_order)
    steps = [Replacement(partial(_read, path.absolute()), path.name, is_a_tools_pass=True) for path in later]
    return first, ToolPipeline(steps, DUMPS)


def _read(path: Path, _: Module) -> Module:
    if (file := source_file(path)) is None:
        raise ModelError(f"cannot read {path}: it is gone")
    try:
        return read_result(file)
    except ModelError as error:
        raise ToolCrash(f"this dump cannot be read: {error}") from error
