"""The table of forms, and what forms share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passlens.engine.formats.tflite.calls import Argument, BuiltinCall, Constant
from passlens.engine.formats.tflite.operation import ACTIVATION_NAMES
from passlens.engine.ir import Operator, Ref, Tensor, dtypes, require
from passlens.engine.ops import Cast

Spelling: TypeAlias = Callable[[Ref], BuiltinCall]


class BuiltinForm(NamedTuple):
    """One way in which a node is a builtin."""

    #: Gives the call, or refuses with the reason.
    spell: Spelling
    #: The builtins that it may give.
    builtins: tuple[str, ...]


#: By the operator's class, in the order in which they are tried.
FORMS: dict[type[Operator], list[BuiltinForm]] = {}
_ACTIVATION_CODES = {name: code for code, name in ACTIVATION_NAMES.items()}


def form(kind: type[Operator], *builtins: str, first: bool = False) -> Callable[[Spelling], Spelling]:
    """Declare that a node of this class can be one of these builtins.

    The function checks the attributes and the operands' shapes. Element types and grids are checked for it, against
    `kernels.py`, and so is that it passed on the node's fused activation. `first` puts it before the class's others.
    """

    def register(spell: Spelling) -> Spelling:
        forms = FORMS.setdefault(kind, [])
        forms.insert(0 if first else len(forms), BuiltinForm(spell, builtins))
        return spell

    return register


def call(name: str, *operands: Argument, **options: Any) -> BuiltinCall:
    return BuiltinCall(name, operands, options)


def fused(ref: Ref) -> dict[str, int]:
    """The option for a node's fused activation."""
    return {"fused_activation_function": _ACTIVATION_CODES[ref.op.activation]}


def listed(values: Any, like: Ref | None = None) -> Constant:
    """Integers as an int32 constant, under the name of the node that they come from."""
    array = np.clip(np.asarray(values, np.int64), *dtypes.integer_range(dtypes.INT32)).astype(np.int32)
    return Constant(Tensor(np.asarray(array)), like.node.value_name if like and like.is_const else "")


def int32(ref: Ref) -> Argument:
    """Sizes, axes or indices as int32, which is all that most kernels take."""
    if ref.dtype == dtypes.INT32:
        return ref
    if ref.is_const:
        return listed(ref.array, ref)
    if isinstance(ref.op, Cast) and ref.operands[0].dtype == dtypes.INT32 and ref.dtype == dtypes.INT64:
        return ref.operands[0]
    if (known := ref.tensor_type.ints) is not None:
        return listed(np.reshape(known, ref.static_shape))
    return BuiltinCall("CAST", (ref,), results=(ref.tensor_type.with_dtype(dtypes.INT32),))


def axes_of(axes: Sequence[int], x: Ref) -> list[int]:
    return [axis % x.rank if axis < 0 else axis for axis in axes]


def at_most_axes(count: int, *values: Ref) -> None:
    for value in values:
        require(value.rank <= count, "{} has at most {} axes", value, count, found=value.type)
