"""A progress bar that appears only on a terminal, and only once the work has taken a while."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from passlens.workbench.cli.terminal import plain

_SHOWN_AFTER = 0.3  # seconds


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields `report(phase, done, total)`. `total` is None while it is unknown."""
    due = time.monotonic() + _SHOWN_AFTER if sys.stderr.isatty() else float("inf")
    bar: Any = None

    def report(phase: str, done: int, total: int | None) -> None:
        nonlocal bar, due
        if time.monotonic() < due:
            return
        if bar is None:
            bar = cleanup.enter_context(_new_bar())
        bar.tasks[0].total = total  # `update` cannot go back to an unknown total
        bar.update(bar.task_ids[0], description=plain(phase), completed=done)
        due = time.monotonic() + 0.05

    with ExitStack() as cleanup:
        yield report


def _new_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    bar.add_task("")
    return bar
