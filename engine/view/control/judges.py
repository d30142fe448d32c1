"""Choosing the judge and the tolerance."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.view.control import inquiry
from passlens.engine.view.events import Action
from passlens.engine.view.steps.judging import DEFAULT, parse_tolerance, usable_runners

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def judges(_: Session) -> list[Action]:
    titles = {DEFAULT: "The model's own runtime", **usable_runners()}
    return [Action(title, "set_judge", name) for name, title in titles.items()]


def set_judge(session: Session, name: str) -> None:
    from passlens.engine.runners import RUNNERS

    judge = None if name == DEFAULT else RUNNERS.named(name).name
    session.findings.use_judging(session.findings.judging._replace(judge=judge))
    inquiry.verify(session)


def set_tolerance(session: Session, text: str) -> None:
    session.findings.use_judging(session.findings.judging._replace(tolerance=parse_tolerance(text)))
    inquiry.verify(session)
