"""Reading files whole, and writing them so that a failure leaves what was there before."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from passlens.engine.errors import ExportError, ModelError

AnyPath: TypeAlias = str | os.PathLike[str]

_OPEN_FILES = "/proc/self/fd"


def read_buffer(path: AnyPath) -> memoryview:
    """A file's bytes, read-only. They are in memory, so replacing the file later changes nothing."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{path} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'a device'}, not a file")
        return np.fromfile(path, np.uint8).data.toreadonly()  # numpy asks for huge pages, which halves the time
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except MemoryError as error:
        raise ModelError(f"cannot read {path}: it does not fit in memory") from error


@contextmanager
def writing(path: AnyPath, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds, with the permissions of that or of `like`."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f"{target.name[:40]}.{os.urandom(4).hex()}.part"
    try:
        if os.path.lexists(target) and not target.is_file():
            raise ExportError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not is_writable(target):
            raise ExportError(f"cannot write {path}: it is read-only")  # which would not stop a rename
        with _created(draft) as file:
            if os.name == "posix" and (like or target).exists():
                _copy_permissions((like or target).stat(), file.fileno())
            yield file
        draft.replace(target)
    except OSError as error:
        raise ExportError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def is_writable(path: Path) -> bool:
    """The superuser may write any file, but should heed its mode too."""
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


@contextmanager
def _created(path: Path) -> Iterator[BinaryIO]:
    """Where the system allows, the file has no name until it is whole, so that not even a kill leaves a part of it."""
    nameless = None
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):  # even on Linux, a Python may be built without it
        with suppress(OSError):  # some file systems cannot
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
    with open(path if nameless is None else nameless, "x+b") as file:
        yield file
        if nameless is not None:
            _give_name(file, path)


def _give_name(file: BinaryIO, path: Path) -> None:
    descriptor = file.fileno()
    file.flush()
    try:
        os.link(f"{_OPEN_FILES}/{descriptor}", path, src_dir_fd=descriptor)  # with a descriptor, Python calls linkat
    except OSError:  # a sandbox may forbid links
        with path.open("xb") as named:
            _copy_permissions(os.fstat(descriptor), named.fileno())
            file.seek(0)
            shutil.copyfileobj(file, named)


def _copy_permissions(old: os.stat_result, file: int) -> None:
    os.fchmod(file, stat.S_IMODE(old.st_mode))
    with suppress(OSError):  # a user can give a file only to a group of their own
        os.fchown(file, -1, old.st_gid)
        os.fchown(file, old.st_uid, -1)
