"""The page on what the search found."""

from __future__ import annotations

from passlens.engine.analysis.hierarchy.scopes import Path, numbered
from passlens.engine.ir import Node
from passlens.engine.view import wording
from passlens.engine.view.arguments import Visit
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import Line, Page, Section, Tinted, line, step_link
from passlens.engine.view.steps.effects import effect
from passlens.engine.view.steps.picks import AFTER, Pick, Spot
from passlens.engine.view.steps.query import HELP, Hits
from passlens.engine.view.tabs import PAGES, Focus

_MOST_LISTED = 150


@PAGES.tab("Hits", place=6, follows=Change.SEARCH, shown=lambda focus: focus.hits is not None)
def hits_page(focus: Focus) -> Page:
    moment, nodes, vanished, steps, error = focus.hits or Hits(focus.moment)
    if not (nodes or vanished or steps):
        return Page("No hits", error or f"Try {HELP}.")
    snapshot, table = moment.after, moment.after.module.nodes
    scopes: dict[str, list[Line]] = {}
    listed = nodes[:_MOST_LISTED]
    paths = snapshot.paths.at(snapshot.step) if listed else {}
    for id in listed:
        scope = _layer(paths.get(id, ()))
        link = Action(wording.elide(snapshot.title(id), 150), "goto", Pick(AFTER, id))
        rest = _rest(table[id], scope)
        scopes.setdefault(scope, []).append(line(link, Tinted("" if link.label.endswith(rest) else rest)))
    sections = [Section(scope or "Nodes", lines) for scope, lines in scopes.items()]
    gone = [
        line(
            "",
            wording.elide(node.describe(id), 170),
            Tinted(" removed by "),
            Action(f"#{step}", "visit", Visit(Spot(step - 1, id), step)),
        )
        for step, id, node in vanished[:_MOST_LISTED]
    ]
    fired = [line(step_link(step), effect(moment.run.trace[step - 1])) for step in steps[:_MOST_LISTED]]
    counts = [(len(nodes), "node"), (len(vanished), "removed node"), (len(steps), "rewrite")]
    title = ", ".join(wording.count(*each) for each in counts if each[0])
    subtitle = "Enter goes to the next." + (
        f" The first {_MOST_LISTED} are listed." if len(nodes) > _MOST_LISTED else ""
    )
    return Page(title, subtitle, [*sections, Section("Removed by now", gone), Section("Rewrites", fired)])


def _layer(path: Path) -> str:
    """The labels from the first to the last that has a number, or else the innermost."""
    at = [depth for depth, label in enumerate(path) if numbered(label)]
    return "/".join(path[at[0] : at[-1] + 1] if at else path[-1:])


def _rest(node: Node, scope: str) -> str:
    return wording.elide(node.name.rpartition(f"{scope}/" if scope else "\0")[2].lstrip("/"), 170)
