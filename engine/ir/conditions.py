"""The conditions that a rewrite depends on. An unmet one refuses the rewrite and says why."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")

WELL_TYPED = "the replacement [is|is not] well typed"
_WORDINGS = re.compile(r"\[([^][|]*)\|([^][|]*)\]")


class Fact:
    """A sentence about nodes, for the `found` or a subject of a condition. It is formatted only when shown."""

    def __init__(self, template: str, *subjects: object) -> None:
        self.template, self.subjects = template, subjects

    def __str__(self) -> str:
        return self.template.format(*self.subjects)


class Condition(NamedTuple):
    """Something that must be true for a rewrite to apply. It is formatted only when shown.

    In the template, `[met|failed]` gives the words for either outcome: "{} [is|is not] a matrix".
    A template without that states the fact alone, and fails as "possible only if {} is a matrix".
    """

    template: str
    subjects: tuple[object, ...] = ()
    found: object = None

    @property
    def expected(self) -> str:
        """The sentence for when it holds."""
        return _WORDINGS.sub(r"\1", self.template).format(*self.subjects)

    @property
    def failure(self) -> str:
        """The sentence for when it does not hold."""
        template, count = _WORDINGS.subn(r"\2", self.template)
        return (template if count else f"possible only if {template}").format(*self.subjects)

    def __str__(self) -> str:
        return self.failure if self.found is None else f"{self.failure}; found: {self.found}"


class Refusal(Exception):
    """A rewrite does not apply here. This is no error: the site stays as it was."""

    def __init__(self, template: str, *subjects: object, found: object = None) -> None:
        self.condition = Condition(template, subjects, found)

    def __str__(self) -> str:
        return str(self.condition)


_checklist: ContextVar[list[Condition] | None] = ContextVar("checklist", default=None)


def require(holds: object, template: str, *subjects: object, found: object = None) -> None:
    """Refuse unless `holds`: `require(w.rank == 2, "{} [is|is not] a matrix", w, found=w.type)`."""
    if not holds:
        raise Refusal(template, *subjects, found=found)
    if (met := _checklist.get()) is not None:
        met.append(Condition(template, subjects))


def known(value: T | None, template: str, *subjects: object, found: object = None) -> T:
    """Return `value`, or refuse if it is None."""
    require(value is not None, template, *subjects, found=found)
    return value  # type: ignore[return-value]


@contextmanager
def checklist() -> Iterator[list[Condition]]:
    """Collect the conditions that are met inside the block."""
    met: list[Condition] = []
    token = _checklist.set(met)
    try:
        yield met
    finally:
        _checklist.reset(token)


def distinct(conditions: Iterable[Condition]) -> list[Condition]:
    """Each condition once, without those on omitted operands."""
    return list({condition.expected: condition for condition in conditions if None not in condition.subjects}.values())
