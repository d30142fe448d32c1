"""Reading files whole, and writing them so that a failure leaves what was there before."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from passlens.engine.errors import ExportError, ModelError

AnyPath: TypeAlias = str | os.PathLike[str]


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
def writing(path: AnyPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds."""
    with writing_together(path) as (file,):
        yield file


@contextmanager
def writing_together(*paths: AnyPath) -> Iterator[list[BinaryIO]]:
    """Files that replace `paths` all together or not at all. The first may refer to the others."""
    targets = [Path(os.path.realpath(paths[0])), *map(Path, paths[1:])]
    drafts = [_beside(target) for target in targets]
    try:
        with ExitStack() as stack:
            for target, draft in zip(targets, drafts, strict=True):
                if target.exists() and not target.is_file():
                    raise ExportError(f"cannot write {target}: it is not a regular file")
                if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
                    raise ExportError(f"cannot write {target}: it is read-only")  # which would not stop a rename
                stack.callback(draft.unlink, missing_ok=True)
            with ExitStack() as opened:
                files: list[BinaryIO] = [opened.enter_context(draft.open("xb")) for draft in drafts]
                for target, draft in zip(targets, drafts, strict=True):
                    if target.exists():
                        draft.chmod(stat.S_IMODE(target.stat().st_mode))
                yield files
            _put_in_place(drafts, targets)
    except OSError as error:
        raise ExportError(f"cannot write {paths[0]}: {error.strerror or error}") from error


def _put_in_place(drafts: list[Path], targets: list[Path]) -> None:
    if len(targets) == 1:
        drafts[0].replace(targets[0])
        return
    # The first file leaves first and comes back last, so that even a crash never pairs it with the wrong others.
    retired = {target: _beside(target) for target in targets if target.exists()}
    with ExitStack() as undo:
        for source, destination in [*retired.items(), *zip(drafts[::-1], targets[::-1], strict=True)]:
            source.replace(destination)
            undo.callback(destination.replace, source)
        undo.pop_all()
    for old in retired.values():
        old.unlink()


def _beside(target: Path) -> Path:
    return target.parent / f".{target.name[:40]}.{os.urandom(6).hex()}.tmp"
