"""Inputs to run a model on: seeded ones that suit it, or the user's own from an .npz file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passlens.engine.analysis.amounts import input_symbols
from passlens.engine.debug.verifying.feeds.input_uses import Use, use_of
from passlens.engine.errors import ExecutionError, NoKernel
from passlens.engine.execute import Program, checked_feed
from passlens.engine.ir import Array, Container, Module, Ref, TensorType, TupleType, Type, dtypes, sizes, types

Feed: TypeAlias = Mapping[str, Any]
#: One feed, several, the path of an .npz file, or None for seeded ones.
Inputs: TypeAlias = Feed | Sequence[Feed] | str | os.PathLike[str] | None
#: Runs the model on a feed and gives its outputs, or raises an ExecutionError.
Attempt: TypeAlias = Callable[[Feed], Mapping[str, Any]]

_MAX_TRIED_ELEMENTS = 1 << 24
_MAX_DRAWN_ELEMENTS = 1 << 30
#: The sizes that models insist on: tiles of a strided network, the height of a text line, windows of sound.
_USUAL_LENGTHS = (32, 48, 64, 128, 224, 256, 512, 576, 1024, 3000, 16_000)


class _Style(NamedTuple):
    """How one feed differs from the others."""

    batch: int
    length: int
    #: The spread of its floats. A wide one reaches the bounds of a Clip.
    spread: float


_STYLES = (_Style(2, 7, 1), _Style(1, 18, 1), _Style(3, 1, 4))


class Feeds(NamedTuple):
    """The feeds of one verification."""

    #: By the input names of the first model. Files are read lazily, one at a time.
    feeds: Sequence[Feed]
    seeded: bool
    #: Sentences such as "the model does not run at batch=2, although its signature leaves batch open".
    remarks: tuple[str, ...] = ()


def feeds_for(module: Module, inputs: Inputs, attempt: Attempt | None = None, other: Module | None = None) -> Feeds:
    """The user's feeds, or seeded ones that suit `module` and the `other` model that it is compared with."""
    return Feeds(as_feeds(module, inputs, attempt), inputs is None)


def seeded_values(refs: Sequence[Ref], number: int, bound: Mapping[str, int] = {}) -> dict[int, Any]:
    """Values for any nodes, by id, that suit their types and uses. Open sizes agree, and are `bound` where it says."""
    style = _STYLES[number % len(_STYLES)]
    names = {symbol.name for ref in refs for symbol in types.symbols_in(ref.type)}
    drawing = _Drawing(number, {**dict.fromkeys(names, style.length), **bound}, False, np.random.default_rng(number))
    return {ref.id: drawing._value(ref, ref.type, use_of(ref), style.length) for ref in refs}


def as_feeds(module: Module, inputs: Inputs, attempt: Attempt | None = None) -> list[Feed]:
    if inputs is None:
        return list(seeded_feeds(module, len(_STYLES), attempt=attempt))
    if isinstance(inputs, str | os.PathLike):
        from passlens.engine.debug.verifying.feeds.archives import read_feed

        return [read_feed(inputs)]
    feeds = [inputs] if isinstance(inputs, Mapping | np.ndarray) else list(inputs)
    if not feeds:
        raise ExecutionError("the list of feeds is empty; give at least one, or None for seeded ones")
    if not all(isinstance(feed, Mapping) for feed in feeds):
        names = ", ".join(f"{ref.node.value_name!r}: ..." for ref in module.inputs[:3])
        raise ExecutionError(f"give the inputs by name, as in {{{names}}}")
    return feeds


def first_feed(module: Module, inputs: Inputs) -> Feed:
    """The first of `as_feeds`, without seeding the others, each of which may cost an inference."""
    return (seeded_feeds(module) if inputs is None else as_feeds(module, inputs))[0]


def sizes_of(module: Module, feed: Feed) -> dict[str, int]:
    """The numbers that a feed gives to the open sizes of the inputs."""
    found: dict[str, Any] = {}
    for ref, value in zip(module.inputs, checked_feed(module, feed), strict=True):
        if isinstance(value, np.ndarray):
            found |= types.bind_sizes(ref.type, TensorType(value.dtype, value.shape))
    return found


def seeded_feeds(module: Module, count: int = 1, seed: int = 0, attempt: Attempt | None = None) -> list[dict[str, Any]]:
    """Feeds whose values suit each input's type and use, at different sizes where the model leaves them open.

    Sizes are found by trying them. If the model runs on none, the first that were tried are returned.
    """
    inputs = [(ref, use_of(ref)) for ref in module.inputs if ref.op.default is None]
    is_plain = all(_is_static_float(ref.type) for ref, _ in inputs)
    attempt, feeds = attempt or Program(module).run, []
    for number in range(count):
        candidates = (
            _Drawing(number, bound, mild, np.random.default_rng([seed, number])).feed(inputs)
            for mild in (False, True)
            for bound in _sizes_to_try(module, _STYLES[number % len(_STYLES)])
        )
        feeds.append(next(candidates) if is_plain else _first_that_runs(attempt, candidates))
    return feeds


def _is_static_float(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.static_shape is not None and dtypes.is_float(type_.dtype)


def _first_that_runs(attempt: Attempt, candidates: Iterator[dict[str, Any]]) -> dict[str, Any]:
    """One that gives empty results tests little, so it is taken only if no other runs."""
    first, runs = None, None
    for feed in candidates:
        first = feed if first is None else first
        try:
            results = attempt(feed)
        except (ExecutionError, MemoryError) as error:
            if isinstance(error.__cause__, NoKernel):  # other sizes would only take longer to get there
                break
            continue
        if all(getattr(result, "size", 1) for result in results.values()):
            return feed
        runs = feed if runs is None else runs
    return runs or first or {}


def _sizes_to_try(module: Module, style: _Style) -> Iterator[dict[str, int]]:
    """Sizes that all differ come first, because they show up a rule that mixes up two axes."""
    symbols = input_symbols(module)
    tensors = {ref.node.value_name: tensor for ref in module.inputs for tensor in types.tensors_in(ref.type)}
    names = {key: {symbol.name for symbol in types.symbols_in(tensor)} for key, tensor in tensors.items()}
    batches = {name for name, is_batch in symbols.items() if is_batch}
    # A recurrent state has its batch in the middle, often with no name to tell it by.
    stateful = batches.union(*(own for own in names.values() if not own & batches))
    has_image = any(
        tensor.rank == 4 and sum(map(bool, map(sizes.symbols, tensor.shape or ()))) > 1 for tensor in tensors.values()
    )
    past = [name for name in symbols if "past" in name.lower()]
    of_masks_only = symbols.keys() - set().union(*(own for key, own in names.items() if "mask" not in key.lower()))
    lengths = [(32 * (1 + style.length % 3), 32)] * (has_image and not past and style.length > 1)
    lengths += [(style.length, 2 * (style.length > 1)), (style.length, 0), *((length, 0) for length in _USUAL_LENGTHS)]
    tried: list[dict[str, int]] = []
    for length, stride in lengths:
        for batch, leading in (style.batch, batches), (style.batch, stateful), (1, stateful), (length, batches):
            others = [name for name in symbols if name not in leading]
            bound = dict.fromkeys(leading, batch) | {name: length + i % 4 * stride for i, name in enumerate(others)}
            if past and others:  # a decoder's mask spans the cached tokens and the new ones
                bound |= dict.fromkeys(others, length) | dict.fromkeys(past, 3)
                bound |= dict.fromkeys(of_masks_only.intersection(others), length + 3)
            counts = (sizes.substitute(tensor.size or 0, bound) for tensor in tensors.values())
            if bound not in tried and (
                not tried or all(isinstance(n, int) and n <= _MAX_TRIED_ELEMENTS for n in counts)
            ):
                tried.append(bound)
                yield bound


class _Drawing(NamedTuple):
    """One attempt at a feed. A `mild` one has only small positive numbers, which nearly any use can take."""

    number: int
    bound: Mapping[str, int]
    mild: bool
    random: np.random.Generator

    def feed(self, inputs: Sequence[tuple[Ref, Use]]) -> dict[str, Any]:
        shapes = (self._shape(tensor) for ref, _ in inputs for tensor in types.tensors_in(ref.type))
        longest = next((shape[1] if len(shape) < 4 else shape[-1] for shape in shapes if len(shape) > 1), 1)
        return {ref.node.value_name: self._value(ref, ref.type, use, longest) for ref, use in inputs}

    def _value(self, ref: Ref, type_: Type, use: Use, longest: int) -> Any:
        match type_:
            case TensorType() if math.prod(max(size, 1) for size in self._shape(type_)) <= _MAX_DRAWN_ELEMENTS:
                return np.asarray(self._tensor(type_, use, longest)).astype(type_.dtype)
            case TupleType(fields):
                return tuple(self._value(ref, field, use, longest) for field in fields)
            case Container("sequence", element):
                return [self._value(ref, element, use, longest) for _ in range(3)]
            case Container("optional", element):
                return None if self.number % 2 else self._value(ref, element, use, longest)
        raise ExecutionError(f"cannot make up a value for {ref}, which is {type_}; give the inputs yourself")

    def _shape(self, type_: TensorType) -> tuple[int, ...]:
        return (2, 3) if type_.shape is None else tuple(map(self._size, type_.shape))

    def _size(self, dim: sizes.Dim) -> int:
        size = sizes.substitute(dim, self.bound)
        return max(size, 0) if isinstance(size, int) else 2

    def _tensor(self, type_: TensorType, use: Use, longest: int) -> Any:
        shape, dtype, random = self._shape(type_), type_.dtype, self.random
        if use.is_mask and shape and dtype != dtypes.STRING:
            return _mask(shape)
        if dtype == dtypes.STRING:
            return random.choice(["a", "Bee", "c d", "1.5"], shape)
        if dtype == dtypes.BOOL:
            return np.full(shape, self.number % 2 == 0) if math.prod(shape) == 1 else random.random(shape) < 0.5
        if dtypes.is_integer(dtype):
            return self._integers(shape, dtype, use, longest)
        if use.positive or self.mild:
            return random.uniform(0.5, 1, shape)
        return random.standard_normal(shape, np.float32) * _STYLES[self.number % len(_STYLES)].spread

    def _integers(self, shape: tuple[int, ...], dtype: dtypes.DType, use: Use, longest: int) -> Any:
        random, bits, signed = self.random, dtypes.bits(dtype), not dtype.name.startswith("u")
        low, high = (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)
        if use.tables:
            return random.integers(0, 1 if self.mild else max(1, min(high, *map(self._size, use.tables))), shape)
        if use.tested_against and math.prod(shape) == 1:
            # Each tested value in turn, then one that is not: half of a sample rate is a sample rate too.
            choices = (*use.tested_against, use.tested_against[0] // 2 if use.tested_against[0] else 1)
            return np.full(shape, choices[0 if self.mild else self.number % len(choices)])
        if self.mild:
            return np.ones(shape, int)
        if use.is_length:
            return np.maximum(longest - np.arange(math.prod(shape)), 1).reshape(shape)
        if use.positive:
            return random.integers(1, 4, shape)
        drawn = random.integers(low, high, shape) if bits <= 8 else random.integers(-9 * signed, 10, shape)
        return np.where(drawn == 0, 1, drawn)  # it may be a divisor


def _mask(shape: tuple[int, ...]) -> Array:
    """The first row is full, and the others end in padding."""
    mask = np.ones(shape, int)
    (mask[1:] if len(shape) > 1 else mask)[..., max(1, 2 * shape[-1] // 3) :] = 0
    return mask
