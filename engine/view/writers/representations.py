"""Modules, diffs, steps and runs as HTML for a notebook cell. Each is small, however large the model."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.run import Run
from passlens.engine.ir import Module
from passlens.engine.ir.faults import first_fault
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.steps.effects import effect
from passlens.engine.view.theme import MARKS
from passlens.engine.view.writers.svg import to_svg

MOST_BOXES, _MOST_ROWS = 112, 24
#: A picture that is taller scrolls. That of a change has more room, since the change lies in its middle.
_TALLEST_MODULE, _TALLEST_DIFF = 520, 1200  # pixels
_WIDEST_TEXT = 900


def represent(subject: Module | Diff | Step | Run) -> str:
    match subject:
        case Module():
            return _module(subject)
        case Diff():
            return _diff(subject)
        case Step():
            summary = subject.rule.summary if subject.rule else subject.record.pass_.summary
            return heading(repr(subject), f"{effect(subject.rewrite)}. {summary}") + _picture(subject.diff)
    return _run(subject)


def heading(title: str, note: str = "") -> str:
    return f"<p><b>{_text(title)}</b>{'<br>' if note else ''}{_text(note)}</p>"


def image(svg: str, description: str, tallest: int = _TALLEST_DIFF) -> str:
    """An SVG as an `<img>`, which survives the cleaning that an untrusted notebook's HTML gets."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    picture = f'<img src="{source}" alt="{escape(description)}" style="max-width:100%">'
    return f'<div style="max-height:{tallest}px;overflow:auto">{picture}</div>'


def _module(module: Module) -> str:
    operators = Counter(node.op.label for node in module.nodes.values() if is_counted(node))
    inputs = ", ".join(f"{ref.node.value_name}: {wording.type_text(ref.type)}" for ref in module.inputs)
    title = f"{wording.count(module.call_count, 'node')}, opset {module.info.opset}"
    table = _table(("Operator", "Nodes"), [(label, f"{number:,}") for label, number in operators.most_common()])
    broken = heading("This model is broken", reason) if (reason := first_fault(module)) else ""
    return heading(title, inputs) + broken + _side_by_side(_picture(module), table)


def _diff(diff: Diff) -> str:
    entries = diff.entries()
    kinds = Counter(entry.mark for entry in entries)
    counts = [f"{kinds[sign]:,} {mark}" for sign, mark in zip("+-~", MARKS, strict=True) if kinds[sign]]
    if not entries:
        return heading("No node changed")
    lines = _table(("Change",), [(str(entry),) for entry in entries[:_MOST_ROWS]], len(entries))
    note = "Matches are inferred." if diff.inferred else ""
    return heading(", ".join(counts), note) + _side_by_side(_picture(diff), lines)


def _run(run: Run) -> str:
    counts = [run.start.call_count, *(record.nodes for record in run.passes)]
    rows = [
        (
            record.name,
            f"{record.start + 1:,} to {record.end:,}" if len(record.steps) > 1 else f"{record.end:,}",
            f"{record.nodes:,}",
            wording.signed(record.nodes - before),
            record.fidelity.value,
            wording.duration(record.seconds),
        )
        for record, before in zip(run.passes, counts, strict=False)
        if record.steps
    ]
    note = f"{counts[0]:,} → {wording.count(counts[-1], 'node')} in {wording.count(len(run), 'rewrite')}"
    note += f". It stopped early: {run.error}" if run.error else "" if run.ended else " so far"
    table = _table(("Pass", "Steps", "Nodes", "Change", "Fidelity", "Time"), rows) if rows else ""
    return heading(f"{run.recipe} on {run.title}", note) + table


def _picture(subject: Module | Diff) -> str:
    tallest = _TALLEST_DIFF if isinstance(subject, Diff) else _TALLEST_MODULE
    return image(to_svg(subject, max_boxes=MOST_BOXES), "The graph", tallest)


def _side_by_side(*parts: str) -> str:
    return f'<div style="display:flex;flex-wrap:wrap;gap:16px;align-items:flex-start">{"".join(parts)}</div>'


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> str:
    def cells(tag: str, texts: Iterable[str]) -> str:
        first, *rest = map(_text, texts)
        return f'<tr><{tag} style="text-align:left">{first}</{tag}>{"".join(f"<{tag}>{x}</{tag}>" for x in rest)}</tr>'

    left_out = (total or len(rows)) - _MOST_ROWS
    more = [(f"and {left_out:,} more",)] if left_out > 0 else []
    body = "".join(cells("td", row) for row in [*rows[:_MOST_ROWS], *more])
    return f'<table style="margin:0"><thead>{cells("th", titles)}</thead><tbody>{body}</tbody></table>'


def _text(text: str) -> str:
    # A notebook would set what stands between two dollar signs as a formula.
    return escape(wording.elide(text, _WIDEST_TEXT)).replace("$", "<span>$</span>")
