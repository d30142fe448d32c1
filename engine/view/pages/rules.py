"""The page on where the user's own rules match, and nearly match."""

from __future__ import annotations

from passlens.engine.debug.why import preview
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import Page, Section, line, node_link
from passlens.engine.view.pages.why import checklist
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.tabs import PAGES, Focus

_MOST_MISSES, _MOST_LIT = 6, 200


@PAGES.tab("Rules", place=5, follows=Change.FINDINGS, shown=lambda focus: focus.rules is not None)
def rules_page(focus: Focus) -> Page:
    snapshot, rules = focus.moment.after, focus.rules
    if rules is None:
        actions = [Action("New rule…", "new_rule"), Action("Load rules…", "load_rules")]
        return Page("Your rules", "Select nodes and start a rule from them, or load a file of rules.", actions=actions)
    snapshot.measured()
    attempts = preview(snapshot.module, rules)
    matches = [attempt for attempt in attempts if not attempt.failed]
    misses = [attempt for attempt in attempts if attempt.failed]
    sections = [
        *(
            Section(
                f"Matches of {name}",
                [line("", node_link(snapshot, AFTER, each.root.id)) for each in matches if each.rule.name == name],
            )
            for name in dict.fromkeys(each.rule.name for each in matches)
        ),
        *(
            Section(f"Near miss: {attempt.rule.name}", list(checklist(snapshot, AFTER, attempt)))
            for attempt in misses[:_MOST_MISSES]
        ),
    ]
    counts = f"{wording.count(len(matches), 'match', 'matches')} and "
    counts += wording.count(len(misses), "near miss", "near misses")
    actions = [Action("Apply here", "apply_rules")] if matches else []
    actions += [Action("Edit", "edit_file", str(rules.path))] if rules.path else []
    lit = [Pick(AFTER, ref.id) for attempt in matches[:_MOST_LIT] for ref in attempt.matched]
    return Page(
        rules.path.name if rules.path else "Your rules", f"{counts} at step {snapshot.step:,}.", sections, actions, lit
    )
