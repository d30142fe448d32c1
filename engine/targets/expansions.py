"""Expanding what any operator may carry but a target may lack: a quantised result, a fused activation or a layout.

These are a quantised result, a fused activation and a layout.
"""

from __future__ import annotations

from typing import TypeAlias

from passlens.engine.ir import Builder, Operator, Ref, known
from passlens.engine.ops import LaidOut, QuantizeLinear
from passlens.engine.ops.quantisation import dequantised, quantised

Operands: TypeAlias = list[Ref | None]


def _between_q_and_dq(b: Builder, ref: Ref, inputs: Operands) -> Ref:
    # The grids are those of the operands as the module has them: what they were lowered to is plain integers.
    grids = [getattr(type_, "quant", None) for type_ in ref.input_types]
    reals = [dequantised(b, x, grid) if x and grid else x for x, grid in zip(inputs, grids, strict=True)]
    return quantised(b, b.like(ref, *reals, quant=None), known(ref.op.quant, "{} is quantised", ref))


def carries_more(op: Operator) -> bool:
    """Whether an operator has a quantised result, a fused activation or a layout."""
    return bool(op.quant or op.activation or (isinstance(op, LaidOut) and op.operand_ways()))


def expanded(b: Builder, ref: Ref, inputs: Operands) -> Ref | None:
    """The same value from plainer nodes, or None. What it stages is expanded in its turn, so the outermost is first."""
    op = ref.node.op
    if op.quant:
        return _between_q_and_dq(b, ref, inputs)
    if isinstance(op, QuantizeLinear) and op.in_type:
        return b.like(ref, *inputs, in_type=0)
    if op.activation:
        return b.activated(b.like(ref, *inputs, activation=""), op.activation)
    return op.in_plain_layout(b, *inputs) if isinstance(op, LaidOut) and op.operand_ways() else None
