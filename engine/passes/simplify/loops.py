"""Passing what is known of a loop's operands into its body."""

from __future__ import annotations

from passlens.engine.ir import Fn, TensorType, Type, fields_of, types
from passlens.engine.ops import Repeating
from passlens.engine.rewrite import Ref, Rewriter, any_node, require, rule


@rule(any_node(lambda kind: issubclass(kind, Repeating), lambda *_: True, "{} [calls|does not call] a body many times"))
def narrow_parameters(b: Rewriter, root: Ref) -> None:
    """A loop body's parameters take the sizes that are known of its operands, if no iteration changes them."""
    body = root.operands[-1]
    require(isinstance(body.op, Fn) and body.user_count == 1, "{} [is|is not] the body of {} alone", body, root)
    *params, result = body.operands
    results, carried = fields_of(result.type), root.as_a(Repeating).carried(len(params))
    for at, (param, first) in enumerate(
        zip(params, root.as_a(Repeating).arguments(*root.input_types[:-1]), strict=True)
    ):
        later = results[carried[at] % len(results)] if at in carried else param.type
        if (narrower := _narrowed(param.type, first, later)) != param.type:
            b.update(param, type=narrower)
    require(b.staged, "[more|no more] is known of an operand of {} than its body knows", root)


def _narrowed(own: Type, first: Type, later: Type) -> Type:
    """The type of a parameter that is `first` in the first round and `later` in the others."""
    if not (isinstance(own, TensorType) and isinstance(first, TensorType) and isinstance(later, TensorType)):
        return own
    if first.shape is None or later.shape is None or first.rank != later.rank or own.rank not in (None, first.rank):
        return own
    axes = zip(own.shape or (types.UNSIZED,) * len(first.shape), first.shape, later.shape, strict=True)
    shape = tuple(start if then in (start, size) else size for size, start, then in axes)
    return own if types.UNSIZED in shape else types.refine(own, own.with_shape(shape))
