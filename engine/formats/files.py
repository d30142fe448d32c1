"""Opening files, and writing them so that a failure leaves what was there before, and no input is lost."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats.tensor_bytes import write_pieces
from passlens.engine.ir.context_variables import setting
from passlens.engine.ir.module import Module, SourceFile
from passlens.engine.ir.open_file import CAN_STAY_OPEN, Bytes, OpenFile
from passlens.engine.ir.structure import Const

AnyPath: TypeAlias = str | os.PathLike[str]

_OPEN_FILES = "/proc/self/fd"


class Role(Enum):
    """What a file is read as, such as a model or weights."""

    MODEL = "a model"
    WEIGHTS = "the weights of a model"
    FEED = "the inputs of a model"
    RULES = "rules"


#: What this process has read: each file's real path, its role, and the ending of the name that it was read by.
_inputs: set[tuple[str, Role, str]] = set()
#: The bytes of a model's file, and those of its data files, that are read at once. They outlast a change of the file.
_room = ContextVar("room", default=128 << 20)
_weight_files: ContextVar[list[SourceFile] | None] = ContextVar("weight_files", default=None)
_saving_model: ContextVar[AnyPath | None] = ContextVar("saving_model", default=None)


def protect(path: AnyPath, role: Role) -> None:
    """Keep every later output of this process from replacing a file, under any of its names."""
    _inputs.add((os.path.realpath(path), role, Path(path).suffix.lower()))


def saving_model(path: AnyPath) -> AbstractContextManager[object]:
    """Within it, `path` may be replaced even if a model was read from it, provided that the format stays."""
    return setting(_saving_model, path)


def check_output(path: AnyPath) -> None:
    """Raise an ExportError if `path` is a protected file. `writing` checks too; this lets a caller fail early."""
    if not os.path.exists(path):
        return
    written, model = os.stat(path), _saving_model.get()
    own_ending = Path(path).suffix.lower() if model and Path(model) == Path(path) else None
    for entry in _inputs.copy():  # another thread may be reading a file
        source, role, ending = entry
        try:
            is_same = os.path.samestat(os.stat(source), written)
        except OSError:
            _inputs.discard(entry)
            continue
        if is_same and not (role is Role.MODEL and ending == own_ending):
            alias = "" if source == os.path.abspath(path) else f" is {source}, which"
            raise ExportError(f"cannot write {path}: it{alias} is read as {role.value}; choose another name")


def make_folder(path: AnyPath) -> None:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ExportError(f"cannot make the folder {path}: {error.strerror}") from error


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """A key that sorts `2_fold` before `10_fuse`."""
    parts = re.split(r"(\d+)", path.stem.lower())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], path.name


def source_file(path: Path) -> SourceFile | None:
    """A file as it is now. None if it cannot be looked at."""
    with suppress(OSError):
        status = path.stat()
        return SourceFile(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))
    return None


def current_file(module: Module) -> Path | None:
    """The file that a module was read from, provided that neither they nor its weights have changed since."""
    file = module.file
    is_current = file and all(source_file(each.path) == SourceFile(*each[:2]) for each in (file, *file.weights))
    return file.path if file and is_current else None


@contextmanager
def noting_weights() -> Iterator[list[SourceFile]]:
    """Yields a list that collects the files of weights that are opened in this block."""
    with setting(_weight_files, noted := list[SourceFile]()):
        yield noted


@contextmanager
def weights_intact(module: Module) -> Iterator[None]:
    """Raise `FileChanged` after this block if a file of weights was written to, whatever the block made of that."""
    try:
        yield
    finally:
        constants = (node.op.tensor for node in module.nodes.values() if isinstance(node.op, Const))
        for file in {tensor.stored.file for tensor in constants if tensor.stored}:
            file.check()


def leaving_weights_in_files(larger_than: int = 0) -> AbstractContextManager[object]:
    """In this block even a small model's weights are read only on demand. That suits work that soon ends."""
    return setting(_room, min(larger_than, _room.get()))


def open_bytes(path: AnyPath, role: Role = Role.MODEL, *, held: int = 0) -> Bytes:
    """A file's bytes: in memory if they fit there beside the `held` bytes of its fellows, and else as an open file."""
    with _reading(path, role) as size:
        if CAN_STAY_OPEN and size and held + size > _room.get():
            return OpenFile(path)
    return read_buffer(path, role)


def read_buffer(path: AnyPath, role: Role = Role.MODEL) -> memoryview:
    """A file's bytes, read-only. They are in memory, so replacing the file later changes nothing."""
    with _reading(path, role):
        return np.fromfile(path, np.uint8).data.toreadonly()  # numpy asks for huge pages, which halves the time


@contextmanager
def _reading(path: AnyPath, role: Role) -> Iterator[int]:
    """Yields the size of a file that is about to be read, and words the errors of reading it."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'a device'}, not a file")
        protect(path, role)
        if role is Role.WEIGHTS and (noted := _weight_files.get()) is not None:
            noted += filter(None, [source_file(Path(path))])
        yield status.st_size
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except MemoryError as error:
        raise ModelError(f"cannot read {path}: it does not fit in memory") from error


@contextmanager
def writing(path: AnyPath) -> Iterator[BinaryIO]:
    """A file that takes the place and the permissions of `path`, only if the block succeeds."""
    target = Path(os.path.realpath(path))
    with _draft_beside(target, path) as draft:
        if os.path.lexists(target) and not target.is_file():
            raise ExportError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not _is_writable(target):
            raise ExportError(f"cannot write {path}: it is read-only")  # which would not stop a rename
        check_output(path)
        with _created(draft, like=target) as file:
            yield file
        draft.replace(target)


def add_beside(owner: Path, pieces: Iterable[Sized], names: Callable[[Path], Iterable[str]]) -> str:
    """Write a file beside `owner`, with its permissions, and replace none. Returns the file's name.

    `names` is given the finished draft. The first of them that is free, or that has these very bytes, is taken.
    """
    with _draft_beside(owner, owner) as draft:
        with _created(draft, like=owner) as file:
            write_pieces(file, pieces)
        return next(name for name in names(draft) if _take_place(draft, owner.with_name(name)))


def _take_place(draft: Path, place: Path) -> bool:
    try:
        place.touch(exist_ok=False)  # of two writers, only one succeeds
    except FileExistsError:
        import filecmp

        return not place.is_symlink() and filecmp.cmp(draft, place, shallow=False)
    try:
        draft.replace(place)
    except OSError:
        place.unlink()
        raise
    return True


@contextmanager
def _draft_beside(target: Path, shown: AnyPath) -> Iterator[Path]:
    """A free temporary name beside a file. Nothing is left under it afterwards."""
    draft = target.parent / f"{target.name[:40]}.{os.urandom(4).hex()}.part"
    try:
        yield draft
    except OSError as error:
        raise ExportError(f"cannot write {shown}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _is_writable(path: Path) -> bool:
    """Whether a file's mode allows writing. The superuser may write any file, but should heed its mode too."""
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


@contextmanager
def _created(path: Path, like: Path) -> Iterator[BinaryIO]:
    """Create a file.

    Where the system allows, the file has no name until it is whole, so that not even a kill leaves a part of it.
    """
    nameless = None
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):  # even on Linux, a Python may be built without it
        with suppress(OSError):  # some file systems cannot
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    with open(path if nameless is None else nameless, "x+b") as file:
        if os.name == "posix" and like.exists():
            _copy_permissions(like.stat(), file.fileno())
        yield file
        if nameless is not None:
            _give_name(file, path)


def _give_name(file: BinaryIO, path: Path) -> None:
    descriptor = file.fileno()
    file.flush()
    try:
        os.link(f"{_OPEN_FILES}/{descriptor}", path, src_dir_fd=descriptor)  # with a descriptor, Python calls linkat
    except OSError:  # a sandbox may forbid links
        import shutil

        with path.open("xb") as named:
            _copy_permissions(os.fstat(descriptor), named.fileno())
            file.seek(0)
            shutil.copyfileobj(file, named)


def _copy_permissions(old: os.stat_result, file: int) -> None:
    os.fchmod(file, stat.S_IMODE(old.st_mode))
    with suppress(OSError):  # a user can give a file only to a group of their own
        os.fchown(file, -1, old.st_gid)
        os.fchown(file, old.st_uid, -1)
