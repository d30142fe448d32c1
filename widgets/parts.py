"""What the browser is told of a session: one piece of JSON data for each part of the screen."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from passlens.engine.view.commands import COMMANDS, Command, keys_text
from passlens.engine.view.events import Change
from passlens.engine.view.models.display import LOG, MODES
from passlens.engine.view.models.heat import HEATS
from passlens.engine.view.pages.help import help_page
from passlens.engine.view.pages.page import Page, to_html
from passlens.engine.view.panels.pass_list import PassListState
from passlens.engine.view.scene import Scene, to_json
from passlens.engine.view.session import Session
from passlens.widgets.assets import CSS_THEME


class Part(NamedTuple):
    """One part of the screen. `make` gives its JSON data, and is called again after any change in `stale_on`."""

    stale_on: Change
    make: Callable[[Session], Any]


def tools(session: Session) -> dict[str, Any]:
    return {"headings": session.headings, "step": session.step, "length": session.length, "query": session.search.query}


def view(session: Session) -> dict[str, Any]:
    return {
        "modes": MODES,
        "mode": session.display.mode,
        "caption": session.moment.caption if session.moment else "",
        "heats": HEATS,
        "heat": session.heat.kind,
        "hidden": sorted(session.display.hidden),
        "pinned": session.display.pinned,
    }


def inspector(session: Session) -> dict[str, Any]:
    tabs = session.inspector.tabs
    tab = session.inspector.tab
    page = session.inspector.page
    return {"tabs": tabs, "tab": tab, "html": html(page), "actions": to_json(page.actions)}


def chart_tabs(session: Session) -> dict[str, Any]:
    tab = session.display.chart_tab
    return {"tabs": session.charts.tabs, "tab": tab, "log": list(session.messages.log) if tab == LOG else []}


def status(session: Session) -> dict[str, Any]:
    return {"summary": session.summary, "work": to_json(session.jobs.status)}


PARTS = {
    "tools": Part(Change.RUN | Change.PROGRESS | Change.STEP | Change.MOMENT | Change.VIEW, tools),
    "rows": Part(PassListState.redrawn_on, lambda session: to_json(session.passes.rows())),
    "view": Part(Change.VIEW | Change.MOMENT, view),
    "inspector": Part(Change.VIEW | Change.PAGE, inspector),
    "chartTabs": Part(Change.VIEW | Change.NOTICE | Change.PROGRESS, chart_tabs),
    "notice": Part(Change.NOTICE, lambda session: to_json(session.notice)),
    "status": Part(Change.PROGRESS | Change.STEP | Change.MOMENT | Change.FINDINGS, status),
}


def html(page: Page) -> str:
    return to_html(page, CSS_THEME)


def shapes_of(scene: Scene) -> dict[str, Any]:
    """A scene without its regions. Zooms are not rounded, since they multiply heights of millions."""
    layers = [to_json(layer._replace(regions=())) | {"zoom": layer.zoom} for layer in scene.layers]
    return {**to_json(scene._replace(layers=())), "layers": layers}


def command_table(commands: Iterable[Command[Any]]) -> dict[str, dict[str, str]]:
    """The commands that a user can name, with their keys. A browser keeps the app's shortcuts for itself."""
    return {
        each.name: {"title": each.title, "key": each.key, "keys": keys_text(replace(each, shortcut=""))}
        for each in commands
        if each.title
    }


def help_dialog(commands: Iterable[Command[Any]], escape: str, without: Container[str] = ()) -> dict[str, str]:
    """The page of help, `without` some sections, and with the keys of these commands. Esc does what `escape` says."""
    keys = [(each["keys"], each["title"]) for each in command_table(commands).values()]
    return {"title": COMMANDS["help"].title, "html": html(help_page([*keys, ("Esc", escape)], without))}
