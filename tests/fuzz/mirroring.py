"""Each edit, done again on a specimen with onnx's own messages. That gives the results to expect of an edited run."""

import copy

import numpy as np
from onnx import helper, numpy_helper

from fuzz.sketch import code
from fuzz.specimens import settled, without_dead_nodes
from passlens import engine
from passlens.engine.passes.editing.base import ChangeOfMeaning, Edit


class NoMirror(Exception):
    """Nothing independent says what the edited model must give."""


def mirrored(specimen, run):
    """The specimen after the edits that `run` has made."""
    edits, is_rewritten = [], False
    for record in filter(lambda each: each.steps, run.passes):
        if isinstance(record.pass_, Edit):
            edits.append((record, is_rewritten))
        is_rewritten |= not isinstance(record.pass_, Edit) or record.name in ("Bypass", "Insert")  # these move names
    for record, is_rewritten in edits:
        edit, model, feeds = record.pass_, copy.deepcopy(specimen.model), [dict(each) for each in specimen.feeds]
        if isinstance(edit, ChangeOfMeaning) and is_rewritten:  # it acts on what the rewrites have left
            model = engine.to_onnx(run.module_at(record.end))
        elif edit.name in _MIRRORS:
            _MIRRORS[edit.name](edit, model, feeds)
        else:
            raise NoMirror
        if not (specimen := settled(model, feeds)):
            raise NoMirror
    return specimen


def _set_outputs(model, names):
    del model.graph.output[:]
    for name in names:
        model.graph.output.add(name=name)


def _maker(model, name):
    return _only([node for node in model.graph.node if name in node.output])


def _only(found):
    if len(found) != 1:
        raise NoMirror
    return found[0]


def _input(model, name):
    return _only([each for each in model.graph.input if each.name == name])


def _graphs(graph):
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)


def _redirect(model, old, new, fields=("input",)):
    for graph in _graphs(model.graph):
        for names in (getattr(node, field) for node in graph.node for field in fields):
            names[:] = [new if name == old else name for name in names]
        for output in graph.output if graph is not model.graph else ():
            output.name = new if output.name == old else output.name


def _extract(edit, model, feeds):
    outputs = edit.outputs or [each.name for each in model.graph.output]
    for name in edit.inputs or ():
        if name in feeds[0]:
            continue
        _set_outputs(model, [name])
        if not (inner := settled(model, feeds)) or len(inner.feeds) < len(feeds):
            raise NoMirror
        for feed, values in zip(feeds, inner.expected, strict=True):
            feed[name] = values[name]
        made = _maker(model, name).output
        made[:] = [f"{name}_unread" if each == name else each for each in made]
        model.graph.input.append(helper.make_tensor_value_info(name, code(feed[name].dtype), [None] * feed[name].ndim))
    _set_outputs(model, outputs)
    inputs = copy.deepcopy(list(model.graph.input))
    without_dead_nodes(model)
    model.graph.input.extend(each for each in inputs if each not in model.graph.input)


def _expose(edit, model, feeds):
    _set_outputs(model, dict.fromkeys([*(each.name for each in model.graph.output), *edit.values]))


def _rename(edit, model, feeds):
    graph = model.graph
    for old, new in (edit.new, f"{edit.new}_once"), (edit.old, edit.new):  # rewrites may have freed the new name
        _redirect(model, old, new, ("input", "output"))
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = new if value.name == old else value.name
        for feed in (each for each in feeds if old in each):
            feed[new] = feed.pop(old)


def _bind_input(edit, model, feeds):
    """The input stays, and is fed the value."""
    if any(edit.input not in feed for feed in feeds):
        raise NoMirror
    for feed in feeds:
        feed[edit.input] = np.full_like(feed[edit.input], edit.value)


def _adapt_input(name, model, feeds, convert, op_type, **attrs):
    declared = _input(model, name)
    if any(name not in feed for feed in feeds) or any(each.name == name for each in model.graph.output):
        raise NoMirror
    for feed in feeds:
        feed[name] = convert(feed[name])
    declared.type.CopyFrom(helper.make_tensor_type_proto(code(feed[name].dtype), [None] * feed[name].ndim))
    _redirect(model, name, inner := f"{name}_{len(model.graph.node)}")
    model.graph.node.insert(0, helper.make_node(op_type, [name], [inner], **attrs))


def _set_input_type(edit, model, feeds):
    if edit.to != "f64":
        raise NoMirror
    old = _input(model, edit.input).type.tensor_type.elem_type
    _adapt_input(edit.input, model, feeds, lambda array: array.astype(float), "Cast", to=old)


def _set_input_layout(edit, model, feeds):
    _adapt_input(edit.input, model, feeds, lambda x: x.transpose(0, 2, 3, 1).copy(), "Transpose", perm=[0, 3, 1, 2])


def _insert(edit, model, feeds):
    if edit.operator != "Neg":
        raise NoMirror
    maker = _maker(model, edit.after)
    old, new = edit.after, f"{edit.after}_{len(model.graph.node)}"
    if any(each.name == old for each in model.graph.output):  # the output keeps its name
        maker.output[list(maker.output).index(old)], old, new = new, new, old
    else:
        _redirect(model, old, new)
    model.graph.node.insert(list(model.graph.node).index(maker) + 1, helper.make_node("Neg", [old], [new]))


def _replace_node(node, op_type, operands, **attrs):
    node.CopyFrom(helper.make_node(op_type, operands, [_only(node.output)], **attrs))


def _bypass(edit, model, feeds):
    _replace_node(node := _maker(model, edit.node), "Identity", node.input[:1])


def _set_operator(edit, model, feeds):
    _replace_node(node := _maker(model, edit.node), edit.operator, node.input, **(edit.attributes or {}))


def _set_constant(edit, model, feeds):
    tensor = _only([each for each in model.graph.initializer if each.name == edit.constant])
    tensor.CopyFrom(numpy_helper.from_array(np.full_like(numpy_helper.to_array(tensor), edit.value), tensor.name))


_MIRRORS = {
    "Extract": _extract,
    "Expose": _expose,
    "Rename": _rename,
    "FreeBatch": lambda edit, model, feeds: None,  # at the old size; its own verdict covers the others
    "SelectOutputs": lambda edit, model, feeds: _set_outputs(model, edit.names),
    "BindInput": _bind_input,
    "SetInputType": _set_input_type,
    "SetInputLayout": _set_input_layout,
    "Insert": _insert,
    "Bypass": _bypass,
    "SetOperator": _set_operator,
    "SetConstant": _set_constant,
}
