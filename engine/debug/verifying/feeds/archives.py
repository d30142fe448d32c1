"""Arrays by name in .npz files. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from tokenize import TokenError
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.formats.files import Role, protect, writing
from passlens.engine.ir import Array, dtypes

#: What reading a damaged zip file may raise.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)
# numpy reads the header of an array as a Python literal, and believes the size in it.
_HEADER_ERRORS = (SyntaxError, TokenError, TypeError, OverflowError, MemoryError)


def read_feed(path: str | os.PathLike[str]) -> dict[str, Array]:
    protect(path, Role.FEED)
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
    except (*ZIP_ERRORS, *_HEADER_ERRORS) as error:
        cause = getattr(error, "strerror", None) or error
        raise ExecutionError(
            f"cannot read {path}: {cause}; save plain arrays with numpy.savez(file, NAME=array)"
        ) from error


def write_arrays(path: str | os.PathLike[str], values: Mapping[str, Any]) -> None:
    """The items of a sequence are written as NAME.0, NAME.1 and so on. `numpy.savez` cannot take every name."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in flattened(values):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)


def flattened(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    for name, value in values.items():
        if isinstance(value, list | tuple):
            yield from flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, np.ndarray):
            yield name, value
        elif value is not None:
            raise ExportError(f"{name} is not made of tensors, so it cannot be written as arrays")


def _storable(array: Array) -> Array:
    """The format has no names for the narrow types, and would pickle strings that are objects."""
    if array.dtype == dtypes.STRING:
        return array.astype(str)
    is_numpys = array.dtype.type.__module__ == "numpy"
    return array if is_numpys else array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int8)
