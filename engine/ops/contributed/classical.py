"""What the scikit-learn converter uses beside ai.onnx.ml: distances, and splitting text into tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import UNSIZED, Array, Kernel
from passlens.engine.ops.definitions import defines, refuse, with_columns
from passlens.engine.ops.kernels.distances import squared_distances

_START_OF_TEXT = "\x02"
_END_OF_TEXT = "\x03"
# The patterns are RE2's, which cannot take long. A matcher that backtracks needs a bound.
_SECONDS_PER_TEXT = 5


@defines("CDist", lambda a, b, **_: with_columns(a, b.shape[0]))
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    refuse(metric=metric not in ("sqeuclidean", "euclidean"))
    return np.sqrt(squared_distances(a, b)) if metric == "euclidean" else squared_distances(a, b)


@defines("Tokenizer", lambda x, **_: x.with_shape((*x.shape, UNSIZED)), prepares=True)
def tokenizer(
    *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> Kernel:
    """The tokens of each string along a new axis: the longest matches of `tokenexp`, or what `separators` leave."""
    import regex

    by_character = tokenexp == "." or tuple(separators) == ("",)
    patterns: list[Any] = [regex.compile(each, regex.ASCII | regex.POSIX) for each in separators or [tokenexp]]

    def tokens(text: str) -> list[str]:
        if by_character:
            return list(text)
        if tokenexp:
            return [match[0] for match in patterns[0].finditer(text, timeout=_SECONDS_PER_TEXT)]
        parts = [text]
        for separator in patterns:
            split = (separator.split(part, timeout=_SECONDS_PER_TEXT) for part in parts)
            parts = [piece for pieces in split for piece in pieces[:: separator.groups + 1]]
        return parts

    def run(x: Array) -> Array:
        rows = [[token for token in tokens(text) if len(token) >= mincharnum] for text in x.flat]
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows] if mark and any(rows) else rows
        width = max(map(len, rows), default=0)
        return np.array([row + [pad_value] * (width - len(row)) for row in rows], object).reshape(*x.shape, width)

    return run
