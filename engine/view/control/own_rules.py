"""The user's own rules: start a file from the selection, preview it, apply it, and follow its edits."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine.debug.recording.pipelines import RulesLike, as_rules, has_user_rules
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.rewrite import Pass, Pipeline
from passlens.engine.view import wording
from passlens.engine.view.control.exports import write_bytes
from passlens.engine.view.control.jobs import Job
from passlens.engine.view.control.opening import Stamp, stamp_of
from passlens.engine.view.events import Action, Change, Notice
from passlens.engine.view.steps.snapshot import Snapshot

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


class OwnRules:
    """A rule file runs only once the user has named it. After that, each save runs it again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.loaded: UserRules | None = None
        self.path: Path | None = None
        self._stamp: Stamp | None = None

    def adopt(self, run: Run) -> None:
        """Follow the rules that a newly opened run came with."""
        self.loaded = next((each for each in run.pipeline.passes if isinstance(each, UserRules)), None)
        self._watch(self.loaded.path if self.loaded else None)

    def verify_if_used(self) -> None:
        if has_user_rules(self._session.run.pipeline):
            self._session.inquiry.verify()

    def selected(self) -> tuple[Snapshot, list[int]]:
        """The nodes that a new rule is to match, all of one side."""
        moment, picks = self._session.moment, self._session.selection
        if not moment or not picks:
            raise PasslensError("select the nodes that the rule is to match")
        return moment.side(picks[0].side), [pick.id for pick in picks if pick.side == picks[0].side]

    def source(self) -> str:
        """A rule whose pattern is the selection. The session goes to the step that has those nodes."""
        from passlens.engine.debug.rule_template import rule_source

        snapshot, ids = self.selected()
        source = rule_source(snapshot.module, ids)
        self._session.seek(snapshot.step)
        return source

    def start_file(self, path: str) -> None:
        """Write that rule, and have the front end open it in an editor."""
        write_bytes(self._session, path, self.source().encode())
        self.load(path)
        self._session.requested.emit("edit_file", path)

    def load(self, rules: RulesLike) -> None:
        """Take these rules. If the run has the earlier ones, it runs again; otherwise they are previewed."""
        if isinstance(rules, str | Path):
            self._watch(Path(rules))
        self._session.jobs.start("rules", "Loading your rules", lambda _: as_rules(rules), self._take)

    def reload_if_saved(self) -> None:
        """Front ends call this every so often."""
        if self.path and self._stamp != (stamp := stamp_of(self.path)) and stamp:  # a save may be a rename
            self.load(self.path)

    def apply(self, rules: UserRules | None = None, step: int | None = None) -> None:
        """Fork the run with the rules: by default at this step, and with those that are loaded."""
        if rules:
            self.loaded = rules
            self._watch(rules.path)
        if self.loaded is None:
            raise PasslensError("load a rule file first, or select nodes and choose New rule")
        step = self._session.step if step is None else step
        self._rerun(self._session.run.fork(step, Pipeline([self.loaded])), step + 1, step)

    def _take(self, rules: UserRules) -> None:
        session, self.loaded = self._session, rules
        if session.timeline and any(_is_edit_of(rules, each) for each in session.run.pipeline.passes):
            old = session.run
            shared = next((each.start for each in old.passes if _is_edit_of(rules, each.pass_)), 0)
            self._rerun(old.rerun(old.recipe.with_rules(rules)), session.step + (len(old) == session.step), shared)
        else:
            session.inspector.show("rules")
            loaded = f"Loaded {wording.count(len(rules.rules), 'rule')}; nothing is applied yet."
            loaded += f" Each save of {rules.path} shows its matches anew." * bool(rules.path)
            session.say(Notice(loaded, actions=(Action("Apply here", "apply_rules"),)))
        session.emit(Change.FINDINGS | Change.VIEW)

    def _rerun(self, run: Run, step: int, shared: int) -> None:
        session, dims = self._session, self._session.dims

        def measure(_: Job) -> str:
            peaks = run.peaks(dims)
            before, after = peaks[shared], peaks[len(run)]
            peak = wording.bytes_change(before, after) + ", unchanged" * (before.known == after.known)
            return f"{wording.count(len(run) - shared, 'rewrite')}; peak {peak}. Verdict"

        def verify(lead: str) -> None:
            actions = Action("Export model…", "export_result"), *session.editing.ways_back
            session.inquiry.verify(lambda finding: session.inquiry.announce(finding, lead, actions))

        session.editing.replace(
            run, step, shared, lambda: session.jobs.start("outcome", "Measuring memory", measure, verify)
        )

    def _watch(self, path: Path | None) -> None:
        self.path, self._stamp = path, stamp_of(path) if path else None


def _is_edit_of(rules: UserRules, member: Pass) -> bool:
    """Other rules than those in the run are not to take their place unasked."""
    if not isinstance(member, UserRules):
        return False
    return member.path == rules.path or [rule.name for rule in member.rules] == [rule.name for rule in rules.rules]
