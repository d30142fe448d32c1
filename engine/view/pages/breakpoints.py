"""The list of breakpoints."""

from __future__ import annotations

from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line
from passlens.engine.view.steps.stops import Stop
from passlens.engine.view.tabs import PAGES, Focus, never

_ADDITIONS = {"a mismatch": "break_on_mismatch", "a rising peak": "break_on_peak", "any rewrite": "break_on_rewrite"}


@PAGES.tab("Breakpoints", place=8, follows=Change.FINDINGS, shown=never)
def breakpoints_page(focus: Focus) -> Page:
    stops = focus.stops

    def entry(number: int, stop: Stop) -> Line:
        is_chosen = stop == focus.chosen_stop
        spans: list[Span] = [Tinted(str(stop), "text", True) if is_chosen else Action(str(stop), "choose_stop", number)]
        if condition := stops[stop]:
            spans += [BREAK, Tinted("if "), condition, "  ", Action("clear", "clear_condition", number)]
        return line(Tinted("●", "bad"), *spans)

    unset = {title: command for title, command in _ADDITIONS.items() if title not in map(str, stops)}
    sections = [
        Section("", [entry(number, stop) for number, stop in enumerate(stops)]),
        Section("Also break on", [line("", Action(title, command)) for title, command in unset.items()]),
    ]
    if not stops:
        return Page("Breakpoints", "There are none. Press b to break on the selected node, or on this rule.", sections)
    actions = Action("Run", "continue"), Action("Condition…", "set_condition"), Action("Remove", "remove_stop")
    return Page("Breakpoints", "Click one to give it a condition or to remove it.", sections, actions)
