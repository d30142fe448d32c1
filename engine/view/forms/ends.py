"""The forms of edits to a model's inputs and outputs."""

from __future__ import annotations

import os
from collections.abc import Sequence

from passlens.engine.errors import PassError
from passlens.engine.ir import Item, Ref, TupleType, dtypes
from passlens.engine.ir.module import post_order, reachable
from passlens.engine.passes.editing.composing import Append, Prepend
from passlens.engine.passes.editing.cutting import Expose, Extract
from passlens.engine.passes.editing.freeing import FreeBatch, FreeSize
from passlens.engine.passes.editing.signature import (
    BindInput,
    SelectInputs,
    SelectOutputs,
    SetInputLayout,
    SetInputType,
)
from passlens.engine.rewrite import Pass
from passlens.engine.view import wording
from passlens.engine.view.forms.form import Answer, Field
from passlens.engine.view.forms.site import Draft, EditSite, ordered

_LAYOUTS = {2: ("NC", "CN"), 3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def expose(site: EditSite) -> Draft:
    field = ordered("values", "Values", site.values(reversed(site.refs)))
    return Draft("They follow the model's own outputs.", [field], lambda each: [Expose(values=each.values["values"])])


def _extract(site: EditSite, inputs: Sequence[str], outputs: Sequence[str]) -> Draft:
    def passes(answer: Answer) -> Sequence[Pass]:
        if not answer.values["outputs"]:
            raise PassError("a model needs at least one output")
        return [Extract(inputs=answer.values["inputs"], outputs=answer.values["outputs"])]

    fields = [ordered("inputs", "Inputs", inputs, site.inputs), ordered("outputs", "Outputs", outputs, site.outputs)]
    return Draft("Only what lies between the ticked values stays.", fields, passes)


def _inputs_needed(site: EditSite, results: Sequence[Ref], cut: Sequence[Ref] = ()) -> list[str]:
    ends = {ref.id for ref in cut}
    needed = set(
        post_order({id: node for id, node in site.module.nodes.items() if id not in ends}, [r.id for r in results])
    )
    return [ref.node.value_name for ref in site.module.inputs if ref.id in needed and not ref.has_default]


def extract_up_to(site: EditSite) -> Draft:
    return _extract(site, _inputs_needed(site, site.refs), site.values(reversed(site.refs)))


def extract_from(site: EditSite) -> Draft:
    reached = reachable((ref.id for ref in site.refs), site.module.users.__getitem__)
    outputs = {name: ref for name, ref in site.surgery.outputs if ref.id in reached} or dict(site.surgery.outputs)
    inputs = [*site.values(reversed(site.refs)), *_inputs_needed(site, [*outputs.values()], site.refs)]
    return _extract(site, [*dict.fromkeys(inputs)], [*outputs])


def extract_selection(site: EditSite) -> Draft:
    """The selected nodes and all between them, so that the first and the last node of a block stand for it."""
    chosen = [ref.id for ref in site.refs]
    between = set(site.module.post_order(chosen)).intersection(reachable(chosen, site.module.users.__getitem__))
    ids = {id for id in between if site.module.nodes[id].inputs}
    ids |= {user.id for id in ids for user in site.module[id].users if isinstance(user.op, Item)}
    ids |= {ref.node.inputs[0] for ref in site.refs if isinstance(ref.op, Item)}
    inside = [ref for ref in site.module if ref.id in ids]
    read = (each for ref in inside for each in ref.operands if each.id not in ids and not each.is_const)
    left = (ref for ref in inside if not isinstance(ref.type, TupleType) and any(u.id not in ids for u in ref.users))
    return _extract(site, site.values(read), site.values(left))


def select_inputs(site: EditSite) -> Draft:
    note = "An input that is not ticked is dropped. No output may need it."
    return Draft(note, [ordered("names", "Inputs", site.inputs)], lambda each: [SelectInputs(**each.values)])


def select_outputs(site: EditSite) -> Draft:
    note = "An output that is not ticked is dropped."
    return Draft(note, [ordered("names", "Outputs", site.outputs)], lambda each: [SelectOutputs(**each.values)])


def _described(site: EditSite) -> str:
    return f"{site.value} is {wording.type_text(site.ref.type)}."


def bind(site: EditSite) -> Draft:
    hint = "its default" if site.ref.has_default else "a number or nested lists"
    return Draft(
        f"{_described(site)} The value is broadcast to that shape.",
        [Field("value", "Value", hint=hint)],
        lambda answer: [BindInput(input=site.value, value=answer.literal("value"))],
    )


def input_type(site: EditSite) -> Draft:
    return Draft(
        f"{_described(site)} The model will cast the new type to the old one.",
        [Field("to", "Element type", dtypes.short_name(site.ref.dtype), "choice", [*dtypes.SHORT_NAMES])],
        lambda answer: [SetInputType(input=site.value, to=answer.text("to"))],
    )


def input_layout(site: EditSite) -> Draft:
    shape = site.ref.shape
    orders = _LAYOUTS.get(len(shape), ("", ""))
    are_channels_last = len(shape) > 2 and shape[-1] in (1, 3, 4) and shape[1] not in (1, 3, 4)
    old, new = orders[::-1] if are_channels_last else orders
    return Draft(
        f"{_described(site)} Give one letter for each axis. The model will transpose the new order to the old one.",
        [Field("old", "It is", old, choices=orders), Field("new", "It becomes", new, choices=orders)],
        lambda answer: [SetInputLayout(input=site.value, old=answer.text("old"), new=answer.text("new"))],
    )


def fixed_axes(refs: Sequence[Ref]) -> list[tuple[str, int, int]]:
    """The input, the axis and the size of each axis that could be freed."""
    shapes = {ref.node.value_name: getattr(ref.type, "shape", None) or () for ref in refs if not ref.has_default}
    axes = ((name, axis, size) for name, shape in shapes.items() for axis, size in enumerate(shape))
    return [(name, axis, size) for name, axis, size in axes if isinstance(size, int) and size]


def free_batch(site: EditSite) -> Draft:
    batched = [name for name, axis, _ in fixed_axes(site.module.inputs) if axis == 0]

    def passes(answer: Answer) -> Sequence[Pass]:
        if not (names := answer.values["inputs"]):
            raise PassError("tick the inputs that have the batch")
        given = () if names == batched else names
        return [FreeBatch(inputs=given, axis=answer.literal("axis"), size=answer.text("size"))]

    fields = [
        Field("inputs", "Inputs", batched, "list", site.inputs),
        Field("axis", "Axis", "0"),
        Field("size", "Name", "batch"),
    ]
    return Draft("Shapes and constants that have the batch size baked in are repaired.", fields, passes)


def free_size(site: EditSite) -> Draft:
    axes = {f"{name}, axis {axis}: {size}": (name, axis, size) for name, axis, size in fixed_axes(site.module.inputs)}
    own = fixed_axes(site.refs)
    likely = max(own, key=lambda each: (each[1] > 0, each[2]))[1:]

    def passes(answer: Answer) -> Sequence[Pass]:
        chosen = {axes[label][0]: axes[label][1] for label in answer.values["axes"]}
        if not chosen or len(chosen) < len(answer.values["axes"]):
            raise PassError("tick one axis of each input that has the size")
        return [FreeSize(axes=chosen, size=answer.text("size"))]

    alike = [label for label, each in axes.items() if each[1:] == likely]
    fields = [Field("axes", "Axes", alike, "list", [*axes]), Field("size", "Name", "length")]
    return Draft("The ticked axes become one open size. What has it baked in is repaired.", fields, passes)


def _composition(kind: type[Prepend | Append], note: str) -> Draft:
    def passes(answer: Answer) -> Sequence[Pass]:
        pairs = [each.rpartition("=") for each in answer.text("connect").split(",") if each.strip()]
        connect = {name.strip(): source.strip() for name, _, source in pairs}
        if "" in connect:
            raise PassError("write each connection as input=output")
        return [kind(model=os.path.expanduser(answer.text("model")), connect=connect or None)]

    fields = [
        Field("model", "Model", kind="file", hint="a file, or IR text"),
        Field("connect", "Connect", hint="in order; or input=output, …"),
    ]
    return Draft(note, fields, passes)


def prepend(site: EditSite) -> Draft:
    return _composition(Prepend, f"Its outputs feed these inputs: {_listed(site.inputs)}.")


def append(site: EditSite) -> Draft:
    return _composition(Append, f"Its inputs get these outputs: {_listed(site.outputs)}.")


def _listed(names: Sequence[str]) -> str:
    return wording.elide(", ".join(names), 700)
