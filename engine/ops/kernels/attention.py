"""The array code of attention. Tensors are by head: [batch, heads, positions, features]."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array
from passlens.engine.ops.kernels.precision import widened
from passlens.engine.ops.kernels.sums import total

#: The scores of this many elements stay in cache through the steps of the softmax.
_BLOCK = 1 << 17


def by_head(x: Array, heads: int) -> Array:
    """From [batch, positions, heads * features]."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def heads_side_by_side(x: Array) -> Array:
    """To [batch, positions, heads * features]."""
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def grouped_product(x: Array, shared: Array) -> Array:
    """`x @ shared`, where several heads of `x` in a row may share one head of `shared`, which is not copied."""
    batch, heads, rows, inner = x.shape
    groups = shared.shape[1]
    stacked = widened(x).reshape(batch, groups, heads // groups * rows, inner)
    product: Array = stacked @ widened(shared)
    return product.reshape(batch, heads, rows, shared.shape[3])


def capped(scores: Array, softcap: float) -> Array:
    return softcap * np.tanh(scores / softcap) if softcap > 0 else scores


def exponentiate(scores: Array) -> Array:
    """Turn scores into the numerators of their softmax, in place, and return what to multiply each row by.

    That is 0 for a row that is all -inf.
    """
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    is_hidden = peak == -np.inf
    scores -= np.where(is_hidden, 0, peak)
    np.exp(scores, out=scores)
    return np.reciprocal(np.where(is_hidden, np.inf, total(scores, (-1,))))


def attend(q: Array, k: Array, v: Array, bias: Array | None, scale: float, softcap: float) -> Array:
    """softmax(scale * q @ kᵀ + bias) @ v, a few heads at a time. In memory the result has its heads side by side."""
    q = widened(q) * scale
    (batch, heads, rows, _), (_, groups, keys, _) = q.shape, k.shape
    size = heads // groups
    result = np.empty((batch, rows, heads, v.shape[3]), q.dtype).swapaxes(1, 2)
    if bias is not None:
        bias = np.broadcast_to(widened(bias), (batch, heads, rows, keys))
    count = max(1, _BLOCK // max(1, size * rows * keys))
    samples = max(1, count // groups)
    for sample in range(0, batch, samples):
        for group in range(0, groups, count):
            shared = np.s_[sample : sample + samples, group : group + count]
            own = np.s_[sample : sample + samples, group * size : (group + count) * size]
            scores = capped(grouped_product(q[own], k[shared].mT), softcap)
            if bias is not None:
                scores += bias[own]
            factor = exponentiate(scores)
            np.multiply(grouped_product(scores, v[shared]), factor, out=result[own])
    return result
