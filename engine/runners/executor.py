"""The numpy executor as a runner."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from passlens.engine import formats
from passlens.engine.errors import ModelError
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED
from passlens.engine.formats.files import leaving_weights_in_files
from passlens.engine.runners.runner import RUNNERS, Loaded, LoadError


class _Executor:
    """The numpy executor, reading a model file."""

    name = "numpy"

    @property
    def endings(self) -> tuple[str, ...]:
        return formats.readable_endings()

    def load(self, path: Path) -> Loaded:
        try:
            with leaving_weights_in_files():  # the model that it is compared with needs the memory
                module = formats.load(path)
        except ModelError as error:
            raise LoadError(f"passlens cannot read it: {str(error).removeprefix(f'{path}: ')}") from error
        return partial(CheckingProgram.of_whole_model(module).run, seed=SEED)


EXECUTOR = RUNNERS.add(_Executor())
