"""IR text whose large constants lie in a file beside it, as `external(file="m.ir.data", offset=0) f32[64, 64]`."""

from __future__ import annotations

from collections.abc import Sized
from pathlib import Path

from passlens.engine.formats import external_data, files
from passlens.engine.formats.tensor_bytes import TensorBytes
from passlens.engine.formats.text.literal_printer import quoted
from passlens.engine.formats.text.printer import text_with
from passlens.engine.ir import Module, Tensor

#: Weights that take fewer bytes together stay in the text.
LEAST_BYTES = 1 << 20
_ALIGNMENT = 64
#: Stands for the name of the file, which depends on its content. The printer escapes it everywhere else.
_NAME = "\0"


class _Layout:
    """The pieces of a file of weights, with each tensor once."""

    def __init__(self) -> None:
        self.pieces: list[Sized] = []
        self.size = 0
        self._offsets: dict[int, int] = {}

    def place(self, tensor: Tensor) -> str:
        if id(tensor) not in self._offsets:
            padding, data = bytes(-self.size % _ALIGNMENT), TensorBytes(tensor)
            self._offsets[id(tensor)] = self.size + len(padding)
            self.pieces += padding, data
            self.size += len(padding) + len(data)
        return f"external(file={_NAME}, offset={self._offsets[id(tensor)]})"


def save(module: Module, path: Path) -> None:
    """Write a module as text, and its weights beside it if they are large."""
    layout = _Layout()
    text = text_with(module, layout.place)
    if layout.size >= LEAST_BYTES:
        external_data.save(path, lambda name: [text.replace(_NAME, quoted(name)).encode()], layout.pieces)
        return
    with files.writing(path) as file:
        file.write((text_with(module, None) if layout.pieces else text).encode())
