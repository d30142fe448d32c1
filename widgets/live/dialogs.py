"""The widget's dialogs, as data. Paths are those of the kernel's machine, so they are typed and not browsed."""

from __future__ import annotations

import linecache
import os
from typing import Any, TypeAlias

from passlens.engine.view import commands
from passlens.engine.view.arguments import PassesAt, SourceLine
from passlens.engine.view.commands import COMMANDS
from passlens.engine.view.control import own_rules
from passlens.engine.view.events import Action, Request
from passlens.engine.view.pages.gallery import gallery, kept_note
from passlens.engine.view.scene import to_json
from passlens.engine.view.session import Session
from passlens.widgets import parts

#: A title, and any of `note`, `html`, `code`, a `field` whose text the `actions` add to their arguments, and `choices`.
Dialog: TypeAlias = dict[str, Any]

#: Ends the name of a command whose file may be replaced.
CONFIRMED = "!"
OFFERED = [command for command in COMMANDS.values() if command.name not in ("quit", "palette")]
_SOURCE_LINES = 80


def typed(name: str, argument: str) -> str:
    """The argument as its command takes it. A path may start with `~`."""
    ask = COMMANDS[name].ask if name in COMMANDS else None
    return os.path.expanduser(argument) if ask and ask.kind not in ("text", "choice") else argument


def before(session: Session, name: str, argument: str) -> Dialog | None:
    """The dialog to show before a command can be carried out, or None."""
    command = COMMANDS.get(name)
    if name == "new_rule":
        return _new_rule(session)
    if command is None or command.ask is None:
        return None
    kind, prompt, _, suggest, choices = command.ask
    if choices and not argument:
        return {"title": prompt, "actions": to_json(choices(session))}
    if not argument:
        named = ", ".join(command.ask.current_endings())
        ending = f", ending in {named}" if named else ""
        note = "" if kind == "text" else f"A path relative to {os.getcwd()}{ending}"
        label = {"text": "OK", "save": "Write"}.get(kind, "Open")
        return {"title": prompt, "note": note, "field": suggest(session), "actions": to_json([Action(label, name)])}
    if kind == "save" and os.path.exists(argument):
        replace = Action("Replace", name + CONFIRMED, argument)
        return {"title": prompt, "note": f"{argument} exists already.", "actions": to_json([replace])}
    return None


def requested(session: Session, request: Request, argument: object) -> Dialog | None:
    match request, argument:
        case Request.HELP, _:
            return parts.help_dialog(OFFERED, "Give the keys back to the notebook")
        case Request.PALETTE, _:
            table = parts.command_table(OFFERED)
            listed = (each for each in commands.matching("") if each.name in table)
            choices = [
                {"title": each.title, "label": table[each.name]["keys"], "command": each.name} for each in listed
            ]
            return {"title": "All commands", "choices": choices}
        case Request.PIPELINE, step:
            return _pipeline(session, step if isinstance(step, int) else session.step)
        case Request.SOURCE, SourceLine(file, line):
            lines = linecache.getlines(file)[line - 1 :][:_SOURCE_LINES]  # it knows the notebook's cells too
            return {"title": f"{os.path.basename(file)}:{line}", "code": "".join(lines)}
        case Request.EDIT_FILE, _:
            return {"title": "Edit your rules", "note": "Each save of this file runs them again.", "code": argument}
    return None


def _pipeline(session: Session, step: int) -> Dialog:
    actions = [
        Action("Run from the start", "set_pipeline"),
        Action(f"Run from step {step:,}", "run_at", PassesAt(step, "")),
    ]
    return {
        "title": "Edit the pipeline",
        "note": kept_note(session.run.recipe),
        "field": ",".join(map(str, session.run.recipe.stages)),
        "actions": to_json(actions),
        "choices": [
            {
                "title": each.name,
                "label": each.label,
                "summary": each.summary,
                "adds": each.spelling,
                "heading": each.heading,
            }
            for each in gallery()
        ],
    }


def _new_rule(session: Session) -> Dialog:
    source = own_rules.source(session)  # its docstring is meant for a file, and is cut off below
    note = "Paste it into a cell, and give the rule to the debugger's preview() or apply()."
    return {"title": "A rule for the selection", "note": note, "code": source[source.index("from passlens") :]}
