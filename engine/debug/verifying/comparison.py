"""The tolerance policy: whether two values are the same. docs/verifying.md states it for users.

An element passes if |found - expected| <= rtol * (|expected| + scale) + MARGIN * rounding.
The scale is the size of the tensor's small elements, so large ones cannot hide them. The rounding is measured for that
very element, and only when the first term is not enough.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from passlens.engine.debug.verifying.verdict import EXACT, Mismatch, Status, Verdict, not_checked, worst_of
from passlens.engine.errors import PasslensError
from passlens.engine.ir import Array, DType, dtypes

RTOL = 1e-4
MARGIN = 8
#: The rtol of a float with fewer than 32 bits, in units of its epsilon.
_EPSILONS_ALLOWED = 16
_LARGEST_SCALE = 0.1
#: The scale is at least this share of the largest element, or of 1 if that is less.
_LEAST_SCALE = 2e-3
_SCALE_SAMPLES = 1024
#: Rounding that moves a tensor by this share of its size leaves the tolerance too wide to prove much.
_AMPLIFIED = 1e-3
AMPLIFIES = "the model amplifies rounding, so its outputs are held to a wide tolerance"
UNMEASURED = "the executor cannot measure this model's rounding, so small elements are held to the size of typical ones"


@dataclass(frozen=True)
class Tolerance:
    """The tolerances that a user gives in place of the defaults."""

    rtol: float | None = None
    #: It takes the place of both the tensor's scale and the measured rounding.
    atol: float | None = None
    #: For lossy work: floors on each tensor as a whole, in place of the test of each element.
    min_cosine: float | None = None
    min_db: float | None = None

    def __post_init__(self) -> None:
        ranges = {"rtol": (0, math.inf), "atol": (0, math.inf), "min_cosine": (-1, 1), "min_db": (-math.inf, math.inf)}
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not (math.isfinite(value) and low <= value <= high):
                raise PasslensError(f"{name} is {value}; it must be a finite number from {low} to {high}")
        if self.has_floor and (self.rtol is not None or self.atol is not None):
            raise PasslensError("a floor on cosine or dB takes the place of rtol and atol; give one kind or the other")

    @property
    def has_floor(self) -> bool:
        return self.min_cosine is not None or self.min_db is not None


DEFAULT = Tolerance()


class Rounding(Protocol):
    """The protocol for measuring how far rounding alone moves the expected values."""

    @property
    def is_telling(self) -> bool:
        """Whether enough was measured that an element far past it need not wait for more."""

    def of(self, name: str) -> Array | None:
        """The furthest that each element of a tensor has moved so far."""

    def measure_again(self) -> bool:
        """Take another sample. False if there are no more."""


def compare(
    expected: Mapping[str, Any],
    found: Mapping[str, Any],
    tolerance: Tolerance = DEFAULT,
    rounding: Rounding | None = None,
    steps: Mapping[str, int] = {},
) -> Verdict:
    """Compare two sets of values.

    Values by name. Each is an array, or a tuple, list or dict of values. NaN equals NaN, and -0 equals 0.

    `steps` says by how much the integers of a quantised value may be off.
    """
    if missing := [name for name in expected if name not in found]:
        return Verdict(Status.DIFFERS, reason=f"the output {missing[0]} is missing")
    with np.errstate(all="ignore"):
        return worst_of(
            verdict
            for name, value in expected.items()
            for verdict in _compare_parts(name, value, found[name], tolerance, rounding, steps.get(name, 0))
        )


def is_identical(expected: Any, found: Any) -> bool:
    """A quick test that may say no to values which `compare` finds exact."""
    if expected is found:
        return True
    if type(expected) is tuple is type(found):
        return len(expected) == len(found) and all(map(is_identical, expected, found))
    alike = type(expected) is np.ndarray is type(found) and expected.dtype == found.dtype
    return alike and expected.shape == found.shape and bool((expected == found).all())


def tensors_in(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Each tensor under the name that `compare` gives it."""
    for name, value in values.items():
        if (parts := _parts(name, value)) is not None:
            yield from tensors_in(parts)
        elif _is_tensor(value):
            yield name, np.asarray(value)


def distances(expected: Array, found: Array) -> Array:
    """|found - expected| for each element, flattened. What is no number is 0 or 1 away, and NaN is 0 from NaN."""
    expected, found = expected.ravel(), found.ravel()
    if dtypes.is_integer(expected.dtype):
        return np.maximum(np.abs(found.astype(float) - expected.astype(float)), expected != found)
    if not _is_inexact(expected.dtype):
        return (expected != found).astype(np.float32)
    expected, found = _widened(expected), _widened(found)
    gaps = np.abs(found - expected)
    if not np.isfinite(gaps.max(initial=0)):
        same = (expected == found) | (np.isnan(expected) & np.isnan(found))
        gaps = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
    return gaps


def rtol_for(dtype: DType, rtol: float = RTOL) -> float:
    """The relative tolerance for an element type.

    A narrow float cannot keep a tolerance that is finer than its own rounding.
    """
    is_narrow = dtypes.is_float(dtype) and dtypes.bits(dtype) < 32
    return max(rtol, min(_EPSILONS_ALLOWED * epsilon(dtype), 0.25)) if is_narrow else rtol


def epsilon(dtype: DType) -> float:
    return float(np.nextafter(dtype.type(1), dtype.type(2))) - 1


def _parts(name: str, value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {f"{name}[{key!r}]": value[key] for key in sorted(value)}
    return {f"{name}.{index}": each for index, each in enumerate(value)} if isinstance(value, tuple | list) else None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | float | int | str)


def _compare_parts(
    name: str, expected: Any, found: Any, tolerance: Tolerance, rounding: Rounding | None, steps: int
) -> Iterator[Verdict]:
    if is_identical(expected, found):
        return
    if callable(expected) or callable(found):
        yield not_checked(f"{name} is a function")
    elif _form(expected) != _form(found):
        yield _unlike(name, _form(expected), _form(found))
    elif (parts := _parts(name, expected)) is not None:
        for (part, old), new in zip(parts.items(), (_parts(name, found) or {}).values(), strict=True):
            yield from _compare_parts(part, old, new, tolerance, rounding, steps)
    elif not _is_tensor(expected):
        yield not_checked(f"{name} is no tensor")
    else:
        yield _compare_elements(name, np.asarray(expected), np.asarray(found), tolerance, rounding, steps)


def _form(value: Any) -> str:
    if _is_tensor(value):
        array = np.asarray(value)
        dtype = dtypes.STRING if array.dtype.kind in "US" else array.dtype
        return f"{dtypes.short_name(dtype)}[{', '.join(map(str, array.shape))}]"
    if isinstance(value, dict):
        return f"a map with the keys {', '.join(map(str, sorted(value)))}"
    return f"{len(value)} values" if isinstance(value, tuple | list) else "empty" if value is None else "no tensor"


def _unlike(name: str, expected: str, found: str) -> Verdict:
    return Verdict(Status.DIFFERS, Mismatch(name, math.inf, None, expected, found))


def _compare_elements(
    name: str, expected: Array, found: Array, tolerance: Tolerance, rounding: Rounding | None, steps: int
) -> Verdict:
    gaps = distances(expected, found)
    if not gaps.any():
        return EXACT
    is_inexact = _is_inexact(expected.dtype)
    is_number = is_inexact or dtypes.is_integer(expected.dtype)
    sizes = np.nan_to_num(np.abs(_widened(expected.ravel())), posinf=0) if is_number else np.zeros(gaps.shape)
    scale = _scale(sizes, expected.dtype) if is_inexact else 1

    def verdict(past: Array, reason: str = "") -> Verdict:
        # What is within tolerance is reported against the tensor's mean size, or noise near 0 would look huge.
        errors = gaps / (sizes + (scale if past.size else max(scale, sizes.mean())))
        at = int(past[errors[past].argmax()] if past.size else errors.argmax())
        index = tuple(map(int, np.unravel_index(at, expected.shape)))
        worst = Mismatch(name, float(errors[at]), index, expected.item(at), found.item(at), past.size / gaps.size)
        return Verdict(Status.DIFFERS if past.size else Status.WITHIN_TOLERANCE, worst, reason)

    if tolerance.has_floor and is_number:
        holds, figures = _likeness(expected, found, gaps, tolerance)
        return verdict(np.flatnonzero(gaps)[: 0 if holds else None], f"{name} has {figures}")
    rtol = tolerance.rtol if tolerance.rtol is not None else rtol_for(expected.dtype) if is_inexact else 0
    if tolerance.atol is not None:
        return verdict(np.flatnonzero(gaps > (tolerance.atol + rtol * sizes) * is_number))
    excess = gaps - (rtol * (sizes + scale) if is_inexact else steps)
    past = _past_rounding(name, excess, rounding)
    moved = rounding.of(name) if rounding and excess.max() > 0 else None
    if moved is None and rounding and past.size and is_inexact:
        return verdict(past[excess[past] > rtol * np.median(sizes)]).warning(UNMEASURED)
    is_amplified = moved is not None and moved.mean() > rtol_for(expected.dtype, _AMPLIFIED) * sizes.mean()
    return verdict(past).warning(AMPLIFIES) if is_amplified and not past.size else verdict(past)


def _past_rounding(name: str, excess: Array, rounding: Rounding | None) -> Array:
    """The indices of the elements whose `excess` the rounding does not explain. It is measured as often as needed."""
    past = np.flatnonzero(excess > 0)
    while past.size and rounding:
        if (moved := rounding.of(name)) is not None and moved.shape == excess.shape:
            past = past[excess[past] > MARGIN * moved[past]]
            is_hopeless = rounding.is_telling and excess[past].max(initial=0) > MARGIN**2 * moved.max()
            if is_hopeless or not past.size:
                break
        if not rounding.measure_again():
            break
    return past


def _scale(sizes: Array, dtype: DType) -> float:
    """The first decile of the elements that are not 0, within bounds. A tensor of zeros has the largest scale."""
    largest, sample = float(sizes.max()), sizes[:: sizes.size // _SCALE_SAMPLES | 1]
    if not largest:
        return _LARGEST_SCALE
    sample = np.sort(sample[sample > 0])
    decile = float(sample[sample.size // 10]) if sample.size else 0
    # Below the smallest normal number, a rounding no longer shrinks with the value.
    subnormal = float(np.finfo(dtype if dtype == dtypes.FLOAT16 else sizes.dtype).smallest_normal)
    return max(min(decile, _LARGEST_SCALE), _LEAST_SCALE * min(largest, 1), subnormal)


def _likeness(expected: Array, found: Array, gaps: Array, tolerance: Tolerance) -> tuple[bool, str]:
    """Whether a tensor reaches the floors, and its figures."""
    if not np.isfinite(gaps).all():
        return False, "NaN or infinity in other places"
    old, new = (_widened(each.ravel()).astype(np.result_type(float, _widened(each))) for each in (expected, found))
    old, new = old[np.isfinite(old)], new[np.isfinite(old)]
    signal = np.linalg.norm(old)
    cosine = float(np.nan_to_num(np.vdot(old, new).real / (signal * np.linalg.norm(new))))
    decibels = float(20 * np.log10(signal / np.linalg.norm(new - old)))
    floors = (cosine, tolerance.min_cosine), (decibels, tolerance.min_db)
    holds = all(floor is None or figure >= floor for figure, floor in floors)
    return holds, f"a cosine of {cosine:.6f} and {decibels:.1f} dB"


def _is_inexact(dtype: DType) -> bool:
    return dtypes.is_float(dtype) or dtype.kind == "c"


def _widened(array: Array) -> Array:
    if dtypes.is_integer(array.dtype):
        return array.astype(float)
    return array.astype(np.float32) if array.dtype.itemsize < 4 else array
