"""The page on the verdict of the whole run: what it covered, what keeps it from being green, and the run's remarks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from passlens.engine.debug.verifying.verdict import Verdict
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import Line, Page, Section, Tinted, line, step_link
from passlens.engine.view.steps.findings import is_about_accuracy, role_of
from passlens.engine.view.steps.judging import Judging
from passlens.engine.view.steps.remarks import Remark
from passlens.engine.view.tabs import PAGES, Focus

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.finding import Finding


def _has_something_to_say(focus: Focus) -> bool:
    return focus.findings.finding is not None or bool(focus.findings.remarks)


@PAGES.tab("Verdict", place=5, follows=Change.FINDINGS, shown=_has_something_to_say)
def verdict_page(focus: Focus) -> Page:
    finding, judging = focus.findings.finding, focus.judging
    remarks = Section("Remarks", [*map(_remark, focus.findings.remarks)])
    choices = [Action("Judge…", "set_judge"), Action("Tolerance…", "set_tolerance")]
    if finding is None:
        facts = [line("numbers", Tinted("not checked", "warning", True)), *_stated(judging)]
        sections = [Section("", facts), remarks]
        return Page("Verdict", "On the whole run.", sections, [Action("Verify", "verify"), *choices])
    verdict = finding.verdict
    coverage = verdict.coverage.lines() if verdict.coverage else {}
    covered = [line(heading.lower(), text) for heading, text in coverage.items()]
    culprit = [line("culprit", step_link(finding.step.number), f" {finding.step.rewrite.rule}")] if finding.step else []
    if found := finding.precision:
        culprit = [line("accuracy", found.accuracy), line("harm", found.blame)]
    if is_about_accuracy(focus.moment.run, finding):
        choices.insert(0, Action("Rank the layers", "precision"))
    elif finding:
        choices.insert(0, Action("Find culprit", "find_culprit"))
    return Page(
        "Verdict",
        "On the whole run, as it is exported." if focus.findings.is_of_export else "On the whole run.",
        [
            Section("", [*verdict_lines(verdict), *culprit]),
            Section("Warnings", [*_warnings(finding)]),
            Section("Covered", [*covered, *_stated(judging._replace(judge=None))]),
            remarks,
        ],
        choices,
    )


def verdict_lines(verdict: Verdict) -> Iterator[Line]:
    """The lines that state a verdict, without its warnings and its coverage."""
    yield line("numbers", Tinted(verdict.status.value, role_of(verdict), True))
    if verdict.error:
        yield line("error", f"{verdict.error:.1e}")
    if verdict.differs and verdict.worst:
        yield line("worst", str(verdict.worst))
    if verdict.reason:
        yield line("because", verdict.reason)


def warning_line(text: str, *links: Action) -> Line:
    return line(Tinted("!", "warning", True), text, *(span for link in links for span in ("  ", link)))


def _warnings(finding: Finding) -> Iterator[Line]:
    """A line for each warning, with a link to the first step that has it."""
    first = {text: step for step, own in sorted(finding.verdicts.items(), reverse=True) for text in own.warnings}
    for text in finding.verdict.warnings:
        yield warning_line(text, *([Action(f"#{first[text]}", "inspect_step", first[text])] if text in first else []))


def _stated(judging: Judging) -> list[Line]:
    judge = [line("judge", judging.judge)] if judging.judge else []
    return judge + ([line("tolerance", judging.tolerance_text)] if judging.tolerance else [])


def _remark(remark: Remark) -> Line:
    remedies = {
        "obstacle": [Action("Set the opset…", "set_opset")],
        "equal sizes": [Action("Show it", "inspect_step", remark.number), Action("Bind sizes…", "bind_sizes")],
        "idle rule": [Action("Near misses", "tab", "rules")],
        "opset": [Action("Use it", "set_opset", remark.number)],
        "target": [Action("Use the target", "set_target", "onnxruntime")],
    }
    said = warning_line(remark.text, *remedies.get(remark.kind, ()))
    return said if remark.is_warning else said._replace(label=Tinted("•"))
