"""The page on the whole model, which stands in where there is no node or rewrite to speak of."""

from __future__ import annotations

from collections import Counter

from passlens.engine.ir.faults import Fault, faults
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Tinted, line, node_link
from passlens.engine.view.pages.tensors import counted_at
from passlens.engine.view.steps.faulty import card_of
from passlens.engine.view.steps.origin_file import flatbuffer_format
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment


def model_page(moment: Moment) -> Page:
    snapshot = moment.after
    module, memory = snapshot.module, snapshot.measured()
    operators = Counter(node.op.label for node in module.nodes.values() if is_counted(node))
    format = flatbuffer_format(moment.run)
    facts = [
        line("nodes", f"{snapshot.node_count:,}"),
        *([line("format", format)] if format else []),
        line("ONNX opset" if format else "opset", f"{module.info.opset}  ", Action("Change…", "set_opset")),
        line("target", moment.run.recipe.target or "none", "  ", Action("Change…", "set_target")),
        line("weights", memory.weights.as_bytes()),
        line("peak", Action(memory.peak.as_bytes(), "peak")),
        line("work", snapshot.costs()[module.main.id].flops.as_flops()),
        *counted_at(snapshot),
    ]

    def fault(each: Fault) -> Line:
        return line("", node_link(snapshot, AFTER, card_of(module, each.id)), BREAK, Tinted(each.reason, "bad"))

    return Page(
        moment.run.title,
        "Select a node to inspect it.",
        [
            Section("Faults", list(map(fault, faults(module)))),
            Section("", facts),
            *ports(snapshot),
            Section(
                "Operators", [line(f"{n:,}", Action(op, "search", f"op:{op}")) for op, n in operators.most_common()]
            ),
        ],
    )


def ports(snapshot: Snapshot) -> list[Section]:
    """The model's inputs and outputs."""
    module = snapshot.module

    def port(name: str, id: int) -> Line:
        link = Action(wording.elide(name, 250), "reveal", Pick(AFTER, id))
        return line("", link, BREAK, Tinted(wording.type_text(module.nodes[id].type)))

    return [
        Section("Inputs", [port(snapshot.title(ref.id), ref.id) for ref in module.inputs]),
        Section("Outputs", [port(name, id) for name, id in snapshot.wiring.outputs]),
    ]
