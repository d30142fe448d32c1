"""The page on the rewrite, or the range of steps, that is on show."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from passlens.engine.analysis.hierarchy.changes import part_changes
from passlens.engine.debug.comparing.diff import differences
from passlens.engine.debug.comparing.summary import operator_changes
from passlens.engine.debug.explaining.conditions import most_telling
from passlens.engine.debug.explaining.peaks import peak_difference
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.values.weight_changes import changed_elements
from passlens.engine.debug.verifying.verdict import Verdict
from passlens.engine.ir import Const
from passlens.engine.ir.module import is_counted
from passlens.engine.rewrite import LOSSY, Fidelity
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change
from passlens.engine.view.forms.like_places import edit_actions, like_places
from passlens.engine.view.operators import operand_name
from passlens.engine.view.pages.model import model_page
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line, node_link, worded
from passlens.engine.view.pages.tensors import SPELLED_OUT, buffer_lines, tensor_summary
from passlens.engine.view.pages.verdict import verdict_lines
from passlens.engine.view.pages.why import source_link
from passlens.engine.view.steps.findings import Findings
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick, Port, Probe
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import PAGES, Focus
from passlens.engine.view.theme import MARKS

#: Changes beyond this many are listed without their details.
_DETAILED = 12
#: More changes than this are first summed up by operator.
_SUMMED_UP = 30
#: A step that moves the peak by more than this share says so before it lists its changes.
_LARGE_PEAK_CHANGE = 0.05


@PAGES.tab("Rewrite", place=2, follows=Change.FINDINGS)
def rewrite_page(focus: Focus) -> Page:
    moment, findings = focus.moment, focus.findings
    if moment.diff is None:
        return model_page(moment)
    moment.measure()
    number = moment.after.step
    if moment.rewrite is None:
        sections = [Section("", list(_cost(moment))), _parts(moment), _operators(moment), *_peak_sections(moment)]
        return Page(f"Steps {moment.before.step + 1:,} to {number:,}", "", sections)
    step = moment.run[number]
    step.before = moment.before.module
    rule, record = step.rule, step.record
    fidelity = rule.fidelity if rule else record.fidelity
    facts = [
        line("pass", record.name),
        *([line("spelling", str(record.pass_))] if record.fidelity is Fidelity.EDIT else []),
        line("fidelity", Tinted(fidelity.value, "warning" if fidelity is LOSSY else "text", fidelity is LOSSY)),
        *_verdict(findings.verdicts.get(number)),
        *_cost(moment),
    ]
    if rule:
        facts.append(line("source", source_link(rule)))
    changes = Section(
        "Changes (inferred)" if moment.diff.inferred else "Changes", list(_changes(moment, focus.scanned))
    )
    peak = _peak_sections(moment)
    moved = abs(moment.after.peak - moment.before.peak)
    return Page(
        f"#{number} {step.rewrite.rule}",
        rule.summary if rule else record.pass_.summary,
        [
            Section("", facts),
            *([_operators(moment)] if len(changes.lines) > _SUMMED_UP else []),
            *([*peak, changes] if moved > _LARGE_PEAK_CHANGE * moment.before.peak else [changes, *peak]),
            Section("Conditions met", list(_conditions(moment, step))),
            *_like_places(moment),
        ],
        _actions(step, findings),
    )


def _like_places(moment: Moment) -> list[Section]:
    """For an edit of one node, where else it could be made."""
    found = like_places(moment.run, moment.after.step, moment.before.module)
    if not found or len(found.ids) < 2:
        return []
    links = (line("", node_link(moment.before, BEFORE, id)) for id in found.ids)
    return [Section(f"{len(found.ids):,} nodes are like {found.edit.like}", [*links])]


def _conditions(moment: Moment, step: Step) -> Iterator[Line]:
    met = step.conditions
    shown = most_telling(met)
    yield from (line(Tinted("✓", "good"), *worded(moment.before, BEFORE, each)) for each in shown)
    if rest := len(met) - len(shown):
        yield line("", Tinted(f"and {rest} more, which the source shows"))


def _parts(moment: Moment) -> Section:
    """Where in the model the nodes came and went, with like layers told once."""
    changes = part_changes(*(side.counted_paths() for side in (moment.before, moment.after)))
    places: dict[str, list[str]] = {}
    elsewhere = "Outside the layers" if any(each.layers for each in changes) else "In the model"
    for layers, stack, part, nodes in changes:
        some = len(layers) if len(layers) < stack else "each"
        place = f"In {some} of {stack} layers" if len(layers) > 1 else f"In {layers[0]}" if layers else elsewhere
        counts = f"{wording.signed(nodes)} {'node' if abs(nodes) == 1 else 'nodes'}"
        places.setdefault(place, []).append(f"{part} {counts}" if part else f"{counts} between groups")
    lines = [
        line("", Tinted(f"{place}: "), ", ".join(parts[:_DETAILED]) + (", …" if len(parts) > _DETAILED else ""))
        for place, parts in places.items()
    ]
    return Section("Groups", lines if any(each.layers or each.part for each in changes) else [])


def _operators(moment: Moment) -> Section:
    lines = [
        line(Tinted(wording.signed(new - old), "text"), name, Tinted(f"  {old:,} → {new:,}"))
        for name, old, new in operator_changes(moment.before.module, moment.after.module)
    ]
    return Section("Operators", lines)


def _actions(step: Step, findings: Findings) -> list[Action]:
    culprit = findings.finding.step if findings.finding else None
    repro = [Action("Export repro…", "export_repro")] if culprit and culprit.number == step.number else []
    if step.record.inferred:  # another file, or another tool's work, has no rule to skip or to break on
        return repro
    skip = Action("Skip", "skip", step.number)
    if step.record.fidelity is Fidelity.EDIT:
        return [*edit_actions(step.run, step.number, step.before), skip, *repro]
    everywhere = Action("Skip everywhere", "skip_rule", step.number)
    return [skip, everywhere, *repro] if repro else [skip, Action("Break on rule", "break_on_rule", step.rewrite.rule)]


def _verdict(verdict: Verdict | None) -> Iterator[Line]:
    if verdict is None:
        yield line("numbers", Tinted("not checked  "), Action("Verify", "verify"))
        return
    yield from verdict_lines(verdict)
    yield from (line("warning", Tinted(text, "warning")) for text in verdict.warnings)


def _cost(moment: Moment) -> Iterator[Line]:
    before, after = moment.before, moment.after
    nodes = after.node_count - before.node_count
    grown = after.peak_amount.change_from(before.peak_amount)
    yield line(
        "nodes", f"{before.node_count:,} → {after.node_count:,}" if nodes else f"{after.node_count:,}, unchanged"
    )
    peak = wording.peak_change(before.peak_amount, after.peak_amount)
    delta = [Tinted(f"  {wording.signed_bytes(grown)}", "bad" if grown > 0 else "good")] if grown else []
    yield line("peak", peak, *delta)


def _peak_sections(moment: Moment) -> list[Section]:
    if moment.before.peak == moment.after.peak:
        return []
    gone, come = peak_difference(moment.before.measured(), moment.after.measured())
    sections = [
        Section("Now alive at the peak", buffer_lines(moment.after, AFTER, come)),
        Section("No longer alive at the peak", buffer_lines(moment.before, BEFORE, gone)),
    ]
    return sections if moment.after.peak > moment.before.peak else sections[::-1]  # the cause first


def _changes(moment: Moment, scanned: int) -> Iterator[Line]:
    _, before, after, diff = moment
    assert diff

    def entry(mark: str, side: int, id: int, *details: Span) -> Line:
        snapshot = moment.side(side)
        index = [Tinted(f" {'was' if side == BEFORE else 'now'} {snapshot.place(id)}")] if snapshot.name(id) else []
        return line(Tinted(MARKS[mark][0], mark, True), node_link(snapshot, side, id, 170), *index, *details)

    old, new = before.module.nodes, after.module.nodes
    yield from (entry("removed", BEFORE, id) for id in sorted(diff.removed) if is_counted(old[id]))
    for number, (was, now) in enumerate(sorted(diff.changed.items())):
        if not isinstance(new[now].op, Const):
            details = _details(moment, was, now, scanned) if number < _DETAILED else ()
            yield entry("changed", AFTER, now, *(span for each in details for span in (BREAK, each)))
    yield from (entry("added", AFTER, id) for id in sorted(diff.added) if is_counted(new[id]))
    for mark, ids, nodes in (("removed", diff.removed, old), ("added", diff.added, new)):
        if constants := sum(isinstance(nodes[id].op, Const) for id in ids):
            yield line(Tinted(MARKS[mark][0], mark, True), Tinted(wording.count(constants, "constant")))


def _details(moment: Moment, was: int, now: int, scanned: int) -> Iterator[Span]:
    old, new = moment.before.module[was], moment.after.module[now]
    yield from map(Tinted, differences(old, new, name := partial(operand_name, new.op)))
    for position in moment.diff.rewired(was) if moment.diff else ():
        former, latter = (ref.inputs[position] or "nothing" for ref in (old, new))
        yield Tinted(f"{name(position)} comes from {latter}, and no longer from {former}")
    for position, (first, second) in enumerate(zip(old.inputs[:_DETAILED], new.inputs, strict=False)):
        if first and second and first.is_const and second.is_const:
            tensors = first.tensor, second.tensor
            if tensors[0] == tensors[1]:
                continue
            probe = Probe(Pick(AFTER, now), Port(True, position))
            if moment.diff and moment.diff.inferred and (change := changed_elements(*tensors)):
                yield Action(f"{name(position)}: {change}", "show_value", probe)
                yield Tinted(f"{'worst ' if change.differing > 1 else ''}{change.worst}")
            elif tensors[0].size > SPELLED_OUT:
                was_in, is_in = (tensor_summary(tensor, scanned).removesuffix(", no NaN") for tensor in tensors)
                yield Tinted(f"{name(position)} was {was_in}")
                yield Action(f"{name(position)} is {is_in}", "show_value", probe)
