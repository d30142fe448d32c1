"""The rows of the pass list: passes, which open into groups of like rewrites, which open into single ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple, TypeAlias

from passlens.engine.debug.recording.recording import PassRecord
from passlens.engine.debug.run import Run
from passlens.engine.debug.verifying.verdict import worst_of
from passlens.engine.ir import Rewrite
from passlens.engine.rewrite import LOSSY
from passlens.engine.view import wording
from passlens.engine.view.arguments import Steps
from passlens.engine.view.events import Action, Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.breakpoints import Breakpoints
from passlens.engine.view.models.document import Document
from passlens.engine.view.models.findings import RunFindings
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.pages.page import Tinted
from passlens.engine.view.steps.effects import CLEAN_UP, effect
from passlens.engine.view.steps.findings import role_of
from passlens.engine.view.steps.stops import Stop

#: A group lists this many of its rewrites, around the one on show.
_LISTED = 12
_NAMED_OPERATORS = 2
_READ_AT_ONCE = 300
#: A pass that changes the weights by less than this share of them does not say so.
_TELLING_WEIGHTS = 0.01
_SIGNS = {"exact": "✓", "within tolerance": "≈", "lossy": "≈", "not checked": "?", "differs": "✗"}

#: A rule and its effect; and the steps of one pass, by those.
Kind: TypeAlias = tuple[str, str]
Groups: TypeAlias = dict[Kind, list[int]]


class PassRow(NamedTuple):
    """One row of the pass list.

    `kind` is start, pass, group, step, idle, off or more. A click runs `activate_row` with its `key`.
    """

    key: str
    kind: str
    title: str
    depth: int = 0
    #: At the right end of the first line, and on a second line if there is one.
    badges: tuple[Tinted, ...] = ()
    details: tuple[Tinted, ...] = ()
    #: The step that it leads to, and the last one that it holds.
    first: int | None = None
    last: int | None = None
    #: None if it does not open, and if it has no on/off box.
    open: bool | None = None
    on: bool | None = None
    current: bool = False
    breakpoint: bool = False
    tip: str = ""
    #: The pass's name and its place among the run's, for switching it off and for moving it.
    name: str = ""
    turn: int | None = None
    #: The command that its box runs, with `name`.
    switch: str = "switch"
    menu: tuple[Action, ...] = ()


class PassListState(Evented):
    """The rows of the pass list. The pass and the group that hold the current step are open; others open on request."""

    redrawn_on = Change.RUN | Change.PROGRESS | Change.STEP | Change.FINDINGS | Change.ROWS

    def __init__(
        self, jobs: Jobs, document: Document, playhead: Playhead, findings: RunFindings, breakpoints: Breakpoints
    ) -> None:
        self._jobs = jobs
        self._document = document
        self._playhead = playhead
        self._findings = findings
        self._breakpoints = breakpoints
        self._toggled: set[str] = set()
        self._groups: dict[int, Groups] = {}
        document.changed.connect(self._on_change)
        playhead.changed.connect(self._on_change)

    def _on_change(self, change: Change) -> None:
        if Change.RUN in change:
            self._jobs.drop(Task.ROWS)
            self._groups.clear()
        if Change.STEP in change:
            self._toggled = {key for key in self._toggled if key.startswith("idle")}

    def toggle(self, key: str) -> None:
        self._toggled ^= {key}
        self.changed.emit(Change.ROWS)

    def rows(self, whole: bool = False) -> list[PassRow]:
        """The visible rows. With `whole`, every row is open and every rewrite is listed."""
        if (timeline := self._document.timeline) is None:
            return []
        run = timeline.run
        start = Tinted(wording.count(timeline.first_count, "node"))
        rows = [
            PassRow("start", "start", "As loaded", badges=(start,), first=0, last=0, current=self._playhead.step == 0)
        ]
        for busy, turns in groupby(enumerate(list(run.passes)), key=lambda pair: bool(pair[1].steps)):
            records = list(turns)
            key = f"idle:{records[0][0]}"
            if not busy and len(records) > 1:
                rows.append(
                    PassRow(
                        key, "idle", wording.count(len(records), "idle pass", "idle passes"), open=key in self._toggled
                    )
                )
            if whole or busy or len(records) == 1 or key in self._toggled:
                rows += [row for turn, record in records for row in self._pass(turn, record, whole)]
        for name in run.recipe.off:
            rows.append(PassRow(f"off:{name}", "off", name, badges=(Tinted("off"),), on=False, name=name))
        for rule, roots in groupby(sorted(run.recipe.skips, key=lambda skip: skip.rule), key=lambda skip: skip[0]):
            places = [skip.node for skip in roots]
            badge = Tinted("skipped" if None in places else f"{len(places):,} skipped", "warning")
            tip = "Tick it to run again with these rewrites."
            rows.append(
                PassRow(f"skipped:{rule}", "off", rule, badges=(badge,), on=False, tip=tip, name=rule, switch="restore")
            )
        return rows

    def _pass(self, turn: int, record: PassRecord, whole: bool) -> Iterator[PassRow]:
        run, key = self._document.run, f"pass:{turn}"
        steps = range(record.start + 1, min(record.end, len(run)) + 1)
        row = PassRow(key, "pass", record.name, tip=record.pass_.summary, on=True, name=record.name, turn=turn)
        row = row._replace(tip="\n".join([row.tip, *(text for text, _ in record.remarks)]))
        lossy = (Tinted("lossy", "warning", True),) if record.fidelity is LOSSY else ()
        if record.name in run.recipe.off:  # its check box is in its "off" row
            row = row._replace(on=None, tip="It is switched off, but another pass needs it, or a fork asked for it.")
        if not steps:
            yield row._replace(kind="idle", badges=(*lossy, Tinted("idle")))
            return
        before = run.passes[turn - 1].nodes if turn else self._document.timeline.first_count  # type: ignore[union-attr]
        is_open = whole or (self._playhead.step in steps and self._playhead.base == self._playhead.step - 1) != (
            key in self._toggled
        )
        details = [Tinted(wording.count(len(steps), "rewrite"))]
        details += [Tinted(f"·  {wording.duration(record.seconds)}")] if record.seconds else []
        peak, weights = self._peak(record.start, steps[-1]), self._weights(record.start, steps[-1])
        # Details that do not fit are left out, so a change in the weights goes first.
        details = [*weights, *peak, *details] if weights else [*details, *peak]
        details = [*self._latency(steps[-1]), *details]
        yield row._replace(
            tip="\n".join([row.tip, "  ".join(each.text for each in details)]),
            badges=(*lossy, Tinted(wording.signed(record.nodes - before), "text"), *self._verdict(steps)),
            details=tuple(details),
            first=steps[0],
            last=steps[-1],
            open=is_open,
            current=not is_open and self._playhead.base < steps[-1] and steps[0] <= self._playhead.step,
            breakpoint=Stop("pass", record.name) in self._breakpoints.stops,
            menu=(
                Action("Show the whole pass as one diff", "compare_steps", Steps(record.start, steps[-1])),
                Action("Break on this pass", "break_on_pass", record.name),
                Action("Switch off", "switch", record.name),
            ),
        )
        for (rule, what), members in self._grouped(turn, steps, whole).items() if is_open else ():
            yield from self._group(f"{key}:{rule}:{what}", rule, what, members, whole)

    def _group(self, key: str, rule: str, title: str, steps: Sequence[int], whole: bool) -> Iterator[PassRow]:
        run = self._document.run
        is_open = whole or (self._playhead.step in steps) != (key in self._toggled)
        holds = self._playhead.step in steps
        menu: tuple[Action, ...] = (
            Action("Break on this rule", "break_on_rule", rule),
            Action("Skip this rule everywhere", "skip_rule", steps[0]),
        )
        yield PassRow(
            key,
            "group",
            title,
            1,
            (Tinted(f"×{len(steps):,}"), *self._verdict(steps)),
            first=steps[0],
            last=steps[-1],
            open=is_open,
            current=holds and not is_open,
            breakpoint=Stop("rule", rule) in self._breakpoints.stops,
            tip=f"{title}\n{rule}".strip(),
            menu=menu if rule else (),
        )
        if not is_open:
            return
        most = len(steps) if whole or len(steps) == _LISTED + 1 else _LISTED
        start = max(min(steps.index(self._playhead.step) // most * most, len(steps) - most), 0) if holds else 0
        if start:
            yield PassRow(
                f"{key}:earlier", "more", f"{start:,} earlier", 2, first=steps[start - 1], last=steps[start - 1]
            )
        listed = steps[start : start + most]
        for step, name in zip(
            listed, wording.without_shared_parts([_place(run.trace[n - 1]) for n in listed]), strict=True
        ):
            menu = Action("Skip", "skip", step), Action("Run another pipeline from here…", "pipeline", step)
            badges = (*self._peak(step - 1, step), *self._verdict([step]))
            row = PassRow(
                f"step:{step}", "step", f"#{step}  {name}", 2, badges, first=step, last=step, tip=name, menu=menu
            )
            yield row._replace(current=step == self._playhead.step)
        if later := steps[start + most :]:
            yield PassRow(f"{key}:later", "more", f"{len(later):,} more", 2, first=later[0], last=later[0])

    def _grouped(self, turn: int, steps: range, whole: bool) -> Groups:
        """A pass's steps, grouped by rule and effect.

        Each rewrite is read once, as the pass goes on. Large batches are read in the background.
        """
        groups = self._groups.setdefault(turn, {})
        unread = steps[sum(map(len, groups.values())) :]
        run = self._document.run

        def extend(kinds: Sequence[Kind]) -> None:
            known = sum(map(len, groups.values())) - (unread.start - steps.start)
            for step, kind in zip(unread[known:], kinds[known:], strict=True):
                groups.setdefault(kind, []).append(step)

        def arrived(kinds: Sequence[Kind]) -> None:
            extend(kinds)
            self.changed.emit(Change.ROWS)

        if whole or len(unread) <= _READ_AT_ONCE:
            extend(_kinds(run, unread))
        elif not self._jobs.running(Task.ROWS):
            self._jobs.start(Task.ROWS, "", lambda _: _kinds(run, unread), arrived)
        return groups

    def _verdict(self, steps: Sequence[int]) -> tuple[Tinted, ...]:
        verdicts = self._findings.known.verdicts
        if not verdicts or steps[-1] not in verdicts:
            return ()
        worst = worst_of(verdicts[step] for step in steps)
        return (Tinted("!" if worst.holds and worst.warnings else _SIGNS[worst.status.value], role_of(worst), True),)

    def _weights(self, first: int, last: int) -> tuple[Tinted, ...]:
        weights = self._findings.known.weights
        delta = weights[last] - weights[first] if first in weights and last in weights else 0
        if not delta or abs(delta) < _TELLING_WEIGHTS * weights[first]:
            return ()
        return (Tinted(f"weights {wording.signed_bytes(delta)}", "bad" if delta > 0 else "good"),)

    def _latency(self, last: int) -> tuple[Tinted, ...]:
        found = self._findings.known.latencies
        share = found.changes.get(last) if found else None
        return (Tinted(f"latency {share:+.0%}".replace("-", "−"), "bad" if share > 0 else "good"),) if share else ()

    def _peak(self, first: int, last: int) -> tuple[Tinted, ...]:
        peaks = self._findings.known.peaks
        delta = peaks[last].change_from(peaks[first]) if first in peaks and last in peaks else None
        return (Tinted(f"peak {wording.signed_bytes(delta)}", "bad" if delta > 0 else "good"),) if delta else ()


def _kinds(run: Run, steps: range) -> list[Kind]:
    """The rule and the effect of each step. All constant clean-up is one kind, whichever rule did it."""
    effects = (
        (rewrite.rule, effect(rewrite, _NAMED_OPERATORS)) for rewrite in run.trace[steps.start - 1 : steps.stop - 1]
    )
    return [("" if what == CLEAN_UP else rule, what) for rule, what in effects]


def _place(rewrite: Rewrite) -> str:
    """The name of the root, or else of some node that the rewrite touched."""
    root = rewrite.root or next(iter(rewrite.matched), 0)
    nodes = [node for node in (rewrite.before.get(root), *islice(rewrite.before.values(), 20)) if node]
    name = next(filter(None, map(wording.short_name, nodes)), nodes[0].op.label if nodes else rewrite.rule)
    return wording.printable(name[-300:])
