"""Numbers for the sizes that the inputs of a model leave open."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from passlens.engine.analysis.input_sizes import CacheLengths, input_symbols, size_titles
from passlens.engine.analysis.memory import Memory
from passlens.engine.debug.verifying.feeds.generation import FeedStyle
from passlens.engine.debug.verifying.feeds.input_uses import compared_constants, numbers_in, use_of
from passlens.engine.debug.verifying.feeds.pairing import paired_inputs
from passlens.engine.ir import Dim, Module, Ref, TensorType, sizes, types
from passlens.engine.ops import Comparison, Range, Slice

#: A number for each open size, by its name.
Bound: TypeAlias = dict[str, int]

#: The sizes that models insist on: tiles of a strided network, the height of a text line, windows of sound.
USUAL_LENGTHS = (32, 48, 64, 128, 224, 256, 512, 576, 1024, 3000, 16_000)
_MAX_TRIED_ELEMENTS = 1 << 24
#: The predicted peak of a model's activations. Attention needs the square of a length that is small as an input.
_MAX_TRIED_BYTES = 1 << 30
#: A Slice to a larger number means "to the end".
_MAX_LIMIT = 1 << 19


class SizeThreshold(NamedTuple):
    """A value of an open size at which a model starts to do something else."""

    symbol: str
    size: int
    #: The size is compared with it, so the value itself matters and not only those beyond.
    is_tested: bool
    #: It is the end of a constant table, such as that of positions. The model is not meant to run beyond it.
    ends_table: bool = False


class OpenSizes:
    """The open sizes of a model, as far as the signature of the `other` one leaves them open too."""

    def __init__(self, module: Module, other: Module | None = None) -> None:
        self._module, self._other = module, other
        self._symbols = input_symbols(module)
        self._tensors = {ref.node.value_name: tensor for ref in module.inputs for tensor in types.tensors_in(ref.type)}
        #: What each open size of the other model is in this one.
        self._theirs: dict[str, Dim] = {}
        #: The sizes that the other model fixes, or makes equal to another.
        self._tied: dict[str, Dim] = {}
        self._peaks: dict[frozenset[tuple[str, int]], int] = {}
        for ours, theirs in _paired_sizes(module, other) if other else ():
            if (name := _name(theirs)) is not None:
                theirs = self._theirs.setdefault(name, ours)
            elif not isinstance(theirs, int):
                continue
            for open_size, value in (ours, theirs), (theirs, ours):
                if (name := _name(open_size)) is not None and name not in self._tied and open_size != value:
                    self._tied[name] = value
                    break

    @property
    def remarks(self) -> list[str]:
        fixed = {name: size for name, size in self._tied.items() if isinstance(size, int)}
        return [f"only {self.worded(fixed)} was tried, because the second model takes no other size"] if fixed else []

    def worded(self, bound: Mapping[str, int]) -> str:
        titles = size_titles(self._module)
        return ", ".join(f"{titles.get(name, name)}={size}" for name, size in bound.items())

    def is_batch(self, symbol: str) -> bool:
        return self._symbols[symbol]

    def candidates(self, style: FeedStyle, known: Bound | None = None) -> Iterator[Bound]:
        """The sizes to try for a feed, best first. `known` ones, on which the model has run, shorten the search."""
        tried: list[Bound] = []
        for bound in map(self.fitted, self._wishes(style, known)):
            if bound not in tried and (not tried or self.is_modest(bound)):
                tried.append(bound)
                yield bound

    def first_call(self, bound: Bound) -> Bound:
        """These sizes with a decoder's cache empty. An encoder's cache, which does not grow, stays."""
        cache = CacheLengths(self._module)
        bound = bound | dict.fromkeys(cache.growing, 0)
        return self.fitted(bound | cache.totals(bound)) if cache.growing else bound

    def fitted(self, bound: Bound) -> Bound:
        """The nearest sizes that the other model takes too."""
        for _ in range(2):  # one size may be tied to another that is tied itself
            tied = {name: sizes.substitute(dim, bound) for name, dim in self._tied.items()}
            bound = bound | {name: size for name, size in tied.items() if isinstance(size, int)}
        return bound

    def is_modest(self, bound: Bound) -> bool:
        """Whether the inputs are small enough to make up, and each model's activations small enough to hold."""
        counts = (sizes.substitute(tensor.size or 0, bound) for tensor in self._tensors.values())
        if not all(isinstance(count, int) and count <= _MAX_TRIED_ELEMENTS for count in counts):
            return False
        if (key := frozenset(bound.items())) not in self._peaks:
            self._peaks[key] = self._peak_bytes(bound)
        return self._peaks[key] <= _MAX_TRIED_BYTES

    def _peak_bytes(self, bound: Bound) -> int:
        theirs = {name: n for name, dim in self._theirs.items() if isinstance(n := sizes.substitute(dim, bound), int)}
        models = (self._module, bound), (self._other, theirs)
        return max(Memory(module, given).peak.known for module, given in models if module is not None)

    def limits(self, known: Bound) -> dict[SizeThreshold, bool]:
        """The limits of both models, each with whether only one of them has it. Other sizes are held at `known`."""
        if not known:
            return {}
        ours = set(_limits(self._module, {}, known))
        theirs = ours if self._other is None else set(_limits(self._other, self._theirs, known))
        disputed = ours ^ theirs
        # Every open size is 1 in the short feed, and more in the others.
        telling = (
            limit for limit in sorted(ours | theirs) if limit.size > 1 and not (limit.ends_table and limit in ours)
        )
        return {limit: limit in disputed for limit in telling if not isinstance(self._tied.get(limit.symbol), int)}

    def _wishes(self, style: FeedStyle, known: Bound | None) -> Iterator[Bound]:
        """Sizes that all differ come first, because they show up a rule that mixes up two axes."""
        symbols, tensors = self._symbols, self._tensors
        names = {key: {symbol.name for symbol in types.symbols_in(tensor)} for key, tensor in tensors.items()}
        batches = {name for name, is_batch in symbols.items() if is_batch}
        # A recurrent state has its batch in the middle, often with no name to tell it by.
        stateful = batches.union(*(own for own in names.values() if not own & batches))
        has_image = any(map(_is_image, tensors.values()))
        cache = CacheLengths(self._module)

        def with_length(length: int, stride: int) -> Iterator[Bound]:
            choices = [(style.batch, batches), (style.batch, stateful), (1, stateful)]
            # The first axis of a matrix may be no batch.
            for batch, leading in choices if has_image else [*choices, (length, batches)]:
                others = [name for name in symbols if name not in leading]
                bound = {name: batch for name in symbols if name in leading}
                bound |= {name: length + index % 4 * stride for index, name in enumerate(others)}
                if cache.past:
                    bound |= dict.fromkeys(others, length) | dict.fromkeys(cache.past, style.past)
                    bound |= cache.totals(bound)
                yield bound

        if has_image and not cache.past and style.length > 1:
            yield from with_length(32 * (1 + style.length % 3), 32)
        yield from with_length(style.length, 2 if style.length > 1 else 0)
        yield from with_length(style.length, 0)
        if known:
            rebatched = [known | dict.fromkeys(leading, style.batch) for leading in (batches, stateful)]
            if style.length > 8 and (lengths := [name for name in symbols if name not in stateful]):
                yield from (bound | {lengths[-1]: 2 * known[lengths[-1]]} for bound in rebatched)
            yield from (*rebatched, known)
        for length in USUAL_LENGTHS:
            yield from with_length(length, 0)


def _is_image(tensor: TensorType) -> bool:
    return tensor.rank == 4 and sum(isinstance(dim, sizes.Expr) for dim in tensor.shape or ()) > 1


def _name(dim: Dim) -> str | None:
    """The name of a size that is one symbol and no more."""
    atom = dim.atom if isinstance(dim, sizes.Expr) else None
    return atom.name if atom and not atom.args else None


def _paired_sizes(first: Module, second: Module) -> Iterator[tuple[Dim, Dim]]:
    ours, theirs = ({ref.node.value_name: ref.type for ref in module.inputs} for module in (first, second))
    for name, other_name in paired_inputs(first, second).items():
        for a, b in zip(types.tensors_in(ours[name]), types.tensors_in(theirs[other_name]), strict=False):
            if a.rank == b.rank:
                yield from zip(a.shape or (), b.shape or (), strict=True)


def _limits(module: Module, renamed: Mapping[str, Dim], known: Bound) -> Iterator[SizeThreshold]:
    meetings = {meeting for id in module.nodes for meeting in _meetings(module[id])}
    for dim, constant, is_tested, ends_table in meetings:
        dim = sizes.substitute(dim, renamed)
        if (names := {symbol.name for symbol in sizes.symbols(dim)}) <= known.keys() and abs(constant) < _MAX_LIMIT:
            for name in names:
                if (size := _reaching(dim, constant, name, known)) is not None:
                    yield SizeThreshold(name, size, is_tested, ends_table)


def _meetings(ref: Ref) -> Iterator[tuple[Dim, float, bool, bool]]:
    """Each size that a node holds against a constant, with the constant and the last two fields of a threshold."""
    for constant in compared_constants(ref):
        for operand in ref.operands:
            held = getattr(operand.type, "values", None) or ()
            yield from (
                (dim, constant, isinstance(ref.op, Comparison), False) for dim in held if isinstance(dim, sizes.Expr)
            )
    if isinstance(ref.op, Range) and (shape := getattr(ref.type, "shape", None)):  # positions, as in a sliding window
        yield from ((shape[0], abs(constant) + 1, False, False) for constant in use_of(ref).thresholds)
    if isinstance(ref.op, Slice) and (shape := getattr(ref.operands[0].type, "shape", None)):
        starts, ends = (getattr(each.type, "values", None) or () for each in ref.operands[1:3])
        axes = map(int, numbers_in(ref.input(3))) if ref.input(3) else range(len(starts))
        for axis, start, end in zip(axes, starts, ends, strict=False):
            size = shape[axis] if -len(shape) <= axis < len(shape) else None
            for cut in start, end:
                if isinstance(cut, int) and isinstance(size, sizes.Expr):
                    yield size, abs(cut), False, False
                elif isinstance(cut, sizes.Expr) and isinstance(size, int):
                    yield cut, size, False, True


def _reaching(dim: Dim, constant: float, name: str, known: Bound) -> int | None:
    """The least value of the size `name` at which `dim` has reached a constant, from whichever side it starts."""

    def at(size: int) -> int:
        try:
            value = sizes.substitute(dim, known | {name: size})
        except ZeroDivisionError:
            return 0
        return value if isinstance(value, int) else 0

    sign = 1 if at(_MAX_LIMIT) >= at(1) else -1
    size = 1 + bisect_left(range(1, _MAX_LIMIT), sign * constant, key=lambda size: sign * at(size))
    return size if size < _MAX_LIMIT else None
