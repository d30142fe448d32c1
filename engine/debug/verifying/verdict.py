"""The outcome of a check, and what the check covered."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple


class Status(Enum):
    """The outcome of a check, ordered from best to worst."""

    EXACT = "exact"
    WITHIN_TOLERANCE = "within tolerance"
    #: An edit changed the meaning on purpose, and the edited model runs.
    INTENDED = "intended"
    #: A pass lowered the precision, and the outputs are as accurate as was asked.
    LOSSY = "lossy"
    NOT_CHECKED = "not checked"
    DIFFERS = "differs"


_BADNESS = {status: rank for rank, status in enumerate(Status)}
_SHOWN_SIZES = 4


class Mismatch(NamedTuple):
    """The worst element of a value. With no `position`, the types or shapes differ, and the error is infinite."""

    value: str
    error: float
    position: tuple[int, ...] | None
    expected: Any
    found: Any
    #: The share of the elements that are past the tolerance.
    share: float = 1.0

    def __str__(self) -> str:
        expected, found = (f"{each:.7g}" if isinstance(each, float) else each for each in (self.expected, self.found))
        element = f"[{', '.join(map(str, self.position))}]" if self.position else ""
        return f"{self.value}{element} is {found} instead of {expected}"


class Count(NamedTuple):
    """How many things were checked, out of how many."""

    done: int
    total: int

    def __str__(self) -> str:
        return f"{self.done:,} of {self.total:,}"


class Coverage(NamedTuple):
    """What the verification of a whole run tried."""

    #: The names of the runners that computed the outputs, and the same as a sentence's object.
    judges: tuple[str, ...]
    judged_by: str
    feeds: int
    seeded: bool
    #: For each open size, the numbers that the feeds gave it.
    sizes: Mapping[str, tuple[int, ...]]
    rewrites: Count = Count(0, 0)
    #: How many of the checked rewrites no feed reached, so that they were run on values made for them.
    unreached: int = 0
    #: The branches of the result's `if`s that some feed took.
    branches: Count = Count(0, 0)

    def lines(self) -> dict[str, str]:
        """Each fact under its heading."""
        sizes = [f"{name} = {', '.join(map(str, numbers))}" for name, numbers in self.sizes.items()]
        if len(sizes) > _SHOWN_SIZES:
            sizes[_SHOWN_SIZES:] = [f"{len(sizes) - _SHOWN_SIZES:,} more sizes"]
        feeds = f"{self.feeds:,} {'seeded' if self.seeded else 'of yours'}"
        apart = (
            f", {self.unreached:,} of them on generated operands, since no feed reaches them" if self.unreached else ""
        )
        lines = {
            "Judge": self.judged_by,
            "Feeds": "; ".join([feeds, *sizes]),
            "Rewrites": f"{self.rewrites} checked{apart}" if self.rewrites.total else "",
            "Branches": f"{self.branches} taken" if self.branches.total else "",
        }
        return {heading: text for heading, text in lines.items() if text}


class Verdict(NamedTuple):
    """The result of comparing two things: whether they compute the same, and by how much they differ."""

    status: Status
    worst: Mismatch | None = None
    #: Why it was not checked, or what else must be known to read it rightly.
    reason: str = ""
    #: What makes a verdict that holds amber and not green: something was left out, or is doubtful.
    warnings: tuple[str, ...] = ()
    #: Only the verdict on a whole run has it.
    coverage: Coverage | None = None

    @property
    def error(self) -> float:
        return self.worst.error if self.worst else math.inf if self.differs else 0.0

    @property
    def differs(self) -> bool:
        return self.status is Status.DIFFERS

    @property
    def holds(self) -> bool:
        return self.status in (Status.EXACT, Status.WITHIN_TOLERANCE, Status.INTENDED, Status.LOSSY)

    @property
    def is_green(self) -> bool:
        return self.holds and not self.warnings

    def noting(self, remark: str) -> Verdict:
        return self._replace(reason="; ".join(filter(None, (self.reason, remark))))

    def warning(self, *warnings: str) -> Verdict:
        return self._replace(warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))

    @property
    def summary(self) -> str:
        """The status, the error and the reason, on one line."""
        # An error of 1 or more that holds is that of values which are themselves rounding, and tells nothing.
        error = f" (error {self.error:.1e})" if 0 < self.error < (1 if self.holds else math.inf) else ""
        details = "; ".join(str(part) for part in (self.differs and self.worst, self.reason) if part)
        return f"{self.status.value}{error}{': ' if details else ''}{details}"

    def __repr__(self) -> str:
        judge = f", judged by {self.coverage.judged_by}" if self.coverage and self.holds else ""
        return "; ".join((self.summary + judge, *self.warnings))


EXACT = Verdict(Status.EXACT)


def count_checked(verdicts: Mapping[int, Verdict], total: int) -> Count:
    return Count(sum(own.status is not Status.NOT_CHECKED for own in verdicts.values()), total)


def not_checked(reason: object) -> Verdict:
    return Verdict(Status.NOT_CHECKED, reason=str(reason))


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on several values, all of which count. It has the warnings of all."""
    every = list(verdicts)
    worst = max(every, key=lambda verdict: (_BADNESS[verdict.status], verdict.error), default=EXACT)
    warnings = [warning for verdict in every for warning in verdict.warnings]
    return worst.warning(*warnings) if warnings else worst


def over_feeds(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on one thing under several seeded feeds. One that could check it makes up for one that could not."""
    every = list(verdicts)
    return worst_of([verdict for verdict in every if verdict.status is not Status.NOT_CHECKED] or every)
