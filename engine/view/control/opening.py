"""A model, and how it is to be opened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from passlens.engine.debug.pipelines import PipelineLike, RulesLike
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import ModelLike, open_run


class Opening(NamedTuple):
    """The arguments of `open_run`. The model may also be a run that exists already."""

    model: ModelLike | Run
    pipeline: PipelineLike | None = None
    rules: RulesLike | None = None
    dims: Mapping[str, int] | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    weights_folder: str | None = None
    without_weights: bool | None = None

    def run(self) -> Run:
        arguments: dict[str, Any] = {name: value for name, value in self._asdict().items() if value is not None}
        return self.model if isinstance(self.model, Run) else open_run(**arguments)
