"""A run's model in the terms of its own file."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from passlens.engine.debug.recording.source import Source
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.formats.description import Builtin, Description, describe_onnx
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import Spot

_FLATBUFFERS = {".tflite": "TFLite", ".circle": "Circle"}
#: No builtin is read as more nodes than this.
_LARGEST_EXPANSION = 200
_DESCRIBED: WeakKeyDictionary[Source, Description] = WeakKeyDictionary()


class Provenance(NamedTuple):
    """The builtin that a node was read from. A node `is_part` of it if another gives its result."""

    builtin: Builtin
    is_part: bool


def flatbuffer_format(run: Run) -> str:
    """TFLite or Circle, or empty for a model of any other format."""
    path = run.recipe.source.path
    return _FLATBUFFERS.get(path.suffix.lower(), "") if path else ""


def description_of(run: Run) -> Description:
    """What the model's file says of itself. A TFLite or Circle file is read again for it, unless it has changed."""
    source, format = run.recipe.source, flatbuffer_format(run)
    if not format:
        return describe_onnx(run.start.info) if run.start.info.envelope else Description("IR text")
    if source not in _DESCRIBED and source.path and not (source.is_stale or source.is_saved_run):
        from passlens.engine.formats.tflite.describing import describe

        with suppress(OSError, PasslensError):
            _DESCRIBED[source] = describe(memoryview(source.path.read_bytes()))
    return _DESCRIBED.get(source, Description(format))


def provenance_of(run: Run, spot: Spot) -> Provenance | None:
    """The builtin that a node was read from. Of a builtin's several nodes, only the last has its result's name."""
    builtins = description_of(run).builtins if flatbuffer_format(run) else {}
    start = run.start
    first = follow(run, spot, 0) if builtins else None
    if first not in start.nodes or not start.nodes[first].op.computes:
        return None
    waiting = deque([first])
    for _ in range(_LARGEST_EXPANSION):
        if not waiting:
            break
        node = start.nodes[id := waiting.popleft()]
        if node.value_name:
            builtin = builtins.get(node.value_name)
            return builtin and Provenance(builtin, id != first and node.op.computes)
        waiting.extend(sorted(start.users[id]))
    return None
