"""Small changes to a model, which turn a match into a near miss. Many leave it invalid, and those are thrown away."""

import math

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from fuzz.arithmetic import BINARY, COMPARISONS, REDUCTIONS, UNARY

#: Random numbers in the place of a shape would only make the model fail.
_FREED = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8)
_KIN = (UNARY, BINARY, COMPARISONS, REDUCTIONS, ("MaxPool", "AveragePool"), ("Squeeze", "Unsqueeze"))


def reads(node):
    """The names that a node reads, in its subgraphs too."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in reads(each))]


def _made(graph):
    return [name for node in graph.node for name in node.output if name]


def expose_inner_value(model, rng):
    name = rng.choice(_made(model.graph) * 4 + [each.name for each in (*model.graph.input, *model.graph.initializer)])
    if name not in [output.name for output in model.graph.output]:
        model.graph.output.add(name=name)


def expose_shape(model, rng):
    name = rng.choice(_made(model.graph))
    model.graph.node.append(helper.make_node("Shape", [name], [f"{name}_shape"]))
    model.graph.output.add(name=f"{name}_shape")


def swap_operator(model, rng):
    node = rng.choice(model.graph.node)
    node.op_type = rng.choice(next((kin for kin in _KIN if node.op_type in kin), [node.op_type]))


def swap_operands(model, rng):
    node = rng.choice([node for node in model.graph.node if len(node.input) > 1])
    node.input[:2] = node.input[1], node.input[0]


def rewire(model, rng):
    at = rng.randrange(len(model.graph.node))
    node, earlier = model.graph.node[at], [each.output[0] for each in model.graph.node[:at]]
    node.input[rng.choice([0, 0, len(node.input) - 1])] = rng.choice(earlier + [x.name for x in model.graph.input])


def insert_node(model, rng):
    at = rng.randrange(len(model.graph.node))
    node = model.graph.node[at]
    name = f"{node.output[0]}_in"
    model.graph.node.insert(at, helper.make_node(rng.choice(UNARY[:8]), node.input[:1], [name]))
    node.input[0] = name


def change_attribute(model, rng):
    attribute = rng.choice([each for node in model.graph.node for each in node.attribute if each.name != "to"])
    if attribute.type == AttributeProto.INT:
        attribute.i = rng.choice([0, 1, -1, 2] if attribute.name == "axis" else [0, 1])
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f *= rng.choice([0.5, 2, 1.01])
    elif attribute.type == AttributeProto.INTS:
        attribute.ints[:] = rng.sample(list(attribute.ints), len(attribute.ints))


def change_constant(model, rng):
    tensor = rng.choice(model.graph.initializer)
    array = numpy_helper.to_array(tensor).copy()
    if array.dtype.kind == "f" and rng.random() < 0.3:
        array = array.reshape(rng.choice([(1, *array.shape), (*array.shape, 1), array.shape[::-1], (-1,)]))
    elif array.dtype.kind == "f":
        value = rng.choice([0, 1, -1, 2, array.flat[0] * 1.01, -array.flat[0], math.inf, -math.inf, math.nan])
        array.flat[rng.choice([slice(None), rng.randrange(array.size)])] = value
    elif array.dtype.kind == "i":
        array.flat[rng.randrange(array.size)] = rng.choice([0, 1, -1, 2, -2, 3])
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def free_constant(model, rng):
    """It becomes the default of an input."""
    tensor = rng.choice([each for each in model.graph.initializer if each.data_type in _FREED or not each.dims])
    model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def freeze_input(model, rng):
    value = rng.choice(model.graph.input)
    tensor = value.type.tensor_type
    shape = [dim.dim_value if dim.HasField("dim_value") else 5 for dim in tensor.shape.dim]
    array = np.random.default_rng(rng.getrandbits(32)).normal(0, 2, shape)
    array = array.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    model.graph.input.remove(value)


def open_size(model, rng):
    dim = rng.choice([dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim if 0 < dim.dim_value < 10])
    dim.dim_param = f"{rng.choice('du')}{dim.dim_value}"


def name_size_like_an_expression(model, rng):
    """As torch's exporter does. The name promises nothing."""
    dims = [dim for x in model.graph.input for dim in x.type.tensor_type.shape.dim if dim.dim_param]
    old, other = (dim.dim_param for dim in rng.sample(dims, 2))
    new = rng.choice([f"2*{other}", f"{other} + 1", f"{other} + 2", f"{other}*{other}"])
    for dim in dims:
        dim.dim_param = new if dim.dim_param == old else dim.dim_param


def change_element_type(model, rng):
    code = rng.choice([TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64])
    for tensor in (value.type.tensor_type for value in model.graph.input):
        tensor.elem_type = code if tensor.elem_type == TensorProto.FLOAT else tensor.elem_type
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(code))
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_opset(model, rng):
    model.opset_import[0].version = rng.randint(9, 24)


def constants_as_nodes(model, rng):
    graph = model.graph
    for tensor in [each for each in graph.initializer if each.name not in [x.name for x in graph.input]]:
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
        graph.initializer.remove(tensor)


def shadow_outer_name(model, rng):
    """A value of a subgraph takes the name of one that is made after it, or a parameter that of one before it."""
    graph = model.graph
    at, inner = rng.choice([(at, a.g) for at, node in enumerate(graph.node) for a in node.attribute if a.g.node])
    old, new = rng.choice(_made(inner)), rng.choice(graph.node[rng.randrange(at, len(graph.node))].output)
    if inner.input and rng.random() < 0.5:
        old, new = rng.choice(inner.input).name, rng.choice(graph.input).name
    for value in (*inner.input, *inner.output):
        value.name = new if value.name == old else value.name
    for names in (each for node in inner.node for each in (node.input, node.output)):
        names[:] = [new if name == old else name for name in names]


def _cut_out(graph, rng):
    """Removes a run of nodes. Returns where it was, the nodes, and those of their values that are needed after it."""
    start = rng.randrange(len(graph.node))
    end = rng.randint(start + 1, len(graph.node))
    nodes = list(onnx.GraphProto(node=graph.node[start:end]).node)
    needed = {name for node in graph.node[end:] for name in reads(node)} | {each.name for each in graph.output}
    del graph.node[start:end]
    return start, nodes, [name for node in nodes for name in node.output if name in needed]


def move_into_function(model, rng):
    if model.opset_import[0].version < 9:  # older than functions, and its Constant makes only floats
        return
    at, nodes, results = _cut_out(model.graph, rng)
    outer = {*_made(model.graph), *(each.name for each in (*model.graph.input, *model.graph.initializer))}
    parameters, name = sorted({name for node in nodes for name in reads(node)} & outer), f"F{len(model.functions)}"
    if not model.functions:
        model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.append(helper.make_function("local", name, parameters, results, nodes, model.opset_import))
    model.graph.node.insert(at, helper.make_node(name, parameters, results, domain="local"))


def move_into_branches(model, rng):
    """Both branches use the same names, and one has another operator somewhere."""
    at, nodes, results = _cut_out(model.graph, rng)
    then = helper.make_graph(nodes, "branch", [], [onnx.ValueInfoProto(name=name) for name in results])
    other = onnx.ModelProto(graph=then)
    swap_operator(other, rng)
    condition, outer = f"if_{results[0]}", [f"{name}_out" for name in results]
    if rng.random() < 0.5:
        model.graph.input.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
    else:
        model.graph.initializer.append(numpy_helper.from_array(np.array(rng.random() < 0.5), condition))
    model.graph.node.insert(at, helper.make_node("If", [condition], outer, then_branch=then, else_branch=other.graph))
    for copy, name in zip(outer, results, strict=True):
        model.graph.node.insert(at + 1, helper.make_node("Identity", [copy], [name]))


MUTATIONS = (
    *[expose_inner_value, change_constant, expose_shape] * 3,
    *[swap_operator, change_attribute, open_size] * 2,
    swap_operands, rewire, insert_node, free_constant, freeze_input, change_element_type, change_opset,
    constants_as_nodes, move_into_function, move_into_branches, name_size_like_an_expression, shadow_outer_name,
)  # fmt: skip
