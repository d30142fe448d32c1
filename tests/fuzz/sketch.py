"""Writing ONNX models as expressions, with onnx's own helpers and nothing of ours."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

_REDUCTIONS = ("Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
#: The opset from which the operands after the first are inputs, and the attributes that they were before it.
_ONCE_ATTRIBUTES = {
    **{f"Reduce{name}": (18, ["axes"]) for name in _REDUCTIONS},
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, ["axes"])),
    "Clip": (11, ["min", "max"]),
    "Pad": (11, ["pads", "value"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
}
_schema = cache(onnx.defs.get_schema)


class Value(NamedTuple):
    name: str
    dtype: np.dtype | None
    #: In the first feed. None if onnx cannot tell.
    shape: tuple[int, ...] | None

    @property
    def rank(self):
        return len(self.shape)

    @staticmethod
    def of(name, type_):
        tensor = type_.tensor_type
        known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
        return Value(name, dtype, tuple(dim.dim_value for dim in tensor.shape.dim) if known else None)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def usual_size(dim):
    """A symbolic size is, in the first feed, the number that its name ends in, or else 3."""
    return dim if isinstance(dim, int) else int(dim[-1]) if dim[-1:].isdigit() else 3


class Sketch:
    """`g.Add(x, 1.0)` adds a node, in the spelling of the opset.

    A Python float is a constant in the type of the first tensor beside it, and ints and lists of them are int64.
    """

    def __init__(self, opset):
        self.opset, self.nodes, self.inputs, self.constants, self.count = opset, [], [], {}, 0

    def __getattr__(self, op_type):
        return partial(self.node, op_type)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def input(self, dtype, dims):
        self.inputs.append(helper.make_tensor_value_info(self.fresh("x"), code(dtype), dims))
        return Value(self.inputs[-1].name, np.dtype(dtype), tuple(map(usual_size, dims)))

    def const(self, data, dtype=None):
        array, name = np.asarray(data, dtype), self.fresh("c")
        self.constants[name] = numpy_helper.from_array(array, name)
        return Value(name, array.dtype, array.shape)

    def node(self, op_type, *operands, outputs=1, shape=None, **attrs):
        """`shape` is that of the result, where it depends on the operands' values."""
        since, names = _ONCE_ATTRIBUTES.get(op_type, (0, ()))
        if self.opset < since:
            operands, moved = operands[:1], zip(names, operands[1:], strict=False)
            attrs |= {name: value for name, value in moved if value is not None}
        if "to" in attrs:
            attrs["to"] = code(attrs["to"])
        data = operands[1:] if op_type == "Where" else operands
        like = next((each.dtype for each in data if isinstance(each, Value)), np.float32)
        values = [self._operand(each, like) for each in operands]
        names = [self.fresh("v") for _ in range(outputs)]
        node = helper.make_node(op_type, [each.name if each else "" for each in values], names, **attrs)
        self.nodes.append(node)
        types = self._infer(node, list(filter(None, values)))
        results = [Value.of(name, types.get(name, onnx.TypeProto())) for name in names]
        if shape is not None:
            results[0] = results[0]._replace(shape=tuple(shape))
        return results[0] if outputs == 1 else results

    def _operand(self, operand, like):
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.const(operand)
        return self.const(operand, like if np.size(operand) and np.asarray(operand).dtype.kind == "f" else np.int64)

    def _infer(self, node, operands):
        if any(each.dtype is None for each in operands) or any(each.HasField("g") for each in node.attribute):
            return {}
        types = {each.name: helper.make_tensor_type_proto(code(each.dtype), each.shape) for each in operands}
        data = {name: self.constants[name] for name in types if name in self.constants}
        opsets = [helper.make_opsetid("", self.opset)]
        return onnx.shape_inference.infer_node_outputs(_schema(node.op_type, self.opset), node, types, data, opsets)

    def subgraph(self, build, *likes):
        """The graph of `build`, which is given a parameter like each of `likes` and returns its results."""
        outer, self.nodes = self.nodes, []
        try:
            parameters = [like._replace(name=self.fresh("p")) for like in likes]
            results = build(*parameters)
            results = [self.Identity(each) for each in (results if isinstance(results, list) else [results])]
            return helper.make_graph(
                self.nodes, "inner", *(list(map(_declared, each)) for each in (parameters, results))
            )
        finally:
            self.nodes = outer

    def branch(self, condition, then, otherwise):
        graphs = self.subgraph(then), self.subgraph(otherwise)
        result = self.If(condition, then_branch=graphs[0], else_branch=graphs[1])
        return Value.of(result.name, graphs[0].output[0].type)

    def loop(self, trips, state, step, stacks=None):
        """`step(turn, state)` returns the next state, and any values to stack. So does this.

        `stacks`, called afterwards, gives the shape that the body declares for the last of them.
        """
        turn, going = Value("", np.dtype(np.int64), ()), Value("", np.dtype(bool), ())
        body = self.subgraph(lambda turn, going, state: [going, *step(turn, state)], turn, going, state)
        for parameter in body.input[:2]:
            parameter.type.tensor_type.shape.SetInParent()
        if stacks:
            last = body.output[-1].type
            last.CopyFrom(helper.make_tensor_type_proto(last.tensor_type.elem_type, stacks()))
        made = self.Loop(trips, np.array(True), state, body=body, outputs=len(body.output) - 1)
        pairs = zip(made if isinstance(made, list) else [made], body.output[1:], strict=True)
        return [Value.of(value.name, output.type) for value, output in pairs]

    def model(self, results):
        """The outputs have no types yet."""
        outputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(each.name for each in results)]
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, outputs, list(self.constants.values()))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def _declared(value):
    if value.dtype is None:
        return onnx.ValueInfoProto(name=value.name)
    return helper.make_tensor_value_info(value.name, code(value.dtype), None)
