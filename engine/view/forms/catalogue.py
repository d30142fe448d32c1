"""The edits that can be made by mouse: what each is called, where it applies, and its form."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from passlens.engine.ir import TensorType
from passlens.engine.view.forms import ends, nodes
from passlens.engine.view.forms.site import Draft, EditSite

_INNER = "inner values that lie outside any branch or loop"


class EditKind(NamedTuple):
    """One entry of the Edit menu."""

    title: str
    draft: Callable[[EditSite], Draft]
    #: Whether a right click on the site offers it.
    suits: Callable[[EditSite], object]
    #: What must be selected for it. Without that, it is about the whole model.
    needs: str = ""


def _at_the_inputs(site: EditSite) -> bool:
    return not site.refs or site.is_input


def _at_the_outputs(site: EditSite) -> bool:
    return not site.refs or site.is_output


def _is_tensor_input(site: EditSite) -> bool:
    return site.is_input and isinstance(site.ref.type, TensorType)


def _are_inner_values(site: EditSite) -> bool:
    return site.are_values and not site.is_input and not site.is_output


# fmt: off
EDITS = {
    "attributes": EditKind("Change attributes", nodes.attributes,
                           lambda s: s.is_call and nodes.plain_attributes(s.ref.op), "one node that has attributes"),
    "operator": EditKind("Replace the operator", nodes.operator, lambda s: s.is_call, "one node"),
    "constants": EditKind("Set a constant", nodes.constants,
                          lambda s: len(s.refs) == 1 and nodes.constants_of(s.ref), "one node that reads a constant"),
    "bypass": EditKind("Bypass", nodes.bypass, lambda s: s.is_call and s.ref.op.outputs == 1 and s.ref.operands,
                       "one node with one result"),
    "insert": EditKind("Insert a node after", nodes.insert, lambda s: s.is_value, "one value outside any branch"),
    "rename": EditKind("Rename", nodes.rename, lambda s: s.is_value or (s.is_call and s.ref.node.name), "one value"),
    "expose": EditKind("Make an output", ends.expose, _are_inner_values, _INNER),
    "up_to": EditKind("Extract up to here", ends.extract_up_to, _are_inner_values, _INNER),
    "from": EditKind("Extract from here", ends.extract_from, _are_inner_values, _INNER),
    "extract": EditKind("Extract the selection", ends.extract_selection,
                        lambda s: any(ref.op.computes for ref in s.refs), "the nodes to keep"),
    "bind": EditKind("Bind to a constant", ends.bind, _is_tensor_input, "an input"),
    "type": EditKind("Change the input's type", ends.input_type, _is_tensor_input, "an input"),
    "layout": EditKind("Change the input's layout", ends.input_layout,
                       lambda s: _is_tensor_input(s) and (s.ref.tensor_type.rank or 0) > 1, "an input that has axes"),
    "free_size": EditKind("Free a size", ends.free_size, lambda s: s.is_input and ends.fixed_axes(s.refs),
                          "an input that has a fixed size"),
    "free_batch": EditKind("Free the batch", ends.free_batch,
                           lambda s: _at_the_inputs(s) and ends.fixed_axes(s.module.inputs)),
    "inputs": EditKind("Reorder or drop inputs", ends.select_inputs,
                       lambda s: _at_the_inputs(s) and len(s.inputs) > 1),
    "outputs": EditKind("Reorder or drop outputs", ends.select_outputs,
                        lambda s: _at_the_outputs(s) and len(s.outputs) > 1),
    "prepend": EditKind("Put a model before", ends.prepend, _at_the_inputs),
    "append": EditKind("Put a model after", ends.append, _at_the_outputs),
}
# fmt: on
