"""The edits that can be made by mouse: what each is called, where it applies, and its form."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from passlens.engine.ir import TensorType
from passlens.engine.view.forms import ends, nodes
from passlens.engine.view.forms.site import Draft, Site

_INNER = "inner values that lie outside any branch or loop"


class EditForm(NamedTuple):
    """One entry of the Edit menu."""

    title: str
    draft: Callable[[Site], Draft]
    #: Whether a right click on the site offers it.
    suits: Callable[[Site], object]
    #: What must be selected for it. Without that, it is about the whole model.
    needs: str = ""


def _at_the_inputs(site: Site) -> bool:
    return not site.refs or site.is_input


def _at_the_outputs(site: Site) -> bool:
    return not site.refs or site.is_output


def _is_tensor_input(site: Site) -> bool:
    return site.is_input and isinstance(site.ref.type, TensorType)


def _are_inner_values(site: Site) -> bool:
    return site.are_values and not site.is_input and not site.is_output


# fmt: off
EDITS = {
    "attributes": EditForm("Change attributes", nodes.attributes,
                           lambda s: s.is_call and nodes.plain_attributes(s.ref.op), "one node that has attributes"),
    "operator": EditForm("Replace the operator", nodes.operator, lambda s: s.is_call, "one node"),
    "constants": EditForm("Set a constant", nodes.constants,
                          lambda s: len(s.refs) == 1 and nodes.constants_of(s.ref), "one node that reads a constant"),
    "bypass": EditForm("Bypass", nodes.bypass, lambda s: s.is_call and s.ref.op.outputs == 1 and s.ref.operands,
                       "one node with one result"),
    "insert": EditForm("Insert a node after", nodes.insert, lambda s: s.is_value, "one value outside any branch or loop"),
    "rename": EditForm("Rename", nodes.rename, lambda s: s.is_value or (s.is_call and s.ref.node.name), "one value"),
    "expose": EditForm("Make an output", ends.expose, _are_inner_values, _INNER),
    "up_to": EditForm("Extract up to here", ends.extract_up_to, _are_inner_values, _INNER),
    "from": EditForm("Extract from here", ends.extract_from, _are_inner_values, _INNER),
    "extract": EditForm("Extract the selection", ends.extract_selection,
                        lambda s: any(ref.op.computes for ref in s.refs), "the nodes to keep"),
    "bind": EditForm("Bind to a constant", ends.bind, _is_tensor_input, "an input"),
    "type": EditForm("Change the input's type", ends.input_type, _is_tensor_input, "an input"),
    "layout": EditForm("Change the input's layout", ends.input_layout,
                       lambda s: _is_tensor_input(s) and (s.ref.tensor_type.rank or 0) > 1, "an input that has axes"),
    "free_size": EditForm("Free a size", ends.free_size, lambda s: s.is_input and ends.fixed_axes(s.refs),
                          "an input that has a fixed size"),
    "free_batch": EditForm("Free the batch", ends.free_batch,
                           lambda s: _at_the_inputs(s) and ends.fixed_axes(s.module.inputs)),
    "inputs": EditForm("Reorder or drop inputs", ends.select_inputs,
                       lambda s: _at_the_inputs(s) and len(s.inputs) > 1),
    "outputs": EditForm("Reorder or drop outputs", ends.select_outputs,
                        lambda s: _at_the_outputs(s) and len(s.outputs) > 1),
    "prepend": EditForm("Put a model before", ends.prepend, _at_the_inputs),
    "append": EditForm("Put a model after", ends.append, _at_the_outputs),
}
# fmt: on
