"""Counts of bytes and of operations, for models whose sizes are not all known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from passlens.engine.analysis.input_sizes import CacheLengths, input_symbols, size_titles
from passlens.engine.ir import Dim, Module, TensorType, Type, size_names, sizes, types
from passlens.engine.ops import Windowed

TYPICAL_LENGTH = 128
#: Larger sizes, for a network whose windows do not fit in the usual one: a second of sound, and the side of an image.
_SOUND_LENGTH = 16_000
_IMAGE_LENGTH = 512


class Amount(NamedTuple):
    """A sum of what is known, and a count of the terms that are not. Unknown is never shown as 0."""

    known: int
    unknown: int = 0

    def plus(self, other: Amount) -> Amount:
        return Amount(self.known + other.known, self.unknown + other.unknown)

    def change_from(self, before: Amount) -> int | None:
        """The difference from another amount.

        None if either is only a lower bound, since even its sign may then be wrong.
        """
        return None if self.unknown or before.unknown else self.known - before.known

    def as_bytes(self) -> str:
        return self._worded(format_bytes(self.known))

    def as_exact_bytes(self) -> str:
        """Such as `54.0 KiB (55,296 bytes)`."""
        return (
            f"{self.as_bytes()} ({self.known:,} bytes)" if self.known >= 1024 and not self.unknown else self.as_bytes()
        )

    def as_flops(self) -> str:
        return self._worded(_scaled(self.known, 1000, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP")))

    def _worded(self, known: str) -> str:
        if not self.unknown:
            return known
        return f"at least {known}, {self.unknown:,} unknown" if self.known else "?"


UNKNOWN = Amount(0, 1)


def format_bytes(count: int) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def _scaled(count: int, base: int, units: tuple[str, ...]) -> str:
    power = max((power for power in range(len(units)) if abs(count) >= base**power), default=0)
    value = count / base**power
    return f"{value:.{int(power > 0 and abs(value) < 100)}f} {units[power]}"


class Observed(dict[str, int]):
    """The sizes that executing a model showed, by name. It serves wherever sizes are given."""

    def __init__(self, inputs: Mapping[str, int], is_seeded: bool) -> None:
        super().__init__(inputs)
        #: Whether the sizes of the inputs were our choice, and not the user's.
        self.is_seeded = is_seeded
        #: The sizes that depend on the data.
        self.inner: dict[str, int] = {}
        #: By node id, the largest type that a value had whose own type does not tell its bytes.
        self.types: dict[int, Type] = {}
        #: The nodes of unknown size in branches that were not taken.
        self.skipped: set[int] = set()

    def __str__(self) -> str:
        feed = "a seeded feed" if self.is_seeded else "the first feed"
        left = ", without the branches that it does not take" if self.skipped else ""
        return f"sizes that depend on the data are those on {feed}{left}"


class Sizes:
    """Concrete values for a module's symbolic sizes: those that are given, and typical ones for the rest."""

    def __init__(self, module: Module, dims: Mapping[str, int] | None = None) -> None:
        symbols = input_symbols(module)
        asked = sorted((dims or {}).items())
        #: What an execution showed of the sizes that depend on the data, if there are such.
        self.observed = dims if isinstance(dims, Observed) and (dims.types or dims.skipped) else None
        self.given = {each: size for name, size in asked for each in size_names.spelled_as(name, symbols) or [name]}
        batch = next((size for name, size in self.given.items() if symbols.get(name)), 1)
        left = {name: is_batch for name, is_batch in symbols.items() if name not in self.given}
        #: The sizes that were not given, with the values at which they are counted.
        self.assumed = {name: batch if is_batch else TYPICAL_LENGTH for name, is_batch in left.items()}
        self._values = self.given | self.assumed
        if lengths := {name for name, is_batch in left.items() if not is_batch}:
            totals = CacheLengths(module).totals(self._values)
            self.assumed |= self._lengthened(module, lengths) | {name: totals[name] for name in lengths & set(totals)}
            self._values |= self.assumed
        if isinstance(dims, Observed):
            self._values |= dims.inner
            if dims.is_seeded:
                self.given, self.assumed = {}, self.given | self.assumed
        self._bytes: dict[object, int | None] = {}
        self._titles = size_titles(module)

    def _lengthened(self, module: Module, lengths: set[str]) -> dict[str, int]:
        """Larger values for the lengths at which some convolution or pool would have an empty result."""
        shapes = {getattr(node.type, "shape", None) for node in module.nodes.values() if isinstance(node.op, Windowed)}
        return {
            symbol.name: _SOUND_LENGTH if len(shape) == 3 else _IMAGE_LENGTH
            for shape in sorted(filter(None, shapes), key=len)
            for dim in shape
            if isinstance(size := sizes.substitute(dim, self._values), int) and size <= 0
            for symbol in sizes.symbols(dim)
            if symbol.name in lengths
        }

    @property
    def assumptions(self) -> str:
        """The assumed sizes in words. One that has no name goes by its input and axis."""
        return ", ".join(f"{self._titles.get(name, name)}={size}" for name, size in self.assumed.items())

    def counts_like(self, other: Sizes) -> bool:
        """Whether it gives every node the same bytes as the other does."""
        return self._values == other._values and self.observed is other.observed

    def has(self, symbol: str) -> bool:
        return symbol in self._values

    def number(self, dim: Dim | None) -> int | None:
        """The value of a size. None if it depends on data, or would be negative."""
        value = None if dim is None else sizes.substitute(dim, self._values)
        return value if isinstance(value, int) and value >= 0 else None

    def shape(self, type_: Type) -> tuple[int, ...] | None:
        """The shape of a tensor in numbers, if all are known."""
        shape = getattr(type_, "shape", None)
        numbers = tuple(size for dim in shape or () if (size := self.number(dim)) is not None)
        return numbers if shape is not None and len(numbers) == len(shape) else None

    def type_of(self, id: int, type_: Type) -> Type:
        """A node's type, or the one that it was seen to have if its own does not tell its bytes."""
        return self.observed.types.get(id, type_) if self.observed is not None and self.nbytes(type_) is None else type_

    def nbytes(self, type_: Type) -> int | None:
        key = type_[:2] if type(type_) is TensorType else type_
        try:
            return self._bytes[key]
        except KeyError:
            count = self._bytes[key] = self.number(types.nbytes(type_))
            return count

    def amount(self, type_: Type) -> Amount:
        count = self.nbytes(type_)
        return UNKNOWN if count is None else Amount(count)
