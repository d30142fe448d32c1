"""The page on the last crosscheck of the run."""

from __future__ import annotations

from passlens.engine.view.arguments import Visit
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import Page, Section, line
from passlens.engine.view.pages.verdict import verdict_lines, warning_line
from passlens.engine.view.steps.picks import Spot
from passlens.engine.view.tabs import PAGES, Focus


@PAGES.tab("Crosscheck", place=7, follows=Change.FINDINGS, shown=lambda focus: bool(focus.findings.crosscheck))
def crosscheck_page(focus: Focus) -> Page:
    again = Action("Crosscheck…", "crosscheck")
    if focus.findings.crosscheck is None:
        return Page("Crosscheck", "Find the first node that a runtime or a device gets wrong.", actions=[again])
    step, found = focus.findings.crosscheck
    sections = []
    if found.node is not None and found.effect is not None:
        link = Action(str(found.node), "visit", Visit(Spot(step, found.node.id), step))
        sections.append(Section("First computed differently", [line("node", link), *verdict_lines(found.effect)]))
    sections.append(Section("The whole model", [*verdict_lines(found.verdict)]))
    sections.append(Section("Warnings", [*map(warning_line, found.verdict.warnings)]))
    return Page(
        "Crosscheck",
        f"{found.subject} against the executor, at step {step:,}. The executor's values are the expected ones.",
        sections,
        [Action("Export repro…", "export_crosscheck"), again] if found else [again],
    )
