"""The value on show in the Values tab, the watch list, and the search for NaNs. A hidden tab runs nothing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from passlens.engine.debug.run import Run
from passlens.engine.errors import Cancelled, PasslensError
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Job, Jobs, Task
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.findings import RunFindings
from passlens.engine.view.models.messages import Messages
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.steps.lineage import follow
from passlens.engine.view.steps.picks import AFTER, Pick, Port, Probe, Spot
from passlens.engine.view.steps.probes import probe_of_step, source_of
from passlens.engine.view.steps.readings import Readings, ValuesState, ValueStore, Viewpoint, Watched
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.debug.values.non_finite import Origin

_PATIENCE = 0.03  # seconds
_TASKS = Task.VALUES, Task.STATISTICS, Task.WATCHES


class Watch(NamedTuple):
    """A value that follows its node's lineage from the step where it was chosen."""

    name: str
    spot: Spot
    port: Port

    def probe(self, moment: Moment) -> Probe | None:
        id = follow(moment.run, self.spot, moment.after.step)
        probe = Probe(Pick(AFTER, id), self.port) if id in moment.after.module.nodes else None
        return probe if probe and source_of(moment, probe) else None


class Values(Evented):
    """The state of the Values tab, and the jobs that compute it."""

    def __init__(
        self,
        jobs: Jobs,
        messages: Messages,
        document: Document,
        playhead: Playhead,
        selection: Selection,
        findings: RunFindings,
    ) -> None:
        self._jobs = jobs
        self._messages = messages
        self._document = document
        self._playhead = playhead
        self._selection = selection
        self._findings = findings
        self.state = ValuesState()
        self.watches: list[Watch] = []
        self._is_on_show = False
        self._store: tuple[Run, ValueStore] | None = None
        #: What the readings and the watch list were last asked for.
        self._read_for: Hashable = None
        self._watched_for: Hashable = None
        #: The node to which the viewpoint's port and cursor belong.
        self._spots: Sequence[Spot] = ()
        document.opened.connect(self._forget)
        document.replacing.connect(self._carry_over)
        for model in (playhead, selection, findings):
            model.changed.connect(self._on_change)

    def set_on_show(self, is_on_show: bool) -> None:
        if is_on_show != self._is_on_show:
            self._is_on_show = is_on_show
            self.retry()

    def retry(self) -> None:
        self._jobs.drop(*_TASKS)
        self._read_for = self._watched_for = None
        self.state = self.state._replace(probe=None, readings=None)
        self._refresh()

    def look(self, **changes: Any) -> None:
        """Change some fields of the viewpoint."""
        self._spots = self._selection.spots[:1]
        self._update(viewpoint=self.state.viewpoint._replace(**changes))
        self._refresh()
        self._measure()

    def toggle_watch(self, name: str) -> None:
        """Watch the value on show, or stop watching it."""
        moment, probe = self._playhead.moment, self.state.probe
        assert moment and probe
        others = [watch for watch in self.watches if watch.probe(moment) != probe]
        is_new = len(others) == len(self.watches)
        self.set_watches([*others, Watch(name, moment.spot(probe.pick), probe.port)] if is_new else others)

    def set_watches(self, watches: list[Watch]) -> None:
        self.watches = watches
        self._refresh()

    def find_non_finite(self, then: Callable[[int, Sequence[Origin]], None]) -> None:
        """Run the model as it is at this step, and say where NaNs and infinities appear."""
        from passlens.engine.debug.values.non_finite import origins_of_non_finite

        moment = self._playhead.moment
        assert moment
        store, snapshot = self._store_of(moment.run), moment.after

        def search(job: Job) -> Sequence[Origin]:
            job.unit = "node"
            with store.running():
                return origins_of_non_finite(snapshot.module, store.feed(snapshot), job.report)

        def found(origins: Sequence[Origin]) -> None:
            self._update(origins=(snapshot.step, origins))
            then(snapshot.step, origins)

        self._jobs.start(Task.NON_FINITE, "Looking for NaNs", search, found)

    def _store_of(self, run: Run) -> ValueStore:
        """The store of computed values. Another run or other inputs get a new one."""
        inputs = self._findings.inputs
        if self._store is None or self._store[0] is not run or self._store[1].inputs is not inputs:
            self._store = run, ValueStore(run, inputs)
            self._jobs.drop(Task.NON_FINITE)
            self.state = self.state._replace(origins=None, is_seeded=inputs is None)
        return self._store[1]

    def _on_change(self, change: Change) -> None:
        if Change.SELECTION in change and self._spots != self._selection.spots[:1]:
            self._spots = self._selection.spots[:1]
            old = self.state.viewpoint
            self.state = self.state._replace(
                viewpoint=Viewpoint(side=old.side, is_real=old.is_real, is_picture=old.is_picture)
            )
        if change & (Change.MOMENT | Change.SELECTION | Change.FINDINGS):
            self._refresh()

    def _refresh(self) -> None:
        moment = self._playhead.moment
        if moment is None or not (self._is_on_show or self._store):
            return
        store = self._store_of(moment.run)
        if not self._is_on_show:
            return
        viewpoint = self.state.viewpoint
        pick = self._selection.first
        place = (store, moment.before, moment.after)
        probe = Probe(pick, viewpoint.port) if pick else probe_of_step(moment)
        if probe and source_of(moment, probe) is None:
            probe = Probe(probe.pick)
        if self._read_for != (wanted := (place, probe, viewpoint.turn)):
            self._read_for = wanted
            self._read(store, moment, probe, viewpoint.turn)
        if self._watched_for != (watches := (place, *self.watches)):
            self._watched_for = watches
            self._read_watches(store, moment)

    def _read(self, store: ValueStore, moment: Moment, probe: Probe | None, turn: int | None) -> None:
        def read(job: Job) -> Readings:
            assert probe
            job.unit = "node"
            return store.read(moment, probe, job.report, turn)

        def arrived(readings: Readings) -> None:
            self.state = self.state._replace(readings=readings)
            self._measure()

        def failed(error: Exception) -> None:
            if not isinstance(error, PasslensError):
                self._messages.fail(error)
            self._update(failure=str(error))

        self._jobs.drop(Task.VALUES, Task.STATISTICS)
        self.state = self.state._replace(probe=probe, readings=None, failure="")
        if probe:
            self._jobs.start(Task.VALUES, "Computing values", read, arrived, failed, patience=_PATIENCE)
        self._update()

    def _measure(self) -> None:
        """Compute the statistics in the background. The elements can be read meanwhile."""
        readings, viewpoint = self.state.readings, self.state.viewpoint
        if readings and readings.sides:
            shown = readings.facet(viewpoint.side, viewpoint.is_real)
            others = [readings.facet(side, viewpoint.is_real) for side in readings.sides]
            others += [operand.facet(viewpoint.is_real) for operand in readings.operands.values()]

            def measure(job: Job) -> None:
                shown.measure(job.report, with_histogram=True)
                for facet in others:
                    facet.measure(job.report)

            if shown.histogram is None or any(facet.statistics is None for facet in others):
                self._jobs.start(Task.STATISTICS, "", measure, lambda _: self._update(), patience=_PATIENCE)
        self._update()

    def _read_watches(self, store: ValueStore, moment: Moment) -> None:
        pending = [Watched(watch.name, watch.probe(moment)) for watch in self.watches]

        def measured(each: Watched, job: Job) -> Watched:
            try:
                readings = each.probe and store.read(moment, each.probe, job.report, with_operands=False)
            except Cancelled:
                raise
            except PasslensError:  # its own page says why
                return each
            if not (readings and readings.after):
                return each
            change = readings.facet("difference", True).measure(job.report) if "difference" in readings.sides else None
            return each._replace(statistics=readings.after.facet(True).measure(job.report), change=change)

        self._jobs.drop(Task.WATCHES)
        self._update(watched=pending)
        if pending:
            self._jobs.start(
                Task.WATCHES,
                "Computing the watched values",
                lambda job: [measured(each, job) for each in pending],
                lambda watched: self._update(watched=watched),
                patience=_PATIENCE,
            )

    def _forget(self) -> None:
        self._jobs.drop(*_TASKS, Task.NON_FINITE)
        self.state = ValuesState()
        self.watches = []
        self._store = None
        self._spots = ()

    def _carry_over(self, run: Run, shared: int) -> None:
        """Move the watches into a run that has the first `shared` steps of this one."""
        old = self._document.run
        steps = [min(watch.spot.step, shared) for watch in self.watches]
        self.watches = [
            watch._replace(spot=Spot(step, id))
            for watch, step in zip(self.watches, steps, strict=True)
            if run.start is old.start and (id := follow(old, watch.spot, step))
        ]

    def _update(self, **changes: Any) -> None:
        self.state = self.state._replace(**changes)
        self.changed.emit(Change.VALUES)
