"""The subset of the app's commands and search terms that a report supports. The page is built from it."""

from __future__ import annotations

from typing import Any

from passlens.engine.view.commands import COMMANDS
from passlens.engine.view.pages.help import help_page
from passlens.engine.view.pages.page import Section, line
from passlens.engine.view.steps import query
from passlens.widgets import parts

#: The stepping commands. Each stop records where they lead.
STEPPING = ("next_rewrite", "previous_rewrite", "next_pass", "previous_pass", "first", "last")
#: The commands that have keys, in the order of the help.
_KEYED = (*STEPPING, "next_view", "groups", "group_up", "fit", "zoom_in", "zoom_out", "why", "peak", "find", "help")
#: Those of links, tabs and rows. `static/report/player.js` has an act for each command but those of `STEPPING`.
_CLICKED = (
    *("seek", "inspect_step", "visit", "reveal", "live_at", "activate_row", "extend_to_row", "toggle_row"),
    *("tab", "chart", "view_graph", "view_split", "view_overlay", "search", "next_hit", "previous_hit", "dismiss"),
    *("view_groups", "open_group"),
)
CARRIED_OUT = {name: COMMANDS[name] for name in (*_KEYED, *_CLICKED)}
#: The search terms that `static/report/search.js` implements. The others need the edges or sizes of every step.
FORMS = [form for form in query.FORMS if form.name in ("text", "regex", "op", "idx", "rule", "is")]

#: Refused syntax: what JavaScript reads differently, and repeated groups, since a page cannot stop a slow search.
_FOREIGN_REGEX = r"\\[1-9ck]|\\u\{|\[\^?\]|\[:|\)[*+{]"
#: In JavaScript, these character classes hold ASCII alone.
_CLASSES = r"\\[bdsw]"


def declared(names_are_ascii: bool) -> dict[str, Any]:
    keyed = [CARRIED_OUT[name] for name in _KEYED]
    examples = query.examples(FORMS)
    commands = parts.command_table(keyed)
    forms = [
        {
            "name": form.name,
            "pattern": form.pattern,
            "isOffered": form in FORMS,
            "findsRemoved": form.finds_removed,
            "findsRewrites": form.finds_rewrites,
        }
        for form in query.FORMS
    ]
    keys = [*((each["keys"], each["title"]) for each in commands.values()), ("Esc", "Clear the selection")]
    page = help_page(keys, without=("Search", "Pointer"))
    page = page._replace(sections=[*page.sections, Section("Search", [line("", examples)])])
    return {
        "commands": commands,
        "carriedOut": list(CARRIED_OUT),
        "help": {"title": COMMANDS["help"].title, "html": parts.html(page)},
        "language": {
            "ignored": query.IGNORED,
            "term": query.TERM,
            "forms": forms,
            "examples": examples,
            "states": query.STATES,
            "foreignRegex": _FOREIGN_REGEX if names_are_ascii else f"{_FOREIGN_REGEX}|{_CLASSES}",
        },
    }
