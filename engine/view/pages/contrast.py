"""The page on how the run on show differs from another run of the model."""

from __future__ import annotations

from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Tinted, line
from passlens.engine.view.steps.contrast import pair_text
from passlens.engine.view.tabs import PAGES, Focus, never


@PAGES.tab("Runs", place=9, follows=Change.FINDINGS, shown=never)
def contrast_page(focus: Focus) -> Page:
    actions = [Action("Compare with another run…", "compare_runs")]
    if (found := focus.findings.contrast) is None:
        return Page("Two runs", "Change the recipe, and this page says what that changed.", actions=actions)
    facts = [
        line("nodes", pair_text(*found.nodes)),
        line("peak", wording.peak_change(*found.peaks)),
        line("rewrites", pair_text(*found.rewrites)),
    ]
    gained = [
        line(Action(f"#{step}", "inspect_step", step), place.rule, BREAK, Tinted(place.node or ""))
        for step, place in found.gained.items()
    ]
    sections = [
        Section("", facts),
        Section("Operators in the result", [_counted(*row) for row in found.operators]),
        Section("Rewrites by rule", [_counted(*row) for row in found.rules]),
        Section("Only in this run", gained),
        Section("Only in the other run", [line("", each.rule, BREAK, Tinted(each.node or "")) for each in found.lost]),
    ]
    edits = "; ".join(found.edits) or "the same recipe"
    return Page("Two runs", f"From the other run to this one, with {edits}.", sections, actions)


def _counted(name: str, old: int, new: int) -> Line:
    return line(Tinted(wording.signed(new - old), "text"), name, Tinted(f"  {old:,} → {new:,}"))
