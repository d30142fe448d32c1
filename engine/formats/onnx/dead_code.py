"""Nodes that cannot run, in a branch or a loop body that need not.

A runtime refuses a whole model if it can infer that one node does not fit. The file that held such a node kept that
from it, and folding, or stating shapes, must not give it away.
"""

from __future__ import annotations

from passlens.engine.ir import Builder, Ref, TensorType, dtypes

_TURN, _GOING = TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL, ())


def concealed(b: Builder, x: Ref) -> Ref:
    """The tensor `x`, of which no inference knows more than its element type.

    It is the state of a Loop that never turns, and whose body would change its rank.
    """
    vague = x.tensor_type.with_shape(None)
    with b.nested() as scope:
        turn, going, state = map(b.var, (_TURN, _GOING, vague))
        results = b.tuple_([going, b.Unsqueeze(state, [0])])
    return b.Loop(0, None, x, b.fn(scope, [turn, going, state], results))
