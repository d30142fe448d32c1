"""An operator's fusion kind, which a hook may overrule."""

from __future__ import annotations

from passlens.engine.hooks import OP_PATTERN
from passlens.engine.ir import Fusion, Operator


def op_pattern(op: Operator) -> Fusion:
    kind = OP_PATTERN.get(op)
    return op.fusion if kind is None else Fusion(kind)
