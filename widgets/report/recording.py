"""Recording what a session shows at each stop of a report. A stop is a chosen step, or the whole of the `RESULT`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING

from passlens.engine.analysis.memory import weight_bytes
from passlens.engine.debug.progress import Progress
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.view import wording
from passlens.engine.view.control import inquiry, opening
from passlens.engine.view.events import Action
from passlens.engine.view.models.display import MODES
from passlens.engine.view.pages.node import node_page
from passlens.engine.view.pages.page import Page, Section, Tinted, line
from passlens.engine.view.pages.rewrite import rewrite_page
from passlens.engine.view.panels.pass_list import PassRow
from passlens.engine.view.scene import to_json
from passlens.engine.view.session import Session
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.timeline import next_pass, previous_pass
from passlens.engine.view.tabs import CHARTS, PAGES, Focus
from passlens.widgets.report import outline, packing, subset
from passlens.widgets.report.catalogue import Catalogue
from passlens.widgets.report.choice import chosen_steps
from passlens.widgets.report.pages import Pages
from passlens.widgets.report.pictures import Pictures

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.finding import Finding

RESULT = "result"
#: A report of more steps than this has the Split view alone.
_MOST_OVERLAID = 100
#: A report sums up every weight. If they have more bytes than this in all, it reads a sample of each.
_WEIGHTS_READ_WHOLE, _SAMPLE = 256 << 20, 1 << 14
_ASKS_FOR_THE_RESULT = Page(
    "Why not?",
    "A report answers this for the nodes that are left at the end.",
    [Section("", [line("", Action("Go to the result", "last"))])],
)


def record(run: Run, step: int | None, finding: Finding | None, progress: Progress) -> list[str]:
    """The packed records of a report. The one named `index` leads to all the others."""
    if step is not None:
        run.module_at(step)  # raises if the run has no such step
    with closing(Session()) as session:
        if weight_bytes(run.start) > _WEIGHTS_READ_WHOLE:
            session.subject.scanned = _SAMPLE
        opening.show(session, run, 0)
        session.wait()
        if not session.canvas.picture:
            raise PasslensError(session.notice.text if session.notice else "the model cannot be drawn")
        if finding is not None:
            session.findings.take(finding)
            inquiry.announce(session, finding)
        if run.error:
            session.messages.fail(run.error)
        if step is None:
            step = finding.step.number if finding and finding.step else min(1, len(run))
        return _Recorder(session, step).records(progress)


class _Recorder:
    """Drives a session through the stops of a report, and records what it shows."""

    def __init__(self, session: Session, opens_at: int) -> None:
        self._session = session
        self._run = session.run
        self._opens_at = opens_at
        self._steps = dict.fromkeys([0, *chosen_steps(self._run, [opens_at, *_notable_steps(session)])])
        self._stops = [*map(str, self._steps), RESULT] if len(self._run) else ["0"]
        self._result_nodes = wording.count(self._run.result.call_count, "node")
        self._stop_shelf = packing.Shelf("stops")
        self._page_shelf = packing.Shelf("pages")
        self._catalogue = Catalogue(self._run)
        self._pictures = Pictures(session, self._stop_shelf)
        self._pass_pages: dict[int, str] = {}

    def records(self, progress: Progress) -> list[str]:
        session, run = self._session, self._run
        finding = session.findings.known.finding
        culprit = (Action("Find culprit", "inspect_step", finding.step.number),) if finding and finding.step else ()
        offered = filter(
            Pages(self._page_shelf, self._steps).leads_on, session.notice.actions if session.notice else ()
        )
        notice = session.notice and session.notice._replace(actions=(*culprit, *offered))
        addresses: dict[str, str] = {}
        nodes: dict[str, str] = {}
        # The result comes first, so that it is drawn in full before the budget of boxes runs out.
        for done, stop in enumerate([self._stops[-1], *self._stops[:-1]]):
            progress(done, len(self._stops))
            addresses[stop], nodes[stop] = self._stop(stop)
        result = PassRow(RESULT, "start", "Result", badges=(Tinted(self._result_nodes),))
        index = {
            **subset.declared(self._catalogue.names_are_ascii),
            "headings": {"open": run.title, "pipeline": f"Pipeline: {run.recipe}"},
            "notice": to_json(notice),
            "opensAt": str(self._opens_at),
            "order": self._stops,
            "stops": addresses,
            "nodes": nodes,
            "rows": outline.outline(session.passes.rows(whole=True), self._steps)
            + ([outline.leaf(result, RESULT)] if RESULT in addresses else []),
        }
        shelves = self._stop_shelf, self._page_shelf, self._catalogue
        return [packing.record("index", index), *(each for shelf in shelves for each in shelf.records())]

    def _stop(self, stop: str) -> tuple[str, str]:
        """The addresses of all that it shows, and of the nodes that a search looks through."""
        session, canvas = self._session, self._session.canvas
        step = len(self._run) if stop == RESULT else int(stop)
        canvas.reset()
        session.display.mode = "split"
        session.playhead.seek(step, step if stop == RESULT else None)
        session.wait()
        moment, picture = session.moment, canvas.picture
        assert moment and picture
        drawn, picks = self._pictures.graph()
        nodes = self._catalogue.put(stop, moment, picture.after, set(picks))
        pictures = {"split" if moment.diff else "graph": drawn}
        if picture.is_excerpt and len(self._steps) <= _MOST_OVERLAID:
            session.display.set_mode("overlay")
            session.wait()
            pictures["overlay"], overlaid = self._pictures.graph()
            picks = list(dict.fromkeys([*picks, *overlaid]))
        levels, grouped = ({}, []) if moment.diff else self._pictures.levels()
        is_drawn = bool(picks)
        picks = list(dict.fromkeys([*picks, *grouped]))
        pages = Pages(self._page_shelf, self._steps, picks)
        focus = Focus(moment, findings=session.findings.known, scanned=session.subject.scanned)
        charts, is_last = CHARTS.recorded(focus), stop == self._stops[-1]
        caption = f"The result: {self._result_nodes}" if stop == RESULT else moment.caption
        shown = {
            "step": step,
            "caption": caption if is_drawn else f"{caption}, too many to draw one by one",
            "summary": session.summary,
            "leads": self._leads(stop, step),
            "modes": {mode: MODES[mode] for mode in ([*pictures, "groups"] if levels else pictures)},
            "levels": levels,
            "pictures": pictures,
            "chartTabs": {name: tab.title for name, tab in charts.items()},
            "charts": {name: self._pictures.chart(tab.make, focus, pages.leads_on) for name, tab in charts.items()},
            "tabs": self._tabs(focus, pages, is_last),
            "nodeTabs": {
                "node": {pick: pages.put(node_page(focus._replace(pick=Pick.parse_first(pick)))) for pick in picks},
                "why": dict(pages.why_not(moment, focus.scanned == _SAMPLE)) if is_last else {},
            },
            "peak": str(Pick(AFTER, moment.after.measured().peak_node)),
        }
        return self._stop_shelf.put(shown), nodes

    def _leads(self, stop: str, step: int) -> dict[str, str]:
        """The stop to which each command of stepping leads."""
        stops = self._stops
        at = self._stops.index(stop)
        onward = next_pass(self._run, step)
        leads = {
            "first": stops[0],
            "previous_pass": str(previous_pass(self._run, step + (stop == RESULT))),
            "previous_rewrite": stops[max(at - 1, 0)],
            "next_rewrite": stops[min(at + 1, len(stops) - 1)],
            "next_pass": str(onward) if onward > step and self._run.pass_at(onward).start >= step else stops[-1],
            "last": stops[-1],
        }
        return {command: leads[command] for command in subset.STEPPING}

    def _tabs(self, focus: Focus, pages: Pages, is_last: bool) -> dict[str, tuple[str, str | None]]:
        """The title of each, and the address of its page while no node is selected."""
        inspector, moment = self._session.inspector, focus.moment
        tabs: dict[str, tuple[str, str | None]] = {"node": (PAGES["node"].title, None)}
        for name, tab in PAGES.recorded(focus).items():
            title = "Summary" if name == "rewrite" and not moment.diff else tab.title
            tabs[name] = title, pages.put(inspector.page if name == inspector.tab else tab.make(focus))
            if name == "rewrite" and moment.diff and (address := self._pass_page(moment.after.step)):
                tabs["pass"] = "Pass", address
        tabs["why"] = PAGES["why"].title, pages.put(PAGES["why"].make(focus) if is_last else _ASKS_FOR_THE_RESULT)
        return tabs

    def _pass_page(self, step: int) -> str | None:
        """The whole of a step's pass, if there is more to it."""
        record = self._run.pass_at(step)
        timeline = self._session.document.timeline
        if timeline and len(record.steps) > 1 and record.start not in self._pass_pages:
            page = rewrite_page(Focus(timeline.moment(record.end, record.start)))
            self._pass_pages[record.start] = Pages(self._page_shelf, self._steps).put(page)
        return self._pass_pages.get(record.start)


def _notable_steps(session: Session) -> Iterator[int]:
    """The step that moves the peak most, and the culprit."""
    finding, peaks = session.findings.known.finding, session.findings.known.peaks
    moves = {step: abs(peaks[step].known - peaks[last].known) for last, step in pairwise(sorted(peaks))}
    if any(moves.values()):
        yield max(moves, key=moves.__getitem__)
    if finding and finding.step:
        yield finding.step.number
