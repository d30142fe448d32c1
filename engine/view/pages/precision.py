"""The page on what lower precision costs: the layers in a table, and the selected one in full."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from passlens.engine.ops import Gather
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.pages.exhibits import Grid, GridCell
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line
from passlens.engine.view.pages.verdict import warning_line
from passlens.engine.view.steps.losses import ORDERS, RunPrecision
from passlens.engine.view.tabs import PAGES, Focus

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.losses.grids import GridUse
    from passlens.engine.debug.verifying.losses.report import LayerLoss, Precision
    from passlens.engine.ir import Ref

_ROWS, _LONGEST_NAME = 10, 200
_NAME_WIDTH, _NAME_SIZE = 140, 11  # pixels
_KEY = "Alone is the dB of the outputs if only that layer is in lower precision, and Own is that of its result."
_GRIDS_KEY = " Clip is the share of elements beyond a grid, and Used counts the levels that they get."


@PAGES.tab("Precision", place=6, shown=lambda focus: bool(focus.findings.precision))
def precision_page(focus: Focus) -> Page:
    if (measured := focus.findings.precision) is None:
        offer = Action("Explain the precision", "precision")
        return Page("Precision", "Find the layers that lose accuracy in float16 or int8.", actions=[offer])
    found, moment, pick = measured.found, focus.moment, focus.pick
    selected = pick and measured.numbers_at(moment.run, moment.side(pick.side).step).get(pick.id)
    sections = [Section("", [*_summary(found), *map(warning_line, found.warnings)])]
    if rows := measured.rows():
        table = _table(measured, rows[measured.top :][:_ROWS], selected)
        sections.append(Section("", [line("", table), *_pager(measured.top, len(rows))]))
    if selected is not None:
        layer = found.layers[selected]
        title = f"{layer.node.op.label} {wording.elide_start(wording.node_name(layer.node.node), 210)}"
        sections.append(Section(title, list(_layer(layer))))
    if rows:
        key = _KEY + (_GRIDS_KEY if any(layer.grids for layer in found.layers) else "")
        sections.append(Section("", [line("", Tinted(key))]))
    sections.append(Section("Covered", [line("feeds", found.coverage), line("steps", _steps(measured))]))
    return Page("Predicted precision" if found.is_prediction else "Precision", "", sections, list(_actions(found)))


def _pager(top: int, count: int) -> Iterator[Line]:
    def link(text: str, row: int) -> Span:
        return Action(text, "scroll_layers", row) if 0 <= row < count else Tinted(text, "rule")

    if count > _ROWS:
        shown = Tinted(f"  {top + 1:,} to {min(top + _ROWS, count):,} of {count:,} layers")
        yield line("", link("◀ ", max(top - _ROWS, 0) if top else -1), link(" ▶", top + _ROWS), shown)


def _steps(measured: RunPrecision) -> str:
    return f"{measured.first:,}" if measured.found.is_prediction else f"{measured.last:,} against {measured.first:,}"


def _summary(found: Precision) -> Iterator[Line]:
    if found.first_overflow:
        lead = "overflows in " if found.is_prediction else "first in "
        link = Action(wording.elide_start(str(found.first_overflow), 170), "show_layer", found.leading)
        yield line("float16" if found.is_prediction else "overflow", Tinted(lead, "bad", True), link)
    elif found.is_prediction:
        yield line("float16", "no value overflows")
    if found.is_prediction:
        yield line("plain int8", found.accuracy if found.ranked else "no layer has weights to quantise")
    else:
        yield line("outputs", found.accuracy)
    if found.exclude:
        yield line("exclude", wording.count(len(found.exclude), "node"), Tinted(f", {found.promise}"))


def _actions(found: Precision) -> Iterator[Action]:
    if found.exclude:
        yield Action("Copy the nodes to exclude", "copy_exclusions")
    if found.exclude_from_float16:
        yield Action("Copy those for float16", "copy_exclusions", "float16")


def _layer(layer: LayerLoss) -> Iterator[Line]:
    share = f", {layer.share_text} of the harm" if layer.share_text else ""
    yield line("alone", Tinted(layer.alone_text, "text", True), Tinted(share))
    if layer.overflow:
        yield line("cause", Tinted(layer.cause, "bad"))
    if layer.counterpart or not layer.overflow:
        total = "" if layer.whole_text == layer.own_text else f", {layer.whole_text} with inherited errors"
        yield line("own", layer.own_text, Tinted(total))
    yield line("range", Action(layer.range_text, "show_layer_value", (layer.result or layer.node).id))
    for grid in layer.grids:
        yield line(grid.role, *_grid(grid, is_worst=grid is layer.worst_grid))


def _grid(grid: GridUse, is_worst: bool) -> list[Span]:
    link = Action("a dynamic grid" if grid.is_dynamic else f"grid {grid.range_text}", "show_layer_value", grid.value_id)
    spans: list[Span] = [link, Tinted(f", {grid.db:.0f} dB")]
    if flaw := grid.flaw or ("makes most of the error" if is_worst else ""):
        spans += BREAK, Tinted(flaw, "warning" if is_worst else "muted")
    if is_worst and grid.outliers:
        spans += BREAK, Tinted(f"outliers: {grid.outliers_text}")
    return spans


def _table(measured: RunPrecision, rows: Sequence[tuple[int, LayerLoss]], selected: int | None) -> Grid:
    has_grids = any(layer.grids for layer in measured.found.layers)
    columns = [name for name in ORDERS if name not in (("peak",) if has_grids else ("clip", "used"))]

    def heading(name: str) -> GridCell:
        arrow = "" if name != measured.order else "▴" if measured.is_reversed else "▾"
        return GridCell(name.title() + arrow, "accent", "", Action(name, "sort_layers", name), name == "layer")

    def cells(number: int, layer: LayerLoss) -> list[GridCell]:
        texts, action = _texts(layer), Action("", "show_layer", number)
        role, fill = "bad" if layer.overflow else "text", "tint" if number == selected else ""
        return [GridCell(texts[name], role, fill, action, name == "layer") for name in columns]

    return Grid([list(map(heading, columns)), *(cells(*row) for row in rows)])


def _brief_name(ref: Ref) -> str:
    """Layers differ in their numbers and in the first letters of their words, so those stay."""
    has_weights = ref.op.sums_products or isinstance(ref.op, Gather)
    name = (wording.short_name if has_weights else wording.node_name)(ref.node) or ref.op.label
    name = name.split(";")[0][-_LONGEST_NAME:].lstrip("/")  # a converter joins the names of what it fuses
    name = re.sub(r"^(?:[^/\d]*/)+(?=[^/]*\d[^/]*/)", "", name)  # the scopes before the first with a number
    forms = [name, *(re.sub(rf"([^\W\d_]{{{letters}}})[^\W\d_]+", r"\1", name) for letters in (9, 6, 5, 4, 3))]
    fitting = (form for form in forms if wording.text_width(form, _NAME_SIZE) <= _NAME_WIDTH)
    return wording.elide(next(fitting, forms[-1]), _NAME_WIDTH, _NAME_SIZE)


def _texts(layer: LayerLoss) -> dict[str, str]:
    def brief(text: str) -> str:
        return text.removesuffix(" dB").replace("NaN or inf", "NaN").replace("no error", "exact")

    clipped = max((grid.clipped for grid in layer.grids), default=None)
    used = min(layer.grids, key=lambda grid: grid.levels_used / grid.levels, default=None)
    return {
        "layer": _brief_name(layer.node),
        "alone": brief(layer.alone_text),
        "own": brief(layer.own_text),
        "peak": f"{layer.peak:.3g}",
        "clip": "" if clipped is None else f"{clipped:.1%}" if clipped >= 0.0005 else "0",
        "used": f"{used.levels_used:,}" if used else "",
    }
