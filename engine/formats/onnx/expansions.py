"""What export does about the things that any operator may carry, but ONNX cannot.

An operator that ONNX lacks defines `lower` instead, as does one with an attribute that ONNX lacks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from passlens.engine.ir import Builder, Operator, Ref
from passlens.engine.ops import LaidOut, QuantizeLinear
from passlens.engine.ops.quantisation import dequantised, quantised

Operands: TypeAlias = list[Ref | None]


def _between_q_and_dq(b: Builder, ref: Ref, inputs: Operands) -> Ref:
    # The grids are those of the operands as the module has them: what they were lowered to is plain integers.
    grids = [getattr(type_, "quant", None) for type_ in ref.input_types]
    reals = [dequantised(b, x, grid) if x and grid else x for x, grid in zip(inputs, grids, strict=True)]
    return quantised(b, b.like(ref, *reals, quant=None), ref.op.quant, in_type=False)


def _unfuse_activation(b: Builder, ref: Ref, inputs: Operands) -> Ref:
    return b.activated(b.like(ref, *inputs, activation=""), ref.op.activation)


def _in_plain_layout(b: Builder, ref: Ref, inputs: Operands) -> Ref:
    return ref.op.in_plain_layout(b, *inputs)


#: (whether it applies, the same value from plainer nodes). The first that applies is used, and what it stages is
#: lowered in its turn, so the outermost concern comes first.
EXPANSIONS: list[tuple[Callable[[Operator, Operands], object], Callable[[Builder, Ref, Operands], Ref]]] = [
    (lambda op, inputs: op.quant, _between_q_and_dq),
    (lambda op, inputs: type(op) is QuantizeLinear and op.in_type, lambda b, ref, xs: b.like(ref, *xs, in_type=0)),
    (lambda op, inputs: op.activation, _unfuse_activation),
    (lambda op, inputs: isinstance(op, LaidOut) and op.operand_ways(), _in_plain_layout),
]
