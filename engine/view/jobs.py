"""Work on other threads, with progress and Cancel. Results come back on the thread that owns the session."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias, TypeVar

from passlens.engine.errors import Cancelled, PasslensError, is_cancelled
from passlens.engine.view.steps.snapshot import pause

T = TypeVar("T")

#: Work that ends sooner shows no progress.
SHOWN_AFTER = 0.3  # seconds
_REPORT_EVERY = 0.15  # seconds
#: How long a job waits for the one that it replaces to end. That one may be stuck for good in a user's rule.
_WAITS_ITS_TURN = 2  # seconds


class Task(Enum):
    """A kind of job."""

    OPEN = auto()
    #: Reading what an edit of the recipe needs: the model at other sizes, or another model.
    EDIT = auto()
    RUN = auto()
    RULES = auto()
    INPUTS = auto()
    VERIFY = auto()
    #: Verifying a model that is to be written if it holds.
    VERIFY_EXPORT = auto()
    CROSSCHECK = auto()
    PRECISION = auto()
    REMARKS = auto()
    #: Comparing the run on show with an earlier one.
    CONTRAST = auto()
    #: Measuring what the user's rules did.
    OUTCOME = auto()
    PEAKS = auto()
    #: Executing the model to learn its sizes.
    SIZES = auto()
    TIMINGS = auto()
    LATENCY = auto()
    CONTINUE = auto()
    WRITE = auto()
    MOMENT = auto()
    FIGURES = auto()
    PICTURE = auto()
    HEAT = auto()
    PAGE = auto()
    ROWS = auto()
    SEARCH = auto()
    TEXT = auto()
    VALUES = auto()
    STATISTICS = auto()
    WATCHES = auto()
    NON_FINITE = auto()


#: A task, and what it is of: a file, a view, or None where there is only one.
Key: TypeAlias = tuple[Task, Hashable]


class Stopping(Enum):
    """What Cancel does to a job."""

    #: It is reported as cancelled now, and its thread ends when it next reports.
    AT_ONCE = auto()
    #: It is waited for, since what it has done so far is kept.
    WHEN_IT_REPORTS = auto()
    #: It finishes, even if the program is ending, as writing a file must.
    NEVER = auto()


class JobStatus(NamedTuple):
    """What the status bar says of the work in hand."""

    text: str
    #: None while the total is unknown.
    share: float | None
    can_cancel: bool = True


class Job:
    """A worker's handle on its job. `report` is a `Progress`, and is where the work pauses or is cancelled."""

    def __init__(self, jobs: Jobs, phase: str, stops: Stopping, failed: Callable[[Exception], None]) -> None:
        self.stops = stops
        self.failed = failed
        #: What it is doing, and what `done` and `total` count.
        self.phase = phase
        self.unit = ""
        self.done = self.total = 0
        self.began = self._reported = time.monotonic()
        #: `cancelled` asks it to stop. If it is also `dropped`, its outcome is ignored.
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
        if self.cancelled and self.stops is not Stopping.NEVER:
            raise Cancelled(f"{self.phase} was cancelled")


class Jobs:
    """The background jobs of a session. One runs under each key, and starting another drops the first."""

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        #: Called from any thread when there is news. A front end has it call `Session.poll` on the owning thread.
        self.wake: Callable[[], None] = lambda: None
        self.quiet_until = 0.0
        #: The most patience that any job gets. A step waits for several jobs in a row.
        #: While it is limited, only a job that was quick the last time is waited for.
        self.most_patience = math.inf
        self._failed = failed
        self._current: dict[Key, Job] = {}
        self._threads: list[threading.Thread] = []
        self._turns: dict[Key, threading.Lock] = {}
        self._seconds: dict[Key, float] = {}
        self._finished: deque[tuple[Key, Job, Callable[[Any], None], Any]] = deque()

    def start(
        self,
        task: Task,
        phase: str,
        work: Callable[[Job], T],
        done: Callable[[T], None],
        failed: Callable[[Exception], None] | None = None,
        patience: float = 0,
        stops: Stopping = Stopping.AT_ONCE,
        of: Hashable = None,
    ) -> None:
        """Run `work` on a thread, and later call `done` with its result on the session's thread.

        Work that ends within `patience` seconds is delivered at once, so that quick things seem immediate.
        Work with a `phase` shows progress and can be cancelled. The rest only keeps the panels up to date.
        """
        self._drop(key := (task, of))
        job = self._current[key] = Job(self, phase, stops, failed or self._failed)
        turn = self._turns.setdefault(key, threading.Lock())
        must_finish = stops is Stopping.NEVER

        def run() -> None:
            has_turn = turn.acquire(timeout=-1 if must_finish else _WAITS_ITS_TURN)
            began = time.monotonic()
            is_cancelled.set(lambda: job.cancelled and not must_finish)
            pause.set(lambda: job.report(job.done, job.total))
            try:
                job.check()
                self._finished.append((key, job, done, work(job)))
                self._seconds[key] = time.monotonic() - began
            except BaseException as error:  # a user's code may raise anything, and the job must still end
                failure = error if isinstance(error, Exception) else PasslensError(f"stopped by {error!r}")
                self._finished.append((key, job, job.failed, failure))
            if has_turn:
                turn.release()
            self.wake()

        thread = threading.Thread(target=run, name=f"passlens {task.name.lower()}", daemon=not must_finish)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        patience = min(patience, self.most_patience)
        expected = self._seconds.get(key, 0 if self.most_patience == math.inf else math.inf)
        waits = patience and expected < 2 * patience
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
                    try:
                        callback(result)
                    except Exception as error:
                        self._failed(error)

    def running(self, *tasks: Task, of: Hashable = None) -> bool:
        """Whether a job of one of these tasks is running. Without tasks, whether any job is."""
        return any((task in tasks or not tasks) and of in (None, subject) for task, subject in [*self._current])

    @property
    def is_writing(self) -> bool:
        return self.running(Task.VERIFY_EXPORT) or any(job.stops is Stopping.NEVER for job in self._current.values())

    @property
    def status(self) -> JobStatus | None:
        shown = [job for job in self._current.values() if job.phase and time.monotonic() - job.began > SHOWN_AFTER]
        if not shown:
            return None
        job = shown[-1]
        counted = f" {job.done:,} of {job.total:,}" if job.total else f" {job.done:,}" if job.done else ""
        unit = f": {job.unit}" if job.unit and counted else ""
        text = "Stopping…" if job.cancelled else job.phase + unit + counted
        return JobStatus(text, job.done / job.total if job.total else None, job.stops is not Stopping.NEVER)

    def cancel(self) -> None:
        """Cancel every job that has a phase. Those are the jobs that the user asked for."""
        for key, job in list(self._current.items()):
            if job.phase and job.stops is Stopping.AT_ONCE:
                self._drop(key)
                job.failed(Cancelled(f"{job.phase} was cancelled"))
            elif job.stops is Stopping.WHEN_IT_REPORTS:
                job.cancelled = True

    def drop(self, *tasks: Task, of: Hashable = None) -> None:
        for task, subject in [*self._current]:
            if task in tasks and of in (None, subject):
                self._drop((task, subject))

    def _drop(self, key: Key) -> None:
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
        self.drop(*Task)
        return self.join(seconds)
