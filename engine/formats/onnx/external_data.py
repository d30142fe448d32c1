"""The files in which a model keeps its weights: which it may read, and how to replace them together with it."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path, PureWindowsPath

from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats import files
from passlens.engine.formats.options import LoadOptions, MissingWeights


def find(location: str, options: LoadOptions) -> Path:
    """The real path of an external file, which a model from a stranger must not be able to choose freely."""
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


def save(path: Path, model_naming: Callable[[str], Iterable[bytes]], weights: Iterable[bytes]) -> None:
    """Write a model and its weights. `model_naming` gives its bytes for a name of their file.

    No two files can be replaced at once. So the weights first take a free name, and replacing the model commits both.
    """
    free, replaced = _places(path)
    try:
        with files.writing(path) as file, files.writing(free, like=replaced or path) as weights_file:
            file.writelines(model_naming(free.name))
            weights_file.writelines(weights)
    except ExportError:
        if os.path.exists(free):
            free.unlink()
        raise
    if replaced:
        with suppress(OSError, ExportError):  # the model is whole after each of these, and not all disks have links
            replaced.unlink()
            replaced.hardlink_to(free)
            with files.writing(path) as file:
                file.writelines(model_naming(replaced.name))
            free.unlink()


def _places(path: Path) -> tuple[Path, Path | None]:
    """The first free name of `NAME.data`, `NAME.1.data` and so on, and a taken one that is this model's alone."""
    real = Path(os.path.realpath(path))
    if real.parent != Path(os.path.realpath(path.parent)):
        raise ExportError(f"{path} is a link into another folder, and its weights cannot be beside both; name {real}")
    beside = sorted(each for each in real.parent.glob("*") if each.is_file())
    models = {real, *(each.resolve() for each in beside if ".onnx" in each.name.lower() and each.suffix != ".data")}
    places = (real.with_name(f"{real.name}{f'.{number}' if number else ''}.data") for number in count())
    free = next(place for place in places if not os.path.lexists(place))
    for place in beside:
        is_place = re.fullmatch(rf"{re.escape(real.name)}(\.\d+)?\.data", place.name) and files.is_writable(place)
        if is_place and {model for model in models if _mentions(model, place.name)} == {real}:
            return free, place
    return free, None


def _mentions(model: Path, name: str) -> bool:
    try:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(os.fsencode(name)) >= 0
    except (OSError, ValueError):  # it cannot be read, or is empty
        return False
