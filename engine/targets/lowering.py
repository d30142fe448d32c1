"""Replacing a node that a target lacks. It needs only the target's `has`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.errors import ExportError, IllTyped
from passlens.engine.ir import Builder, Operator, Ref, Refusal, TensorType, dtypes
from passlens.engine.targets.decompositions import DECOMPOSITIONS
from passlens.engine.targets.expansions import Operands, expanded
from passlens.engine.targets.widening import widened, wider_types

if TYPE_CHECKING:
    from passlens.engine.targets.target import Staged, Target


def lowered(b: Builder, ref: Ref, target: Target) -> Staged | None:
    """Tries the operator in its plain form, then in a wider element type, and then in terms of other operators."""
    op, inputs = ref.op, ref.inputs
    data = {
        position: x.dtype
        for position, x in enumerate(inputs)
        if x and isinstance(x.type, TensorType) and position not in op.static_operands
    }
    # A condition comes before the data, and indices come after it.
    dtype = data.get(1 if op.label == "Where" else 0)
    if target.has(op, dtype):
        return None
    if plainer := expanded(b, ref, inputs):
        return plainer
    for wide in wider_types(op, dtype) if dtype else ():
        if target.has(op, wide):
            with suppress(IllTyped):
                return widened(b, ref, inputs, [position for position in data if data[position] == dtype], wide)
    for decompose in decompositions(b, ref, inputs):
        with suppress(Refusal):
            return decompose()
    lacking = f"{op.label} on {dtypes.short_name(dtype)}" if dtype and target.has(op) else op.label
    raise ExportError(f"{ref} cannot be written: the target {target.name} has no {lacking}, and nothing can replace it")


def decompositions(b: Builder, ref: Ref, inputs: Operands) -> Iterator[Callable[[], Staged]]:
    """The ways to stage a node's value from other operators. Each may refuse."""
    if ref.op.lower is not None:
        yield partial(ref.op.lower, b, *inputs)
    if decompose := DECOMPOSITIONS.get(type(ref.op)):
        yield partial(decompose, b, ref, *inputs)


def can_be_decomposed(kind: type[Operator]) -> bool:
    return kind.lower is not None or kind in DECOMPOSITIONS
