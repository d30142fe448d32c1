"""Rare operators on text, whose reference kernels strip accents and give n-grams each other's weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from passlens.engine.ir import Array, Kernel

_CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _in_case(text: str, case: str) -> str:
    """Letter for letter, as C's locales do it, so that ß does not become SS."""
    return "".join(changed if len(changed := _CASE_CHANGES[case](letter)) == 1 else letter for letter in text)


def normalise_strings(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Array:
    """The strings that are not stop words, in the new case. If none is left, one empty string."""
    compared = "NONE" if is_case_sensitive else "LOWER"
    dropped = {_in_case(word, compared) for word in stopwords}
    kept = [_in_case(text, case_change_action) for text in x.flat if _in_case(text, compared) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def count_n_grams(
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_strings: Sequence[str] = (),
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Array:
    """The pool lists the 1-grams, then the 2-grams and so on. `ngram_counts` says where those of each length start."""
    pool = tuple(pool_strings or pool_int64s)
    spans = enumerate(pairwise([*ngram_counts, len(pool)]), 1)
    grams = [pool[at : at + length] for length, (start, end) in spans for at in range(start, end, length)]
    numbers = {gram: number for number, gram in enumerate(grams)}
    rows = np.atleast_2d(x).tolist()
    result = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    for scores, row in zip(result, rows, strict=True):
        for length in range(min_gram_length, max_gram_length + 1):
            for step in range(1, max_skip_count + 2) if length > 1 else [1]:
                found = zip(*(row[at * step :] for at in range(length)), strict=False)
                for number in (numbers[gram] for gram in found if gram in numbers):
                    column, weight = ngram_indexes[number], weights[number] if weights and mode != "TF" else 1
                    scores[column] = weight if mode == "IDF" else scores[column] + weight
    return result if x.ndim > 1 else result[0]


KERNELS: dict[str, Kernel] = {"StringNormalizer": normalise_strings, "TfIdfVectorizer": count_n_grams}
