"""The page on the tensors that are alive."""

from __future__ import annotations

from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import Page, Section, Tinted, line, node_link
from passlens.engine.view.pages.tensors import buffer_lines, counted_at
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.tabs import PAGES, Focus

_MOST_LIT = 64


@PAGES.tab("Live", place=4, follows=Change.SELECTION)
def live_page(focus: Focus) -> Page:
    """The tensors alive at a node, or at the peak."""
    moment, pick = focus.moment, focus.pick
    snapshot = moment.side(pick.side) if pick else moment.after
    memory = snapshot.measured()
    if pick is None or memory.live(pick.id) is None:
        snapshot, memory = moment.after, moment.after.measured()
        pick = Pick(AFTER, memory.peak_node)
    alive = memory.alive(pick.id)
    live = memory.live(pick.id) or memory.peak
    is_peak = pick.id == memory.peak_node
    facts = [
        *([] if is_peak else [line("at", node_link(snapshot, pick.side, pick.id), f": {live.as_exact_bytes()}")]),
        line("peak", node_link(snapshot, pick.side, memory.peak_node), f": {memory.peak.as_exact_bytes()}"),
        line("weights", memory.weights.as_bytes(), Tinted(", not counted here")),
        *counted_at(snapshot),
    ]
    if memory.sizes.assumed and (formula := memory.formula(pick.id)) is not None:
        facts.append(line("formula", wording.value_text(formula).replace('"', "").replace("*", " × "), " bytes"))
    actions = [Action("Lower the peak", "fit_memory"), Action("Fit a budget…", "fit_budget")] if is_peak else []
    if memory.curve.has_unknowns:
        actions.append(Action("Measure the unknown sizes", "observe_sizes"))
    return Page(
        f"{'Peak: ' if is_peak else ''}{live.as_bytes()} live",
        f"Nodes run in {memory.order} order, and no buffer is reused.",
        [Section("", facts), Section("Live tensors, largest first", buffer_lines(snapshot, pick.side, alive))],
        actions,
        lit=[Pick(pick.side, buffer.node) for buffer in alive[:_MOST_LIT]],
    )
