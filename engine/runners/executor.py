"""The numpy executor as a runner."""

from __future__ import annotations

import mmap
from functools import partial
from pathlib import Path

from passlens.engine import formats
from passlens.engine.errors import ModelError
from passlens.engine.execute.checking import ROOM, CheckingProgram
from passlens.engine.formats.files import mapping
from passlens.engine.runners.runner import RUNNERS, Loaded, LoadError

#: Random operators draw the same numbers on both sides of a comparison.
SEED = 0


class _Executor:
    """The numpy executor, reading a model file."""

    name = "numpy"

    @property
    def endings(self) -> tuple[str, ...]:
        return formats.readable_endings()

    def load(self, path: Path) -> Loaded:
        try:
            with mapping() as maps:  # the weights of the model that it is compared with are in memory already
                module = formats.load(path)
        except ModelError as error:
            raise LoadError(f"passlens cannot read it: {str(error).removeprefix(f'{path}: ')}") from error

        def drop_pages(id: int, value: object) -> None:
            for each in maps:
                each.madvise(mmap.MADV_DONTNEED)

        is_large = sum(map(len, maps)) > ROOM and hasattr(mmap, "MADV_DONTNEED")
        return partial(CheckingProgram.of_whole_model(module).run, observe=drop_pages if is_large else None, seed=SEED)


EXECUTOR = RUNNERS.add(_Executor())
