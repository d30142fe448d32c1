"""The files in which a model keeps its weights: which it may read, and how to add one without harming another."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from itertools import count
from pathlib import Path, PureWindowsPath

from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats import files
from passlens.engine.formats.options import LoadOptions, MissingWeights
from passlens.engine.formats.tensor_bytes import write_pieces
from passlens.engine.ir.open_file import Bytes

_DIGEST_LETTERS = 12


def find(location: str, options: LoadOptions) -> Path:
    """The real path of an external data file. A model from a stranger must not be able to name just any file."""
    model, chosen = options.path, options.weights_folder
    folder = chosen or (model and model.parent)
    if folder is None:
        raise MissingWeights(Path(location))
    written = PureWindowsPath(location)  # which takes either kind of slash
    path = folder.joinpath(*written.parts)
    real = Path(os.path.realpath(path))
    inside = real.is_relative_to(os.path.realpath(folder))
    # A download cache links both the model and its weights into one folder of blobs.
    cached = model is not None and os.path.islink(path) and real.parent == Path(os.path.realpath(model)).parent
    if written.anchor or ".." in written.parts or not (inside or cached):
        raise ModelError(f"its weights are said to be in {location}, which is outside the model's folder")
    if not os.path.exists(real):
        raise MissingWeights(path)
    return real


class WeightFiles:
    """The files of weights that one model names, each opened once."""

    def __init__(self, options: LoadOptions) -> None:
        self._options = options
        self._files: dict[str | Path, Bytes] = {}
        self._held = 0

    def named(self, location: str) -> Bytes:
        if location not in self._files:
            real = find(location, self._options)
            if real not in self._files:
                self._files[real] = files.open_bytes(real, files.Role.WEIGHTS, held=self._held)
                self._held += len(self._files[real])
            self._files[location] = self._files[real]
        return self._files[location]


def save(path: Path, model_naming: Callable[[str], Iterable[Sized]], weights: Iterable[Sized]) -> None:
    """Write a model and its weights. `model_naming` gives its pieces for a name of their file.

    A data file is never rewritten or removed, since a copy of the old model may name it, under any name and in any
    folder. So replacing the model commits both files at once, whoever else is writing.
    """
    real = Path(os.path.realpath(path))
    if real.parent != Path(os.path.realpath(path.parent)):
        raise ExportError(f"{path} is a link into another folder, and its weights cannot be beside both; name {real}")
    with files.writing(path) as file:
        write_pieces(file, model_naming(files.add_beside(real, weights, partial(_data_names, real))))


def _data_names(model: Path, draft: Path) -> Iterator[str]:
    """`NAME.data` for the first weights. Later ones are named by their content, so a name never changes its meaning."""
    import glob
    import hashlib

    plain = f"{model.name}.data"
    if model.with_name(plain).exists() or not any(model.parent.glob(f"{glob.escape(model.name)}.*.data")):
        yield plain
    with draft.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LETTERS]
    yield f"{model.name}.{digest}.data"
    yield from (f"{model.name}.{digest}.{number}.data" for number in count(1))  # that file has been tampered with
