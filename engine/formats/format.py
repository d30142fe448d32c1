"""The record that describes a file format, and the registry of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.formats.files import AnyPath
from passlens.engine.formats.options import LoadOptions
from passlens.engine.ir import Module
from passlens.engine.ir.open_file import OpenFile
from passlens.engine.registry import Registry
from passlens.engine.targets import UNRESTRICTED, Target


@dataclass(frozen=True)
class Format:
    """A kind of model file. File dialogs, help texts and messages all derive from these records."""

    name: str
    #: In lower case, with the dot.
    endings: tuple[str, ...]
    #: Makes a module of a file's bytes, or raises `ModelError`.
    read: Callable[[memoryview, LoadOptions], Module]
    #: Writes a module for a target, or raises `ExportError`. None if the format is only read.
    write: Callable[[Module, Path, Target], None] | None = None
    #: Whether a file that starts with these bytes surely has this format. It explains a file with a wrong ending.
    recognise: Callable[[bytes], bool] = lambda head: False
    #: The target that is used unless the user names another.
    target: Target = UNRESTRICTED
    #: The name of the runtime that runs such files, if there is one.
    runtime: str | None = None
    #: Reads a large file without its weights, which stay in the file. Without this, `read` is given all the bytes.
    read_open: Callable[[OpenFile, LoadOptions], Module] | None = None


class _Formats(Registry[Format]):
    """The registry of formats."""

    def add(self, entry: Format) -> Format:
        for other in (each for each in self.values() if each.name != entry.name):
            for ending in set(entry.endings) & set(other.endings):
                raise PasslensError(f"the ending {ending} belongs to {other.name}; give {entry.name} another ending")
        return super().add(entry)


#: The file formats, by name. `FORMATS.add(format)` registers one.
FORMATS: Registry[Format] = _Formats("format")


def format_of(path: AnyPath) -> Format:
    """The format that a file is read in. Its ending decides, in any letter case. An unknown ending means ONNX."""
    ending = Path(path).suffix.lower()
    return next((each for each in FORMATS.values() if ending in each.endings), FORMATS["ONNX"])


def format_to_write(path: AnyPath) -> Format:
    """The format that a file is written in. Raises `ExportError` unless its ending is that of one with a writer."""
    found, choices = format_of(path), f"end its name with {listed(writable_endings())}"
    if Path(path).suffix.lower() not in found.endings:
        raise ExportError(f"cannot tell which format to give {path}; {choices}")
    if found.write is None:
        raise ExportError(f"cannot write {path}: {found.name} files can only be read; {choices}")
    return found


def readable_endings() -> tuple[str, ...]:
    return tuple(ending for each in FORMATS.values() for ending in each.endings)


def writable_endings() -> tuple[str, ...]:
    return tuple(ending for each in FORMATS.values() if each.write for ending in each.endings)


def listed(choices: tuple[str, ...]) -> str:
    """Alternatives as a sentence has them: a, b or c."""
    return " or ".join(filter(None, (", ".join(choices[:-1]), choices[-1])))
