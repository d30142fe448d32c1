"""Work on other threads, with progress and Cancel. Results come back on the thread that owns the session."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from passlens.engine.errors import Cancelled

T = TypeVar("T")

#: Work that ends sooner shows no progress.
SHOWN_AFTER = 0.3  # seconds
_REPORT_EVERY = 0.15  # seconds


class Status(NamedTuple):
    """What the status bar says of the work in hand."""

    text: str
    #: None while the total is unknown.
    share: float | None


class Job:
    """The worker's handle. `report` is a `Progress`, and the place where the work yields or is stopped."""

    def __init__(self, jobs: Jobs, phase: str) -> None:
        self.phase, self.done, self.total = phase, 0, 0
        self.began = self._reported = time.monotonic()
        #: Asked to stop; and, if `dropped`, nobody wants to hear how it ended.
        self.cancelled = self.dropped = False
        self._jobs = jobs

    def report(self, done: int = 0, total: int = 0) -> None:
        self.done, self.total = done, total
        while (now := time.monotonic()) < self._jobs.quiet_until and not self.cancelled:
            time.sleep(0.005)
        self.check()
        if now - self._reported > _REPORT_EVERY:
            self._reported = now
            self._jobs.wake()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled(f"{self.phase} was cancelled")


class Jobs:
    """One job runs under each key: starting another drops the first."""

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        #: Called from any thread when there is news. A front end has it call `Session.poll` on the owning thread.
        self.wake: Callable[[], None] = lambda: None
        self.quiet_until = 0.0
        self._failed = failed
        self._current: dict[str, Job] = {}
        self._threads: list[threading.Thread] = []
        self._turns: dict[str, threading.Lock] = {}
        self._seconds: dict[str, float] = {}
        self._finished: deque[tuple[str, Job, Callable[[Any], None], Any]] = deque()

    def start(
        self,
        key: str,
        phase: str,
        work: Callable[[Job], T],
        done: Callable[[T], None],
        failed: Callable[[Exception], None] | None = None,
        patience: float = 0,
        finishes: bool = False,
    ) -> None:
        """Work that ends within `patience` seconds is delivered at once, so that quick things seem immediate.

        Work that `finishes`, such as writing a file, does so even if the program is ending.
        """
        self.drop(key)
        job = self._current[key] = Job(self, phase)
        turn = self._turns.setdefault(key, threading.Lock())

        def run() -> None:
            with turn:
                began = time.monotonic()
                try:
                    if not finishes:
                        job.check()
                    outcome: tuple[Callable[[Any], None], Any] = done, work(job)
                    self._seconds[key] = time.monotonic() - began
                except Exception as error:
                    outcome = failed or self._failed, error
            self._finished.append((key, job, *outcome))
            self.wake()

        thread = threading.Thread(target=run, name=f"passlens {key}", daemon=not finishes)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        waits = patience and self._seconds.get(key, 0) < 2 * patience
        if waits:
            self.give_way(patience)
        thread.start()
        if waits:
            thread.join(patience)
            self.deliver(job)

    def give_way(self, seconds: float = 0.04) -> None:
        """Have long work pause, because a busy Python thread slows painting tenfold."""
        self.quiet_until = max(self.quiet_until, time.monotonic() + seconds)

    def end_pause(self) -> None:
        self.quiet_until = 0

    def deliver(self, only: Job | None = None) -> None:
        for entry in [entry for entry in self._finished.copy() if only in (None, entry[1])]:
            key, job, callback, result = entry
            if entry in self._finished:  # a callback may have delivered it
                self._finished.remove(entry)
                if not job.dropped:
                    del self._current[key]
                    callback(result)

    def running(self, key: str = "") -> bool:
        return key in self._current if key else bool(self._current)

    @property
    def status(self) -> Status | None:
        shown = [job for job in self._current.values() if job.phase and time.monotonic() - job.began > SHOWN_AFTER]
        if not shown:
            return None
        job = shown[-1]
        counted = f" {job.done:,} of {job.total:,}" if job.total else f" {job.done:,}" if job.done else ""
        return Status(
            "Stopping…" if job.cancelled else f"{job.phase}{counted}", job.done / job.total if job.total else None
        )

    def cancel(self) -> None:
        """Stop all that has a phase, which is all that the user asked for."""
        for job in self._current.values():
            job.cancelled = job.cancelled or bool(job.phase)

    def drop(self, *keys: str) -> None:
        for key in keys:
            if job := self._current.pop(key, None):
                job.cancelled = job.dropped = True

    def join(self, seconds: float | None = None) -> bool:
        """Wait for the threads. False if some outlast `seconds`."""
        deadline = None if seconds is None else time.monotonic() + seconds
        for thread in self._threads:
            thread.join(deadline and max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def close(self, seconds: float) -> bool:
        self.wake = lambda: None
        self.drop(*self._current)
        return self.join(seconds)
