"""Conversions that are not needed."""

from __future__ import annotations

from passlens.engine.ir import DType, dtypes
from passlens.engine.rewrite import Ref, Rewriter, RulePass, op, require, rule

# The significant bits of each float that has infinities and NaN, and its greatest exponent.
_FLOATS = {"bf16": (8, 127), "f16": (11, 15), "f32": (24, 127), "f64": (53, 1023)}


def holds_integers(dtype: DType, low: int, high: int) -> bool:
    """Whether a type holds every whole number from `low` to `high`."""
    if digits := _FLOATS.get(dtypes.short_name(dtype), (0, 0))[0]:
        return max(-low, high) <= 2**digits
    return dtypes.is_integer(dtype) and dtypes.integer_range(dtype)[0] <= low <= high <= dtypes.integer_range(dtype)[1]


def holds_every_value(wide: DType, narrow: DType) -> bool:
    """Whether a cast from `narrow` to `wide` is exact."""
    if narrow == dtypes.BOOL:
        return wide == narrow or holds_integers(wide, 0, 1)
    if dtypes.is_integer(narrow):
        return holds_integers(wide, *dtypes.integer_range(narrow))
    digits, exponent = _FLOATS.get(dtypes.short_name(wide), (0, 0))
    needed = _FLOATS.get(dtypes.short_name(narrow))
    return wide == narrow or (needed is not None and needed[0] <= digits and needed[1] <= exponent)


@rule(op.Cast("x").any_attrs())
def remove_idle_cast(root: Ref, x: Ref) -> Ref:
    """A Cast to the type that its input has is removed."""
    require(x.dtype == root.dtype, "{} is [{} already|not of type {}]", x, dtypes.short_name(root.dtype), found=x.type)
    return x


@rule(op.Cast(op.Cast("x").any_attrs().shared().named("first")).any_attrs())
def merge_casts(b: Rewriter, root: Ref, first: Ref, x: Ref) -> Ref:
    """A Cast after an exact Cast becomes one Cast."""
    wide, narrow = (dtypes.short_name(each.dtype) for each in (first, x))
    require(holds_every_value(first.dtype, x.dtype), "{} [holds|cannot hold] every value of {}", wide, narrow)
    if x.dtype == root.dtype:
        return x
    require(
        root.dtype.kind in "fiub", "{} [gives|does not give] a plain number", root
    )  # how others round or print varies by source
    # Out of its range, an integer type takes the low bits of an integer, but what it takes of a float is undefined.
    crosses = dtypes.is_float(first.dtype) and not dtypes.is_float(x.dtype) and dtypes.is_integer(root.dtype)
    require(
        not crosses or holds_every_value(root.dtype, x.dtype), "{} [holds|cannot hold] every value of {}", root, narrow
    )
    return b.like(root, x)


@rule(op.CastLike("x", "like").any_attrs())
def cast_like_to_cast(b: Rewriter, root: Ref, x: Ref, like: Ref) -> Ref:
    """CastLike becomes a Cast to the type that it stands for."""
    return b.Cast(x, to=like.dtype, **root.op.attrs)


class RemoveUnnecessaryCast(RulePass):
    """Removes each Cast to the type that its input has."""

    rules = (remove_idle_cast,)
    example = "fn main(%x: f32[2, 3]) { Tanh(Cast(%x, to=f32)) }"
