"""Recording what a session shows at chosen steps. Each record is packed alone, and unpacked only when it is needed.

index          the commands, the stops, and every row of the pass list
nodes          what the search looks through
stop/S         the pictures, charts and pages of a stop: a step, or `result`
pages/S/N      the pages of the nodes drawn there whose ids leave the remainder N
"""

from __future__ import annotations

import json
import zlib
from base64 import b64encode
from collections.abc import Container, Iterator
from contextlib import closing
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

from passlens.engine.debug.progress import Progress
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.commands import COMMANDS
from passlens.engine.view.drawing.painting.scenes import full_scene, headings, panes_of
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.events import Action
from passlens.engine.view.pages.node import node_page
from passlens.engine.view.pages.page import Line, Page, Span
from passlens.engine.view.pages.rewrite import rewrite_page
from passlens.engine.view.panels.canvas import MODES
from passlens.engine.view.scene import Box, Rect, Region, Scene, Shape, to_json
from passlens.engine.view.session import Session
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import CHARTS, PAGES, Focus
from passlens.widgets import parts
from passlens.widgets.report.choice import chosen_steps

if TYPE_CHECKING:
    from passlens.engine.debug.culprit import Finding

RESULT = "result"
_COMMANDS = [
    COMMANDS[name]
    for name in (
        *("next_rewrite", "previous_rewrite", "next_pass", "previous_pass", "first", "last"),
        *("next_view", "fit", "zoom_in", "zoom_out", "peak", "find", "help"),
    )
]
#: Whole graphs are drawn in full while they have no more boxes than this between them, and after that as overviews.
_MOST_BOXES = 12_000
#: A report of more steps than this has the Split view alone.
_MOST_OVERLAID = 100
#: The zooms at which a picture is recorded: with full cards and, if it is a whole graph, with brief ones.
_ZOOMS = 1, 0.45
#: What spans the page is recorded at this size, and stretched.
_GRAPH, _CHART = (860, 560), (1000, 116)
_COLUMN = 10  # the pixels of a chart that share one tooltip
_PAGES_PER_RECORD = 200
#: Links that only do something, and so say nothing where they cannot.
_VERBS = ("verify", "count_at")


def record(run: Run, step: int | None, finding: Finding | None, progress: Progress) -> Iterator[tuple[str, str]]:
    if step is not None:
        run.module_at(step)  # it refuses a step that the run lacks
    with closing(Session()) as session:
        session.show_run(run, 0)
        session.wait()
        if not session.canvas.picture:
            raise PasslensError(session.notice.text if session.notice else "the model cannot be drawn")
        if finding is not None:
            session.inquiry.findings = session.inquiry.findings._replace(finding=finding)
            session.inquiry.announce(finding)
        if run.error:
            session.fail(run.error)
        for name, data in _Recorder(session, step).records(progress):
            yield name, b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode())).decode()


class _Recorder:
    def __init__(self, session: Session, step: int | None) -> None:
        self._session, self._opens_at = session, min(1, session.length) if step is None else step
        finding, peaks = session.inquiry.findings.finding, session.inquiry.findings.peaks
        moves = {step: abs(peaks[step].known - peaks[last].known) for last, step in pairwise(sorted(peaks))}
        telling = [max(moves, key=moves.__getitem__)] if any(moves.values()) else []
        telling += [finding.step.number] if finding and finding.step else []
        self._steps = {0, *chosen_steps(session.run, [self._opens_at, *telling])}
        self._result_nodes = wording.count(session.run.result.call_count, "node")
        self._boxes_left = _MOST_BOXES
        self._nodes: dict[str, list[list[Any]]] = {}
        session.canvas.resize(*_GRAPH)
        session.charts.resize(*_CHART)

    def records(self, progress: Progress) -> Iterator[tuple[str, Any]]:
        session = self._session
        notice = session.notice and session.notice._replace(actions=())
        rewrites = [str(step) for step in sorted(self._steps - {0})]
        ends = ["0", *[RESULT] * bool(rewrites)]
        for done, stop in enumerate([*ends, *rewrites]):
            progress(done, len(ends) + len(rewrites))
            yield from self._stop(stop)
        yield "nodes", self._nodes
        yield (
            "index",
            {
                "commands": parts.command_table(_COMMANDS),
                "help": parts.help_dialog(_COMMANDS, "Clear the selection", without=("Search", "Pointer")),
                "headings": {"open": session.run.title, "pipeline": f"Pipeline: {session.run.whole_pipeline}"},
                "length": session.length,
                "notice": to_json(notice),
                "stops": ["0", *rewrites, *ends[1:]],
                "opensAt": str(self._opens_at),
                "rows": to_json([row._replace(on=None, turn=None, menu=()) for row in session.passes.rows(whole=True)]),
                "passes": {
                    record.steps[0]: self._html(rewrite_page(Focus(self._span(record.start, record.end))))
                    for record in session.run.passes
                    if len(record.steps) > 1
                },
                "resultNodes": self._result_nodes,
            },
        )

    def _span(self, first: int, last: int) -> Moment:
        assert self._session.timeline
        return self._session.timeline.moment(last, first)

    def _stop(self, stop: str) -> Iterator[tuple[str, Any]]:
        session = self._session
        step = session.length if stop == RESULT else int(stop)
        session.canvas.reset()
        session.canvas.mode = "split"
        session.seek(step, step if stop == RESULT else None)
        session.wait()
        moment, picture = session.moment, session.canvas.picture
        assert moment and picture
        pictures = {"split" if moment.diff else "graph": self._picture(picture)}
        drawn = {each["argument"] for pane in next(iter(pictures.values()))["panes"] for each in pane["regions"]}
        focus = Focus(moment, findings=session.inquiry.findings)
        pages = {
            name: {"title": tab.title, "html": self._html(tab.make(focus), drawn)}
            for name, tab in PAGES.recorded(focus).items()
        }
        if picture.is_excerpt and len(self._steps) <= _MOST_OVERLAID:
            session.canvas.set_mode("overlay")
            session.wait()
            pictures["overlay"] = self._picture(session.canvas.picture or picture)
        self._nodes[stop] = list(_searchable(picture, drawn))
        count = len(drawn) // _PAGES_PER_RECORD + 1
        picks = sorted((Pick.parse(each)[0] for each in drawn), key=lambda pick: pick.id % count)
        for number, members in groupby(picks, key=lambda pick: pick.id % count):
            made = {str(pick): self._html(node_page(Focus(moment, pick)), drawn) for pick in members}
            yield f"pages/{stop}/{number}", made
        charts = CHARTS.recorded(focus)
        yield (
            f"stop/{stop}",
            {
                "step": step,
                "caption": f"The result: {self._result_nodes}" if stop == RESULT else moment.caption,
                "summary": session.summary,
                "modes": {mode: MODES[mode] for mode in pictures},
                "pictures": pictures,
                "chartTabs": {name: tab.title for name, tab in charts.items()},
                "charts": {name: self._chart(name, drawn) for name in charts},
                "pages": pages,
                "pageRecords": count,
                "peak": str(Pick(AFTER, moment.after.measured().peak_node)),
            },
        )

    def _picture(self, picture: Picture) -> dict[str, Any]:
        canvas, boxes = self._session.canvas, len(picture.layout.order) * len(picture.sides)
        overlay = canvas.mode == "overlay"
        in_full = not picture.layout.is_long or boxes <= self._boxes_left
        self._boxes_left -= boxes * (in_full and picture.layout.is_long)
        scenes = [full_scene(picture, overlay, zoom) for zoom in _ZOOMS[: 2 - picture.is_excerpt]] if in_full else []
        scenes = scenes or [full_scene(picture, overlay, max_boxes=0)]
        panes, first = panes_of(picture, overlay), scenes[0].layers[0]
        zoom, (x, y) = first.zoom, first.offset
        bounds = Box(-x / zoom, (first.clip.y - y) / zoom, first.clip.width / zoom, first.clip.height / zoom)
        twins = _twins(picture)
        canvas.scene()  # which places the camera
        strip = headings(panes, _GRAPH[0] / 2, 10_000) if len(panes) > 1 else None
        return {
            "bounds": to_json(bounds),
            "camera": vars(canvas.camera).copy() if in_full else {"x": 0, "y": bounds.y, "zoom": zoom},
            "headings": strip and parts.shapes_of(Scene(*_GRAPH, [strip])),
            "top": first.clip.y,
            "panes": [
                {
                    "levels": [to_json([*map(_widened, scene.layers[number].shapes)]) for scene in scenes],
                    "regions": to_json(
                        [
                            each._replace(argument=twins.get(each.argument, each.argument))
                            for each in scenes[0].layers[number].regions
                            if each.command == "select"
                        ]
                    ),
                }
                for number in range(len(panes))
            ],
        }

    def _chart(self, tab: str, drawn: Container[str]) -> dict[str, Any]:
        charts = self._session.charts
        charts.show(tab)
        scene, (width, height) = charts.scene(), _CHART
        regions = []
        for region, columns in groupby(
            range(0, width, _COLUMN), key=lambda x: charts.region_at(x + _COLUMN / 2, height / 2)
        ):
            if region and region.tip:
                first, *rest = columns
                command = region.command * self._can(Action("", region.command, region.argument), drawn)
                box = Box(first, 0, _COLUMN * (1 + len(rest)), height)
                regions.append(Region(box, command, region.argument, region.tip.partition("\n")[0]))
        return {"scene": parts.shapes_of(scene), "regions": to_json(regions)}

    def _can(self, action: Action, drawn: Container[str]) -> bool:
        """Whether the report holds what a link leads to."""
        if action.command in ("seek", "inspect_step", "visit"):
            return int(action.argument.rpartition(":")[2]) in self._steps
        return (
            action.argument in drawn
            if action.command in ("reveal", "live_at")
            else action.command in ("peak", "search")
        )

    def _html(self, page: Page, drawn: Container[str] = ()) -> str:
        """With the links that lead nowhere in a report as plain text."""

        def span(each: Span) -> Span:
            if isinstance(each, Action) and not self._can(each, drawn):
                return "" if each.command in _VERBS else each.label
            return each

        sections = [
            section._replace(lines=[Line(span(label), [*map(span, spans)]) for label, spans in section.lines])
            for section in page.sections
        ]
        return parts.html(page._replace(sections=sections))


def _widened(shape: Shape) -> Shape:
    """The shade behind a group spans the view, which in a report may lie anywhere."""
    if isinstance(shape, Rect) and shape.fill == "band" and not shape.radius:
        return shape._replace(box=shape.box._replace(x=-50_000, width=100_000))
    return shape


def _twins(picture: Picture) -> dict[str, str]:
    """A node that a step leaves alone is one node on both sides, and has one page."""
    before, after = picture.sides[0], picture.after
    alone = (slot for slot in before.slots if slot in after.slots and before.key(slot) not in before.marks)
    return {f"{before.number}:{before.key(slot)}": f"{AFTER}:{after.key(slot)}" for slot in alone}


def _searchable(picture: Picture, drawn: Container[str]) -> Iterator[list[Any]]:
    """For each node in the picture: the box that shows it, its operator, its index and its name."""
    for side in picture.sides:
        snapshot, diagram = side.snapshot, side.graph
        ids = [key for key in diagram.order if isinstance(key, int)] if picture.is_excerpt else snapshot.index
        for id in ids:
            node, box = snapshot.module.nodes[id], f"{side.number}:{diagram.key_of(id)}"
            is_new = side.number == AFTER or side.marks.get(id) == "removed"
            if box in drawn and is_new and (is_counted(node) or diagram.key_of(id) == id):
                yield [box, node.op.label, snapshot.index.get(id), wording.node_name(node)[-300:]]
