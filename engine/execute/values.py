"""Run-time values: arrays, lists and tuples of them, and references."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from passlens.engine.ir import Array, dtypes
from passlens.engine.ir.tensor import aligned

_SCALARS = np.generic, str


class Cell:
    """A mutable cell at run time: the value of a reference."""

    __slots__ = ("content",)

    def __init__(self, content: Any) -> None:
        self.content = content

    def read(self) -> Any:
        return self.content

    def write(self, content: Any) -> tuple[()]:
        self.content = content
        return ()


def read_only(array: Array) -> Array:
    """A view that no kernel can write to. An unaligned array is copied."""
    view = aligned(array).view()
    view.flags.writeable = False
    return view


def arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    for part in value if isinstance(value, list | tuple) else ():
        yield from arrays_in(part)


def map_arrays(value: Any, change: Callable[[Array], Array]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(part, change) for part in value)
    return change(value) if isinstance(value, np.ndarray) else value


def describe(value: Any) -> str:
    """A value's type, for a message."""
    if isinstance(value, np.ndarray | np.generic):
        try:
            return f"{dtypes.short_name(value.dtype)}{list(value.shape)}"
        except KeyError:
            return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return "_" if value is None else "a function" if callable(value) else f"a {type(value).__name__}"


def scalars_as_arrays(value: Any) -> Any:
    """Turn numpy scalars into arrays without axes, which kernels expect."""
    if type(value) is tuple:
        for field in value:
            if isinstance(field, np.generic):
                return tuple(map(scalars_as_arrays, value))
    elif isinstance(value, _SCALARS):
        return np.asarray(value, object if isinstance(value, str) else None)
    return value
