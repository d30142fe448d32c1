"""A model, and how it is to be opened."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from passlens.engine.debug.recording.pipelines import PipelineLike, RuleSetsLike
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import ModelLike, open_run
from passlens.engine.ir.faults import first_fault

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Inputs

#: A file's time of change, and its size.
Stamp: TypeAlias = tuple[int, int]


class Opening(NamedTuple):
    """The arguments of `open_run`. The model may also be a run that exists already."""

    model: ModelLike | Run
    pipeline: PipelineLike | None = None
    rules: RuleSetsLike | None = None
    dims: Mapping[str, int] | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    skip: Sequence[str] = ()
    after: Sequence[tuple[str, PipelineLike]] = ()
    #: The feeds on which the run must hold, even where they overrule the name of a size.
    inputs: Inputs = None
    weights_folder: str | None = None
    without_weights: bool | None = None
    signature: str | None = None
    #: That of its file when it was read.
    stamp: Stamp | None = None

    @property
    def path(self) -> str | None:
        """The file, or the name of the example."""
        return os.fspath(self.model) if isinstance(self.model, str | os.PathLike) else None

    @property
    def is_stale(self) -> bool:
        """Whether its file has been changed, replaced or deleted since it was read."""
        return self.stamp is not None and self.stamp != self.stamped().stamp

    def stamped(self) -> Opening:
        return self._replace(stamp=stamp_of(self.path) if self.path else None)

    def run(self) -> Run:
        arguments: dict[str, Any] = {
            name: value for name, value in self._replace(stamp=None)._asdict().items() if value is not None
        }
        if isinstance(self.model, Run):
            return self.model
        run = open_run(**arguments, keep_faults=True)
        return run.fork(0, "none") if first_fault(run.start) else run


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
