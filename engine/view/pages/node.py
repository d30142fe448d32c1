"""The inspector's pages on one node, on the whole model, and on the tensors that are alive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.analysis.memory import Buffer
from passlens.engine.debug.history import history as history_of
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Const, Tensor, TensorType, Type, Var, dtypes
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line, node_link, step_link
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment

_MOST_OPERANDS = 64


def node_page(moment: Moment, pick: Pick) -> Page:
    snapshot, id = moment.side(pick.side), pick.id
    module, memory = snapshot.module, snapshot.measured()
    node = module.nodes[id]
    op = node.op
    facts = [line("index", str(snapshot.index.get(id, "?")))]
    if dominator := snapshot.dominator(id):
        facts.append(line("dominator", node_link(snapshot, pick.side, dominator)))
    if op.computes:
        facts.append(line("opset", f"{module.info.opset}" + ", once expanded" * (not module.info.supports(op))))
    if cost := snapshot.cost(id):
        facts.append(line("work", cost.flops.as_flops()))
    if live := memory.live(id):
        facts.append(line("live", Action(live.as_bytes(), "live_at", str(pick))))
    notes = [(name, value) for name, value in node.annotations.items() if not name.startswith("_")]
    settings = [*wording.attributes(op), *notes, *([("span", node.span)] if node.span else [])]
    operands = [
        line(wording.operand_name(op, position), *_value(snapshot, Pick(pick.side, source)))
        for position, source in enumerate(node.inputs[:_MOST_OPERANDS])
        if source
    ]
    summary = (type(op).__doc__ or "").strip().partition("\n")[0] if op.computes else ""
    return Page(
        "Input" if id in module.main.node.inputs[:-1] else op.label,
        wording.node_name(node) + " (before this step)" * (pick.side != AFTER),
        [
            Section("", [line("", Tinted(summary))] * bool(summary)),
            Section("", facts),
            Section("Attributes", [line(name, wording.value_text(value)) for name, value in settings]),
            Section("Inputs", operands),
            Section("Output", list(_output(snapshot, pick))),
            Section("History", list(_history(moment, pick))),
        ],
        [Action("Why not?", "why"), Action("Break here", "breakpoint"), Action("New rule…", "new_rule")],
    )


def model_page(moment: Moment) -> Page:
    snapshot = moment.after
    module, memory = snapshot.module, snapshot.measured()
    operators = Counter(node.op.label for node in module.nodes.values() if is_counted(node))
    facts = [
        line("nodes", f"{snapshot.node_count:,}"),
        line("opset", str(module.info.opset)),
        line("weights", memory.weights.as_bytes()),
        line("peak", Action(memory.peak.as_bytes(), "peak")),
        line("work", snapshot.costs()[module.main.id].flops.as_flops()),
        *_assumptions(snapshot),
    ]

    def port(name: str, id: int) -> Line:
        link = Action(wording.elide(name, 250), "reveal", str(Pick(AFTER, id)))
        return line("", link, BREAK, Tinted(wording.type_text(module.nodes[id].type)))

    return Page(
        moment.run.title,
        "Select a node to inspect it.",
        [
            Section("", facts),
            Section("Inputs", [port(snapshot.title(ref.id), ref.id) for ref in module.inputs]),
            Section("Outputs", [port(name, id) for name, id in snapshot.wiring.outputs]),
            Section(
                "Operators", [line(f"{n:,}", Action(op, "search", f"op:{op}")) for op, n in operators.most_common()]
            ),
        ],
    )


def live_page(moment: Moment, pick: Pick | None) -> Page:
    """The tensors alive at a node, or at the peak."""
    snapshot = moment.side(pick.side) if pick else moment.after
    memory = snapshot.measured()
    if pick is None or memory.live(pick.id) is None:
        snapshot, memory = moment.after, moment.after.measured()
        pick = Pick(AFTER, memory.peak_node)
    alive, live = memory.alive(pick.id), memory.live(pick.id) or memory.peak
    facts = [
        line("at", node_link(snapshot, pick.side, pick.id)),
        line("peak", node_link(snapshot, pick.side, memory.peak_node), f": {memory.peak.as_bytes()}"),
        line("weights", memory.weights.as_bytes(), Tinted(", counted apart")),
        *_assumptions(snapshot),
    ]
    if memory.sizes.assumed and (formula := memory.formula(pick.id)) is not None:
        facts.append(line("in bytes", wording.value_text(formula).replace('"', "").replace("*", " × ")))
    return Page(
        f"{'Peak: ' * (pick.id == memory.peak_node)}{live.as_bytes()} live",
        "Nodes run in post-dfs order, and no buffer is reused.",
        [Section("", facts), Section("Live tensors, largest first", buffer_lines(snapshot, pick.side, alive))],
        lit=[Pick(pick.side, buffer.node) for buffer in alive[:_MOST_OPERANDS]],
    )


def buffer_lines(snapshot: Snapshot, side: int, buffers: Iterable[Buffer]) -> list[Line]:
    return [
        line(
            Tinted(buffer.amount.as_bytes(), "text"),
            node_link(snapshot, side, buffer.node),
            BREAK,
            Tinted(f"{_lifetime(snapshot, buffer)}, "),
            Tinted("working memory of its body" if buffer.working else wording.type_text(buffer.type, brief=True)),
        )
        for buffer in buffers
    ]


def tensor_summary(tensor: Tensor) -> str:
    """The range of a constant's elements, and how many are not finite."""
    try:
        array = tensor.array
    except PasslensError:
        return "its data is missing"
    if not array.size or not (dtypes.is_float(array.dtype) or dtypes.is_integer(array.dtype)):
        return ""
    array = array if array.dtype.kind in "iuf" else array.astype(np.float32)
    nans = int(np.count_nonzero(np.isnan(array)))
    least, most = (f"{extreme.reduce(array, axis=None).item():.4g}" for extreme in (np.fmin, np.fmax))
    return f"{least} to {most}" + f", {nans:,} NaN" * (array.dtype.kind == "f")


def _assumptions(snapshot: Snapshot) -> list[Line]:
    counted = wording.sizes_text(snapshot.measured())
    return [line("counted at", counted, " ", Action("Change…", "count_at"))] if counted else []


def _lifetime(snapshot: Snapshot, buffer: Buffer) -> str:
    nodes = buffer.order
    return f"lives {snapshot.index.get(buffer.node, '?')} to {snapshot.index.get(nodes[max(buffer.last, 0)], '?')}"


def _value(snapshot: Snapshot, pick: Pick) -> Iterator[Span]:
    node = snapshot.module.nodes[pick.id]
    if type(node.op) is Const:
        tensor = node.op.tensor
        small = tensor.type.values is not None and tensor.size <= 16
        yield from (wording.type_text(node.type), Tinted(f"  {format_bytes(tensor.nbytes)}"), BREAK)
        yield Tinted(wording.value_text(tensor.type.values) if small else tensor_summary(tensor))
    else:
        yield from (node_link(snapshot, *pick), Tinted(f"  {snapshot.measured().output(pick.id).as_bytes()}"), BREAK)
        yield Tinted(wording.type_text(node.type))
    for each in _quantisation(node.type):
        yield from (BREAK, Tinted(each))


def _quantisation(type_: Type) -> list[str]:
    return [wording.quantisation_text(type_.quant)] if isinstance(type_, TensorType) and type_.quant else []


def _output(snapshot: Snapshot, pick: Pick) -> Iterator[Line]:
    node, memory = snapshot.module.nodes[pick.id], snapshot.measured()
    if node.value_name and node.value_name != wording.node_name(node):
        yield line("name", wording.elide_start(node.value_name, 190))
    yield line("type", wording.type_text(node.type))
    yield from (line("quantised", each) for each in _quantisation(node.type))
    if isinstance(node.type, TensorType) and node.type.values and type(node.op) is not Var:
        yield line("value", wording.value_text(node.type.values))
    buffer = memory.buffer(pick.id)
    yield line("size", memory.output(pick.id).as_bytes(), Tinted(f"  {_lifetime(snapshot, buffer)}" if buffer else ""))
    readers = snapshot.wiring.readers(pick.id)
    for number, reader in enumerate(readers):
        yield line("" if number else "read by", node_link(snapshot, pick.side, reader))


def _history(moment: Moment, pick: Pick) -> Iterator[Line]:
    snapshot = moment.side(pick.side)
    history = history_of(moment.run, pick.id, snapshot.step, snapshot.module)
    for number, origin in enumerate(each for each in history.origins if history.past and not each.is_const):
        yield line("" if number else "from", Action(wording.elide(str(origin), 230), "visit", f"0:{origin.id}:0"))
    if not history.past:
        yield line("#0", "as loaded")
    for event in history.events:
        what = f"will be {event.what}" if event.step > history.step else event.what
        yield line(step_link(event.step), f"{what} by ", Tinted(event.rule, "text", True))
