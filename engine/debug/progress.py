"""Progress callbacks, through which long work reports and is cancelled."""

from collections.abc import Callable
from typing import TypeAlias

#: Called now and then with how much is done and how much there is. It may raise `Cancelled` to stop the work.
Progress: TypeAlias = Callable[[int, int], None]


def silent(done: int, total: int) -> None:
    """The progress callback of a caller who does not care."""


def part_of(progress: Progress, part: int, parts: int) -> Progress:
    """A callback for one of several equal parts of the work, counted from 0."""
    return lambda done, total: progress(part * total + done, parts * total)
