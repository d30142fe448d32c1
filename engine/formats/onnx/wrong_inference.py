"""Nodes for which onnx infers other shapes than runtimes compute.

Its checker refuses a file that states the true ones.
"""

from __future__ import annotations

from passlens.engine.formats.onnx.lowering import LoweredNode
from passlens.engine.ir import sizes
from passlens.engine.ops import Max, Mean, Min, Pool, Slice, Sum, Windowed
from passlens.engine.ops.slicing import OPEN_END

_DROPS_WINDOWS_IN_PADDING = 22
_BROADCASTS_VARIADICS = 8


def is_inferred_wrongly(step: LoweredNode, opset: int) -> bool:
    op, inputs = step.origin.node.op, step.node.inputs
    if isinstance(op, Windowed):
        rounds_up = isinstance(op, Pool) and op.ceil_mode and (opset < _DROPS_WINDOWS_IN_PADDING or op.pads_to_same)
        # onnx gives up halfway through the shape if a transposed convolution is asked for less than its input.
        lengths = (getattr(inputs[0] and inputs[0].type, "shape", None) or ())[::-1]
        shrinks = any(
            not sizes.at_most(n, asked)
            for n, asked in zip(lengths, getattr(op, "output_shape", ())[::-1], strict=False)
        )
        return bool(rounds_up) or shrinks or 0 in (getattr(step.outputs[0].type, "shape", None) or ())[2:]
    if isinstance(op, Slice) and len(inputs) == 5:  # backwards to the greatest integer, which onnx takes to be empty
        ends, steps = (getattr(each and each.type, "values", None) or () for each in inputs[2::2])
        pairs = zip(ends, steps, strict=False)
        return any(end in (sizes.MAX_SIZE, OPEN_END) and isinstance(by, int) and by < 0 for end, by in pairs)
    return isinstance(op, (Max, Min, Sum, Mean)) and opset < _BROADCASTS_VARIADICS
