"""Modules of one call, and their lowerings."""

import numpy as np

from passlens.engine.ir import MAIN, Module, Output, TensorType, Transaction, sizes


def call_module(op, arrays, symbolic=False):
    """A module that applies `op` to its inputs, and its feed. With `symbolic`, the first has only symbolic sizes."""
    module, feed = Module(), {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    types = [TensorType(array.dtype, array.shape) for array in feed.values()]
    if symbolic:
        types[0] = types[0].with_shape(sizes.named(f"n{axis}") for axis in range(types[0].rank))
    b = Transaction(module, "build")
    with b.nested() as scope:
        params = list(map(b.var, types, feed))
        result = b.add(op, *params)
    b.define(MAIN, b.fn(scope, params, result))
    b.info = b.info._replace(outputs=tuple(Output(f"y{index}") for index in range(op.outputs)))
    b.commit()
    return module, feed


def lowered(module):
    """A copy in which the result's call has given way to its `lower`."""
    module = module.copy()
    call = module.result
    b = Transaction(module, "lower", call)
    b.replace(call, call.op.lower(b, *call.inputs))
    assert b.commit()
    return module
