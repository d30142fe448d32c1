"""The page on one node."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.debug.explaining.history import history as history_of
from passlens.engine.ir import Const, TensorType, Type, Var, fields_of
from passlens.engine.ir.annotations import FAULT
from passlens.engine.targets import target_of
from passlens.engine.view import wording
from passlens.engine.view.arguments import Visit
from passlens.engine.view.events import Action, Change
from passlens.engine.view.operators import operand_name, result_name
from passlens.engine.view.pages.model import model_page
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line, node_link, step_link
from passlens.engine.view.pages.tensors import SPELLED_OUT, lifetime, tensor_summary
from passlens.engine.view.steps.faulty import faulty_parts
from passlens.engine.view.steps.origin_file import flatbuffer_format, provenance_of
from passlens.engine.view.steps.picks import AFTER, Pick, Port, Probe, Spot
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import PAGES, Focus, never

_MOST_OPERANDS = 64


@PAGES.tab("Node", place=1, follows=Change.SELECTION, in_report=never)  # a report holds one for each node instead
def node_page(focus: Focus) -> Page:
    moment, pick = focus.moment, focus.pick
    if pick is None:
        return model_page(moment)
    snapshot, id = moment.side(pick.side), pick.id
    module, memory = snapshot.module, snapshot.measured()
    node = module.nodes[id]
    op = node.op
    when = "after" if pick.side == AFTER else "before"
    facts = [line("index", str(snapshot.index.get(id, "?")), Tinted(f"  {when} this step" if moment.diff else ""))]
    if dominator := snapshot.dominator(id):
        facts.append(line("post-dominator", node_link(snapshot, pick.side, dominator)))
    if op.computes and not flatbuffer_format(moment.run):
        lacking = "" if target_of(module).has(op) else ", which lacks this operator, so export expands it"
        facts.append(line("opset", f"{module.info.opset}{lacking}"))
    if cost := snapshot.cost(id):
        facts.append(line("work", cost.flops.as_flops()))
    if live := memory.live(id):
        facts.append(line("live", Action(live.as_bytes(), "live_at", pick)))
    notes = [(name, value) for name, value in node.annotations.items() if name[:1] != "_" and name != FAULT.key]
    settings = [*wording.attributes(op), *notes, *([("span", node.span)] if node.span else [])]
    operands = [
        line(
            _port_link(operand_name(op, position), pick, Port(True, position)),
            *_value(snapshot, Pick(pick.side, source), focus.scanned),
        )
        for position, source in enumerate(node.inputs[:_MOST_OPERANDS])
        if source
    ]
    summary = (type(op).__doc__ or "").strip().partition("\n")[0] if op.computes else ""
    return Page(
        "Input" if id in module.main.node.inputs[:-1] else op.label,
        wording.node_name(node) + (" (before this step)" if pick.side != AFTER else ""),
        [
            Section("", [line("", Tinted(f"{summary} "), Action("Help", "tab", "operator"))] if op.computes else []),
            Section(
                "Fault", [line("", Tinted(part.annotations[FAULT.key], "bad")) for part in faulty_parts(module, node)]
            ),
            Section("", facts),
            *_builtin(moment, pick),
            Section("Attributes", [line(name, wording.value_text(value)) for name, value in settings]),
            Section("Inputs", operands),
            Section("Output", list(_output(snapshot, pick))),
            Section("History", list(_history(moment, pick))),
        ],
        [Action("Why not?", "why"), Action("Break here", "breakpoint"), Action("New rule…", "new_rule")],
    )


def _port_link(name: str, pick: Pick, port: Port) -> Action:
    return Action(wording.elide(name, 110), "show_value", Probe(pick, port))


def _builtin(moment: Moment, pick: Pick) -> Iterator[Section]:
    """The operator of a TFLite or Circle file that the node was read from."""
    if provenance := provenance_of(moment.run, moment.spot(pick)):
        name, version, options = provenance.builtin
        heading = line(
            "", "part of " if provenance.is_part else "", Tinted(name, "text", True), Tinted(f"  version {version}")
        )
        yield Section(f"In the {flatbuffer_format(moment.run)} file", [heading])
        yield Section("", [line("", Tinted(f"{option}  "), wording.value_text(value)) for option, value in options])


def _value(snapshot: Snapshot, pick: Pick, scanned: int) -> Iterator[Span]:
    node = snapshot.module.nodes[pick.id]
    if isinstance(node.op, Const):
        tensor = node.op.tensor
        small = tensor.type.values is not None and tensor.size <= SPELLED_OUT
        yield from (wording.type_text(node.type), Tinted(f"  {format_bytes(tensor.nbytes)}"), BREAK)
        yield Tinted(wording.value_text(tensor.type.values) if small else tensor_summary(tensor, scanned))
    else:
        memory = snapshot.measured()
        yield from (node_link(snapshot, *pick), Tinted(f"  {memory.output(pick.id).as_bytes()}"), BREAK)
        yield Tinted(wording.type_text(node.type))
        if buffer := memory.buffer(pick.id):
            yield from (BREAK, Tinted(lifetime(snapshot, buffer)))
    for each in _quantisation(node.type):
        yield from (BREAK, Tinted(each))


def _quantisation(type_: Type) -> list[str]:
    return [wording.quantisation_text(type_.quant)] if isinstance(type_, TensorType) and type_.quant else []


def _output(snapshot: Snapshot, pick: Pick) -> Iterator[Line]:
    node = snapshot.module.nodes[pick.id]
    memory = snapshot.measured()
    if node.value_name and node.value_name != wording.node_name(node):
        yield line("name", wording.elide_start(node.value_name, 190))
    for position, field in enumerate(fields_of(node.type)[:_MOST_OPERANDS]):
        yield line(_port_link(result_name(node.op, position), pick, Port(False, position)), wording.type_text(field))
    yield from (line("quantised", each) for each in _quantisation(node.type))
    if isinstance(node.type, TensorType) and node.type.values and not isinstance(node.op, Var):
        yield line("value", wording.value_text(node.type.values))
    buffer = memory.buffer(pick.id)
    yield line("size", memory.output(pick.id).as_bytes(), Tinted(f"  {lifetime(snapshot, buffer)}" if buffer else ""))
    readers = snapshot.wiring.readers(pick.id)
    for number, reader in enumerate(readers):
        yield line("" if number else "read by", node_link(snapshot, pick.side, reader))


def _history(moment: Moment, pick: Pick) -> Iterator[Line]:
    snapshot = moment.side(pick.side)
    history = history_of(moment.run, pick.id, snapshot.step, snapshot.module)
    for number, origin in enumerate(each for each in history.origins if history.past and not each.is_const):
        yield line(
            "" if number else "from", Action(wording.elide(str(origin), 230), "visit", Visit(Spot(0, origin.id), 0))
        )
    if not history.past:
        yield line("#0", "as loaded")
    for event in history.events:
        what = f"will be {event.what}" if event.step > history.step else event.what
        yield line(step_link(event.step), f"{what} by ", Tinted(event.rule, "text", True))
