"""Generating the elements of a seeded input, given its type, its use and the style of the feed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.debug.verifying.feeds.input_uses import InputUse
from passlens.engine.errors import ExecutionError
from passlens.engine.ir import Array, Container, Ref, TensorType, TupleType, Type, dtypes, sizes, types

MAX_ELEMENTS = 1 << 30
#: A flag is false in the feeds whose number has an odd count of these bits. Two flags then take all their
#: combinations in four feeds, and three in eight.
_FLAG_BITS = (1, 3, 6, 5, 7, 2, 4)
#: A float input of at most this many elements on which sizes depend is a setting, such as a speed.
_MAX_SETTINGS = 8
_WORDS = ("a", "Bee", "c d", "1.5")


class ValueRange(Enum):
    """Which numbers a feed may hold. The last two are for models that do not run on the others."""

    #: Also those outside the domain of an operator, which the model may guard with a Where.
    ANY = auto()
    VALID = auto()
    SMALL_POSITIVE = auto()
    WHOLE = auto()


class FeedStyle(NamedTuple):
    """How one feed differs from the others."""

    batch: int = 1
    length: int = 7
    #: The standard deviation and the mean of its floats.
    spread: float = 1
    mean: float = 0
    #: If set, some elements lie at and around thresholds. A tensor too small for all takes this share of them.
    edges: int | None = None
    values: ValueRange = ValueRange.VALID
    #: Flags and tested scalars are drawn at random, and do not take their values in turn.
    shuffled: bool = False
    #: The length of a decoder's cache.
    past: int = 3


PLAIN = FeedStyle(batch=2)
EDGES = FeedStyle(length=18, edges=0, values=ValueRange.ANY, past=2)
SHORT = FeedStyle(batch=3, length=1, spread=4, past=20)
LARGE = FeedStyle(length=6, spread=64, past=9)
STYLES = (PLAIN, EDGES, SHORT, LARGE)


class ValueGenerator:
    """Generates the values of one feed. `number` is its place among the feeds, and `bound` gives the open sizes."""

    def __init__(self, style: FeedStyle, number: int, bound: Mapping[str, int], seed: int = 0) -> None:
        self._style, self._number, self._bound = style, number, bound
        self._random = np.random.default_rng([seed, number])
        self._is_tame = style.values in (ValueRange.SMALL_POSITIVE, ValueRange.WHOLE)
        self._flags = 0
        self._longest = 1

    def values(self, used: Sequence[tuple[Ref, InputUse]]) -> list[Any]:
        shapes = (self._shape(tensor) for ref, _ in used for tensor in types.tensors_in(ref.type))
        self._longest = next((shape[1] if len(shape) < 4 else shape[-1] for shape in shapes if len(shape) > 1), 4)
        return [self._value(ref, ref.type, use) for ref, use in used]

    def near(self, default: Array, use: InputUse) -> Array:
        """Another value for an input that has a default. A float keeps its sign, since it may be a variance."""
        if default.dtype == dtypes.BOOL:
            return np.asarray(~default)
        if dtypes.is_float(default.dtype):
            factors = self._random.uniform(0.5, 0.9, default.shape)
            return np.where(default == 0, factors / 4, default * factors).astype(default.dtype)
        drawn = self._integers(default.shape, default.dtype, use)
        is_valid = use.tables or use.is_mask
        return np.asarray(drawn if is_valid else np.where(default > 1, default - 1, default + 1)).astype(default.dtype)

    def _value(self, ref: Ref, type_: Type, use: InputUse) -> Any:
        match type_:
            case TensorType() if math.prod(max(size, 1) for size in self._shape(type_)) > MAX_ELEMENTS:
                raise ExecutionError(
                    f"cannot make up a value for {ref}, which is {type_}: it has more than {MAX_ELEMENTS:,} elements; "
                    "give the inputs yourself"
                )
            case TensorType():
                drawn = np.asarray(self._tensor(type_, use)).astype(type_.dtype, copy=False)
                return self._with_known_elements(drawn, type_)
            case TupleType(fields):
                return tuple(self._value(ref, field, use) for field in fields)
            case Container("sequence", element):
                return [self._value(ref, element, use) for _ in range(3)]
            case Container("optional", element):
                return self._value(ref, element, use) if self._flag() else None
        raise ExecutionError(f"cannot make up a value for {ref}, which is {type_}; give the inputs yourself")

    def _with_known_elements(self, array: Array, type_: TensorType) -> Array:
        """The type of an inner node may list its elements, as that of a Shape does."""
        for index, known in enumerate(type_.values or ()):
            if isinstance(element := sizes.substitute(known, self._bound), int | float):
                array.flat[index] = element
        return array

    def _shape(self, type_: TensorType) -> tuple[int, ...]:
        return (2, 3) if type_.shape is None else tuple(map(self._size, type_.shape))

    def _size(self, dim: sizes.Dim) -> int:
        size = sizes.substitute(dim, self._bound)
        return max(size, 0) if isinstance(size, int) else 2

    def _tensor(self, type_: TensorType, use: InputUse) -> Any:
        shape, dtype = self._shape(type_), type_.dtype
        if dtype == dtypes.STRING:
            return self._strings(shape, use)
        if dtype == dtypes.BOOL:
            return self._booleans(shape)
        if is_flag(type_, use):
            return np.full(shape, self._flag())
        if use.is_mask and not use.tables:
            return _padding_mask(shape, self._number)
        return self._integers(shape, dtype, use) if dtypes.is_integer(dtype) else self._floats(shape, dtype, use)

    def _strings(self, shape: tuple[int, ...], use: InputUse) -> Array:
        """Words that the model knows, and in the wider feeds one that it does not."""
        if not use.words:
            return self._random.choice(_WORDS, shape)
        drawn = self._with_edges(np.array(self._random.choice(use.words, shape), object), use.words)
        if self._style.spread > 1 and not self._is_tame:
            drawn.flat[-1:] = _WORDS[0]
        return drawn

    def _flag(self) -> bool:
        self._flags += 1
        if self._style.shuffled:
            return bool(self._random.integers(2))
        return (self._number & _FLAG_BITS[(self._flags - 1) % len(_FLAG_BITS)]).bit_count() % 2 == 0

    def _booleans(self, shape: tuple[int, ...]) -> Array:
        if (count := math.prod(shape)) <= 3:
            return np.array([self._flag() for _ in range(count)]).reshape(shape)
        share = self._random.choice([0, 0.5, 1]) if self._style.shuffled else 0.5
        drawn: Array = self._random.random(shape) < share
        if share == 0.5:
            if len(shape) > 1 and shape[-1] > 3:  # attention over a row that is all masked has no one right answer
                drawn[..., 0] = True
            drawn.flat[0], drawn.flat[-1] = True, False
        return drawn

    def _floats(self, shape: tuple[int, ...], dtype: dtypes.DType, use: InputUse) -> Any:
        style, random = self._style, self._random
        if style.values is ValueRange.WHOLE:
            return random.integers(1, 6, shape)
        if self._is_tame or use.is_setting or (use.sets_sizes and math.prod(shape) <= _MAX_SETTINGS):
            return random.uniform(0.5, 1, shape)
        if use.tables:
            return self._integers(shape, dtypes.INT64, use)
        drawn = random.standard_normal(shape, np.float64 if dtypes.bits(dtype) > 32 else np.float32)
        if use.sets_sizes:
            return _within(drawn, use)
        greatest = min(dtypes.greatest_float(dtype), 1e30)
        # In place, since an input may take gigabytes.
        drawn *= min(style.spread, math.sqrt(greatest) / 32)  # so that squares can be summed
        drawn += style.mean
        drawn = self._with_edges(np.asarray(drawn, np.float64 if use.thresholds else None), edge_values(dtype, use))
        drawn = np.asarray(drawn if style.values is ValueRange.ANY else _within(drawn, use))
        return np.clip(drawn, -greatest, greatest, out=drawn)

    def _integers(self, shape: tuple[int, ...], dtype: dtypes.DType, use: InputUse) -> Any:
        style, random, count = self._style, self._random, math.prod(shape)
        low, high = dtypes.integer_range(dtype)
        edges = edge_values(dtype, use)
        if use.tables:
            last = max(0, min(high, *(self._size(table) - 1 for table in use.tables)))
            first = min(last, int(max(use.low, 0)))
            if self._is_tame:
                return np.full(shape, first)
            valid = [first, last, *(edge for edge in edges if first < edge < last)]
            return self._with_edges(random.integers(first, last + 1, shape), valid)
        if edges and count == 1 and not (use.is_setting or use.is_length):
            turn = random.integers(len(edges)) if style.shuffled else self._number % (len(edges) + 1)
            if turn < len(edges) or self._is_tame:
                return np.full(shape, edges[0 if self._is_tame else turn])
        if self._is_tame:
            return np.ones(shape, int)
        if use.is_length:
            shortest = self._number % 2 * self._longest // 3
            return np.maximum(self._longest - shortest - np.arange(count), 1).reshape(shape)
        if use.counts_turns:
            return np.full(shape, (3, 1, 0, 2, 5)[self._number % 5])
        if use.is_setting or use.sets_sizes:
            return random.integers(1, 4, shape)
        if use.may_be_mask and count > 1 and style.spread == 1 and style.edges is None and not use.divides_integers:
            return _padding_mask(shape, self._number)
        if dtypes.bits(dtype) > 8:
            reach, mean = math.ceil(9 * style.spread), round(style.mean)
            low, high = (min(max(end, low), high) for end in (mean - reach, mean + reach))
        if style.values is ValueRange.VALID and low <= use.low < math.inf:
            low, high = math.floor(use.low) + 1, math.floor(use.low) + 1 + (high - low) // 2
        drawn = self._with_edges(random.integers(low, high + 1, shape), [*edges, 0] if count > 1 else edges)
        return np.where(drawn == 0, 1, drawn) if use.divides_integers else drawn

    def _with_edges(self, drawn: Any, edges: Sequence[float | str]) -> Any:
        """Puts the edge values in a quarter of the elements, or in all of a tensor that would not hold them so."""
        if self._style.edges is None or not edges:
            return drawn
        drawn = np.array(drawn)
        count = min(drawn.size, max(len(edges), drawn.size // 4))
        spared = int(count < drawn.size)  # a sequence that starts with padding attends to nothing
        places = spared + self._random.permutation(drawn.size - spared)[:count]
        drawn.flat[places] = np.resize(np.roll(edges, -self._style.edges * count), count)
        return drawn


def is_flag(type_: Type, use: InputUse) -> bool:
    """Whether it is one yes or no."""
    if not isinstance(type_, TensorType):
        return isinstance(type_, Container) and type_.kind == "optional"
    return type_.size == 1 and (type_.dtype == dtypes.BOOL or (use.is_mask and not use.tables))


def edge_values(dtype: dtypes.DType, use: InputUse) -> list[float]:
    """The numbers at and around the constants that a value meets, the most telling first.

    A float gets a threshold itself only if nothing is rounded on its way there, for else either answer is right.
    """
    edges = list(use.tested)
    if dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        edges += [tested // 2 for tested in use.tested if tested > 1000]  # half of a sample rate is a sample rate
        edges += [round(each) + step for each in use.thresholds for step in (1, -1, 0)]
        return [edge for edge in dict.fromkeys(map(round, edges)) if low <= edge <= high]
    edges += [a + 0.47 * (b - a) for a, b in pairwise(sorted(use.thresholds)) if b - a > 1e-4 * abs(b)]
    for each in use.thresholds:
        margin = abs(each) / 37 or 1 / 1031  # no round number, which could lie on another threshold
        edges += [each + margin, each - margin, each * 2.13 if each else -margin]
    return list(dict.fromkeys(edges))


def _within(drawn: Any, use: InputUse) -> Any:
    """The numbers, with those outside the domain moved well inside it."""
    if use.low >= use.high or (use.low, use.high) == (-math.inf, math.inf):
        return drawn
    if math.isfinite(width := use.high - use.low):
        inside = use.low + width * (0.5 + 0.45 * np.sin(drawn))
    else:
        end, direction = (use.low, 1) if math.isfinite(use.low) else (use.high, -1)
        inside = end + direction * (np.abs(drawn) + max(0.25, abs(end) / 64))
    return np.where((use.low + 0.01 < drawn) & (drawn < use.high - 0.01), drawn, inside)


def _padding_mask(shape: tuple[int, ...], number: int) -> Array:
    """Rows of ones that end in zeros. The first of several rows is full, and so is a lone row in every third feed."""
    mask = np.ones(shape, int)
    if shape and mask.size:
        rows = mask.reshape(-1, shape[-1])
        if shape[-1] == 1:
            rows[1::2] = 0 if len(shape) > 2 else 1
        elif len(rows) > 1 or number % 3 != 2:
            rows[int(len(rows) > 1) :, max(1, 2 * shape[-1] // 3) :] = 0
    return mask
