"""The page on what an operator means. Its text comes from the installed onnx, so it needs no network."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from passlens.engine.view.events import Action, Change
from passlens.engine.view.operators import schema_of
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line
from passlens.engine.view.tabs import PAGES, Focus, never

_PIECE = 400  # letters, which is less than a page shows of one span


@PAGES.tab("Operator", place=7, follows=Change.SELECTION, shown=never)
def operator_page(focus: Focus) -> Page:
    if (pick := focus.pick) is None:
        return Page("Operator", "Select a node to read what its operator means.")
    op = focus.moment.side(pick.side).module.nodes[pick.id].op
    back = [Action("Back to the node", "tab", "node")]
    schema = schema_of(op)
    if schema is None:
        return Page(
            op.label, "ONNX does not define it.", [Section("", list(_paragraphs(type(op).__doc__ or "")))], back
        )
    attributes = [
        _entry(name, each.description, "required" if each.required else "") for name, each in schema.attributes.items()
    ]
    return Page(
        op.label,
        f"{schema.domain or 'ONNX'}, as of opset {schema.since_version}",
        [
            Section("", list(_paragraphs(schema.doc or ""))),
            Section("Inputs", list(map(_formal, schema.inputs))),
            Section("Outputs", list(map(_formal, schema.outputs))),
            Section("Attributes", attributes),
        ],
        back,
    )


def _formal(formal: Any) -> Line:
    return _entry(formal.name, formal.description, {"Single": ""}.get(formal.option.name, formal.option.name.lower()))


def _entry(name: str, description: str, note: str) -> Line:
    return line("", Tinted(name, "text", True), Tinted(f"  {note}"), BREAK, *_pieces(description))


def _paragraphs(text: str) -> Iterator[Line]:
    """The lines of a Markdown text. Code and lists keep their line breaks."""
    for number, part in enumerate(re.split(r"```\w*", inspect.cleandoc(text))):
        if number % 2:
            yield line("", *(span for row in part.strip("\n").splitlines() for span in (Tinted(row), BREAK)))
        else:
            yield from (
                line("", *_pieces(each)) for each in re.split(r"\n\s*\n|\n(?=\s*(?:[*-]|\d\.) )", part) if each.strip()
            )


def _pieces(text: str) -> list[Span]:
    """A text as spans, without Markdown's marks, and with each link reduced to its words."""
    plain = " ".join(re.sub(r"\[([^]]+)\]\([^)]+\)|\*\*|`", lambda found: found[1] or "", text).split())
    return [f"{piece} " for piece in textwrap.wrap(plain, _PIECE, break_on_hyphens=False)]
