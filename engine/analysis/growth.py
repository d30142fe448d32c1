"""How the peak of memory grows with one open size, such as the length of a context."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from passlens.engine.analysis.amounts import Amount, Sizes
from passlens.engine.analysis.input_sizes import input_symbols
from passlens.engine.analysis.memory import Memory, Order
from passlens.engine.errors import PasslensError, did_you_mean
from passlens.engine.ir import Module


def peak_over(
    module: Module, name: str, values: Iterable[int], dims: Mapping[str, int] | None = None, order: Order = "file"
) -> dict[int, Amount]:
    """The peak at each of these values of the open size `name`. Other sizes are as in `dims`, or typical."""
    if name not in (symbols := input_symbols(module)):
        hint = did_you_mean(name, symbols, f"it has {', '.join(symbols)}") if symbols else "all its sizes are fixed"
        raise PasslensError(f"the model has no open size called {name}; {hint}")
    others = dict(dims or {})
    # Lifetimes do not depend on sizes, so the module is walked once.
    curve = Memory(module, others, order=order).curve
    buffers = [buffer for buffer in curve.buffers if buffer.first <= buffer.last]
    numbers = {type_: number for number, type_ in enumerate({buffer.type for buffer in buffers})}
    kinds = np.array([numbers[buffer.type] for buffer in buffers], int)
    firsts, ends = np.array([(buffer.first, buffer.last + 1) for buffer in buffers], int).reshape(-1, 2).T
    peaks = {}
    for value in values:
        amounts = np.array([*map(Sizes(module, others | {name: value}).amount, numbers)], float).reshape(-1, 2)
        known, unknown = amounts[kinds].T
        changes = np.bincount(firsts, known, len(curve.nodes) + 1) - np.bincount(ends, known, len(curve.nodes) + 1)
        peaks[value] = Amount(int(changes.cumsum().max()), int(unknown.sum()))
    return peaks


def doublings(least: int, most: int) -> list[int]:
    """From `least` to `most`, each twice the one before."""
    return [*(least << shift for shift in range(((most - 1) // least).bit_length())), most]
