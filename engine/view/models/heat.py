"""Heat overlays: one figure for each node, as a share of the greatest."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.findings import RunFindings
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.findings import Findings
from passlens.engine.view.steps.lineage import results_of
from passlens.engine.view.steps.losses import RunPrecision
from passlens.engine.view.steps.timeline import Moment

HEATS = {"": "None", "bytes": "Output bytes", "flops": "FLOPs", "time": "Time", "error": "Error", "harm": "Precision"}
_WORDS: Mapping[str, Callable[[float], str]] = {
    "bytes": lambda figure: format_bytes(int(figure)),
    "flops": lambda figure: Amount(int(figure)).as_flops(),
    "time": wording.duration,
    "error": lambda figure: f"error {figure:.1e}",
}
#: Errors are shown on a logarithmic scale, over this many powers of ten below 1.
_ERROR_DECADES = 8
#: The scale of harm reaches over this many dB, from the most harmful layer.
_HARM_DB = 30
_PATIENCE = 0.04  # seconds


class Shares(dict[int, tuple[float, str]]):
    """For each node, its share of the greatest figure and the figure in words."""

    #: A title, and the figures at the two ends of the scale.
    legend: tuple[str, str, str] | None = None


class HeatMap(Evented):
    """The overlay that is on show. It goes through the whole module, so it is made on another thread."""

    def __init__(self, jobs: Jobs, playhead: Playhead, findings: RunFindings) -> None:
        self._jobs = jobs
        self._playhead = playhead
        self._findings = findings
        self.kind = ""
        self.shares = Shares()
        playhead.changed.connect(self._on_change)
        findings.changed.connect(self._on_change)

    def choose(self, kind: str) -> None:
        self.kind = kind
        self.shares = Shares()
        self._refresh()
        self.changed.emit(Change.VIEW | Change.CANVAS)

    def _on_change(self, change: Change) -> None:
        if Change.MOMENT in change:
            self.shares = Shares()
        if change & (Change.MOMENT | Change.FINDINGS):
            self._refresh()

    def _refresh(self) -> None:
        kind, moment = self.kind, self._playhead.moment
        self._jobs.drop(Task.HEAT)
        if kind and moment and moment.after.memory:
            patience = 0 if moment.after.is_large else _PATIENCE
            known = self._findings.of(moment.run)
            self._jobs.start(Task.HEAT, "", lambda _: _shares(kind, moment, known), self._arrived, patience=patience)

    def _arrived(self, shares: Shares) -> None:
        self.shares = shares
        self.changed.emit(Change.CANVAS)


def _shares(kind: str, moment: Moment, findings: Findings) -> Shares:
    if kind == "harm":
        return _harm_shares(moment, findings.precision) if findings.precision else Shares()
    figures = _figures(kind, moment, findings)
    most = max(figures.values(), default=0) or 1
    shares = Shares(
        (id, (_error_share(figure) if kind == "error" else figure / most, _WORDS[kind](figure)))
        for id, figure in figures.items()
    )
    ends = (f"1e-{_ERROR_DECADES}", "1") if kind == "error" else ("0", _WORDS[kind](most))
    title = f"Time in {findings.timings[1].runtime}" if kind == "time" and findings.timings else HEATS[kind]
    shares.legend = (title, *ends) if figures else None
    return shares


def _harm_shares(moment: Moment, measured: RunPrecision) -> Shares:
    layers = measured.found.layers
    worst = min((layer.db for layer in layers if math.isfinite(layer.db)), default=0)
    shares = Shares((id, (0, "")) for id, node in moment.after.module.nodes.items() if is_counted(node))
    for id, number in measured.numbers_at(moment.run, moment.after.step).items():
        layer = layers[number]
        share = min(max(1 - (layer.db - worst) / _HARM_DB, 0), 1) if layer.is_exact else 0
        shares[id] = share, "overflow" if layer.overflow else f"alone {layer.alone_text}"
    shares.legend = ("Harm of a layer alone", f"{worst + _HARM_DB:z.0f} dB", f"{worst:z.0f} dB") if layers else None
    return shares


def _figures(kind: str, moment: Moment, findings: Findings) -> Mapping[int, float]:
    snapshot, run = moment.after, moment.run
    counted = [id for id, node in snapshot.module.nodes.items() if is_counted(node)]
    if kind in ("bytes", "flops"):
        costs = snapshot.costs() if kind == "flops" else {}
        output = snapshot.measured().output
        amounts = {id: costs[id].flops if costs else output(id) for id in counted if id in costs or not costs}
        return {id: amount.known for id, amount in amounts.items() if not amount.unknown}
    if kind == "time":
        step, seconds = (findings.timings[0], findings.timings[1].seconds) if findings.timings else (0, {})
        touched = {id for each in run.trace[slice(*sorted((step, snapshot.step)))] for id in each.after}
        figures: dict[int, float] = defaultdict(float)
        for id in (id for id in counted if id in seconds and id not in touched):
            for card in filter(None, (id, snapshot.wiring.closed_around(id))):
                figures[card] += seconds[id]
        return figures
    errors = {step: verdict.error for step, verdict in findings.verdicts.items() if verdict.error}
    return {id: max(map(errors.__getitem__, steps)) for id, steps in results_of(run, errors, snapshot.step).items()}


def _error_share(error: float) -> float:
    return min(max(1 + math.log10(error) / _ERROR_DECADES, 0), 1)
