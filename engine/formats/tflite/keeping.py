"""What the reader keeps so that a file can be written back: origins, the signatures' names, and metadata."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.formats.tflite import marks
from passlens.engine.formats.tflite.calls import Argument, BuiltinCall, Constant
from passlens.engine.formats.tflite.operation import Operation
from passlens.engine.formats.tflite.operator_options import options_by_name, options_record, usual_table
from passlens.engine.formats.tflite.origins import note_origin
from passlens.engine.formats.tflite.selection import by_form
from passlens.engine.formats.tflite.tables import File, Table
from passlens.engine.formats.tflite.variables import RUN_SUBGRAPHS
from passlens.engine.ir import Item, Ref, Refusal
from passlens.engine.ir.annotations import OFFLINE_PLAN
from passlens.engine.ir.open_file import Stream
from passlens.engine.ops import Unsupported

#: Its caches are written in place, which the graph shows as variables.
_STAYS_SPELT_OUT = {"ATTENTION"}
#: Options that change nothing. Kernels take these from the tensors.
_IDLE_OPTIONS = {"RESHAPE": ("new_shape",), "CAST": ("in_data_type", "out_data_type")}
_END_RECORD = 22
_LONGEST_COMMENT = 0xFFFF

#: The metadata that holds the offsets of the tensors for TensorFlow Lite Micro.
PLAN_METADATA = "OfflineMemoryAllocation"


def keep_builtin(n: Operation, values: Sequence[Ref], is_custom: bool, version: int) -> None:
    """Give an operator's results their origin, unless their form gives the same builtin back."""
    if not values or n.name in _STAYS_SPELT_OUT:
        return
    maker = n.b[values[0].id]
    maker = maker.operands[0] if isinstance(maker.op, Item) else maker
    is_opaque = isinstance(maker.op, Unsupported) and maker.op.op_type == (n.name or "CUSTOM")
    if n.name in RUN_SUBGRAPHS and not is_custom:
        if is_opaque and (subgraphs := _subgraphs_of(n)):
            note_origin(n, list(values), False, version, subgraphs=subgraphs)
        elif n.name == "STABLEHLO_COMPOSITE" and not is_opaque:
            note_origin(n, list(values), False, version, marks.COMPOSITE)
    elif is_opaque or is_custom or not _is_own_form(n, maker):
        note_origin(n, list(values), is_custom, version if is_opaque or is_custom else 0)


def _subgraphs_of(n: Operation) -> dict[str, str]:
    """The subgraphs of an opaque operator as IR text, by their options. Empty unless all can be read on their own."""
    from passlens.engine.formats.text import to_text

    indices = {name: index for name, index in options_by_name(n.table)[1].items() if name.endswith("subgraph_index")}
    modules = {name: n.graph.reader.alone(index) for name, index in indices.items()}
    texts = {name: to_text(module, whole=True) for name, module in modules.items() if module}
    n.table.file.spend(sum(map(len, texts.values())))
    return texts if len(texts) == len(modules) else {}


def _is_own_form(n: Operation, maker: Ref) -> bool:
    try:
        call = by_form(maker, n.table.file.is_circle)
    except Refusal:
        return False
    operands = [n.as_in_file(at) for at in range(len(n.inputs))]
    is_same = len(call.operands) == len(operands) and all(map(_is_same_operand, call.operands, operands))
    return is_same and call.name == n.name and _has_same_options(n, call)


def _is_same_operand(ours: Argument, theirs: Ref | None) -> bool:
    if not (isinstance(ours, Constant) and theirs and theirs.is_const):
        return ours == theirs
    return ours.tensor == theirs.tensor


def _has_same_options(n: Operation, call: BuiltinCall) -> bool:
    table, options = options_by_name(n.table)
    if not table or table != usual_table(n.name):
        return not any(call.options.values())
    idle = _IDLE_OPTIONS.get(n.name, ()) + (("pot_scale_int16",) if n.result.dtype != np.int16 else ())
    theirs, ours = (
        vars(options_record(table, {name: value for name, value in each.items() if name not in idle}))
        for each in (options, call.options)
    )
    return ours == theirs


def notes_of_signature(signature: Table, subgraph: Table) -> dict[str, Any]:
    tensors, notes = subgraph.tables("tensors", "Tensor"), dict[str, Any]()
    for side, mark in (("inputs", marks.INPUT_ALIASES), ("outputs", marks.OUTPUT_ALIASES)):
        pairs = ((each.text("name"), each.number("tensor_index", "I")) for each in signature.tables(side, "TensorMap"))
        notes |= mark.set_to(tuple((alias, tensors[at].text("name")) for alias, at in pairs if at < len(tensors)))
    return notes


def metadata_of(model: Table) -> list[tuple[str, bytes]]:
    buffers, metadata = model.tables("buffers", "Buffer"), []
    for entry in model.tables("metadata", "Metadata"):
        if (index := entry.number("buffer", "I")) < len(buffers):
            content = buffers[index].bytes_at("data", "offset", "size")
            model.file.spend(content.size)
            metadata.append((entry.text("name"), content.tobytes()))
    return metadata


def notes_of_model(model: Table) -> dict[str, Any]:
    metadata = metadata_of(model)
    return (
        marks.DESCRIPTION.set_to(model.text("description") or None)
        | marks.FILE_METADATA.set_to(tuple(metadata) or None)
        | (OFFLINE_PLAN.set_to(True) if PLAN_METADATA in dict(metadata) else {})
        | marks.ATTACHED.set_to(_archive(model.file))
    )


def _archive(file: File) -> bytes | None:
    """The zip archive at the end of a file, in which labels and vocabularies are attached."""
    whole = file.whole
    if b"PK\5\6" not in bytes(whole[max(len(whole) - _END_RECORD - _LONGEST_COMMENT, 0) :]):
        return None
    try:
        with zipfile.ZipFile(Stream(whole)) as archive:
            start = min((entry.header_offset for entry in archive.infolist()), default=-1)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    return bytes(whole[start:]) if start > 0 else None
