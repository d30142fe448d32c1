"""Holds one operator call against ONNX Runtime."""

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from passlens.engine.execute import execute, prepare
from passlens.engine.formats.onnx import from_proto
from passlens.engine.ir import TensorType, TupleType, sizes, types
from support.oracle import assert_same, runtime_outputs


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def single_call(op_type, operands, outputs=1, opset=22, constant=(), symbolic=False, domain=None, **attrs):
    """A model of one node, and its feed. The operands at the `constant` positions are initializers.

    `domain` is the name and the version of the node's own, if that is not ONNX's.
    """
    arrays = {f"in{index}": np.asarray(array) for index, array in enumerate(operands) if array is not None}
    feed = {name: array for name, array in arrays.items() if int(name[2:]) not in constant}
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [f"{name}_{axis}" for axis in range(array.ndim)] if symbolic else array.shape,
        )
        for name, array in feed.items()
    ]
    results = [f"out{index}" for index in range(outputs)]
    names = ["" if array is None else f"in{index}" for index, array in enumerate(operands)]
    node = helper.make_node(
        op_type, names, results, **{key: value for key, value in attrs.items() if value is not None}
    )
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feed]
    graph = helper.make_graph([node], "call", inputs, [ValueInfoProto(name=name) for name in results], weights)
    opsets = [helper.make_opsetid("", opset)]
    if domain:
        graph.node[0].domain = domain[0]
        opsets.append(helper.make_opsetid(*domain))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def assert_like_runtime(op_type, operands, tolerance=1e-4, sized=True, **options):
    """The values are ONNX Runtime's, and the inferred types are the executed ones, with fixed and symbolic sizes.

    `sized` says that inference must find every size when those of the operands are fixed.
    """
    model, feed = single_call(op_type, operands, **options)
    want = runtime_outputs(model, feed)
    for symbolic in (False, True):
        module = from_proto(single_call(op_type, operands, symbolic=symbolic, **options)[0])
        assert_same(execute(module, feed), want, tolerance)
        assert_typed(module, feed, want, sized and not symbolic)
    program = prepare(module)
    for _ in range(3):
        assert_same(program.run(feed), want, tolerance)


def assert_typed(module, feed, results, sized):
    declared = TupleType(tuple(ref.type for ref in module.inputs))
    bound = types.bind_sizes(declared, TupleType(tuple(map(TensorType.of, feed.values()))))
    inferred = types.map_sizes(module.result.type, lambda dim: sizes.substitute(dim, bound))
    for tensor, array in zip(types.tensors_in(inferred), results.values(), strict=True):
        assert not types.conflict(tensor, TensorType.of(array)), f"{tensor} was inferred for {array.shape}"
        assert not sized or tensor.static_shape == array.shape
