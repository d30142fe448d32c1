"""Arithmetic on float16 constants, which runtimes do not round alike.

A CPU has no float16 arithmetic, so ONNX Runtime works a chain of such nodes out in float32 and rounds once at its end.
Folding rounds after each node, as the standard does. Mostly the two agree, but (2048 + 1) - 2048 is 1 or 0.
"""

from __future__ import annotations

from itertools import islice

import numpy as np

from passlens.engine.ir import Array, Ref, Tensor, TensorType, dtypes, require
from passlens.engine.ir.tensor import Derivation
from passlens.engine.ops import Conversion

_FARTHEST = 16
_MOST_ELEMENTS = 16_384
# A difference of a few roundings is no disagreement.
_TOLERANCE = 2.0**-7


def require_harmless_rounding(root: Ref) -> None:
    """Refuse if a constant that follows from `root` depends on whether `root` is rounded to float16."""
    if not _computes_halves(root) or root.op.rearranges:
        return
    #: For each node so far, its value with every rounding, and with none.
    values: dict[Ref, tuple[Array, Array]] = {}
    waiting = [root]
    for ref in islice(waiting, _FARTHEST):
        if ref in values or not all(each in values or each.is_const for each in ref.operands):
            continue
        operands = [(values.get(each) or _both(each.array)) if each else None for each in ref.inputs]
        try:
            rounded, wide = (_evaluated(ref, [pair[side] if pair else None for pair in operands]) for side in (0, 1))
        except Exception:  # it will not be folded either
            continue
        agree = ref == root or np.allclose(rounded, wide, _TOLERANCE, np.finfo(np.float16).smallest_subnormal, True)
        require(agree, "{} [is the same whether or not|depends on whether] {} is rounded to float16", ref, root)
        values[ref] = rounded, wide
        waiting += filter(_computes_halves, ref.users[:_FARTHEST])


def _computes_halves(ref: Ref) -> bool:
    type_ = ref.type
    if not isinstance(type_, TensorType) or type_.dtype != dtypes.FLOAT16 or not isinstance(type_.size, int):
        return False
    return ref.op.computes and type_.size <= _MOST_ELEMENTS and not isinstance(ref.op, Conversion)


def _both(array: Array) -> tuple[Array, Array]:
    return array, array.astype(np.float32) if array.dtype == dtypes.FLOAT16 else array


def _evaluated(ref: Ref, arrays: list[Array | None]) -> Array:
    return np.asarray(Derivation(ref.op, tuple(None if each is None else Tensor(each) for each in arrays)).evaluate())
