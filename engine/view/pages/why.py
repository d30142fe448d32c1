"""The page on the rules that did not fire at a node."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from passlens.engine.debug.recording.editing import insertion_point
from passlens.engine.debug.run import Run
from passlens.engine.debug.why import Attempt, WhyNot, source_of
from passlens.engine.rewrite import LOSSY
from passlens.engine.rewrite.rule import Decision
from passlens.engine.view.arguments import PassesAt, SourceLine
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line, node_link, worded
from passlens.engine.view.steps.paths import path_of, stopping_edge
from passlens.engine.view.steps.picks import Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import PAGES, Focus, never

_MOST_RULES = 8
_MOST_MET = 3
_MOST_FACTS = 6


@PAGES.tab("Why not", place=3, follows=Change.SELECTION, in_report=never)
def why_page(focus: Focus) -> Page:
    moment, pick = focus.moment, focus.pick
    if pick is None:
        return Page("Why not?", "Select a node to see which rules nearly matched there, and what stopped each.")
    snapshot = moment.side(pick.side)
    return attempts_page(moment, pick, WhyNot(moment.run, snapshot.step, snapshot.module).at(pick.id))


def attempts_page(moment: Moment, pick: Pick, attempts: Sequence[Attempt], most: int = _MOST_RULES) -> Page:
    snapshot = moment.side(pick.side)
    snapshot.measured()
    near = [attempt for attempt in attempts[:most] if attempt.is_near]
    others = dict.fromkeys(
        name for attempt in attempts for name in (attempt.rule.name, *attempt.alike)[attempt in near :]
    )
    sections = [_section(moment, pick.side, attempt) for attempt in near]
    sections.append(Section("Also tried", [line("", Tinted(", ".join(others)))] if others else []))
    page = Page(
        f"Why not at {snapshot.title(pick.id)}?",
        "No rule comes near to matching this node." if attempts else "No rule has this operator in its pattern.",
        sections,
        [Action("New rule…", "new_rule")],
    )
    if not near:
        return page
    first, wiring = near[0], snapshot.wiring
    lit = dict.fromkeys([*first.obstacles, *(path_of(wiring, first) if first.failed else ())])
    page = page._replace(subtitle="The nearest rules come first.", lit=[Pick(pick.side, id) for id in lit])
    if first.has_pattern:
        return page
    edge = stopping_edge(wiring, first)
    return page._replace(
        subtitle="What the passes decided comes first.",
        actions=[Action("Post-dominator tree", "dominators"), *page.actions],
        stopped=(Pick(pick.side, edge[0]), Pick(pick.side, edge[1])) if edge else None,
    )


def _section(moment: Moment, side: int, attempt: Attempt) -> Section:
    snapshot = moment.side(side)
    title = attempt.rule.name if attempt.has_pattern else f"{attempt.pass_name}: {attempt.rule.name}"
    source = line("", Tinted("source: "), source_link(attempt.rule))
    return Section(title, [*checklist(snapshot, side, attempt), *_remedy(moment, snapshot, attempt), source])


def source_link(rule: Decision) -> Action:
    file, row = source_of(rule)
    return Action(f"{os.path.basename(file)}:{row}", "source", SourceLine(file, row))


def checklist(snapshot: Snapshot, side: int, attempt: Attempt) -> Iterator[Line]:
    """What failed comes last for a rule, which is read as it ran, and first for a decision, whose facts are many."""
    tick = Tinted("✓", "good")
    if not attempt.has_pattern:
        yield from _failure(snapshot, side, attempt)
        shown = attempt.met[: _MOST_FACTS if attempt.failed else _MOST_MET]
        yield from (line(Tinted("·"), *worded(snapshot, side, condition)) for condition in shown)
        return
    nodes = [span for ref in reversed(attempt.matched) for span in (" › ", node_link(snapshot, side, ref.id))][1:]
    yield line(tick, *nodes, Tinted(" fits the pattern" if attempt.fits else " fits part of the pattern"))
    # The failed condition is the answer, and a long list of met ones would push it out of view.
    earlier = len(attempt.met) - _MOST_MET if len(attempt.met) > _MOST_MET + 1 else 0
    if earlier:
        yield line(tick, Tinted(f"{earlier} conditions hold, and then:"))
    yield from (line(tick, *worded(snapshot, side, condition)) for condition in attempt.met[earlier:])
    yield from _failure(snapshot, side, attempt)


def _failure(snapshot: Snapshot, side: int, attempt: Attempt) -> Iterator[Line]:
    if failed := attempt.failed:
        found: list[Span] = [] if failed.found is None else [BREAK, Tinted("found: ")]
        for span in worded(snapshot, side, failed.found) if found else ():
            found.append(Tinted(span, "bad") if isinstance(span, str) else span)
        yield line(Tinted("✗", "bad", True), *worded(snapshot, side, failed, holds=False), *found)


def _remedy(moment: Moment, snapshot: Snapshot, attempt: Attempt) -> Iterator[Line]:
    if attempt.failed:
        return
    offers = [span for offer in _offers(moment.run, snapshot.step, attempt) for span in ("  ·  ", offer)][1:]
    said = attempt.prospect
    lossy = [Tinted(" It is lossy.", "warning")] if attempt.rule.fidelity is LOSSY else []
    yield line(Tinted("→", "accent"), f"{said[0].upper()}{said[1:]}.", *lossy, *([BREAK, *offers] if offers else []))


def _offers(run: Run, step: int, attempt: Attempt) -> Iterator[Action]:
    """The recipe edits that would let the rule fire on these nodes as they are now."""
    name = attempt.pass_name
    if not attempt.has_pattern:
        return
    if attempt.skip:
        yield Action("Restore", "restore", attempt.rule.name)
        return
    if name in run.recipe.off:
        yield Action("Enable", "enable", name)
        return
    touched = (number for ref in attempt.matched for number in run.steps_touching(ref.id) if number > step)
    gone_at = min((number for number in touched if attempt.is_overtaken_by(run.trace[number - 1])), default=None)
    turns = [record for record in run.passes if record.name == name]
    if gone_at and (run.trace[gone_at - 1].rule == attempt.rule.name or run.pass_at(gone_at).name == name):
        yield Action(f"Go to #{gone_at}", "seek", gone_at)
        return
    if not turns and not gone_at:
        yield Action("Enable", "enable", name)
    has_left_it = any(record.end >= step for record in turns) and not gone_at
    if not has_left_it and (gone_at is None or insertion_point(run, step) < gone_at):
        yield Action("Run here", "insert_at", PassesAt(step, str(turns[0].pass_) if turns else name))
