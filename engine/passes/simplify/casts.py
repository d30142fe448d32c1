"""Conversions that are not needed."""

from __future__ import annotations

from passlens.engine.ir import DType, dtypes
from passlens.engine.rewrite import Ref, Rewriter, RulePass, op, require, rule

# The significant bits of each float that has infinities and NaN, and its greatest exponent.
_FLOATS = {"bf16": (8, 127), "f16": (11, 15), "f32": (24, 127), "f64": (53, 1023)}


def holds_every_value(wide: DType, narrow: DType) -> bool:
    """Whether a cast from `narrow` to `wide` is exact."""
    digits, exponent = _FLOATS.get(dtypes.short_name(wide), (0, 0))
    if narrow == dtypes.BOOL:
        return bool(digits) or wide.kind in "iub"
    if dtypes.is_integer(narrow):
        low, high = dtypes.integer_range(narrow)
        least, greatest = dtypes.integer_range(wide) if dtypes.is_integer(wide) else (-(2**digits), 2**digits)
        return least <= low and high <= greatest and (bool(digits) or dtypes.is_integer(wide))
    needed = _FLOATS.get(dtypes.short_name(narrow))
    return wide == narrow or (needed is not None and needed[0] <= digits and needed[1] <= exponent)


@rule(op.Cast("x").any_attrs())
def remove_idle_cast(root: Ref, x: Ref) -> Ref:
    """A Cast to the type that x has is x."""
    require(x.dtype == root.dtype, "{} is {} already", x, dtypes.short_name(root.dtype), found=x.type)
    return x


@rule(op.Cast(op.Cast("x").any_attrs().shared().named("first")).any_attrs())
def merge_casts(b: Rewriter, root: Ref, first: Ref, x: Ref) -> Ref:
    """A Cast of an exact Cast is one Cast."""
    wide, narrow = (dtypes.short_name(each.dtype) for each in (first, x))
    require(holds_every_value(first.dtype, x.dtype), "{} holds every value of {}", wide, narrow)
    if x.dtype == root.dtype:
        return x
    require(root.dtype.kind in "fiub", "{} gives a plain number", root)  # how others round or print varies by source
    # Out of its range, an integer type takes the low bits of an integer, but what it takes of a float is undefined.
    crosses = dtypes.is_float(first.dtype) and not dtypes.is_float(x.dtype) and dtypes.is_integer(root.dtype)
    require(not crosses or holds_every_value(root.dtype, x.dtype), "{} holds every value of {}", root, narrow)
    return b.like(root, x)


@rule(op.CastLike("x", "like").any_attrs())
def cast_like_to_cast(b: Rewriter, root: Ref, x: Ref, like: Ref) -> Ref:
    """CastLike becomes a Cast to the type that it stands for."""
    return b.Cast(x, to=like.dtype, **root.op.attrs)


class RemoveUnnecessaryCast(RulePass):
    """Removes each Cast to the type that its input has."""

    rules = (remove_idle_cast,)
    example = "fn main(%x: f32[2, 3]) { Tanh(Cast(%x, to=f32)) }"
