"""Following rules that were defined in a cell, as the app follows a rule file."""

from __future__ import annotations

from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.rewrite import Rule
from passlens.engine.view.control import own_rules
from passlens.engine.view.session import Session


class CellRules:
    """Notices when a rule that is in use is redefined in the notebook."""

    def __init__(self) -> None:
        #: For each followed name, the rule that it last stood for, whether or not that could be loaded.
        self._seen: dict[str, Rule] = {}

    def reload_if_redefined(self, session: Session) -> None:
        """A rule is followed if its name in the notebook has stood for it. A later rule of that name replaces it."""
        redefined: dict[str, Rule] = {}
        for rule in (rule for each in session.rules.in_use if each.path is None for rule in each.rules):
            named = rule.build.__globals__.get(rule.name)
            if named is rule.original:
                self._seen[rule.name] = named
            elif isinstance(named, Rule) and named.name == rule.name and self._seen.get(rule.name, named) is not named:
                redefined[rule.name] = named
        self._seen |= redefined
        for newer in redefined.values():
            with session.reporting():
                own_rules.update(session, UserRules([newer]))
