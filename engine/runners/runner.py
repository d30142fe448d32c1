"""The protocol of a runner, and the registry of those that have names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from passlens.engine.errors import ExecutionError, PasslensError
from passlens.engine.registry import Registry

#: A model that is ready to run. It maps the inputs to the outputs, both by name, or raises `ExecutionError`.
Loaded: TypeAlias = Callable[[Mapping[str, Any]], Mapping[str, Any]]


class LoadError(ExecutionError):
    """A runner refuses a model file, whatever the inputs."""


@runtime_checkable
class Runner(Protocol):
    """Something that runs model files."""

    @property
    def name(self) -> str:
        """What `--judge` and `--runtime` call it."""

    @property
    def endings(self) -> tuple[str, ...]:
        """The files that it reads. Any other model is first written with the first of these endings."""

    def load(self, path: Path) -> Loaded:
        """Read a model, or raise `LoadError`. The file stays in place for as long as the result is used."""


#: A function takes the path of an ONNX file and the inputs. It returns the outputs, by name or in order.
RunnerLike: TypeAlias = str | Runner | Callable[[Path, Mapping[str, Any]], Any]

#: The runners, by name. `RUNNERS.add(runner)` registers one.
RUNNERS: Registry[Runner] = Registry("runner")


def as_runner(runner: RunnerLike) -> Runner:
    if isinstance(runner, str):
        return RUNNERS.named(runner)
    if isinstance(runner, Runner):
        return runner
    if not callable(runner):
        raise PasslensError(f"{runner!r} cannot run a model; give one of {', '.join(RUNNERS)}, a Runner or a function")
    return _Function(runner, getattr(runner, "__name__", "your function"))


class _Function(NamedTuple):
    """A user's function as a runner."""

    function: Callable[[Path, Mapping[str, Any]], Any]
    name: str
    endings: tuple[str, ...] = (".onnx",)

    def load(self, path: Path) -> Loaded:
        def run(feed: Mapping[str, Any]) -> Mapping[str, Any]:
            try:
                # It may write to its inputs, and use the buffers of its outputs again.
                outputs = deepcopy(self.function(path, deepcopy(feed)))
            except Exception as error:
                raise ExecutionError(f"{self.name} raised {type(error).__name__}: {error}") from error
            if isinstance(outputs, Mapping):
                return outputs
            listed = outputs if isinstance(outputs, list | tuple) else [outputs]
            return {f"output {index}": value for index, value in enumerate(listed)}

        return run
