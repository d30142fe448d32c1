"""Changing the outputs of a TFLite file, and leaving every other byte as it was."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path

from passlens.engine.formats.files import read_buffer
from passlens.engine.formats.tflite.tables import File, Table


def tensor_names(path: Path) -> set[str]:
    return set(_indices(_main_graph(File(read_buffer(path))))) - {""}


def with_outputs(path: Path, names: Sequence[str]) -> bytes:
    """The file with other outputs. A new list of outputs is appended, and the main graph is pointed at it."""
    file = File(read_buffer(path))
    graph, content = _main_graph(file), bytearray(file.data)
    indices, field = _indices(graph), graph.position_of("outputs")
    content += bytes(-len(content) % 4)
    struct.pack_into("<I", content, field, len(content) - field)
    return bytes(content + struct.pack(f"<I{len(names)}i", len(names), *(indices[name] for name in names)))


def _main_graph(file: File) -> Table:
    return file.root().tables("subgraphs", "SubGraph")[0]


def _indices(graph: Table) -> dict[str, int]:
    tensors = graph.tables("tensors", "Tensor")
    return {tensors[index].text("name"): index for index in range(len(tensors))}
