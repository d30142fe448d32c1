"""The user's own rules: start a file from the selection, preview it, apply it, and follow its edits."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine.debug.recording.editing import insertion_point
from passlens.engine.debug.recording.pipelines import pass_of_file, rule_set_name
from passlens.engine.debug.recording.recording import PassRecord
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.rewrite import Pass
from passlens.engine.view import wording
from passlens.engine.view.control import editing, inquiry
from passlens.engine.view.control.exports import write_bytes
from passlens.engine.view.events import Action, Notice, Request
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.steps.snapshot import Snapshot

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def selected(session: Session) -> tuple[Snapshot, list[int]]:
    """The nodes that a new rule is to match, all of one side."""
    moment, picks = session.moment, session.selection.picks
    if not moment or not picks:
        raise PasslensError("select the nodes that the rule is to match")
    return moment.side(picks[0].side), [pick.id for pick in picks if pick.side == picks[0].side]


def source(session: Session) -> str:
    """The source of a new rule whose pattern is the selection. The session goes to the step that has those nodes."""
    from passlens.engine.debug.rule_template import rule_source

    snapshot, ids = selected(session)
    text = rule_source(snapshot.module, ids)
    session.playhead.seek(snapshot.step)
    return text


def start_file(session: Session, path: str) -> None:
    """Write a new rule for the selection, and have the front end open it in an editor."""
    write_bytes(session, path, source(session).encode())
    session.rules.follow(file := Path(os.path.abspath(path)))

    def loaded(rules: UserRules) -> None:
        preview(session, rules)
        session.requested.emit(Request.EDIT_FILE, path)  # last, so that a notice of its failure is not replaced

    _read(session, file, loaded)


def load_file(session: Session, path: str) -> None:
    """Preview a file that the user has named, and follow it from now on."""
    session.rules.follow(file := Path(os.path.abspath(path)))
    _read(session, file, partial(preview, session))


def reload(session: Session, path: Path) -> None:
    """Read a file that has been saved. One that is not in use yet had failed to load, and is now previewed."""
    is_in_use = any(each.path == path for each in session.rules.in_use)
    _read(session, path, partial(update if is_in_use else preview, session))


def _read(session: Session, path: Path, then: Callable[[UserRules], None]) -> None:
    recipe = session.document.recipe if session.document.timeline else None
    earlier = recipe and recipe.tool_files.get(path)
    taken = {each.name for each in recipe.passes} if recipe else set()

    def read(_: Job) -> Pass:
        names = (name for name in map(rule_set_name, count()) if name not in taken)
        return pass_of_file(path, earlier.name if earlier else next(names))

    def loaded(found: Pass) -> None:
        if isinstance(found, UserRules):
            then(found.named(UserRules.name))
        else:
            _run_tools(session, path, found)

    session.jobs.start(Task.RULES, "Loading your rules", read, loaded, of=path)


def _run_tools(session: Session, path: Path, tools: Pass) -> None:
    """Other libraries' passes cannot be previewed. They run first, or where their file's earlier version did."""
    recipe = session.document.recipe
    if earlier := recipe.tool_files.get(path):
        editing.follow_recipe(session, recipe.mapped(lambda each: tools if each is earlier else each))
        return
    first = sum(1 for _ in takewhile(lambda each: each.inferred, recipe.stages))
    step = max((record.end for record in session.run.passes if record.stage < first), default=0)
    editing.follow_recipe(
        session, recipe.with_stages([*recipe.stages[:first], tools, *recipe.stages[first:]]), step + 1
    )


def preview(session: Session, rules: UserRules) -> None:
    """Show where the rules match. If the recipe has an earlier version of them, run it again with this one."""
    session.rules.preview(rules)
    if not _update_recipe(session, rules):
        _offer(session, rules)


def update(session: Session, rules: UserRules) -> None:
    """Take a new version of rules that are applied, previewed or both."""
    previewed = session.rules.previewed
    newer = previewed and previewed.updated(rules)
    if newer is not previewed:
        session.rules.preview(newer)
    if not _update_recipe(session, rules) and newer and newer is not previewed:
        _offer(session, newer)


def apply(session: Session, rules: UserRules | None = None, step: int | None = None) -> None:
    """Run rules at a step, and then the rest of the pipeline: by default at this step, those that are previewed."""
    if (rules := rules or session.rules.previewed) is None:
        raise PasslensError("load a rule file first, or select nodes and choose New rule")
    old, step = session.run, session.step if step is None else step
    old.module_at(step)  # raises if the run has no such step
    session.rules.preview(rules)
    if old.recipe.applies(rules) and any(record.start == step for record in _passes_of(old, rules)):
        reapply(session, rules)
        return
    own = rules.named(rules.rules[0].name) if rules.path is None and len(rules.rules) == 1 else rules
    point = insertion_point(old, step)
    run = old.rerun(old.apply(step, own).recipe.with_rules(rules))
    _show(session, run, rules, point + 1, point, "" if point == step else f"After {old.pass_at(step).name} ended: ")


def reapply(session: Session, rules: UserRules) -> None:
    """Take the newest version of rules that are applied already, and say how they fare."""
    session.rules.preview(rules)
    if not _update_recipe(session, rules):
        session.document.afterwards(partial(_report, session, rules, ""))


def _offer(session: Session, rules: UserRules) -> None:
    session.inspector.show("rules")
    is_applied = session.document.timeline and session.document.recipe.applies(rules)
    text = f"Loaded {wording.count(len(rules.rules), 'rule')}{'.' if is_applied else '; nothing is applied yet.'}"
    text += f" The matches are updated each time you save {rules.path}." if rules.path else ""
    session.messages.say(Notice(text, actions=(Action("Apply here", "apply_rules"),)))


def _update_recipe(session: Session, rules: UserRules) -> bool:
    """Run again if the recipe has an earlier version of these rules."""
    if session.document.timeline is None or (recipe := session.run.recipe.with_rules(rules)) == session.run.recipe:
        return False
    old, step = session.run, session.step
    turns = [
        record for record in old.passes if record.pass_ not in recipe.passes and isinstance(record.pass_, UserRules)
    ]
    shared = turns[0].start if turns else 0
    was_idle_here = bool(turns) and not turns[0].steps and step == shared
    _show(session, old.rerun(recipe), rules, step + was_idle_here, shared)
    return True


def _passes_of(run: Run, rules: UserRules) -> list[PassRecord]:
    return [each for each in run.passes if isinstance(each.pass_, UserRules) and each.pass_.overlaps(rules)]


def _show(session: Session, run: Run, rules: UserRules, step: int, shared: int, lead: str = "") -> None:
    editing.show(session, run, step, shared, partial(_report, session, rules, lead))


def _report(session: Session, rules: UserRules, lead: str) -> None:
    """Say what the rules did, and what that cost, and verify the run."""
    run, dims, order = session.run, session.document.dims, session.document.order
    turns = [record for record in _passes_of(run, rules) if record.steps]

    def measure(_: Job) -> str:
        text = lead + wording.count(sum(len(record.steps) for record in turns), "rewrite")
        if turns:
            peaks = run.peaks(dims, order)
            text += f"; peak {wording.peak_change(peaks[turns[0].start], peaks[turns[-1].end])}"
        return f"{text}. Verdict"

    def verify(text: str) -> None:
        inquiry.verify(session, text, (Action("Export model…", "export_result"), *session.document.ways_back))

    session.jobs.start(Task.OUTCOME, "Measuring memory", measure, verify)
