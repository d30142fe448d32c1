"""The forms of edits to one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

from passlens.engine.errors import PassError
from passlens.engine.ir import OPERATORS, Operator, Ref
from passlens.engine.ir.type_hints import attribute_types, describe
from passlens.engine.ops import Foreign
from passlens.engine.passes.editing.arguments import NOT_PLAIN, literal_text, plain, small_value
from passlens.engine.passes.editing.nodes import Bypass, Insert, SetAttribute, SetConstant, SetOperator
from passlens.engine.passes.editing.renaming import Rename
from passlens.engine.rewrite import Pass
from passlens.engine.view import wording
from passlens.engine.view.forms.form import Answer, Field
from passlens.engine.view.forms.site import Draft, EditSite
from passlens.engine.view.operators import operand_name

_MOST_SHOWN = 64  # elements
#: The attributes that passes keep in step with other nodes. They are shown only where they are set.
_INTERNAL = {"activation", "quant", "outputs", "layout", "weight_layout"}
_ALL_READERS = "all its readers"


def plain_attributes(op: Operator) -> dict[str, Any]:
    """The attributes that can be typed into a field, with their values."""
    values = {} if isinstance(op, Foreign) else {name: plain(getattr(op, name)) for name in op.defaults}
    hidden = _INTERNAL - op.attrs.keys()
    return {name: value for name, value in values.items() if value is not NOT_PLAIN and name not in hidden}


def attributes(site: EditSite) -> Draft:
    op, hints = site.ref.op, attribute_types(type(site.ref.op))
    old = plain_attributes(op)
    fields = [
        Field(name, name, _shown(value), choices=_suggestions(hints[name]), hint=describe(hints[name]))
        for name, value in old.items()
    ]

    def passes(answer: Answer) -> Sequence[Pass]:
        edited = (field.name for field in fields if answer.text(field.name) != field.value)
        new = {name: answer.literal(name) if answer.text(name) else plain(op.defaults[name]) for name in edited}
        if missing := [name for name, value in new.items() if value is NOT_PLAIN]:
            raise PassError(f"{op.name} needs a value for {missing[0]}")
        if len(new) > 1 and op.attrs.keys() <= old.keys():  # they may only have a type together
            kept = {name: old[name] for name in op.attrs}
            return [SetOperator(node=site.node, operator=op.name, attributes=kept | new)]
        return [SetAttribute(node=site.node, attribute=name, value=value) for name, value in new.items()]

    return Draft(f"{site.ref}. An empty field stands for the default.", fields, passes)


def _shown(value: Any) -> str:
    return "" if value is None or value == "" else literal_text(value)


def _suggestions(hint: Any) -> list[str]:
    return [*map(_shown, (True, False) if hint is bool else get_args(hint) if get_origin(hint) is Literal else ())]


def _operator_fields(name: str = "", attributes: str = "") -> list[Field]:
    names = sorted(name for name, kind in OPERATORS.items() if kind.computes and not issubclass(kind, Foreign))
    return [
        Field("operator", "Operator", name, choices=names, hint="such as Relu"),
        Field("attributes", "Attributes", attributes, hint="such as alpha=0.5, axis=1"),
    ]


def operator(site: EditSite) -> Draft:
    def passes(answer: Answer) -> Sequence[Pass]:
        given = answer.keywords("attributes") or None
        return [SetOperator(node=site.node, operator=answer.text("operator"), attributes=given)]

    op = site.ref.op
    own = ", ".join(f"{name}={literal_text(value)}" for name, value in plain_attributes(op).items() if name in op.attrs)
    return Draft(f"{site.ref} keeps its operands.", _operator_fields(op.label, own), passes)


def constants_of(ref: Ref) -> dict[int, Ref]:
    """The constant operands of a node by position, or the constant that it is."""
    operands = [ref] if ref.is_const else ref.inputs
    return {position: each for position, each in enumerate(operands) if each and each.is_const}


def constants(site: EditSite) -> Draft:
    fields, refs = list[Field](), dict[str, Ref]()
    for position, ref in constants_of(site.ref).items():
        if ref not in refs.values():
            value, refs[str(position)] = small_value(ref, _MOST_SHOWN), ref
            shared = f", read by {ref.user_count} nodes" if ref.user_count > 1 else ""
            text, label = (
                "" if value is NOT_PLAIN else literal_text(value),
                _operand_label(site, position, ref) + shared,
            )
            fields.append(Field(str(position), label, text, hint="stays as it is"))

    def passes(answer: Answer) -> Sequence[Pass]:
        edited = (field.name for field in fields if answer.text(field.name) not in ("", field.value))
        return [SetConstant(constant=site.values([refs[name]])[0], value=answer.literal(name)) for name in edited]

    return Draft(f"{site.ref}. Give nested lists, or one number for all elements.", fields, passes)


def _operand_label(site: EditSite, position: int, ref: Ref) -> str:
    role = "" if site.ref.is_const else f"{position} · {operand_name(site.ref.op, position)}: "
    name = wording.elide_start(ref.node.value_name or ref.op.label, 150)
    return f"{role}{name} ({wording.type_text(ref.type)})"


def bypass(site: EditSite) -> Draft:
    operands = [(position, ref) for position, ref in enumerate(site.ref.inputs) if ref]
    positions = {_operand_label(site, position, ref): position for position, ref in operands}
    first = min(operands, key=lambda each: (each[1].is_const, each[1].type != site.ref.type))
    field = Field("operand", "Operand", _operand_label(site, *first), "choice", [*positions])
    return Draft(
        f"{site.ref} is removed, and its readers get this operand.",
        [field],
        lambda answer: [Bypass(node=site.node, operand=positions[answer.values["operand"]])],
    )


def insert(site: EditSite) -> Draft:
    readers = [site.surgery.name_of_node(user) for user in site.ref.users if user.op.computes]
    operands = Field("operands", "More operands", hint="numbers, lists or names of values, such as 0, 6")
    before = Field("before", "For", _ALL_READERS, "choice", [_ALL_READERS, *readers])

    def passes(answer: Answer) -> Sequence[Pass]:
        reader = answer.values["before"]
        edit = Insert(
            after=site.value,
            operator=answer.text("operator"),
            operands=answer.literals("operands"),
            attributes=answer.keywords("attributes") or None,
            before="" if reader == _ALL_READERS else reader,
        )
        return [edit]

    note = f"The new node reads {site.value}, which is {wording.type_text(site.ref.type)}."
    return Draft(note, [*_operator_fields(), operands, before], passes)


def rename(site: EditSite) -> Draft:
    node = site.ref.node
    old = {"value": site.value} if site.is_value else {}
    if node.name and node.name not in site.surgery.values:  # or else Rename would take the value
        old["node"] = node.name
    role = "Input" if site.is_input else "Output" if site.is_output else "Value"
    fields = [Field(kind, role if kind == "value" else "Node", name) for kind, name in old.items()]

    def passes(answer: Answer) -> Sequence[Pass]:
        return [Rename(old=name, new=answer.text(kind)) for kind, name in old.items() if answer.text(kind) != name]

    return Draft(str(site.ref), fields, passes)
