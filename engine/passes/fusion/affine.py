"""Affine steps: nodes that compute x * scale + shift with constants, and what may safely be done with them."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Array, Builder, DType, dtypes
from passlens.engine.ops import Add, BatchNormalization, LaidOut, Layout, Mul, Neg, Sub
from passlens.engine.rewrite import Pattern, PatternLike, Ref, Refusal, const, either, op, require

_ONE = np.ones(())
_ZERO = np.zeros(())
# Data that is shifted by much more than its spread has to be cancelled later, which costs it its low bits.
_GREATEST_SHIFT = {16: 4.0, 32: 256.0, 64: 2.0**30}
# A term that cancels may be this many times such a shift, since weights and gains above 1 are common.
_TERM_OVER_SHIFT = 8
_NEAR = 6


def affine_step(x: PatternLike, **attrs: Any) -> Pattern:
    """The pattern of an affine step on `x`."""
    return either(
        op["Mul", "Add", "Sub", "Div"](x, const(), **attrs),
        op.Sub(const(), x, **attrs),
        op.Neg(x, **attrs),
        op.BatchNormalization(x, *[const()] * 4, training_mode=0, layout=..., **attrs).any_attrs(),
    )


_ANY_STEP = affine_step("_", activation=...)


class Affine(NamedTuple):
    """x * scale + shift. Both are in float64, and broadcast against x from the right."""

    scale: Array = _ONE
    shift: Array = _ZERO

    @staticmethod
    def of(step: Ref) -> Affine:
        """What a node that matches `affine_step` does."""
        x = data_operand(step)
        with np.errstate(all="ignore"):
            found = _read(step, x)
        require(_are_finite(found.scale) and _are_finite(found.shift), "{} [has|does not have] finite constants", step)
        if max(found.scale.ndim, found.shift.ndim):
            require(step.shape == x.shape, "{} [keeps|does not keep] the shape of {}", step, x, found=step.type)
        return found

    @property
    def scales(self) -> bool:
        return self.scale is not _ONE and bool(np.count_nonzero(self.scale != 1))

    @property
    def shifts(self) -> bool:
        return bool(np.count_nonzero(self.shift))

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == self.shift.size == 1

    @property
    def varying_axes(self) -> list[int]:
        """The axes along which the scale or the shift varies, counted from the end."""
        return sorted({at - values.ndim for values in self for at, size in enumerate(values.shape) if size != 1})

    def then(self, outer: Affine) -> Affine:
        return Affine(self.scale * outer.scale, self.shift * outer.scale + outer.shift)

    def along(self, axis: int, count: int) -> Affine:
        """One scale and one shift for each of the `count` indices of `axis`, which is counted from the end."""
        fits = self.varying_axes in ([], [axis]) and all(values.size in (1, count) for values in self)
        shape = max((values.shape for values in self), key=math.prod)
        require(fits, "the constant is [one number, or|neither one number nor] one for each channel", found=list(shape))
        return Affine(*(values.ravel() if values.size == count else values.repeat(count) for values in self))

    def stage(self, b: Builder, x: Ref) -> Ref:
        """As a Mul and an Add, each only if it does something."""
        x = b.Mul(x, checked_constant(b, self.scale, x.dtype, is_factor=True)) if self.scales else x
        return b.Add(x, checked_constant(b, self.shift, x.dtype)) if self.shifts else x

    def stage_depthwise(self, b: Builder, x: Ref) -> Ref:
        """As a depthwise convolution of size 1, of data with four axes."""
        channels_last = -1 in self.varying_axes
        axis = -1 if channels_last else -3
        channels = x.shape[axis]
        if not isinstance(channels, int) or not channels:
            raise Refusal("the number of channels [is|is not] static", found=x.type)
        scale, shift = (checked_constant(b, values, x.dtype) for values in self.along(axis, channels))
        weight = np.reshape(scale.array, (channels, 1, 1, 1))
        return b.Conv(x, weight, shift, group=channels, layout="NHWC" if channels_last else "")


def data_operand(step: Ref) -> Ref:
    """The value that an affine step works on."""
    first, *others = step.operands
    swapped = first.is_const and len(others) == 1 and not others[0].is_const
    return others[0] if swapped else first


def as_float64(ref: Ref) -> Array:
    """The elements of a constant of plain floats, in float64."""
    require(dtypes.is_float(ref.dtype), "{} [holds|does not hold] floats", ref, found=ref.type)
    return ref.array.astype(np.float64)


def on_axis(values: Array, axis: int) -> Array:
    """A vector, shaped to run along `axis`, which is counted from the end."""
    return values.reshape((-1,) + (1,) * (-1 - axis))


def channel_axis(node: Ref, rank: int) -> int:
    """Where the channels are in the data of an operator, counted from the end."""
    layout = node.op.layout if isinstance(node.op, LaidOut) else ""
    if layout and Layout.parse(layout).blocks:
        raise Refusal("the layout of {} has [no blocks|blocks]", node, found=layout)
    return (layout.index("C") if layout else min(1, rank - 1)) - rank


def checked_constant(b: Builder, values: Array, dtype: DType, is_factor: bool = False) -> Ref:
    """`values` as a constant. Refuses if one overflows, or if one that `is_factor` loses its precision."""
    made = b.const(values, dtype)
    name = dtypes.short_name(dtype)
    require(_are_finite(made.array), "the new constants [are|would not be] finite in {}", name)
    if is_factor:
        require(
            ((np.abs(values) >= least_normal(dtype)) | (values == 0)).all(),
            "[no new factor underflows|a new factor would underflow] {}",
            name,
        )
    return made


@cache
def least_normal(dtype: DType) -> float:
    return float(np.finfo(dtype if dtype.kind == "f" else np.float32).smallest_normal)


def is_small_shift(shift: Array, dtype: DType) -> bool:
    """Whether data that is moved by `shift` and back again keeps nearly all of its precision."""
    return bool((np.abs(shift) <= _GREATEST_SHIFT.get(dtypes.bits(dtype), 0)).all())


def gain_after(value: Ref) -> float:
    """The greatest factor by which the affine steps that follow `value` enlarge an error in it. It is at least 1."""
    gain, waiting = 1.0, [(value, 1.0)]
    for source, so_far in islice(waiting, _NEAR):
        for reader in source.users[:_NEAR]:
            if reader.op.rearranges or reader.op.is_activation:
                waiting.append((reader, so_far))
            elif step := step_on(source, reader):
                factor = so_far * float(np.abs(step.scale).max(initial=0))
                gain = max(gain, factor)
                waiting.append((reader, factor))
    return gain


def step_on(x: Ref, reader: Ref) -> Affine | None:
    """What `reader` does, if it is an affine step on `x`."""
    if _ANY_STEP.matches(reader.module, reader.id, {}) and data_operand(reader) == x:
        with suppress(Refusal):
            return Affine.of(reader)
    return None


def require_no_cancellation(terms: Array, result: Ref, gain: float | None = None) -> None:
    """A rewrite makes `result` the sum of `terms` and of data that may be nearly their opposite, as a mean is.

    The result then has the rounding error of the terms, which must stay small beside 1 after a `gain`.
    That is by default the gain of the steps that follow.
    """
    if largest := np.abs(terms).max(initial=0):
        largest *= gain or gain_after(result)
        fits = is_small_shift(largest / _TERM_OVER_SHIFT, result.dtype)
        require(
            fits,
            "[no large terms cancel in {}|large terms would cancel in {}, which loses precision]",
            result,
            found=f"{largest:.3g}",
        )


def rounding_error(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.abs(values.astype(dtype).astype(np.float64) - values)


def _are_finite(values: Array) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # on a few numbers, `all` takes three times as long


def _read(step: Ref, x: Ref) -> Affine:
    operands = step.operands
    operands.remove(x)
    constants = list(map(as_float64, operands))
    if isinstance(step.op, Neg):
        return Affine(-_ONE)
    if isinstance(step.op, BatchNormalization):
        gamma, beta, mean, variance = (on_axis(each, channel_axis(step, x.rank)) for each in constants)
        scale = gamma / np.sqrt(variance + step.op.epsilon)
        return Affine(scale, beta - scale * mean)
    (c,) = constants
    if isinstance(step.op, Sub):
        return Affine(shift=-c) if x == step.input(0) else Affine(-_ONE, c)
    return Affine(shift=c) if isinstance(step.op, Add) else Affine(c if isinstance(step.op, Mul) else np.asarray(1 / c))
