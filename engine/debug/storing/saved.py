"""Saved runs: the model, the recipe and the trace in one .plrun file.

The file is a zip archive, whose checksums find damage. `run.json` has the version, a table of values (value_table.py)
and the run in terms of it. `weights.bin` has each array once; a derived weight is its recipe. Nothing is compressed, so
a file never needs much more memory than its size, and nothing in it is ever run.
"""

from __future__ import annotations

import json
import os
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from passlens.engine.debug.recording.recording import PassRecord, Recording
from passlens.engine.debug.recording.source import SAVED_RUN
from passlens.engine.debug.storing.migration import from_version_1
from passlens.engine.debug.storing.recipes import pass_from, pass_row, recipe_from, recipe_row
from passlens.engine.debug.storing.replay import Replay
from passlens.engine.debug.storing.value_table import ALIGNMENT, TableReader, TableWriter
from passlens.engine.debug.verifying.feeds.archives import ZIP_ERRORS
from passlens.engine.errors import ExportError, FileChanged, ModelError, PassError, PasslensError
from passlens.engine.formats.files import open_bytes, saving_model, writing
from passlens.engine.ir import ModelInfo, Module, Node, Rewrite
from passlens.engine.ir.annotations import LOWERED
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.ir.module import Header
from passlens.engine.ir.open_file import Bytes, Stream

R = TypeVar("R", bound=Recording)

VERSION = 2
_FORMAT = "passlens run"
_HEADER = tuple[dict[str, int], ModelInfo, int]
#: What a rewrite overwrote follows from the steps before it.
_STORED_FIELDS = {
    "rule": str,
    "root": int,
    "after": dict[int, Node | None],
    "stands_for": dict[int, int],
    "derived_from": dict[int, int],
    "matched": tuple[int, ...],
    "header_after": _HEADER,
}
#: The header before a member of a zip archive, which ends with the lengths of the two fields that follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")
_CHECKED_AT_ONCE = 1 << 20
_MALFORMED = (struct.error, *ZIP_ERRORS, PasslensError, LookupError, TypeError, AttributeError, ArithmeticError)


@PAUSE.held()
def save_run(run: Recording, path: str | os.PathLike[str], step: int | None = None) -> None:
    """Write a run to a .plrun file.

    `step` is where it reopens. A run that is still going is saved as far as it has come.
    """
    if not os.fspath(path).lower().endswith(SAVED_RUN):  # which also keeps it from taking a model's place
        raise ExportError(f"end the name of a saved run with {SAVED_RUN}, so that it can be opened again")
    refuse_broken(run.start, run.result)
    trace, table = [rewrite._replace(after=_untrusted(rewrite.after)) for rewrite in run.trace[:]], TableWriter()
    document = {
        "format": _FORMAT,
        "version": VERSION,
        "step": min(len(trace), (run.saved_step or 0) if step is None else step),
        "error": run.error and str(run.error),
        "recipe": recipe_row(run.recipe, Path(path)),
        "passes": [
            [pass_row(p.pass_), min(p.end, len(trace)), p.nodes, p.seconds, p.stage, p.insertion] for p in run.passes
        ],
        "remarks": [p.remarks for p in run.passes],
        "start": [table.add(_untrusted(run.start.nodes)), table.add(run.start.header)],
        "trace": [[table.add(getattr(rewrite, field)) for field in _STORED_FIELDS] for rewrite in trace],
    }
    encode = json.JSONEncoder(separators=(",", ":")).encode
    rows = ",".join([encode(some)[1:-1] for some in table.finished_rows()])
    with saving_model(path), writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("run.json"), f'{encode(document)[:-1]},"table":[{rows}]}}')
        with archive.open(zipfile.ZipInfo("weights.bin"), "w", force_zip64=True) as weights:
            for array in table.arrays:
                weights.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                weights.write(bytes(-array.nbytes % ALIGNMENT))


@PAUSE.held()
def load_run(path: str | os.PathLike[str], kind: type[R]) -> R:
    data = open_bytes(path)
    try:
        with zipfile.ZipFile(Stream(data)) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has been compressed")
            document = json.loads(archive.read("run.json"))
            if document["format"] != _FORMAT:
                raise ValueError("it has another format")
            if (version := int(document["version"])) <= VERSION:
                table = TableReader(document["table"], *_checked_place(archive, "weights.bin", data))
                return _run_from(document, table, Path(path), kind)
    except FileChanged:
        raise
    except _MALFORMED as error:
        raise ModelError(f"{path} is damaged, or is no saved run: {str(error)[:200]}") from error
    raise ModelError(
        f"{path} was saved in version {version} of the format, and this passlens reads {VERSION}; upgrade it"
    )


def _checked_place(archive: zipfile.ZipFile, name: str, data: Bytes) -> tuple[Bytes, range]:
    """Where the bytes of a member are. They are read once for their checksum, and not kept."""
    member, length = archive.getinfo(name), 0
    with archive.open(member) as content:
        while part := content.read(_CHECKED_AT_ONCE):
            length += len(part)
    start = member.header_offset + _MEMBER_HEADER.size
    start += sum(_MEMBER_HEADER.unpack(data[member.header_offset : start]))
    return data, range(start, start + length)


def _run_from(document: dict[str, Any], table: TableReader, path: Path, kind: type[R]) -> R:
    nodes, header = map(table.get, document["start"], (dict[int, Node], _HEADER))
    start, trace = Module(), list[Rewrite]()
    start.redo(Rewrite("", 0, {}, _untrusted(nodes), {}, {}, (), start.header, Header(*header)))
    module = start.copy()
    replay = Replay(module)
    for row in document["trace"]:
        rule, root, after, stands_for, *lineage, header = map(table.get, row, _STORED_FIELDS.values())
        before = {id: module.nodes.get(id) for id in after}
        stands_for = {old: new for old, new in stands_for.items() if old in module.nodes}
        fields = rule, root, before, _untrusted(after), stands_for, *lineage, module.header, Header(*header)
        replay.redo(rewrite := Rewrite._make(fields))
        trace.append(rewrite)
    if int(document["version"]) == 1:
        document = from_version_1(document, start, trace)
    recipe = recipe_from(document["recipe"], start, path)
    run = kind(start, recipe)
    run.trace, run.result, done = trace, module, 0
    for row, end, count, seconds, stage, insertion in document["passes"]:
        if stage not in range(len(recipe.stages) + 1) or insertion not in (None, *range(len(recipe.insertions))):
            raise ValueError("its passes do not fit its pipeline")
        first, done = done, max(done, int(end))
        inserted = None if insertion is None else int(insertion)
        run.passes.append(PassRecord(pass_from(*row), first, done, int(count), float(seconds), int(stage), inserted))
    for record, remarks in zip(run.passes, document.get("remarks", ()), strict=False):
        record.remarks = tuple((str(text), bool(is_warning)) for text, is_warning in remarks)
    if done != len(run) or not 0 <= int(document["step"]) <= done:
        raise ValueError("its passes do not fit its steps")
    run.ended, run.saved_step = True, int(document["step"])
    run.error = PassError(str(document["error"])) if document["error"] else None
    return run


def _untrusted(nodes: Mapping[int, Node | None]) -> dict[int, Node | None]:
    """Without `lowered`, which is source code that the executor would run."""
    return {
        id: node._replace(annotations={k: v for k, v in node.annotations.items() if k != LOWERED.key})
        if node and LOWERED.key in node.annotations
        else node
        for id, node in nodes.items()
    }
