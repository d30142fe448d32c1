"""The sizes that cannot be 0 where a model runs, because some Reshape would fail.

A computed size in a Reshape's target copies a size of the input if it turns out to be 0. So the shape of the result
may be known only once it is known that nothing is empty, and one node alone cannot tell that.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Dim, Ref, Scope, TensorType, Transaction, Type, sizes, types
from passlens.engine.ops import Reshape


def sizes_not_empty(*refs: Ref) -> frozenset[Dim]:
    """The sizes that are not 0 wherever these nodes run."""
    found = {
        size
        for ref in refs
        if _is_reshape(ref)
        for size in ref.as_a(Reshape).never_zero(ref.tensor_type, *ref.input_types)
    }
    return frozenset(found | {factor for size in found for factor in sizes.factors(size)})


def is_unsettled(ref: Ref) -> bool:
    """Whether it is a Reshape with a computed size that could be 0 or -1, which Reshape gives special meanings."""
    pairs = zip(ref.input_types[1].values or (), ref.tensor_type.shape or (), strict=False) if _is_reshape(ref) else ()
    return any(isinstance(value, sizes.Expr) and value != size for value, size in pairs)


class NonzeroSizes:
    """The sizes that the nodes seen so far prove not to be 0. A proof holds in its node's scope and those inside it."""

    def __init__(self) -> None:
        self._proved: set[tuple[Scope | None, Dim]] = set()
        self._unsettled: list[int] = []

    def note(self, ref: Ref) -> None:
        self._proved.update((ref.scope, size) for size in sizes_not_empty(ref))

    def settled_type(self, reshape: Ref) -> Type:
        x, shape = reshape.input_types
        better = reshape.as_a(Reshape).infer_given(x, shape, partial(self._holds, reshape.scope))
        return types.refine(reshape.type, better)

    def settle(self, b: Transaction, ref: Ref) -> Ref:
        """Type a node that has just been staged by what those before it prove, and note it."""
        if is_unsettled(ref):
            with suppress(IllTyped):  # a branch that cannot run
                ref = b.update(ref, type=self.settled_type(ref))
                if is_unsettled(ref):
                    self._unsettled.append(ref.id)
        self.note(ref)
        return ref

    def settle_again(self, b: Transaction) -> None:
        """Type the staged nodes anew, in one sweep, where the proof came after the Reshape that needed it."""
        stale, changed = set(self._unsettled), set[int]()
        for id, node in b.staged.items() if stale else ():
            if id in stale or not changed.isdisjoint(node.inputs):
                with suppress(IllTyped):
                    if self.settle(b, b.update(b[id], op=node.op)).type != node.type:
                        changed.add(id)

    def _holds(self, scope: Scope | None, size: Dim) -> bool:
        while scope is not None and (scope, size) not in self._proved:
            scope = scope.parent
        return scope is not None


def _is_reshape(ref: Ref) -> bool:
    return isinstance(ref.node.op, Reshape) and all(type(each) is TensorType for each in (ref.type, *ref.input_types))
