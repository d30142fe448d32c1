"""The conditions that a rewrite depends on. An unmet one refuses the rewrite and says why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")

WELL_TYPED = "the replacement is well typed"


class Fact:
    """A sentence about nodes, for the `found` or a subject of a condition. It is formatted only when shown."""

    def __init__(self, template: str, *subjects: object) -> None:
        self.template, self.subjects = template, subjects

    def __str__(self) -> str:
        return self.template.format(*self.subjects)


class Condition(NamedTuple):
    """Something that must be true, worded as a fact: "{} is a matrix". It is formatted only when shown."""

    template: str
    subjects: tuple[object, ...] = ()
    found: object = None

    @property
    def expected(self) -> str:
        return self.template.format(*self.subjects)

    def __str__(self) -> str:
        return f"expected: {self.expected}" + ("" if self.found is None else f"; found: {self.found}")


class Refusal(Exception):
    """A rewrite does not apply here. This is no error: the site stays as it was."""

    def __init__(self, template: str, *subjects: object, found: object = None) -> None:
        self.condition = Condition(template, subjects, found)

    def __str__(self) -> str:
        return str(self.condition)


_checklist: ContextVar[list[Condition] | None] = ContextVar("checklist", default=None)


def require(holds: object, template: str, *subjects: object, found: object = None) -> None:
    """Refuse unless `holds`: `require(w.rank == 2, "{} is a matrix", w, found=w.type)`."""
    if not holds:
        raise Refusal(template, *subjects, found=found)
    if (met := _checklist.get()) is not None:
        met.append(Condition(template, subjects))


def known(value: T | None, template: str, *subjects: object, found: object = None) -> T:
    """`value`, refusing if it is None."""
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
