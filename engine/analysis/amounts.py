"""Counts of bytes and of operations, for models whose sizes are not all known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from passlens.engine.ir import Dim, Module, TensorType, Type, size_names, sizes, types
from passlens.engine.ops import Windowed

_TYPICAL_LENGTH = 128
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


def input_symbols(module: Module) -> dict[str, bool]:
    """The names of the sizes that the inputs leave open, each with whether it looks like a batch size."""
    found: dict[str, bool] = {}
    for ref in module.inputs:
        for tensor in types.tensors_in(ref.type):
            for axis, dim in enumerate(tensor.shape or ()):
                for symbol in sorted(sizes.symbols(dim)):
                    leads = axis == 0 and tensor.rank != 1
                    found[symbol.name] = found.get(symbol.name, False) or leads or "batch" in symbol.name.lower()
    return found


class Sizes:
    """Concrete values for a module's symbolic sizes: those that are given, and typical ones for the rest."""

    def __init__(self, module: Module, dims: Mapping[str, int] | None = None) -> None:
        symbols = input_symbols(module)
        asked = sorted((dims or {}).items())
        self.given = {each: size for name, size in asked for each in size_names.spelled_as(name, symbols) or [name]}
        open_sizes = symbols.items()
        #: The sizes that were not given, with the values at which they are counted.
        self.assumed = {name: 1 if batch else _TYPICAL_LENGTH for name, batch in open_sizes if name not in self.given}
        self._values = self.given | self.assumed
        if lengths := {name for name, size in self.assumed.items() if size == _TYPICAL_LENGTH}:
            self.assumed |= self._lengthened(module, lengths)
            self._values |= self.assumed
        self._bytes: dict[object, int | None] = {}
        self._inputs = [(ref.node.value_name, ref.type) for ref in module.inputs]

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
        shapes = ((name, enumerate(getattr(type_, "shape", None) or ())) for name, type_ in self._inputs)
        places = {str(dim): f"{name}[{axis}]" for name, dims in shapes for axis, dim in dims if sizes.unknowns(dim)}
        return ", ".join(f"{places.get(name, name)}={size}" for name, size in self.assumed.items())

    def has(self, symbol: str) -> bool:
        return symbol in self._values

    def number(self, dim: Dim | None) -> int | None:
        """The value of a size. None if it depends on data, or would be negative."""
        value = None if dim is None else sizes.substitute(dim, self._values)
        return value if isinstance(value, int) and value >= 0 else None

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
