"""The Model tab: what the file says of itself, and what the model's weights come to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from passlens.engine.analysis.amounts import format_bytes
from passlens.engine.ir import Const, Ref, dtypes
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.model import ports
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Tinted, line
from passlens.engine.view.steps.origin_file import description_of, flatbuffer_format
from passlens.engine.view.steps.picks import AFTER, Pick, Port, Probe
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.tabs import PAGES, Focus

_LARGEST = 8
_UNREAD = "The file's own details are not shown, since it has changed, or this is a saved run."


def _is_first_or_last(focus: Focus) -> bool:
    return focus.moment.after.step in (0, len(focus.moment.run))


@PAGES.tab("Model", place=6, follows=Change(0), in_report=_is_first_or_last)
def model_tab(focus: Focus) -> Page:
    run, snapshot = focus.moment.run, focus.moment.after
    snapshot.measured()
    about = description_of(run)
    weights = [snapshot.module[id] for id, node in snapshot.module.nodes.items() if isinstance(node.op, Const)]
    signatures = [
        line("", Action(key, "signature", key), BREAK, Tinted(f"{', '.join(inputs)} → {', '.join(outputs)}"))
        for key, inputs, outputs in about.signatures
    ]
    builtins = [line(f"{count:,}", name) for name, count in Counter(about.builtin_counts).most_common()]
    when = f"at step {snapshot.step:,}" if snapshot.step else "as loaded"
    return Page(
        run.title,
        _UNREAD if flatbuffer_format(run) and not about.facts else "",
        [
            Section("", [line(name, value) for name, value in (("format", about.format), *about.facts)]),
            Section("Metadata", [line("", Tinted(key), BREAK, value) for key, value in about.metadata]),
            Section("Signatures", signatures),
            Section(f"Weights {when}", list(_by_type(weights))),
            Section("Largest weights", list(_largest(snapshot, weights))),
            *ports(snapshot),
            Section("Builtins in the file", builtins),
        ],
    )


def _by_type(weights: list[Ref]) -> Iterator[Line]:
    tensors = Counter[str]()
    elements = Counter[str]()
    sizes = Counter[str]()
    for tensor in (each.tensor for each in weights):
        kind = dtypes.short_name(tensor.dtype)
        tensors[kind] += 1
        elements[kind] += tensor.size
        sizes[kind] += tensor.nbytes
    yield line("parameters", f"{elements.total():,}", Tinted(f"  {format_bytes(sizes.total())}"))
    for kind, size in sizes.most_common():
        counted = f"{elements[kind]:,} in {wording.count(tensors[kind], 'tensor')}"
        yield line(kind, format_bytes(size), BREAK, Tinted(counted))


def _largest(snapshot: Snapshot, weights: list[Ref]) -> Iterator[Line]:
    for weight in sorted(weights, key=lambda each: -each.tensor.nbytes)[:_LARGEST]:
        reader = min(weight.users, key=lambda user: user.id)
        probe = Probe(Pick(AFTER, reader.id), Port(True, reader.node.inputs.index(weight.id)))
        link = Action(wording.elide_start(snapshot.title(weight.id), 170), "show_value", probe)
        yield line(
            Tinted(format_bytes(weight.tensor.nbytes), "text"), link, BREAK, Tinted(wording.type_text(weight.type))
        )
