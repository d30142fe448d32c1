"""A page of the inspector, and its HTML. Both Qt and the browser show that, with every string escaped."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from passlens.engine.ir import Ref
from passlens.engine.ir.conditions import Condition, Fact
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.pages.exhibits import Figure, Grid
from passlens.engine.view.steps.picks import Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.theme import Theme

_MOST_LINES, _LONGEST_TEXT = 60, 500


class Tinted(NamedTuple):
    text: str
    role: str = "muted"
    bold: bool = False


Span: TypeAlias = str | Tinted | Action | Grid | Figure
BREAK = "\n"


class Line(NamedTuple):
    """A label, which may be a mere sign, and the spans beside it."""

    label: Span
    spans: Sequence[Span]


class Section(NamedTuple):
    """A heading of a page, and the lines under it."""

    title: str
    lines: Sequence[Line]


class Page(NamedTuple):
    """What one tab of the inspector shows."""

    title: str = ""
    subtitle: str = ""
    sections: Sequence[Section] = ()
    actions: Sequence[Action] = ()
    #: The nodes that the page speaks of, to be lit in the graph.
    lit: Sequence[Pick] = ()


def line(label: Span, *spans: Span) -> Line:
    """A line of a section: a label, then texts and links."""
    return Line(label, spans)


def node_link(snapshot: Snapshot, side: int, id: int) -> Action:
    """A link that selects a node on one side of the step."""
    return Action(wording.elide(snapshot.title(id), 170), "reveal", Pick(side, id))


def step_link(step: int) -> Action:
    """A link that goes to a step."""
    return Action(f"#{step}", "seek", step)


def to_html(page: Page, theme: Theme) -> str:
    """The page without its actions. A link's address is for `followed`."""

    def span(each: Span) -> str:
        if isinstance(each, Grid | Figure):
            return each.html(theme, _address)
        text = each if isinstance(each, str) else each[0]
        text = "<br>" if text == BREAK else escape(wording.printable(text[:_LONGEST_TEXT])).replace("  ", " &nbsp;")
        if isinstance(each, Action):
            address = _address(each)
            unbroken = ";white-space:nowrap" * (len(each.label) < 24)
            return f'<a href="{address}" style="color:{theme("accent")};text-decoration:none{unbroken}">{text}</a>'
        if isinstance(each, Tinted):
            return f'<span style="color:{theme(each.role)}{";font-weight:600" * each.bold}">{text}</span>'
        return text

    parts = [f'<div style="font-size:16px;font-weight:600">{span(page.title)}</div>'] * bool(page.title)
    parts += [f'<div style="margin-top:3px">{span(Tinted(page.subtitle))}</div>'] * bool(page.subtitle)
    for title, lines in page.sections:
        if not lines:
            continue
        parts.append(
            f'<div style="margin-top:{14 if title else 6}px;font-weight:600">{span(title)}</div>' * bool(title)
        )
        more = [line("", Tinted(f"and {len(lines) - _MOST_LINES:,} more"))] * (len(lines) > _MOST_LINES)
        labelled = any(each.label for each in lines)
        parts.append(f'<table cellspacing="0" cellpadding="0" style="margin-top:{3 if title else 8}px">')
        for label, spans in [*lines[:_MOST_LINES], *more]:
            label = Tinted(wording.elide(label, 130)) if isinstance(label, str) else label
            cell = f'<td valign="top" style="padding:2px 10px 2px 0;white-space:nowrap">{span(label)}</td>' * labelled
            parts.append(f'<tr>{cell}<td valign="top" style="padding:2px 0">{"".join(map(span, spans))}</td></tr>')
        parts.append("</table>")
    return "".join(parts)


def _address(action: Action) -> str:
    return f"#{action.command}/{quote(str(action.argument), safe='')}"


def followed(address: str) -> tuple[str, str]:
    """The command and the argument of a link in `to_html`."""
    command, _, argument = address.removeprefix("#").partition("/")
    return command, unquote(argument)


def worded(snapshot: Snapshot, sentence: Condition | Fact, holds: bool = True) -> str:
    """The sentence, with each node under the short name that its card has."""
    subjects = (named(snapshot, each) if isinstance(each, Ref | Fact) else each for each in sentence.subjects)
    condition = Condition(sentence.template, tuple(subjects))
    return condition.expected if holds else condition.failure


def named(snapshot: Snapshot, subject: object) -> str:
    if isinstance(subject, Ref) and subject.id in snapshot.module.nodes:
        return wording.elide_start(snapshot.title(subject.id), 170)
    if isinstance(subject, Fact):
        return worded(snapshot, subject)
    if isinstance(subject, list | tuple) and any(isinstance(each, Ref) for each in subject):
        return ", ".join(named(snapshot, each) for each in subject)
    return str(subject)
