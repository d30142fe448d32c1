"""Writing nodes that cannot run, which a branch or a loop body may hold if it is never entered.

A runtime refuses a whole model if it can infer that one node is ill typed. In the original file it could not infer
that. Folded constants and stated shapes would let it, so the writer hides the shapes of such a node's operands.
"""

from __future__ import annotations

from passlens.engine.ir import Builder, Ref, TensorType, dtypes

_TURN = TensorType(dtypes.INT64, ())
_GOING = TensorType(dtypes.BOOL, ())


def with_hidden_shape(b: Builder, x: Ref) -> Ref:
    """The tensor `x`, wrapped so that shape inference knows only its element type.

    It is the state of a Loop of no iterations, and whose body would change its rank.
    """
    vague = x.tensor_type.with_shape(None)
    with b.nested() as scope:
        turn, going, state = map(b.var, (_TURN, _GOING, vague))
        results = b.tuple_([going, b.Unsqueeze(state, [0])])
    return b.Loop(0, None, x, b.fn(scope, [turn, going, state], results))
