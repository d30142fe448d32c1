"""Following rules that were defined in a cell, as the app follows a rule file."""

from __future__ import annotations

from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.rewrite import Rule
from passlens.engine.view.session import Session


class CellRules:
    def __init__(self) -> None:
        #: The functions of the rules that had their own names in the notebook when last looked at.
        self._followed: set[object] = set()

    def reload_if_redefined(self, session: Session) -> None:
        """If one of those names has passed to another rule, that takes its place."""
        if session.jobs.running("rules"):
            return
        rules = _in_use(session)
        newest = [(rule.build in self._followed and _redefinition(rule)) or rule for rule in rules]
        self._followed = {
            rule.build for rule in newest if rule.name in rule.build.__globals__ and not _redefinition(rule)
        }
        if any(new is not old for new, old in zip(newest, rules, strict=True)):
            session.rules.load(newest)


def _in_use(session: Session) -> list[Rule]:
    passes = [*(session.run.pipeline.passes if session.timeline else ()), session.rules.loaded]
    own = (each for each in passes if isinstance(each, UserRules) and each.path is None)
    return list({rule.name: rule for each in own for rule in each.rules}.values())


def _redefinition(rule: Rule) -> Rule | None:
    named = rule.build.__globals__.get(rule.name)
    return named if isinstance(named, Rule) and named.build is not rule.build else None
