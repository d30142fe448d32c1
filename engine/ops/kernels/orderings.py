"""Rare operators that reorder elements, whose reference kernels are wrong in older releases of onnx."""

from __future__ import annotations

import math

import numpy as np

from passlens.engine.ir import Array, Kernel


def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    rows = np.moveaxis(x, (batch_axis, time_axis), (0, 1))
    steps, ends = np.arange(rows.shape[1]), lengths[:, None]
    if len(lengths) != len(rows) or ((ends < 0) | (ends > len(steps))).any():
        raise ValueError(f"it needs {len(rows)} lengths from 0 to {len(steps)}")
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    return np.moveaxis(rows[np.arange(len(rows))[:, None], sources], (0, 1), (batch_axis, time_axis))


def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    """The distinct elements or slices, where each first occurs, which of them each is, and how often each occurs."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    keys = x
    if x.ndim > 1:  # slices are compared by the ranks of their elements, since numpy compares no slices of strings
        ranks = np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)
        keys = np.moveaxis(ranks, axis, 0).reshape(x.shape[axis], math.prod(np.delete(x.shape, axis)))
    _, first, which, counts = np.unique(keys, True, True, True, axis=0 if x.ndim > 1 else None)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    numbers = first[order], np.argsort(order)[which.ravel()], counts[order]
    return x.take(first[order], axis), *(each.astype(np.int64) for each in numbers)


KERNELS: dict[str, Kernel] = {"ReverseSequence": reverse_sequence, "Unique": unique}
