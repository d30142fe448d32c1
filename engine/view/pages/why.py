"""The page on the rules that did not fire at a node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.engine.debug.why import Attempt, WhyNot
from passlens.engine.rewrite import LOSSY
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Tinted, line, named, node_link, worded
from passlens.engine.view.steps.picks import Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import PAGES, Focus, never

_MOST_RULES, _MOST_MET = 8, 3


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
    near = [attempt for attempt in attempts[:_MOST_RULES] if attempt.is_near]
    others = dict.fromkeys(attempt.rule.name for attempt in attempts if attempt not in near)
    sections = [
        Section(attempt.rule.name, [*checklist(snapshot, pick.side, attempt), *_remedy(moment, snapshot, attempt)])
        for attempt in near
    ]
    sections.append(Section("Also tried", [line("", Tinted(", ".join(others)))] * bool(others)))
    subtitle = "The nearest rules come first." if near else "No rule comes near."
    return Page(
        f"Why not at {snapshot.title(pick.id)}?",
        subtitle if attempts else "No rule has this operator in its pattern.",
        sections,
        [Action("New rule…", "new_rule")],
        [Pick(pick.side, id) for id in near[0].obstacles] if near else [],
    )


def checklist(snapshot: Snapshot, side: int, attempt: Attempt) -> Iterator[Line]:
    tick, cross = Tinted("✓", "good"), Tinted("✗", "bad", True)
    nodes = [span for ref in reversed(attempt.matched) for span in (" › ", node_link(snapshot, side, ref.id))][1:]
    yield line(tick, *nodes, Tinted(" fits the pattern" if attempt.fits else " fits so far"))
    # The failed condition is the answer, and a long list of met ones would push it out of view.
    earlier = len(attempt.met) - _MOST_MET if len(attempt.met) > _MOST_MET + 1 else 0
    if earlier:
        yield line(tick, Tinted(f"{earlier} conditions hold, and then:"))
    yield from (line(tick, worded(snapshot, condition)) for condition in attempt.met[earlier:])
    if failed := attempt.failed:
        found: Sequence[str | Tinted] = ()
        if failed.found is not None:
            found = BREAK, Tinted("found: "), Tinted(named(snapshot, failed.found), "bad")
        yield line(cross, Tinted("expected: "), worded(snapshot, failed), *found)


def _remedy(moment: Moment, snapshot: Snapshot, attempt: Attempt) -> Iterator[Line]:
    if attempt.failed:
        return
    name = attempt.pass_name
    offers: list[str | Action] = [Action("Run here", "run_at", f"{snapshot.step}:{name}")]
    if all(record.name != name for record in moment.run.passes):
        offers[:0] = Action("Enable", "enable", name), "  ·  "
    said = attempt.prospect
    lossy = [Tinted(" It is lossy.", "warning")] * (attempt.rule.fidelity is LOSSY)
    yield line(Tinted("→", "accent"), f"{said[0].upper()}{said[1:]}.", *lossy, BREAK, *offers)
