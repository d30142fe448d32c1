"""The real inputs that lossy passes calibrate on, and what was measured on them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from passlens.engine.errors import PassError
from passlens.engine.ir import Module, Node
from passlens.engine.ir.context_variables import setting

T = TypeVar("T")
#: The inputs of one run, by name.
Feed: TypeAlias = Mapping[str, Any]
_REMEMBERED = 4


class Calibration:
    """The user's inputs. `feeds` reads them for a module, and gives a sequence that loads one feed at a time."""

    def __init__(self, inputs: object, feeds: Callable[[Module], Sequence[Feed]]) -> None:
        self.inputs, self.feeds = inputs, feeds
        self._measured: list[tuple[object, Mapping[int, Node], Any]] = []

    @property
    def paths(self) -> tuple[str, ...]:
        """The files and folders of the inputs. There are none if the user gave arrays."""
        return paths_of(self.inputs)

    def is_of(self, inputs: object) -> bool:
        return inputs is self.inputs or (bool(self.paths) and self.paths == paths_of(inputs))

    def reading(self, feeds: Callable[[Module], Sequence[Feed]]) -> Calibration:
        """The same inputs and measurements, with another way to read the feeds."""
        other = Calibration(self.inputs, feeds)
        other._measured = self._measured
        return other

    def measured(self, key: object, module: Module, measure: Callable[[Sequence[Feed]], T]) -> T:
        """`measure(feeds)`, or what it gave for this key and an equal module. So a skip or "why not?" is quick."""
        for known, nodes, result in self._measured:
            if known == key and nodes == module.nodes:
                return result
        result = measure(self.feeds(module))
        self._measured[:] = [(key, module.nodes.copy(), result), *self._measured[: _REMEMBERED - 1]]
        return result


def paths_of(inputs: object) -> tuple[str, ...]:
    given: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
    return tuple(map(os.fspath, given)) if all(isinstance(each, str | os.PathLike) for each in given) else ()


def _refuse(_: Module) -> Sequence[Feed]:
    raise PassError(
        "the saved run was calibrated on inputs that it does not hold; give them again, with --inputs or Load inputs"
    )


#: Stands for the inputs of a saved run. Without them, a rerun would silently quantise in another way.
NOT_SAVED = Calibration(None, _refuse)
_current = ContextVar[Calibration | None]("calibration", default=None)


def current_calibration() -> Calibration | None:
    """That of the run that this thread is executing."""
    return _current.get()


def calibrating_on(calibration: Calibration | None) -> AbstractContextManager[object]:
    return setting(_current, calibration)


def spread_over(feeds: Sequence[Feed], count: int) -> Iterator[Feed]:
    """At most `count` of the feeds, evenly spaced."""
    count = min(count, len(feeds))
    return (feeds[(2 * number + 1) * len(feeds) // (2 * count)] for number in range(count))
