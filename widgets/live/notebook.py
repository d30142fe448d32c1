"""The widgets, as Python sees them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

import traitlets

import passlens.engine.api  # noqa: F401  (it gives runs and modules their notebook representations)
from passlens.engine.debug.explaining.node_lookup import NodeLike, NoSuchNode, find_node
from passlens.engine.debug.recording.pipelines import PipelineLike, RulesLike, as_rules
from passlens.engine.debug.recording.recording import NoSuchStep
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import ModelLike
from passlens.engine.errors import PasslensError
from passlens.engine.formats.files import AnyPath
from passlens.engine.ir import Ref
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.view import wording
from passlens.engine.view.commands import COMMANDS
from passlens.engine.view.control import exports, own_rules
from passlens.engine.view.control.editing import verify_own_rules
from passlens.engine.view.control.opening import Opening, show
from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ
from passlens.engine.view.events import Request
from passlens.engine.view.jobs import Task
from passlens.engine.view.session import Session
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick
from passlens.widgets.live import stills
from passlens.widgets.live.bridge import Bridge
from passlens.widgets.live.link import PUBLISHING, KernelLink

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Inputs


class RunWidget(Bridge):
    """Opens a path, `example:NAME`, a ModelProto, a module or a run. Given another widget, it shows that one's run."""

    step = traitlets.Int(help="The number of rewrites applied.").tag(sync=True)
    steps = traitlets.Int(read_only=True, help="The number of rewrites in the run so far.").tag(sync=True)
    selection = traitlets.Tuple(help="The names of the selected nodes. Set it to names, ids or nodes.").tag(sync=True)

    def __init__(
        self,
        model: ModelLike | Run | RunWidget,
        pipeline: PipelineLike | None = None,
        *,
        step: int | None = None,
        selection: Sequence[NodeLike] | None = None,
        rules: RulesLike | None = None,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        inputs: Inputs = None,
        target: str | None = None,
        height: int | None = None,
    ) -> None:
        self._telling = threading.local()
        if isinstance(model, Run | RunWidget) and (pipeline, rules, dims, shapes, target) != (None,) * 5:
            raise PasslensError("a run already has its pipeline, rules and sizes; to change them, open its model")
        if isinstance(model, RunWidget):
            link = model._link
            if inputs is not None:
                with link.turn() as session:
                    session.findings.use_inputs(inputs)
        else:
            link = _opened(Opening(model, pipeline, rules, dims, shapes, inputs=inputs, target=target), inputs)
        super().__init__(link)
        try:
            self.publish()
            if step is not None:
                self.step = step
            if selection is not None:
                self.selection = (selection,) if isinstance(selection, str) else tuple(selection)
            self.height = height or self.height
        except BaseException:
            self.close()
            raise

    @property
    def run(self) -> Run:
        """The run on show, once it has ended. Skip, Apply and edits of the pipeline each put another on show."""
        self._link.wait(lambda session: not session.jobs.running(Task.OPEN, Task.EDIT, Task.RULES, Task.RUN))
        return self._link.session.run

    @property
    def nodes(self) -> list[Ref]:
        """The selected nodes."""
        self._link.wait(lambda session: session.has_arrived)
        return _selected(self._link.session)

    def do(self, command: str, argument: object = "") -> None:
        """Carry out a command, such as `verify`, `find_culprit` or `view_overlay`, and wait for its work."""
        found = COMMANDS.named(command)
        if command == Request.EXPORT_REPORT:
            self.save_report(str(argument))
            return
        requests: list[Request] = []
        failures: list[BaseException] = []
        session = self._link.session

        def requested(request: Request, _: object) -> None:
            requests.append(request)

        def failed(error: BaseException) -> None:
            failures.append(error)

        try:
            with self._link.turn():
                session.messages.failed.connect(failed)
                session.requested.connect(requested)
                try:
                    found.carry_out(session, str(argument))
                finally:
                    session.requested.disconnect(requested)
            self.wait()
        finally:
            session.messages.failed.disconnect(failed)
        if set(requests) - {Request.EDIT_FILE}:
            raise PasslensError("only the browser can do that; choose it from the widget's Commands")
        if failures and failures[-1] is not session.run.error:
            raise failures[-1]

    def wait(self) -> Self:
        """Block until all work has ended."""
        self._link.wait()
        return self

    def preview(self, rules: RulesLike) -> None:
        """Show where your rules match and nearly match. Nothing is applied."""
        own = as_rules(rules)
        with self.wait()._link.turn() as session:
            own_rules.preview(session, own)
        self.wait()

    def apply(self, rules: RulesLike, step: int | None = None) -> None:
        """Run your rules at `step`, by default this one, then the rest of the pipeline, and verify the result.

        Rules that are applied already stay where they are unless `step` is given. Redefining one runs it again.
        """
        own, run = as_rules(rules), self.run
        with self._link.turn() as session:
            if step is None and run.recipe.applies(own):
                own_rules.reapply(session, own)
            else:
                own_rules.apply(session, own, step)
        self.wait()

    def save_report(self, path: AnyPath) -> None:
        """Write the run as one HTML file that opens at this step, with the verdicts if it has been verified."""
        from passlens.widgets.report import write_report

        session = self.wait()._link.session
        write_report(session.run, exports.checked(session, str(path)), session.step, session.findings.known.finding)

    def publish(self) -> None:
        for name, read in _TRAITS.items():
            with self._link.lock:
                value = read(self._link.session)
            if self.comm and getattr(self, name) != value:
                self._telling.news = name, value
                try:
                    self.set_trait(name, value)
                finally:
                    self._telling.news = None

    def __setattr__(self, name: str, value: object) -> None:
        with PUBLISHING if name in _TRAITS else nullcontext():
            super().__setattr__(name, value)

    def _came_from_session(self, name: str, value: object) -> bool:
        """Whether the session is the source of a trait's new value, and so need not be sent there."""
        return getattr(self._telling, "news", None) == (name, value)

    @traitlets.validate("step")
    def _go_to_step(self, proposal: Mapping[str, Any]) -> int:
        step: int = proposal["value"]
        if self._came_from_session("step", step):
            return step
        length = self.steps if 0 <= step <= self.steps else len(self.run)
        if not -length - 1 <= step <= length:
            raise NoSuchStep(f"there is no step {step}; the last is {length:,}")
        step %= length + 1
        if step != self._link.session.step:
            with self._link.turn() as session:
                session.playhead.seek(step)
            self._link.wait(lambda session: session.has_arrived)
        return step

    @traitlets.validate("selection")
    def _select(self, proposal: Mapping[str, Any]) -> tuple[str, ...]:
        nodes = proposal["value"]
        if self._came_from_session("selection", nodes) or nodes == _names(self._link.session):
            return nodes
        self._link.wait(lambda session: session.has_arrived)
        with self._link.turn() as session:
            session.selection.select([_pick(session, node) for node in nodes], reveal=True)
            if nodes and session.inspector.tab == "rewrite":
                session.inspector.show("node")
        return _names(session)

    def __repr__(self) -> str:
        if not self.comm:
            return f"<{type(self).__name__}, closed>"
        return f"<{type(self).__name__} of {self._link.session.run.title}, at step {self.step:,} of {self.steps:,}>"


class Debugger(RunWidget):
    """The whole debugger: passes, graph, inspector and charts."""

    panels = ("tools", "passes", "graph", "inspector", "charts", "status")
    stills = (stills.graph, stills.charts)


class GraphView(RunWidget):
    """The graph before and after a step."""

    panels, stills = ("graph",), (stills.graph,)
    height = traitlets.Int(440, min=60).tag(sync=True)


class PassList(RunWidget):
    """The passes, which open into their rewrites."""

    panels, stills = ("passes",), (stills.passes,)
    height = traitlets.Int(320, min=60).tag(sync=True)


class Inspector(RunWidget):
    """The pages on the selected node, the rewrite, and the rules that did not fire."""

    panels, stills = ("inspector",), (stills.inspector,)
    height = traitlets.Int(440, min=60).tag(sync=True)


class MemoryChart(RunWidget):
    """Live bytes at each node, and the peak after each step."""

    panels, stills = ("charts",), (stills.charts,)
    height = traitlets.Int(180, min=60).tag(sync=True)


def _opened(opening: Opening, inputs: Inputs) -> KernelLink:
    """A link whose session shows the first rewrite, while the rest of the run goes on."""
    GRAPHVIZ.start()
    with PAUSE.held():
        run = opening.run()  # here, so that a bad file is an error of the cell
    link = KernelLink()
    try:
        with link.turn() as session:
            session.findings.inputs = inputs
            session.attempt = opening
            show(session, run)
            verify_own_rules(session)
        link.wait(lambda session: session.has_arrived)
    except BaseException:
        link.close()
        raise
    return link


def _selected(session: Session) -> list[Ref]:
    moment, picks = session.moment, session.selection.picks
    modules = [(moment.side(pick.side).module, pick.id) for pick in picks if moment]
    return [module[id] for module, id in modules if id in module.nodes]


def _names(session: Session) -> tuple[str, ...]:
    return tuple(wording.node_name(ref.node) or f"%{ref.id}" for ref in _selected(session))


_TRAITS: Mapping[str, Callable[[Session], object]] = {
    "steps": lambda session: session.length,
    "step": lambda session: session.step,
    "selection": _names,
}


def _pick(session: Session, node: NodeLike) -> Pick:
    """A node of this step, or else one that this step removed."""
    assert session.moment
    try:
        return Pick(AFTER, find_node(session.moment.after.module, node).id)
    except NoSuchNode:
        return Pick(BEFORE, find_node(session.moment.before.module, node).id)
