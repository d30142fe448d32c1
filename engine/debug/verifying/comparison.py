"""Whether two values are the same, and the verdict that follows.

An error is |found - expected| / (|expected| + scale), where the scale is the mean size of the expected elements.
So it is relative for the large elements of a tensor, and absolute for those that are small beside the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Array, DType, dtypes

#: What one rewrite may add by rounding, and what all of them together may add to an output.
STEP_TOLERANCE, MODEL_TOLERANCE = 2e-4, 1e-3
#: Larger numbers are taken for the stand-ins for infinity that masks use, and do not set a tensor's scale.
SENTINEL = 1e8
_ROUNDINGS_ALLOWED = 16


class Status(Enum):
    """From best to worst."""

    EXACT = "exact"
    WITHIN_TOLERANCE = "within tolerance"
    NOT_CHECKED = "not checked"
    DIFFERS = "differs"


_BADNESS = {status: rank for rank, status in enumerate(Status)}


class Mismatch(NamedTuple):
    """The worst element of a value. With no `position`, the types or shapes differ, and the error is infinite."""

    value: str
    error: float
    position: tuple[int, ...] | None
    expected: Any
    found: Any
    #: The share of the elements that are past the tolerance.
    share: float = 1.0

    def __str__(self) -> str:
        expected, found = (f"{each:.7g}" if isinstance(each, float) else each for each in (self.expected, self.found))
        element = f"[{', '.join(map(str, self.position))}]" if self.position else ""
        return f"{self.value}{element} is {found} instead of {expected}"


class Verdict(NamedTuple):
    status: Status
    worst: Mismatch | None = None
    #: Why it was not checked, or what else must be known to read it rightly.
    reason: str = ""

    @property
    def error(self) -> float:
        return self.worst.error if self.worst else 0.0

    @property
    def differs(self) -> bool:
        return self.status is Status.DIFFERS

    @property
    def holds(self) -> bool:
        return self.status in (Status.EXACT, Status.WITHIN_TOLERANCE)

    def noting(self, remark: str) -> Verdict:
        return self._replace(reason="; ".join(filter(None, (self.reason, remark))))

    def __repr__(self) -> str:
        error = f" (error {self.error:.1e})" if 0 < self.error < math.inf else ""
        details = "; ".join(str(part) for part in (self.differs and self.worst, self.reason) if part)
        return f"{self.status.value}{error}{': ' if details else ''}{details}"


EXACT = Verdict(Status.EXACT)


def not_checked(reason: object) -> Verdict:
    return Verdict(Status.NOT_CHECKED, reason=str(reason))


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on several values, all of which count."""
    return max(verdicts, key=lambda verdict: (_BADNESS[verdict.status], verdict.error), default=EXACT)


def over_feeds(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on one thing under several inputs. One that could check it makes up for one that could not."""
    every = list(verdicts)
    return worst_of([verdict for verdict in every if verdict.status is not Status.NOT_CHECKED] or every)


def compare(name: str, expected: Any, found: Any, tolerance: float) -> Verdict:
    """Values are arrays, or tuples, lists or dicts of them. NaN equals NaN, and -0 equals 0."""
    if is_identical(expected, found):
        return EXACT
    if isinstance(expected, dict):
        if missing := [key for key in expected if key not in found]:
            return _unlike(missing[0], "an output", "missing")
        return worst_of(compare(key, expected[key], found[key], tolerance) for key in expected)
    if callable(expected) or callable(found):
        return not_checked(f"{name} is a function")
    if _form(expected) != _form(found):
        return _unlike(name, _form(expected), _form(found))
    if isinstance(expected, tuple | list):
        pairs = enumerate(zip(expected, found, strict=True))
        return worst_of(compare(f"{name}.{index}", *pair, tolerance) for index, pair in pairs)
    if not isinstance(expected, np.ndarray | np.generic):
        return not_checked(f"{name} is no tensor")
    with np.errstate(all="ignore"):
        return _compare_elements(name, np.asarray(expected), np.asarray(found), tolerance)


def is_identical(expected: Any, found: Any) -> bool:
    """A quick test that may say no to values which `compare` finds exact."""
    if expected is found:
        return True
    if type(expected) is tuple is type(found):
        return len(expected) == len(found) and all(map(is_identical, expected, found))
    alike = type(expected) is np.ndarray is type(found) and expected.dtype == found.dtype
    return alike and expected.shape == found.shape and bool((expected == found).all())


def tolerance_for(dtype: DType, tolerance: float) -> float:
    """A narrow float cannot keep a tolerance that is finer than its own rounding."""
    if dtypes.bits(dtype) >= 32 or not dtypes.is_float(dtype):
        return tolerance
    eps = float(np.nextafter(dtype.type(1), dtype.type(2))) - 1
    return max(tolerance, min(_ROUNDINGS_ALLOWED * eps, 0.25))


def is_saturated(value: Any) -> bool:
    """Whether a result says too little to vouch for what led to it: it is discrete, or nearly all one number."""
    if isinstance(value, dict | tuple | list):
        return any(map(is_saturated, value.values() if isinstance(value, dict) else value))
    if not isinstance(value, np.ndarray | np.generic) or not dtypes.is_float(value.dtype) or not value.size:
        return True
    flat = np.asarray(value).ravel().astype(np.float32)
    pinned = ~np.isfinite(flat) | (flat == 0) | (np.abs(flat) == 1) | ((flat == flat[0]) & (flat.size > 1))
    return bool(pinned.mean() > 0.9)


def _form(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        dtype = dtypes.STRING if value.dtype.kind in "US" else value.dtype
        return f"{dtypes.short_name(dtype)}[{', '.join(map(str, value.shape))}]"
    return f"{len(value)} values" if isinstance(value, tuple | list) else "empty" if value is None else "no tensor"


def _unlike(name: str, expected: str, found: str) -> Verdict:
    return Verdict(Status.DIFFERS, Mismatch(name, math.inf, None, expected, found))


def _compare_elements(name: str, expected: Array, found: Array, tolerance: float) -> Verdict:
    dtype = expected.dtype
    if dtypes.is_float(dtype) or dtype.kind == "c":
        errors, tolerance = _float_errors(expected.ravel(), found.ravel()), tolerance_for(dtype, tolerance)
    elif dtypes.is_integer(dtype):
        # A wide tolerance is a model's measured sensitivity, which holds for its quantised outputs too.
        errors = _float_errors(expected.ravel().astype(float), found.ravel().astype(float))
        errors[(errors == 0) & (expected != found).ravel()] = np.finfo(float).eps
        tolerance = tolerance if tolerance > MODEL_TOLERANCE else 0
    else:
        errors = np.where(expected != found, np.inf, 0).ravel()
    at = int(errors.argmax())
    if not errors[at]:
        return EXACT
    index = tuple(map(int, np.unravel_index(at, expected.shape)))
    differs = errors[at] > tolerance
    share = float((errors > tolerance).mean()) if differs else 0.0
    worst = Mismatch(name, float(errors[at]), index, expected.item(at), found.item(at), share)
    return Verdict(Status.DIFFERS if differs else Status.WITHIN_TOLERANCE, worst)


def _float_errors(expected: Array, found: Array) -> Array:
    dtype = expected.dtype
    if dtype.itemsize < 4:
        expected, found = expected.astype(np.float32), found.astype(np.float32)
    sizes, errors = np.abs(expected), np.abs(found - expected)
    # Below the smallest normal number, a rounding no longer shrinks with the value.
    floor = float(np.finfo(dtype if dtype == dtypes.FLOAT16 else expected.dtype).smallest_normal)
    if sizes.max() < SENTINEL and np.isfinite(errors.max()):
        sizes += max(_scale(sizes), floor)
        return np.divide(errors, sizes, out=errors)
    finite = np.isfinite(expected) & np.isfinite(found)
    ordinary = sizes[sizes < SENTINEL]
    sizes += max(_scale(ordinary if ordinary.any() else sizes[finite]), floor)
    same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.where(same, 0, np.where(finite, np.nan_to_num(errors / sizes, nan=np.inf), np.inf))


def _scale(sizes: Array) -> float:
    """Zeros have no scale of their own, and so what cancels to zero is held to that of 1."""
    return (float(sizes.mean(dtype=np.float64)) if sizes.size else 0) or 1.0
