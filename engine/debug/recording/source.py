"""Where the model of a run comes from."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from passlens.engine import formats
from passlens.engine.errors import ModelError
from passlens.engine.ir import Module

if TYPE_CHECKING:
    from onnx import ModelProto

SAVED_RUN = ".plrun"
#: A file's time of change, and its size.
Stamp: TypeAlias = tuple[int, int]


class Requested(NamedTuple):
    """What the user asked of a model as it was loaded. It holds for each model that another tool returns, too."""

    dims: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]
    opset: int | None = None
    unequal: frozenset[str] = frozenset()
    weights_folder: Path | None = None


#: That of the run that this thread is executing.
REQUESTED = ContextVar("requested", default=Requested({}, {}))  # noqa: B039 (it is never changed)


@dataclass(frozen=True, eq=False)
class Source:
    """The source of a run's model, which can be read again with other sizes or for another opset."""

    #: What `formats.load` is given: a file, or a model in memory.
    model: Path | ModelProto | Module
    title: str = "model"
    #: What a command line calls it: a path or `example:NAME`. None for a model that only Python has.
    name: str | None = None
    #: The model's file. That of a saved run is the one that it was made from, which may have changed or gone since.
    path: Path | None = None
    #: Further arguments of `formats.load`, such as `weights_folder`.
    loading: Mapping[str, Any] = field(default_factory=dict)
    #: The rules that a sample runs unless others are given.
    rules: Path | None = None
    #: The size names to which the user's feeds give several values, and the files of those feeds.
    unequal: frozenset[str] = frozenset()
    feeds: tuple[str, ...] = ()
    is_saved_run: bool = False
    #: The sizes and input shapes that `model` has fixed already, as that of a saved run may.
    fixed: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)
    #: That of the named file when it was first read.
    stamp: Stamp | None = None

    @property
    def is_stale(self) -> bool:
        """Whether the named file has been changed, replaced or deleted since it was read."""
        return self.name is not None and self.stamp is not None and self.stamp != stamp_of(self.name)

    @property
    def can_be_named(self) -> bool:
        """Whether a command line can read the same model."""
        return (
            self.name is not None
            and not self.is_stale
            and self.has_own_weights
            and bool(self.feeds or not self.unequal)
        )

    @property
    def has_own_weights(self) -> bool:
        """Whether the weights are read from where the model says."""
        return not (self.weights_folder or self.loading.get("without_weights"))

    @property
    def weights_folder(self) -> Path | None:
        return Path(folder) if (folder := self.loading.get("weights_folder")) else None

    def load(self, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]], opset: int | None) -> Module:
        dims = {name: size for name, size in dims.items() if self.fixed.get(name) != size}
        shapes = {name: shape for name, shape in shapes.items() if self.fixed.get(name) != tuple(shape)}
        if refixed := self.fixed.keys() & {*dims, *shapes}:
            name = min(refixed)
            raise ModelError(f"{self.name} was saved with {name}={self.fixed[name]}; open its model to change that")
        return formats.load(self.model, dims=dims, shapes=shapes, opset=opset, unequal=self.unequal, **self.loading)


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
