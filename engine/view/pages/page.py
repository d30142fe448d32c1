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
from passlens.engine.view.steps.picks import BEFORE, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.theme import Theme

_MOST_LINES, _LONGEST_TEXT = 60, 500
#: The room for a node inside a sentence, in pixels.
_IN_SENTENCE = 170
#: A link that is narrower than this stays on one line.
_UNBROKEN = 190
#: A lone surrogate, which no text that was read from a file holds.
_MARK = "\ud800"
_LABEL_STYLE = "padding:2px 10px 2px 0;white-space:nowrap"


class Tinted(NamedTuple):
    """Text in a colour of the theme."""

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
    #: The two ends of the edge at which it says that a pass stopped.
    stopped: tuple[Pick, Pick] | None = None


def line(label: Span, *spans: Span) -> Line:
    """A line of a section: a label, then texts and links."""
    return Line(label, spans)


def node_link(snapshot: Snapshot, side: int, id: int, width: float = 220) -> Action:
    """A link that selects a node on one side of the step.

    A node without a name goes by its index, which says so if it is from before the step.
    """
    when = " (before)" if side == BEFORE and not snapshot.name(id) else ""
    return Action(snapshot.title(id, width) + when, "reveal", Pick(side, id))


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
            unbroken = ";white-space:nowrap" if wording.text_width(each.label, 12) < _UNBROKEN else ""
            return f'<a href="{address}" style="color:{theme("accent")};text-decoration:none{unbroken}">{text}</a>'
        if isinstance(each, Tinted):
            return f'<span style="color:{theme(each.role)}{";font-weight:600" if each.bold else ""}">{text}</span>'
        return text

    parts = [f'<div style="font-size:16px;font-weight:600">{span(page.title)}</div>'] if page.title else []
    parts += [f'<div style="margin-top:3px">{span(Tinted(page.subtitle))}</div>'] if page.subtitle else []
    for title, lines in page.sections:
        if not lines:
            continue
        parts.append(
            f'<div style="margin-top:{14 if title else 6}px;font-weight:600">{span(title)}</div>' if title else ""
        )
        more = [line("", Tinted(f"and {len(lines) - _MOST_LINES:,} more"))] if len(lines) > _MOST_LINES else []
        labelled = any(each.label for each in lines)
        parts.append(f'<table cellspacing="0" cellpadding="0" style="margin-top:{3 if title else 8}px">')
        for label, spans in [*lines[:_MOST_LINES], *more]:
            label = Tinted(wording.elide(label, 130)) if isinstance(label, str) else label
            cell = f'<td valign="top" style="{_LABEL_STYLE}">{span(label)}</td>' if labelled else ""
            parts.append(f'<tr>{cell}<td valign="top" style="padding:2px 0">{"".join(map(span, spans))}</td></tr>')
        parts.append("</table>")
    return "".join(parts)


def _address(action: Action) -> str:
    return f"#{action.command}/{quote(str(action.argument), safe='')}"


def followed(address: str) -> tuple[str, str]:
    """The command and the argument of a link in `to_html`."""
    command, _, argument = address.removeprefix("#").partition("/")
    return command, unquote(argument)


def worded(snapshot: Snapshot, side: int, subject: object, holds: bool = True) -> list[str | Action]:
    """A condition, or what it found, with each node as a link under the name that its card has."""
    if isinstance(subject, Ref) and subject.id in snapshot.module.nodes:
        return [node_link(snapshot, side, subject.id, _IN_SENTENCE)]
    if not isinstance(subject, Condition | Fact):
        if isinstance(subject, list | tuple) and any(isinstance(each, Ref) for each in subject):
            return [span for each in subject for span in (", ", *worded(snapshot, side, each))][1:]
        return [str(subject)]
    # Each subject that holds nodes is formatted as its position between two marks, at which the sentence is then cut.
    subjects = [
        f"{_MARK}{position}{_MARK}" if isinstance(each, Ref | Fact) else each
        for position, each in enumerate(subject.subjects)
    ]
    condition = Condition(subject.template, tuple(subjects))
    spans: list[str | Action] = []
    for number, part in enumerate((condition.expected if holds else condition.failure).split(_MARK)):
        spans += worded(snapshot, side, subject.subjects[int(part)]) if number % 2 else [part]
    return [span for span in spans if span]
