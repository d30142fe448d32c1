"""Short spellings of types, values and counts, and fitting them into a width."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, takewhile
from string import digits
from typing import Any

import numpy as np

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.analysis.input_sizes import size_titles
from passlens.engine.analysis.memory import MemoryFigures
from passlens.engine.ir import (
    ANY,
    Dim,
    Node,
    Operator,
    Quantisation,
    Scope,
    Tensor,
    TensorType,
    TupleType,
    Type,
    dtypes,
    sizes,
)

_SHOWN_ELEMENTS, _LONGEST_SIZE = 6, 7
#: The room for a shape under the widest card.
_SHAPE_EMS = 21
#: The places where a name may be cut, the best first.
_SEPARATORS = ("/ ", ".;:_")
_UNKNOWN_SIZE = re.compile(r"\?[\d_]+")
_HUGE = 2**62
# Widths in ems, near those of Arial. Painters keep text within its box whatever their font.
_EMS = {
    **dict.fromkeys("ijl'|", 0.23),
    **dict.fromkeys(" ft.,:;!/[]I·", 0.29),
    **dict.fromkeys('r()-"', 0.34),
    **dict.fromkeys("ABCDEGHKNOPQRSUVXYw&", 0.71),
    **dict.fromkeys("mMW%@…→", 0.9),
}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def signed(number: int) -> str:
    return f"{number:+,}".replace("-", "−") if number else ""


def signed_bytes(number: int) -> str:
    return ("+" if number > 0 else "−") + format_bytes(abs(number)) if number else ""


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1000:.{int(seconds < 0.01)}f} ms" if seconds < 1 else f"{seconds:.1f} s"


def brief_bytes(amount: Amount) -> str:
    if not amount.unknown:
        return format_bytes(amount.known)
    return f"≥ {format_bytes(amount.known)}" if amount.known else "?"


def peak_change(before: Amount, after: Amount) -> str:
    """`9.2 MiB → 6.1 MiB`, or one figure if both would read alike."""
    unchanged = ", unchanged" if after.change_from(before) == 0 else ""
    return " → ".join(dict.fromkeys(map(brief_bytes, (before, after)))) + unchanged


def counted_sizes(memory: MemoryFigures) -> dict[str, int]:
    """The values at which open sizes are counted."""
    names = size_titles(memory.module)
    return {names.get(name, name): size for name, size in (memory.sizes.given | memory.sizes.assumed).items()}


def sizes_text(memory: MemoryFigures) -> str:
    return ", ".join(f"{name}={size}" for name, size in counted_sizes(memory).items())


def assignments(sizes: Mapping[str, int]) -> str:
    """Sizes as a user types them. Only a name that needs quotes gets them."""
    words = (f"{name}={size}" for name, size in sizes.items())
    return " ".join(shlex.quote(word) if any(mark in word for mark in " '\"\\") else word for word in words)


def node_name(node: Node) -> str:
    return node.name or node.value_name


def short_name(node: Node) -> str:
    """A node's name, without a last part that only repeats its operator."""
    return node_name(node).lstrip("/").removesuffix(f"/{node.op.label}")


def shape_text(type_: TensorType, brief: bool = False) -> str:
    if type_.shape is None:
        return "…"
    texts = [_size_text(dim, False) for dim in type_.shape]
    for axis in sorted(range(len(texts)), key=lambda axis: -len(texts[axis])) if brief else ():
        if text_width("×".join(texts), 1) <= _SHAPE_EMS:
            break
        texts[axis] = _size_text(type_.shape[axis], True)
    return "×".join(texts)


def _size_text(dim: Dim, brief: bool) -> str:
    text = _UNKNOWN_SIZE.sub("?", str(dim)).replace('"', "")
    is_formula = isinstance(dim, sizes.Expr) and not (dim.atom and not dim.atom.args)
    if brief and len(text) > _LONGEST_SIZE and not text.isdecimal():
        return "(…)" if is_formula else f"{text[:5]}…{text[len(text.rstrip(digits)) :][-2:]}"
    return f"({text})" if is_formula else text


def type_text(type_: Type, brief: bool = False) -> str:
    """A type as text. If it is `brief`, the formulas and the names in a long shape are shortened."""
    if isinstance(type_, TensorType):
        return f"{dtypes.short_name(type_.dtype)} {shape_text(type_, brief)}".rstrip()
    if isinstance(type_, TupleType):
        return f"({', '.join(type_text(field, brief) for field in type_.fields[:16])})"
    return "?" if type_ is ANY else _UNKNOWN_SIZE.sub("?", str(type_))


def quantisation_text(quant: Quantisation) -> str:
    if len(quant.scale) == 1:
        return f"scale {quant.scale[0]:.4g}, zero point {quant.zero_point[0]}"
    return f"{len(quant.scale)} scales on axis {quant.axis}"


def tensor_text(tensor: Tensor) -> str:
    """The elements of a small constant, and the shape of any other."""
    values = tensor.type.values
    if values is not None and len(values) <= _SHOWN_ELEMENTS and len(tensor.shape) < 2:
        return value_text(values if tensor.shape else values[0])
    if values is not None and len(values) == 1:
        return f"{value_text(values[0])} {shape_text(tensor.type)}"
    stored = f" {tensor.storage.op.label}" if tensor.storage else ""
    return (
        f"⟨{shape_text(tensor.type)}⟩" if tensor.dtype == dtypes.FLOAT32 else f"⟨{type_text(tensor.type)}⟩"
    ) + stored


def value_text(value: Any) -> str:
    match value:
        case Tensor():
            return tensor_text(value)
        case Quantisation():
            return quantisation_text(value)
        case np.dtype():
            return dtypes.short_name(value)
        case float():
            return f"{value:.6g}"
        case int() if abs(value) >= _HUGE:
            return "max" if value > 0 else "min"
        case tuple() | list():
            return f"[{', '.join(map(value_text, value[:64]))}{', …' if len(value) > 64 else ''}]"
        case None:
            return "?"
        case bytes():
            return count(len(value), "byte")
    return _UNKNOWN_SIZE.sub("?", str(value))


def attributes(op: Operator) -> Iterator[tuple[str, Any]]:
    """An operator's attributes that differ from their defaults, without structural ones such as scopes."""
    for name, value in op.attrs.items():
        if name == "attributes" and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
            yield from value
        elif not isinstance(value, Scope) and name not in ("op_type", "outputs"):
            yield name, value


def text_width(text: str, size: float) -> float:
    return size * sum(map(_em, text))


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


@lru_cache(4096)
def elide(text: str, width: float, size: float = 12) -> str:
    """One line within `width`, with its middle left out if need be."""
    longest = int(width / size * 5)
    text = text if len(text) <= 2 * longest else text[:longest] + text[-longest:]
    text = printable(text)
    if len(text) * size <= width or text_width(text, size) <= width:
        return text
    room = width / size - _EMS["…"]
    head = _fitting(text, room * 0.4)
    tail = _fitting(reversed(text), room * 0.6)
    return f"{whole_parts(text[: head + 1][::-1])[::-1]}…{whole_parts(text[-tail - 1 :])}"


def elide_start(text: str, width: float, size: float = 12) -> str:
    """Like `elide`, for paths, whose ends tell them apart."""
    text = printable(text[-int(width / size * 5) :])
    if text_width(text, size) <= width:
        return text
    return "…" + whole_parts(text[-_fitting(reversed(text), width / size - _EMS["…"]) - 1 :])


def whole_parts(end: str) -> str:
    """The end of a name, less its first letter and the rest of a part that is cut, unless little would be left."""
    for separators in _SEPARATORS:
        first = next((at for at, letter in enumerate(end) if letter in separators), len(end))
        if first < len(end) * 0.7:
            return end[max(first, 1) :]
    return end[1:]


def without_shared_parts(paths: Sequence[str]) -> list[str]:
    """The paths without the first and last parts that all of them share."""
    split = [path.split("/") for path in paths]
    for end in (0, -1):
        while len(split) > 1 and min(map(len, split)) > 1 and len({parts[end] for parts in split}) == 1:
            split = [parts[:-1] if end else parts[1:] for parts in split]
    return ["/".join(parts) for parts in split]


def _fitting(letters: Iterable[str], ems: float) -> int:
    return len(list(takewhile(lambda total: total <= ems, accumulate(map(_em, letters)))))


@cache
def _em(letter: str) -> float:
    return _EMS.get(letter) or (0.57 if letter < "\u2e80" else 1)
